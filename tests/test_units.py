"""A leakage current in amperes or a doping level per cm³ must give what ordinary numbers give."""

import numpy as np
import pandas as pd
import pytest
from studies import SENSORS, as_export, line

import fabnb
from fabnb import causes


def analysed(unit):
    table = as_export(line(150)).astype(dict.fromkeys(SENSORS, float))
    table["c"] = table["a"] + table["c"] / 10  # A near copy.
    table[[*SENSORS, "depth"]] *= unit
    return fabnb.analyse(
        table,
        id="wafer",
        time="time",
        domain="tool",
        delay_hours=0.5,
        targets={"fail": {"fail": "Fail"}, "depth": {"upper": 14 * unit}},
        split={"folds": 1},
        plan={"batch_hours": 100},
        advice={"adjustable": {"a": (-unit, unit)}},
    )


def findings(unit):
    """Each is divided by `unit` where it has one."""
    analysis = analysed(unit)
    study = analysis.study
    recipes = analysis.baselines()
    found = {
        name: recipe.fit(study).predict(study, study) / [1, unit]
        for name, recipe in recipes.items()
    }

    fitted = {
        name: analysis.fit_forward(recipes[name])
        for name in ("constant", "forest", "lightgbm", "linear")
    }
    table = pd.concat([analysis.predict_forward(name, folds) for name, folds in fitted.items()])
    choice = analysis.choose_champion(table, {name: folds[-1] for name, folds in fitted.items()})
    model = analysis.run_trial(choice).model
    evidence = causes.gather(model, study)
    suspects = causes.nominate(evidence, "depth")
    ranking = causes.rank(evidence, "depth", suspects, np.random.default_rng(0))
    _, selected = analysis.select(study, importance=0)
    return found | {
        "champion": model.champion.predict(study) / [1, unit],
        "selected": selected.sensors,
        "interval": model.rules["depth"].uncertainty.half_width(study) / unit,
        "relied on": np.isin(SENSORS, model.trust.relied_on),
        "importance": ranking.table()["importance"],
        "setting's spread": model.adviser.spreads / unit,
    }


@pytest.fixture(scope="module")
def ordinary():
    return findings(1.0)


@pytest.mark.parametrize("unit", [2.0**-50, 2.0**66])  # Powers of two leave the digits alone.
def test_findings_do_not_depend_on_the_unit(ordinary, unit):
    for name, found in findings(unit).items():
        np.testing.assert_allclose(found, ordinary[name], rtol=1e-4, atol=1e-6, err_msg=name)
