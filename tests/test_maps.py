"""The chapter of maps claims what is planted, and nothing else."""

import numpy as np
import pandas as pd
import pytest
from testers import metrology, sorted_dies

import fabnb
from fabnb import maps, report
from fabnb.maps import Finding

ROLES = {"id": "Wafer", "lot": "Lot", "time": "Time"}
# No wafer here depends on those before it, and finding that out is most of an analysis.
QUICK = {"split": {"folds": 1}, "feedback": {"earlier_units": False}}


def study_of(table, target, **roles):
    return fabnb.analyse(table, targets={target: {}}, **ROLES, **QUICK, **roles).study


@pytest.fixture(scope="module")
def study():
    log, sites = metrology(200, edge=-0.8)
    return study_of(log.merge(sites), "CD", x="X", y="Y", site="Site", chamber="Chamber")


@pytest.mark.parametrize(("edge", "bad_site"), [(0, 0), (0.2, 0), (0, 0.05)])
def test_an_edge_is_told_from_a_bad_test_site(edge, bad_site):
    log, dies = sorted_dies(100, 0, edge, bad_site)
    table = log.merge(dies).assign(Lost=100.0 * (dies["bin"] > 1)).drop(columns=["bin", "Idd"])
    [results] = maps.site_results(study_of(table, "Lost", x="x", y="y", test_site="site"))
    assert (maps.edge_effect(results).finding is Finding.YES) == bool(edge)
    effects = maps.compare_test_sites(results).effects
    named = [each.test_site for each in effects if each.effect.finding is Finding.YES]
    assert named == (["2"] if bad_site else [])


@pytest.mark.parametrize(("chambers", "blamed"), [(["B"], "B"), (["A", "B"], None)])
def test_a_bad_socket_is_put_down_to_a_chamber_only_if_the_other_is_sound(chambers, blamed):
    parts, _ = metrology(600)
    parts["Lot"] = parts.index // 50
    parts["Socket"] = parts.index % 4
    is_off = (parts["Socket"] == 1) & parts["Chamber"].isin(chambers)
    parts["Idd"] = np.random.default_rng(0).normal(1 + 0.2 * is_off, 0.05)
    study = study_of(parts, "Idd", test_site="Socket")
    [results] = maps.results_at_test_sites(maps.site_results(study), maps.dies_of(study))
    worst = maps.compare_test_sites(results, maps.tool_groups(study)).worst
    assert (worst.test_site, worst.group) == ("1", blamed)
    assert worst.effect.low < 0.2 < worst.effect.high


def test_a_lower_edge_is_worded_as_a_positive_amount(study):
    [results] = maps.site_results(study, {"CD": "nm"})
    effect = maps.edge_effect(results)
    sentence = report.sentences("maps").edge(quantity=results.quantity, effect=effect)
    amount = f"{-effect.value:.3f} nm ({-effect.high:.3f} to {-effect.low:.3f})"
    assert str(sentence) == f"At the edge, CD is lower than in the centre by {amount}"


def test_only_the_planted_sensor_is_linked_and_only_with_five_lots(study):
    [results] = maps.site_results(study)
    assert {link.column for link in maps.link_sensors(results, study).clear} == {"Edge Gas"}
    four_lots = study.take(np.arange(40))
    [results] = maps.site_results(four_lots)
    assert maps.link_sensors(results, four_lots).finding is Finding.TOO_FEW_LOTS


def test_a_predicted_map_is_judged_on_test_wafers_against_the_typical_map(study):
    [results] = maps.site_results(study)
    perfect = study.targets.set_axis(study.units["unit"])
    score = maps.score_predicted_map(results, study, perfect)
    assert score.verdict == "better" and score.rmse == pytest.approx(0.15, abs=0.01)
    assert set(score.measured.index) == set(study.units.query("split == 'test'")["unit"])
    too_high = perfect.assign(CD=perfect["CD"] + 3)
    assert maps.score_predicted_map(results, study, too_high).verdict == "worse"


def test_the_widest_gap_is_between_the_groups_that_differ(study):
    [results] = maps.site_results(study)
    gas = study.frame().set_axis(study.units["unit"])["Edge Gas"]
    thirds = pd.qcut(gas, 3, ["low", "middle", "upper"]).astype(str)
    gap = maps.compare_groups(results, thirds).widest_gap
    assert (gap.first, gap.second) == ("low", "upper") and gap.size > 5 * gap.by_chance
