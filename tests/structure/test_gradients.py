"""Derivatives against finite differences of the independent solver."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import nsml
from tests import reference
from tests.helpers import MS1, SLY, TWINS, approx, both, observables, random_read, table_of


def differences(function, point, step=1e-4):
    point = np.array(point, float)
    shifts = np.diag(step * np.maximum(np.abs(point), 1) / np.where(point > 30, 10, 1))
    return np.stack(
        [(function(point + d) - function(point - d)) / (2 * d.sum()) for d in shifts], -1
    )


def logs(star):
    return jnp.log(jnp.stack([star.mass, star.radius, star.tidal_deformability]))


@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_a_hybrid_star_at_fixed_central_pressure(jacobian):
    def solve(x):
        return logs(nsml.solve_star(nsml.MaxwellHybrid(nsml.ReadPolytrope(*x[:4]), *x[4:7]), x[7]))

    point = np.array([*MS1, *TWINS, 400.0])
    expected = differences(
        lambda x: np.log(observables(reference.solve(both(x[:4], x[4:7])[1], x[7]))), point
    )
    found = jax.jit(jacobian(solve))(point)
    np.testing.assert_allclose(found * point, expected * point, rtol=1e-3, atol=1e-4)


def test_at_fixed_mass_and_of_the_maximum_mass():
    def solve(eos):
        sequence = nsml.solve_sequence(eos)
        return jnp.append(logs(sequence.at_mass(1.4))[1:], sequence.max_mass)

    def independent(x):
        pieces = reference.read_polytrope(*x)
        star = reference.star_of_mass(pieces, 1.4, 60, 120)
        return np.append(np.log(observables(star))[1:], reference.maximum_mass(pieces, 700, 1100))

    found = np.stack(jax.tree.leaves(jax.jacrev(solve)(nsml.ReadPolytrope(*SLY))), axis=-1)
    np.testing.assert_allclose(found, differences(independent, SLY, 1e-3), rtol=1e-3, atol=1e-4)


def test_on_the_second_branch_to_second_order():
    def radius(jump):
        eos = nsml.MaxwellHybrid(nsml.ReadPolytrope(*MS1), TWINS[0], jump, TWINS[2])
        return nsml.solve_sequence(eos).at_mass(1.8).radius

    low, middle, high = (
        reference.star_of_mass(both(MS1, (TWINS[0], jump, TWINS[2]))[1], 1.8, 150, 500).radius
        for jump in (327, 330, 333)
    )
    first, second = jax.jit(lambda x: jax.jvp(jax.grad(radius), (x,), (1.0,)))(330.0)
    assert first == approx((high - low) / 6, rel=2e-3)
    assert second == approx((high - 2 * middle + low) / 9, rel=0.05)


def test_batched_gradients_are_finite_and_a_failure_stays_in_its_row():
    parameters = random_read(np.random.default_rng(5), 32)
    parameters[3, 1] = np.nan

    def total(many):
        return jnp.nansum(nsml.solve_batch(many).max_mass)

    gradient = np.array(jax.tree.leaves(jax.grad(total)(nsml.ReadPolytrope(*parameters.T))))
    good = np.delete(gradient, 3, axis=1)
    assert np.isfinite(good).all()
    assert np.all(good[0] > 0)


def test_with_respect_to_the_rows_of_a_table():
    rows = table_of(both(SLY)[1], 200)

    def log_tidal(rows):
        return jnp.log(
            nsml.solve_sequence(nsml.TabulatedEOS(*rows)).at_mass(1.4).tidal_deformability
        )

    by_log_row = jax.jit(jax.grad(log_tidal))(rows) * rows
    assert np.isfinite(by_log_row).all()

    def change(direction, step=1e-4):
        up, down = (log_tidal(rows * np.exp(sign * step * direction)) for sign in (1, -1))
        return (up - down) / (2 * step)

    for quantity, pressure in [(0, 5), (0, 40), (1, 20), (1, 70)]:
        direction = np.zeros_like(rows)
        direction[quantity] = np.exp(-(np.log(rows[0] / pressure) ** 2))
        assert np.sum(by_log_row * direction) == approx(change(direction), rel=2e-3)
    # Scaling p and e by a factor only rescales masses by its inverse root.
    masses = 1.4 * np.exp([-1e-3, 1e-3])
    stars = [reference.star_of_mass(both(SLY)[1], mass, 60, 120) for mass in masses]
    slope = np.log(stars[1].tidal_deformability / stars[0].tidal_deformability) / 2e-3
    assert by_log_row.sum() == approx(slope / 2, rel=5e-3)
