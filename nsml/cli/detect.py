"""`nsml detect`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nsml import workflows
from nsml.cli.options import Json, MassFunction, Overwrite, Seed
from nsml.cli.output import print_json, progress_bars
from nsml.cli.report import print_detection
from nsml.detection.questions import QUESTIONS


def detect(
    catalog: Annotated[
        Path | None, Argument(help="A CSV of measurements. Default: the built-in ones.")
    ] = None,
    mass_function: MassFunction = "none",
    plot: Annotated[
        Path | None, Option(help="Draw the stars over both kinds of matter, to this image file.")
    ] = None,
    as_json: Json = False,
    population_size: Annotated[
        int, Option("--count", "-n", help="How many EOS of each family to average over.")
    ] = workflows.DEFAULT_POPULATION_SIZE,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Whether measured stars hold hyperons or a first-order phase transition."""
    if plot:
        # matplotlib is slow to import.
        from nsml.plotting.detection import plot_detection
        from nsml.plotting.files import check_figure_path, save_figure

        check_figure_path(plot, overwrite=overwrite)
    with progress_bars() as progress:
        result = workflows.detect(
            catalog,
            mass_function=mass_function,
            population_size=population_size,
            seed=seed,
            progress=progress,
        )
    if as_json:
        findings = {question: asdict(getattr(result, question)) for question in QUESTIONS}
        stars = list(result.catalog.all_names)
        print_json({"stars": stars, "mass_function": mass_function, **findings})
    else:
        print_detection(result, mass_function)
    if plot:
        save_figure(plot_detection(result), plot, overwrite=overwrite)
