"""The diffrax integration that carries all the stars of an EOS from centre to surface."""

from collections.abc import Callable
from typing import Any, ClassVar

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from nsml.structure import quartic
from nsml.structure.equations import (
    MEV_FM3_IN_SOLVER_UNITS,
    Interior,
    Layer,
    derivatives,
    near_centre,
)
from nsml.structure.schedule import Schedule


class Panels(eqx.Module):
    """Stretches of enthalpy, on each of which the pressure (solver units) is one quartic."""

    bottom: Float[Array, "*panel"]
    width: Float[Array, "*panel"]
    pressure: quartic.Coefficients

    def layer(self, position: Array | np.ndarray, rate: Array | float = 1.0) -> Layer:
        """The matter at a position in each panel, on a path that moves along it at `rate`."""
        p = quartic.evaluate(self.pressure, position)
        dp = quartic.evaluate(quartic.derivative(self.pressure), position)
        dh = self.width * rate
        return Layer(self.bottom + self.width * position, p, dh, dp * rate - p * dh)

    def __getitem__(self, index: Any) -> "Panels":
        return jax.tree.map(lambda leaf: leaf[index], self)


def point_enthalpies(edges: Float[Array, " edge"]) -> Float[Array, "point panel"]:
    """Where the EOS is sampled. A point on a jump is moved just under it, out of rounding's way."""
    points = quartic.POINTS_PER_PANEL
    fraction = jnp.arange(1, points + 1)[:, None] / points
    return (edges[:-1] + fraction * jnp.diff(edges)) * (1 - 1e-13)


def fit_panels(edges: Float[Array, " edge"], pressure: Float[Array, "point panel"]) -> Panels:
    """`edges` rise from 0, and `pressure` (MeV/fm^3) is that at their `point_enthalpies`."""
    pressure = pressure * MEV_FM3_IN_SOLVER_UNITS
    bottom = jnp.pad(pressure[-1, :-1], (1, 0))
    return Panels(edges[:-1], jnp.diff(edges), quartic.fit((bottom, *pressure)))


class _Path(eqx.Module):
    """The stars' way through the panels. Step k takes the time from k to k + 1."""

    panels: Panels
    entry: Float[Array, "step star group"]
    start: Float[Array, "step group"]
    rate: Float[Array, "step group"]


def _vector_field(time: Any, state: Interior, args: tuple[_Path, Int[Array, ""]]) -> Interior:
    path, step = args
    now = jax.tree.map(lambda leaf: leaf[step], path)
    position = now.entry * (now.start + (time - step) * now.rate)
    return derivatives(state, now.panels.layer(position, now.entry * now.rate))


class _RungeKutta4(diffrax.AbstractSolver):
    """The classic method. It tells the term which step it is on, as the path breaks between two."""

    term_structure: ClassVar = diffrax.ODETerm
    interpolation_cls: ClassVar = diffrax.LocalLinearInterpolation

    def order(self, terms: Any) -> int:
        return 4

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any) -> None:
        return None

    def func(self, terms: Any, t0: Any, y0: Any, args: Any) -> Interior:
        return terms.vf(t0, y0, args)

    def step(
        self, terms: Any, t0: Any, t1: Any, y0: Any, args: Any, solver_state: Any, made_jump: Any
    ) -> tuple[Interior, None, dict[str, Interior], None, Any]:
        args = args[0], jnp.round(t0).astype(int)

        def slope(fraction: float, previous: Interior) -> Interior:
            y = jax.tree.map(lambda y, k: y + fraction * k, y0, previous)
            return terms.vf(t0 + fraction, y, args)

        k1 = terms.vf(t0, y0, args)
        k2 = slope(0.5, k1)
        k3 = slope(0.5, k2)
        k4 = slope(1.0, k3)
        y1 = jax.tree.map(
            lambda y, a, b, c, d: y + (a + d + 2 * (b + c)) * (1 / 6), y0, k1, k2, k3, k4
        )
        return y1, None, {"y0": y0, "y1": y1}, None, diffrax.RESULTS.successful


class _ScanAdjoint(diffrax.AbstractAdjoint):
    """Runs a known number of steps as a `lax.scan`, which JAX differentiates in every mode."""

    def loop(
        self, *, throw: Any, passed_solver_state: Any, passed_controller_state: Any, **kwargs: Any
    ) -> Any:
        def scan(_: Any, body: Callable, state: PyTree, *, max_steps: int, **__: Any) -> PyTree:
            state = jax.tree.map(jnp.asarray, state)
            return jax.lax.scan(lambda state, _: (body(state), None), state, length=max_steps)[0]

        return self._loop(outer_while_loop=scan, inner_while_loop=None, **kwargs)


def integrate(
    panels: Panels, schedule: Schedule, *, extras: bool = False, every_step: bool = False
) -> Interior:
    """The state of each star (star x group) at its surface, or after every step. NaN on failure."""
    own = panels[schedule.panel[0]]
    initial = near_centre(own.layer(schedule.centre), own.layer(schedule.entry[0]), extras=extras)
    path = _Path(
        panels[schedule.panel],
        jnp.asarray(schedule.entry),
        jnp.asarray(schedule.start),
        jnp.subtract(schedule.end, schedule.start),
    )
    steps = len(schedule.panel)
    solution = diffrax.diffeqsolve(
        diffrax.ODETerm(_vector_field),
        _RungeKutta4(),
        t0=0.0,
        t1=float(steps),
        dt0=1.0,
        y0=initial,
        args=(path, jnp.zeros((), int)),
        saveat=diffrax.SaveAt(steps=True) if every_step else diffrax.SaveAt(t1=True),
        adjoint=_ScanAdjoint(),
        max_steps=steps,
        throw=False,
    )
    solved = solution.result == diffrax.RESULTS.successful
    return jax.tree.map(
        lambda y: jnp.where(solved, y if every_step else y[0], jnp.nan), solution.ys
    )
