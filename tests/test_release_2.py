"""Models, logs and versions that the second release stored give what they gave then."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import fabnb
from fabnb._project.cli import app

ARCHIVES = Path(__file__).parent / "stored" / "release_2"
CHAMPIONS = """
    constant moving_average adaptive stump linear lasso forest extra_trees sensor_trees lightgbm
    tracker normal hn_transformer conformer conformer_from_jax transfer_transfer transfer_prior
    transfer_trees earlier_units traces sites no_target no_id_or_time own_gradient_boosting
    own_boosted_classes own_histogram_boosting own_forest own_neighbours own_support_vectors
    own_lightgbm own_search own_perceptron own_pipeline
""".split()  # noqa: SIM905
# One of each family. The others repeat its check with more parts, so `make test-all` has them.
FAMILIES = ("lasso", "tracker", "conformer", "sites", "no_target", "own_gradient_boosting")
MOSTLY_SLOW = [
    pytest.param(name, marks=() if name in FAMILIES else pytest.mark.slow) for name in CHAMPIONS
]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release_2")
    for path in ARCHIVES.iterdir():
        with tarfile.open(path) as archive:
            archive.extractall(folder)
    return folder


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def assert_same_table(found, expected_file, tmp_path):
    expected = pd.read_csv(expected_file).drop(columns="scored_at", errors="ignore")
    found[expected.columns].to_csv(tmp_path / "found.csv", index=False)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "found.csv"), expected, atol=1e-5)


def assert_same_status(found, expected_file):
    # The advice to retrain names the time at which it is given.
    advised_time = re.compile(r"`data.log_until` to '.*?'")
    found = json.loads(advised_time.sub("", found))
    expected = json.loads(advised_time.sub("", expected_file.read_text()))
    pd.testing.assert_frame_equal(
        pd.DataFrame(found.pop("figures")), pd.DataFrame(expected.pop("figures")), atol=1e-5
    )
    assert found == expected


@pytest.mark.parametrize("champion", CHAMPIONS)
def test_a_model_and_its_log_give_the_same_scores_and_status(stored, champion, tmp_path):
    folder = stored / champion
    model = fabnb.load(folder)
    log = shutil.copy(folder / "log.sqlite", tmp_path)
    traces = next(folder.glob("traces.csv"), None)

    assert_same_status(command("status", folder, "--log", log, "--json"), folder / "status.json")
    scores = model.predict(folder / "second.csv", traces, log=log)
    assert_same_table(scores, folder / "scores_with_log.csv", tmp_path)
    if champion == "sites":
        assert_same_table(model.maps(scores), folder / "maps.csv", tmp_path)


@pytest.mark.parametrize("champion", MOSTLY_SLOW)
def test_a_model_that_is_saved_again_predicts_the_same(stored, champion, tmp_path):
    folder = stored / champion
    fabnb.load(folder).save(tmp_path)
    scores = fabnb.load(tmp_path).predict(
        folder / "second.csv", next(folder.glob("traces.csv"), None)
    )
    expected = pd.read_csv(folder / "scores_alone.csv").drop(columns="model")
    expected.to_csv(tmp_path / "expected.csv", index=False)
    assert_same_table(scores, tmp_path / "expected.csv", tmp_path)


def test_a_source_model_predicts_the_same(stored):
    analysis = fabnb.analyse(
        pd.read_csv(stored / "source" / "wafers.csv"),
        targets={"Thick": {"lower": 97.5, "upper": 102.5}},
        id="Wafer",
        time="Time",
        lot="Lot",
        chamber="Tool",
        domain="Line",
        delay_hours=4,
        split={"folds": 1},
    )
    source = fabnb.ConFormerModel.load(stored / "source" / "conformer.json")
    expected = pd.read_csv(stored / "source" / "predicted.csv")
    assert source.predict(analysis.study) == pytest.approx(expected.to_numpy(), abs=1e-4)


def test_a_project_keeps_its_versions_and_the_one_in_service(stored, tmp_path, monkeypatch):
    project = Path(shutil.copytree(stored / "project", tmp_path / "project"))
    monkeypatch.chdir(project)
    history = (project / "models.txt").read_text().splitlines()[:4]
    assert command("models", "film").splitlines() == history
    assert_same_status(command("status", "film", "--json"), project / "status.json")

    command("score", "film", "data/second.csv", "-o", "now.csv")
    assert_same_table(pd.read_csv("now.csv"), project / "scores.csv", tmp_path)

    command("use", "film", "previous")
    assert fabnb.load("film").version == history[1].split()[0]
