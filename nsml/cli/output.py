"""Tables, JSON and progress bars."""

import json
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table

from nsml.progress import Progress

_SECONDS_BETWEEN_LOG_LINES = 5


def print_json(result: dict[str, Any]) -> None:
    """JSON has no NaN or infinity, so they become null."""
    print(json.dumps(json.loads(json.dumps(result), parse_constant=lambda _: None), indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    # Without markup, users' text stays text. A fixed width keeps numbers whole in a narrow window.
    Console(markup=False, emoji=False, highlight=False, width=200).print(table)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A bar for each stage on a terminal, and a line now and then in a log file."""
    console = Console(stderr=True)
    tasks: dict[str, rich.progress.TaskID] = {}
    last_line = time.monotonic()

    def report(stage: str, done: int, total: int) -> None:
        nonlocal last_line
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage)
        bars.update(tasks[stage], completed=done, total=total)
        due = done == total or time.monotonic() > last_line + _SECONDS_BETWEEN_LOG_LINES
        if due and not console.is_terminal:
            print(f"{stage}: {100 * done // total}%", file=sys.stderr, flush=True)
            last_line = time.monotonic()

    with rich.progress.Progress(
        console=console, disable=not console.is_terminal, redirect_stdout=False
    ) as bars:
        yield report
