"""CompOSE folders of cold matter in beta equilibrium."""

from pathlib import Path

import numpy as np

from nsml.eos.rows import Floats, Rows, clean_rows
from nsml.errors import InputError
from nsml.io.delimited import naming, read_lines, to_numbers

# General-purpose downloads carry their cold neutron-star table under the suffix .ns.
_SUFFIXES = (".ns", "")
_THERMO_COLUMNS = 10  # three indices, then Q1 to Q7; optional quantities follow
_MAX_COLD_ENTROPY = 1e-3  # per baryon
_COLD_ADVICE = "nsml needs a table of cold neutron-star matter, at T = 0 and in beta equilibrium."


def compose_folder(path: Path) -> Path | None:
    """The CompOSE folder that `path` is, or whose grid or thermodynamic table it names."""
    if path.is_dir():
        return path if any((path / f"eos.thermo{s}").exists() for s in _SUFFIXES) else None
    is_part = path.name.removesuffix(".ns") in ("eos.thermo", "eos.nb")
    return path.parent if is_part and path.exists() else None


def read_compose(folder: Path, max_bytes: int) -> Rows:
    """The rows of a CompOSE folder: P = Q1 n and e = (1 + Q7) n m_n."""
    suffix = next((s for s in _SUFFIXES if (folder / f"eos.thermo{s}").exists()), "")
    # The small grids come first, so that a huge hot table is refused for its real cause.
    temperature, charge_fraction = (
        _read_grid(path, max_bytes)[1] if path.exists() else None
        for path in (folder / f"eos.t{suffix}", folder / f"eos.yq{suffix}")
    )
    if temperature is not None and temperature.min() > 0:
        raise InputError(
            f"The table is for finite temperature only, from {temperature.min():g} MeV. "
            + _COLD_ADVICE
        )
    if charge_fraction is not None:
        _require_one_charge_fraction(charge_fraction)
    first_index, grid = _read_grid(folder / f"eos.nb{suffix}", max_bytes)
    with naming(f"eos.thermo{suffix}"):
        neutron_mass, has_leptons, table, line_numbers = _read_thermo(
            folder / f"eos.thermo{suffix}", max_bytes
        )
        coldest = table[0] == table[0].min()
        table, line_numbers = table[:, coldest], line_numbers[coldest]
        _, index, charge_index, q1, entropy, _, _, lepton_potential, _, q7 = table
        _require_one_charge_fraction(np.unique(charge_index))
        if temperature is None and np.median(entropy) > _MAX_COLD_ENTROPY:
            raise InputError(
                f"The table is for finite temperature only: its entropy per baryon is about "
                f"{np.median(entropy):.3g}. {_COLD_ADVICE}"
            )
        balanced = has_leptons and not lepton_potential.any()
        if charge_fraction is not None and charge_fraction[0] != 0 and not balanced:
            raise InputError(
                f"The table is at the fixed charge fraction {charge_fraction[0]:g}. {_COLD_ADVICE}"
            )
        position = index.astype(int) - first_index
        if (outside := (position < 0) | (position >= len(grid))).any():
            raise InputError(
                f"Line {line_numbers[outside][0]} has the density index {index[outside][0]:g}, "
                f"which eos.nb{suffix} does not list."
            )
        density = grid[position]
        rows = clean_rows(
            q1 * density, (1 + q7) * density * neutron_mass, density, line_numbers=line_numbers
        )
    notes = [f"Read the cold table eos.thermo{suffix}."] if suffix else []
    if not coldest.all():
        notes.append("Kept the rows at zero temperature.")
    if not has_leptons:
        notes.append("The table says that it has no leptons.")
    return Rows(rows.pressure, rows.energy_density, rows.baryon_density, (*notes, *rows.notes))


def _require_one_charge_fraction(values: Floats) -> None:
    if len(values) > 1:
        raise InputError(f"The table is a grid over {len(values)} charge fractions. {_COLD_ADVICE}")


def _read_grid(path: Path, max_bytes: int) -> tuple[int, Floats]:
    """The first index and the values of a file that holds two indices and then the grid."""
    with naming(path.name):
        numbers = to_numbers(" ".join(read_lines(path, max_bytes)).split())
        if len(numbers) < 3 or not np.isfinite(numbers).all():
            raise InputError("Expected the first index, the last index, then only numbers.")
        first, last, values = int(numbers[0]), int(numbers[1]), numbers[2:]
        if len(values) != last - first + 1:
            raise InputError(
                f"It announces indices {first} to {last}, but has {len(values)} values."
            )
        return first, values


def _read_thermo(path: Path, max_bytes: int) -> tuple[float, bool, Floats, np.ndarray]:
    """Neutron mass (MeV), whether there are leptons, values of shape (10, row), line numbers."""
    lines = {
        number: cells
        for number, line in enumerate(read_lines(path, max_bytes), start=1)
        if (cells := line.split(maxsplit=_THERMO_COLUMNS)[:_THERMO_COLUMNS])
    }
    head = to_numbers(lines.pop(min(lines, default=0), []))
    if len(head) != 3 or not 900 < head[0] < 1000 or not lines:
        raise InputError(
            "Expected a line with the neutron and proton masses in MeV and a flag, then the rows."
        )
    padded = [
        cell for cells in lines.values() for cell in cells + [""] * (_THERMO_COLUMNS - len(cells))
    ]
    table = to_numbers(padded).reshape(-1, _THERMO_COLUMNS).T
    line_numbers = np.array(list(lines))
    if (faulty := ~np.isfinite(table).all(axis=0)).any():
        raise InputError(
            f"Line {line_numbers[faulty][0]} does not start with three indices and seven finite "
            "numbers."
        )
    return float(head[0]), bool(head[2] == 1), table, line_numbers
