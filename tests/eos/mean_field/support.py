"""Batches of models, and solvers that every test shares so that each compiles once."""

import functools

import jax
import numpy as np

from nsml.arrays import stack, take
from nsml.eos import mean_field as mf
from nsml.eos.mean_field.stellar import stellar_matter
from nsml.structure.batch import solve_batch

BATCH = 64

# Compilation, not arithmetic, is what these tests wait for.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def _padded(function):
    compiled = quick_jit(jax.vmap(function, (0, None)))

    def call(models, density=mf.DEFAULT_DENSITY):
        models = stack(models) if isinstance(models, list) else models
        size = len(jax.tree.leaves(models)[0])
        result = compiled(take(models, np.arange(BATCH) % size), np.array(density))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:size], result)

    return call


solve = _padded(mf.beta_equilibrium)
saturation = _padded(lambda model, _: mf.saturation_properties(model))
neutron_pressure = _padded(mf.neutron_matter_pressure)
_stellar = _padded(lambda matter, _: stellar_matter(matter))


def sequences(models):
    """The stars from the matter of `solve`, so that models of every class share their solver."""
    return solve_batch(_stellar(solve(models)))


def first(tree):
    return jax.tree.map(lambda leaf: leaf[0], tree)


def random_properties(family):
    """Saturation properties, and the couplings that stay free, well beyond the posteriors."""
    rng = np.random.default_rng(4)
    ranges = {
        "density": (0.14, 0.166),
        "energy": (-16.6, -15.6),
        "effective_mass": (0.53, 0.78),
        "symmetry_energy": (28, 37),
    }
    if family == "nl":
        ranges |= {"incompressibility": (190, 330), "omega_quartic": (0, 0.02)}
    else:
        ranges |= {"omega_decay": (0, 0.1), "rho_decay": (0, 1.0)}
    properties = {name: rng.uniform(*limits, BATCH) for name, limits in ranges.items()}
    if family == "nl":
        # The omega-rho term takes up to 70% of the rho's stiffness; the rest is its mass term.
        stiffness = (763 / mf.nonlinear_from_saturation(**properties).rho_coupling) ** 2
        omega = 923 - np.hypot(260, 939 * properties["effective_mass"])
        properties["omega_rho"] = (
            rng.uniform(0, 0.7, BATCH) * np.asarray(stiffness) / (2 * omega**2)
        )
    return properties


FROM_SATURATION = {"nl": mf.nonlinear_from_saturation, "ddb": mf.ddb_from_saturation}


def random_hyperons(species):
    if species is None:
        return None
    rng = np.random.default_rng(5)
    sigma = {"Lambda": rng.uniform(0.609, 0.622, BATCH), "Xi": rng.uniform(0.309, 0.322, BATCH)}
    if species == "lambda-xi":
        return mf.Hyperons(species, sigma)
    # Attractive Sigmas and a broken SU(6) make every particle and every ratio matter.
    sigma["Sigma"] = rng.uniform(0.4, 0.68, BATCH)
    return mf.Hyperons(species, sigma, omega={"Xi": 0.35}, rho={"Sigma": 0.9}, phi={"Xi": -0.9})


@functools.cache
def random_models(family, species=None):
    if family == "dd2":
        models = take(
            stack([mf.named_model("DD2"), mf.named_model("DD-ME2")]), np.arange(BATCH) % 2
        )
    else:
        models = FROM_SATURATION[family](**random_properties(family))
    return models.with_hyperons(random_hyperons(species))
