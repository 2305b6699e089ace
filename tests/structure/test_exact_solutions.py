import numpy as np
import pytest

import nsml
from nsml.structure.equations import love_number
from tests import reference
from tests.helpers import approx
from tests.reference import KM, SUN


@pytest.mark.parametrize("pressure", [1.0, 100.0, 1000.0])
def test_uniform_density(pressure):
    density = 500.0
    star = nsml.solve_star(nsml.QuarkMatter(density, 1e12, 930.0), pressure, extras=True)
    ratio = pressure / density
    compactness = (1 - ((1 + ratio) / (1 + 3 * ratio)) ** 2) / 2
    radius = np.sqrt(3 * compactness / (4 * np.pi * density * KM))
    angle = np.arcsin(np.sqrt(2 * compactness))
    proper_volume = 1.5 * (angle - np.sin(2 * angle) / 2) / np.sin(angle) ** 3
    assert star.radius == approx(radius, rel=2e-5)
    assert star.mass == approx(compactness * radius / SUN, rel=2e-5)
    assert star.baryon_mass / star.mass == approx(proper_volume * 931.4941 / 930, rel=2e-5)


@pytest.mark.parametrize("compactness", [0.05, 0.1, 0.15])
def test_buchdahl(compactness):
    scale = 200.0
    pressure = np.geomspace(1e-16, 1, 1500) * scale
    eos = nsml.TabulatedEOS(pressure, 12 * np.sqrt(scale * pressure) - 5 * pressure)
    star = nsml.solve_star(eos, 36 * scale * compactness**2)
    radius = (1 - compactness) * np.sqrt(np.pi / (288 * scale * KM * (1 - 2 * compactness)))
    assert star.radius == approx(radius, rel=1e-5)
    assert star.compactness == approx(compactness, rel=1e-5)


def test_newtonian_polytrope_of_index_one():
    density = np.geomspace(1e-12, 1e-2, 1500)
    star = nsml.solve_star(nsml.TabulatedEOS(1e-4 * density**2, density), 1e-10, extras=True)
    assert star.love_number == approx((15 - np.pi**2) / (2 * np.pi**2), rel=1e-4)
    inertia = 2 / 3 * (1 - 6 / np.pi**2) * star.mass * star.radius**2
    assert star.moment_of_inertia == approx(inertia, rel=1e-4)


def test_a_light_bare_star_is_incompressible():
    star = nsml.solve_star(nsml.QuarkMatter(240.0), 1e-3)
    assert star.love_number == approx(0.75, rel=1e-4)


@pytest.mark.parametrize("compactness", [1e-8, 1e-3, 0.0499, 0.0501, 0.2, 0.35])
@pytest.mark.parametrize("y", [-0.5, 0.7, 1.9])
def test_love_number_keeps_its_digits(compactness, y):
    expected = 1.5 * reference.tidal_deformability(compactness, y) * compactness**5
    assert love_number(np.array(compactness), np.array(y)) == approx(expected, rel=1e-9)
