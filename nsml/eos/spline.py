"""A monotone cubic through rows of pressure and energy density.

The cubic gives y = ln e against x = ln(p + offset). The offset is zero except for self-bound
matter, whose pressure reaches zero at a finite density. The enthalpy is the integral of
dp / (e + p) along that same cubic, so the first law holds between the rows as well as on them.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from nsml.eos.phases import AbstractPhase, PhaseState, Scalar, Values, log1p_ratio

Rows = Float[Array, " row"]
Intervals = Float[Array, " row-1"]

_GAUSS_NODES, _GAUSS_WEIGHTS = np.polynomial.legendre.leggauss(3)
# Rows closer than this in x are at the same pressure.
_SAME_PRESSURE = 1e-12


class _Interval(NamedTuple):
    """The cubic between two rows, in a coordinate t that runs from 0 to 1."""

    x: Values
    width: Values
    y: Values
    linear: Values
    quadratic: Values
    cubic: Values

    def log_energy_density(self, t: Values | float) -> Values:
        return self.y + t * (self.linear + t * (self.quadratic + t * self.cubic))

    def height(self, t: Values | float, offset: Scalar) -> Values:
        """dh/dx."""
        shifted = jnp.exp(self.x + t * self.width)
        return shifted / (jnp.exp(self.log_energy_density(t)) + shifted - offset)

    def area(self, t: Values | float, offset: Scalar) -> Values:
        """The integral of `height` over t, from 0."""
        points = zip((_GAUSS_NODES + 1) / 2, _GAUSS_WEIGHTS / 2, strict=True)
        return t * sum(weight * self.height(t * node, offset) for node, weight in points)


def running_integral(x: Values, values: Values, derivatives: Values) -> Values:
    """The integral from the first point to each, along the last axis, to fourth order."""
    width = jnp.diff(x)
    mean = (values[..., 1:] + values[..., :-1]) / 2 - width * jnp.diff(derivatives) / 12
    return jnp.cumulative_sum(width * mean, axis=-1, include_initial=True)


def secants(x: Rows, y: Rows) -> Intervals:
    """dy/dx between rows: huge across a density jump, and zero between repeated rows."""
    return jnp.diff(y) / jnp.maximum(jnp.diff(x), _SAME_PRESSURE)


def estimate_slopes(x: Rows, y: Rows) -> tuple[Intervals, Intervals]:
    """dy/dx at the start and at the end of each interval.

    They come from the parabola through three rows, which makes the cubic smooth and of third
    order. At a row that bends far more than the interval's other end, there is a kink or a jump,
    and the parabola of the other end serves for both.
    """
    width, secant = jnp.diff(x), secants(x, y)
    smooth = (width[:-1] > _SAME_PRESSURE) & (width[1:] > _SAME_PRESSURE)
    bend = jnp.where(smooth, jnp.diff(secant) / jnp.where(smooth, width[:-1] + width[1:], 1), 0)
    bend, smooth = jnp.pad(bend, 1), jnp.pad(smooth, 1)

    def trusted(own: Intervals, is_smooth: Intervals, other: Intervals) -> Intervals:
        doubt = jnp.clip(jnp.abs(own) / (5 * jnp.abs(other) + 0.1) - 1, 0, 1)
        return own + jnp.where(is_smooth, doubt, 1) * (other - own)

    return (
        secant - width * trusted(bend[:-1], smooth[:-1], bend[1:]),
        secant + width * trusted(bend[1:], smooth[1:], bend[:-1]),
    )


class Spline(AbstractPhase):
    """Rows joined by monotone cubics. Below the first row, a power law runs to the surface."""

    intervals: _Interval
    enthalpies: Rows
    offset: Scalar
    tail_power: Scalar

    def __init__(
        self,
        x: Rows,
        y: Rows,
        slopes: tuple[Intervals, Intervals],
        *,
        offset: Float[ArrayLike, ""] = 0.0,
        tail_gamma: Float[ArrayLike, ""] = 5 / 3,
        start_enthalpy: Scalar | None = None,
    ) -> None:
        """`tail_gamma` is dln p / dln e below the first row, unless that row has an enthalpy."""
        width, rise = jnp.diff(x), jnp.diff(y)
        # Slopes within three times the secant keep a cubic monotone (Fritsch and Carlson).
        start, end = (
            jnp.where(width > _SAME_PRESSURE, jnp.clip(slope * width, rise / 100, 3 * rise), rise)
            for slope in slopes
        )
        self.intervals = _Interval(
            x[:-1], width, y[:-1], start, 3 * rise - 2 * start - end, start + end - 2 * rise
        )
        self.offset = jnp.asarray(offset)
        self.tail_power = 1 - 1 / jnp.asarray(tail_gamma)
        if start_enthalpy is None:
            # A self-bound table starts at zero pressure, and has no tail.
            tail = self.intervals.height(0.0, self.offset)[0] / self.tail_power
            start_enthalpy = jnp.where(self.offset > 0, 0.0, tail)
        gains = width * self.intervals.area(1.0, self.offset)
        self.enthalpies = jnp.cumsum(jnp.append(start_enthalpy, gains))

    def _interval(self, starts: Intervals, value: Values) -> tuple[Array, _Interval]:
        index = jnp.maximum(jnp.searchsorted(starts, value, method="scan_unrolled") - 1, 0)
        return index, _Interval(*(field[index] for field in self.intervals))

    def state(self, enthalpy: Values) -> PhaseState:
        index, interval = self._interval(self.enthalpies[:-1], enthalpy)
        width = jnp.maximum(interval.width, _SAME_PRESSURE)
        area = jnp.maximum(enthalpy - self.enthalpies[index], 0) / width
        # Exact if dh/dx is exponential in t, which it nearly is.
        first, last = interval.height(0.0, self.offset), interval.height(1.0, self.offset)
        growth = jnp.log(last / first)
        t = area / first * log1p_ratio(jnp.maximum(growth * area / first, -1 + 1e-9))
        for _ in range(2):
            t = jnp.clip(t, 0, 1.01)
            t -= (interval.area(t, self.offset) - area) / interval.height(t, self.offset)

        in_tail = (enthalpy < self.enthalpies[0]) & (self.offset == 0)
        depth = jnp.where(in_tail, enthalpy, 1) / jnp.where(in_tail, self.enthalpies[0], 1)
        tail = jnp.log(jnp.maximum(depth, 1e-30)) / self.tail_power
        shifted = jnp.exp(interval.x + t * interval.width + tail)
        energy_density = jnp.exp(interval.log_energy_density(t) + (1 - self.tail_power) * tail)
        slope = (interval.linear + t * (2 * interval.quadratic + 3 * t * interval.cubic)) / width
        slope = jnp.where(in_tail, 1 - self.tail_power, jnp.maximum(slope, 1e-12))
        # Subtracting the offset would cancel just under a bare surface.
        pressure = jnp.where(
            self.offset > 0,
            self.offset * jnp.expm1(interval.x - self.intervals.x[0] + t * interval.width),
            shifted,
        )
        return PhaseState(pressure, energy_density, shifted / (energy_density * slope))

    def enthalpy(self, pressure: Values) -> Values:
        x = jnp.log(pressure + self.offset)
        index, interval = self._interval(self.intervals.x, x)
        t = jnp.clip((x - interval.x) / jnp.maximum(interval.width, _SAME_PRESSURE), 0, 1.01)
        tail = jnp.exp(self.tail_power * jnp.minimum(x - interval.x, 0))
        return self.enthalpies[index] * tail + interval.width * interval.area(t, self.offset)
