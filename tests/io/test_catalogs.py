import numpy as np
import pytest
from numpy.testing import assert_allclose

from nsml.errors import InputError
from nsml.io.catalogs import read_catalog
from tests.io.eos_files import write

HEADER = "name,mass,mass_error,radius,radius_error"
CLEAN = f"""{HEADER}
PSR J1614-2230,1.908,0.016,,
4U 1702-429,1.9,0.3,12.4,0.4
0437,1.418,0.037,11.36,0.8
"""


@pytest.fixture
def read(tmp_path):
    return lambda text: read_catalog(write(tmp_path / "stars.csv", text))


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "short rows": CLEAN.replace(",,", ""),
    "markers": CLEAN.replace(",,", ",NA,-"),
    "row of units": CLEAN.replace(HEADER, HEADER + "\n,Msun,Msun,km,km"),
    "row of dashes": CLEAN.replace(HEADER, HEADER + "\n,-,-,-,-"),
    "title": "Stars, 2025\n\n" + CLEAN,
    "symbols": CLEAN.replace(HEADER, "Star,M [Msun],sigma_M,R (km),dR"),
    "metres": CLEAN.replace("radius,", "radius [m],")
    .replace("12.4", "12400")
    .replace("11.36", "11360"),
    "unused columns": CLEAN.replace(HEADER, HEADER + ",tidal_deformability,samples,source").replace(
        "0.4\n", '0.4,,,"Nattila, 2017\nX-ray bursts"\n'
    ),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_catalogs_as_people_save_them(read, name):
    catalog = read(SAVED_AS[name])
    assert catalog.names == ("PSR J1614-2230", "4U 1702-429", "0437")
    assert_allclose(catalog.mass, [1.908, 1.9, 1.418])
    assert_allclose(catalog.mass_error_below, [0.016, 0.3, 0.037])
    assert_allclose(catalog.radius, [np.nan, 12.4, 11.36])
    assert_allclose(catalog.radius_error_above, [np.nan, 0.4, 0.8])
    assert_allclose(catalog.correlation, 0)


@pytest.mark.parametrize(
    "sides",
    ["radius_error_above,radius_error_below", "radius_plus,radius_minus", "R_err+,R_err-"],
)
def test_each_row_may_have_one_error_or_two(read, sides):
    catalog = read(f"{HEADER},{sides},corr\na,1.4,0.1,12,,1.3,0.9,0.3\nb,2,0.1,11,0.5,,,\n")
    assert_allclose(catalog.radius_error_below, [0.9, 0.5])
    assert_allclose(catalog.radius_error_above, [1.3, 0.5])
    assert_allclose(catalog.correlation, [0.3, 0])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,mass,mass_error,radius\na,1.4,0.1,12", "column radius_error is missing"),
        (f"{HEADER},mass_minus\na,1.4,,12,1,0.1", "column mass_error_above is missing"),
        ("a,1.4,0.1,12,1", "no header"),
        (f"{HEADER}\n\na,12,1,1.4,0.1", r"line 3 \(a\).* swapped"),
        (f"{HEADER}\na,1.4,0.1,12000,900", "line 2 .* metres"),
        (f"{HEADER}\na,1.4,-0.1,12,1", "line 2 .* mass error is -0.1"),
        (f"{HEADER}\na,1.4,0.1,12,", "line 2 .* radius error is missing"),
        (f"{HEADER}\na,1.4,0.1,,1", "line 2, there is a radius error but no radius"),
        (f"{HEADER}\na,1.4,,,\nb,1.4,0.1,12,1", "line 2 .* mass error is missing"),
        (f"{HEADER}\na,1.4+-0.1,,12+-1,\nb,1.4,0.1,12,1", "line 2, .* is not a number"),
        (f"{HEADER}\nJ0030,1.4,0.1,12,1\nPSR J0030+0451,1.4,0.1,13,1", "twice.* line 2 .* line 3"),
        (f"{HEADER},correlation\na,1.4,0.1,12,1,-1", "line 2 .* correlation is -1"),
        (f"{HEADER},corelation\na,1.4,0.1,12,1,0.5", "Is it correlation"),
        (f"{HEADER},M\na,1.4,0.1,12,1,1.5", "both name the mass"),
        (f"{HEADER}\na,1,4,0,1,12,1", "no header|has 7 columns"),
        (f"{HEADER}\na,1.418,0.125,12,1".replace(",", ";").replace(".418", ",418"), "ambiguous"),
    ],
)
def test_refusals_name_the_line_and_the_cause(read, text, cause):
    with pytest.raises(InputError, match=f"stars.csv: .*({cause})"):
        read(text)
