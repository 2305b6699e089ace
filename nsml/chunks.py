"""Mapping a function over a batch of any size: the one place that chunks and pads."""

from collections.abc import Callable

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from nsml.arrays import is_traced, take

T = dict(block=16, chunk=256)


def map_in_chunks(function: Callable[..., PyTree], many: PyTree, *shared: PyTree) -> PyTree:
    """`function(one, *shared)` for each member of a batch, compiled once for all batch sizes."""
    if is_traced((many, shared)):
        return _map(function, many, *shared)
    count, size = len(jax.tree.leaves(many)[0]), T["chunk"]
    if count == 0:
        shapes = eqx.filter_eval_shape(jax.vmap(lambda one: function(one, *shared)), many)
        return jax.tree.map(lambda leaf: jax.device_put(np.empty(leaf.shape, leaf.dtype)), shapes)

    many, results = jax.device_get(many), []
    for start in range(0, count, size):
        rows = np.minimum(np.arange(start, start + size), count - 1)
        results.append(_map(function, take(many, rows), *shared))
    return jax.tree.map(lambda *leaves: jax.device_put(np.concatenate(leaves)[:count]), *results)


@eqx.filter_jit
def _map(function: Callable[..., PyTree], many: PyTree, *shared: PyTree) -> PyTree:
    return jax.lax.map(lambda one: function(one, *shared), many, batch_size=T["block"])
