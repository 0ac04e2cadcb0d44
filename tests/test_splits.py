from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from studies import line

from fabnb.config.settings import Split
from fabnb.errors import InputError
from fabnb.study.folds import Judging
from fabnb.study.splits import split


def unsplit(study, **columns):
    units = study.units.drop(columns=["split", "period", "fold", "stand_in_lot"]).assign(**columns)
    return replace(study, units=units)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    count=st.integers(150, 400),
    lots=st.sampled_from(["named", "interleaved", "absent"]),
    timed=st.booleans(),
    share=st.floats(0.15, 0.5),
)
def test_lots_stay_whole_and_nothing_is_fitted_on_the_future(seed, count, lots, timed, share):
    study = line(count, seed, delay=4 * 3600)
    rng = np.random.default_rng(seed)
    names = {
        "named": study.units["lot"],
        "interleaved": [f"L{(i + rng.integers(15)) // 8}" for i in range(count)],
        "absent": "",
    }
    times = {} if timed else {"time": np.nan, "arrival": np.nan}
    study = split(unsplit(study, lot=names[lots], **times), Split(test_share=share), seed)
    units = study.units
    assert units.groupby("lot")[["split", "period", "fold"]].nunique().max(axis=None) == 1
    assert (units["split"] == "test").mean() == pytest.approx(share, abs=0.12)
    assert set(units["period"][units["split"] == "test"]) <= {1, 2, 3, 4}
    for fold in study.folds():
        assert not set(units["lot"][fold.fit]) & set(units["lot"][fold.held])
        assert "test" not in set(units["split"][fold.fit])
        if timed:
            assert units["arrival"][fold.fit].max() <= units["time"][fold.held].min()


def test_a_stated_start_cuts_a_block_of_time_exactly():
    study = split(unsplit(line(), lot=""), Split(test_start=203 * 3600.0), 0)
    assert np.flatnonzero(study.units["split"] == "test").tolist() == list(range(203, 300))
    assert study.units["period"].value_counts().sort_index().index.tolist() == [0, 1, 2, 3, 4]


def test_two_lots_are_refused_with_the_cause():
    with pytest.raises(InputError, match="at least three"):
        split(unsplit(line(), lot=["A"] * 150 + ["B"] * 150), Split(), 0)


def test_results_that_come_too_late_or_columns_that_never_vary_are_named():
    with pytest.raises(InputError, match="Too few results for 'fail'"):
        line(delay=60 * 3600).folds()
    assert len(split(unsplit(line(delay=60 * 3600)), Split(), 0).folds()) == 4
    flat = line()
    flat.values[:170] = 1
    with pytest.raises(InputError, match="no column varies"):
        flat.folds()


def test_the_test_start_is_read_on_the_studys_own_clock():
    study = unsplit(line(200, 0), lot="", time=np.arange(200) * 1000.0, arrival=np.nan)
    dated = replace(study, layout=study.layout.model_copy(update={"dated": True}))
    plain = replace(study, layout=study.layout.model_copy(update={"dated": False}))
    for clock, start in ((dated, "1970-01-02 01:00"), (plain, "90000")):
        units = split(clock, Split(test_start=start), 0).units
        assert units["time"][units["split"] == "test"].min() == 90_000
    for clock, start in ((dated, "03/04/2026"), (dated, 5.0), (plain, "2026-03-04")):
        with pytest.raises(InputError, match="test_start"):
            split(clock, Split(test_start=start), 0)


@pytest.mark.parametrize(
    ("times", "real_name"), [({}, "block 7"), ({"time": np.nan, "arrival": np.nan}, "unit w7")]
)
def test_a_real_lot_is_kept_apart_from_a_stand_in_of_the_same_name(times, real_name):
    made_up = split(unsplit(line(), lot="", **times), Split(), 0)
    assert real_name in set(made_up.units["lot"])

    is_real = np.arange(300) >= 294
    study = split(unsplit(line(), lot=np.where(is_real, real_name, ""), **times), Split(), 0)
    assert (study.units["lot"] == real_name).tolist() == is_real.tolist()
    assert study.units["stand_in_lot"].tolist() == (~is_real).tolist()
    assert study.real_lots.tolist() == [""] * 294 + [real_name] * 6


@pytest.mark.parametrize(
    ("count", "times", "options", "judging"),
    [
        (300, {}, Split(), Judging.TEST_LOTS),
        (60, {}, Split(), Judging.FORWARD_ROLL),
        (60, {"time": np.nan, "arrival": np.nan}, Split(), Judging.LOTS_IN_TURN),
        (60, {}, Split(leave_one_lot_out=True), Judging.LEAVE_ONE_LOT_OUT),
    ],
)
def test_the_way_of_judging_suits_the_lots(count, times, options, judging):
    study = split(unsplit(line(count), **times), options, 0)
    assert study.judging is judging
    assert study.take([0, 1]).judged_on_folds == (count == 60)
