"""The user's cache folder: populations and compiled code, all of which can be made again."""

import hashlib
import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_cache_path

from nsml.errors import InputError
from nsml.io import hdf5
from nsml.io.populations import load_population, save_population
from nsml.populations.calibration import Calibration
from nsml.populations.families import Family
from nsml.populations.generate import generate_population
from nsml.populations.population import Population
from nsml.populations.priors import AbstractPrior, Draws
from nsml.progress import Progress, silent
from nsml.structure.curves import StableCurves

Kept = TypeVar("Kept")

_log = logging.getLogger(__name__)


def cache_folder() -> Path:
    return Path(os.environ.get("NSML_CACHE") or user_cache_path("nsml"))


@cache
def _source_digest() -> str:
    """Of all that decides a population, so that an install between releases gets no stale one."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for part in ("eos", "structure", "populations"):
        for path in sorted((package / part).rglob("*")):
            if path.suffix in (".py", ".npz"):
                digest.update(path.read_bytes())
    return digest.hexdigest()


def cached_population(
    family: Family | Calibration, count: int, *, seed: int = 0, progress: Progress = silent
) -> Population:
    """`generate_population`, read from the cache unless it is missing there or damaged."""
    return _cached(
        family.name,
        [family.settings, int(count), int(seed)],
        lambda: generate_population(family, count, seed=seed, progress=progress),
        load_population,
        partial(save_population, overwrite=True),
    )


def cached_draws(prior: AbstractPrior, count: int, seed: int, progress: Progress) -> Draws:
    """The draws of a built-in prior, likewise. Their curves are in single precision."""

    def draw() -> Draws:
        points, curves = prior.draw(count, seed, progress)
        return Draws(points, curves.trimmed().in_single_precision())

    return _cached(f"{prior.name}-draws", [int(count), int(seed)], draw, _load_draws, _save_draws)


def _load_draws(path: Path) -> Draws:
    with hdf5.read(path, kind="draws", format_version=1) as file:
        curves = StableCurves(*(file[field.name][()] for field in fields(StableCurves)))
        return Draws(file["points"][()], curves)


def _save_draws(path: Path, draws: Draws) -> None:
    with hdf5.create(path, kind="draws", format_version=1, overwrite=True) as file:
        file.update(points=draws.points, **vars(draws.curves))


def _cached(
    name: str,
    settings: list[Any],
    make: Callable[[], Kept],
    load: Callable[[Path], Kept],
    save: Callable[[Path, Kept], object],
) -> Kept:
    recipe = json.dumps([_source_digest(), *settings])
    path = cache_folder() / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.h5"
    with suppress(InputError):
        return load(path)
    made = make()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save(path, made)
    except (OSError, InputError) as error:
        _log.warning("Could not cache %s; NSML_CACHE can name another folder. %s", name, error)
    return made
