"""What the matter of a mean-field model is made of."""

import jax
import numpy as np
from matplotlib.axes import Axes

from nsml.eos.mean_field import DEFAULT_DENSITY, AbstractMeanFieldModel, beta_equilibrium

_RAREST = 1e-3
_ROWS = 400
_SYMBOLS = {
    "n": "$n$",
    "p": "$p$",
    "e": "$e^-$",
    "mu": r"$\mu^-$",
    "Lambda": r"$\Lambda$",
    "Sigma-": r"$\Sigma^-$",
    "Sigma0": r"$\Sigma^0$",
    "Sigma+": r"$\Sigma^+$",
    "Xi-": r"$\Xi^-$",
    "Xi0": r"$\Xi^0$",
}


def draw_composition(axes: Axes, model: AbstractMeanFieldModel, densest_centre: float) -> None:
    """Particle fractions against density, to a little past the heaviest star's centre (fm^-3)."""
    end = 1.2 * densest_centre if np.isfinite(densest_centre) else DEFAULT_DENSITY[-1]
    rows = jax.device_get(beta_equilibrium(model, np.linspace(DEFAULT_DENSITY[0], end, _ROWS)).rows)
    for number, (name, symbol) in enumerate(_SYMBOLS.items()):
        fraction = np.asarray(rows.fractions.get(name, 0.0))
        if np.any(fraction > _RAREST):
            style = "--" if name in ("e", "mu") else "-"
            axes.plot(rows.density, fraction, style, color=f"C{number}", label=symbol)
    if np.isfinite(densest_centre):
        axes.axvspan(densest_centre, end, color="0.92", label="In no stable star")
    axes.set(
        xlabel="Baryon density [fm$^{-3}$]",
        ylabel="Particles per baryon",
        yscale="log",
        xlim=(0, end),
        ylim=(_RAREST, 1.2),
    )
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
