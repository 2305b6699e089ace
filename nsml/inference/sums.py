"""A catalog's likelihood summed over many EOS, with the variants that show what drives it."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import gammaincc

from nsml.chunks import map_in_chunks
from nsml.inference.likelihood import Likelihood
from nsml.observations.mass_functions import AbstractMassFunction
from nsml.structure.branches import MAX_BRANCHES
from nsml.structure.curves import StableCurves


class Scores(NamedTuple):
    """For each EOS: the log likelihood in each variant, and the chance of a worse fit."""

    logs: Float[np.ndarray, "eos variant"]
    fit_probability: Float[np.ndarray, " eos"]


class Variants(eqx.Module):
    """A likelihood as it is, then under other mass functions, then without each measurement."""

    likelihood: Likelihood
    mass_functions: Sequence[AbstractMassFunction | None] = ()

    def __len__(self) -> int:
        return 1 + len(self.mass_functions) + len(self.likelihood.places)

    def score(self, population: StableCurves) -> Scores:
        population = population.in_single_precision()
        branches = np.sum(population.max_mass > 0, axis=1)
        logs, misfits = np.empty((len(branches), len(self))), np.empty((len(branches), 2))
        # Most EOS have one branch, and cost a half or a quarter of what the others do.
        for fewer, size in ((-1, 1), (1, 2), (2, MAX_BRANCHES)):
            if len(rows := np.flatnonzero((branches > fewer) & (branches <= size))):
                curves = StableCurves(*(leaf[rows, :size] for leaf in jax.tree.leaves(population)))
                logs[rows], misfits[rows] = map_in_chunks(_score, curves, self)
        # One star far off is lost in the total of hundreds, so the worst is tested too.
        stars, degrees = len(self.likelihood.places), max(self.likelihood.degrees_of_freedom, 1)
        total, worst = misfits.T
        chances = gammaincc(degrees / 2, total / 2), stars * np.exp(-worst / 2)
        return Scores(logs, np.minimum(*chances))


def _score(curves: StableCurves, variants: Variants) -> tuple[Array, Array]:
    likelihood = variants.likelihood
    curves = jax.tree.map(lambda leaf: leaf.astype(float), curves)
    mass_functions = [likelihood.mass_function, *variants.mass_functions]
    logs, chi_squared = likelihood.under(mass_functions, curves)
    relief = jnp.stack([likelihood.relief(one, curves) for one in mass_functions])
    excluded = logs[:, 0] == -jnp.inf
    finite = jnp.where(excluded, 0, logs[:, 0])
    without = jnp.where(excluded.sum() > excluded, -jnp.inf, finite.sum() - finite)
    return (
        jnp.concatenate([logs.sum(axis=0) + relief, without[likelihood.places] + relief[0]]),
        jnp.stack([chi_squared.sum(), chi_squared.max()]),
    )


class Sums(NamedTuple):
    """An estimate of an integral as a sum over independent draws, for each variant.

    Attributes:
        log_total, log_squares: The log of the sum of the draws' terms, and of their squares.
        log_variance: That of the estimate.
    """

    log_total: Float[np.ndarray, " variant"]
    log_squares: Float[np.ndarray, " variant"]
    log_variance: Float[np.ndarray, " variant"]

    @classmethod
    def mean(cls, log_weights: Float[np.ndarray, "draw variant"], draws: int) -> Self:
        """The mean over this many draws, of which any that are not given have no weight."""
        peak = log_weights.max(axis=0, initial=-np.inf)
        peak = np.where(peak > -np.inf, peak, 0)
        weights = np.exp(log_weights - peak) / draws
        total, squares = weights.sum(axis=0), np.sum(weights**2, axis=0)
        variance = np.maximum(squares - total**2 / draws, 0)
        with np.errstate(divide="ignore"):
            return cls(np.log(total) + peak, *(np.log([squares, variance]) + 2 * peak))

    @classmethod
    def blend(cls, parts: Sequence[Self], shares: Sequence[float]) -> Self:
        """The weighted sum of independent estimates."""
        scaled = [part.times(np.log(share)) for part, share in zip(parts, shares, strict=True)]
        return cls(*np.logaddexp.reduce(scaled, axis=0))

    def times(self, log_factor: float, relative_error: float = 0.0) -> Self:
        variance = self.log_variance
        if relative_error:
            variance = np.logaddexp(variance, 2 * (self.log_total + np.log(relative_error)))
        return type(self)(
            self.log_total + log_factor,
            self.log_squares + 2 * log_factor,
            variance + 2 * log_factor,
        )

    @property
    def effective_count(self) -> Float[np.ndarray, " variant"]:
        """How many draws carry the weight (Kish)."""
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.exp(2 * self.log_total - self.log_squares))

    @property
    def relative_error(self) -> Float[np.ndarray, " variant"]:
        with np.errstate(invalid="ignore"):
            return np.exp(self.log_variance / 2 - self.log_total)
