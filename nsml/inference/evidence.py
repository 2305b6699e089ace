"""The evidence for a family of EOS: the likelihood of a catalog, averaged over its prior."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Array, Float

from nsml.arrays import take
from nsml.chunks import map_in_chunks
from nsml.inference.likelihood import Measurements, match
from nsml.observations.catalog import Catalog
from nsml.populations.families import Family
from nsml.populations.population import Population
from nsml.populations.smc import ISLANDS, Particles, temper
from nsml.progress import Progress, silent
from nsml.structure.curves import StableCurves

# With fewer EOS than this carrying the weight, the plain average's error is itself unreliable.
ENOUGH_EOS = 100
_PARTICLES_PER_ISLAND = 256


@dataclass(frozen=True)
class Evidence:
    """How well one kind of matter explains a catalog.

    Attributes:
        log_evidence: Natural log, for a mass prior of one per solar mass. Minus infinity if no
            EOS holds all the stars.
        error: Its Monte Carlo standard error.
        effective_count: How many EOS carry the weight.
        fit_probability: The chance of a chi-squared above that of the best EOS.
    """

    log_evidence: float
    error: float
    effective_count: float
    fit_probability: float


def _totals(curves: StableCurves, measurements: Measurements) -> tuple[Array, Array]:
    log_likelihood, chi_squared = match(curves, measurements)
    return log_likelihood.sum(), chi_squared.sum()


def log_likelihoods(
    population: StableCurves, measurements: Measurements
) -> tuple[Float[np.ndarray, " eos"], Float[np.ndarray, " eos"]]:
    """The catalog's log likelihood and chi-squared under each EOS."""
    log_likelihood, chi_squared = map_in_chunks(_totals, population.trimmed(), measurements)
    return np.asarray(log_likelihood), np.asarray(chi_squared)


def effective_count(log_weights: Float[np.ndarray, " eos"]) -> float:
    """Kish's effective sample size."""
    if log_weights.max() == -np.inf:
        return 0.0
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / np.sum(weights**2))


def evidence(
    catalog: Catalog,
    population: Population,
    family: Family | None = None,
    *,
    seed: int = 0,
    progress: Progress = silent,
) -> Evidence:
    """Average the likelihood over a population.

    If too few of its EOS carry the weight and the `family` that it was drawn from is given, they
    are refined by sequential Monte Carlo, which solves new EOS where the likelihood is high.
    """
    from scipy.special import gammaincc  # slow to import

    measurements = Measurements.of(catalog)
    estimates, chi_squared = log_likelihoods(population.curves(), measurements)
    count = effective_count(estimates)
    if count == 0:
        return Evidence(-np.inf, np.inf, 0.0, 0.0)

    possible = np.isfinite(estimates)
    if family is not None and count < ENOUGH_EOS and possible.sum() >= ISLANDS:
        points = family.fractions(population.parameters)
        start = Particles(points, np.zeros(len(points)), estimates, chi_squared)
        # Dealt out in turn, the possible EOS reach every island.
        order = np.argsort(~possible, kind="stable")[: len(points) // ISLANDS * ISLANDS]
        refined = temper(
            lambda points: _evaluate(family, measurements, points),
            Particles(*(values[order.reshape(-1, ISLANDS).T.ravel()] for values in start)),
            _PARTICLES_PER_ISLAND,
            generator=np.random.default_rng(seed),
            progress=progress,
            stage_name=f"Refining {family.name}",
        )
        estimates, chi_squared = refined.log_evidence, refined.particles.extra
        count = len(np.unique(refined.particles.score))

    weights = np.exp(estimates - estimates.max())
    degrees = max(np.isfinite(catalog.radius).sum(), 1)
    return Evidence(
        float(estimates.max() + np.log(weights.mean())),
        float(weights.std() / weights.mean() / np.sqrt(max(len(weights) - 1, 1))),
        count,
        float(gammaincc(degrees / 2, chi_squared.min() / 2)),
    )


def _evaluate(family: Family, measurements: Measurements, points: np.ndarray) -> Particles:
    """The likelihood at points of the family's unit cube; zero outside it or if a cut fails."""
    score, chi_squared = np.full(len(points), -np.inf), np.full(len(points), np.inf)
    rows = np.flatnonzero(np.all((points > 0) & (points < 1), axis=1))
    candidates = family.solve(points[rows])
    passed = np.flatnonzero(candidates.rejection == "")
    if len(passed):
        curves = take(candidates.stars, passed).curves()
        score[rows[passed]], chi_squared[rows[passed]] = log_likelihoods(curves, measurements)
    return Particles(points, np.zeros(len(points)), score, chi_squared)
