"""One EOS table, from a file or a CompOSE folder."""

from pathlib import Path

from nsml.eos.rows import Rows
from nsml.errors import InputError
from nsml.io import matter
from nsml.io.compose import compose_folder, read_compose
from nsml.io.curves import holds_curves
from nsml.io.delimited import MEGABYTE, naming, read_sheet
from nsml.io.files import PathLike
from nsml.io.headers import find_labels
from nsml.io.members import split_models
from nsml.io.readings import TABLE_NAMES, choose_reading

MAX_TABLE_BYTES = 8 * MEGABYTE


def read_table(path: PathLike, *, columns: str | None = None, units: str | None = None) -> Rows:
    """Read one EOS table. docs/file-formats.md describes the layouts.

    Args:
        path: A text file, a CompOSE folder, or the eos.thermo in one.
        columns: The file's columns in order, such as "n,e,p"; "_" skips one.
        units: A unit or system for pressure and energy density ("MeV/fm^3", "cgs"), or one for
            each quantity ("p=dyn/cm^2,e=g/cm^3"). Both options override the file's header.
    """
    path = Path(path)
    with naming(path):
        if folder := compose_folder(path):
            return read_compose_table(folder, columns, units)
        if path.is_dir():
            raise InputError(
                "This folder has no eos.thermo, so it is not a CompOSE table. Name one of its "
                "files, or give a folder of tables to nsml generate."
            )
        sheet = read_sheet(path, MAX_TABLE_BYTES)
        if holds_curves(sheet, columns):
            raise InputError(
                "The file holds masses and radii of stars, not an EOS table. nsml generate reads "
                "such curves."
            )
        labels = find_labels(sheet, TABLE_NAMES, columns)
        rows, *others = split_models(sheet, labels).values()
        if others:
            raise InputError(
                f"The file holds {len(others) + 1} models, not one; nsml generate reads them all. "
                "If its labels are not models, skip them, as in --columns _,e,p."
            )
        return require_matter(choose_reading(sheet, rows, labels, units).rows(sheet, rows))


def read_compose_table(folder: Path, columns: str | None, units: str | None) -> Rows:
    if columns is not None or units is not None:
        raise InputError("CompOSE fixes its columns and units; leave out --columns and --units.")
    return require_matter(read_compose(folder, MAX_TABLE_BYTES))


def require_matter(rows: Rows) -> Rows:
    """Hold every row to the bounds on matter: a reading is chosen on a sample of them."""
    if fault := matter.why_impossible(rows.pressure, rows.energy_density):
        raise InputError(f"This is not neutron-star matter: {fault}.")
    return rows
