"""The likelihood of a catalog under one EOS.

A star's true mass has a flat prior that is the same for every EOS. So a heavy star counts
against an EOS that cannot hold it, and the lack of heavy stars counts for nothing.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.special import logsumexp
from jaxtyping import Array, Float

from nsml.observations.catalog import Catalog
from nsml.observations.noise import ErrorBars
from nsml.structure.curves import StableCurves

_REACH = 7.0  # error bars on either side of the measured mass
_NODES = 48


class Match(NamedTuple):
    """For each star: the natural log of its likelihood, and chi-squared at the nearest point."""

    log_likelihood: Float[Array, " star"]
    chi_squared: Float[Array, " star"]


class Measurements(NamedTuple):
    """A catalog without its names, which would make each catalog compile anew."""

    mass: Float[Array, " star"]
    radius: Float[Array, " star"]  # NaN for a mass alone
    errors: ErrorBars

    @classmethod
    def of(cls, catalog: Catalog, *, radii: bool = True) -> "Measurements":
        measured = ~jnp.isnan(catalog.radius) & radii
        errors = ErrorBars(
            catalog.mass_error_below,
            catalog.mass_error_above,
            jnp.where(measured, catalog.radius_error_below, 1.0),
            jnp.where(measured, catalog.radius_error_above, 1.0),
            jnp.where(measured, catalog.correlation, 0.0),
        )
        return cls(catalog.mass, jnp.where(measured, catalog.radius, jnp.nan), errors)


def match(curves: StableCurves, measurements: Measurements) -> Match:
    """Integrate each measurement along every stable branch. Twins share their mass equally."""

    def one_star(star: Measurements) -> tuple[Array, Array]:
        mass, radius, errors = star
        at, on_curve, width = curves.quadrature(
            mass - _REACH * errors.mass_below, mass + _REACH * errors.mass_above, _NODES
        )
        twins = jnp.sum((at[..., None] >= curves.min_mass) & (at[..., None] <= curves.max_mass), -1)
        measured = ~jnp.isnan(radius)
        offset = jnp.where(measured, on_curve - jnp.nan_to_num(radius), 0)
        peak, log_density = errors.log_density(0, 0), errors.log_density(at - mass, offset)
        log_density = jnp.where(width > 0, log_density, -jnp.inf)
        # A mass alone has a unit radius error and no offset; this takes that factor out again.
        weight = jnp.where(measured, 1, jnp.sqrt(2 * jnp.pi)) * width / jnp.maximum(twins, 1)
        return logsumexp(log_density, b=weight), 2 * (peak - log_density.max())

    return Match(*jax.lax.map(one_star, measurements, batch_size=8))
