"""Which densities decide a star's properties."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from nsml.inference.sensitivity import Sensitivity

_SHOWN = np.log(100)  # the range of densities


def plot_sensitivity(sensitivity: Sensitivity, title: str = "") -> Figure:
    """The response functions. The area under each is the response to the pressure as a whole."""
    shown = sensitivity.log_density >= -_SHOWN
    density, label = sensitivity.baryon_density[shown], r"Baryon density [fm$^{-3}$]"
    if np.isnan(density).any():
        density, label = np.exp(sensitivity.log_density[shown]), "Baryon density over its highest"

    figure = Figure(figsize=(12.5, 4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    radius, tidal, heaviest = figure.subplots(1, 3, sharex=True)
    for star, mass in enumerate(sensitivity.mass):
        radius.plot(density, sensitivity.radius[star, shown], label=rf"{mass:g} $M_\odot$")
        tidal.plot(density, sensitivity.tidal_deformability[star, shown])
    heaviest.plot(density, sensitivity.max_mass[shown], color="k")
    for axes, symbol in ((radius, "R"), (tidal, r"\Lambda"), (heaviest, r"M_\mathrm{max}")):
        axes.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        axes.set(xlabel=label, xscale="log")
        axes.set_ylabel(rf"$\delta \ln {symbol}\ /\ \delta \ln p$, per unit $\ln n$")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    radius.legend(frameon=False)
    return figure
