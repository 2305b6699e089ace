"""Populations of straight lines, so that tests of training need no solver."""

import numpy as np

from nsml.structure.curves import StableCurves, point_masses


def lines(count, radius, seed):
    """EOS with stars from 0.5 to about 2.2 solar masses, whose radii scatter by 0.2 km."""
    generator = np.random.default_rng(seed)
    upper = np.column_stack([generator.uniform(2.1, 2.3, count), np.zeros(count)])
    lower = np.where(upper > 0, 0.5, 0)
    mass = np.asarray(point_masses(lower, upper, 64))
    radii = generator.normal(radius, 0.2, (count, 1, 1)) - 0.5 * (mass - 1.4)
    return StableCurves(lower, upper, radii, 5 * np.log(radii / 12) + 10 - 3 * mass)
