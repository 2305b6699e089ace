"""Relativistic mean-field matter: models, beta equilibrium and nuclear-matter properties."""

from nsml.eos.mean_field.equilibrium import (
    DEFAULT_DENSITY,
    MatterRows,
    UniformMatter,
    beta_equilibrium,
)
from nsml.eos.mean_field.hyperons import HYPERON_SETS, Hyperons
from nsml.eos.mean_field.matching import (
    ddb_from_saturation,
    hyperons_from_potentials,
    nonlinear_from_saturation,
)
from nsml.eos.mean_field.models import AbstractMeanFieldModel, DD2Model, DDBModel, NonlinearModel
from nsml.eos.mean_field.named import MODEL_NAMES, named_model
from nsml.eos.mean_field.nuclear_matter import (
    Saturation,
    neutron_matter_pressure,
    saturation_properties,
)

__all__ = [
    "DEFAULT_DENSITY",
    "HYPERON_SETS",
    "MODEL_NAMES",
    "AbstractMeanFieldModel",
    "DD2Model",
    "DDBModel",
    "Hyperons",
    "MatterRows",
    "NonlinearModel",
    "Saturation",
    "UniformMatter",
    "beta_equilibrium",
    "ddb_from_saturation",
    "hyperons_from_potentials",
    "named_model",
    "neutron_matter_pressure",
    "nonlinear_from_saturation",
    "saturation_properties",
]
