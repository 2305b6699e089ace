import jax
import numpy as np
from scipy import stats

import nsml
from nsml.observations.mock import mock_radii_at
from nsml.observations.noise import ErrorBars
from tests.helpers import SLY, approx


def test_mocks_at_measured_masses_scatter_about_the_curve():
    sequence = nsml.solve_sequence(nsml.ReadPolytrope(*SLY))
    masses, errors = np.array([1.4, 2.04]), ErrorBars.symmetric([1e-4, 0.02], [0.5, 1e-4])
    keys = jax.random.split(jax.random.key(0), 4000)
    radii = jax.vmap(lambda key: mock_radii_at(sequence.curves(), masses, errors, key=key))(keys)

    assert (
        stats.kstest(radii[:, 0], stats.norm(sequence.at_mass(1.4).radius, 0.5).cdf).pvalue > 0.01
    )
    held = stats.truncnorm(-9, (float(sequence.max_mass) - 2.04) / 0.02, 2.04, 0.02)
    assert np.median(radii[:, 1]) == approx(sequence.at_mass(held.median()).radius, abs=0.015)
