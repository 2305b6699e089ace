"""Why mean-field matter has no usable solution."""

import enum

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int


class MatterStatus(enum.IntEnum):
    """The integer codes in the `status` arrays of mean-field results."""

    OK = 0
    INVALID_COUPLINGS = 1
    NO_CONVERGENCE = 2
    VANISHING_MASS = 3
    UNSTABLE = 4
    NO_SATURATION = 5
    NO_ONSET = 6

    @property
    def message(self) -> str:
        """The cause, as a phrase for an error message."""
        return _MESSAGES[self]


_MESSAGES = {
    MatterStatus.OK: "the matter is stable and solves the field equations",
    MatterStatus.INVALID_COUPLINGS: (
        "a parameter is not finite, or a meson coupling or a mass is not positive"
    ),
    MatterStatus.NO_CONVERGENCE: (
        "no solution of the field equations was found, as happens when a negative quartic term "
        "lets the sigma field run away"
    ),
    MatterStatus.VANISHING_MASS: "the effective mass of a baryon falls to zero",
    MatterStatus.UNSTABLE: "the matter is unstable: its pressure is negative or falls with density",
    MatterStatus.NO_SATURATION: "the energy of symmetric nuclear matter has no minimum in density",
    MatterStatus.NO_ONSET: "the particle does not set in within the valid range of densities",
}


def first_failure(failures: dict[MatterStatus, Bool[Array, "..."]]) -> Int[Array, "..."]:
    """The first status whose condition holds, or OK."""
    status = jnp.array(MatterStatus.OK, dtype=jnp.int32)
    for code, failed in reversed(failures.items()):
        status = jnp.where(failed, jnp.int32(code), status)
    return status
