import pandas as pd
import pytest
from ruamel.yaml import YAML
from studies import ROOT

from fabnb._project.pipeline.stages import STAGES
from fabnb.config.params import read_params, validate
from fabnb.config.settings import Settings
from fabnb.errors import InputError


def edited(folder, old, new):
    text = (ROOT / "params.yaml").read_text()
    assert old in text
    (folder / "params.yaml").write_text(text.replace(old, new, 1))
    return read_params(folder)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("learning_rate:", "lerning_rate:", "hn_transformer.lerning_rate: .*`learning_rate`"),
        ("budget: 0.2", "budget: 20", r"prober_room.plan.budget: .*\(got 20\)"),
        ("backend: tensorflow", "backend: torch", "backend: .*'jax'"),
        ("- prober_hot", "- prober_cold", "prober_cold"),
        ("  prober_hot:", "  a; rm x:", "a; rm x"),
        ("seed: 0", "seed: [0", "not valid YAML"),
        ("learning_rate: null", "cross_validation: 1", "cross_validation: .*at least 2 folds"),
        ("transfer:\n", "transfer:\n      label_counts: [2]\n", "label_counts.0: .* 5"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        edited(tmp_path, old, new)


def test_pooling_alone_is_refused_with_a_saved_source_model():
    study = {"data": {"files": "a.csv", "targets": {"y": {}}}, "transfer": {"arms": ["pooled"]}}
    with pytest.raises(InputError, match="arms need the source's data"):
        validate({"studies": {"a": study | {"domains": {"source_model": "source.json"}}}})


@pytest.mark.parametrize(
    "written", ["2026-03-14", "2026-03-14 08:00:00", "2026-03-14T08:00:00+09:00"]
)
def test_a_test_start_needs_no_quotes(tmp_path, written):
    params = edited(tmp_path, "test_share: 0.58", f"test_start: {written}")
    start = params.studies["prober_room"].split.test_start
    assert pd.to_datetime(start, utc=True) == pd.to_datetime(written, utc=True)


def test_exponents_are_numbers_and_own_values_outrank_the_profile(tmp_path):
    params = edited(tmp_path, "learning_rate: null", "learning_rate: 1e-2")
    assert params.studies["prober_room"].hn_transformer.learning_rate == 0.01
    study = edited(tmp_path, "profile: quick", "profile: paper\nepoch_cap: 60").studies[
        "prober_hot"
    ]
    assert study.hn_transformer.learning_rate == 0.001
    assert (study.hn_transformer.blocks, study.hn_transformer.epochs) == (6, 50)
    assert (study.conformer.width, study.conformer.epochs, study.conformer.enabled) == (
        64,
        60,
        False,
    )


def test_each_stage_depends_on_its_notebook_and_its_settings():
    pipeline = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    for name in STAGES:
        deps = pipeline[name]["do"]["deps"]
        assert deps[:2] == [f"notebooks/{name}.ipynb", f"results/settings/${{item}}/{name}.json"]
    assert set().union(*STAGES.values()) == set(Settings.model_fields)
