import os
from pathlib import Path

import jax
import pytest


def pytest_configure(config):
    # Through the environment too, for the tests that start a process.
    compiled = os.environ.setdefault(
        "JAX_COMPILATION_CACHE_DIR", str(config.rootpath / ".jax_cache")
    )
    os.environ["NSML_CACHE"] = str(config.rootpath / ".nsml_cache")
    jax.config.update("jax_compilation_cache_dir", compiled)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session")
def samples():
    """The folder of real public files, which are not ours to ship."""
    if "NSML_SAMPLES" not in os.environ:
        pytest.skip("NSML_SAMPLES does not name a folder of sample files")
    return Path(os.environ["NSML_SAMPLES"])
