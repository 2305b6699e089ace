"""Closed-form stretches of an EOS, as functions of the pseudo-enthalpy h.

h is the log of the baryon chemical potential over its surface value: dh = dp / (e + p).
Pressures and energy densities are in MeV/fm^3. Every method works element by element.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

Scalar = Float[Array, ""]
Values = Float[Array, "..."]


class PhaseState(NamedTuple):
    pressure: Values
    energy_density: Values
    sound_speed_squared: Values


class AbstractPhase(eqx.Module):
    """A relation between pressure, energy density and enthalpy."""

    @abstractmethod
    def state(self, enthalpy: Values) -> PhaseState:
        """The matter at this enthalpy; exactly at a density jump, on its less dense side."""

    @abstractmethod
    def enthalpy(self, pressure: Values) -> Values:
        """The inverse of `state`."""


def expm1_ratio(x: Values) -> Values:
    """(exp(x) - 1) / x, with finite derivatives at zero."""
    small = jnp.abs(x) < 1e-5
    safe = jnp.where(small, 1.0, x)
    return jnp.where(small, 1 + x / 2 + x * x / 6, jnp.expm1(safe) / safe)


def log1p_ratio(x: Values) -> Values:
    """ln(1 + x) / x, with finite derivatives at zero."""
    small = jnp.abs(x) < 1e-5
    safe = jnp.where(small, 1.0, x)
    return jnp.where(small, 1 - x / 2 + x * x / 3, jnp.log1p(safe) / safe)


class _Polytrope(NamedTuple):
    """One polytrope, given by a point on it and its index."""

    enthalpy: Values
    log_pressure: Values
    scale_height: Values  # dh / dln p = p / (e + p)
    power: Values  # 1 - 1/gamma

    def enthalpy_at(self, log_pressure: Values) -> Values:
        rise = log_pressure - self.log_pressure
        return self.enthalpy + jnp.log1p(self.scale_height * rise * expm1_ratio(self.power * rise))

    def scale_height_at(self, enthalpy: Values, log_pressure: Values) -> Values:
        rise = log_pressure - self.log_pressure
        return self.scale_height * jnp.exp(self.power * rise + self.enthalpy - enthalpy)


class Polytropes(AbstractPhase):
    """Pieces with p proportional to n^gamma, continuous in pressure and energy density."""

    pieces: tuple[_Polytrope, ...]

    def __init__(
        self,
        enthalpy: Float[ArrayLike, ""],
        scale_height: Float[ArrayLike, ""],
        log_pressures: Sequence[Float[ArrayLike, ""]],
        gammas: Sequence[Float[ArrayLike, ""]],
    ) -> None:
        """Piece i has the index `gammas[i]` and starts at `log_pressures[i]`.

        The enthalpy and p / (e + p) are those at `log_pressures[0]`. The first piece also
        extends below that point.
        """
        enthalpy, scale_height = jnp.asarray(enthalpy), jnp.asarray(scale_height)
        pieces: list[_Polytrope] = []
        for start, gamma in zip(map(jnp.asarray, log_pressures), gammas, strict=True):
            if pieces:
                enthalpy = pieces[-1].enthalpy_at(start)
                scale_height = pieces[-1].scale_height_at(enthalpy, start)
            pieces.append(_Polytrope(enthalpy, start, scale_height, 1 - 1 / jnp.asarray(gamma)))
        self.pieces = tuple(pieces)

    def _select(self, field: str, value: Values) -> _Polytrope:
        # A chain of selects vectorises on a CPU; a search and a gather do not.
        chosen = self.pieces[0]
        for piece in self.pieces[1:]:
            above = value > getattr(piece, field)
            chosen = _Polytrope(
                *(jnp.where(above, new, old) for new, old in zip(piece, chosen, strict=True))
            )
        return chosen

    def state(self, enthalpy: Values) -> PhaseState:
        piece = self._select("enthalpy", enthalpy)
        gain = jnp.expm1(enthalpy - piece.enthalpy)
        depth = gain / piece.scale_height
        # p/n relative to the piece's start, less one. It reaches -1 at the surface.
        heat = jnp.maximum(piece.power * depth, -1 + 1e-15)
        pressure = jnp.exp(piece.log_pressure + depth * log1p_ratio(heat))
        scale_height = piece.scale_height * (1 + heat) / (1 + gain)
        return PhaseState(
            pressure, pressure / scale_height - pressure, scale_height / (1 - piece.power)
        )

    def enthalpy(self, pressure: Values) -> Values:
        log_pressure = jnp.log(pressure)
        return self._select("log_pressure", log_pressure).enthalpy_at(log_pressure)


class ConstantSoundSpeed(AbstractPhase):
    """Pressure linear in the energy density, from a starting point upward."""

    start_enthalpy: Scalar
    start_pressure: Scalar
    start_energy_density: Scalar
    sound_speed_squared: Scalar

    def state(self, enthalpy: Values) -> PhaseState:
        speed = self.sound_speed_squared
        growth = jnp.expm1((1 + 1 / speed) * (enthalpy - self.start_enthalpy))
        rise = (self.start_pressure + self.start_energy_density) * growth / (1 + speed)
        return PhaseState(
            self.start_pressure + speed * rise,
            self.start_energy_density + rise,
            jnp.broadcast_to(speed, rise.shape),
        )

    def enthalpy(self, pressure: Values) -> Values:
        rate = 1 + 1 / self.sound_speed_squared
        rise = (pressure - self.start_pressure) / (self.start_pressure + self.start_energy_density)
        return self.start_enthalpy + jnp.log1p(rate * rise) / rate


class Joined(AbstractPhase):
    """One phase up to a pressure, and another above it."""

    below: AbstractPhase
    above: AbstractPhase
    join_enthalpy: Scalar
    join_pressure: Scalar

    # Each side only sees arguments within its own range, or its NaN would leak into gradients.
    def state(self, enthalpy: Values) -> PhaseState:
        is_above = enthalpy > self.join_enthalpy
        below = self.below.state(jnp.where(is_above, self.join_enthalpy, enthalpy))
        above = self.above.state(jnp.where(is_above, enthalpy, self.join_enthalpy))
        return PhaseState(*(jnp.where(is_above, *pair) for pair in zip(above, below, strict=True)))

    def enthalpy(self, pressure: Values) -> Values:
        is_above = pressure > self.join_pressure
        below = self.below.enthalpy(jnp.where(is_above, self.join_pressure, pressure))
        above = self.above.enthalpy(jnp.where(is_above, pressure, self.join_pressure))
        return jnp.where(is_above, above, below)
