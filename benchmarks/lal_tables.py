"""nsml against LALSimulation on every table that lalsuite installs: python -m benchmarks.lal_tables

Prints a Markdown table of the worst difference in M, R or Lambda at equal central pressure, over
the stable stars above one solar mass.
"""

import logging

import jax
import lalsimulation
import numpy as np

import nsml
from tests import lal_oracle
from tests.helpers import observables

logging.disable(logging.WARNING)
print("| Table | Rows | As installed | With rows added |\n|---|---|---|---|")
for name, path in lal_oracle.installed_tables().items():
    eos = nsml.load_eos(path)
    sequence = jax.device_get(nsml.solve_sequence(eos))
    chosen = np.flatnonzero(sequence.stable & (sequence.mass > 1))[::3]
    try:
        installed = lalsimulation.SimNeutronStarEOSFromFile(str(path))
    except RuntimeError:
        installed = None
    differences = []
    for table in (installed, lal_oracle.refined_table(*eos.rows_to_surface())):
        if table is None:
            differences.append("does not load")
            continue
        theirs = lal_oracle.stars(table, sequence.central_pressure[chosen], 1e-9)
        differences.append(f"{np.abs(observables(sequence)[chosen] / theirs - 1).max():.1e}")
    print(f"| {name} | {len(eos.pressure)} | {' | '.join(differences)} |", flush=True)
