"""`StableCurves` built from formulas, so that tests of mocks need no solver."""

import jax
import jax.numpy as jnp
import numpy as np

from nsml.structure.curves import StableCurves, point_masses


def radius_of(mass, branch):
    return 13.0 - 0.5 * mass - 2.0 * branch


def tidal_of(mass, branch):
    return np.exp(10.0 - 3.0 * mass - branch)


def curves(*ranges, tidal_factor=1.0):
    """One EOS with branches over these ranges of mass, padded to three branches."""
    lower, upper = np.array([*ranges, *[(0.0, 0.0)] * (3 - len(ranges))]).T
    mass = np.asarray(point_masses(lower, upper, 128))
    branch = np.arange(3)[:, None]
    log_tidal = np.log(tidal_factor * tidal_of(mass, branch))
    return StableCurves(*map(jnp.asarray, (lower, upper, radius_of(mass, branch), log_tidal)))


def population(*members):
    return jax.tree.map(lambda *arrays: jnp.asarray(np.stack(arrays)), *members)
