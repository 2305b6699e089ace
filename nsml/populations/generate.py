"""Drawing a population from a family."""

import itertools
from collections.abc import Iterator

import numpy as np

from nsml.arrays import take
from nsml.errors import InputError
from nsml.populations.families import Family, find_family
from nsml.populations.population import Population, count_reasons, join
from nsml.progress import Progress, silent

# Part of what a seed means: candidates are drawn in blocks of this size.
_BLOCK = 2048
_MOST_BARREN_BLOCKS = 50


def generate_population(
    family: str | Family, count: int, *, seed: int = 0, progress: Progress = silent
) -> Population:
    """`count` EOS of a family that pass its cuts. A larger count extends a smaller one."""
    return join(generate_parts(family, count, seed=seed, progress=progress))


def generate_parts(
    family: str | Family, count: int, *, seed: int = 0, progress: Progress = silent
) -> Iterator[Population]:
    """`generate_population` a few thousand EOS at a time, for writing in bounded memory."""
    family = find_family(family)
    check_count_and_seed(count, seed)
    stage, accepted = f"Generating {family.name}", 0
    progress(stage, 0, count)
    for block in itertools.count():
        fractions = np.random.default_rng([seed, block]).random((_BLOCK, len(family.priors)))
        parameters, stars, reasons = family.solve(fractions)
        kept = np.flatnonzero(reasons == "")[: count - accepted]
        accepted += len(kept)
        # Candidates after the last one needed count as never drawn.
        rejections = count_reasons(reasons[: kept[-1]] if accepted == count else reasons)
        if accepted == 0 and block == _MOST_BARREN_BLOCKS:
            raise InputError(f"No {family.name} candidate passes the cuts: {rejections}.")
        yield Population(
            take(stars, kept),
            family.name,
            {name: values[kept] for name, values in parameters.items()},
            {name: prior.unit for name, prior in family.priors.items()},
            seed=seed,
            settings=family.settings,
            rejections=rejections,
        )
        progress(stage, accepted, count)
        if accepted == count:
            return


def check_count_and_seed(count: int, seed: int) -> None:
    if not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"The number of EOS must be a whole number from 1 up, not {count}.")
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**63:
        raise InputError(f"The seed must be a whole number from 0 to 2^63 - 1, not {seed}.")
