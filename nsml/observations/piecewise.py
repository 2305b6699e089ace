"""The step that inverse-CDF sampling of any piecewise distribution starts with."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int


def locate(
    quantile: Float[Array, " draw"], weights: Float[Array, "*#draw piece"]
) -> tuple[Int[Array, " draw"], Float[Array, " draw"]]:
    """The piece in which each quantile in [0, 1) falls, and its quantile within that piece.

    The weights need not sum to one. A piece of zero weight is never chosen, unless all are zero:
    the quantile within the piece is then NaN.
    """
    pieces = jnp.arange(weights.shape[-1])
    # Pieces are few, so masked sums, which fuse, stand in for a cumulative sum and a search.
    starts = jnp.sum(jnp.where(pieces < pieces[:, None], weights[..., None, :], 0), axis=-1)
    target = quantile * weights.sum(axis=-1)
    started = (starts <= target[:, None]) & (weights > 0)
    piece = jnp.max(jnp.where(started, pieces, 0), axis=-1)
    chosen = pieces == piece[:, None]
    start, weight = (jnp.sum(jnp.where(chosen, row, 0), axis=-1) for row in (starts, weights))
    return piece, jnp.clip((target - start) / weight, 0, 1)
