"""Population files. docs/populations.md gives their layout."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import h5py
import jax
import numpy as np

from nsml.eos.tabulated import surface_notes
from nsml.errors import InputError
from nsml.io import hdf5
from nsml.io.files import PathLike
from nsml.io.sets import TableSet, read_set
from nsml.populations.imported import parts_from_curves, parts_from_tables
from nsml.populations.population import COLUMN_GROUPS, Population, join
from nsml.progress import Progress, silent
from nsml.structure.branches import Branches
from nsml.structure.sequence import StarSequence

_log = logging.getLogger(__name__)

_KIND, _FORMAT_VERSION = "population", 1
_STAR_UNITS = {
    "mass": "Msun",
    "radius": "km",
    "tidal_deformability": "1",
    "central_pressure": "MeV/fm^3",
    "central_energy_density": "MeV/fm^3",
    "central_baryon_density": "fm^-3",
    "acausal": "1",
    "branch": "1",
    "status": "1",
    "max_mass": "Msun",
    "max_mass_status": "1",
}
_EXTRA_UNITS = {"baryon_mass": "Msun", "moment_of_inertia": "Msun km^2", "has_hyperons": "1"}
_BRANCH_UNITS = {"min_mass": "Msun", "max_mass": "Msun", "start": "1", "end": "1"}
_EOS_PER_CHUNK = 1024
_MOST_NOTES_SHOWN = 10


def _datasets(population: Population) -> Iterator[tuple[str, np.ndarray, str]]:
    stars = jax.device_get(population.stars)
    for name, unit in (_STAR_UNITS | _EXTRA_UNITS | {"stable": "1"}).items():
        if getattr(stars, name) is not None:
            yield name, getattr(stars, name), unit
    for name, unit in _BRANCH_UNITS.items():
        yield f"branches/{name}", getattr(stars.branches, name), unit
    for group in COLUMN_GROUPS:
        for name, values in getattr(population, group).items():
            yield f"{group}/{name}", np.asarray(values), population.units.get(name, "")
    if population.names:
        yield "names", np.array(population.names, h5py.string_dtype()), ""


def save_population(
    path: PathLike, population: Population | Iterable[Population], *, overwrite: bool = False
) -> tuple[int, dict[str, int]]:
    """Write a population, or its parts as they come. Returns its size and its rejections."""
    parts = [population] if isinstance(population, Population) else population
    count, rejections = 0, Counter[str]()
    with hdf5.create(path, kind=_KIND, format_version=_FORMAT_VERSION, overwrite=overwrite) as file:
        file.create_group("parameters", track_order=True)
        for part in parts:
            for name, values, unit in _datasets(part):
                _append(file, name, values, unit)
            count += len(part)
            rejections.update(part.rejections)
        if count == 0:
            raise InputError(f"No EOS is left to write. Rejected: {dict(rejections)}.")
        file.attrs.update(
            family=part.family,
            seed=-1 if part.seed is None else part.seed,
            settings=json.dumps(part.settings),
            rejections=json.dumps(rejections),
            diagnostics=json.dumps(part.diagnostics),
        )
    return count, dict(rejections)


def _append(file: h5py.File, name: str, values: np.ndarray, unit: str) -> None:
    if name not in file:
        row = values.shape[1:]
        file.create_dataset(
            name,
            (0, *row),
            values.dtype,
            maxshape=(None, *row),
            chunks=(min(max(len(values), 16), _EOS_PER_CHUNK), *row),
            # Without a checksum, a damaged value would read as a plausible number.
            fletcher32=values.dtype.kind != "O",
        ).attrs["units"] = unit
    dataset = file[name]
    start = len(dataset)
    dataset.resize(start + len(values), axis=0)
    dataset[start:] = values


def load_population(path: PathLike) -> Population:
    with hdf5.read(path, kind=_KIND, format_version=_FORMAT_VERSION) as file:
        columns: dict[str, Any] = {name: file[name][()] for name in _STAR_UNITS}
        columns |= {name: file[name][()] if name in file else None for name in _EXTRA_UNITS}
        stars = StarSequence(
            **columns,
            branches=Branches(**{name: file["branches"][name][()] for name in _BRANCH_UNITS}),
        )
        groups, seed = {g: file.get(g, {}) for g in COLUMN_GROUPS}, int(file.attrs["seed"])
        arrays: dict[str, Any] = {
            group: {name: dataset[()] for name, dataset in datasets.items()}
            for group, datasets in groups.items()
        }
        return Population(
            jax.device_put(stars),
            file.attrs["family"],
            **arrays,
            units={name: own[name].attrs["units"] for own in groups.values() for name in own},
            names=tuple(file["names"].asstr()) if "names" in file else (),
            seed=None if seed < 0 else seed,
            settings=json.loads(file.attrs["settings"]),
            rejections=json.loads(file.attrs["rejections"]),
            diagnostics=json.loads(file.attrs.get("diagnostics", "{}")),
        )


def import_population(
    path: PathLike,
    *,
    columns: str | None = None,
    units: str | None = None,
    crust: bool | None = None,
    progress: Progress = silent,
) -> Population:
    """A population from a folder, or one long file, of EOS tables or of ready curves.

    Members that cannot be read or solved are logged, and counted in `rejections`.
    """
    members = read_set(
        path, columns=columns, units=units, progress=lambda *state: progress("Reading", *state)
    )
    notes = {name: list(member.notes) for name, member in members.items()}
    if isinstance(members, TableSet):
        for name, rows in members.items():
            notes[name] += surface_notes(rows, crust)
        parts = parts_from_tables(members, crust=crust, progress=progress)
    else:
        curves = {
            name: np.array(
                np.broadcast_arrays(
                    curve.mass,
                    curve.radius,
                    curve.tidal_deformability,
                    np.nan if curve.central_pressure is None else curve.central_pressure,
                )
            )
            for name, curve in members.items()
        }
        parts = parts_from_curves(curves, progress=progress)
    _report(notes, members.failures)
    population = join(parts)
    if members.failures:
        population.rejections["unreadable"] = len(members.failures)
    return population


def _report(notes: dict[str, list[str]], failures: dict[str, str]) -> None:
    """Each distinct note once, as a set of thousands tends to share them; and every failure."""
    owners: dict[str, list[str]] = {}
    for name, own in notes.items():
        for note in own:
            owners.setdefault(note, []).append(name)
    for note, (first, *others) in list(owners.items())[:_MOST_NOTES_SHOWN]:
        _log.warning("%s%s: %s", first, f" and {len(others)} more" if others else "", note)
    if len(owners) > _MOST_NOTES_SHOWN:
        _log.warning("%d more such notes are not shown.", len(owners) - _MOST_NOTES_SHOWN)
    for name, reason in failures.items():
        _log.warning("Left out %s: %s", name, reason)
