"""What the benchmarks share. Call `pin_to_one_core` before importing JAX."""

import os
import platform
import tempfile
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
    return f"{cpu.strip()}, {cores} core(s), Python {platform.python_version()}, jax {version('jax')}"


def seconds(function):
    import jax

    start = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - start


def best_time(function, repeats=5):
    """The least of several timings in seconds, after one call that may compile."""
    seconds(function)
    return min(seconds(function) for _ in range(repeats))


def random_read_polytropes(count, seed=0):
    """Around the published sets; every one is valid."""
    import nsml

    ranges = [(34.1, 34.9), (2.3, 4.0), (1.8, 3.8), (1.8, 3.8)]
    return nsml.ReadPolytrope(*np.random.default_rng(seed).uniform(*np.transpose(ranges), (count, 4)).T)


def table_pressures(rows):
    return np.geomspace(1e-12, 1e4, rows)


def lal_solver(eos):
    """A function from central pressures to M, R and Lambda by LALSimulation, on a table."""
    import lal
    import lalsimulation

    from nsml.io.export import write_lal_table
    from nsml.units import MEV_FM3_IN_PASCAL

    pressure = table_pressures(LAL_ROWS)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "eos.dat")
        write_lal_table(path, pressure, eos.at_pressure(pressure).energy_density)
        table = lalsimulation.SimNeutronStarEOSFromFile(str(path))

    def solve(central_pressures):
        radius, mass, love_number = np.transpose(
            [
                lalsimulation.SimNeutronStarTOVODEIntegrate(value * MEV_FM3_IN_PASCAL, table)
                for value in central_pressures
            ]
        )
        mass = mass / lal.MSUN_SI
        return mass, radius / 1e3, 2 / 3 * love_number * (radius / (mass * lal.MRSUN_SI)) ** 5

    return solve


def lal_seconds_per_eos(count=20):
    """LALSimulation's time for the 64 stars that nsml solves. Making its table is not counted."""
    import nsml

    many = random_read_polytropes(count)
    pressures = np.minimum(nsml.solve_batch(many).central_pressure, 9e3).tolist()
    solvers = [lal_solver(nsml.take(many, member)) for member in range(count)]
    pairs = list(zip(solvers, pressures, strict=True))
    return best_time(lambda: [solve(centres) for solve, centres in pairs], repeats=3) / count
