"""Whether a catalog's stars hold a first-order phase transition."""

from collections.abc import Callable
from dataclasses import dataclass

from nsml.detection.anomaly import Anomaly, find_anomaly
from nsml.detection.verdict import Verdict, judge
from nsml.inference.evidence import evidence
from nsml.observations.catalog import Catalog
from nsml.populations.families import FAMILIES, Family
from nsml.populations.population import Population
from nsml.progress import Progress

# The hybrids share the smooth family's hadronic prior, so a large radius alone favours neither.
SMOOTH, HYBRID = FAMILIES["wide-polytrope"], FAMILIES["hybrid"]


@dataclass(frozen=True)
class PhaseTransition(Verdict):
    """A verdict from the Bayes factor, with the flow's anomaly score beside it."""

    anomaly: Anomaly | None


def find_phase_transition(
    catalog: Catalog,
    population_of: Callable[[Family], Population],
    *,
    seed: int,
    progress: Progress,
) -> PhaseTransition:
    smooth, hybrid = population_of(SMOOTH), population_of(HYBRID)
    verdict = judge(
        evidence(catalog, hybrid, HYBRID, seed=seed, progress=progress),
        evidence(catalog, smooth, SMOOTH, seed=seed, progress=progress),
    )
    anomaly = find_anomaly(catalog, smooth.curves(), seed=seed, progress=progress)
    return PhaseTransition(**vars(verdict), anomaly=anomaly)
