"""Response functions against finite changes of the EOS in the independent solver."""

import numpy as np
import pytest

import nsml
from nsml.plotting.sensitivity import plot_sensitivity
from tests import reference
from tests.helpers import MS1, SLY, approx, both, observables

STEP = 1e-4
CUT_OFF = (150, 900, 0.4)  # no star is stable beyond this transition


def with_bump(pieces, height, bump):
    """To first order, the pressure at each energy density times 1 + height * bump(p)."""

    def moved(matter):
        def energy(p):
            return matter(p / (1 + height * bump(p)))[0]

        return lambda p: (energy(p), (energy(p * 1.0001) - energy(p / 1.0001)) / (2e-4 * p))

    return [reference.Piece(p * (1 + height * bump(p)), moved(matter)) for p, matter in pieces]


def changes(pieces, bump, centre):
    """Of ln M at a fixed centre, and of ln R and ln Lambda at a fixed mass."""

    def logs(height, pressure):
        return np.log(
            observables(reference.solve(with_bump(pieces, height, bump), pressure, 1e-10))
        )

    by_bump = (logs(STEP, centre) - logs(-STEP, centre)) / (2 * STEP)
    by_centre = logs(0, centre * 1.001) - logs(0, centre / 1.001)
    return by_bump[0], *(by_bump - by_centre / by_centre[0] * by_bump[0])[1:]


@pytest.mark.parametrize("pressure", [1, 60, 300])
def test_a_bump_changes_the_stars_as_predicted(pressure):
    """The second bump lies across the jump, and the third beyond the star's centre in part."""
    eos, pieces = both(SLY, (60, 120, 0.9))
    found, sequence = nsml.sensitivity(eos, 1.6, resolution=1), nsml.solve_sequence(eos)

    def bump(p):
        return np.exp(-(np.log(max(p, 1e-40) / pressure) ** 2))

    size = np.array([bump(p) for p in found.pressure])
    _, radius, tidal = changes(pieces, bump, float(sequence.at_mass(1.6).central_pressure))
    heaviest, *_ = changes(pieces, bump, float(sequence.heaviest_star().central_pressure))
    kernels = [found.radius[0], found.tidal_deformability[0], found.max_mass]
    np.testing.assert_allclose(found.integral(kernels * size), [radius, tidal, heaviest], rtol=0.02)
    assert abs(found.cusp) < 1e-3
    matter = eos.at_density(found.baryon_density[-50])
    assert matter.pressure == approx(found.pressure[-50], rel=1e-3)


def test_a_maximum_mass_on_a_transition_moves_with_it():
    eos, pieces = both(MS1, CUT_OFF)
    found = nsml.sensitivity(eos, resolution=1)
    low, high = (
        reference.solve(with_bump(pieces, h, lambda _: 1), CUT_OFF[0] * (1 + h) * (1 - 1e-9)).mass
        for h in (-STEP, STEP)
    )
    assert found.cusp > 0.05
    expected = np.log(high / low) / (2 * STEP)
    assert found.integral(found.max_mass) + found.cusp == approx(expected, rel=0.01)
    assert len(plot_sensitivity(found).axes) == 3
    with pytest.raises(nsml.InputError, match="no star of mass 3"):
        nsml.sensitivity(eos, 3.0, resolution=1)
