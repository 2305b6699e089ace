"""Neural networks in float32, and the one loop that trains them. Nothing here knows physics."""

from nsml.learning.flow import RealNVP
from nsml.learning.losses import binary_cross_entropy, negative_log_likelihood
from nsml.learning.mlp import MLP
from nsml.learning.sets import SetEnsemble, SetNetwork
from nsml.learning.standardisation import Standardisation
from nsml.learning.training import DivergenceError, Epoch, FitResult, fit

__all__ = [
    "MLP",
    "DivergenceError",
    "Epoch",
    "FitResult",
    "RealNVP",
    "SetEnsemble",
    "SetNetwork",
    "Standardisation",
    "binary_cross_entropy",
    "fit",
    "negative_log_likelihood",
]
