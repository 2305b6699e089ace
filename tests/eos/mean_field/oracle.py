"""The mean-field equations in plain numpy, with mesons as bare fields and gases by quadrature."""

import numpy as np

HBARC3 = 197.3269804**3
LEPTONS = {"e": 0.51099895, "mu": 105.6583755}
# Multiplet, mass, charge, isospin.
BARYONS = {
    "n": ("N", None, 0, -0.5),
    "p": ("N", None, 1, 0.5),
    "Lambda": ("Lambda", 1115.683, 0, 0),
    "Sigma-": ("Sigma", 1197.449, -1, -1),
    "Sigma0": ("Sigma", 1192.642, 0, 0),
    "Sigma+": ("Sigma", 1189.37, 1, 1),
    "Xi-": ("Xi", 1321.71, -1, -0.5),
    "Xi0": ("Xi", 1314.86, 0, 0.5),
}
NODES, WEIGHTS = np.polynomial.legendre.leggauss(80)


def gas(density, mass):
    """Fermi energy, energy density and scalar density, in powers of MeV."""
    fermi = np.cbrt(3 * np.pi**2 * density)
    k = fermi[..., None] * (NODES + 1) / 2
    measure = k**2 * fermi[..., None] * WEIGHTS / (2 * np.pi**2)
    energy = np.hypot(k, np.asarray(mass)[..., None])
    return np.hypot(fermi, mass), (measure * energy).sum(-1), mass * (measure / energy).sum(-1)


def couplings(p, x):
    """The sigma, omega and rho couplings at x times the reference density; x may be complex."""

    def factor(meson):
        if f"{meson}_scale" in p:
            a, b, c, d = (p[f"{meson}_{s}"] for s in ("scale", "numerator", "denominator", "shift"))
            return a * (1 + b * (x + d) ** 2) / (1 + c * (x + d) ** 2)
        a = p.get(f"{meson}_decay", 0)
        return np.exp(-a * (x - 1)) if meson == "rho" else np.exp(1 - x**a)

    return [p[f"{meson}_coupling"] * factor(meson) for meson in ("sigma", "omega", "rho")]


def errors(models, reference_density, rows):
    """The relative error of each equation, for a batch of models and their rows."""
    p = {name: np.asarray(value)[:, None] for name, value in models.parameters().items()}
    n0 = np.asarray(reference_density)[:, None]
    n, mu, mu_e = rows.density * HBARC3, rows.chemical_potential, rows.electron_chemical_potential
    complex_step = couplings(p, rows.density / n0 + 1e-30j)
    g_s, g_w, g_r = (g.real for g in complex_step)
    dg_s, dg_w, dg_r = (g.imag * 1e30 / (n0 * HBARC3) for g in complex_step)
    S, W, R, F = (rows.fields.get(name, 0) for name in ("sigma", "omega", "rho", "phi"))
    sigma, omega, rho, phi = S / g_s, W / g_w, R / g_r, F / g_w
    b, c, xi, mixed = (
        p.get(name, 0) for name in ("sigma_cubic", "sigma_quartic", "omega_quartic", "omega_rho")
    )

    found, thresholds = {}, {}
    energy = charge = number = scalar = vector = isovector = strange = 0
    for name, mass in LEPTONS.items():
        density = rows.fractions[name] * n
        fermi_energy, gas_energy, _ = gas(density, mass)
        energy, charge = energy + gas_energy, charge - density
        thresholds[name] = (fermi_energy - mu_e) / mu
    for name in rows.effective_masses:
        multiplet, mass, q, t3 = BARYONS[name]
        if multiplet == "N":
            mass, (x_s, x_w, x_r, x_f) = p["nucleon_mass"] - t3 * p["mass_splitting"], (1, 1, 1, 0)
        else:
            x_s, x_w, x_r, x_f = (
                np.asarray(getattr(models.hyperons, meson)[multiplet])[:, None]
                for meson in ("sigma", "omega", "rho", "phi")
            )
        density = rows.fractions[name] * n
        fermi_energy, gas_energy, scalar_density = gas(density, mass - x_s * S)
        energy, charge, number = energy + gas_energy, charge + q * density, number + density
        scalar, vector = scalar + x_s * scalar_density, vector + x_w * density
        isovector, strange = isovector + x_r * t3 * density, strange + x_f * density
        potential = x_w * W + x_r * t3 * R + x_f * F
        thresholds[name] = (fermi_energy + potential + q * mu_e) / mu - 1
        found[f"mass of {name}"] = (rows.effective_masses[name] + x_s * S) / mass - 1

    rearrangement = dg_w * (omega * vector + phi * strange) + dg_r * rho * isovector
    rearrangement = rearrangement - dg_s * sigma * scalar
    for name in rows.effective_masses:
        thresholds[name] = thresholds[name] + rearrangement / mu
    for name, excess in thresholds.items():
        # A particle that is absent must cost more than its chemical potential.
        present = rows.fractions[name] > 0
        found[f"equilibrium of {name}"] = np.where(present, excess, np.minimum(excess, 0))

    M, m_s, m_w, m_r = (p[f"{name}_mass"] for name in ("nucleon", "sigma", "omega", "rho"))
    m_f = 1019.461
    energy = energy + b * M * S**3 / 3 + c * S**4 / 4 + xi * W**4 / 8 + 3 * mixed * (W * R) ** 2
    energy = energy + ((m_s * sigma) ** 2 + (m_w * omega) ** 2 + (m_r * rho) ** 2) / 2
    energy = energy + (m_f * phi) ** 2 / 2
    return found | {
        "baryon number": number / n - 1,
        "neutrality": charge / n,
        "sigma": (m_s**2 * sigma / g_s + b * M * S**2 + c * S**3 - scalar) / n,
        "omega": (m_w**2 * omega / g_w + xi * W**3 / 6 + 2 * mixed * R**2 * W - vector) / n,
        "rho": (m_r**2 * rho / g_r + 2 * mixed * W**2 * R - isovector) / n,
        "phi": (m_f**2 * phi / g_w - strange) / n,
        "energy density": rows.energy_density * HBARC3 / energy - 1,
        "e + P = mu n": (energy + rows.pressure * HBARC3) / (mu * n) - 1,
    }, thresholds


def nuclear_energy(model, reference_density, density, asymmetry):
    """The energy per nucleon (MeV) of one model at fixed composition, by fixed-point iteration."""
    p = {name: float(value) for name, value in model.parameters().items()}
    b, c, xi, mixed = (
        p.get(name, 0) for name in ("sigma_cubic", "sigma_quartic", "omega_quartic", "omega_rho")
    )
    g = couplings(p, density / reference_density)
    c_s, c_w, c_r = (
        (p[f"{meson}_mass"] / g[i]) ** 2 for i, meson in enumerate(("sigma", "omega", "rho"))
    )
    n, M = density * HBARC3, p["nucleon_mass"]
    each = n * np.array([1 + asymmetry, 1 - asymmetry]) / 2
    S = W = R = 0.0
    for _ in range(100):
        _, kinetic, scalar = gas(each, M - S)
        S = (S + scalar.sum() / (c_s + b * M * S + c * S**2)) / 2
        W = n / (c_w + xi * W**2 / 6 + 2 * mixed * R**2)
        R = -asymmetry * n / 2 / (c_r + 2 * mixed * W**2)
    mesons = (c_s * S**2 + c_w * W**2 + c_r * R**2) / 2 + b * M * S**3 / 3 + c * S**4 / 4
    return (kinetic.sum() + mesons + xi * W**4 / 8 + 3 * mixed * (W * R) ** 2) / n - M
