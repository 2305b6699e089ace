import os

import numpy as np
import pytest

import nsml
from nsml.io import samples as sample_files
from nsml.observations.binaries import chirp_mass_of

GENERATOR = np.random.default_rng(0)
MASS, RADIUS = GENERATOR.normal([1.4, 12.0], [0.1, 0.8], (2000, 2)).T
WEIGHT = GENERATOR.uniform(0.5, 1.5, 2000)
LIGHT, *TIDES = GENERATOR.normal([1.0, 400, 900], [0.02, 80, 150], (2000, 3)).T
HEADER = "name,mass,mass_error,radius,radius_error"
MERGERS = "name,mc,mc_err,q,q_err,lambda_tilde,lambda_tilde_err"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, *columns, header="", **options):
    np.savetxt(name, np.column_stack(columns), header=header, **options)
    return name


def assert_same(first, second):
    for ours, theirs in zip(first.density, second.density, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def catalog(text):
    with open("stars.csv", "w") as file:
        file.write(text)
    return nsml.read_catalog("stars.csv")


def test_every_layout_of_one_star_gives_the_same():
    equal = nsml.SampledStar("a", mass=MASS, radius=RADIUS)
    weighted = nsml.SampledStar("a", mass=MASS, radius=RADIUS, weights=WEIGHT)
    np.savez("a.npz", radius=RADIUS, mass=MASS, metadata=np.array({"a": 1}))
    np.save("a.npy", np.column_stack([RADIUS, MASS]))
    for path, expected in [
        ("a.npz", equal),
        ("a.npy", equal),
        (save("amsterdam.dat", MASS, RADIUS), equal),
        (save("maryland.txt", RADIUS, MASS, WEIGHT), weighted),
        (save("riley.txt", WEIGHT, 4e4 + RADIUS, MASS, RADIUS), weighted),
        (save("b.csv", 1e3 * RADIUS, WEIGHT, MASS, header="R [m];w;M", delimiter=";"), weighted),
        (save("c.txt", MASS, RADIUS, -np.log(WEIGHT), header="mass radius log_prior"), weighted),
    ]:
        assert_same(nsml.read_samples(path), expected)
    divided = nsml.SampledStar("a", mass=MASS, radius=RADIUS, weights=MASS)
    assert_same(nsml.read_samples("a.npz", prior="flat-inverse-compactness"), divided)


def test_a_prior_that_is_flat_in_chirp_mass_and_ratio_is_divided_out():
    tides = dict(zip(("lambda_1", "lambda_2"), TIDES, strict=True))
    chirp = chirp_mass_of(MASS, LIGHT)
    np.savez("masses.npz", mass_1=2 * MASS, mass_1_source=MASS, mass_2_source=LIGHT, **tides)
    step = 1e-6
    jacobian = np.linalg.det(
        np.transpose(
            [
                [(chirp_mass_of(a, b) - chirp) / step, (b / a - LIGHT / MASS) / step]
                for a, b in ((MASS + step, LIGHT), (MASS, LIGHT + step))
            ],
            (2, 0, 1),
        )
    )
    np.save("ratio.npy", np.column_stack([chirp, LIGHT / MASS, *TIDES, np.abs(jacobian)]))
    first, second = map(nsml.read_samples, ("masses.npz", "ratio.npy"))
    assert first.tidal_deformability == pytest.approx(second.tidal_deformability, rel=1e-3)
    assert first.mass_ratio == pytest.approx(second.mass_ratio, rel=1e-3)


def test_a_catalog_of_every_kind():
    os.mkdir("data")
    save("data/one star.txt", MASS, RADIUS)
    read = catalog(
        f"{HEADER},lambda,lambda_err,chirp_mass,chirp_mass_error,q,q_err,lambda_tilde,"
        "lambda_tilde_error,samples\n"
        "GW1,,,,,,,1.19,0.001,0.9,0.1,300,200,\n"
        "sampled,,,,,,,,,,,,,data\\one star.txt\n"
        "tidal,1.4,0.05,,,400,100\n"
        "plain,1.3,0.1,12,1\n"
    )
    assert read.all_names == ("tidal", "plain", "sampled", "GW1")
    assert read.intervals("tidal_deformability")[0].tolist() == [400, 100, 100]
    assert read.binaries[0].tidal_deformability == (300, 200, 200)
    assert read.summarised().intervals("radius")[2] == pytest.approx([12, 0.8, 0.8], abs=0.06)
    assert catalog("name,samples\nA,data/one star.txt\n").all_names == ("A",)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_no_pickle_is_loaded():
    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", mass=np.array([Trap()]), radius=RADIUS)
    np.savez("b.npz", mass=MASS, radius=RADIUS, metadata=np.array([Trap()]))
    for name in ("a.npy", "a.npz"):
        with pytest.raises(nsml.InputError, match="pickle"):
            nsml.read_samples(name)
    assert nsml.read_catalog("b.npz").all_names == ("b",)
    assert not os.path.exists("sprung")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"mass": RADIUS, "radius": MASS}, "swapped"),
        ({"mass": MASS, "radius": 1e3 * RADIUS}, "metres"),
        ({"mass": MASS, "size": RADIUS}, "none is known as a radius"),
        ({"radius": RADIUS}, "need a mass"),
        ({"mass": MASS[:50], "radius": RADIUS[:50]}, "50 effective samples"),
        ({"mass": MASS[:0], "radius": RADIUS[:0]}, "0 effective samples"),
        ({"mass": MASS, "radius": RADIUS[:50]}, "differ in length"),
        ({"mass": MASS, "radius": np.where(np.arange(2000) == 6, np.nan, RADIUS)}, "sample 7 "),
        ({"mass": MASS, "radius": RADIUS, "weight": -WEIGHT}, "weight is -"),
        ({"mass": MASS, "radius": 0 * RADIUS + 12}, "constant"),
        ({"mass": MASS, "radius": RADIUS, "log_prior": WEIGHT, "spin": MASS}, "other columns"),
        ({"m1": MASS, "m2": LIGHT, "l1": TIDES[0], "l2": TIDES[1], "z": WEIGHT}, "detector"),
    ],
)
def test_bad_samples_are_refused_with_their_line_and_cause(columns, cause):
    np.savez("a.npz", **columns)
    with pytest.raises(nsml.InputError, match=f"line 3.*{cause}"):
        catalog(f"{HEADER},samples\nA,1.4,0.1,12,1,\nB,,,,,a.npz\n")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,samples\nA,a.txt\nB,./a.txt", "listed twice: lines 2 and 3"),
        (f"{MERGERS}\nGW170817,1.2,0.01,1,0.1,300,99\nGW170817 high,1.2,0.01,1,0.1,9,99", "twice"),
        ("name,samples\nA,missing.npz", "line 2.*No such file"),
        ("name,samples\nA,b.txt", "fit no known layout"),
        ("name,samples,prior\nA,a.txt,gaussian", "no prior 'gaussian'"),
        ("name,mass,mass_error,lambda,lambda_error,samples\nA,1.4,0.1,300,9,a.txt", "have none"),
        ("name,mass,mass_error,lambda,lambda_error\nA,1.4,0.1,300,0", "line 2.*error is 0"),
        ("name,mass,mass_error,lambda\nA,1.4,0.1,300", "tidal_deformability_error is missing"),
        ("name,mass,mass_error,size,size_error\nA,1.4,0.1,12,1", "radius is missing"),
        (
            "name,mc,mc_err,q,q_err,lambda_tilde,lambda_tilde_err\nA,1.2,0.01,1.3,0.1,300,99",
            "lighter",
        ),
        ("name,mc,mc_err,q,q_err,lambda,lambda_err\nA,1.2,0.01,0.9,0.1,300,99", "lambda_tilde"),
    ],
)
def test_bad_rows(text, cause):
    save("a.txt", MASS, RADIUS)
    save("b.txt", MASS, MASS)
    with pytest.raises(nsml.InputError, match=cause):
        catalog(text)


def test_the_size_limit_counts_what_a_file_unpacks_to(monkeypatch):
    monkeypatch.setattr(sample_files, "MAX_SAMPLES_BYTES", 10**6)
    np.savez_compressed("a.npz", mass=np.ones(10**6))
    with pytest.raises(nsml.InputError, match="size limit"):
        nsml.read_samples("a.npz")
