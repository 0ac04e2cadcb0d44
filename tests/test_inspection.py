"""The statistics of the chapters on the data and on feature selection."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeRegressor

from fabnb import inspection


def test_shuffling_a_column_adds_twice_the_variance_that_it_explains():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["Power", "Noise"])
    labels = (inputs["Power"] + rng.normal(size=4000)).to_numpy()
    line = LinearRegression().fit(inputs, labels)
    rise = inspection.permutation_importance(line, inputs, labels, inputs.columns)
    assert rise.to_dict() == pytest.approx({"Power": 200, "Noise": 0}, rel=0.1, abs=1)


def test_a_rule_keeps_the_tightest_cuts_in_the_users_units():
    scaled = pd.DataFrame({"Leak": [1.0, 2.0, 3.0, 4.0]})
    tree = DecisionTreeRegressor().fit(scaled, [0, 1, 10, 100])
    rules = inspection.tree_rules(tree, {"Leak": 1e-9}).set_index("rule")["mean"]
    assert rules.to_dict() == {
        "Leak ≤ 1.5e-09": 0,
        "1.5e-09 < Leak ≤ 2.5e-09": 1,
        "2.5e-09 < Leak ≤ 3.5e-09": 10,
        "Leak > 3.5e-09": 100,
    }
