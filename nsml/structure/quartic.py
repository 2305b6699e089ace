"""Quartics through five equally spaced values, which describe a panel of the grid."""

from functools import reduce
from operator import add

import numpy as np
from jaxtyping import Array, ArrayLike, Float

POINTS_PER_PANEL = 4  # the fifth is the top point of the panel below

Coefficients = tuple[Float[Array, "..."], ...]

_FROM_VALUES = np.linalg.inv(np.vander(np.linspace(0, 1, POINTS_PER_PANEL + 1), increasing=True))


def fit(values: Coefficients) -> Coefficients:
    """The coefficients of 1, x, ... x^4, from the values at x = 0, 1/4, ... 1."""
    first, *others = values
    rises = [value - first for value in others]
    return first, *(
        reduce(add, (weight * rise for weight, rise in zip(row[1:], rises, strict=True)))
        for row in _FROM_VALUES[1:]
    )


def evaluate(coefficients: Coefficients, x: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = coefficient + result * x
    return result


def derivative(coefficients: Coefficients) -> Coefficients:
    return tuple(power * value for power, value in enumerate(coefficients) if power)
