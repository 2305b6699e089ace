"""`nsml generate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nsml.cli.options import Columns, Crust, Overwrite, Seed, Units
from nsml.cli.output import progress_bars
from nsml.errors import InputError
from nsml.io.calibrations import read_calibration
from nsml.io.files import check_writable
from nsml.io.populations import import_population, save_population
from nsml.populations.calibration import CALIBRATIONS
from nsml.populations.generate import FAMILY_NAMES, generate_parts


def generate(
    source: Annotated[
        str,
        Argument(
            help=f"A family ({', '.join(FAMILY_NAMES)}), or a folder or file of tables or curves."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The HDF5 file to write.")],
    count: Annotated[
        int | None,
        Option(
            "--count",
            "-n",
            help="How many EOS of a family to accept. A mean-field family defaults to all of "
            "its shipped samples.",
        ),
    ] = None,
    seed: Seed = 0,
    settings: Annotated[
        Path | None,
        Option(help="A TOML file that changes a mean-field family's priors or constraints."),
    ] = None,
    fresh: Annotated[
        bool,
        Option("--fresh", help="Calibrate a mean-field family anew, even with default settings."),
    ] = False,
    columns: Columns = None,
    units: Units = None,
    crust: Crust = None,
    overwrite: Overwrite = False,
) -> None:
    """Solve a population of EOS, drawn from a family or read from files."""
    check_writable(output, overwrite=overwrite)
    if (settings or fresh) and source not in CALIBRATIONS:
        raise InputError(f"--settings and --fresh are for the families {', '.join(CALIBRATIONS)}.")
    with progress_bars() as progress:
        if source in FAMILY_NAMES:
            if count is None and source not in CALIBRATIONS:
                raise InputError("Say how many EOS to generate, as in -n 10000.")
            if (columns, units, crust) != (None, None, None):
                raise InputError("--columns, --units and --crust are for files, not families.")
            family = read_calibration(source, settings) if settings else source
            parts = generate_parts(family, count, seed=seed, fresh=fresh, progress=progress)
        elif not Path(source).exists():
            raise InputError(
                f"{source!r} is neither a file nor a family; the families are "
                f"{', '.join(FAMILY_NAMES)}."
            )
        elif count is not None:
            raise InputError("-n is for families; files give as many EOS as they hold.")
        else:
            whole = import_population(
                source, columns=columns, units=units, crust=crust, progress=progress
            )
            parts = iter([whole])
        written, rejections = save_population(output, parts, overwrite=overwrite)
    print(f"Wrote {written} EOS to {output}.")
    for reason, rejected in sorted(rejections.items(), key=lambda item: -item[1]):
        print(f"Rejected {rejected}: {reason}.")
