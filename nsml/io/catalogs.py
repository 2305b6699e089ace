"""Catalogs of measured stars, from CSV."""

import difflib
from itertools import product
from pathlib import Path

import numpy as np

from nsml.eos.rows import Floats
from nsml.errors import InputError
from nsml.io.curves import MASS_NAMES, RADIUS_NAMES, TIDAL_NAMES, unit_size
from nsml.io.delimited import MEGABYTE, Sheet, is_missing, naming, read_sheet
from nsml.io.files import PathLike
from nsml.io.headers import (
    Label,
    column_named,
    columns_named,
    find_labels,
    list_labels,
    parse_label,
    vocabulary,
)
from nsml.io.samples import NUMPY_SUFFIXES, read_samples
from nsml.io.unit_names import LENGTH_UNITS, MASS_UNITS, is_unit, squash
from nsml.observations.binaries import Binary, SampledBinary
from nsml.observations.catalog import Catalog
from nsml.observations.limits import refuse_repeated_stars
from nsml.observations.sampled_star import QUANTITIES, SampledStar

MAX_CATALOG_BYTES = 2 * MEGABYTE

_NAME_SPELLINGS = "name star star_name pulsar psr object source_name source id"
_UNITS = {"mass": MASS_UNITS, "chirp_mass": MASS_UNITS, "radius": LENGTH_UNITS}
_OF_BINARIES = ("chirp_mass", "mass_ratio", "lambda_tilde")
_ERROR_FORMS = (
    "{}_error {}_err {}_sigma {}_std {}_unc {}_uncertainty sigma_{} err_{} error_{} d{} e_{}"
)
_SIDES = {"below": "below minus low lower lo down", "above": "above plus high upper hi up"}


def _error_names(quantity: str, symbols: str) -> dict[str, str]:
    both = [form.format(symbol) for form, symbol in product(_ERROR_FORMS.split(), symbols.split())]
    names = {f"{quantity}_error": " ".join(both)}
    for side, words in _SIDES.items():
        # `mass_minus` is an error, but `mass_lower` may be the end of an interval.
        signed = [f"{symbol}_{words.split()[1]}" for symbol in symbols.split()]
        sided = [f"{name}_{word}" for name, word in product(both, words.split())]
        names[f"{quantity}_error_{side}"] = " ".join(signed + sided)
    return names


_NAMES = vocabulary(
    name=_NAME_SPELLINGS,
    mass=MASS_NAMES,
    radius=RADIUS_NAMES,
    correlation="corr rho correlation_coefficient mass_radius_correlation",
    tidal_deformability=TIDAL_NAMES,
    samples="samples_path samples_file posterior",
    prior="samples_prior",
    chirp_mass="mc m_chirp",
    mass_ratio="q",
    lambda_tilde="binary_tidal_deformability",
    **_error_names("mass", "mass m"),
    **_error_names("radius", "radius r"),
    **_error_names("tidal_deformability", "tidal_deformability lambda"),
    **_error_names("chirp_mass", "chirp_mass mc"),
    **_error_names("mass_ratio", "mass_ratio q"),
    **_error_names("lambda_tilde", "lambda_tilde binary_tidal_deformability"),
)


def read_catalog(path: PathLike) -> Catalog:
    """Read a catalog with the columns name, mass, mass_error, radius and radius_error.

    Masses are in solar masses, radii in km and errors at 68%. docs/catalogs.md has the columns for
    tidal deformabilities, mergers and files of samples. A numpy file of samples is a catalog of
    that one measurement.
    """
    if Path(path).suffix.lower() in NUMPY_SUFFIXES:
        one = read_samples(path)
        return Catalog(sampled=[one]) if isinstance(one, SampledStar) else Catalog(binaries=[one])
    with naming(path):
        sheet = read_sheet(Path(path), MAX_CATALOG_BYTES, _is_heading)
        labels = find_labels(sheet, _NAMES)
        if not any(label.quantity for label in labels):
            raise InputError(
                f"Found no header with a name for each of the {len(labels)} columns. A catalog "
                "starts with a line such as name,mass,mass_error,radius,radius_error."
            )
        _refuse_what_would_be_ignored(sheet, labels)
        lines, names = sheet.line_numbers.tolist(), sheet.text(_name_column(labels))
        if "" in names:
            raise InputError(f"On line {lines[names.index('')]}, the name is missing.")
        refuse_repeated_stars(names, [f"line {line}" for line in lines])
        of_stars, of_binaries = (
            {key: v for name in quantities for key, v in _measured(sheet, labels, name).items()}
            for quantities in (QUANTITIES, _OF_BINARIES)
        )
        of_stars["correlation"] = np.nan_to_num(_numbers(sheet, labels, "correlation"))
        files = _sample_files(Path(path).parent, sheet, labels)

        plain, others = [], {}
        for row, (name, file, prior) in enumerate(
            zip(names, files, _text(sheet, labels, "prior"), strict=True)
        ):
            numbers = {key: values[row] for key, values in (of_stars | of_binaries).items()}
            with naming(f"On line {lines[row]}"):
                if other := _other_measurement(name, numbers, file, prior):
                    others[row] = other
                else:
                    plain.append(row)
        if plain:
            _required(labels, "mass")
        sampled = {row: one for row, one in others.items() if isinstance(one, SampledStar)}
        binaries = {row: one for row, one in others.items() if not isinstance(one, SampledStar)}
        return Catalog(
            names=[names[row] for row in plain],
            **{key: values[plain] for key, values in of_stars.items()},
            sampled=list(sampled.values()),
            binaries=list(binaries.values()),
            line_numbers=[lines[row] for row in (*plain, *sampled, *binaries)],
        )


def _other_measurement(
    name: str, numbers: dict[str, float], file: Path | None, prior: str
) -> SampledStar | SampledBinary | Binary | None:
    """None for a single star that is given as numbers. Samples replace a row's numbers."""
    given = {key for key in (*QUANTITIES, *_OF_BINARIES) if not np.isnan(numbers[key])}
    if file is not None:
        samples = read_samples(file, name=name, prior=prior.casefold() or None)
        sampled = samples.quantities if isinstance(samples, SampledStar) else _OF_BINARIES
        if lost := sorted(given - set(sampled)):
            raise InputError(f"{name} has a {lost[0]}, but its samples have none. Keep one kind.")
        return samples
    if prior:
        raise InputError(f"{name} has a prior but no samples. Numbers count as a likelihood.")
    if not given & set(_OF_BINARIES):
        return None
    if mixed := sorted(given & set(QUANTITIES)):
        raise InputError(
            f"{name} has the {mixed[0]} of a single star. A merger has only "
            f"{', '.join(_OF_BINARIES)} and their errors."
        )
    errors = {}
    for key in _OF_BINARIES[:2]:
        below, errors[f"{key}_error"] = (numbers[f"{key}_error_{side}"] for side in _SIDES)
        if abs(below - errors[f"{key}_error"]) > 0:
            raise InputError(f"The {key} of {name} takes one error for both sides.")
    return Binary(
        name,
        chirp_mass=numbers["chirp_mass"],
        mass_ratio=numbers["mass_ratio"],
        tidal_deformability=numbers["lambda_tilde"],
        tidal_deformability_error_below=numbers["lambda_tilde_error_below"],
        tidal_deformability_error_above=numbers["lambda_tilde_error_above"],
        **errors,
    )


def _text(sheet: Sheet, labels: list[Label], quantity: str) -> list[str]:
    """A column's cells; empty where one is missing, or if the file lacks the column."""
    column = column_named(labels, quantity)
    cells = [""] * len(sheet.lines) if column is None else sheet.text(column)
    return ["" if is_missing(cell) else cell for cell in cells]


def _sample_files(folder: Path, sheet: Sheet, labels: list[Label]) -> list[Path | None]:
    cells = _text(sheet, labels, "samples")
    files = [
        folder / Path(cell.replace("\\", "/")).expanduser() if cell else None for cell in cells
    ]
    seen: dict[Path, int] = {}
    for line, file in zip(sheet.line_numbers, files, strict=True):
        if file and (first := seen.setdefault(file.resolve(), line)) != line:
            raise InputError(
                f"One star is listed twice: lines {first} and {line} both name {file}."
            )
    return files


def _is_heading(cell: str) -> bool:
    label = parse_label(cell, _NAMES)
    return label.quantity is not None or is_unit(label.unit or cell)


def _required(labels: list[Label], quantity: str) -> int:
    column = column_named(labels, quantity)
    if column is None:
        raise InputError(f"The column {quantity} is missing. The header has {list_labels(labels)}.")
    return column


def _name_column(labels: list[Label]) -> int:
    """Beside `name`, a column `source` or `id` is something else."""
    columns = columns_named(labels, "name") or [_required(labels, "name")]
    spellings = _NAME_SPELLINGS.split()
    rank = {squash(spelling): index for index, spelling in enumerate(spellings)}
    return min(columns, key=lambda column: rank.get(squash(labels[column].text), len(rank)))


def _numbers(sheet: Sheet, labels: list[Label], quantity: str) -> Floats:
    """A column in our units; all NaN if the file lacks it."""
    column = column_named(labels, quantity)
    if column is None:
        return np.full(len(sheet.lines), np.nan)
    size = unit_size(labels[column], _UNITS.get(quantity.split("_error")[0]))
    return sheet.numbers(column, np.arange(len(sheet.lines))) / size


def _measured(sheet: Sheet, labels: list[Label], quantity: str) -> dict[str, Floats]:
    """A quantity and its two errors. Each row may give one error for both sides."""
    error = f"{quantity}_error"
    sides = [f"{error}_{side}" for side in _SIDES]
    if np.isfinite(sheet.values[columns_named(labels, quantity, error, *sides)]).any():
        for name in (quantity, *(sides if columns_named(labels, *sides) else [error])):
            _required(labels, name)
    value, both, below, above = (_numbers(sheet, labels, q) for q in (quantity, error, *sides))
    symmetric = np.isnan(below) & np.isnan(above)
    faults = {
        f"there is a {quantity} error but no {quantity}": np.isnan(value)
        & ~(symmetric & np.isnan(both)),
        f"{error} is not between {sides[0]} and {sides[1]}; leave one kind empty": (
            (both < np.minimum(below, above)) | (both > np.maximum(below, above))
        ),
    }
    for cause, rows in faults.items():
        if rows.any():
            raise InputError(f"On line {sheet.line_numbers[rows][0]}, {cause}.")
    return {
        quantity: value,
        sides[0]: np.where(symmetric, both, below),
        sides[1]: np.where(symmetric, both, above),
    }


def _refuse_what_would_be_ignored(sheet: Sheet, labels: list[Label]) -> None:
    """A verdict must not leave out a measurement that the user believes is in it."""
    beyond_mass = ("radius", "tidal_deformability", "lambda_tilde", "samples")
    for column, label in enumerate(labels):
        filled = [row for row, cell in enumerate(sheet.text(column)) if not is_missing(cell)]
        if not filled:
            continue
        place = f"On line {sheet.line_numbers[filled[0]]}, column {column + 1}"
        if label.quantity is None and np.isfinite(sheet.values[column]).any():
            if not label.text and not sheet.counts_rows(column):
                raise InputError(f"{place} has a number, but no name in the header.")
            quantities = dict.fromkeys(_NAMES.values())
            if close := difflib.get_close_matches(label.text.casefold(), quantities, 1, 0.85):
                raise InputError(f"The column {label.text!r} is not known. Is it {close[0]}?")
            if not sheet.counts_rows(column) and not columns_named(labels, *beyond_mass):
                _required(labels, "radius")
