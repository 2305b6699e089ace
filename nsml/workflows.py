"""Whole jobs that join the science to files and the cache."""

from dataclasses import dataclass
from functools import partial

from nsml.detection.phase_transition import PhaseTransition, find_phase_transition
from nsml.io.cache import cached_population
from nsml.io.catalogs import read_catalog
from nsml.io.files import PathLike
from nsml.observations.catalog import Catalog
from nsml.observations.measurements import builtin_catalog
from nsml.populations.generate import check_count_and_seed
from nsml.progress import Progress, silent

DEFAULT_POPULATION_SIZE = 20_000


@dataclass(frozen=True)
class Detection:
    """What a catalog says about the matter in its stars."""

    catalog: Catalog
    phase_transition: PhaseTransition


def detect(
    catalog: Catalog | PathLike | None = None,
    *,
    population_size: int = DEFAULT_POPULATION_SIZE,
    seed: int = 0,
    progress: Progress = silent,
) -> Detection:
    """Weigh a catalog, a CSV file of one, or by default the built-in measurements.

    The populations are generated on first use and kept in the user's cache folder.
    """
    check_count_and_seed(population_size, seed)
    if not isinstance(catalog, Catalog):
        catalog = builtin_catalog() if catalog is None else read_catalog(catalog)
    population_of = partial(cached_population, count=population_size, seed=seed, progress=progress)
    return Detection(
        catalog, find_phase_transition(catalog, population_of, seed=seed, progress=progress)
    )
