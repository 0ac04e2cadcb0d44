"""How a model is doing in service: its logged decisions beside the results that came later."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fabnb.evaluation import metrics
from fabnb.evaluation.verdict import LEAST_LOTS
from fabnb.policy.policy import Policy
from fabnb.policy.shelf import DAY
from fabnb.policy.uncertainty import failed
from fabnb.serving import charts
from fabnb.serving.log import Log
from fabnb.serving.versions import now
from fabnb.study.history import history, history_name, streams
from fabnb.study.plausible import gross
from fabnb.study.study import Study

MOST_UNITS = 20_000
LEAST_RESULTS = 15
LATELY = 30  # A signal stands for this many results, and at least until the next batch's are in.
LATELY_PASS_FAIL = 100  # A rate of failures takes more results to show.
NEWEST_UNITS = 200  # Those whose trust and sensors are looked at.
ROWS = """
SELECT d.unit, domain, chamber, time, scored_at, action, basis, p.*, actual, arrival
FROM decisions d JOIN predictions p USING (decision)
LEFT JOIN results r ON r.current AND r.run = d.run AND r.target = p.target
WHERE d.current AND model = ? ORDER BY decision DESC LIMIT ?"""


@dataclass(frozen=True)
class Status:
    """`figures` has a row for each target, overall and by chamber. `charts` has one for each of
    their results, with a column for each chart, on which 1 is the limit."""

    summary: dict[str, Any]  # With `state`, `alarms` and `next`.
    figures: pd.DataFrame
    charts: pd.DataFrame


def status(policy: Policy, log: Log) -> Status:
    with log:
        rows = pd.DataFrame(log.columns(ROWS, policy.version, MOST_UNITS * len(policy.rules)))
        rows = rows.sort_values(["time", "decision"])
        rows = rows[rows["target"].isin([*policy.layout.deciding, *policy.layout.maps])]
        units = rows.drop_duplicates("decision")
        newest_units = log.decisions(units["decision"].tail(NEWEST_UNITS).to_numpy(int))
        inputs = log.study_of(newest_units, policy.layout)
    figures, drawn = [], []
    signals: dict[tuple, list[str]] = defaultdict(list)
    for target, own in rows.groupby("target", sort=False):
        promised = policy.provenance.get("promised", {}).get(target, {})
        own = _beside_training(own, policy, target)
        own = own.assign(peer=_moving_average(own, policy))
        parts = list(own.groupby("chamber")) if own["chamber"].nunique() > 1 else []
        for chamber, part in [("all", own), *parts]:
            place = {"target": target, "chamber": chamber}
            figures.append(place | _figures(part, policy, target, promised))
            chart = _chart(part, policy, target, promised)
            drawn.append(part.loc[chart.index, ["time"]].assign(**place).join(chart))
            for what in _signals(chart, part, policy, promised):
                signals[target, what] += [chamber] * (part is not own)
    alarms = [
        f"{target}{' in ' * bool(chambers)}{', '.join(chambers)}: {what}"
        for (target, what), chambers in signals.items()
    ]
    newest, until = (units["time"].max(), policy.shelf.until) if policy.shelf else (np.nan, np.nan)
    summary = {
        "model": policy.version,
        "state": "alarm" if alarms else "healthy",
        "alarms": alarms,
        "drifting_sensors": _drifting(policy, inputs),
        "last_scored": max(units["scored_at"], default=None),
        "model_age_days": (newest - until) / DAY,
        "newest_result_age_days": (newest - rows.dropna(subset="actual")["time"].max()) / DAY,
        "budget": policy.plan.budget,
    }
    charted = pd.concat(drawn) if drawn else pd.DataFrame()
    if not alarms and rows["decision"][charted.index].nunique() < LEAST_RESULTS:
        summary["state"] = "too little to tell"
    table = pd.DataFrame(figures)
    summary["next"] = _next(summary, table, units[-NEWEST_UNITS:])
    return Status(summary, table, charted)


def _beside_training(rows: pd.DataFrame, policy: Policy, target: str) -> pd.DataFrame:
    """Adds what the results that the model remembers say about each logged one."""
    column, recent = list(policy.rules).index(target), policy.recent.results
    trained = pd.DataFrame({n: v[:, column] if v.ndim > 1 else v for n, v in recent.items()})
    trained = trained.dropna(subset="actual").sort_values("time", kind="stable")
    # A result that the model learnt from would flatter it.
    same = ["unit" if policy.intake.data.id else "time", "actual"]
    raw = rows["raw"].mask(rows.set_index(same).index.isin(trained.set_index(same).index))
    # A typo would swamp the figures. It stays in the charts, since a run of them is a fault.
    typo = gross(rows, rows["actual"].to_numpy(), policy.intake.ranges.get(target, {}))
    # A model that was retrained soon after a shift still has some of it as a bias, which is known.
    window = LATELY_PASS_FAIL if policy.layout.targets[target].binary else LATELY
    newest = trained.groupby(streams(trained)).tail(window)
    errors = (newest["actual"] - newest["raw"]).groupby(streams(newest))
    bias = errors.mean()[errors.mean().abs() > 3 * errors.sem()]
    return rows.assign(
        raw=raw,
        typo=typo,
        sound=raw.notna() & rows["actual"].notna() & ~typo,
        level=trained["actual"].groupby(streams(trained)).mean().reindex(streams(rows)).to_numpy(),
        known_bias=bias.reindex(streams(rows), fill_value=0).to_numpy(),
    )


def _moving_average(rows: pd.DataFrame, policy: Policy) -> np.ndarray | float:
    """Like the model, it learns of a result only after that unit's batch."""
    batch = 3600 * policy.plan.batch_hours if policy.shelf else 1
    known = rows.assign(arrival=np.fmax(rows["arrival"], (rows["time"] // batch + 1) * batch - 1))
    labels = rows[["actual"]].where(rows["sound"], axis=0).to_numpy()
    return history(known, labels, [""]).get(history_name("", "moving average"), np.nan)


def _figures(rows: pd.DataFrame, policy: Policy, target: str, promised: dict) -> dict[str, float]:
    """Errors are those of units with sound inputs, and an audit stands for the skipped ones."""
    from scipy.stats import beta

    spec, skipped = policy.layout.targets[target], (rows["action"] == "skip").sum()
    found = {"units": len(rows), "results": rows["actual"].count()}
    found |= {"measured": 1 - skipped / len(rows), "held": (rows["action"] == "hold").mean()}
    found["distrusted"] = (rows["doubts"] != "").mean()
    found |= {"set_aside": rows["typo"].sum()} if rows["typo"].any() else {}
    known = rows[rows["sound"]]
    # Results of skipped units are as good as audits, and both stand for all the low-risk units.
    low = rows["basis"].isin(["low risk", "random audit"])
    audits = rows.loc[low & ~rows["typo"], "actual"].dropna()
    known = known.assign(weight=np.where(low[known.index], low.sum() / max(len(audits), 1), 1))
    if len(known):
        score, weight = metrics.main_score(spec.binary), known["weight"] / known["weight"].sum()
        peer = known.dropna(subset="peer").assign(predicted=known["peer"])
        found[score] = metrics.scores(known, spec.binary)[score].item()
        found[f"{score}_promised"] = promised.get(score, np.nan)
        if len(peer):
            found[f"{score}_moving_average"] = metrics.scores(peer, spec.binary)[score].item()
        found["bias"] = weight @ (known["actual"] - known["predicted"])
        if spec.binary:
            found |= {"failures": known["actual"].sum(), "expected": known["predicted"].sum()}
        else:
            found["coverage"] = weight @ known["actual"].between(known["low"], known["high"])
            found |= _levels(known.tail(LATELY)) if len(known) >= LEAST_RESULTS else {}
    if skipped and len(audits) and (spec.binary or spec.has_limits):
        bad = failed(audits.to_numpy(), spec).sum()
        found["escapes"] = skipped * bad / len(audits)
        found["escapes_at_most"] = skipped * beta.ppf(0.95, bad + 1, len(audits) - bad or 1e-9)
    return found


def _levels(lately: pd.DataFrame) -> dict[str, float]:
    """A shift that the model has followed leaves no error, but it shows here."""
    moved, weight = (lately["actual"] - lately["level"]).to_numpy(), lately["weight"].to_numpy()
    shift = np.average(moved, weights=weight)
    noise = np.linalg.norm(weight * (moved - shift)) / weight.sum()
    recalibration = (lately["predicted"] - lately["raw"]).mean()
    return {"level_shift": shift, "level_noise": noise, "recalibration": recalibration}


def _chart(rows: pd.DataFrame, policy: Policy, target: str, promised: dict) -> pd.DataFrame:
    if policy.normal:
        usual = 2 * policy.normal.false_alarms  # That rate is itself an estimate.
        steps = charts.odds(rows["action"] == "hold", usual, (1 + usual) / 2)
        return charts.cusum(pd.DataFrame({"far more units are held than usual": steps}, rows.index))
    known = rows.dropna(subset=["actual", "raw"])
    return charts.cusum(charts.evidence(known, policy.rules[target], promised))


def _signals(chart: pd.DataFrame, rows: pd.DataFrame, policy: Policy, promised: dict) -> list[str]:
    time = rows["time"][chart.index]
    batch = (time >= time.max() - 3600 * policy.plan.batch_hours).sum() if policy.shelf else 0
    found = list(chart.columns[(chart.tail(max(LATELY, batch)) >= 1).any()])
    mended = rows["doubts"].str.startswith("no result from") & (rows["time"] <= time.max())
    doubts = rows["doubts"].mask(mended, "").tail(2 * LATELY)
    share = (doubts != "").mean()
    if len(doubts) >= LEAST_RESULTS and share >= (1 + promised.get("distrusted", 0)) / 2:
        cause = doubts[doubts != ""].str.split("; ").str[0].mode()[0]
        found.append(f"most of the newest units are not trusted ({cause})")
    return found


def _drifting(policy: Policy, study: Study) -> dict[str, float] | None:
    """Sensors whose typical lot is clearly over a standard deviation from the training mean."""
    units = study.units
    lots = np.where(units["lot"] == "", np.arange(len(units)) // 10, units["lot"]).astype(str)
    levels = study.columns["statistic"].isin(["", "mean"]).to_numpy()
    found = []
    for domain, usual in policy.trust.domains.items():
        own = (units["domain"] == domain).to_numpy()
        if len(set(lots[own])) >= LEAST_LOTS:
            scaled = ((study.frame()[own] - usual.centre) / usual.spread).loc[:, levels]
            by_lot = scaled.groupby(lots[own]).median().add_suffix(f" in {domain}" * bool(domain))
            found.append(by_lot.median()[by_lot.median().abs() - 2 * by_lot.sem() > 1])
    return pd.concat(found).sort_values(key=abs)[::-1].head(10).to_dict() if found else None


def _next(summary: dict[str, Any], figures: pd.DataFrame, units: pd.DataFrame) -> list[str]:
    steps, budget = [], summary["budget"]
    distrust = ["not trusted (" in alarm for alarm in summary["alarms"]]
    if any(distrust):
        steps.append(
            "Mend the cause of the distrust, or retrain. Untrusted units are all measured."
        )
    if not all(distrust):
        steps.append(
            "Measure every unit, and check the tool and the gauge. If this began with a new "
            "version, go back with `fabnb use`. If the change is here to stay, set "
            f"`data.log_until` to '{now()[:-1]}', with the quotes, and run `dvc repro`."
        )
    if summary["state"] == "too little to tell":
        steps.append("Score new units with `fabnb score`, then add results with `fabnb record`.")
    if summary["drifting_sensors"]:
        steps.append(f"Find out why {next(iter(summary['drifting_sensors']))} has moved.")
    levels = figures.reindex(columns=["level_shift", "level_noise", "rmse_promised"])
    clear = levels["level_shift"].abs() - 2 * levels["level_noise"] > levels["rmse_promised"]
    if clear.any() and not summary["alarms"]:
        moved = figures.loc[levels["level_shift"][clear].abs().idxmax()]
        steps.append(
            f"The model still holds, but {moved['target']} now runs {moved['level_shift']:+.3g} "
            f"from its level in training (chamber: {moved['chamber']}). Check the process."
        )
    if budget and len(units) == NEWEST_UNITS and figures["measured"][0] > 1.1 * budget:
        forced = units["basis"][~units["basis"].isin(["risk", "random audit", "low risk"])]
        cause = f", most often for '{forced.mode()[0]}'" if len(forced) else ""
        steps.append(f"The budget of {budget:.0%} is overspent{cause}.")
    return steps or ["Carry on scoring and recording."]
