"""The rows of each model, in a long file of many."""

import numpy as np
from numpy.typing import NDArray

from nsml.eos.rows import MIN_ROWS
from nsml.errors import InputError
from nsml.io.delimited import Sheet
from nsml.io.headers import SKIPPED, Label, columns_named


def split_models(sheet: Sheet, labels: list[Label]) -> dict[str, NDArray[np.int64]]:
    """Each model's rows in the file's order; one model named "" if no column names models."""
    for column in _candidates(sheet, labels):
        names = sheet.text(column)
        codes = {name: code for code, name in enumerate(dict.fromkeys(names))}
        if len(codes) == 1 or len(codes) * MIN_ROWS > len(names):
            continue
        if "" in codes:
            raise InputError(
                f"Line {sheet.line_numbers[names.index('')]} has no model's name in column "
                f"{column + 1}."
            )
        coded = np.array([codes[name] for name in names])
        groups = np.split(np.argsort(coded, kind="stable"), np.cumsum(np.bincount(coded))[:-1])
        return dict(zip(codes, groups, strict=True))
    return {"": np.arange(len(sheet.lines))}


def _candidates(sheet: Sheet, labels: list[Label]) -> list[int]:
    """Columns named as the model; or else a leading one of words or unnamed whole numbers."""
    if named := columns_named(labels, "model"):
        return named
    filled = np.flatnonzero(~sheet.blank).tolist()
    for column in filled[: 1 + sheet.counts_rows(filled[0])]:
        values = sheet.values[column]
        words = np.isnan(values).all() and any(map(str.isalpha, sheet.text(column, [0])[0]))
        # A label stays the same from row to row; a quantity rounded to whole numbers does not.
        whole = (values == values.round()).all() and 2 * np.count_nonzero(np.diff(values)) < len(
            values
        )
        unknown = labels[column].quantity is None and labels[column] != SKIPPED
        if (words and unknown) or (whole and not labels[column].text):
            return [column]
    return []
