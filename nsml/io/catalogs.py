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
from nsml.io.unit_names import LENGTH_UNITS, MASS_UNITS, is_unit, squash
from nsml.observations.catalog import Catalog

MAX_CATALOG_BYTES = 2 * MEGABYTE

_NAME_SPELLINGS = "name star star_name pulsar psr object source_name source id"
_UNITS = {"mass": MASS_UNITS, "radius": LENGTH_UNITS}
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
    **_error_names("mass", "mass m"),
    **_error_names("radius", "radius r"),
    **_error_names("tidal_deformability", "tidal_deformability lambda"),
)


def read_catalog(path: PathLike) -> Catalog:
    """Read a catalog with the columns name, mass, mass_error, radius and radius_error.

    Masses are in solar masses, radii in km and errors at 68%. docs/catalogs.md has the optional
    columns and their other names.
    """
    with naming(path):
        sheet = read_sheet(Path(path), MAX_CATALOG_BYTES, _is_heading)
        labels = find_labels(sheet, _NAMES)
        if not any(label.quantity for label in labels):
            raise InputError(
                f"Found no header with a name for each of the {len(labels)} columns. A catalog "
                "starts with a line such as name,mass,mass_error,radius,radius_error."
            )
        _refuse_what_would_be_ignored(sheet, labels)
        line_numbers = sheet.line_numbers.tolist()
        names = sheet.text(_name_column(labels))
        if "" in names:
            raise InputError(f"On line {line_numbers[names.index('')]}, the name is missing.")
        values = _measured(sheet, labels, "mass") | _measured(sheet, labels, "radius")
        correlation = _numbers(sheet, labels, "correlation")
        values["correlation"] = np.where(np.isnan(correlation), 0.0, correlation)
        return Catalog(names=names, line_numbers=line_numbers, **values)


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
    size = unit_size(labels[column], _UNITS.get(quantity.split("_")[0]))
    return sheet.numbers(column, np.arange(len(sheet.lines))) / size


def _measured(sheet: Sheet, labels: list[Label], quantity: str) -> dict[str, Floats]:
    """A quantity and its two errors. Each row may give one error for both sides."""
    _required(labels, quantity)
    error = f"{quantity}_error"
    sides = [f"{error}_{side}" for side in _SIDES]
    for name in sides if columns_named(labels, *sides) else [error]:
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
    for column, label in enumerate(labels):
        filled = [row for row, cell in enumerate(sheet.text(column)) if not is_missing(cell)]
        if not filled:
            continue
        place = f"On line {sheet.line_numbers[filled[0]]}, column {column + 1}"
        if (label.quantity or "").startswith(("tidal_deformability", "samples")):
            raise InputError(
                f"{place} ({label.text!r}) has a value, but tidal deformabilities and posterior "
                "samples cannot be used yet. Empty or remove the column."
            )
        if label.quantity is None and np.isfinite(sheet.values[column]).any():
            if not label.text and not sheet.counts_rows(column):
                raise InputError(f"{place} has a number, but no name in the header.")
            quantities = dict.fromkeys(_NAMES.values())
            if close := difflib.get_close_matches(label.text.casefold(), quantities, 1, 0.85):
                raise InputError(f"The column {label.text!r} is not known. Is it {close[0]}?")
