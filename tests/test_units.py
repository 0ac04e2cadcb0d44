"""A leakage current in amperes or a doping level per cm³ must give what ordinary numbers give."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from studies import evaluate, line, notebook_methods

from fabnb.config.settings import Selection
from fabnb.models.baselines import baselines
from fabnb.policy.advice import Adviser
from fabnb.policy.reasons import Reasons
from fabnb.policy.uncertainty import Uncertainty
from fabnb.study.history import with_history
from fabnb.study.selection import select

EXPLAIN = notebook_methods("explain")


def findings(unit):
    """Each is divided by `unit` where it has one."""
    study = line(150)
    study.values[:, 0, 2] = study.values[:, 0, 0] + study.values[:, 0, 2] / 10  # A near copy.
    targets = study.targets.assign(depth=study.targets["depth"] * unit)
    study = with_history(replace(study, values=study.values * np.float32(unit), targets=targets))
    recipes = baselines(study, 0)
    champion, rows = evaluate(study, {n: recipes[n] for n in ("forest", "lightgbm", "linear")})
    rows = rows[rows["target"] == "depth"]
    errors = (rows["actual"] - rows["predicted"]).to_numpy()
    units, reasons = study.units.loc[rows["row"]], Reasons.fit(champion, study)
    groups, rng = EXPLAIN["nominate"](reasons, study, "depth"), np.random.default_rng(0)
    causes = EXPLAIN["rank_causes"](champion, groups, study, study, "depth", rng)
    return {
        **{name: r.fit(study).predict(study, study) / [1, unit] for name, r in recipes.items()},
        "champion": champion.predict(study) / [1, unit],
        "selected": select(study, Selection(importance=0), 0).sensors,
        "interval": Uncertainty.fit(units, errors, "depth", 0.9).half_width(units) / unit,
        "relied on": pd.Index(list("abcde")).isin(reasons.relied_on(study)),
        "importance": causes["importance"],
        "setting's spread": Adviser.fit(study, {"a": (-unit, unit)}).spreads / unit,
    }


@pytest.fixture(scope="module")
def ordinary():
    return findings(1.0)


@pytest.mark.parametrize("unit", [2.0**-50, 2.0**66])  # Powers of two leave the digits alone.
def test_findings_do_not_depend_on_the_unit(ordinary, unit):
    for name, found in findings(unit).items():
        np.testing.assert_allclose(found, ordinary[name], rtol=1e-4, atol=1e-6, err_msg=name)
