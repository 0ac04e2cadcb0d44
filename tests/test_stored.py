"""What users stored with a release must open in every later one. Never regenerate these files."""

import lzma
import shutil

import pandas as pd
import pytest
from studies import ROOT

import fabnb
from fabnb.config.params import read_params

STORED = ROOT / "tests" / "stored"


def test_a_format_1_model_scores_as_it_did(tmp_path):
    (tmp_path / "model.json").write_bytes(
        lzma.decompress((STORED / "model_1.json.xz").read_bytes())
    )
    expected = pd.read_csv(STORED / "scores_1.csv")
    scored = fabnb.load(tmp_path).predict(STORED / "units.csv")[expected.columns]
    same = ["unit", "target", "predicted", "trusted"]
    pd.testing.assert_frame_equal(scored[same], expected[same], check_dtype=False, atol=1e-4)
    # The errors of untrusted units no longer widen later intervals.
    assert scored["risk"].to_numpy() == pytest.approx(expected["risk"], abs=1e-3)


def test_the_first_releases_parameters_still_validate(tmp_path):
    shutil.copy(STORED / "params_1.yaml", tmp_path / "params.yaml")
    assert read_params(tmp_path).studies["cross_recipe"].domains.sources["G1"] == "G6"
