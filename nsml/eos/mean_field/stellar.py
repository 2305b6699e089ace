"""Uniform matter under a crust: the EOS of a whole star."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from nsml.eos.barotrope import Barotrope
from nsml.eos.base import AbstractEOS
from nsml.eos.mean_field.equilibrium import UniformMatter
from nsml.eos.spline import Spline, estimate_slopes
from nsml.eos.surface import crust_rows
from nsml.status import Status

# fm^-3. Baryon densities are exact here, and drift from the model's by the spline's error.
_ANCHOR_DENSITY = 0.4


def _with_onsets(matter: UniformMatter, *names: str) -> list[Float[Array, " row"]]:
    """Columns of the valid rows and onsets in order. Repeats stand in for the others."""
    valid = jnp.append(matter.rows.valid, matter.onsets.valid)
    source = jnp.where(valid, jnp.arange(len(valid)), jnp.argmax(valid))

    def column(name: str) -> Array:
        return jnp.append(getattr(matter.rows, name), getattr(matter.onsets, name))

    source = source[jnp.argsort(column("density")[source])]
    return [column(name)[source] for name in names]


class StellarMatter(AbstractEOS):
    """The valid rows joined by cubics with their exact slopes, and the crust below the first."""

    matter: UniformMatter

    def barotrope(self) -> Barotrope:
        matter = self.matter
        n, p, e, speed = _with_onsets(
            matter, "density", "pressure", "energy_density", "sound_speed_squared"
        )
        crust_p, crust_e = crust_rows(p[0], e[0])
        x, y = jnp.log(jnp.append(crust_p, p)), jnp.log(jnp.append(crust_e, e))
        outer, slope = len(crust_p), p / (e * speed)
        start, end = estimate_slopes(x[: outer + 1], y[: outer + 1])
        slopes = jnp.append(start, slope[:-1]), jnp.append(end, slope[1:])
        spline = Spline(x, y, slopes, tail_gamma=1.5)

        anchor = jnp.argmin(jnp.abs(n - _ANCHOR_DENSITY))
        potential = ((e + p) / n * jnp.exp(-spline.enthalpies[outer:]))[anchor]
        # The earliest onset comes first, so that a sequence always has a star on it.
        kinks = jnp.append(matter.hyperon_pressure, matter.onsets.pressure[::-1])
        return Barotrope(
            spline,
            p[-1],
            kinks=jnp.where(jnp.isfinite(kinks), kinks, 0.0),
            # Across an unstable patch the density all but jumps.
            crust_kinks=jnp.append(matter.rows.pressure[matter.start], p[0]),
            surface_chemical_potential=potential,
            status=jnp.where(matter.stop > matter.start + 1, Status.OK, matter.status),
            end_status=matter.status,
            hyperon_pressure=matter.hyperon_pressure,
        )
