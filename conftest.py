"""What the examples in docstrings may use without making it."""

import numpy as np
import pandas as pd
import pytest

import fabnb


def example_wafers(count: int = 240) -> pd.DataFrame:
    """Made-up wafers, eight to a lot and to a day. Temp and Pressure drive both results."""
    rng = np.random.default_rng(0)
    number = np.arange(count)
    temp = rng.normal(400, 5, count).round(2)
    pressure = rng.normal(2, 0.1, count).round(3)
    strain = (temp - 400) / 5 + 6 * (pressure - 2)
    return pd.DataFrame(
        {
            "Wafer": [f"W{n:04}" for n in number],
            "Lot": [f"L{n // 8:03}" for n in number],
            "Time": pd.date_range("2026-01-01", periods=count, freq="3h"),
            "Tool": rng.choice(["A", "B"], count),
            "Temp": temp,
            "Pressure": pressure,
            "Flow": rng.normal(50, 2, count).round(2),
            "Thick": (100 + strain + rng.normal(0, 0.4, count)).round(2),
            "Result": np.where(2.5 * strain + rng.logistic(size=count) > 2, "Fail", "Pass"),
        }
    )


@pytest.fixture(scope="session")
def example_analysis():
    targets = {"Thick": {"lower": 97.5, "upper": 102.5}, "Result": {"fail": "Fail"}}
    roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "chamber": "Tool"}
    return fabnb.analyse(example_wafers(), targets=targets, split={"folds": 1}, **roles)


@pytest.fixture(scope="session")
def example_evaluation(example_analysis):
    predictions, trial = example_analysis.evaluate()
    return {"predictions": predictions, "trial": trial, "model": trial.model}


@pytest.fixture(autouse=True)
def example_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        doctest_namespace.update(fabnb=fabnb, np=np, pd=pd, wafers=example_wafers())
        doctest_namespace["analysis"] = request.getfixturevalue("example_analysis")
        doctest_namespace.update(request.getfixturevalue("example_evaluation"))
