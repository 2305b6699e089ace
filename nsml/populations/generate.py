"""Drawing a population from a family."""

import itertools
import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nsml.arrays import take
from nsml.errors import InputError
from nsml.populations.calibration import CALIBRATIONS, Calibration
from nsml.populations.families import FAMILIES, Family
from nsml.populations.microscopic import population_of
from nsml.populations.population import Population, count_reasons, join
from nsml.populations.posterior import sample_posterior
from nsml.populations.shipped import SHIPPED_SIZES, shipped_posterior
from nsml.progress import Progress, silent

_log = logging.getLogger(__name__)

FAMILY_NAMES = (*FAMILIES, *CALIBRATIONS)

# Part of what a seed means: candidates are drawn in blocks of this size.
_BLOCK = 2048
_MOST_BARREN_BLOCKS = 50


def generate_population(
    family: str | Family | Calibration,
    count: int | None = None,
    *,
    seed: int = 0,
    fresh: bool = False,
    progress: Progress = silent,
) -> Population:
    """`count` EOS of a family that pass its cuts. A larger count extends a smaller one.

    A mean-field family with its default settings takes the couplings that come with the package,
    all of them by default, in an order that the seed decides. With other settings, a larger count
    or `fresh`, it is calibrated anew, and each count then gives other samples.
    """
    return join(generate_parts(family, count, seed=seed, fresh=fresh, progress=progress))


def generate_parts(
    family: str | Family | Calibration,
    count: int | None = None,
    *,
    seed: int = 0,
    fresh: bool = False,
    progress: Progress = silent,
) -> Iterator[Population]:
    """`generate_population` a few thousand EOS at a time, for writing in bounded memory."""
    if not isinstance(family, Family | Calibration):
        if family not in FAMILY_NAMES:
            raise InputError(
                f"There is no family {family!r}; choose from {', '.join(FAMILY_NAMES)}."
            )
        family = FAMILIES.get(family) or CALIBRATIONS[family]
    if count is None:
        if isinstance(family, Family):
            raise InputError(f"Say how many EOS of the {family.name} family to generate.")
        count = SHIPPED_SIZES[family.name]
    check_count_and_seed(count, seed)
    if isinstance(family, Family):
        return _drawn_parts(family, count, seed, progress)
    return _calibrated_parts(family, count, seed, fresh, progress)


def _calibrated_parts(
    family: Calibration, count: int, seed: int, fresh: bool, progress: Progress
) -> Iterator[Population]:
    size = SHIPPED_SIZES[family.name]
    shipped = None if fresh or count > size else shipped_posterior(family)
    posterior = shipped or sample_posterior(family, count, seed=seed, progress=progress)
    rows = np.random.default_rng(seed).permutation(size)[:count] if shipped else np.arange(count)
    diagnostics = {**posterior.diagnostics, "shipped": shipped is not None}
    if problems := diagnostics["problems"]:
        _log.warning("The %s calibration has not converged: %s.", family.name, "; ".join(problems))
    for start in range(0, count, _BLOCK):
        progress(f"Solving {family.name}", start, count)
        block = rows[start : start + _BLOCK]
        parameters = {name: values[block] for name, values in posterior.parameters.items()}
        yield replace(population_of(family, parameters), seed=seed, diagnostics=diagnostics)
    progress(f"Solving {family.name}", count, count)


def _drawn_parts(family: Family, count: int, seed: int, progress: Progress) -> Iterator[Population]:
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
