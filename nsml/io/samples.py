"""Files of posterior samples, of one star or of a merger."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from nsml.errors import InputError
from nsml.io.curves import MASS_NAMES, RADIUS_NAMES, TIDAL_NAMES, unit_size
from nsml.io.delimited import MEGABYTE, naming, read_sheet
from nsml.io.files import PathLike
from nsml.io.headers import Label, column_named, find_labels, list_labels, parse_label, vocabulary
from nsml.io.unit_names import LENGTH_UNITS, MASS_UNITS
from nsml.observations.binaries import SampledBinary, chirp_mass_of, component_masses
from nsml.observations.sampled_star import QUANTITIES, SampledStar
from nsml.observations.samples import require_samples

MAX_SAMPLES_BYTES = 200 * MEGABYTE
NUMPY_SUFFIXES = (".npz", ".npy")

Columns = dict[str, np.ndarray]

_NAMES = vocabulary(
    mass=MASS_NAMES,
    radius=f"{RADIUS_NAMES} r_eq equatorial_radius",
    tidal_deformability=TIDAL_NAMES,
    weights="weight w wt",
    prior="prior_density",
    log_prior="ln_prior",
    redshift="z",
    luminosity_distance="luminosity_distance_mpc distance",
    mass_ratio="q",
    chirp_mass="mc m_chirp",
    chirp_mass_source="mc_source m_chirp_source",
    **{f"mass_{i}": f"m{i}" for i in (1, 2)},
    **{f"mass_{i}_source": f"m{i}_source m{i}_source_frame m{i}_src" for i in (1, 2)},
    **{f"tidal_deformability_{i}": f"lambda_{i} l{i}" for i in (1, 2)},
)
_TIDES = ("tidal_deformability_1", "tidal_deformability_2")

# The releases that have no header: those of NICER's two teams, and NEoST's of mergers.
_LAYOUTS = (
    ("mass", "radius"),
    ("radius", "mass"),
    ("mass", "radius", "weights"),
    ("radius", "mass", "weights"),
    ("weights", "misfit", "mass", "radius"),
    ("mass_1", "mass_2", *_TIDES),
    ("chirp_mass", "mass_ratio", *_TIDES),
    ("chirp_mass", "mass_ratio", *_TIDES, "weights"),
)
_TYPICAL = {
    **dict.fromkeys(("mass", "mass_1", "chirp_mass"), (0.3, 4.0)),
    "mass_2": (1.0, 4.0),
    "radius": (6.0, 25.0),
    "mass_ratio": (0.3, 1.0),
    **dict.fromkeys(_TIDES, (25.0, 1e5)),
}

# The density in mass and radius of a prior that is flat in mass and in something else.
PRIORS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "flat-compactness": lambda mass, radius: mass / radius**2,
    "flat-inverse-compactness": lambda mass, radius: 1 / mass,
}


def read_samples(
    path: PathLike, *, name: str | None = None, prior: str | None = None
) -> SampledStar | SampledBinary:
    """Read the posterior samples in a text, .npy or .npz file. docs/catalogs.md has the layouts.

    Args:
        name: Of the star or merger. By default it is the file's.
        prior: The analysis's, which is divided out: "flat" in the sampled quantities,
            "flat-compactness" or "flat-inverse-compactness". By default it is the file's column
            `prior` or `log_prior`, and without one, flat.
    """
    path = Path(path)
    name = path.stem if name is None else name
    with naming(path):
        labels, column = _numpy(path) if path.suffix.lower() in NUMPY_SUFFIXES else _text(path)
        if not any(label.text for label in labels):
            labels = _layout([column(index) for index in range(len(labels))])
        columns = {}
        for quantity in dict.fromkeys(label.quantity for label in labels if label.quantity):
            index = column_named(labels, quantity)
            assert index is not None
            units = {"mass": MASS_UNITS, "radius": LENGTH_UNITS}.get(quantity)
            columns[quantity] = column(index) / unit_size(labels[index], units)
        if len({values.shape for values in columns.values()}) > 1:
            raise InputError("The columns of samples differ in length.")

        has_others = any(label.quantity is None for label in labels if label.text != "metadata")
        density = _prior(columns, prior, has_others=has_others)
        if set(_TIDES) <= columns.keys():
            return _binary(name, columns, density)
        if "mass" not in columns:
            raise InputError(
                "Samples need a mass, or for a merger two masses and lambda_1 and lambda_2. The "
                f"file has {list_labels(labels)}."
            )
        measured = {key: columns[key] for key in QUANTITIES if key in columns}
        if len(measured) == 1 and has_others:
            raise InputError(
                f"Of {list_labels(labels)}, none is known as a radius or a tidal deformability. "
                "Name it radius or lambda; for a mass alone, remove the other columns."
            )
        return SampledStar(name, **measured, weights=columns.get("weights"), prior=density)


def _text(path: Path) -> tuple[list[Label], Callable[[int], np.ndarray]]:
    sheet = read_sheet(path, MAX_SAMPLES_BYTES)
    labels, rows = find_labels(sheet, _NAMES), np.arange(len(sheet.lines))
    kept = [
        index
        for index, label in enumerate(labels)
        if label.quantity or not (sheet.blank[index] or sheet.counts_rows(index))
    ]
    return [labels[index] for index in kept], lambda index: sheet.numbers(kept[index], rows)


def _numpy(path: Path) -> tuple[list[Label], Callable[[int], np.ndarray]]:
    """Only arrays with a known name are read, so a pickle beside them is never touched."""
    if not path.is_file():
        raise InputError("No such file.")
    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        if size > MAX_SAMPLES_BYTES:
            raise InputError(
                f"The file holds {size / MEGABYTE:.0f} MB, over the size limit of "
                f"{MAX_SAMPLES_BYTES / MEGABYTE:g} MB for samples."
            )
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            keys = list(stored) if isinstance(stored, Mapping) else stored.dtype.names
            if keys is None:
                table = np.asarray(stored, float).reshape(len(stored), -1)
                return [Label()] * table.shape[1], lambda index: table[:, index]
            labels = [parse_label(key, _NAMES) for key in keys]
            arrays = {
                index: np.asarray(stored[key], float)
                for index, key in enumerate(keys)
                if labels[index].quantity
            }
    except InputError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        cause = "it holds a pickle" if "pickle" in str(error) else error
        raise InputError(f"Cannot read numbers from this numpy file: {cause}.") from None
    return labels, arrays.__getitem__


def _layout(columns: list[np.ndarray]) -> list[Label]:
    medians = [np.median(values) if len(values) else np.nan for values in columns]

    def fits(layout: tuple[str, ...]) -> bool:
        ranges = (_TYPICAL.get(quantity, (-np.inf, np.inf)) for quantity in layout)
        return len(layout) == len(medians) and all(
            low <= median <= high for (low, high), median in zip(ranges, medians, strict=False)
        )

    layouts = list(filter(fits, _LAYOUTS))
    if len(layouts) != 1:
        typical = ", ".join(f"{median:.3g}" for median in medians[:8])
        raise InputError(
            f"The columns have no names, and their medians ({typical}) fit no known layout in "
            "solar masses and km. Give them a header, such as mass,radius,weight."
        )
    return [Label(quantity, quantity) for quantity in layouts[0]]


def _prior(columns: Columns, prior: str | None, *, has_others: bool) -> np.ndarray | None:
    if prior == "flat":
        return None
    if prior is not None:
        if prior not in PRIORS:
            raise InputError(f"There is no prior {prior!r}; choose from flat, {', '.join(PRIORS)}.")
        if not {"mass", "radius"} <= columns.keys():
            raise InputError(f"The prior {prior} is for samples of mass and radius.")
        return PRIORS[prior](columns["mass"], columns["radius"])
    if has_others and columns.keys() & {"prior", "log_prior"}:
        raise InputError(
            "The file's prior may include its other columns, and would then be wrong to divide "
            "out. Name the prior (such as flat), or remove the other columns."
        )
    if "log_prior" in columns:
        return np.exp(columns["log_prior"] - columns["log_prior"].max(initial=-np.inf))
    return columns.get("prior")


def _binary(name: str, columns: Columns, prior: np.ndarray | None) -> SampledBinary:
    frame = "_source" if columns.keys() & {"mass_1_source", "chirp_mass_source"} else ""
    if {f"mass_1{frame}", f"mass_2{frame}"} <= columns.keys():
        masses = np.stack([columns[f"mass_{i}{frame}"] for i in (1, 2)], axis=-1)
    elif {f"chirp_mass{frame}", "mass_ratio"} <= columns.keys():
        chirp, ratio = columns[f"chirp_mass{frame}"], columns["mass_ratio"]
        require_samples(name, "chirp mass", chirp, chirp > 0, "above zero")
        require_samples(name, "mass ratio", ratio, ratio > 0, "above zero")
        masses = component_masses(chirp, ratio)
        # The prior is one in the file's quantities; this makes it one in the two masses.
        jacobian = chirp_mass_of(*masses.T) / masses[:, 0] ** 2
        prior = jacobian if prior is None else prior * jacobian
    else:
        raise InputError(
            "A merger's samples need mass_1_source and mass_2_source, or chirp_mass_source and "
            "mass_ratio."
        )
    if not frame and columns.keys() & {"redshift", "luminosity_distance"}:
        raise InputError(
            "Beside a distance or a redshift, these masses may be those at the detector. Give "
            "mass_1_source and mass_2_source."
        )
    return SampledBinary(
        name,
        mass_1=masses[..., 0],
        mass_2=masses[..., 1],
        **{key: columns[key] for key in _TIDES},
        weights=columns.get("weights"),
        prior=prior,
    )
