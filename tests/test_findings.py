"""The notebooks' own statistics, against answers planted in the simulator.

These are short runs. `benchmarks/findings.py` measures the rates over twenty seeds.
"""

import sys

import pytest
from studies import ROOT

sys.path.insert(0, str(ROOT / "benchmarks"))
from findings import causes, drift_alarms, nothing, planted, simulated


@pytest.mark.parametrize("seed", [101, 102])
def test_a_planted_sensor_and_chamber_come_first(seed):
    study = simulated(seed, cause=planted("RF Power", "Strike", "F1-C"))
    sensors, shared = causes(study, seed, ["lasso"])
    assert sensors.loc[0, ["feature", "step", "claimed"]].tolist() == ["RF Power", "Strike", True]
    assert shared.loc[0, ["value", "claimed"]].tolist() == ["F1-C", True]


def test_nothing_is_claimed_and_no_alarm_fires_on_a_quiet_line():
    study = simulated(103, cause=nothing, stable=True)
    sensors, shared = causes(study, 103, ["lasso", "linear"])
    assert not sensors["claimed"].any() and not shared["claimed"].any()
    assert drift_alarms(study) == {1: set(), 2: set(), 3: set(), 4: set()}


def test_a_replaced_gauge_raises_its_alarm_in_the_periods_after():
    alarms = drift_alarms(simulated(104, stable=True, shift_day=320))
    assert alarms[1] == set() and alarms[4] == {"Pressure"}
