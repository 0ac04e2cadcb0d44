"""What users stored with a release must open in every later one. Never regenerate these files."""

import lzma
import shutil

import pandas as pd
import pytest
from studies import ROOT

import fabnb
from fabnb.config.params import read_params

STORED = ROOT / "tests" / "stored"


@pytest.fixture(scope="module")
def first_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("stored") / "model.json"
    path.write_bytes(lzma.decompress((STORED / "model_1.json.xz").read_bytes()))
    return fabnb.load(path)


def test_a_format_1_model_scores_as_it_did(first_model):
    expected = pd.read_csv(STORED / "scores_1.csv")
    scored = first_model.predict(STORED / "units.csv")[expected.columns]
    same = ["unit", "target", "predicted", "trusted"]
    pd.testing.assert_frame_equal(scored[same], expected[same], check_dtype=False, atol=1e-4)
    # The errors of untrusted units no longer widen later intervals.
    assert scored["risk"].to_numpy() == pytest.approx(expected["risk"], abs=1e-3)


def test_a_format_1_model_gets_the_guards_and_the_log(first_model, tmp_path):
    units = pd.read_csv(STORED / "units.csv")
    log = tmp_path / "log"
    blind = units.drop(columns=["fail", "depth"])
    years_later = first_model.predict(blind.assign(time=units["time"] + 1e8))
    assert years_later["doubts"].str.contains("days old").all()
    first_model.predict(blind[:9], log=log)
    assert "set aside" in first_model.record(units[["wafer"]][:1].assign(depth=999), log=log)
    scored = first_model.predict(blind, log=log)
    assert scored["basis"][0] == "failed result" and scored["predicted"].max() < 20
    assert scored.groupby("unit")["action"].nunique().max() == 1


def test_a_format_1_log_gives_back_its_decisions_and_results(first_model, tmp_path):
    """It holds decisions on the first twelve units, and every unit's results."""
    units = pd.read_csv(STORED / "units.csv")
    log = tmp_path / "log"
    log.write_bytes(lzma.decompress((STORED / "log_1.sqlite.xz").read_bytes()))
    scored = first_model.predict(units.drop(columns=["fail", "depth"]), log=log)
    assert "12 scored before" in scored.attrs["audit"]
    actual = scored.loc[scored["target"] == "depth", "actual"]
    assert actual.tolist() == pytest.approx(units["depth"].tolist(), nan_ok=True)


def test_the_first_releases_parameters_still_validate(tmp_path):
    shutil.copy(STORED / "params_1.yaml", tmp_path / "params.yaml")
    assert read_params(tmp_path).studies["cross_recipe"].domains.sources["G1"] == "G6"
