"""What a file's header, or the user, says that each column holds."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from nsml.errors import InputError
from nsml.io.delimited import COMMENT_MARKS, Sheet, is_comment, split_lines
from nsml.io.unit_names import is_unit, squash

Vocabulary = Mapping[str, str]  # from a squashed name to the quantity that it means

_HEADER_LINES = 50  # above the first row, that are searched for names
_BRACKETS = r"\[[^\[\]]*\]|\([^()]*\)"
_NAME_AND_UNIT = re.compile(rf"(.*?)\s*({_BRACKETS})")
_WORD = re.compile(rf'"[^"]*"|[^\s\[(]+(?:\s*(?:{_BRACKETS}))*|{_BRACKETS}')
_LONGEST_NAME = 4  # words


@dataclass(frozen=True)
class Label:
    """A column's heading: its text, the quantity that it names and the unit that it states."""

    text: str = ""
    quantity: str | None = None
    unit: str | None = None


SKIPPED = Label("_")  # a column that `--columns` leaves out


def vocabulary(**names: str) -> Vocabulary:
    """A vocabulary from each quantity's other names, which spaces separate."""
    return {
        squash(name): quantity
        for quantity, others in names.items()
        for name in (quantity, *others.split())
    }


MODEL_NAMES = "model_name model_id name id label eos eos_name eos_id eos_index"


def parse_label(text: str, known: Vocabulary) -> Label:
    """Read `pressure [MeV/fm^3]`, `P (dyn/cm^2)`, `radius_km` or `R/km`."""
    text = " ".join(unicodedata.normalize("NFKC", text).strip().strip("\"'").split())
    name, unit = text, None
    if bracketed := _NAME_AND_UNIT.fullmatch(text):
        name, unit = bracketed[1], bracketed[2][1:-1].strip() or None
    name = re.sub(r"-$", "minus", re.sub(r"\+$", "plus", name))
    if squash(name) not in known and unit is None:
        for gap in re.finditer(r"[\s_/,]+(in\s)?", name):
            start, rest = name[: gap.start()], name[gap.end() :]
            if squash(start) in known and is_unit(rest):
                return Label(text, known[squash(start)], rest)
    return Label(text, known.get(squash(name)), unit)


def find_labels(sheet: Sheet, known: Vocabulary, columns: str | None = None) -> list[Label]:
    """One label a column: from `columns` if given, else from the line that names the most."""
    labels = _header_labels(sheet, known)
    if columns is None:
        return labels
    names = [parse_label(name, known) for name in re.split(r"\s*,\s*", columns.strip())]
    filled = [
        column for column, label in enumerate(labels) if label.text or not sheet.blank[column]
    ]
    if len(names) > len(filled):
        raise InputError(f"--columns names {len(names)} columns, but the file has {len(filled)}.")
    given = dict(zip(filled, names, strict=False))
    given = {column: name for column, name in given.items() if name.quantity}
    if not given:
        quantities = ", ".join(dict.fromkeys(known.values()))
        raise InputError(f"--columns {columns} has none of the names {quantities}.")
    return [
        replace(name, unit=name.unit or label.unit) if (name := given.get(column)) else SKIPPED
        for column, label in enumerate(labels)
    ]


def columns_named(labels: list[Label], *quantities: str) -> list[int]:
    return [column for column, label in enumerate(labels) if label.quantity in quantities]


def column_named(labels: list[Label], quantity: str) -> int | None:
    """The one column that holds a quantity, if any does."""
    columns = columns_named(labels, quantity)
    if len(columns) > 1:
        raise InputError(
            f"Columns {columns[0] + 1} and {columns[1] + 1} ({labels[columns[0]].text!r} and "
            f"{labels[columns[1]].text!r}) both name the {quantity.replace('_', ' ')}. Keep one."
        )
    return columns[0] if columns else None


def list_labels(labels: list[Label]) -> str:
    return ", ".join(repr(label.text) for label in labels if label.text)


def _header_labels(sheet: Sheet, known: Vocabulary) -> list[Label]:
    best, best_merit, below = [Label()] * len(sheet.values), (0, False, False), []
    lines = [line for line in sheet.preamble[-_HEADER_LINES:] if line.strip(" \t,;|")]
    for index, line in reversed(list(enumerate(lines))):
        for cells, omits_index in _alignments(sheet, line, known):
            labels = [parse_label(cell, known) for cell in cells]
            named = sum(label.quantity is not None for label in labels)
            merit = (named, not is_comment(line), omits_index)
            # One known word in a comment is more likely prose than a header.
            if named > is_comment(line) and merit > best_merit:
                best, best_merit, below = labels, merit, lines[index + 1 :]
    for line in below:
        best = _with_units_from(line, best, sheet, known)
    return best


def _with_units_from(
    line: str, labels: list[Label], sheet: Sheet, known: Vocabulary
) -> list[Label]:
    """Apply a line between the header and the rows, which may hold the units."""
    alignments = [cells for cells, _ in _alignments(sheet, line, known)]
    for cells in alignments:
        units = [cell.strip().strip("[]()") for cell in cells]
        if any(map(is_unit, units)):
            return [
                replace(label, unit=label.unit or (unit if squash(unit) else None))
                for label, unit in zip(labels, units, strict=True)
            ]
    if not is_comment(line) and any(
        sum(bool(squash(c)) for c in cells) > 1 for cells in alignments
    ):
        raise InputError(
            f"Line {sheet.preamble.index(line) + 1}, under the header, holds neither numbers nor "
            f"known units: {line.strip()[:80]!r}. Start a line that is not a row with #."
        )
    return labels


def _alignments(sheet: Sheet, line: str, known: Vocabulary) -> Iterator[tuple[list[str], bool]]:
    """Each way to lay a line over the columns, and whether it leaves out a running index."""
    width = len(sheet.values)
    filled = [column for column in range(width) if not sheet.blank[column]]
    for cells in _splits(line.strip(" ").lstrip("".join(COMMENT_MARKS)), sheet.delimiter, known):
        words = [cell for cell in cells if cell.strip()]
        if len(cells) >= width and not "".join(cells[width:]).strip():
            yield cells[:width], False
        elif len(words) == len(filled):
            yield _spread(words, filled, width), False
        elif len(words) == len(filled) - 1 and sheet.counts_rows(filled[0]):
            yield _spread(words, filled[1:], width), True


def _spread(words: list[str], columns: list[int], width: int) -> list[str]:
    placed = dict(zip(columns, words, strict=True))
    return [placed.get(column, "") for column in range(width)]


def _splits(line: str, delimiter: str, known: Vocabulary) -> Iterator[list[str]]:
    """A header need not be delimited as its rows are, and its names may hold spaces."""
    if not delimiter.isspace() and delimiter in line:
        yield split_lines([line], delimiter)[0]
        return
    for mark in "\t,;":
        if mark in line:
            yield split_lines([line], mark)[0]
    line = re.sub(r"^\s*(columns?|fields):", "", line, flags=re.IGNORECASE).strip()
    yield _join_words(_WORD.findall(line), known)
    yield re.split(r"\s{2,}", line)
    yield re.split(r"(?<=[\])])\s+", line)


def _join_words(words: list[str], known: Vocabulary) -> list[str]:
    """Keep `energy density` and `pressure MeV/fm^3` together."""
    cells = []
    while words:
        lengths = range(min(_LONGEST_NAME, len(words)), 1, -1)
        length = next((n for n in lengths if _is_phrase(words[:n], known)), 1)
        cells.append(" ".join(words[:length]))
        words = words[length:]
    return cells


def _is_phrase(words: list[str], known: Vocabulary) -> bool:
    # Symbols stay apart: `e p s` are three columns, and the `m` of `R m` is no unit.
    return all(len(word) > 1 for word in words[1:]) and bool(
        parse_label(" ".join(words), known).quantity
    )
