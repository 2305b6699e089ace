"""The solver's speed beside LALSimulation's, on one core: python -m benchmarks.solver"""

import subprocess
import sys
import time

from benchmarks import common

common.pin_to_one_core()
import jax  # noqa: E402
import numpy as np  # noqa: E402

import nsml  # noqa: E402
from tests import lal_oracle, reference  # noqa: E402
from tests.helpers import observables  # noqa: E402

COUNT, CHECKED, ROUNDS = 4096, 30, 5


def worst_errors(parameters, central_pressure, found):
    """Against the scipy solver, over the stars given, above and below one solar mass."""
    errors, masses = [], []
    for read, pressures, stars in zip(parameters, central_pressure, found, strict=True):
        pieces = reference.read_polytrope(*read)
        exact = np.array([observables(reference.solve(pieces, p, 1e-9)) for p in pressures])
        errors.extend(np.abs(stars / exact - 1).max(axis=1))
        masses.extend(exact[:, 0])
    errors, heavy = np.array(errors), np.array(masses) > 1
    return f"{errors[heavy].max():.0e} | {errors[~heavy].max():.0e}"


def main():
    print(common.describe_machine())
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import nsml"], check=True)
    print(f"Starting Python and importing nsml: {time.perf_counter() - start:.1f} s")

    many = common.random_read_polytropes(COUNT)
    columns = jax.device_get(jax.tree.leaves(many))
    first = common.seconds(lambda: nsml.solve_batch(nsml.take(many, slice(100))))
    print(f"The first batch, compilation included: {first:.1f} s\n")

    def tables(rows, count):
        pressure = np.tile(common.table_pressures(rows), (count, 1))
        some = nsml.take(many, slice(count))
        energy_density = np.asarray(some.at_pressure(pressure[0]).energy_density)
        return lambda: nsml.solve_batch(nsml.TabulatedEOS(pressure, energy_density))

    jobs = {
        "nsml, Read polytropes": lambda: nsml.solve_batch(nsml.ReadPolytrope(*columns)),
        "nsml, 600-row tables": tables(600, COUNT),
        "nsml, 6,000-row tables": tables(6000, COUNT // 4),
    }
    # The two sides take turns, so that a slow spell of the machine falls on both.
    lal_job, lal_count = common.lal_job()
    timed = {"lal": lal_job, **jobs}
    results = {name: job() for name, job in jobs.items()}
    rounds = [{name: common.seconds(job) for name, job in timed.items()} for _ in range(ROUNDS)]
    best = {name: min(one[name] for one in rounds) for name in timed}
    lal = best["lal"] / lal_count

    def row(name, per_eos, errors):
        rate = common.STARS / per_eos
        print(f"| {name} | {per_eos * 1e6:,.0f} | {rate:,.0f} | {lal / per_eos:.0f} | {errors} |")

    def sample(sequences):
        stars = jax.device_get(nsml.take(sequences, slice(CHECKED)))
        chosen = [np.flatnonzero(stable)[n % 3 :: 3] for n, stable in enumerate(stars.stable)]
        pressures = [p[k] for p, k in zip(stars.central_pressure, chosen, strict=True)]
        return pressures, [s[k] for s, k in zip(observables(stars), chosen, strict=True)]

    parameters = np.transpose(columns)[:CHECKED]
    print("| Solver | us an EOS | Stars/s | Ratio | Error above 1 Msun | Error below |")
    print("|---|---|---|---|---|---|")
    pressures, _ = sample(results["nsml, Read polytropes"])
    theirs = [
        lal_oracle.stars(common.lal_table(nsml.take(many, n)), p) for n, p in enumerate(pressures)
    ]
    row("LALSimulation, 600-row table", lal, worst_errors(parameters, pressures, theirs))
    for name, sequences in results.items():
        row(
            name, best[name] / len(sequences.max_mass), worst_errors(parameters, *sample(sequences))
        )


if __name__ == "__main__":
    main()
