"""Whole commands, with an empty and with a filled cache: python -m benchmarks.commands"""

import shutil
import tempfile
from pathlib import Path

import numpy as np

import nsml
from benchmarks import common
from nsml.io.export import write_csv, write_table_csv

# The second command of each pair finds the cache that the first has left.
PAIRS = [
    ("solve APR4", "solve H4"),
    ("solve rows-100.csv", "solve rows-60000.csv"),
    ("generate polytrope -n 1000 -o a.h5", "generate polytrope -n 300000 -o b.h5"),
    ("detect", "detect"),
    ("detect stars-30.csv", "detect stars-30.csv"),
    ("detect stars-200.csv", "detect stars-200.csv"),
]


def write_inputs(folder):
    for rows in (100, 60_000):
        pressure = common.table_pressures(rows)
        energy_density = nsml.load_eos("MPA1").at_pressure(pressure).energy_density
        write_table_csv(folder / f"rows-{rows}.csv", pressure, energy_density)
    generator, sequence = np.random.default_rng(0), nsml.solve_sequence(nsml.load_eos("EOS4"))
    for stars in (30, 200):
        mass = generator.uniform(1.1, 2.1, stars)
        columns = {
            "name": [f"star {number}" for number in range(stars)],
            "mass": generator.normal(mass, 0.05),
            "mass_error": np.full(stars, 0.05),
            "radius": generator.normal(sequence.at_mass(mass).radius, 0.5),
            "radius_error": np.full(stars, 0.5),
        }
        write_csv(folder / f"stars-{stars}.csv", columns)


print(common.describe_machine())
print("| With an empty cache | s | Then | s | Peak GB |\n|---|---|---|---|---|")
with tempfile.TemporaryDirectory() as inputs:
    write_inputs(Path(inputs))
    for pair in PAIRS:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(inputs, folder, dirs_exist_ok=True)
            (cold, first), (warm, second) = (common.run_command(folder, *c.split()) for c in pair)
        cells = (
            f"`{pair[0]}`",
            f"{cold:.1f}",
            f"`{pair[1]}`",
            f"{warm:.1f}",
            f"{max(first, second):.1f}",
        )
        print("|", " | ".join(cells), "|", flush=True)
