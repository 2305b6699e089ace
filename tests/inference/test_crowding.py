import numpy as np
from scipy.stats import norm

import nsml
from nsml.inference.crowding import crowding_of
from tests.observations.analytic_curves import curves


def test_many_stars_do_not_count_against_their_own_maximum_mass():
    generator = np.random.default_rng(0)
    masses = generator.normal(generator.uniform(1.0, 2.05, 400), 0.05)
    likelihood = nsml.Likelihood.of(nsml.Catalog(mass=masses, mass_error=0.05))
    too_low, true, far = (likelihood(curves((0.2, end))) for end in (1.9, 2.05, 2.6))
    assert norm.logcdf(2.05, masses, 0.05).sum() < -10
    assert far - 4 < true < far
    assert too_low < true - 15


def test_a_lone_heavy_star_keeps_its_whole_weight():
    masses = np.append(np.linspace(1.2, 1.5, 300), 2.1)
    crowding = crowding_of(nsml.Catalog(mass=masses, mass_error=0.05))
    np.testing.assert_allclose(crowding(np.linspace(1.8, 2.4, 30)), 0, atol=0.02)
