"""Wide bounds on cold dense matter, which tell a right reading of a table from a wrong one.

They are far outside every published model, and far inside what a wrong unit or column gives.
Arrays are in MeV/fm^3 and fm^-3, positive, and in order of rising energy density.
"""

import numpy as np

from nsml.eos.rows import Floats
from nsml.units import SATURATION_ENERGY_DENSITY

MAX_FIRST_ENERGY_DENSITY = 1500.0
# (energy density from, to, least P/e, greatest P/e)
_PRESSURE_RATIOS = (
    (0.0, 15.0, 0.0, 0.1),
    (15.0, SATURATION_ENERGY_DENSITY, 0.0, 0.5),
    (SATURATION_ENERGY_DENSITY, 5000.0, 0.0, 10.0),
    (5000.0, 15_000.0, 0.01, 10.0),
    (15_000.0, np.inf, 0.05, 10.0),
)
_LEAST_PEAK_RATIO = 0.005
_ENERGY_PER_BARYON = (600.0, 1500.0)  # MeV, on the first rows
_FIRST_LAW_TOLERANCE = 0.1


def why_impossible(pressure: Floats, energy_density: Floats) -> str | None:
    """What rules these rows out as neutron-star matter, or None."""
    if energy_density[-1] < SATURATION_ENERGY_DENSITY:
        return f"the table ends at {energy_density[-1]:.3g} MeV/fm^3, under nuclear density"
    if energy_density[0] > MAX_FIRST_ENERGY_DENSITY:
        return (
            f"the table starts at {energy_density[0]:.3g} MeV/fm^3, over ten times nuclear density"
        )
    ratio = pressure / energy_density
    for start, stop, least, greatest in _PRESSURE_RATIOS:
        first, last = np.searchsorted(energy_density, (start, stop))
        outside = first + np.flatnonzero(
            (ratio[first:last] < least) | (ratio[first:last] > greatest)
        )
        # One row alone is a stray, which the cleaning of the rows deals with.
        if len(outside) > 1:
            return (
                f"the pressure is {ratio[outside[1]]:.3g} times the energy density at "
                f"{energy_density[outside[1]]:.3g} MeV/fm^3"
            )
    if ratio.max() < _LEAST_PEAK_RATIO:
        return f"the pressure is at most {ratio.max():.3g} times the energy density"
    return None


def why_not_baryon_density(density: Floats, energy_density: Floats) -> str | None:
    """What rules this column out as the baryon density of these rows, or None."""
    energy = np.sort(energy_density[:3] / density[:3])[1]
    if not _ENERGY_PER_BARYON[0] < energy < _ENERGY_PER_BARYON[1]:
        return f"the energy per baryon starts at {energy:.3g} MeV, not near the nucleon's mass"
    return None


def obeys_first_law(density: Floats, pressure: Floats, energy_density: Floats) -> bool:
    """Whether dn/n = de/(e + P) holds across the core, which tells e from the rest-mass density."""
    core = min(np.searchsorted(energy_density, SATURATION_ENERGY_DENSITY), len(density) - 2)
    density, pressure, energy_density = density[core:], pressure[core:], energy_density[core:]
    expected = np.trapezoid(energy_density / (energy_density + pressure), np.log(energy_density))
    found = np.log(density[-1] / density[0])
    energy_per_baryon_rises = found < np.log(energy_density[-1] / energy_density[0])
    return bool(energy_per_baryon_rises and abs(found - expected) < _FIRST_LAW_TOLERANCE * expected)
