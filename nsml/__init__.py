"""Differentiable neutron stars in JAX."""

import jax

# The context manager for this flag fails under a caller's jit or grad, so it is set globally.
jax.config.update("jax_enable_x64", True)
