"""nsml against LALSimulation on every table that lalsuite installs: python -m benchmarks.lal_tables

Prints the table in docs/lal-tables.md.
"""

import logging
from collections import defaultdict

import jax
import lalsimulation
import numpy as np

import nsml
from tests import lal_oracle
from tests.helpers import observables

AGREEMENT = 3e-4


def compare(path):
    """The cause of any difference, and its size as installed and with rows added."""
    eos = nsml.load_eos(path)
    p, e = np.asarray(eos.pressure), np.asarray(eos.energy_density)
    sequence = jax.device_get(nsml.solve_sequence(eos.padded(4096)))
    chosen = np.flatnonzero(sequence.stable & (sequence.mass > 1))[::3]
    whole = eos.padded(4096).rows_to_surface()

    def difference(table):
        theirs = lal_oracle.stars(table, sequence.central_pressure[chosen], 1e-9)
        return np.abs(observables(sequence)[chosen] / theirs - 1).max(axis=0)

    refined = difference(lal_oracle.refined_table(*whole))
    if whole[0][0] == 0:
        return "Self-bound", np.nan, refined[:2].max()
    installed = difference(lalsimulation.SimNeutronStarEOSFromFile(str(path))).max()
    causes = {
        "Agrees": installed < AGREEMENT,
        "Jump": np.any((np.diff(np.log(e)) > 10 * np.diff(np.log(p))) & (p[1:] > 1e-3)),
        "No crust": whole[1][0] < e[0],
        "Further columns": difference(lal_oracle.table(p, e)).max() < installed / 2,
        "Row spacing": True,
    }
    return next(cause for cause, holds in causes.items() if holds), installed, refined.max()


logging.disable(logging.WARNING)
groups = defaultdict(dict)
for name, path in lal_oracle.installed_tables().items():
    cause, *sizes = compare(path)
    groups[cause][name] = sizes
print("| Cause | Count | As installed | With rows added | Tables |\n|---|---|---|---|---|")
for cause, tables in groups.items():
    worst = " | ".join(f"{size:.0e}" for size in np.max(list(tables.values()), axis=0))
    print(f"| {cause} | {len(tables)} | {worst} | {', '.join(tables)} |".replace("nan", "-"))
