"""Columns that give the answer away are caught; honest ones and lucky ones are not."""

import numpy as np
import pandas as pd
import pytest
from exports import read, samples, wafers

from fabnb.study.leaks import find_leaks

SIZE = 600
RANDOM = np.random.default_rng(0)
FAILED = RANDOM.random(SIZE) < 0.1
DEPTH = RANDOM.normal(100, 3, SIZE)


def leaks(folder, target, columns, keep=(), kind=None, **roles):
    kind = {"fail": "True"} if target.dtype == bool else kind or {}
    table = pd.DataFrame({"Noise": np.random.default_rng(1).normal(size=len(target))} | columns)
    roles = {"id": [], "time": None, "lot": None, "targets": {"Y": kind}} | roles
    return find_leaks(read(folder, table.assign(Y=target), **roles)[0], list(keep))


def test_pass_fail_leaks(tmp_path):
    random = np.random.default_rng(2)
    retested = FAILED & (np.arange(SIZE) != FAILED.argmax())
    giveaways = {
        "Bin": np.where(FAILED, random.choice([2, 7, 9], SIZE), random.choice([1, 5], SIZE)),
        "Grade": np.where(retested, random.choice(["scrap", "rework"], SIZE), "ship"),
        "Row": np.argsort(np.argsort(FAILED, kind="stable")),
        "Defect size": np.where(FAILED & (random.random(SIZE) < 0.5), random.random(SIZE), np.nan),
        "Final test": np.where(FAILED, np.nan, random.random(SIZE)),
        "Thickness": np.where(FAILED, random.choice([-2, 2], SIZE), 0) + random.random(SIZE),
    }
    honest = {
        "Strong": FAILED * 3.5 + random.normal(size=SIZE),
        "Alarm": (FAILED & (random.random(SIZE) < 0.9)) | (random.random(SIZE) < 0.01),
        "Chamber": np.where(FAILED & (random.random(SIZE) < 0.8), "C", "A"),
        "Counter": np.arange(SIZE),
    }
    assert set(leaks(tmp_path, FAILED, giveaways | honest)) == set(giveaways)
    assert "Bin" not in leaks(tmp_path, FAILED, giveaways, keep=["bin"])


def test_measurement_leaks(tmp_path):
    giveaways = {
        "Depth in mm": DEPTH / 1000,
        "Rounded": DEPTH.round(),
        "Verdict": np.where(abs(DEPTH - 100) > 4, "NG", "OK"),
        "Row": np.argsort(np.argsort(DEPTH)),
        "Bin": np.where(DEPTH > 104, np.arange(SIZE) % 3 + 2, 1),
    }
    honest = {"Strong": DEPTH + np.random.default_rng(3).normal(0, 0.3, SIZE)}
    assert set(leaks(tmp_path, DEPTH, giveaways | honest, kind={"upper": 104})) == set(giveaways)


@pytest.mark.parametrize("kind", [{}, {"upper": 150}])
def test_a_recipe_that_separates_two_clusters_is_honest(tmp_path, kind):
    fast = np.arange(SIZE) % 3 == 0
    columns = {"Recipe": np.where(fast, "fast", "slow"), "Pressure": np.where(fast, 350, 260)}
    assert not leaks(tmp_path, DEPTH + 80 * fast, columns, kind=kind, domain="Recipe")


@pytest.mark.parametrize("failures", [1, 2, 3])
def test_few_failures_among_many_columns(tmp_path, failures):
    random = np.random.default_rng(failures)
    columns = {f"flag {i}": (random.random(40) < 0.06) * 1 for i in range(200)}
    columns |= {f"rare {i}": np.where(random.random(40) < 0.05, 1.5, np.nan) for i in range(200)}
    columns |= {f"sensor {i}": random.normal(size=40) for i in range(200)}
    assert not leaks(tmp_path, np.arange(40) < failures, columns)


def test_one_bad_lot_does_not_convict_its_settings(tmp_path):
    lot = np.arange(SIZE) // 25
    assert not leaks(tmp_path, lot == 7, {"Lot": lot, "Card": lot % 20 * 3}, lot="Lot")


@pytest.mark.parametrize(
    "names", [["Site1", "Site2", "Site3", "Site4"], ["Top", "Centre", "Left", "Right"]]
)
def test_sites_whose_average_is_the_target(tmp_path, names):
    sites = DEPTH[:, None] + np.random.default_rng(4).normal(0, 2, (SIZE, 4))
    columns = dict(zip(names, sites.T, strict=True)) | {"Range": np.ptp(sites, axis=1)}
    honest = {"Strong": DEPTH + np.random.default_rng(5).normal(0, 1, SIZE)}
    found = leaks(tmp_path, sites.mean(axis=1).round(2), columns | honest)
    assert set(names) <= set(found) <= set(columns)


def test_a_trace_sensor_that_separates_failures_is_kept(tmp_path):
    table = wafers(120)
    traces = samples(table).merge(table[["Wafer", "Result"]])
    failed = traces.pop("Result") == "Fail"
    traces = traces.assign(Power=traces["Power"] + 1000 * failed, Bin=1 + 6 * failed)
    traces.to_csv(tmp_path / "trace.csv", index=False)
    study, _ = read(tmp_path, table, traces={"files": "trace.csv", "step": "Step"})
    assert set(find_leaks(study, [])) == {"Bin"}


def test_named_sites_whose_range_is_the_target(tmp_path):
    sites = DEPTH[:, None] + np.random.default_rng(4).normal(0, 2, (SIZE, 4))
    names = ["CD Top", "CD Left", "CD_Right", "CD (C)"]
    found = leaks(tmp_path, np.ptp(sites, axis=1).round(2), dict(zip(names, sites.T, strict=True)))
    assert set(found) == set(names)


@pytest.mark.parametrize("statistic", [np.ptp, np.std, np.median, np.min])
def test_sites_are_known_by_their_values_under_any_names(tmp_path, statistic):
    random = np.random.default_rng(4)
    sites = DEPTH[:, None] + random.normal([0, 1, -2, 3, 0], 2, (SIZE, 5))
    names = ["Mitte", "oben", "Rand", "ID", "OD"]
    honest = {"Heater": random.normal(104, 2, SIZE), "Power": 5 * DEPTH + random.normal(0, 9, SIZE)}
    columns = dict(zip(names, sites.T.round(2), strict=True)) | honest
    assert set(leaks(tmp_path, statistic(sites, axis=1).round(2), columns)) == set(names)


def test_the_parts_of_a_total_are_found_at_any_scale(tmp_path):
    layers = np.random.default_rng(4).normal([20, 500, 4000], [3, 4, 5], (SIZE, 3)).round(1)
    columns = dict(zip(["Liner", "Oxide", "Metal"], layers.T, strict=True))
    assert set(leaks(tmp_path, layers.sum(axis=1), columns)) == set(columns)
