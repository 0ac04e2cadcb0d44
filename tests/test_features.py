"""Derived inputs and set-aside results are found by what they are, whatever columns are called."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from studies import line

from fabnb import Encoding, InputError, Study
from fabnb.models.simple import Linear
from fabnb.study.earlier import Earlier
from fabnb.study.folds import Judging
from fabnb.study.history import with_history
from fabnb.study.layout import Feature

# The user's own columns, named as inputs that are made from the first one are.
SENSORS = [
    "Gas",
    "Earlier units: Gas above their median",
    "Earlier units: Gas, 1 to 2 back",
    "depth: moving average",
    "log minutes since 1 back",
]


@pytest.fixture(scope="module")
def study():
    plain = line()
    features = [Feature(sensor=name) for name in SENSORS]
    renamed = replace(plain, layout=plain.layout.model_copy(update={"features": features}))
    return Earlier.fit(renamed, [0, 2, 4], windows=2).added_to(with_history(renamed))


def test_an_encoding_says_what_each_column_is(study):
    columns = Encoding.fit(study).describe(study)
    sensors = columns.groupby("kind")["sensor"].agg(list).to_dict()
    assert sensors == {
        "sensor": SENSORS,
        "category": [""] * 2,
        "feedback": [""] * 10,
        "idle_time": [""] * 2,
        "place_in_lot": [""],
        "departure": SENSORS[::2],
        "earlier_level": SENSORS[::2],
    }
    assert columns.query("kind == 'feedback'")["target"].tolist() == ["fail"] * 5 + ["depth"] * 5


def test_an_input_is_credited_to_the_sensor_that_it_is_made_from(study):
    encoding = Encoding.fit(study)
    credited = encoding.credited(study, np.ones(len(encoding.names)))
    assert credited.to_dict() == {0: 3, 1: 1, 2: 3, 3: 1, 4: 3}


def test_a_changed_reading_moves_only_itself_and_its_departure(study):
    encoding = Encoding.fit(study)
    changed = study.with_table(study.table + np.float32([1, 0, 0, 0, 0]))
    moved = np.nanmax(np.abs(encoding.raw(changed) - encoding.raw(study)), axis=0) > 0
    columns = encoding.describe(study)[moved]
    assert columns[["kind", "sensor"]].to_numpy().tolist() == [
        ["sensor", "Gas"],
        ["departure", "Gas"],
    ]


def test_without_history_keeps_the_earlier_units(study):
    plain = study.without_history()
    assert study.has_feedback and not plain.has_feedback
    assert plain.moving_average("depth") is None
    assert plain.earlier_inputs == study.earlier_inputs


def test_a_saved_encoding_holds_no_label_of_ours(study):
    saved = json.dumps(Encoding.fit(study).model_dump(mode="json")["derived"])
    assert "moving_average" in saved
    assert "moving average" not in saved and "their median" not in saved


def test_the_labels_in_a_format_2_model_become_the_same_records(study, tmp_path):
    model = Linear().fit(study)
    old = model.model_dump(mode="json")
    encoding = old["encoding"]
    encoding["names"] = model.encoding.names
    encoding["history"] = model.encoding.names[-len(encoding["derived"]) :]
    del encoding["sensor_names"], encoding["derived"]
    (tmp_path / "old.json").write_text(json.dumps({"format": 2, "fabnb": "0.1.0", "model": old}))

    opened = Linear.load(tmp_path / "old.json")
    assert opened.encoding.derived == model.encoding.derived
    assert opened.encoding.sensor_names == SENSORS


def test_results_that_are_set_aside_stay_with_their_units(study):
    depth = study.targets["depth"]
    screened = study.with_results_set_aside("depth", study.units.index == 7).take([6, 7])
    np.testing.assert_array_equal(screened.targets["depth"], [depth[6], np.nan])
    np.testing.assert_array_equal(screened.set_aside["depth"], [np.nan, depth[7]])
    assert screened.set_aside["fail"].isna().all() and study.set_aside.isna().all(axis=None)


def test_a_saved_study_comes_back_whole(study, tmp_path):
    study = study.with_results_set_aside("depth", study.units.index == 7)
    replace(study, judging=Judging.FORWARD_ROLL).save(tmp_path)
    loaded = Study.load(tmp_path)
    assert loaded.judging is Judging.FORWARD_ROLL
    assert list(loaded.derived) == list(study.derived)
    np.testing.assert_array_equal([*loaded.derived.values()], [*study.derived.values()])
    pd.testing.assert_frame_equal(loaded.set_aside, study.set_aside)

    (tmp_path / "contents.json").unlink()
    with pytest.raises(InputError, match="dvc repro"):
        Study.load(tmp_path)
