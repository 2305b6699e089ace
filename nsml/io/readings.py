"""Which columns of a table hold pressure and density, and in which units.

Every reading that the header and the options allow is tried against the bounds in `matter`. This
covers the LALSuite, RNS, LORENE and Ozel-Freire layouts with no rule for any one of them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from nsml.eos.rows import MIN_ROWS, Floats, Rows, clean_rows
from nsml.errors import InputError
from nsml.io import matter
from nsml.io.delimited import Sheet
from nsml.io.headers import MODEL_NAMES, Label, columns_named, list_labels, parse_label, vocabulary
from nsml.io.unit_names import BARYON_UNITS, ENERGY_UNITS, SYSTEMS, is_unit, units_meant

TABLE_NAMES = vocabulary(
    pressure="p pres press pr pressurec2 pc2 p_tot total_pressure",
    energy_density="e eps epsilon varepsilon energy ener en ed eden edens e_density e_tot "
    "energy_densityc2 ec2 epsc2 total_energy_density mass_energy_density",
    baryon_density="n nb n_baryon nbar rho_b number_density baryon_number_density "
    "baryonic_density rest_mass_density baryon_mass_density",
    # Authors use these for the energy density and for the baryon density alike.
    density="rho dens mass_density",
    model=MODEL_NAMES,
)

_UNITS = {
    "pressure": ENERGY_UNITS,
    "energy_density": ENERGY_UNITS,
    "baryon_density": BARYON_UNITS,
    "density": BARYON_UNITS,
}
# (pressure, energy density)
_USUAL_PAIRS = [(unit, unit) for unit in ENERGY_UNITS] + [("dyn/cm^2", "g/cm^3"), ("Pa", "kg/m^3")]
_USUAL_BARYON_UNITS = ("fm^-3", "cm^-3", "m^-3", "g/cm^3")
_TRIAL_ROWS = 300
_MAX_UNNAMED_COLUMNS = 20
_MIN_RISING_FRACTION = 0.7


@dataclass(frozen=True)
class Column:
    index: int
    unit: str


@dataclass(frozen=True)
class Reading:
    """One way to take a table's columns."""

    pressure: Column
    energy_density: Column
    baryon_density: Column | None = None
    notes: tuple[str, ...] = ()

    def columns(self) -> dict[str, Column]:
        found = {"pressure": self.pressure, "energy_density": self.energy_density}
        return found | ({"baryon_density": self.baryon_density} if self.baryon_density else {})

    def describe(self) -> str:
        return ", ".join(
            f"column {column.index + 1} as {quantity.replace('_', ' ')} in {column.unit}"
            for quantity, column in sorted(self.columns().items(), key=lambda item: item[1].index)
        )

    def rows(self, sheet: Sheet, rows: NDArray[np.int64]) -> Rows:
        """These rows of the sheet, converted and cleaned."""
        values = [
            sheet.numbers(column.index, rows) / _UNITS[quantity][column.unit]
            for quantity, column in self.columns().items()
        ]
        table = clean_rows(*values, line_numbers=sheet.line_numbers[rows])
        return replace(table, notes=self.notes + table.notes)


def apply_units(labels: list[Label], units: str | None) -> tuple[list[Label], str | None]:
    """Put the units that `--units` gives on the labels; return apart one given for the whole table.

    The option is one unit or system, `quantity=unit,...`, or one unit for each column.
    """
    if units is None:
        return labels, None
    items = [item.strip() for item in units.split(",")]
    if "=" in units:
        labels = list(labels)
        for item in items:
            name, _, unit = item.partition("=")
            quantity = parse_label(name, TABLE_NAMES).quantity
            if quantity not in _UNITS:
                raise InputError(f"--units has {item!r}; write for example p=dyn/cm^2,e=g/cm^3.")
            columns = columns_named(labels, quantity) or columns_named(labels, "density")
            if not columns:
                raise InputError(
                    f"--units has {item!r}, but no column has that name; add --columns."
                )
            for column in columns:
                labels[column] = replace(labels[column], unit=unit)
        return labels, None
    if len(items) == 1:
        if not units_meant(units, ENERGY_UNITS):
            raise InputError(f"--units {units} is not known. {_known_units(ENERGY_UNITS)}")
        return labels, units
    if len(items) > len(labels):
        raise InputError(f"--units has {len(items)} units, but the file {len(labels)} columns.")
    given = [replace(label, unit=unit) for label, unit in zip(labels, items, strict=False)]
    return given + labels[len(given) :], None


def choose_reading(
    sheet: Sheet, rows: NDArray[np.int64], labels: list[Label], units: str | None
) -> Reading:
    """The only physically possible reading of these rows, or a refusal that says what to give."""
    labels, table_unit = apply_units(labels, units)
    if len(rows) < MIN_ROWS:
        raise InputError(f"Too few rows: the table has {len(rows)}, and needs at least {MIN_ROWS}.")
    spread = np.unique(np.linspace(0, len(rows) - 1, _TRIAL_ROWS).astype(int))
    trial = _Trial(sheet, sheet.values[:, rows[spread]], labels, table_unit)
    tried = list(trial.readings())
    possible = [reading for reading, fault in tried if fault is None]
    # A third column that fits as the baryon density is no accident.
    possible = trial.distinct([r for r in possible if r.baryon_density] or possible)
    if len(possible) > 1:
        choices = "".join(f"\n  {r.describe()}: {_options(r, sheet, labels)}" for r in possible[:6])
        raise InputError(
            f"The table has {len(possible)} physically possible readings. Name the columns and "
            f"their units in a header, or choose one:{choices}"
        )
    if not possible:
        raise InputError(trial.why_none(tried, rows))
    (reading,) = possible
    stated = all(
        labels[column.index].quantity == quantity
        and units_meant(labels[column.index].unit or "", _UNITS[quantity]) == [column.unit]
        for quantity, column in reading.columns().items()
    )
    return reading if stated else replace(reading, notes=(f"Read {reading.describe()}.",))


def _known_units(among: dict[str, float]) -> str:
    return f"Known units: {', '.join(among)}. Known systems: {', '.join(SYSTEMS)}."


def _options(reading: Reading, sheet: Sheet, labels: list[Label]) -> str:
    symbols = {"pressure": "p", "energy_density": "e", "baryon_density": "n"}
    columns = reading.columns()
    names = dict.fromkeys(columns_named(labels, "model"), "model")
    names |= {column.index: symbols[quantity] for quantity, column in columns.items()}
    listed = (c for c in range(max(names) + 1) if labels[c].text or not sheet.blank[c])
    units = ",".join(f"{symbols[quantity]}={column.unit}" for quantity, column in columns.items())
    return f"--columns {','.join(names.get(c, '_') for c in listed)} --units '{units}'"


class _Trial:
    """Some rows of a table, shape (column, row), on which readings are tried."""

    def __init__(
        self, sheet: Sheet, values: Floats, labels: list[Label], table_unit: str | None
    ) -> None:
        self.sheet, self.values, self.labels, self.table_unit = sheet, values, labels, table_unit
        self.named = bool(columns_named(labels, *_UNITS))
        if self.named:
            self.pressures = columns_named(labels, "pressure")
            self.energies = columns_named(labels, "energy_density") or [
                column
                for column in columns_named(labels, "density")
                if units_meant(labels[column].unit or "MeV/fm^3", ENERGY_UNITS)
            ]
            self.densities = [
                column
                for column in columns_named(labels, "baryon_density", "density")
                if np.isfinite(values[column]).any()
            ]
            for quantity, columns in (
                ("pressure", self.pressures),
                ("energy_density", self.energies),
            ):
                if not columns:
                    raise InputError(
                        f"No column is named {quantity} among {list_labels(labels)}. Rename one, "
                        "or give the columns in order, as in --columns n,e,p."
                    )
        else:
            self.pressures = self.energies = self.densities = [
                column
                for column in range(min(len(values), _MAX_UNNAMED_COLUMNS))
                if labels[column].quantity is None and not sheet.counts_rows(column)
            ]

    def readings(self) -> Iterator[tuple[Reading, str | None]]:
        """Each reading, with what makes it impossible."""
        for p, e in product(self.pressures, self.energies):
            values = self._positive_rows(p, e)
            if p == e or values.shape[1] < MIN_ROWS - 1:
                continue
            if not self.named and np.mean(np.diff(values[p]) >= 0) < _MIN_RISING_FRACTION:
                continue
            for p_unit, e_unit in self._unit_pairs(p, e):
                reading = Reading(Column(p, p_unit), Column(e, e_unit))
                pressure, energy = (
                    values[p] / ENERGY_UNITS[p_unit],
                    values[e] / ENERGY_UNITS[e_unit],
                )
                if fault := matter.why_impossible(pressure, energy):
                    yield reading, fault
                else:
                    yield self._with_baryon_density(reading, values, pressure, energy)

    def distinct(self, readings: list[Reading]) -> list[Reading]:
        """Readings that differ in their values: a file may give one quantity in two units."""
        kept: list[tuple[Reading, Floats]] = []
        for reading in readings:
            columns = (reading.pressure, reading.energy_density)
            values = np.array([self.values[c.index] / ENERGY_UNITS[c.unit] for c in columns])
            if not any(np.allclose(values, v, rtol=1e-3, atol=0, equal_nan=True) for _, v in kept):
                kept.append((reading, values))
        return [reading for reading, _ in kept]

    def why_none(self, tried: list[tuple[Reading, str | None]], rows: NDArray[np.int64]) -> str:
        """Why no reading is possible. A fault in the rows themselves is raised first."""
        if not self.named:
            for column in self.pressures:
                if np.isfinite(self.values[column]).any():
                    self.sheet.numbers(column, rows)
            return (
                "No two columns are the pressure and energy density of neutron-star matter in "
                f"{self.table_unit or 'any known units'}. Name them with --columns and --units to "
                "see what is wrong."
            )
        p, e = self.pressures[0], self.energies[0]
        p_unit, e_unit = self._unit_pairs(p, e)[0]
        Reading(Column(p, p_unit), Column(e, e_unit)).rows(self.sheet, rows)
        if not tried:
            return "Too few rows have a positive pressure and energy density."
        # A reading that failed only on its baryon density is the nearest miss.
        reading, fault = max(tried, key=lambda item: item[0].baryon_density is not None)
        others = " No other units fit either." if len(tried) > 1 else ""
        return (
            f"With {reading.describe()}, {fault}. That is not neutron-star matter.{others} Check "
            "the header, or correct it with --columns and --units."
        )

    def _positive_rows(self, p: int, e: int) -> Floats:
        pair = self.values[[p, e]]
        values = self.values[:, ((pair > 0) & (pair < np.inf)).all(axis=0)]
        return values[:, np.argsort(values[e], kind="stable")]

    def _stated_units(self, column: int, among: dict[str, float]) -> list[str] | None:
        label = self.labels[column]
        if label.unit is None:
            return None
        units = units_meant(label.unit, among)
        if not units and self.named:
            fault = "does not suit it" if is_unit(label.unit) else "is not known"
            raise InputError(
                f"The unit {label.unit!r} of column {column + 1} ({label.text!r}) {fault}. "
                f"{_known_units(among)}"
            )
        return units

    def _unit_pairs(self, p: int, e: int) -> list[tuple[str, str]]:
        def allowed(column: int) -> list[str]:
            if self.table_unit:
                return units_meant(self.table_unit, ENERGY_UNITS)
            stated = self._stated_units(column, ENERGY_UNITS)
            return list(ENERGY_UNITS) if stated is None else stated

        pairs = list(product(allowed(p), allowed(e)))
        return [pair for pair in _USUAL_PAIRS if pair in pairs] or pairs

    def _with_baryon_density(
        self, reading: Reading, values: Floats, pressure: Floats, energy: Floats
    ) -> tuple[Reading, str | None]:
        """Add the column that fits as baryon density. One that is named so has to fit."""
        miss: tuple[Reading, str | None] = (reading, None)
        for n in self.densities:
            usable = (values[n] > 0) & (values[n] < np.inf)
            if n in (reading.pressure.index, reading.energy_density.index) or usable.sum() < 3:
                continue
            usual = [*_USUAL_BARYON_UNITS, reading.energy_density.unit]
            for unit in self._stated_units(n, BARYON_UNITS) or usual:
                density = values[n, usable] / BARYON_UNITS[unit]
                candidate = replace(reading, baryon_density=Column(n, unit))
                fault = matter.why_not_baryon_density(density, energy[usable])
                if fault is None and (
                    self.labels[reading.energy_density.index].quantity == "energy_density"
                    or matter.obeys_first_law(density, pressure[usable], energy[usable])
                ):
                    return candidate, None
                if fault and self.named and miss[1] is None:
                    miss = (candidate, fault)
        return miss
