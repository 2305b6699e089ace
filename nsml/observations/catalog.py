"""Measured masses and radii of neutron stars."""

import re
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.typing import ArrayLike

from nsml.errors import InputError

# Far outside any measurement: these catch wrong units and columns, not surprising stars.
MAX_MASS = 5.0
MIN_RADIUS, MAX_RADIUS = 2.0, 100.0

# J0030, J0030+0451, J0737-3039 A; whatever follows names the analysis.
_PULSAR = re.compile(r"(?:psr\s*)?(j\d{4})(?:([+-]\d+)\s?([a-z]{0,2}))?(?![a-z0-9+.-])")


class Catalog(eqx.Module):
    """One measurement for each star. Every array has the shape (star,).

    Give each error either as one number (`mass_error`) or as two (`mass_error_below` and
    `mass_error_above`). A single number stands for every star. Values are checked unless they are
    traced by `jit`, `vmap` or `grad`. `line_numbers` place the stars in a file, for messages.

    Attributes:
        names: The stars' names.
        mass, mass_error_below, mass_error_above: Solar masses. An error is the positive distance
            to that end of the 68% interval.
        radius, radius_error_below, radius_error_above: km; NaN for a star with its mass alone.
        correlation: Of mass and radius; zero if not given.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    mass: Float[Array, " star"]
    mass_error_below: Float[Array, " star"]
    mass_error_above: Float[Array, " star"]
    radius: Float[Array, " star"]
    radius_error_below: Float[Array, " star"]
    radius_error_above: Float[Array, " star"]
    correlation: Float[Array, " star"]

    def __init__(
        self,
        *,
        mass: ArrayLike,
        radius: ArrayLike = np.nan,
        mass_error: ArrayLike | None = None,
        radius_error: ArrayLike | None = None,
        mass_error_below: ArrayLike | None = None,
        mass_error_above: ArrayLike | None = None,
        radius_error_below: ArrayLike | None = None,
        radius_error_above: ArrayLike | None = None,
        correlation: ArrayLike = 0.0,
        names: Sequence[str] | None = None,
        line_numbers: Sequence[int] | None = None,
    ) -> None:
        given = {
            "mass": mass,
            **_both_sides("mass", mass_error, mass_error_below, mass_error_above),
            "radius": radius,
            **_both_sides("radius", radius_error, radius_error_below, radius_error_above),
            "correlation": correlation,
        }
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
        columns = _one_value_a_star(given, jnp if traced else np)
        stars = len(columns["mass"])
        numbered = (f"star {row + 1}" for row in range(stars))
        self.names = tuple(str(name) for name in (numbered if names is None else names))
        if len(self.names) != stars:
            raise InputError(f"The catalog has {stars} masses but {len(self.names)} names.")
        places = [f"row {row + 1}" for row in range(stars)]
        if line_numbers is not None:
            places = [f"line {number}" for number in line_numbers]
        _refuse_repeated_stars(self.names, places)
        if not traced:
            for row, (place, name) in enumerate(zip(places, self.names, strict=True)):
                if fault := _fault({key: float(values[row]) for key, values in columns.items()}):
                    raise InputError(f"On {place} ({name}), {fault}")
            no_radius = np.isnan(columns["radius"])
            for key in ("radius_error_below", "radius_error_above"):
                columns[key] = np.where(no_radius, np.nan, columns[key])
            columns["correlation"] = np.where(no_radius, 0.0, columns["correlation"])
        for key, values in columns.items():
            setattr(self, key, jnp.asarray(values))

    def __len__(self) -> int:
        return len(self.names)


def _both_sides(
    quantity: str, error: ArrayLike | None, below: ArrayLike | None, above: ArrayLike | None
) -> dict[str, ArrayLike]:
    name = f"{quantity}_error"
    if below is None and above is None:
        below = above = np.nan if error is None else error
    elif below is None or above is None or error is not None:
        raise InputError(f"Give either {name}, or both {name}_below and {name}_above.")
    return {f"{name}_below": below, f"{name}_above": above}


def _one_value_a_star(given: dict[str, ArrayLike], xp: Any) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for key, values in given.items():
        try:
            array = xp.asarray(values, dtype=float)
        except (TypeError, ValueError):
            raise InputError(f"The catalog's {key} must be numbers.") from None
        shape = columns["mass"].shape if columns else (array.size,)
        if array.shape not in ((), shape):
            raise InputError(
                f"The catalog's {key} has the shape {array.shape}; it needs one value for each "
                f"star, {shape}, or one for all."
            )
        columns[key] = xp.broadcast_to(array, shape)
    if columns["mass"].size == 0:
        raise InputError("The catalog has no stars.")
    return columns


def _fault(star: dict[str, float]) -> str | None:
    """What is wrong with one star's values, as the end of a sentence."""
    mass, radius = star["mass"], star["radius"]
    if np.isnan(mass):
        return "the mass is missing."
    if MAX_MASS < mass < MAX_RADIUS and 0 < radius < MAX_MASS:
        return f"the mass is {mass:g} and the radius {radius:g}: the two seem to be swapped."
    if not 0 < mass <= MAX_MASS:
        return f"the mass is {mass:g}; it must be in solar masses, between 0 and {MAX_MASS:g}."
    if fault := _error_fault(star, "mass", MAX_MASS, "solar masses"):
        return fault
    if np.isnan(radius):
        return None
    if MIN_RADIUS <= radius / 1000 <= MAX_RADIUS:
        return f"the radius is {radius:g}, which seems to be in metres; give it in km."
    if not MIN_RADIUS <= radius <= MAX_RADIUS:
        return (
            f"the radius is {radius:g}; it must be in km, between {MIN_RADIUS:g} and "
            f"{MAX_RADIUS:g}, or be left empty for a star with its mass alone."
        )
    if not abs(star["correlation"]) < 1:
        return f"the correlation is {star['correlation']:g}; it must be above -1 and below 1."
    return _error_fault(star, "radius", MAX_RADIUS, "km")


def _error_fault(star: dict[str, float], quantity: str, limit: float, unit: str) -> str | None:
    for error in (star[f"{quantity}_error_below"], star[f"{quantity}_error_above"]):
        if np.isnan(error):
            return f"the {quantity} error is missing."
        if error <= 0:
            return f"the {quantity} error is {error:g}; errors must be positive, on both sides."
        if error >= limit:
            return f"the {quantity} error is {error:g}, which is too large to be in {unit}."
    return None


def _refuse_repeated_stars(names: Sequence[str], places: Sequence[str]) -> None:
    seen: dict[str, list[tuple[str, int]]] = {}
    for row, name in enumerate(names):
        plain = name.casefold().replace("\N{MINUS SIGN}", "-").replace("_", " ").strip()
        if pulsar := _PULSAR.match(plain):
            stem, rest = pulsar[1], (pulsar[2] or "") + (pulsar[3] or "")
        else:
            stem, rest = "".join(plain.split()), ""
        for other_rest, other in seen.setdefault(stem, []):
            if rest == other_rest or not rest or not other_rest:
                raise InputError(
                    f"One star is listed twice: {names[other]} on {places[other]} and {name} on "
                    f"{places[row]}. Two analyses of a star share their data, so keep one."
                )
        seen[stem].append((rest, row))
