"""Scoring and recording with a log: recall what is known, decide, and write it down."""

import hashlib
import json
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from fabnb.decisions.decide import Decisions, Memory, decide, with_failures
from fabnb.decisions.intake import set_aside
from fabnb.decisions.log import AMONG, Log, loose
from fabnb.decisions.plan import RANKED, SAMPLED, Ledger, actions
from fabnb.decisions.policy import Policy
from fabnb.decisions.recent import NEWEST
from fabnb.decisions.trust import LONGEST_RUN
from fabnb.study.audit import Audit
from fabnb.study.study import Study

PREDICTED = ["raw", "scale", "predicted", "low", "high", "risk", "doubts", "reasons", "advice"]
DECIDED = ["action", "basis", "chance_measured", "model", "scored_at"]
PLACES = ["lot", "domain", "chamber"]


def score(
    policy: Policy, batch: Study, log: Log | None, audit: Audit, explain: bool = True
) -> pd.DataFrame:
    """A row for each target and unit. A unit that this model has decided keeps its decision."""
    batch = _keyed(batch)
    if log is None:
        batch = _timed(policy, batch, -np.inf)
        return _rows(batch, _decided(policy, batch, Memory.empty(batch), audit, explain))
    with log:
        given = batch.targets
        batch, settled = _recalled(policy, batch, log)
        clock = log.run("SELECT time FROM decisions ORDER BY decision DESC LIMIT 1")
        batch = _timed(policy, batch, clock[0][0] if clock else -np.inf)
        fresh, decision = ~settled, batch.units["decision"].to_numpy(copy=True)
        audit.count("units", "scored before, and left as decided", settled.sum())
        log.run(f"UPDATE decisions SET current = 0 WHERE decision {AMONG}", decision[fresh])
        _keep_results(batch.take(settled), given[settled], log, audit)
        if fresh.any():
            new = batch.take(fresh)
            decided = _decided(policy, new, _memory(policy, new, log), audit, explain)
            decision[fresh] = new.units["decision"] = _write(new, decided, log)
            new.units["run"] = new.units["run"].where(new.units["run"] > 0, new.units["decision"])
            _keep_results(new, given[fresh], log, audit)
        return _rows(batch, _read(decision, batch, log))


def record(policy: Policy, batch: Study, log: Log, audit: Audit) -> None:
    """Add results to the log. One whose unit has not been scored waits for it."""
    batch = _keyed(batch)
    with log:
        found = log.find(batch.units, np.ones(len(batch), bool))
        logged = _logged(found, log)
        units = batch.units.assign(
            run=logged["run"].fillna(0).astype(int),
            time=logged["time"],
            arrival=batch.units["arrival"].fillna(logged["due"]),
        )
        _keep_results(replace(batch, units=units), batch.targets, log, audit)
    for name, ranges in policy.intake.ranges.items():
        limits = [ranges.get(domain, (np.nan, np.nan)) for domain in logged["domain"]]
        (low, high), values = np.reshape(limits, (-1, 2)).T, batch.targets[name].to_numpy()
        if (wild := (values < low) | (values > high)).any():
            audit.note(_set_aside(name, units["unit"][wild], values[wild]))
    if (failing := with_failures(np.full(len(batch), ""), batch) != "").any():
        audit.note(f"Failing results: {failing.sum():,}, such as {units['unit'][failing].iat[0]}.")


def _set_aside(name: str, units: pd.Series, values: np.ndarray) -> str:
    return f"{set_aside(name, units, values)} They count only if later results stay there."


def _keyed(batch: Study) -> Study:
    """A unit without an id is known by its time and readings."""
    units = batch.units
    keys = pd.Series([loose(unit) for unit in units["unit"].tolist()], dtype=str)
    if len(rows := np.flatnonzero(~units["named"])):
        contents = np.nan_to_num(np.column_stack([units["time"], batch.table])[rows], nan=np.inf)
        marks = pd.Series([hashlib.sha1(row.tobytes()).hexdigest() for row in contents], rows)
        keys[rows] = "#" + marks + "-" + marks.groupby(marks).cumcount().astype(str)
    return replace(batch, units=units.assign(key=keys, sampled=""))


def _timed(policy: Policy, batch: Study, clock: float) -> Study:
    """A unit without a time is taken to be running now, with its own result still to come."""
    units = batch.units
    untimed = units["time"].isna()
    now = np.nanmax([clock, policy.recent.times.max(initial=0), *units[["time", "arrival"]].max()])
    time = units["time"].mask(untimed, now + untimed.cumsum())
    tickets = [f"{key}/{time}" for key, time in zip(units["key"].tolist(), time, strict=True)]
    added = {"time": time, "arrival": units["arrival"].mask(untimed), "ticket": tickets}
    return replace(batch, units=units.assign(**added, untimed=untimed))


def _logged(decisions: np.ndarray, log: Log) -> pd.DataFrame:
    rows = log.frame(f"SELECT * FROM decisions WHERE decision {AMONG}", decisions[decisions > 0])
    rows = rows.astype(dict.fromkeys(("run", "time", "due", "chance_measured"), float))
    return rows.set_index("decision").reindex(decisions).reset_index(drop=True)


def _recalled(policy: Policy, batch: Study, log: Log) -> tuple[Study, np.ndarray]:
    """The batch with its gaps filled from the log, and which units need no new decision."""
    bare = np.isnan(batch.table).all(axis=1)
    found = log.find(batch.units, bare | batch.units["time"].isna().to_numpy())
    units, context = batch.units.assign(decision=found, run=0), batch.context.copy()
    settled, values = np.zeros(len(batch), bool), batch.values
    if len(rows := np.flatnonzero(found)):
        old = log.study_of(_logged(found[rows], log), batch)
        values = np.array(batch.values)
        values[rows] = np.where(np.isnan(values[rows]), old.values, values[rows])
        texts = [(units, old.units, name) for name in [*PLACES, "warning"]]
        same = np.isclose(values[rows], old.values, 0, 0, equal_nan=True).all(axis=(1, 2))
        for own, logged, name in texts + [(context, old.context, name) for name in context]:
            was, now = logged[name].to_numpy(), own[name].to_numpy()[rows]
            own.loc[rows, name] = np.where(now == "", was, now)
            same &= (now == "") | (now == was)
        this_model = (old.units["model"] == policy.version).to_numpy()
        settled[rows] = bare[rows] | same & this_model
        units.loc[rows, "run"] = old.units["run"].to_numpy(int)
        units.loc[rows, "time"] = old.units["time"].to_numpy()
        units["arrival"] = units["arrival"].fillna(old.units["due"].set_axis(rows))
        sampled = this_model & old.units["basis"].isin(SAMPLED).to_numpy()
        units.loc[rows[sampled], "sampled"] = old.units["basis"].to_numpy()[sampled]
    results = _results(units, batch, log).pivot(index="row", columns="target", values="actual")
    targets = batch.targets.fillna(results.astype(float))
    return replace(batch, units=units, context=context, targets=targets, values=values), settled


def _results(units: pd.DataFrame, like: Study, log: Log) -> pd.DataFrame:
    """The logged results of these units, by `row`, with those that were waiting for them."""
    columns = (
        "SELECT result, run, key, target, pass_fail, actual, arrival FROM results WHERE current"
    )
    own = log.frame(f"{columns} AND run {AMONG}", units["run"][units["run"] > 0])
    waiting = log.frame(f"{columns} AND run IS NULL AND key {AMONG}", units["key"])
    rows = units[["run", "key"]].reset_index(names="row")
    matched = pd.concat(
        [
            waiting.astype({"key": str}).merge(rows[["row", "key"]], on="key"),
            own.astype({"run": int}).merge(rows[["row", "run"]], on="run"),
        ]
    )
    return matched[_of_targets(matched, like)].drop_duplicates(["row", "target"], keep="last")


def _of_targets(results: pd.DataFrame, like: Study) -> pd.Series:
    kinds = {name: int(spec.binary) for name, spec in like.layout.targets.items()}
    return results["target"].map(kinds) == results["pass_fail"]


def _keep_results(batch: Study, given: pd.DataFrame, log: Log, audit: Audit) -> None:
    """Write the results that are new or changed. `given` are those that the user just sent."""
    row, column = np.nonzero(batch.targets.notna().to_numpy())
    if not len(row):
        return
    units = batch.units.iloc[row].reset_index(drop=True)
    new = units[["unit", "key"]].assign(
        run=units["run"].where(units["run"] > 0),
        target=batch.targets.columns[column],
        pass_fail=np.array([int(spec.binary) for spec in batch.layout.targets.values()])[column],
        actual=batch.targets.to_numpy()[row, column],
        # With no time of its own, a result is known to every later unit from now on.
        arrival=np.fmax(units["arrival"], units["time"]),
        recorded_at=_now(),
    )
    old = _results(batch.units, batch, log).set_index(["row", "target"])
    old = old.reindex(pd.MultiIndex.from_arrays([row, new["target"]])).reset_index(drop=True)
    repeated = (old["actual"] == new["actual"]).to_numpy()
    unchanged = repeated & (old["run"].notna() | new["run"].isna()).to_numpy()
    replaced = old["result"][~unchanged].dropna().astype(int)
    log.run(f"UPDATE results SET current = 0 WHERE result {AMONG}", replaced)
    log.add("results", new[~unchanged])
    fates = np.select(
        [new["run"].isna(), repeated, old["result"].notna()],
        ["kept until their units are scored", "already in the log", "replaced an earlier value"],
        "added to the log",
    )
    for fate in fates[given.notna().to_numpy()[row, column]].tolist():
        audit.count("results", fate, 1)


def _memory(policy: Policy, batch: Study, log: Log) -> Memory:
    """Every query reads a bounded number of rows from an index, however long the log is."""
    names, units = list(policy.rules), batch.units
    results = log.frame(
        "SELECT d.decision, d.unit, lot, domain, chamber, time, arrival, context, layout, inputs, "
        "r.target, pass_fail, actual, raw, abs(actual - predicted) / scale AS miss "
        "FROM results r CROSS JOIN decisions d ON d.run = r.run AND d.current "
        "LEFT JOIN predictions p ON p.decision = d.decision AND p.target = r.target "
        "AND model = ? AND raw IS NOT NULL "
        "WHERE r.current AND r.run IS NOT NULL AND arrival < ? ORDER BY arrival DESC LIMIT ?",
        policy.version,
        units["time"].max(),
        NEWEST * len(names),
    )
    results = results[_of_targets(results, batch)]
    firsts = results.drop_duplicates("decision")[::-1]  # Each with its latest arrival.
    row = pd.Index(firsts["decision"]).get_indexer(results["decision"])
    actual, raw, misses = np.full((3, len(firsts), len(names)), np.nan)
    for array, name in ((actual, "actual"), (raw, "raw"), (misses, "miss")):
        array[row, pd.Index(names).get_indexer(results["target"])] = results[name].astype(float)
    measured = log.study_of(firsts.astype({"time": float, "arrival": float}), batch)

    before, ledger = [], Ledger()
    for (domain, chamber), start in units.groupby(["domain", "chamber"])["time"].min().items():
        before += log.run(
            "SELECT decision FROM decisions WHERE current AND domain = ? AND chamber = ? "
            "AND time < ? ORDER BY time DESC LIMIT ?",
            *(domain, chamber, start, LONGEST_RUN),
        )
        newest = "SELECT chamber, skips FROM decisions WHERE chamber = ? ORDER BY decision DESC"
        ledger.skips.update(log.run(f"{newest} LIMIT 1", chamber))
    plans = log.run(
        "SELECT decision, current AND model = ?, priority, debt FROM decisions "
        "ORDER BY decision DESC LIMIT ?",
        *(policy.version, 2 * RANKED),
    )
    ledger.priorities = [rank for _, own, rank, _ in plans[::-1] if own and rank is not None]
    ledger.debt = plans[0][3] if plans else 0.0
    earlier = log.frame(
        f"SELECT * FROM decisions WHERE current AND decision {AMONG}",
        np.array([row[0] for row in before + plans[:LONGEST_RUN]], int),
    )
    return Memory(
        replace(measured, targets=pd.DataFrame(actual, columns=names)),
        raw,
        misses,
        log.study_of(earlier, batch),
        ledger,
    )


def _decided(
    policy: Policy, batch: Study, memory: Memory, audit: Audit, explain: bool
) -> Decisions:
    decided = decide(policy, batch, memory, explain)
    decided.units = decided.units.assign(model=policy.version, scored_at=_now())
    audit.count("units", "decided", len(batch))
    for name, rows in decided.targets.items():
        if (wild := rows["set_aside"]).any():
            audit.note(_set_aside(name, batch.units["unit"][wild], batch.targets[name][wild]))
    return decided


def _write(batch: Study, decided: Decisions, log: Log) -> np.ndarray:
    """Rows go in in the plan's order, so that the last one holds its state."""
    units, order = batch.units, np.argsort(batch.units["time"].to_numpy(), kind="stable")
    (last,) = log.run("SELECT coalesce(max(decision), 0) FROM decisions")[0]
    decision = last + 1 + np.argsort(order)
    context = batch.context.to_dict("records") or [{}] * len(batch)
    rows = units[["unit", "key", *PLACES, "time", "warning"]].assign(
        decision=decision,
        run=np.where(units["run"] > 0, units["run"], decision),
        due=units["arrival"],
        context=[json.dumps(texts) for texts in context],
        layout=log.layout(batch),
        inputs=[row.tobytes() for row in batch.table.astype("<f4")],
    )
    log.add("decisions", pd.concat([rows, decided.units], axis=1).iloc[order])
    for name, rows in decided.targets.items():
        log.add("predictions", rows[PREDICTED].assign(decision=decision, target=name))
    return decision


def _read(decisions: np.ndarray, batch: Study, log: Log) -> Decisions:
    units = log.frame(
        f"SELECT decision, priority, {', '.join(DECIDED)} FROM decisions WHERE decision {AMONG}",
        decisions,
    )
    units = units.set_index("decision").loc[decisions].reset_index(drop=True)
    units["basis"] = with_failures(units["basis"].to_numpy(), batch)
    units["action"] = actions(units["basis"].to_numpy())
    targets = {}
    for name in batch.targets:
        query = f"SELECT * FROM predictions WHERE target = ? AND decision {AMONG}"
        rows = log.frame(query, name, decisions).set_index("decision").reindex(decisions)
        rows = rows.astype(dict.fromkeys(PREDICTED[:6], float)).reset_index(drop=True)
        targets[name] = rows.fillna({"doubts": "scored before this target was added"})
    return Decisions(units, targets)


def _rows(batch: Study, decided: Decisions) -> pd.DataFrame:
    shared = {name: decided.units[name] for name in [*DECIDED, "priority"]}
    shared |= {name: batch.units[name] for name in ("unit", "chamber")}
    parts = [
        pd.DataFrame(
            shared
            | {column: rows[column] for column in PREDICTED}
            | {"target": name, "actual": batch.targets[name], "trusted": rows["doubts"] == ""}
        )
        for name, rows in decided.targets.items()
    ]
    return pd.concat(parts, ignore_index=True)


def _now() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
