"""Many EOS with their stars, and the record of how they were made."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from nsml.arrays import concatenate
from nsml.status import Status
from nsml.structure.curves import StableCurves
from nsml.structure.sequence import StarSequence


@dataclass(frozen=True, eq=False)
class Population:
    """A set of EOS of equal weight.

    Attributes:
        stars: Their sequences, one EOS a row.
        family: The name of the prior, or "tables" or "curves" for an imported set.
        parameters: An array for each parameter, one EOS a row.
        units: The unit of each parameter.
        names: The EOS's names, in an imported set.
        seed: Of the random draws; None for an imported set.
        settings: Whatever else is needed to make it again. JSON can hold it.
        rejections: How many candidates were left out, by reason.
    """

    stars: StarSequence
    family: str
    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    rejections: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.stars.max_mass)

    def curves(self) -> StableCurves:
        """The stable branches against mass, for mock observations and likelihoods."""
        return self._curves

    @cached_property
    def _curves(self) -> StableCurves:
        return self.stars.curves().trimmed()


def join(parts: Iterable[Population]) -> Population:
    """One population from consecutive parts of it."""
    parts = list(parts)
    return replace(
        parts[0],
        stars=concatenate([part.stars for part in parts]),
        parameters={
            name: np.concatenate([part.parameters[name] for part in parts])
            for name in parts[0].parameters
        },
        names=tuple(name for part in parts for name in part.names),
        rejections=dict(sum((Counter(part.rejections) for part in parts), Counter())),
    )


def status_reasons(status: ArrayLike) -> np.ndarray:
    """Each code in a few words; empty for `Status.OK`."""
    words = [code.name.lower().replace("_", " ") if code else "" for code in sorted(Status)]
    return np.array(words, object)[np.asarray(status)]


def count_reasons(reasons: np.ndarray) -> dict[str, int]:
    return {reason: int(np.sum(reasons == reason)) for reason in sorted(set(reasons) - {""})}
