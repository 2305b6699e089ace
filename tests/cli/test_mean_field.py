import csv
import json

import numpy as np
import pytest
from typer.testing import CliRunner

import nsml
from nsml.cli import app
from nsml.plotting.stars import plot_eos

FSU2H = ("FSU2H", "--hyperons", "lambda-xi")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_solve_says_which_stars_hold_hyperons():
    masses = ("--mass", 1.2, "--mass", 1.9)
    stars = json.loads(run("solve", *FSU2H, *masses, "--json"))["stars"]
    assert [star["has_hyperons"] for star in stars] == [False, True]
    header, _, light, heavy = run("solve", *FSU2H, *masses).strip().splitlines()[-4:]
    assert [line.split()[-1] for line in (header, light, heavy)] == ["Hyperons", "False", "True"]


def test_plot_shows_the_composition():
    model = nsml.load_eos("FSU2H", hyperons="lambda-xi")
    lines = plot_eos(model, nsml.solve_sequence(model)).axes[3].lines
    curves = {line.get_label(): line.get_xydata().T for line in lines}
    assert len(curves) == 6
    density, fraction = curves[r"$\Lambda$"]
    assert density[fraction > 0][0] == pytest.approx(0.334, abs=0.004)


def test_exported_table_holds_the_matter(tmp_path):
    run("export", *FSU2H, "-o", tmp_path / "eos.csv")
    with open(tmp_path / "eos.csv") as file:
        header, *rows = csv.reader(file)
    table = {
        name.split()[0]: column
        for name, column in zip(header, np.array(rows, float).T, strict=True)
    }
    matter = nsml.beta_equilibrium(nsml.load_eos("FSU2H", hyperons="lambda-xi")).rows
    found = np.interp(matter.density[20:55], table["baryon_density"], table["pressure"])
    np.testing.assert_allclose(found, matter.pressure[20:55], rtol=1e-3)


def test_list_names_the_sets_and_families():
    assert {"FSU2H", "DD-ME2", "nl-hyperons", "ddb"} <= set(run("list").split())


def test_generate_takes_a_settings_file(tmp_path):
    (tmp_path / "settings.toml").write_text("min_max_mass = 0\npriors.omega_rho = [0.02, 0.04]")
    run("generate", "nl", "-n", 40, "--settings", tmp_path / "settings.toml", "-o", tmp_path / "a")
    population = nsml.load_population(tmp_path / "a")
    assert len(population) == 40
    assert np.abs(population.parameters["omega_rho"] - 0.03).max() < 0.01
    assert population.stars.max_mass.min() < 2
    assert population.diagnostics["converged"]


def test_calibration_options_are_refused_for_other_families(tmp_path):
    with pytest.raises(nsml.InputError, match="nl-hyperons"):
        run("generate", "polytrope", "-n", 5, "--fresh", "-o", tmp_path / "a.h5")
