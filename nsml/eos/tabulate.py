"""Any EOS as rows, for other programs and for plots."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nsml.eos.base import AbstractEOS
from nsml.eos.rows import Rows, clean_rows
from nsml.eos.tabulated import TabulatedEOS
from nsml.errors import InputError
from nsml.status import Status

# MeV/fm^3. The core, which decides the stars, gets the finer rows.
_PRESSURES = np.append(np.geomspace(1e-14, 0.1, 300, endpoint=False), np.geomspace(0.1, 3e4, 700))
_ACROSS = 1e-10


@jax.jit
def _landmarks(eos: AbstractEOS) -> tuple[Array, Array, Array, Array]:
    barotrope = eos.barotrope()
    jumps, kinks = barotrope.jumps.ravel(), jnp.append(barotrope.kinks, barotrope.crust_kinks)
    return jumps, kinks, jnp.asarray(barotrope.max_pressure), jnp.asarray(barotrope.status)


def tabulate(eos: AbstractEOS) -> Rows:
    """About a thousand rows, with one on each kink and two on each jump.

    A table keeps its own rows, and gains those of the crust if it was given one.
    """
    if eos.batch_shape:
        raise InputError("Only one EOS at a time can be tabulated, not a batch.")
    jumps, kinks, end, status = jax.device_get(_landmarks(eos.in_standard_shape()))
    if status:
        raise InputError(Status(status).message)
    if isinstance(eos, TabulatedEOS):
        pressure, energy_density = eos.rows_to_surface()
        matter = eos.at_pressure(pressure)
        # On a jump's upper row, the chemical potential is still that of the lower.
        potential = (matter.energy_density + matter.pressure) / matter.baryon_density
    else:
        exact = np.concatenate([jumps, kinks, [min(end, _PRESSURES[-1])]])
        exact = np.unique(exact[(exact > 0) & (exact <= _PRESSURES[-1])])
        clear = np.abs(np.log(_PRESSURES[:, None] / exact)).min(axis=1) > 1e-3
        sides = np.outer(np.intersect1d(jumps, exact), [-_ACROSS, _ACROSS])
        on_jump = np.repeat(np.intersect1d(jumps, exact), 2)
        plain = np.append(_PRESSURES[clear & (end > _PRESSURES)], np.setdiff1d(exact, jumps))
        pressure, nudged = np.append(plain, on_jump), np.append(plain, on_jump + sides.ravel())
        order = np.argsort(nudged)
        matter = eos.at_pressure(nudged[order])
        pressure, energy_density = pressure[order], np.asarray(matter.energy_density)
        potential = (matter.energy_density + matter.pressure) / matter.baryon_density
    density = (energy_density + pressure) / np.asarray(potential)
    return clean_rows(pressure, energy_density, density if np.isfinite(density).all() else None)
