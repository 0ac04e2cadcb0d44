"""The statistics and rules behind the evaluation chapters, against answers worked out apart."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from studies import RESULT, THICK, built, wafers

import fabnb
from fabnb import metrics, report
from fabnb.config.settings import Plan
from fabnb.evaluation.sampling import Proof, beats_random, sum_up_sampling

WORDS = report.sentences("evaluate")
DESIGN = {"judging": "test_lots", "timed": True, "batch_hours": 24.0}


@pytest.fixture(scope="module")
def trial():
    return built(wafers(1000), THICK | RESULT, {"budget": 0.5}, ["linear"])[0]


def replayed_units(failed, measured):
    """As `Replay.units`, with each unit in a lot of its own."""
    units = pd.DataFrame({"failed": 1.0 * failed, "measured": measured, "weight": 1.0})
    return units.assign(lot=units.index, loss=units["failed"], caught=1.0 * measured)


def test_the_bound_on_escapes_is_at_least_the_exact_one():
    number = np.arange(400)
    units = replayed_units(failed=number < 40, measured=(number >= 2) & (number < 102))
    sampling = sum_up_sampling([units], Plan(budget=0.2), Proof.YES, seed=0)
    exact = binomtest(2, 40, alternative="less").proportion_ci(0.95).high
    assert (sampling.by_plan.caught, sampling.by_plan.escapes) == (38, 2)
    assert sampling.by_plan.most_escapes == np.ceil(40 * exact)
    assert sampling.at_random.caught == sampling.every_nth.caught == 10
    assert sampling.over_budget and sampling.saved == 300

    in_one_lot = units.assign(lot=np.where(number < 40, number // 2, number))
    in_one_lot.loc[:7, ["lot", "caught"]] = 0
    clustered = sum_up_sampling([in_one_lot], Plan(), Proof.YES, seed=0).by_plan
    exact = binomtest(8, 40, alternative="less").proportion_ci(0.95).high
    assert clustered.escapes == 8 and clustered.most_escapes > np.ceil(40 * exact)


def test_a_plan_must_catch_clearly_more_than_its_share():
    number = np.arange(400)
    measured = number % 4 == 0
    assert beats_random(replayed_units(number % 8 == 0, measured), seed=0) == "yes"
    assert beats_random(replayed_units(number < 40, measured), seed=0) == "no"
    assert beats_random(replayed_units(number < 40, number >= 0), seed=0) == "no"
    assert beats_random(replayed_units(number % 80 == 0, measured), seed=0) == "too few"


def test_calibration_in_service_counts_what_the_replay_saw(trial):
    thick = trial.replay.known("Thick")
    inside = (thick["low"] <= thick["actual"]) & (thick["actual"] <= thick["high"])
    assert trial.replay.calibration("Thick")["value"] == pytest.approx(inside.mean())
    result = trial.replay.known("Result")
    expected_per_seen = result["risk"].sum() / result["actual"].sum()
    assert trial.replay.calibration("Result")["value"] == pytest.approx(expected_per_seen)


def test_the_next_step_follows_from_what_the_trial_showed(trial):
    def with_verdict(**changes):
        verdict = replace(trial.verdicts["Result"], **changes)
        return replace(trial, verdicts=trial.verdicts | {"Result": verdict})

    unproven = replace(trial, model=trial.model.model_copy(update={"skipping": False}))
    unplanned = replace(unproven, replay=replace(trial.replay, plan=Plan()))
    steps = {
        "start_skipping": trial,
        "gather_results": with_verdict(too_few=True, usable=False),
        "score_sooner": with_verdict(usable=False, if_scored_sooner=pd.Series({"value": 0.9})),
        "add_inputs": with_verdict(usable=False),
        "hold_only": unproven,
        "set_budget": unplanned,
    }
    assert [each.next_step for each in steps.values()] == list(steps)
    sentences = {str(WORDS.next_step(step=step, design=DESIGN)) for step in steps}
    assert len(sentences) == len(steps) and "" not in sentences


@pytest.mark.parametrize(
    ("changes", "skipping", "ending"),
    [
        ({"planned": False, "saved": 0}, False, "No budget is set, so nothing is skipped."),
        ({"saved": 0}, False, "The plan finds no unit that it may skip."),
        ({"failures": 0}, True, "measurements. No test unit failed."),
        ({"proof": Proof.NO}, True, "random, but plan.skip_unproven lets the saved model skip."),
        ({"proof": Proof.TOO_FEW}, False, "all the same, set plan.skip_unproven to true."),
        ({"over_budget": True}, True, "risky and untrusted units are always measured."),
    ],
)
def test_the_plans_finding_says_why_little_is_skipped(trial, changes, skipping, ending):
    sampling = replace(trial.replay.sampling, **{"over_budget": False} | changes)
    facts = {"sampling": sampling, "skipping": skipping, "design": DESIGN}
    assert str(WORDS.at_the_budget(usable=True, **facts)).endswith(ending)
    assert str(WORDS.at_the_budget(usable=False, **facts)).startswith("Measure every unit")


def test_the_summary_is_json_with_both_the_test_and_the_replay(trial, tmp_path):
    rows = trial.choice.table.query("split == 'test' and target == 'Result'")
    summary = trial.summary({"Result": metrics.with_intervals(rows, binary=True, seed=0)})
    metrics.write_summary(summary, tmp_path / "metrics.json")
    figures = json.loads((tmp_path / "metrics.json").read_text())["Result"]
    tested = metrics.with_intervals(rows, binary=True, seed=0).loc["champion"]
    assert figures["roc_auc"] == pytest.approx(tested.to_dict(), rel=1e-3)
    in_service = trial.verdicts["Result"].score["value"]
    assert figures["roc_auc_in_service"] == pytest.approx(in_service, rel=1e-3)
    assert figures["validation"]["constant"] == 0.5
    units = trial.replay.units
    assert figures["escapes"] == units["failed"][units["action"] == "skip"].sum()
    assert figures["beats_random"] == "yes"


def test_a_refit_changes_neither_the_trial_nor_the_champion_that_it_is_given(trial):
    given = trial.model.champion.fit(trial.study).model_copy(update={"limits": {"Thick": (0, 1)}})
    before = trial.model.model_dump_json(), given.model_dump_json()
    assert trial.refit(given)[1]
    assert (trial.model.model_dump_json(), given.model_dump_json()) == before


@pytest.mark.parametrize("drifts", [False, True])
def test_a_shuffled_split_flatters_only_a_tool_that_drifts(drifts):
    frame = wafers(400).drop(columns="Result")
    if drifts:  # A counter tells a shuffled model where it is in the drift.
        frame["Hours"] = frame.index + np.random.default_rng(0).normal(size=400)
        frame["Thick"] += 3 * np.sin(frame.index / 40)
    analysis = fabnb.analyse(frame, id="Wafer", time="Time", lot="Lot", targets={"Thick": {}})
    recipe = analysis.baselines()["lightgbm"]
    table = analysis.predict_forward("lightgbm", analysis.fit_forward(recipe))
    comparison = analysis.compare_with_shuffling(recipe, analysis.validation_rows(table))
    assert (comparison.shuffled < 0.7 * comparison.forward) == drifts
    assert comparison.flatters or not drifts


@pytest.mark.parametrize(
    ("units", "held", "as_stated"),
    [(1000, 10, "yes"), (1000, 40, "no"), (40, 0, "too little to tell")],
)
def test_the_share_held_is_judged_by_an_interval_no_narrower_than_exact(units, held, as_stated):
    action = np.where(np.arange(units) < held, "hold", "measure")
    scores = pd.DataFrame({"lot": range(units), "split": "test", "predicted": 1, "action": action})
    alarms = metrics.false_alarms(scores, stated=0.01, seed=0)
    exact = binomtest(held, units).proportion_ci()
    assert alarms.as_stated == as_stated
    assert alarms.share["low"] <= exact.low + 1e-9 and alarms.share["high"] >= exact.high - 1e-9

    unchecked = metrics.false_alarms(scores.assign(predicted=np.nan), stated=0.5, seed=0)
    assert unchecked.units == 0 and unchecked.as_stated == "too little to tell"


def test_planted_faults_are_held_and_named_once_they_are_large(trial):
    readings = wafers(600).drop(columns=["Thick", "Result"])
    analysis = fabnb.analyse(readings, id="Wafer", time="Time", lot="Lot")
    _, tested, _ = analysis.learn_normal()
    table = metrics.sensitivity(tested, analysis.study, seed=0).table
    assert 10 < table.loc[3, "held (%)"] < 70
    assert table.loc[20].tolist() == [100, 100]
    with pytest.raises(fabnb.InputError, match="no target"):
        metrics.sensitivity(trial.model, trial.study, seed=0)


def test_the_opening_page_warns_where_the_model_is_not_as_sure_as_it_says(trial):
    def headline(target, calibration, **design):
        verdict = replace(trial.verdicts[target], score=pd.Series({"value": 0.5}))
        sentence = WORDS.in_plain_words(
            verdict=verdict,
            calibration=dict(zip(["low", "value", "high"], calibration, strict=True)),
            board={},
            deciding={target: verdict.usable},
            design=DESIGN | {"coverage": 0.9, "alarm_budget": 0.1, "units": {}} | design,
        )
        return str(sentence)

    honest = headline("Thick", [0.85, 0.88, 0.92], units={"Thick": "nm"})
    assert honest.startswith("Yes. Scored every 24 hours, it typically misses Thick by 0.500 nm (")
    assert honest.endswith(" nm.")
    assert headline("Thick", [0.7, 0.8, 0.85]).endswith("90% intervals hold only 80% of results.")
    assert "Its risks run" not in headline("Result", [0.8, 1.1, 1.4])
    assert "Its risks run high in service" in headline("Result", [1.2, 1.5, 1.8])
    assert "Its risks run low in service" in headline("Result", [0.4, 0.6, 0.8])
    untimed = headline("Result", [0.8, 1.1, 1.4], timed=False)
    assert untimed.endswith("). There is no time column to show that this holds on later units.")


def test_a_small_test_is_said_to_be_too_little(trial):
    small = {"too_few": True, "units": 1200, "failures": 4, "lots": 9}
    facts = {"board": {}, "design": DESIGN}
    verdicts = [replace(trial.verdicts[target], **small) for target in ("Result", "Thick")]
    assert [str(WORDS.finding(verdict=verdict, **facts)) for verdict in verdicts] == [
        "Too little to tell: 1,200 test units with 4 failures in 9 lots",
        "Too little to tell: 1,200 test units in 9 lots",
    ]


@pytest.mark.parametrize(("targets", "unused"), [(THICK, "Result"), (RESULT, "Thick")])
def test_a_trial_without_the_constant_guess_says_that_it_is_needed(targets, unused):
    export = wafers(200).drop(columns=unused)
    roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "targets": targets}
    analysis = fabnb.analyse(export, **roles, split={"folds": 1})
    fitted = analysis.fit_forward(analysis.baselines()["linear"])
    table = analysis.predict_forward("linear", fitted)
    with pytest.raises(fabnb.InputError, match="judged against the model 'constant'"):
        analysis.run_trial(analysis.choose_champion(table, {"linear": fitted[-1]}))
