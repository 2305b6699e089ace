"""Starting points for Newton's method that need no neighbouring solution."""

import jax.numpy as jnp

from nsml.eos.mean_field.medium import Medium, fermi_momentum, meson_derivatives
from nsml.eos.mean_field.roots import Vector
from nsml.eos.phases import Scalar


def nucleonic_guess(
    medium: Medium, mass: Scalar | float, momentum: Scalar, isospin: float
) -> Vector:
    """The fields and "baryon" for nucleons of one Fermi momentum (MeV) and mean isospin."""
    c, n = medium.mesons, medium.density
    # Each field starts from a blend of its limits at low and at high density.
    sigma, omega = n / c.sigma, n / c.omega
    x: Vector = {
        "sigma": sigma * mass / (mass + sigma),
        "omega": omega
        / jnp.sqrt(jnp.sqrt(1 + jnp.abs(c.omega_quartic) * omega**2 / (1.5 * c.omega))),
    }
    for _ in range(2):
        gradient, hessian = meson_derivatives(c, x)
        # The scalar density is n <m/E>, taken here at the mean squared momentum.
        m, mean_square = mass - x["sigma"], 0.6 * momentum**2
        per_energy = 1 / jnp.sqrt(m**2 + mean_square)
        stiffness = n * mean_square * per_energy**3 - hessian["sigma", "sigma"]
        step = (gradient["sigma"] + n * m * per_energy) / jnp.maximum(stiffness, c.sigma / 4)
        x = {
            "sigma": x["sigma"] + jnp.minimum(step, 0.7 * m),
            "omega": x["omega"] - (gradient["omega"] - n) / hessian["omega", "omega"],
        }
    x["rho"] = isospin * n / meson_derivatives(c, x)[1]["rho", "rho"]
    energy = jnp.sqrt(momentum**2 + (mass - x["sigma"]) ** 2)
    return {**x, "baryon": energy + x["omega"] - x["rho"] / 2}


def beta_guess(medium: Medium) -> Vector:
    """All the unknowns of beta equilibrium, from nucleonic matter with a tenth of protons."""
    k = fermi_momentum(medium.density)
    neutron = medium.species["n"]
    x = nucleonic_guess(medium, neutron.mass, 0.9 ** (1 / 3) * k, -0.4)
    proton_energy = jnp.sqrt((0.1 ** (1 / 3) * k) ** 2 + neutron.effective_mass(x) ** 2)
    x["electron"] = neutron.fermi_energy(x) - proton_energy - x["rho"]
    if any("phi" in species.slopes for species in medium.species.values()):
        x["phi"] = jnp.zeros(())
    return x
