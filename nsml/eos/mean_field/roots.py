"""Newton's method for a few named scalars, with implicit derivatives of the root.

Unknowns are separate scalars and the linear algebra is unrolled, so that under `vmap` every
operation runs along the batch and none along a short axis.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from nsml.eos.phases import Scalar

Vector = dict[str, Scalar]
Solve = Callable[[Vector], Vector]
# From the unknowns to the residual and the solver of its Jacobian's linear system.
Equations = Callable[[Vector], tuple[Vector, Solve]]
Tree = TypeVar("Tree")

# MeV. Convergence is quadratic, so the error after a step this short is below about 1e-9 MeV.
_LAST_STEP = 1e-4
# MeV. A longer step in the sigma field can jump to another branch of solutions.
_LONGEST_SIGMA_STEP = 100.0
_MOST_STEPS = 24


def factorise(matrix: dict[tuple[str, str], Scalar], order: Sequence[str]) -> tuple[Solve, Vector]:
    """The solver and the pivots of a symmetric matrix, by L D L^T with no exchange of rows.

    `matrix` holds the entries (i, j) for which i does not come after j in `order`.
    """
    rest = dict(matrix)
    later = {i: order[place + 1 :] for place, i in enumerate(order)}
    inverse, lower = {}, {}
    for i in order:
        inverse[i] = 1 / rest[i, i]
        for j in later[i]:
            lower[i, j] = rest[i, j] * inverse[i]
            for k in (j, *later[j]):
                rest[j, k] = rest[j, k] - lower[i, j] * rest[i, k]

    def solve(right: Vector) -> Vector:
        x = dict(right)
        for i in order:
            for j in later[i]:
                x[j] = x[j] - lower[i, j] * x[i]
        for i in reversed(order):
            x[i] = x[i] * inverse[i]
            for j in later[i]:
                x[i] = x[i] - lower[i, j] * x[j]
        return x

    return solve, {i: rest[i, i] for i in order}


def newton(equations: Equations, guess: Vector) -> tuple[Vector, Bool[Array, ""]]:
    """A root and whether it was found. A NaN ends the search at once.

    Build the equations from constants (`stop_gradient`); `implicit` supplies the derivatives.
    """
    Carry = tuple[Vector, Scalar, Array]

    def advance(carry: Carry) -> Carry:
        x, _, count = carry
        residual, solve = equations(x)
        step = solve(residual)
        damping = _LONGEST_SIGMA_STEP / jnp.maximum(abs(step["sigma"]), _LONGEST_SIGMA_STEP)
        length = functools.reduce(jnp.maximum, map(abs, step.values()))
        return {i: x[i] - damping * step[i] for i in x}, length, count + 1

    def unfinished(carry: Carry) -> Bool[Array, ""]:
        _, length, count = carry
        return (length > _LAST_STEP) & (count < _MOST_STEPS)

    root, length, _ = jax.lax.while_loop(
        unfinished, advance, (jax.lax.stop_gradient(guess), jnp.array(jnp.inf), jnp.array(0))
    )
    return root, length <= _LAST_STEP


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def implicit(build: Callable[[Any], Equations], parameters: Any, root: Vector) -> Vector:
    """`root`, with the derivatives of every order that follow from its solving the equations."""
    return root


@implicit.defjvp
def _implicit_jvp(
    build: Callable[[Any], Equations], primals: tuple[Any, Vector], tangents: tuple[Any, Vector]
) -> tuple[Vector, Vector]:
    parameters, root = primals
    root = implicit(build, parameters, root)
    _, change = jax.jvp(lambda p: build(p)(root)[0], (parameters,), (tangents[0],))
    _, solve = build(parameters)(root)
    return root, {i: -value for i, value in solve(change).items()}


def differentiable_if(condition: Bool[Array, ""], tree: Tree) -> Tree:
    """`tree`, held constant unless `condition`, so that a failure sends it no NaN cotangent."""
    return jax.tree.map(lambda x: jnp.where(condition, x, jax.lax.stop_gradient(x)), tree)
