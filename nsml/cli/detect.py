"""`nsml detect`."""

import math
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import jax
from typer import Argument, Option

from nsml import workflows
from nsml.cli.options import Json, Seed
from nsml.cli.output import print_json, print_table, progress_bars
from nsml.detection.phase_transition import PhaseTransition
from nsml.observations.catalog import Catalog

_UNUSUAL = 0.01


def detect(
    catalog: Annotated[
        Path | None, Argument(help="A CSV of masses and radii. Default: the built-in measurements.")
    ] = None,
    as_json: Json = False,
    population_size: Annotated[
        int, Option("--count", "-n", help="How many EOS of each kind to average over.")
    ] = workflows.DEFAULT_POPULATION_SIZE,
    seed: Seed = 0,
) -> None:
    """Whether measured stars hold a first-order phase transition."""
    with progress_bars() as progress:
        result = workflows.detect(
            catalog, population_size=population_size, seed=seed, progress=progress
        )
    if as_json:
        print_json(
            {
                "stars": list(result.catalog.names),
                "phase_transition": asdict(result.phase_transition),
            }
        )
    else:
        _print_catalog(jax.device_get(result.catalog))
        _print_verdict(result.phase_transition)


def _print_catalog(catalog: Catalog) -> None:
    def measured(quantity: str, row: int, digits: int) -> str:
        value, below, above = (
            getattr(catalog, quantity + part)[row] for part in ("", "_error_below", "_error_above")
        )
        return (
            ""
            if math.isnan(value)
            else f"{value:.{digits}f} +{above:.{digits}f} -{below:.{digits}f}"
        )

    print_table(
        ("Star", "Mass [Msun]", "Radius [km]"),
        (
            (name, measured("mass", row, 3), measured("radius", row, 2))
            for row, name in enumerate(catalog.names)
        ),
    )


def _print_verdict(result: PhaseTransition) -> None:
    rows = [("Verdict", result.verdict.replace("_", " "))]
    if math.isfinite(result.log_bayes_factor):
        factor = f"{result.log_bayes_factor:+.2f} +- {result.log_bayes_factor_error:.2f}"
        rows += [
            ("ln Bayes factor, hybrid against smooth", factor),
            ("Probability, from even odds", f"{result.probability:.3g}"),
        ]
    if anomaly := result.anomaly:
        alarm = anomaly.false_alarm_probability
        rows += [
            ("Anomaly score of the flow", f"{anomaly.score:.2f}"),
            ("Its false-alarm probability", f"{alarm:.2g}"),
        ]
        meaning = (
            "The radii are unusual for smooth matter, which can also mean a fault in the data."
            if alarm < _UNUSUAL
            else f"Smooth matter gives radii at least this unusual in {alarm:.0%} of catalogs."
        )
    else:
        meaning = "An anomaly score needs two or more radii, and masses that smooth matter holds."
    print_table(("First-order phase transition", ""), rows)
    print(textwrap.fill(f"{result.reason} {meaning}", 90))
