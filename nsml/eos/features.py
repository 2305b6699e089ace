"""Finding the density jumps and the kinks in rows of an EOS, for the solver's grid."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from nsml.eos.spline import Rows, secants

# The strongest few get edges of the grid. The solver still integrates across the others.
_JUMPS, _KINKS = 2, 3
_STEEP = 2.0  # dln e / dln p above which rows belong to a jump
_NOTICEABLE = 0.02  # a jump in ln e, or in dln e / dln p
_CORE_ENERGY_DENSITY = 100.0  # MeV/fm^3; features far below it move little mass


def find_features(
    x: Rows, y: Rows, pressure: Rows
) -> tuple[Float[Array, " kink"], Float[Array, "jump 2"]]:
    """The pressures of the kinks and jumps in a spline's rows, strongest first."""
    x, y = jax.lax.stop_gradient((x, y))
    width, rise, slope = jnp.diff(x), jnp.diff(y), secants(x, y)
    weight = 1 / (1 + _CORE_ENERGY_DENSITY * jnp.exp(-y[1:]))
    interval = jnp.arange(len(width), dtype=jnp.int32)

    def around(low: Array, high: Array) -> Array:
        return (x > x[low] - 0.05) & (x < x[high] + 0.05)

    gentle = (slope < _STEEP) & (width > 0)

    def next_jump(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple]:
        excess, near_a_jump = carry
        steepest = _argmax(excess)
        low = jnp.max(jnp.where(gentle & (interval < steepest), interval + 1, 0))
        high = jnp.min(jnp.where(gentle & (interval > steepest), interval, len(width)))
        found = (excess[steepest] > 0) & ((y[high] - y[low]) * weight[high - 1] > _NOTICEABLE)
        excess = jnp.where((interval >= low) & (interval < high), 0, excess)
        return (excess, near_a_jump | (found & around(low, high))), (jnp.stack([low, high]), found)

    def next_kink(bend: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        rows = jnp.clip(_argmax(bend) + jnp.arange(-1, 2), 0, len(x) - 1)
        return jnp.where(around(rows[0], rows[-1]), 0, bend), (rows, bend[rows])

    start = (rise - _STEEP * width) * weight, jnp.zeros(len(x), bool)
    (_, near_a_jump), (sides, found) = jax.lax.scan(next_jump, start, length=_JUMPS)

    distinct = width + rise > 0
    bend = jnp.where(distinct[1:] & distinct[:-1], jnp.abs(jnp.diff(slope)) * weight[:-1], 0)
    bend = jnp.where(near_a_jump, 0, jnp.pad(bend, 1))
    _, (rows, bends) = jax.lax.scan(next_kink, bend, length=_KINKS)
    # A kink between two rows bends both, each the more the nearer it is.
    total = bends.sum(axis=1)
    kinks = jnp.sum(bends * pressure[rows], axis=1) / jnp.maximum(total, _NOTICEABLE)
    return jnp.where(total > _NOTICEABLE, kinks, 0.0), jnp.where(
        found[:, None], pressure[sides], 0.0
    )


def _argmax(values: Rows) -> Array:
    # Two plain reductions vectorise on a CPU, and `jnp.argmax` does not.
    return jnp.max(jnp.where(values == values.max(), jnp.arange(len(values), dtype=jnp.int32), 0))
