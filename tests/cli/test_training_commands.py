import json

import pytest
from typer.testing import CliRunner

import nsml
from nsml.cli import app


def run(line):
    return CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, seed in (("one", 0), ("two", 1)):
            nsml.save_population(
                f"{name}.h5", nsml.generate_population("polytrope", 100, seed=seed)
            )
            run(f"mock {name}.h5 --stars 5 --seed {seed} -o {name}-mocks.h5")
        yield folder


def test_a_flow_finds_a_stiff_eos(folder):
    assert "2000 catalogs" in run("mock MS1 --stars 5 --per-eos 2000 -o stiff.h5")
    run("train one-mocks.h5 --epochs 3 --hidden 4 -o flow.h5")
    scores = json.loads(run("evaluate flow.h5 two-mocks.h5 stiff.h5 --json"))
    assert scores["false_alarm_rate"] < 0.05
    assert scores["efficiency"][0] > 0.9
    assert "stiff.h5" in run("evaluate flow.h5 two-mocks.h5 stiff.h5")


def test_a_classifier_of_one_family_against_itself_is_at_chance(folder):
    run("train one-mocks.h5 two-mocks.h5 --epochs 3 --hidden 4 -o classifier.h5")
    scores = json.loads(run("evaluate classifier.h5 one-mocks.h5 one-mocks.h5 --json"))
    assert scores["accuracy"] == 0.5
    assert "Called 1" in run("evaluate classifier.h5 one-mocks.h5 two-mocks.h5")


def test_classes_with_their_own_tidal_noise_are_refused(folder):
    for name in ("one", "two"):
        run(f"mock {name}.h5 --stars 5 --tidal-error 1 -o {name}-tidal.h5")
    with pytest.raises(nsml.InputError, match="differ in their tidal errors"):
        run("train one-tidal.h5 two-tidal.h5 -o never.h5")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train one-mocks.h5 two-mocks.h5 --hidden 4 --learning-rate 1e30 -o never.h5", "diverged"),
        ("train one.h5 -o never.h5", "not an nsml mocks file"),
        ("train one-mocks.h5 --hidden wide -o never.h5", "widths"),
        ("train one-mocks.h5 -o one.h5", "already exists"),
        ("mock one.h5 --no-radii -o never.h5", "radii, tidal"),
        ("mock one.h5 --radius-error -1 -o never.h5", "not negative"),
        ("reproduce hyperons --model R3", "choose from R0"),
        ("reproduce phase-transitions --full --epochs 3", "not both"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(folder, line, cause):
    before = set(folder.iterdir())
    with pytest.raises(nsml.InputError, match=cause):
        run(line)
    assert set(folder.iterdir()) == before
