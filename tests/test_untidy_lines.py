"""The untidy lines hold what their documentation says."""

import numpy as np
import pandas as pd
import pytest

from fabnb.simulate import UNTIDY_KINDS, untidy


def effect(kind):
    """The truth of a line, with what this kind adds to the tidy line's result."""
    truth = untidy(kind).truth
    return truth.assign(added=truth["CD"] - untidy().truth["CD"])


@pytest.mark.parametrize("kinds", [(), ("long_tail",), UNTIDY_KINDS])
@pytest.mark.parametrize("pass_fail", [False, True])
def test_the_truth_agrees_with_the_results_and_their_limits(kinds, pass_fail):
    line = untidy(*kinds, pass_fail=pass_fail)
    results = line.truth[line.target]
    limits = line.roles["targets"][line.target]
    if pass_fail:
        failed = results == "Fail"
    else:
        failed = ~results.between(limits.get("lower", 0), limits["upper"])
    assert (failed == line.truth["failed"]).all()
    assert line.truth["ideal"].sum() == pytest.approx(failed.sum(), rel=0.15)
    assert line.export.equals(untidy(*kinds, pass_fail=pass_fail).export)


def test_each_effect_has_its_stated_size():
    assert np.allclose(np.diff(effect("place_in_lot").groupby("slot")["added"].mean()), 0.2)
    assert np.allclose(effect("stop_and_shift").groupby("shifted")["added"].mean(), [0, 1.5])
    assert np.allclose(effect("numbered_recipes").groupby("PPID")["added"].mean(), [0, 1.5, -1])
    assert np.allclose(effect("cards")["added"], 0)
    assert effect("fast_wander")["added"].std() == pytest.approx(1, abs=0.15)
    spreads = untidy("noisy_chamber", signal=0).truth.groupby("Chamber")["CD"].std()
    assert np.allclose(spreads, [0.4, 0.4, 0.4, 1.2], rtol=0.1)


def test_every_lot_is_sent_once_but_for_those_that_never_are():
    line = untidy("late_lots")
    sent = pd.concat(batch for day in line.days for batch in day)
    expected = line.truth.query("in_service and sent != 'never'")
    assert sorted(sent["Wafer"]) == sorted(expected.index)
    assert not sent["Time"].is_monotonic_increasing
    assert line.target not in sent


def test_slips_are_in_the_export_alone_and_times_are_regular():
    line = untidy("blank_result", "typo")
    assert line.export["CD"].isna().sum() == 1
    assert (line.export["CD"] > 900).sum() == 1
    assert line.truth["CD"].between(90, 110).all()
    assert line.export.groupby("Chamber")["Time"].diff().nunique() == 1


def test_an_unknown_kind_is_refused():
    with pytest.raises(ValueError, match="no kind 'drift'"):
        untidy("drift")
