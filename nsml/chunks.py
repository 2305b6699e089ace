"""Mapping a function over a batch of any size: the one place that chunks, pads and uses cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from nsml.arrays import is_traced

# Members in one call of compiled code, and in one vectorised block of it. A CPU is fastest with
# blocks that stay in its cache; an accelerator wants everything at once.
_CPU_SIZES, _ACCELERATOR_SIZES = (256, 32), (8192, 8192)


def map_in_chunks(function: Callable[..., PyTree], many: PyTree, *shared: PyTree) -> PyTree:
    """`function(one, *shared)` for each member of a batch, compiled once for all batch sizes.

    Leaves of `shared` that are not arrays are static. `function` should be a module-level one, as
    compiled code is kept for each function object.
    """
    on_cpu = jax.default_backend() == "cpu"
    size, block = _CPU_SIZES if on_cpu else _ACCELERATOR_SIZES
    count = len(jax.tree.leaves(many)[0])
    # Under a caller's jit even concrete arguments give traced results.
    if is_traced((many, shared, jax.device_put(0))):
        return _compiled_map(tuned=False)(function, block, many, *shared)
    if count == 0:
        shapes = eqx.filter_eval_shape(jax.vmap(lambda one: function(one, *shared)), many)
        return jax.tree.map(lambda leaf: jax.device_put(np.empty(leaf.shape, leaf.dtype)), shapes)

    many = jax.device_get(many)

    def run(start: int) -> PyTree:
        rows = np.minimum(np.arange(start, start + size), count - 1)
        chunk = jax.tree.map(lambda leaf: leaf[rows], many)
        return jax.tree.map(
            np.asarray, _compiled_map(tuned=on_cpu)(function, block, chunk, *shared)
        )

    def store(start: int, result: PyTree) -> None:
        for whole, part in zip(wholes, jax.tree.leaves(result), strict=True):
            whole[start : start + size] = part[: count - start]

    # The first call compiles, so that the threads do not each compile the same.
    first = run(0)
    leaves, structure = jax.tree.flatten(first)
    wholes = [aligned_empty((count, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
    store(0, first)
    threads = ThreadPoolExecutor(len(usable_cores()) if on_cpu else 1)
    try:
        list(threads.map(lambda start: store(start, run(start)), range(size, count, size)))
    finally:
        threads.shutdown(cancel_futures=True)
    return jax.device_put(jax.tree.unflatten(structure, wholes))


def _map(function: Callable[..., PyTree], block: int, many: PyTree, *shared: PyTree) -> PyTree:
    return jax.lax.map(lambda one: function(one, *shared), many, batch_size=block)


@cache
def _compiled_map(*, tuned: bool) -> Callable[..., PyTree]:
    # XLA leaves AVX-512 registers half empty unless asked, and only an outermost jit may ask.
    options: dict[str, Any] = {"compiler_options": {"xla_cpu_prefer_vector_width": 512}}
    return eqx.filter_jit(_map, **(options if tuned else {}))


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """On a 64-byte boundary, where JAX takes the memory over instead of copying it."""
    length = int(np.prod(shape)) * dtype.itemsize
    memory = np.empty(length + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + length].view(dtype).reshape(shape)


def usable_cores() -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted(affinity(0)) if affinity else list(range(os.cpu_count() or 1))
