"""The words that users see for doubts, advice and alarms."""

import subprocess
import sys

import pytest

from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.explanations import Advice, Change, ReasonKind
from fabnb.serving import wording
from fabnb.serving.charts import Fault
from fabnb.serving.status import wording as status_wording
from fabnb.serving.status.steps import StepKind

DEAD = [Doubt(DoubtKind.DEAD_SENSOR, name) for name in "abcde"]
THREE = "dead sensor a; dead sensor b; dead sensor c"


def test_every_kind_has_words():
    assert set(wording.DOUBTS) == set(DoubtKind)
    assert set(wording.REASONS) == set(ReasonKind)
    assert set(status_wording.FAULTS) == set(Fault)
    assert set(status_wording.STEPS) == set(StepKind)


@pytest.mark.parametrize(
    ("doubts", "words"),
    [
        ([], ""),
        (DEAD[:3], THREE),
        (DEAD, f"{THREE}; and 2 more"),
        ([*DEAD[:4], Doubt(DoubtKind.NOT_LISTED, figure=6)], f"{THREE}; and 7 more"),
        ([Doubt(DoubtKind.UNSEEN_CATEGORY, "{Gas}", "{0}")], "unseen {Gas}: {0}"),
    ],
)
def test_three_doubts_are_named_and_the_rest_counted(doubts, words):
    assert wording.describe_doubts(doubts) == words


def test_advice_says_whether_it_reaches_the_threshold():
    changes = (Change("Temp", 398.5), Change("Flow", 50.0))
    short = "No allowed change brings the risk under 5.0%."
    what_if = "What-if, needs a trial: set Temp to 398.5 and Flow to 50"
    assert wording.describe_advice(Advice(0.05)) == short
    assert wording.describe_advice(Advice(0.05, changes, 0.01)) == f"{what_if} (risk 1.0%)."
    assert wording.describe_advice(Advice(0.05, changes, 0.2)) == f"{short} {what_if} (risk 20.0%)."


def test_wording_and_versions_load_no_heavy_library():
    program = "import sys, fabnb.serving.wording, fabnb.serving.versions; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "pandas"} & set(modules)
