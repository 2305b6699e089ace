"""The evidence for one prior: from its draws, or refined where too few of them carry the weight.

Refinement is adaptive importance sampling. A Gaussian mixture is fitted to the EOS that carry the
weight, new EOS are drawn from it and solved, and so on, while the likelihood's power rises to 1.
Each draw is weighted by the prior over the density that it came from, so a poor fit costs
precision and leaves no bias.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nsml.arrays import concatenate, take
from nsml.inference.sums import Sums, Variants
from nsml.mixtures import Mixture, Points, blend, effective_count, fit_mixture
from nsml.populations.priors import AbstractPrior, Draws
from nsml.progress import Progress, silent
from nsml.structure.curves import StableCurves

# With fewer EOS than this carrying the weight, an estimate's error is itself unreliable.
ENOUGH_EOS = 100
SHOWN_EOS = 200

_BATCH = 2048
_MOST_BATCHES, _BATCHES_KEPT = 48, 8
_EOS_TO_FIT = 120  # effective ones, that a rise of the power must leave
_EOS_WANTED = 2 * ENOUGH_EOS
_MOST_COMPONENTS = 12
# This share of the draws comes from a mixture of this many times the variance, to cover the tails.
_WIDE_SHARE, _WIDENING = 0.2, 3.0


@dataclass(frozen=True)
class Estimate:
    """The mean likelihood under one prior.

    Attributes:
        sums: For each of the `Variants`.
        draws: How many draws of the prior itself were scored.
        best_log_likelihood, fit_probability: Of the best EOS that was seen.
        posterior: `SHOWN_EOS` curves, drawn by their weight; None if no EOS holds all the stars.
    """

    sums: Sums
    draws: int
    best_log_likelihood: float
    fit_probability: float
    posterior: StableCurves | None


class _Batch(NamedTuple):
    """The draws from one mixture at which the prior does not vanish."""

    points: Points
    log_prior: Float[np.ndarray, " point"]
    logs: Float[np.ndarray, "point variant"]
    curves: StableCurves


def average(variants: Variants, population: StableCurves) -> tuple[Estimate, np.ndarray]:
    """The plain mean over a population, and each EOS's log likelihood."""
    logs, fit_probability = variants.score(population)
    estimate = Estimate(
        Sums.mean(logs, len(logs)),
        len(logs),
        float(logs[:, 0].max()),
        float(fit_probability.max()),
        _resampled(population, logs[:, 0]),
    )
    return estimate, logs[:, 0].copy()


def refine(
    variants: Variants,
    prior: AbstractPrior,
    draws: Draws,
    plain: tuple[Estimate, np.ndarray],
    *,
    seed: int = 0,
    progress: Progress = silent,
) -> Estimate:
    """Improve on what `average` gave for these draws; that is kept if nothing better is found."""
    (best, log_likelihood), generator = plain, np.random.default_rng(seed)
    if np.sum(log_likelihood > -np.inf) < 2 * draws.points.shape[1]:
        return best
    progress(stage := f"Refining {prior.name}", 0, 100)

    points, log_weight = draws.points, np.zeros(len(draws.points))
    mixtures: list[Mixture] = []
    batches: list[_Batch] = []
    first_power = power = 0.0
    for _ in range(_MOST_BATCHES):
        power = _highest_power(log_weight, log_likelihood, power)
        first_power = first_power or power
        # Powers tend to grow by a constant factor, so their log is the measure of progress.
        progress(stage, int(100 * np.log(2 * power / first_power) / np.log(4 / first_power)), 100)
        mixtures.append(_proposal(points, log_weight + power * log_likelihood, generator))
        points = mixtures[-1].sample(_BATCH, generator)
        log_prior, curves = prior.solve(points)
        logs, fit_probability = variants.score(curves)
        possible = log_prior > -np.inf
        curves = curves.in_single_precision()
        batches.append(_Batch(points[possible], log_prior[possible], logs, curves))
        best = replace(
            best,
            best_log_likelihood=logs[:, 0].max(initial=best.best_log_likelihood),
            fit_probability=fit_probability.max(initial=best.fit_probability),
        )

        # The latest batches together are draws from the blend of their mixtures.
        del mixtures[:-_BATCHES_KEPT], batches[:-_BATCHES_KEPT]
        points = np.concatenate([batch.points for batch in batches])
        log_likelihood = np.concatenate([batch.logs[:, 0] for batch in batches])
        if np.sum(log_likelihood > -np.inf) < 2 * points.shape[1]:
            return best
        log_weight = np.concatenate([batch.log_prior for batch in batches])
        log_weight -= blend(mixtures, [1 / len(mixtures)] * len(mixtures)).log_density(points)
        if power == 1 and _effective(log_weight + log_likelihood) >= _EOS_WANTED:
            break

    logs = np.concatenate([batch.logs for batch in batches]) + log_weight[:, None]
    sums = Sums.mean(logs, _BATCH * len(batches))
    if sums.effective_count[0] > best.sums.effective_count[0]:
        volume = _volume(prior, draws.points, generator)
        sums = sums.times(-volume.log_total[0], volume.relative_error[0])
        # A variant that is nearer to the prior may be served better by the prior's own draws.
        better = sums.effective_count > best.sums.effective_count
        curves = concatenate([batch.curves for batch in batches])
        best = replace(
            best,
            sums=Sums(*np.where(better, sums, best.sums)),
            posterior=_resampled(curves, logs[:, 0]),
        )
    progress(stage, 100, 100)
    return best


def _volume(prior: AbstractPrior, points: Points, generator: np.random.Generator) -> Sums:
    """The integral of a prior's density, which its cuts and constraints leave unknown."""
    mixture = _proposal(points[:_BATCH], np.zeros(len(points[:_BATCH])), generator)
    fresh = mixture.sample(_BATCH, generator)
    log_weight = prior.solve(fresh).log_density - mixture.log_density(fresh)
    return Sums.mean(log_weight[:, None], _BATCH)


def _effective(log_weight: np.ndarray) -> float:
    return effective_count(np.exp(log_weight - log_weight.max()))


def _highest_power(log_weight: np.ndarray, log_likelihood: np.ndarray, least: float) -> float:
    """Up to 1, and by bisection of its log."""
    low, high = least or 1e-12, 1.0
    if _effective(log_weight + log_likelihood) >= _EOS_TO_FIT:
        return high
    for _ in range(16):
        middle = np.sqrt(low * high)
        enough = _effective(log_weight + middle * log_likelihood) >= _EOS_TO_FIT
        low, high = (middle, high) if enough else (low, middle)
    return float(low)


def _proposal(points: Points, log_weight: np.ndarray, generator: np.random.Generator) -> Mixture:
    # Capping the largest weights keeps one lucky draw from taking the whole mixture.
    order = np.argsort(-log_weight)[: min(_BATCH, np.sum(log_weight > -np.inf))]
    dimensions = points.shape[1]
    weights = np.exp(np.minimum(log_weight[order] - log_weight[order[: 2 * dimensions][-1]], 0))
    components = int(np.clip(effective_count(weights) / (3 * dimensions), 1, _MOST_COMPONENTS))
    mixture = fit_mixture(
        points[order], weights, components, generator=generator, smoothing=4.0, tolerance=1e-2
    )
    wide = mixture._replace(covariance=_WIDENING * mixture.covariance)
    return blend([mixture, wide], [1 - _WIDE_SHARE, _WIDE_SHARE])


def _resampled(population: StableCurves, log_weight: np.ndarray) -> StableCurves | None:
    if log_weight.max() == -np.inf:
        return None
    totals = np.cumsum(np.exp(log_weight - log_weight.max()))
    marks = (np.arange(SHOWN_EOS) + 0.5) / SHOWN_EOS * totals[-1]
    return take(population, np.searchsorted(totals, marks))
