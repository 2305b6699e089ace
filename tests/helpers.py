"""EOS and comparisons that many tests share."""

from contextlib import contextmanager

import jax
import numpy as np
import pytest

import nsml
from tests import reference

SLY = (34.384, 3.005, 2.988, 2.851)
MS1 = (34.858, 3.224, 3.033, 1.325)
JUMP, TWINS = (60, 250, 0.9), (40, 330, 0.99)


def observables(star):
    """Mass, radius and Lambda along the last axis, of nsml's stars or the reference's."""
    return np.stack([star.mass, star.radius, star.tidal_deformability], axis=-1)


def both(read, transition=None):
    """A Read polytrope, perhaps with a transition, for nsml and for the reference solver."""
    eos, pieces = nsml.ReadPolytrope(*read), reference.read_polytrope(*read)
    if transition is None:
        return eos, pieces
    return nsml.MaxwellHybrid(eos, *transition), reference.with_transition(pieces, *transition)


def random_read(generator, count):
    return generator.uniform((33.9, 2.1, 1.2, 1.2), (34.9, 4.5, 4.5, 4.5), (count, 4))


def random_transitions(generator, count):
    transitions = generator.uniform((np.log(5), 0, 0.3), (np.log(300), 700, 1), (count, 3))
    transitions[:, 0] = np.exp(transitions[:, 0])
    return transitions


def errors(sequence, pieces, stars, rtol=1e-9):
    """The worst relative error of each of these stars against the reference solver."""
    pressures = np.asarray(sequence.central_pressure)[stars]
    expected = [observables(reference.solve(pieces, pressure, rtol)) for pressure in pressures]
    return np.abs(observables(sequence)[stars] / expected - 1).max(axis=-1)


def assert_accurate(sequence, pieces, every=5, offset=0, tolerance=1e-4):
    """Stable stars are within the tolerance above one solar mass, and 1e-3 below."""
    stars = np.flatnonzero(sequence.stable)[offset % every :: every]
    assert len(stars) > 0
    allowed = np.where(np.asarray(sequence.mass)[stars] > 1, tolerance, 1e-3)
    np.testing.assert_array_less(errors(sequence, pieces, stars), allowed)


def table_of(pieces, rows=600, nudge=0.0):
    """Pressures and energy densities, with two rows on each jump."""
    pressure = np.geomspace(1e-12, 1e4, rows)
    table = [(p, reference.energy_density(pieces, p)) for p in pressure]
    for piece in pieces[1:]:
        below = reference.energy_density(pieces, piece.start)
        if piece.matter(piece.start)[0] > below * (1 + 1e-6):
            top = piece.start * (1 + nudge)
            table += [(piece.start, below), (top, piece.matter(top)[0])]
    return np.transpose(sorted(table))


@contextmanager
def count_traces():
    """A list that gains an entry whenever JAX traces a function or compiles one."""
    events = []

    def record(event, _seconds, **_):
        if event.endswith(("jaxpr_trace_duration", "backend_compile_duration")):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(record)


def approx(expected, rel=None, abs=None):
    """`pytest.approx`, which does not take JAX arrays."""
    return pytest.approx(np.asarray(expected).tolist(), rel, abs)
