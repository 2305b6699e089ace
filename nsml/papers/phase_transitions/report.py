"""The phase-transition paper's tables and figures from our results, beside the printed ones."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from nsml.detection.metrics import Estimate, roc_curve
from nsml.observations.noise import PHASE_TRANSITION_LEVELS
from nsml.papers.phase_transitions import printed
from nsml.papers.phase_transitions.experiment import FULL, ORDINARY, STARS, Cell, Experiment, Result
from nsml.papers.phase_transitions.populations import CONTROLS, EXOTIC, Populations
from nsml.papers.real_stars import phase_transition_catalog
from nsml.papers.reports import describe, markdown_table, write_report
from nsml.plotting import flows, populations

_SHOWN_STARS, _SHOWN_NOISE = 30, (0, 3)  # in Figures 3 to 5
_NOISE_WORDS = {
    level: f"{mass:g} Msun, {radius:g} km" if level else "none"
    for level, (mass, radius) in PHASE_TRANSITION_LEVELS.items()
}


def report(experiment: Experiment, eos: Populations, results: Sequence[Result]) -> Path:
    """Write everything into the run's folder, from the results of all twelve cells."""
    by_cell = {result.cell: result for result in results}
    real = [_real_row(result) for result in results if result.real_distances.size]
    paragraphs = [
        "# Detecting phase transitions as anomalies: a reproduction",
        describe(experiment.settings, FULL)
        + f" Another {len(eos.calibration.max_mass):,} polytropes set the thresholds, and "
        f"{len(eos.test.max_mass):,} more are the test. The polytropes' ranges and EOS6 are "
        "stand-ins for the paper's.",
        "Scores are in percent: ours ± its sampling error, with the printed one in brackets.",
        "## ROC AUC (the paper's Table 2)",
        markdown_table(
            ["Noise", *(f"{stars} stars" for stars in STARS)],
            (
                [words, *(_auc(by_cell[Cell(level, stars)]) for stars in STARS)]
                for level, words in _NOISE_WORDS.items()
            ),
        ),
        "## Detection efficiency at 1% false alarms (Table 3)",
        markdown_table(
            ["Noise", "Stars", *EXOTIC],
            (
                [*_labels(one), *map(_beside, one.scores.efficiency, printed.TABLE_3[one.cell])]
                for one in results
            ),
        ),
        "## False alarms",
        "The share of catalogs without a phase transition that lie above the threshold.",
        markdown_table(
            ["Noise", "Stars", "Threshold", ORDINARY, *CONTROLS],
            (
                [*_labels(one), f"{one.threshold:.2f}", *map(_percent, _alarms(one).values())]
                for one in results
            ),
        ),
        "## Real stars (Appendix A)",
        "The latent distance of ten of the eleven stars, over random choices and orders.",
        markdown_table(
            ["Noise", "Median", "Range", "Threshold", "Above it (%)", "Printed"],
            map(_real_line, real),
        ),
    ]
    tables = {
        "table2": [_row(one, {"auc": one.scores.auc}, [_printed_auc(one.cell)]) for one in results],
        "table3": [
            _row(
                one,
                dict(zip(EXOTIC, one.scores.efficiency, strict=True)),
                printed.TABLE_3[one.cell],
            )
            for one in results
        ],
        "false_alarms": [_row(one, _alarms(one)) | {"threshold": one.threshold} for one in results],
        "real_data": real,
    }
    return write_report(experiment.run, paragraphs, tables, _figures(eos, by_cell))


def _labels(result: Result) -> tuple[str, int]:
    return _NOISE_WORDS[result.cell.noise], result.cell.stars


def _percent(ours: Estimate) -> str:
    return f"{Estimate(100 * ours.value, 100 * ours.error):.1f}"


def _beside(ours: Estimate, percent: float) -> str:
    return f"{_percent(ours)} ({percent:.1f})"


def _printed_auc(cell: Cell) -> float:
    return printed.TABLE_2[cell.noise][STARS.index(cell.stars)]


def _auc(result: Result) -> str:
    return _beside(result.scores.auc, _printed_auc(result.cell))


def _alarms(result: Result) -> dict[str, Estimate]:
    return {ORDINARY: result.scores.false_alarm_rate, **result.controls}


def _row(
    result: Result, ours: Mapping[str, Estimate], percents: Sequence[float] = ()
) -> dict[str, Any]:
    """A CSV row, in fractions."""
    row: dict[str, Any] = result.cell._asdict()
    for name, estimate in ours.items():
        row |= {name: estimate.value, f"{name}_error": estimate.error}
    theirs = zip(ours, percents, strict=False)
    return row | {f"printed_{name}": round(percent / 100, 3) for name, percent in theirs}


def _real_row(result: Result) -> dict[str, Any]:
    distances = result.real_distances.astype(float)
    return result.cell._asdict() | {
        "median_distance": np.median(distances),
        "least_distance": distances.min(),
        "greatest_distance": distances.max(),
        "threshold": result.threshold,
        "share_above": np.mean(distances > result.threshold),
    }


def _real_line(row: Mapping[str, Any]) -> list[str]:
    theirs = printed.REAL_DATA.get(row["noise"])
    return [
        _NOISE_WORDS[row["noise"]],
        f"{row['median_distance']:.1f}",
        f"{row['least_distance']:.1f} to {row['greatest_distance']:.1f}",
        f"{row['threshold']:.1f}",
        f"{100 * row['share_above']:.0f}",
        f"{theirs[0]}, threshold {theirs[1]}" if theirs else "below the threshold",
    ]


def _figures(eos: Populations, results: Mapping[Cell, Result]) -> dict[str, Figure]:
    latents, distances, thresholds, curves = {}, {}, {}, {}
    for level, words in _NOISE_WORDS.items():
        result = results[Cell(level, _SHOWN_STARS)]
        ordinary = result.latent[ORDINARY]
        exotic = np.concatenate([result.latent[name] for name in EXOTIC])
        scores = np.linalg.norm(np.concatenate([ordinary, exotic]), axis=-1)
        label = f"Noise: {words.replace('Msun', populations.SOLAR_MASS)}"
        labels = np.arange(len(scores)) >= len(ordinary)
        curves[f"{label} (AUC {result.scores.auc.value:.3f})"] = roc_curve(labels, scores)
        if level in _SHOWN_NOISE:
            latents[label] = {ORDINARY: ordinary, "EOS1 to EOS6": exotic}
            distances[label] = {
                name: np.linalg.norm(points, axis=-1) for name, points in result.latent.items()
            }
            thresholds[label] = result.threshold
    controls, exotics, shown = (
        {name: eos.named[name] for name in names}
        for names in (CONTROLS, EXOTIC, ("SLy4", "EOS4", "EOS6"))
    )
    title = f"Catalogs of {_SHOWN_STARS} stars"
    return {
        "figure1": populations.plot_family_and_others(eos.polytropes, controls, exotics),
        "figure3": flows.plot_latents(latents, title),
        "figure4": flows.plot_distances(distances, thresholds, ORDINARY, CONTROLS, title),
        "figure5": flows.plot_roc(curves, title),
        "figure6": populations.plot_stars_on_curves(phase_transition_catalog(), shown),
    }
