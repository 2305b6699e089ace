"""What the benchmarks share. Call `pin_to_one_core` before importing JAX."""

import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np

STARS = 64
LAL_ROWS = 600


def pin_to_one_core():
    """Linux only: elsewhere there is no fair way to hold both sides to one core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def describe_machine():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = next((line.split(":")[1] for line in lines if "model name" in line), platform.machine())
    cores = len(os.sched_getaffinity(0))
    return (
        f"{cpu.strip()}, {cores} core(s), Python {platform.python_version()}, jax {version('jax')}"
    )


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_markdown(header, rows=()):
    """Row by row, as each can take minutes."""
    print_row(*header)
    print_row(*["---"] * len(header))
    for cells in rows:
        print_row(*cells)


def seconds(function):
    import jax

    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def best_time(function, repeats=5):
    """The least of several timings in seconds, after one call that may compile."""
    seconds(function)
    return min(seconds(function) for _ in range(repeats))


def run_command(folder, *arguments):
    """Seconds and peak GB of one nsml command, run in `folder` with its cache there."""
    command = [sys.executable, "-m", "nsml", *arguments]
    environment = os.environ | {"NSML_CACHE": str(folder)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(command)}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def random_read_polytropes(count, seed=0):
    """Around the published sets; every one is valid."""
    import nsml

    ranges = [(34.1, 34.9), (2.3, 4.0), (1.8, 3.8), (1.8, 3.8)]
    return nsml.ReadPolytrope(
        *np.random.default_rng(seed).uniform(*np.transpose(ranges), (count, 4)).T
    )


def table_pressures(rows):
    return np.geomspace(1e-12, 1e4, rows)


def lal_table(eos):
    from tests import lal_oracle

    pressure = table_pressures(LAL_ROWS)
    return lal_oracle.table(pressure, eos.at_pressure(pressure).energy_density)


def lal_job(count=20):
    """LALSimulation solving the 64 stars that nsml does, and for how many EOS. Tables are ready."""
    import nsml
    from tests import lal_oracle

    many = random_read_polytropes(count)
    pressures = np.minimum(nsml.solve_batch(many).central_pressure, 9e3)
    pairs = [(lal_table(nsml.take(many, member)), pressures[member]) for member in range(count)]
    return lambda: [lal_oracle.stars(*pair) for pair in pairs], count


def lal_seconds_per_eos():
    job, count = lal_job()
    return best_time(job, repeats=3) / count


def write_catalog(path, eos, stars):
    """Mock stars from 1.1 to 2.1 solar masses, with errors of 0.05 and 0.5 km."""
    import nsml
    from nsml.io.export import write_csv

    generator = np.random.default_rng(stars)
    mass = generator.uniform(1.1, 2.1, stars)
    radius = nsml.solve_sequence(nsml.load_eos(eos)).at_mass(mass).radius
    columns = {
        "name": [f"star {number}" for number in range(stars)],
        "mass": generator.normal(mass, 0.05),
        "mass_error": np.full(stars, 0.05),
        "radius": generator.normal(radius, 0.5),
        "radius_error": np.full(stars, 0.5),
    }
    write_csv(path, columns)
    return path


def write_samples(path, count):
    """Of one star, with a skewed radius that is correlated with the mass."""
    mass, other = np.random.default_rng(0).normal([1.4, 0], [0.1, 0.3], (count, 2)).T
    np.savetxt(path, np.column_stack([mass, 9 + 3 * np.exp(other + mass - 1.4)]))
    return path
