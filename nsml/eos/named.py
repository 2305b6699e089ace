"""The EOS that go by a name."""

import difflib
from collections.abc import Callable
from functools import cache, partial

from nsml.eos.base import AbstractEOS
from nsml.eos.fits import FIT_COEFFICIENTS, AnalyticFit
from nsml.eos.mean_field import MODEL_NAMES, named_model
from nsml.eos.quark import MaxwellHybrid
from nsml.eos.read_polytrope import READ_PARAMETERS, ReadPolytrope
from nsml.eos.three_piece import ThreePiecePolytrope

# Table 1 of the phase-transition paper: n0 (fm^-3), gamma, n1 (fm^-3), n2 / n1.
_HYBRIDS = {
    "EOS1": (0.185, 5.5, 0.26, 1.7),
    "EOS2": (0.235, 4.5, 0.335, 1.7),
    "EOS3": (0.16, 5.0, 0.26, 1.8),
    "EOS4": (0.185, 4.5, 0.335, 1.7),
    "EOS5": (0.21, 4.5, 0.41, 1.8),
}


def _hybrid(n0: float, gamma: float, n1: float, density_ratio: float) -> MaxwellHybrid:
    hadronic = ThreePiecePolytrope(n0, gamma, n0, gamma, n0, gamma)
    return MaxwellHybrid.from_density(hadronic, n1, density_ratio)


@cache
def _builders() -> dict[str, Callable[[], AbstractEOS]]:
    read = {name: partial(ReadPolytrope, *values) for name, values in READ_PARAMETERS.items()}
    return {
        # A fit takes the plain name from the polytrope of the same EOS.
        **read,
        **{f"Read-{name}": builder for name, builder in read.items()},
        **{name: partial(AnalyticFit, values) for name, values in FIT_COEFFICIENTS.items()},
        **{name: partial(_hybrid, *values) for name, values in _HYBRIDS.items()},
        **{name: partial(named_model, name) for name in MODEL_NAMES},
    }


def eos_names() -> list[str]:
    """Every name that `load_eos` knows."""
    return list(_builders())


def _key(name: str) -> str:
    return "".join(
        character for character in name.lower().removeprefix("builtin:") if character not in "-_: "
    )


def find_named_eos(name: str, hyperons: str | None = None) -> AbstractEOS | None:
    """The EOS of this name, whatever its letter case and separators.

    With `hyperons`, only the mean-field sets count.
    """
    names = _builders() if hyperons is None else MODEL_NAMES
    known = {_key(known): known for known in names}.get(_key(name))
    if known is None:
        return None
    return _builders()[known]() if hyperons is None else named_model(known, hyperons)


def similar_names(name: str) -> list[str]:
    names = {_key(known): known for known in _builders()}
    return [names[key] for key in difflib.get_close_matches(_key(name), names)]
