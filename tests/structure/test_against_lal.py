"""Comparisons with LALSimulation, and with the tables that it installs."""

import jax
import numpy as np
import pytest

import nsml
from nsml.units import MEV_FM3_IN_PER_M2
from tests.helpers import observables, random_read

lalsimulation = pytest.importorskip("lalsimulation")
lal_oracle = pytest.importorskip("tests.lal_oracle")

# Bare stars: LALSimulation leaves out the surface's term in the Love number.
SELF_BOUND = {"SQM1", "SQM2", "SQM3"}


def differences(sequence, lal_eos, stars):
    theirs = lal_oracle.stars(lal_eos, np.asarray(sequence.central_pressure)[stars], 1e-9)
    return np.abs(observables(sequence)[stars] / theirs - 1)


def heavy(sequence, every):
    return np.flatnonzero(sequence.stable & (sequence.mass > 1))[::every]


def test_read_polytropes():
    parameters = random_read(np.random.default_rng(6), 25)
    sequences = nsml.solve_batch(nsml.ReadPolytrope(*parameters.T))
    for row, (log_p1, *gammas) in enumerate(parameters):
        sequence = nsml.take(sequences, row)
        eos = lalsimulation.SimNeutronStarEOS4ParameterPiecewisePolytrope(log_p1 - 1, *gammas)
        stars = np.flatnonzero(sequence.stable)
        allowed = np.where(sequence.mass[stars] > 1, 1e-4, 1e-3)
        np.testing.assert_array_less(differences(sequence, eos, stars).max(axis=1), allowed)


@pytest.mark.parametrize(
    "gammas", [(0.8651, 0.1548, -0.0151, -0.0002), (1.0215, 0.1653, -0.0235, -0.0004)]
)
def test_spectral(gammas):
    eos = nsml.SpectralEOS(*gammas)
    theirs = lalsimulation.SimNeutronStarEOS4ParameterSpectralDecomposition(*gammas)
    pressure = np.geomspace(1e-12, 3000, 3000)
    energy_density = [
        lalsimulation.SimNeutronStarEOSEnergyDensityOfPressureGeometerized(p, theirs)
        for p in pressure * MEV_FM3_IN_PER_M2
    ] / np.float64(MEV_FM3_IN_PER_M2)
    core = pressure > 1
    np.testing.assert_allclose(
        eos.at_pressure(pressure).energy_density[core], energy_density[core], 1e-8
    )

    # Its crust is a coarse SLy table where ours is the fit, and it errs on coarse tables.
    sequence = nsml.solve_sequence(eos)
    stars = heavy(sequence, 4)
    assert differences(sequence, theirs, stars).max() < 5e-3
    refined = differences(sequence, lal_oracle.table(pressure, energy_density), stars)
    np.testing.assert_array_less(refined.max(axis=0), [1e-4, 4e-3, 1e-4])


def test_every_installed_table():
    tables = lal_oracle.installed_tables()
    assert len(tables) > 100
    for name, path in tables.items():
        eos = nsml.load_eos(path)
        sequence = jax.device_get(nsml.solve_sequence(eos.padded(4096)))
        assert sequence.branches.count == 1, name
        masses = np.linspace(0.5, sequence.branches.max_mass[0] - 0.02, 100)
        slope = np.diff(np.log(sequence.at_mass(masses).tidal_deformability))
        assert np.all(slope < 0), name
        assert np.all(np.abs(np.diff(np.log(-slope))) < 1), name

        refined = lal_oracle.refined_table(*eos.padded(4096).rows_to_surface())
        difference = differences(sequence, refined, heavy(sequence, 9))
        # On few rows, the choice of interpolant alone moves the stars.
        allowed = 6e-3 if len(eos.pressure) < 250 else 4e-4
        assert difference[:, : 2 if name in SELF_BOUND else 3].max() < allowed, name
