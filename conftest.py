"""What the examples in docstrings may use without making it."""

import matplotlib.pyplot as plt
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


@pytest.fixture(scope="session")
def example_die_study():
    """The wafers at 29 dies each. Flow raises CD at the edge, and socket 3 makes poor contact."""
    rng = np.random.default_rng(0)
    places = [(x, y) for x in range(-3, 4) for y in range(-3, 4) if x * x + y * y <= 9]
    wafers = example_wafers(120).drop(columns=["Thick", "Result"])
    dies = wafers.merge(pd.DataFrame(places, columns=["X", "Y"]), how="cross")
    dies["Socket"] = dies["X"] % 2 + 2 * (dies["Y"] % 2)
    rim = (np.hypot(dies["X"], dies["Y"]) / 3) ** 4 * (1 + 0.3 * (dies["Flow"] - 50))
    dies["CD"] = rng.normal(40 + rim, 0.1)
    poor_contact = (dies["Socket"] == 3) & (rng.random(len(dies)) < 0.3)
    dies["Bin"] = np.select([poor_contact, rng.random(len(dies)) < 0.05], ["Open", "Leak"], "Good")
    dies = pd.concat([dies, dies[poor_contact].assign(Bin="Good")])
    dies["Yield"] = 100.0 * (dies["Bin"] == "Good")
    roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "chamber": "Tool", "split": {"folds": 1}}
    sites = {"x": "X", "y": "Y", "test_site": "Socket", "bin": "Bin"}
    return fabnb.analyse(dies, targets={"CD": {"upper": 42}, "Yield": {}}, **roles, **sites).study


@pytest.fixture(autouse=True)
def example_names(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        request.addfinalizer(lambda: plt.close("all"))
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        doctest_namespace.update(fabnb=fabnb, np=np, pd=pd, wafers=example_wafers())
        doctest_namespace["analysis"] = request.getfixturevalue("example_analysis")
        doctest_namespace.update(request.getfixturevalue("example_evaluation"))
        doctest_namespace["die_study"] = request.getfixturevalue("example_die_study")
