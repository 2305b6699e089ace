"""Sequential Monte Carlo by tempering, for targets that are evaluated a batch at a time.

The loop runs in numpy, as each step is one large call of the solver. The particles live on
independent islands, whose spread gives the error of every estimate.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from nsml.progress import Progress, silent

ISLANDS = 8
_KEPT_SHARE = 0.4  # of the effective sample size, in one rise of the power
_ACCEPTANCE = 0.25


class Particles(NamedTuple):
    """At power b the target is exp(log_base + b score). `extra` is only carried along."""

    point: Float[np.ndarray, "*particle dimension"]
    log_base: Float[np.ndarray, "*particle"]
    score: Float[np.ndarray, "*particle"]
    extra: Float[np.ndarray, "*particle"]


Evaluate = Callable[[Float[np.ndarray, "particle dimension"]], Particles]


class Stage(NamedTuple):
    """`mixing` is the mean squared distance moved, over that between independent particles."""

    power: float
    sweeps: int
    acceptance: float
    mixing: float


@dataclass(frozen=True)
class Tempered:
    """Particles (island x particle) of equal weight, and each island's log of the mean weight."""

    particles: Particles
    log_evidence: Float[np.ndarray, " island"]
    stages: tuple[Stage, ...]


def temper(
    evaluate: Evaluate,
    start: Particles,
    count: int,
    *,
    generator: np.random.Generator,
    final_power: float = 1.0,
    mixing: float = 0.3,
    max_sweeps: int = 20,
    progress: Progress = silent,
    stage_name: str = "Sampling",
) -> Tempered:
    """Carry draws from the base density to the target at `final_power`.

    Args:
        start: Draws from exp(log_base), with a finite score for some on every island.
        count: The particles on each island from the first resampling on.
        mixing, max_sweeps: Each stage moves the particles until it reaches either.
    """
    size = len(start.score) // ISLANDS
    particles = Particles(*(_islands(values[: size * ISLANDS]) for values in start))
    power, scale, stages = 0.0, 1.0, []
    log_evidence = np.zeros(ISLANDS)
    while power < final_power:
        rise = _largest_rise(particles.score, final_power - power, count)
        power = final_power if rise == final_power - power else power + rise
        weights, peak = _weights(particles.score, rise)
        log_evidence += peak + np.log(weights.mean(axis=1))
        particles = resample(particles, weights, count, generator)

        origin, moved = particles.point, 0.0
        accepted: list[float] = []
        while len(accepted) < max_sweeps and moved < mixing:
            particles, acceptance = _sweep(evaluate, particles, power, scale, generator)
            scale = min(scale * np.exp(2 * (acceptance - _ACCEPTANCE)), 1.5)
            accepted.append(acceptance)
            moved = np.mean((particles.point - origin) ** 2 / (2 * origin.var(axis=(0, 1))))
        stages.append(Stage(power, len(accepted), float(np.mean(accepted)), float(moved)))
        # Powers tend to grow by a constant factor, so their log is the measure of progress.
        first = np.log(final_power / stages[0].power) + 1
        progress(stage_name, int(100 * (1 - np.log(final_power / power) / first)), 100)
    return Tempered(particles, log_evidence, tuple(stages))


def _islands(values: np.ndarray) -> np.ndarray:
    return values.reshape(ISLANDS, -1, *values.shape[1:])


def _weights(score: np.ndarray, rise: float) -> tuple[np.ndarray, np.ndarray]:
    peak = rise * score.max(axis=1)
    return np.exp(rise * score - peak[:, None]), peak


def _largest_rise(score: np.ndarray, most: float, count: int) -> float:
    """By bisection of its log. Particles that are already excluded do not count as lost."""
    wanted = _KEPT_SHARE * np.minimum(np.isfinite(score).sum(axis=1), count).mean()

    def keeps_enough(rise: float) -> bool:
        weights, _ = _weights(score, rise)
        return bool(np.mean(weights.sum(axis=1) ** 2 / np.sum(weights**2, axis=1)) >= wanted)

    if keeps_enough(most):
        return most
    low, high = most * 1e-12, most
    for _ in range(20):
        middle = np.sqrt(low * high)
        low, high = (middle, high) if keeps_enough(middle) else (low, middle)
    return float(low)


def resample(
    particles: Particles, weights: np.ndarray, count: int, generator: np.random.Generator
) -> Particles:
    """Systematic resampling within each island."""
    totals = np.cumsum(weights, axis=1)
    marks = (np.arange(count) + generator.random((ISLANDS, 1))) / count * totals[:, -1:]
    rows = np.array([np.searchsorted(*pair) for pair in zip(totals, marks, strict=True)])
    return Particles(*(values[np.arange(ISLANDS)[:, None], rows] for values in particles))


def differential_steps(
    point: Float[np.ndarray, "island particle dimension"],
    scale: float,
    generator: np.random.Generator,
) -> Float[np.ndarray, "island particle dimension"]:
    """A random step for each particle, along the difference of two others on its island.

    Such steps follow the target's correlations, and their spread of lengths suits curved ridges.
    """
    _, count, dimensions = point.shape
    first, second = point[
        np.arange(ISLANDS)[:, None], generator.integers(count, size=(2, ISLANDS, count))
    ]
    length = scale / np.sqrt(dimensions) * np.exp(generator.normal(0, 0.7, (ISLANDS, count, 1)))
    return length * (
        first
        - second
        + 1e-3 * point.std(axis=1, keepdims=True) * generator.normal(size=point.shape)
    )


def _sweep(
    evaluate: Evaluate,
    particles: Particles,
    power: float,
    scale: float,
    generator: np.random.Generator,
) -> tuple[Particles, float]:
    """One Metropolis step for each particle."""
    point = particles.point + differential_steps(particles.point, scale, generator)
    proposed = Particles(*map(_islands, evaluate(point.reshape(-1, point.shape[-1]))))
    gain = proposed.log_base - particles.log_base + power * (proposed.score - particles.score)
    return merge(particles, proposed, gain > -generator.exponential(size=gain.shape))


def merge(particles: Particles, proposed: Particles, accept: np.ndarray) -> tuple[Particles, float]:
    """The particles after their accepted moves, and the share that moved."""
    merged = [values.copy() for values in particles]
    for values, new in zip(merged, proposed, strict=True):
        values[accept] = new[accept]
    return Particles(*merged), float(accept.mean())
