"""The promises on untidy lines, in short. `benchmarks/untidy.py` tries them over twenty seeds."""

import sys

import pytest
from studies import ROOT

sys.path.insert(0, str(ROOT / "benchmarks"))
import untidy

OFF_CENTRE = pytest.mark.xfail(
    raises=AssertionError,
    strict=True,
    reason="Two chambers' measured wafers lie early in the lot, which their export cannot show.",
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "noisy_chamber+named_recipes+cards+typo",
        pytest.param("place_in_lot+measured_only+late_lots", marks=OFF_CENTRE),
    ],
)
def test_the_promises_hold_on_a_mixed_line(line):
    promises = untidy.measure(line, [0], pass_fail=False, models=["constant", "linear", "adaptive"])
    assert promises.falsely_usable == 0
    assert promises.trusted > 0.8
    assert not promises.alarms
    # One seed has about 200 wafers to a chamber and 20 escapes, so these allow for chance.
    assert len(promises.coverage) == 4
    assert promises.coverage.between(0.8, 0.98).all()
    assert promises.escapes <= 1.3 * promises.skipped_risk + 2 * promises.skipped_risk**0.5
