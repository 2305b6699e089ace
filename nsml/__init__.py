"""Differentiable neutron stars in JAX. Units: MeV/fm^3, fm^-3, solar masses and km."""

import os
import sys

import lazy_loader

# The context manager for this flag fails under a caller's jit or grad, so it is set globally.
# JAX is not imported for it, as `nsml --help` would have to wait.
if "jax" in sys.modules:
    sys.modules["jax"].config.update("jax_enable_x64", True)
else:
    os.environ["JAX_ENABLE_X64"] = "1"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
