"""What a flow makes of catalogs: latent points, their distances, and ROC curves."""

from collections.abc import Collection, Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

_LATENT_EDGES = np.linspace(-6, 6, 49)


def plot_latents(
    latents: Mapping[str, Mapping[str, Float[np.ndarray, "catalog feature"]]], title: str
) -> Figure:
    """A histogram of each latent coordinate; a row for each flow and a column for each set."""
    figure = Figure(figsize=(10, 6.5), layout="constrained")
    figure.suptitle(f"{title}: one line for each latent coordinate")
    grid = figure.subplots(len(latents), 2, sharex=True, sharey="row", squeeze=False)
    centres, width = (_LATENT_EDGES[1:] + _LATENT_EDGES[:-1]) / 2, np.diff(_LATENT_EDGES)
    for row, (flow, sets) in zip(grid, latents.items(), strict=True):
        for axes, (name, points) in zip(row, sets.items(), strict=True):
            for values in points.T:
                density = np.histogram(values, _LATENT_EDGES)[0] / len(values) / width
                axes.plot(centres, density, linewidth=0.6, alpha=0.6)
            axes.set(title=f"{name}. {flow}", xlabel="Latent value", ylabel="Density")
            axes.label_outer()
    return figure


def plot_distances(
    distances: Mapping[str, Mapping[str, Float[np.ndarray, " catalog"]]],
    thresholds: Mapping[str, float],
    filled: str,
    dashed: Collection[str],
    title: str,
) -> Figure:
    """A panel for each flow, with a histogram of the latent distances of each set."""
    figure = Figure(figsize=(9, 7), layout="constrained")
    figure.suptitle(title)
    panels = figure.subplots(len(distances), squeeze=False)[:, 0]
    for axes, (flow, sets) in zip(panels, distances.items(), strict=True):
        every = np.concatenate(list(sets.values()))
        edges = np.geomspace(every.min(), every.max(), 90)
        for number, (name, values) in enumerate(sets.items()):
            line = {"color": f"C{number - 1}", "linestyle": "--" if name in dashed else "-"}
            style = {"color": "0.82", "fill": True} if name == filled else line
            axes.stairs(np.histogram(values, edges)[0] / len(values), edges, label=name, **style)
        axes.axvline(thresholds[flow], color="black", label="Threshold")
        axes.set(title=flow, xlabel="Latent distance $D$", ylabel="Share of catalogs", xscale="log")
        ticks = sorted({float(f"{tick:.2g}") for tick in edges[::11]})
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="outside right center")
    return figure


def plot_roc(curves: Mapping[str, Float[np.ndarray, "2 point"]], title: str) -> Figure:
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    for name, rates in curves.items():
        axes.plot(*rates, label=name)
    axes.plot([0, 1], [0, 1], ":", color="0.5", label="Chance")
    axes.set(title=title, xlabel="False positive rate", ylabel="True positive rate")
    axes.legend(frameon=False, loc="lower right", fontsize="small")
    return figure
