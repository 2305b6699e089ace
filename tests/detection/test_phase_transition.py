import jax
import numpy as np
import pytest

import nsml
from tests.helpers import approx

SIZE = 3000
STARS = 12


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NSML_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def observe(name, radius_error, scale=1.0):
    masses = np.linspace(1.15, 2.0, STARS)
    radii = scale * nsml.solve_sequence(nsml.load_eos(name)).at_mass(masses).radius
    radii += radius_error * np.random.default_rng(0).normal(size=STARS)
    return nsml.Catalog(mass=masses, radius=radii, mass_error=0.02, radius_error=radius_error)


def verdict(catalog):
    return nsml.detect(catalog, population_size=SIZE).phase_transition


def test_a_strong_transition_measured_well_is_found():
    result = verdict(observe("EOS4", 0.1))
    assert result.verdict == "present"
    assert result.anomaly.false_alarm_probability < 0.01


@pytest.mark.parametrize("name", ["APR", "MS1"])
def test_smooth_matter_soft_or_stiff_is_no_transition(name):
    result = verdict(observe(name, 0.7))
    assert result.verdict in ("absent", "inconclusive")
    assert result.probability < 0.7
    assert result.anomaly.false_alarm_probability > 0.01


def test_stars_that_no_model_fits():
    result = verdict(observe("APR", 0.7, scale=2.5))
    assert result.verdict == "outside_models"
    assert np.isnan(result.probability)


def test_a_star_too_heavy_for_any_model():
    catalog = observe("APR", 0.7)
    result = verdict(
        nsml.Catalog(
            mass=catalog.mass + 2.9, radius=catalog.radius, mass_error=0.02, radius_error=0.7
        )
    )
    assert (result.verdict, result.anomaly) == ("outside_models", None)


def test_the_order_of_the_stars_does_not_matter():
    catalog = observe("BSk24", 0.7)
    forward, backward = verdict(catalog), verdict(jax.tree.map(lambda x: x[::-1], catalog))
    assert forward.log_bayes_factor == approx(backward.log_bayes_factor, 1e-9)
    assert forward.anomaly == backward.anomaly
