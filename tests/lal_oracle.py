"""LALSimulation as a second independent solver, for the tests and the benchmarks."""

import tempfile
from importlib.metadata import files
from pathlib import Path

import lal
import lalsimulation
import numpy as np
from scipy.interpolate import PchipInterpolator

from nsml.io.export import write_lal_table
from tests.reference import DYN

_PREFIX = "LALSimNeutronStarEOS_"


def stars(eos, central_pressures, tolerance=None):
    """Mass, radius and Lambda along the last axis; at LALSimulation's own tolerance by default."""

    def solve(pressure):
        if tolerance is None:
            return lalsimulation.SimNeutronStarTOVODEIntegrate(pressure, eos)
        return lalsimulation.SimNeutronStarTOVODEIntegrateWithTolerance(pressure, eos, tolerance)

    pascals = (np.asarray(central_pressures) * DYN / 10).tolist()
    radius, mass, love_number = np.transpose([solve(pressure) for pressure in pascals])
    mass = mass / lal.MSUN_SI
    tidal = 2 / 3 * love_number * (radius / (mass * lal.MRSUN_SI)) ** 5
    return np.stack([mass, radius / 1e3, tidal], axis=-1)


def table(pressure, energy_density):
    with tempfile.TemporaryDirectory() as folder:
        write_lal_table(Path(folder, "eos.dat"), pressure, energy_density)
        return lalsimulation.SimNeutronStarEOSFromFile(str(Path(folder, "eos.dat")))


def refined_table(pressure, energy_density, rows=6000):
    """The table with rows added by scipy's monotone cubic, which shares no code with nsml's."""
    pressure, energy_density = pressure[pressure > 0], energy_density[pressure > 0]
    x = np.log(pressure) + 1e-9 * np.arange(len(pressure))
    per_row = max(rows // len(x), 2)
    fine = np.interp(np.arange((len(x) - 1) * per_row + 1) / per_row, np.arange(len(x)), x)
    return table(np.exp(fine), np.exp(PchipInterpolator(x, np.log(energy_density))(fine)))


def installed_tables():
    """The path of each named table that comes with lalsuite."""
    paths = (Path(file.locate()) for file in files("lalsuite") if file.name.startswith(_PREFIX))
    return {
        path.stem.removeprefix(_PREFIX): path for path in sorted(paths) if path.suffix == ".dat"
    }
