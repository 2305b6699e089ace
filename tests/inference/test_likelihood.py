import jax
import numpy as np
import pytest
from scipy import stats

import nsml
from nsml.inference.evidence import evidence
from nsml.inference.likelihood import Measurements, match
from nsml.populations.families import FAMILIES
from tests.helpers import MS1, TWINS, approx, both


@pytest.fixture(scope="module")
def twins():
    return nsml.solve_sequence(both(MS1, TWINS)[0])


def log_likelihood(sequence, **columns):
    catalog = nsml.Catalog(**columns)
    return jax.jit(match)(sequence.curves(), Measurements.of(catalog)).log_likelihood[0]


@pytest.mark.parametrize(
    ("mass", "radius", "mass_error", "radius_error", "correlation"),
    [
        (1.3, 14.0, 0.15, 1.1, 0.8),
        (1.6, 13.0, 0.05, 0.5, 0.0),
        (2.1, 10.5, 0.07, 0.4, 0.3),
        (1.9, 11.5, 0.01, 0.1, 0.0),
        (1.8, 12.0, 0.4, 0.4, -0.5),
    ],
)
def test_against_brute_force(twins, mass, radius, mass_error, radius_error, correlation):
    masses = np.linspace(0.3, 2.2, 40_001)
    radii = np.array([twins.at_mass(masses, branch).radius for branch in (0, 1)])
    cross = correlation * mass_error * radius_error
    noise = stats.multivariate_normal(
        [mass, radius], [[mass_error**2, cross], [cross, radius_error**2]]
    )
    density = np.nan_to_num(noise.pdf(np.stack(np.broadcast_arrays(masses, radii), axis=-1)))
    expected = np.trapezoid(density.sum(0) / np.maximum(np.isfinite(radii).sum(0), 1), masses)
    errors = {"mass_error": mass_error, "radius_error": radius_error, "correlation": correlation}
    assert log_likelihood(twins, mass=[mass], radius=[radius], **errors) == approx(
        np.log(expected), abs=0.05
    )


@pytest.mark.parametrize("mass", [1.0, 1.6, 2.1, 2.3])
def test_a_mass_alone_gives_the_chance_that_the_eos_holds_it(twins, mass):
    expected = stats.norm.logcdf(float(twins.max_mass), mass, 0.07)
    assert log_likelihood(twins, mass=[mass], mass_error=0.07) == approx(expected, abs=0.05)


def test_refining_a_small_population_gives_the_evidence_of_a_large_one():
    masses = np.linspace(1.2, 2.0, 6)
    radii = nsml.solve_sequence(nsml.load_eos("BSk22")).at_mass(masses).radius
    catalog = nsml.Catalog(mass=masses, radius=radii, mass_error=0.05, radius_error=0.3)
    family = FAMILIES["wide-polytrope"]
    small, large = (nsml.generate_population(family, n, seed=n) for n in (400, 8000))
    assert evidence(catalog, small).effective_count < 100 < evidence(catalog, large).effective_count
    refined, plain = evidence(catalog, small, family), evidence(catalog, large)
    assert refined.effective_count > 1000
    error = np.hypot(refined.error, plain.error)
    assert error < 0.2
    assert refined.log_evidence == approx(plain.log_evidence, abs=3 * error)
