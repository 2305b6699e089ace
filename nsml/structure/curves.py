"""Stable branches tabulated against mass, for code that looks up millions of stars."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


class StableCurves(eqx.Module):
    """Radius and tidal deformability against mass on each stable branch of one EOS.

    A population is the same class with a leading axis on every array. The points of a branch
    crowd toward both ends, where the radius varies as the square root of the mass, and follow a
    closed form (`point_masses`), so a look-up needs no search.

    Attributes:
        min_mass, max_mass: Solar masses. A branch that does not exist has both equal to zero.
        radius: km, at `point_masses`. Finite also on a branch that does not exist.
        log_tidal_deformability: Natural log, likewise.
    """

    min_mass: Float[Array, "*eos branch"]
    max_mass: Float[Array, "*eos branch"]
    radius: Float[Array, "*eos branch point"]
    log_tidal_deformability: Float[Array, "*eos branch point"]

    def at(
        self, mass: Float[ArrayLike, ""]
    ) -> tuple[Float[Array, " branch"], Float[Array, " branch"], Bool[Array, " branch"]]:
        """Radius (km), log tidal deformability and whether each branch holds this mass."""
        points = self.radius.shape[-1]
        span = self.max_mass - self.min_mass
        holds = (mass >= self.min_mass) & (mass <= self.max_mass) & (span > 0)
        fraction = jnp.clip((mass - self.min_mass) / jnp.where(span > 0, span, 1), 1e-12, 1 - 1e-12)
        below, above = jnp.sqrt(fraction), jnp.sqrt(1 - fraction)
        position = (points - 1) * below / (below + above)
        left = jnp.clip(position.astype(int), 0, points - 2)
        branch = jnp.arange(span.shape[-1])

        def interpolate(values: Float[Array, "branch point"]) -> Float[Array, " branch"]:
            low, high = values[branch, left], values[branch, left + 1]
            return low + (position - left) * (high - low)

        return interpolate(self.radius), interpolate(self.log_tidal_deformability), holds


def point_masses(
    min_mass: Float[Array, "*branch"], max_mass: Float[Array, "*branch"], points: int
) -> Float[Array, "*branch point"]:
    """The masses at which `StableCurves` tabulates a branch."""
    position = jnp.linspace(0, 1, points)
    fraction = position**2 / (position**2 + (1 - position) ** 2)
    return min_mass[..., None] * (1 - fraction) + max_mass[..., None] * fraction
