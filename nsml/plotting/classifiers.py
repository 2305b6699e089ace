"""The scores of hyperon classifiers, by input (R, Lambda, both), noise level and stars."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure

Grid = Float[np.ndarray, "input noise stars"]

_INPUTS = {"R": "C3", r"\Lambda": "C0", r"R\Lambda": "0.35"}  # TeX, and a colour
_CLASSES = ("H", "NH")
_MARKERS = "osD^v*"


def plot_confusions(
    counts: Int[np.ndarray, "input noise stars 2 2"], stars: Sequence[int]
) -> Figure:
    """A confusion matrix for each model, with the actual class down and the predicted across."""
    figure = Figure(figsize=(14, 5.2), layout="constrained")
    figure.supxlabel("Predicted class (H: hyperons; NH: no hyperons)")
    figure.supylabel("Actual class")
    parts = figure.subfigures(1, len(counts), wspace=0.04, squeeze=False)[0]
    for part, name, own in zip(parts, _INPUTS, counts, strict=True):
        grid = part.subplots(*own.shape[:2], sharex=True, sharey=True)
        for (noise, column), axes in np.ndenumerate(grid):
            matrix = own[noise, column]
            axes.imshow(matrix, cmap="Blues", vmin=0, vmax=counts.max())
            for (actual, predicted), count in np.ndenumerate(matrix):
                colour = "white" if count > counts.max() / 2 else "black"
                axes.text(predicted, actual, count, ha="center", va="center", color=colour)
            axes.set_xticks([0, 1], _CLASSES)
            axes.set_yticks([0, 1], _CLASSES)
            axes.set_title(f"${name}_{noise}$, {stars[column]} stars", fontsize="medium")
    return figure


def plot_accuracies(
    accuracy: Grid, error: Grid, printed: Grid, stars: Sequence[int], title: str
) -> Figure:
    """Accuracy against noise level, with each printed value as an open symbol."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(1, len(accuracy), sharey=True)
    levels = np.arange(accuracy.shape[1])
    for index, (axes, (name, colour)) in enumerate(zip(panels, _INPUTS.items(), strict=True)):
        for column, size in enumerate(stars):
            x, pick = levels + 0.18 * (column - (len(stars) - 1) / 2), np.s_[index, :, column]
            style = {"marker": _MARKERS[column], "color": colour, "linestyle": ""}
            axes.errorbar(x, accuracy[pick], error[pick], label=f"{size} stars", **style)
            axes.plot(x, printed[pick], markerfacecolor="none", markersize=8, **style)
        axes.set(title=f"${name}$", xlabel="Noise level", xticks=levels)
        axes.grid(axis="y", color="0.9")
    panels[0].set_ylabel("Accuracy")
    panels[0].legend(title="Filled: nsml\nOpen: printed", frameon=False, loc="lower left")
    return figure


def plot_probabilities(statistics: Mapping[str, Mapping[str, float]], title: str) -> Figure:
    """Named statistics of each model's probability of no hyperons."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for row, own in enumerate(statistics.values()):
        for number, (name, value) in enumerate(own.items()):
            y = row + 0.12 * (number - (len(own) - 1) / 2)
            label = f"{name} percentile" if name[0].isdigit() else name
            axes.plot(value, y, _MARKERS[number], color=f"C{number}", label=None if row else label)
    for edge in np.arange(len(statistics) - 1) + 0.5:
        axes.axhline(edge, color="0.8", linewidth=0.8)
    axes.axvspan(-0.03, 0.5, color="C3", alpha=0.08, label="Called hyperons")
    axes.set_yticks(range(len(statistics)), list(statistics))
    axes.set(title=title, xlabel="Probability of no hyperons", ylabel="Model", xlim=(-0.03, 1.03))
    figure.legend(frameon=False, loc="outside right upper")
    return figure
