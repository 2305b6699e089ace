"""Delimited text as people save it: the one reader under tables, curves and catalogs."""

import csv
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nsml.eos.rows import Floats
from nsml.errors import InputError

MEGABYTE = 1_000_000
COMMENT_MARKS = ("#", "%", "!", "//")
MAX_COLUMNS = 200

_DELIMITER_LINES = 20  # from all over the file, that decide the delimiter
_SAMPLE_LINES = 200  # from its top, that decide the first row, the width and the decimal mark
_BLOCK_LINES = 2000  # split at a time, so that a long file is never held as single cells
_WHITESPACE = " "
_MARKS = "\t;,|"
_SPREADSHEET_ERRORS = ("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!")
_MISSING = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}

_NUMBER = re.compile(r"[-+\u2212]?(\d+([.,]\d+|\.)?|[.,]\d+)([eEdD]?[-+\u2212]\d+|[eEdD]\d+)?")
_STARTS_AS_NUMBER = re.compile(r"[-+]?\.?\d")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# Fortran drops the letter from a three-digit exponent: 0.1234-100.
_BARE_EXPONENT = re.compile(r"(?<=\.)(\d+)([-+]\d{3})$")
_QUOTED_OR_WORD = re.compile(r'"([^"]*)"|(\S+)')
_OPEN_QUOTE = re.compile(r'(^|[,;\t])"([^"]|"")*$')
_TRAILING_COMMENT = re.compile(r'(?<=[^\s,;|]) +#(?!\d)[^"]*$')

_SPELLINGS = {"D": "e", "d": "e", "\N{MINUS SIGN}": "-", "_": "?"}  # Python would accept 1_0
# Beside decimal commas a point may separate thousands, so it becomes something unreadable.
_TO_PYTHON = {
    ".": str.maketrans(_SPELLINGS),
    ",": str.maketrans({**_SPELLINGS, ",": ".", ".": "?"}),
}


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put a file's or a model's name before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def read_lines(path: Path, max_bytes: int) -> list[str]:
    """The lines of a UTF-8 file. Its size is checked before any of it is read."""
    try:
        if not path.is_file():
            raise InputError("This is not a file." if path.exists() else "No such file or folder.")
        size = path.stat().st_size
        if size > max_bytes:
            raise InputError(
                f"The file has {size / MEGABYTE:.1f} MB, over the size limit of "
                f"{max_bytes / MEGABYTE:g} MB for its kind."
            )
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise InputError("This is not UTF-8 text. Save it as CSV or plain text in UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read the file: {error.strerror}.") from None


def to_numbers(cells: Sequence[str], decimal_mark: str = ".") -> Floats:
    """The cells' values, with NaN for each that is not a number."""
    text = "\n".join(cells).translate(_TO_PYTHON[decimal_mark])
    cells = text.split("\n") if cells else []
    try:
        return np.array(list(map(float, cells)))
    except ValueError:
        values = {cell: _to_number(cell) for cell in set(cells)}
        return np.array([values[cell] for cell in cells])


def _to_number(cell: str) -> float:
    try:
        return float(_BARE_EXPONENT.sub(r"\1e\2", cell.strip()))
    except ValueError:
        return math.nan


def split_lines(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    """The cells of each line."""
    if delimiter != _WHITESPACE:
        return [
            _split_quoted(line, delimiter) if '"' in line else line.split(delimiter)
            for line in lines
        ]
    return [
        [quoted or word for quoted, word in _QUOTED_OR_WORD.findall(line)]
        if '"' in line
        else line.split()
        for line in lines
    ]


def _split_quoted(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"The file is not delimited text: {error}.") from None


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING


def is_comment(line: str) -> bool:
    line = line.lstrip(' \t,;|"')
    return line.startswith(COMMENT_MARKS) and not line.startswith(_SPREADSHEET_ERRORS)


@dataclass(frozen=True, eq=False)
class Sheet:
    """The rows of a file, and the lines above them.

    Attributes:
        preamble: The lines above the first row: titles, comments and perhaps a header.
        lines, line_numbers: Each row's text, and its place in the file, counted from 1.
        values: Shape (column, row); NaN where a cell is empty or not a number.
        blank: Shape (column,); whether every cell of a column is empty.
    """

    preamble: list[str]
    lines: list[str]
    line_numbers: NDArray[np.int64]
    values: Floats
    blank: NDArray[np.bool_]
    delimiter: str
    decimal_mark: str

    def text(self, column: int, rows: Sequence[int] | None = None) -> list[str]:
        """A column's cells as text, with single plain spaces."""
        lines = self.lines if rows is None else [self.lines[row] for row in rows]
        return [
            " ".join(cells[column].split()) if column < len(cells) else ""
            for start in range(0, len(lines), _BLOCK_LINES)
            for cells in split_lines(lines[start : start + _BLOCK_LINES], self.delimiter)
        ]

    def numbers(self, column: int, rows: NDArray[np.int64]) -> Floats:
        """A column's values on these rows: NaN where one is missing, a refusal where it is text."""
        values = self.values[column, rows]
        doubtful = rows[np.isnan(values)].tolist()
        for row, cell in zip(doubtful, self.text(column, doubtful), strict=True):
            if not is_missing(cell):
                raise InputError(
                    f"On line {self.line_numbers[row]}, {cell[:40]!r} in column {column + 1} "
                    f"{self._why_not_a_number(cell)}."
                )
        return values

    def _why_not_a_number(self, cell: str) -> str:
        other_mark = "," if self.decimal_mark == "." else "."
        if other_mark in cell and _NUMBER.fullmatch(cell.replace(other_mark, "")):
            return (
                f"is ambiguous: its {other_mark!r} may be a decimal mark or a thousands separator. "
                "Use one decimal mark in the whole file, and no thousands separators"
            )
        return "is not a number"

    def counts_rows(self, column: int) -> bool:
        """Whether a column is a running index, which may start again and may run backward."""
        values = self.values[column, :_SAMPLE_LINES]
        steps = abs(np.diff(values))
        return bool((values == values.round()).all() and 2 * (steps == 1).sum() > len(steps))


def read_sheet(
    path: Path, max_bytes: int, is_heading: Callable[[str], bool] | None = None
) -> Sheet:
    """Read a file of delimited text, working out its delimiter, decimal mark and first row.

    The rows start with the first line of numbers. Where a row need hold none, `is_heading` tells
    the cells of the header, and the rows start under it.
    """
    lines = read_lines(path, max_bytes)
    _join_quoted_line_breaks(lines)
    filled = [
        index
        for index, line in enumerate(lines)
        if (stripped := line.strip(' \t,;|"-=')) and (stripped[0].isalnum() or not is_comment(line))
    ]
    body = [lines[index] for index in filled]
    body = [_TRAILING_COMMENT.sub("", line) if "#" in line else line for line in body]
    delimiter = _find_delimiter(body)
    sample = split_lines(body[:_SAMPLE_LINES], delimiter)
    first = _find_first_row(sample, is_heading)
    sample = sample[first:]
    preamble = lines[: filled[first]]
    # Files joined end to end repeat their header.
    headings = set(body[:first])
    rows = [row for row in range(first, len(body)) if body[row] not in headings]
    body = [body[row] for row in rows]
    line_numbers = np.array(filled)[rows] + 1

    width = Counter(map(len, sample)).most_common(1)[0][0]
    if delimiter != _WHITESPACE and headings:
        # Rows may leave out empty cells at their end, under a header that has them all.
        width = max(width, *map(len, split_lines(list(headings), delimiter)))
    if width > MAX_COLUMNS:
        raise InputError(f"The file has {width} columns, over the limit of {MAX_COLUMNS}.")
    decimal_mark = _find_decimal_mark(sample)
    values = np.full((width, len(body)), np.nan)
    blank = np.ones(width, dtype=bool)
    for start in range(0, len(body), _BLOCK_LINES):
        block = slice(start, start + _BLOCK_LINES)
        cells = split_lines(body[block], delimiter)
        _check_widths(cells, width, delimiter, line_numbers[block])
        for column, text in zip(range(width), zip_longest(*cells, fillvalue=""), strict=False):
            values[column, block] = to_numbers(text, decimal_mark)
            blank[column] &= not any(map(str.strip, text))
    return Sheet(preamble, body, line_numbers, values, blank, delimiter, decimal_mark)


def _join_quoted_line_breaks(lines: list[str]) -> None:
    """Put a cell that holds line breaks on one line, in place, and keep the line numbers."""
    odd = [index for index, line in enumerate(lines) if '"' in line and line.count('"') % 2]
    for start, stop in pairwise(odd):
        if _OPEN_QUOTE.search(lines[start]) and not is_comment(lines[start]):
            lines[start : stop + 1] = [" ".join(lines[start : stop + 1])] + [""] * (stop - start)


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell.strip())) for cell in cells)


def _count_words(cells: Sequence[str]) -> int:
    return sum(not is_missing(cell) for cell in cells) - _count_numbers(cells)


def _find_delimiter(body: list[str]) -> str:
    """The mark that parts the most numbers. Spaces come last, as names may hold them."""
    lines = body[:: -max(1, len(body) // _DELIMITER_LINES)]
    spaced = [cells for cells in split_lines(lines, _WHITESPACE) if _count_numbers(cells) > 1]
    merits = {}
    for mark in _MARKS:
        rows = split_lines([line for line in lines if mark in line], mark)
        numeric = [cells for cells in rows if _count_numbers(cells) > 1]
        # The commas of "1,5 2,5" leave the cell "5 2", so they are decimal marks.
        joined = sum(any(map(_holds_several_numbers, cells)) for cells in numeric)
        if rows and 2 * len(numeric) >= len(spaced) and 2 * joined <= len(numeric):
            score = sum(2 * _count_numbers(cells) - _count_words(cells) for cells in numeric)
            merits[mark] = (len(numeric), score, len(rows))
    best = max(merits, key=merits.__getitem__, default=_WHITESPACE)
    if best == "\t" and len({(len(cells), _count_numbers(cells)) for cells in spaced}) == 1:
        # Tabs that only line the columns up differ in number from row to row.
        return _WHITESPACE if len({line.count("\t") for line in body} - {0}) > 1 else best
    return best


def _holds_several_numbers(cell: str) -> bool:
    return 1 < len(words := cell.split()) == _count_numbers(words)


def _find_first_row(sample: list[list[str]], is_heading: Callable[[str], bool] | None) -> int:
    first = next((i for i, cells in enumerate(sample) if _is_row(cells, sample[-1])), len(sample))
    if is_heading:
        headings = [i for i in range(first) if sum(map(is_heading, sample[i])) > 1]
        first = headings[-1] + 1 if headings else first
    if first == len(sample):
        raise InputError("The file has no rows with two or more columns of numbers.")
    return first


def _is_row(cells: list[str], later_row: list[str]) -> bool:
    """Whether a line is mostly numbers, or has numbers and is built like a later row."""
    numbers, words = _count_numbers(cells), _count_words(cells)
    # A mistyped number counts, so that its row is refused and not taken for a title.
    attempts = sum(bool(_STARTS_AS_NUMBER.match(cell.strip())) for cell in cells)
    numbered_columns = [cell for cell in cells if cell] == list(map(str, range(numbers)))
    if numbers == 0 or max(attempts, numbers) < 2 or numbered_columns:
        return False
    return numbers > words or (
        len(cells) == len(later_row) and words <= _count_words(later_row) + 1
    )


def _find_decimal_mark(sample: list[list[str]]) -> str:
    numbers = [c for cells in sample for cell in cells if _NUMBER.fullmatch(c := cell.strip())]
    commas = sum("," in cell and not _THOUSANDS_OR_DECIMAL.fullmatch(cell) for cell in numbers)
    return "," if commas > sum("." in cell for cell in numbers) else "."


def _check_widths(
    rows: list[list[str]], width: int, delimiter: str, line_numbers: NDArray[np.int64]
) -> None:
    """Refuse rows whose cells may have slipped into other columns."""
    if set(map(len, rows)) == {width}:
        return
    for cells, line_number in zip(rows, line_numbers, strict=True):
        if "".join(cells[width:]).strip() or (len(cells) < width and delimiter == _WHITESPACE):
            raise InputError(
                f"Line {line_number} has {len(cells)} columns, but the other rows have {width}. "
                "Start a line that is not a row with #."
            )
