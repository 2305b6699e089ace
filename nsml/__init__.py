"""Differentiable neutron stars in JAX. Units: MeV/fm^3, fm^-3, solar masses and km."""

import jax

# The context manager for this flag fails under a caller's jit or grad, so it is set globally.
jax.config.update("jax_enable_x64", True)

from nsml.arrays import stack, take
from nsml.eos.barotrope import Matter
from nsml.eos.base import AbstractEOS
from nsml.eos.fits import AnalyticFit
from nsml.eos.mean_field import (
    DD2Model,
    DDBModel,
    Hyperons,
    NonlinearModel,
    beta_equilibrium,
    saturation_properties,
)
from nsml.eos.named import eos_names
from nsml.eos.quark import MaxwellHybrid, QuarkMatter
from nsml.eos.read_polytrope import ReadPolytrope
from nsml.eos.sound_speed import SoundSpeedEOS
from nsml.eos.spectral import SpectralEOS
from nsml.eos.tabulate import tabulate
from nsml.eos.tabulated import TabulatedEOS
from nsml.eos.three_piece import ThreePiecePolytrope
from nsml.errors import InputError
from nsml.io.catalogs import read_catalog
from nsml.io.convert import export
from nsml.io.load import load_eos
from nsml.io.populations import import_population, load_population, save_population
from nsml.observations.catalog import Catalog
from nsml.observations.measurements import builtin_catalog
from nsml.populations.calibration import Calibration, calibration
from nsml.populations.families import Cut, Family, Uniform
from nsml.populations.generate import generate_population
from nsml.populations.population import Population
from nsml.status import Status
from nsml.structure.batch import solve_batch
from nsml.structure.sequence import StarSequence
from nsml.structure.solve import solve_profile, solve_sequence, solve_star
from nsml.structure.star import Profile, Star, binary_tidal_deformability
from nsml.workflows import detect

__all__ = [
    "AbstractEOS",
    "AnalyticFit",
    "Calibration",
    "Catalog",
    "Cut",
    "DD2Model",
    "DDBModel",
    "Family",
    "Hyperons",
    "InputError",
    "Matter",
    "MaxwellHybrid",
    "NonlinearModel",
    "Population",
    "Profile",
    "QuarkMatter",
    "ReadPolytrope",
    "SoundSpeedEOS",
    "SpectralEOS",
    "Star",
    "StarSequence",
    "Status",
    "TabulatedEOS",
    "ThreePiecePolytrope",
    "Uniform",
    "beta_equilibrium",
    "binary_tidal_deformability",
    "builtin_catalog",
    "calibration",
    "detect",
    "eos_names",
    "export",
    "generate_population",
    "import_population",
    "load_eos",
    "load_population",
    "read_catalog",
    "saturation_properties",
    "save_population",
    "solve_batch",
    "solve_profile",
    "solve_sequence",
    "solve_star",
    "stack",
    "tabulate",
    "take",
]
