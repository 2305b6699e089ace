"""Many EOS at once: the one place that chunks and pads."""

import math
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PyTree

from nsml.arrays import as_float, concatenate, is_traced, take
from nsml.eos.base import AbstractEOS
from nsml.errors import InputError
from nsml.structure.sequence import StarSequence
from nsml.structure.solve import check_arguments, sequence_kernel

T = dict(block=16, chunk=256)


def solve_batch(
    many: AbstractEOS,
    *,
    min_pressure: Float[ArrayLike, ""] | None = None,
    max_pressure: Float[ArrayLike, ""] | None = None,
    resolution: int = 1,
    extras: bool = False,
) -> StarSequence:
    """`solve_sequence` for every EOS of a batch."""
    check_arguments(many, resolution, batch=True)
    limits = jax.tree.map(as_float, (min_pressure, max_pressure))
    return _chunk(many, limits, resolution, extras)


@partial(jax.jit, static_argnums=(2, 3))
def _chunk(many, limits, resolution, extras):
    return jax.lax.map(lambda eos: sequence_kernel(eos, limits, resolution, extras), many, batch_size=T["block"])
