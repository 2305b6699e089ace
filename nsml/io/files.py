"""Writing files so that a name never holds half a result, and no result is lost unasked."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nsml.errors import InputError

PathLike = str | os.PathLike[str]

_unfinished: set[Path] = set()


def check_writable(path: PathLike, *, overwrite: bool) -> None:
    """Refuse an output path that cannot or may not be written. Call it before long work."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder; give a file name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or ask to overwrite it.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    """A hidden name next to `path`. Whatever still has it at the end is removed."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    _unfinished.add(partial)
    try:
        yield partial
    finally:
        _remove(partial)
        _unfinished.discard(partial)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def exit_without_partial_files(signal_number: int, _: object) -> None:
    """A signal handler. Raising `SystemExit` would not do: JAX's callbacks swallow exceptions."""
    for partial in list(_unfinished):
        _remove(partial)
    os._exit(128 + signal_number)


@contextmanager
def atomic_path(path: PathLike, *, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path that takes the name `path` once the block has finished."""
    path = Path(path)
    check_writable(path, overwrite=overwrite)
    with _beside(path) as partial:
        yield partial
        # Another run may have taken the name meanwhile.
        check_writable(path, overwrite=overwrite)
        partial.replace(path)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """The same for a folder, which is never overwritten."""
    if Path(path).exists():
        raise InputError(f"{path} already exists. Choose another name for the folder.")
    with atomic_path(path, overwrite=False) as partial:
        partial.mkdir()
        yield partial
