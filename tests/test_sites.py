"""Sites are kept, whether rows or columns, and limits apply to each of them."""

import numpy as np
import pandas as pd
import pytest
from testers import X, Y, metrology, sorted_dies, write_sort

import fabnb
from fabnb import InputError
from fabnb.read import read_units
from fabnb.study.maps import STATISTIC_LABELS, SiteStatistic

LOG, SITES = metrology()
TABLE = LOG.merge(SITES)
CD = SITES.groupby("Wafer")["CD"]
ROLES = {"id": "Wafer", "lot": "Lot", "time": "Time"}
# No wafer here depends on those before it, and finding that out is most of an analysis.
QUICK = {"split": {"folds": 1}, "feedback": {"earlier_units": False}}
ONE_BATCH = {"batch_hours": 1000}  # For a model whose replay is beside the point.
LIMITS = {"lower": 98.5, "upper": 102.0}
WIDE = LOG.join(SITES.pivot(index="Wafer", columns="Site", values="CD").add_prefix("CD_"), "Wafer")


def analysed(table=TABLE, limits=LIMITS, **roles):
    roles = roles or {"x": "X", "y": "Y", "site": "Site"}
    return fabnb.analyse(table, targets={"CD": limits}, **ROLES, **QUICK, **roles)


@pytest.fixture(scope="module")
def model():
    return trained(analysed(x="X", y="Y", site="Site", plan={"budget": 0.3, "skip_unproven": True}))


def trained(analysis):
    recipes = analysis.baselines()
    fitted = {name: analysis.fit_forward(recipes[name]) for name in ("linear", "constant")}
    table = pd.concat(
        [analysis.predict_forward(*item) for item in fitted.items()], ignore_index=True
    )
    choice = analysis.choose_champion(table, {"linear": fitted["linear"][-1]})
    return analysis.run_trial(choice).model


@pytest.mark.parametrize(
    ("table", "roles"),
    [
        (TABLE.drop(columns="Site"), {"x": "X", "y": "Y"}),
        (TABLE.drop(columns=["X", "Y"]), {"site": "Site"}),
        (WIDE, {"site": "CD_*"}),
        (WIDE.assign(CD=CD.mean().round(2).to_numpy()), {"site": "CD_"}),
    ],
)
def test_rows_and_columns_give_the_same_targets(table, roles):
    study = analysed(table, **roles).study
    names = ["CD", "CD (spread)", "CD (lowest site)", "CD (highest site)"]
    np.testing.assert_allclose(study.targets[names], CD.agg(["mean", "std", "min", "max"]))
    assert study.columns["name"].tolist() == ["Power", "Edge Gas", "Pressure"]
    assert study.layout.deciding == names[2:] and len(study.sites) == len(SITES)
    assert [study.layout.targets[name].upper for name in names] == [None, None, None, 102]


@pytest.mark.parametrize(("what", "name"), [("mean", "CD"), ("spread", "CD (spread)")])
def test_limits_can_be_for_the_mean_or_the_spread(what, name):
    layout = analysed(limits={"upper": 101, "limits_for": what}).study.layout
    assert layout.deciding == [name] and layout.targets[name].upper == 101


def test_a_remeasured_site_and_a_wafers_own_summary_rows():
    again = TABLE.iloc[[48]].assign(CD=90.0)
    summaries = TABLE.drop_duplicates("Wafer").assign(Site="Range", X=None, Y=None, CD=2.0)
    study = analysed(pd.concat([again, TABLE, summaries])).study
    np.testing.assert_allclose(study.targets["CD (lowest site)"], CD.min())
    assert study.sites["retests"].sum() == 1


@pytest.mark.parametrize("jitter", [0, 3])
def test_the_pattern_is_the_planted_one_although_sites_are_missing_or_move(jitter):
    rng = np.random.default_rng(0)
    table = TABLE.assign(X=TABLE["X"] + jitter * rng.normal(size=len(TABLE)))
    table.loc[5, "CD"] = 120
    study = analysed(table.sample(frac=0.7, random_state=0)).study
    site_map = study.layout.maps["CD"]
    radius = np.hypot(*np.array([place[1:] for place in site_map.places]).T)
    assert np.corrcoef(site_map.patterns[0], radius**4)[0, 1] > 0.98
    assert study.targets["CD (pattern 1)"].corr(LOG["Edge Gas"]) > 0.9


def test_no_test_wafer_shapes_a_pattern():
    study = analysed().study
    tested = TABLE["Wafer"].isin(study.units.query("split == 'test'")["unit"])
    tilted = analysed(TABLE.assign(CD=TABLE["CD"] + tested * TABLE["X"] / 100)).study
    assert tilted.layout.maps == study.layout.maps


def test_a_saved_map_keeps_its_targets_names_when_a_label_is_reworded(model, monkeypatch):
    site_map = model.layout.maps["CD"]
    saved = site_map.model_dump_json()
    monkeypatch.setitem(STATISTIC_LABELS, SiteStatistic.SPREAD, "range")
    assert "CD (spread)" in type(site_map).model_validate_json(saved).derived


def test_a_saved_model_gives_the_map_and_the_risk_of_any_site(model, tmp_path):
    model.save(tmp_path)
    log, sites = metrology(300, seed=1)
    model = fabnb.load(tmp_path)
    scores = model.predict(log.assign(Time=LOG["Time"].max()))
    mean = scores.query("target == 'CD'").set_index("unit")
    out = (~sites["CD"].between(*LIMITS.values())).groupby(sites["Wafer"]).any()
    assert mean["risk"].mean() == pytest.approx(out.mean(), abs=0.08)
    assert mean["risk"][out].mean() > 0.6 and mean["risk"][~out].mean() < 0.2
    assert (mean["action"][mean["risk"] > 0.5] == "hold").all()
    both = model.maps(scores).merge(sites, left_on=["unit", "x", "y"], right_on=["Wafer", "X", "Y"])
    assert len(both) == len(sites) and (both["predicted"] - both["CD"]).std() < 0.25


def test_one_bad_site_holds_a_wafer_whose_mean_is_good(model):
    wafer = TABLE[TABLE["Wafer"] == "W0199"].assign(CD=np.where(X.max() == X, 102.1, 100))
    assert set(model.predict(wafer)["basis"]) == {"failed result"}
    means = model.predict(LOG.tail(2).assign(CD=[100, 103])).query("target == 'CD (highest site)'")
    assert means["actual"].isna().tolist() == [True, False] and means["action"].iloc[1] == "hold"
    for placeless in (wafer.drop(columns=["Site", "X", "Y"]), wafer.assign(Site="", X="", Y="")):
        with pytest.raises(InputError, match="no site"):
            model.predict(placeless)


def test_a_model_from_before_maps_keeps_its_limits_for_the_mean(model):
    old = model.intake.layout.model_copy(update={"maps": {}})
    assert old.watched == list(old.targets)
    saved = model.data.model_dump() | {"site": "Site"}
    assert type(model.data)(**saved).site == ["Site"]
    assert type(model.data)(**saved | {"site": None}).site == []


def test_a_target_that_is_not_the_mean_of_the_site_columns_is_refused():
    with pytest.raises(InputError, match="not the mean"):
        analysed(WIDE.assign(CD=CD.std().to_numpy()), site="CD_*")
    with pytest.raises(InputError, match="no column 'spot"):
        analysed(WIDE, site="Spot*")


def test_named_sites_take_their_positions():
    positions = {f"cd_{i + 1}": place for i, place in enumerate(zip(X, Y, strict=True))}
    sites = analysed(WIDE, site="CD_*", positions=positions).study.sites
    np.testing.assert_array_equal(sites.query("unit == 'W0003'").sort_values("x")["x"], np.sort(X))


def logged(model, log, wafer):
    scores = model.predict(LOG[LOG["Wafer"] == wafer], log=log).set_index("target")
    return scores["actual"][["CD", "CD (spread)", "CD (highest site)"]], set(scores["action"])


@pytest.mark.parametrize("way", ["scored first", "recorded first", "with a later time", "scored"])
def test_sites_that_arrive_in_two_files_give_one_result(model, tmp_path, way):
    log, sites = tmp_path / "log", TABLE[TABLE["Wafer"] == "W0199"].reset_index(drop=True)
    sites["CD"] = np.where(sites.index == 3, 102.3, np.linspace(99.5, 100.5, len(sites)))
    send = model.predict if way == "scored" else model.record
    if way != "recorded first":
        logged(model, log, "W0199")
    if way == "with a later time":
        sites["Time"] += pd.to_timedelta(1 + (sites.index >= 20), unit="h")
    for part in (sites[:20], sites[20:], sites[20:]):
        send(part, log=log)
    actual, actions = logged(model, log, "W0199")
    np.testing.assert_allclose(actual, sites["CD"].agg(["mean", "std", "max"]))
    assert actions == {"hold"}
    sites.loc[3, "CD"] = 100.0
    send(sites[3:4], log=log)
    actual, _ = logged(model, log, "W0199")
    np.testing.assert_allclose(actual, sites["CD"].agg(["mean", "std", "max"]))


def test_a_rework_keeps_its_own_sites(model, tmp_path):
    log, first = tmp_path / "log", TABLE[TABLE["Wafer"] == "W0199"]
    again = first[1:].assign(Time=first["Time"] + pd.Timedelta(days=1), CD=first["CD"] + 0.1)
    logged(model, log, "W0199")
    model.record(pd.concat([first, again]), log=log)
    for sites in (again, first):
        scores = model.predict(sites.drop(columns="CD"), log=log).set_index("target")
        found = scores["actual"][["CD", "CD (lowest site)"]]
        np.testing.assert_allclose(found, sites["CD"].agg(["mean", "min"]))


def test_a_part_that_passes_does_not_replace_a_failed_site(tmp_path):
    table = TABLE.assign(CD=np.where(TABLE["CD"] > 102, "NG", "OK"))
    model = trained(analysed(table, {"fail": "NG"}, site="Site", ignore=["X", "Y"], plan=ONE_BATCH))
    sites = table[table["Wafer"] == "W0199"].assign(CD=["NG"] + ["OK"] * 48)
    for part in (sites[:20], sites[20:]):
        model.record(part, log=tmp_path / "log")
    assert model.predict(LOG.tail(1), log=tmp_path / "log")["basis"].tolist() == ["failed result"]


def test_rows_without_a_place_are_sites_of_their_own_or_else_the_mean():
    table = TABLE.drop(columns="Site").drop(range(50, 98))
    table.loc[[0, 1, 49], ["X", "Y"]] = np.nan
    table = table.astype({"X": object})
    table.loc[0, ["X", "CD"]] = "unknown", 102.4
    found = analysed(table, x="X", y="Y").study.targets[["CD", "CD (highest site)"]]
    np.testing.assert_allclose(
        found[:2], [[table["CD"][:49].mean(), 102.4], [CD.first().iloc[1], np.nan]]
    )


def test_site_columns_in_two_files_or_new_since_training_all_count(tmp_path):
    intake = analysed(WIDE.drop(columns="CD_49"), site="CD_*").intake
    new = WIDE.tail(2).assign(CD_49=102.5)
    new.iloc[:, :20].to_csv(tmp_path / "a.csv", index=False)
    new.iloc[:, [0, *range(20, new.shape[1])]].to_csv(tmp_path / "b.csv", index=False)
    found = read_units(intake.data, intake.layout, [str(tmp_path / "?.csv")]).targets
    expected = new.filter(like="CD_").agg(["mean", "max"], axis=1)
    np.testing.assert_allclose(found[["CD", "CD (highest site)"]], expected)


def test_retests_that_are_recorded_later_change_the_yield_and_not_the_first_pass(tmp_path):
    pytest.importorskip("stdf_convert")
    tools, dies = sorted_dies(60, radius=4)
    log = tmp_path / "log"
    tools.to_csv(tmp_path / "tools.csv", index=False)
    write_sort(dies, tmp_path)
    files = [str(tmp_path / "*.stdf"), str(tmp_path / "tools.csv")]
    names = ["yield", "first_pass_yield"]
    targets = dict.fromkeys(names, {})
    model = trained(fabnb.analyse(files, targets=targets, plan=ONE_BATCH, **ROLES, **QUICK))
    assert model.maps(model.predict(tools, log=log))["predicted"].between(0, 100).all()
    model.record(tmp_path / "L5.stdf", log=log)
    last = dies[dies["Wafer"] == "W0059"]
    for again, passed in [
        (last[last["bin"] == 5].assign(bin=1), last["bin"] != 7),
        (last.assign(bin=1), True),
    ]:
        write_sort(again, tmp_path)
        model.record(tmp_path / "L5.stdf", log=log)
        found = model.predict(tools.tail(1), log=log).set_index("target")["actual"][names]
        np.testing.assert_allclose(found, [100 * np.mean(passed), 100 * (last["bin"] == 1).mean()])


def test_parts_without_a_place_keep_their_test_sites():
    parts = LOG.assign(CD=CD.mean().to_numpy(), Socket=LOG.index % 4)
    assert (
        analysed(parts, test_site="Socket").study.sites["test_site"].value_counts().tolist()
        == [50] * 4
    )
