"""The user's cache folder: populations and compiled code, all of which can be made again."""

import hashlib
import json
import logging
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from nsml.errors import InputError
from nsml.io.populations import load_population, save_population
from nsml.populations.calibration import Calibration
from nsml.populations.families import Family
from nsml.populations.generate import generate_population
from nsml.populations.population import Population
from nsml.progress import Progress, silent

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
    recipe = json.dumps([_source_digest(), family.settings, int(count), int(seed)])
    path = cache_folder() / f"{family.name}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.h5"
    with suppress(InputError):
        return load_population(path)
    population = generate_population(family, count, seed=seed, progress=progress)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_population(path, population, overwrite=True)
    except (OSError, InputError) as error:
        _log.warning(
            "Could not cache the population; NSML_CACHE can name another folder. %s", error
        )
    return population
