"""Scoring and recording with a log: recall what is known, decide, and write it down."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np

from fabnb.policy.decide import Memory, decide
from fabnb.policy.intake import set_aside
from fabnb.policy.plan import RANKED, SAMPLED, Ledger, actions
from fabnb.policy.policy import Policy
from fabnb.policy.recent import NEWEST, TEXT, TIMES
from fabnb.policy.trust import LONGEST_RUN
from fabnb.policy.uncertainty import has_failed
from fabnb.read.units import PASS_MARK
from fabnb.serving.log import AMONG, UNTIMED, Log, keyed, target_columns
from fabnb.serving.parts import keep_sites, with_earlier_sites
from fabnb.serving.versions import now
from fabnb.study.audit import Audit
from fabnb.study.earlier import RECALLED
from fabnb.study.study import Columns, Study, take

PREDICTED = ["raw", "scale", "predicted", "low", "high", "risk", "doubts", "reasons", "advice"]
DECIDED = ["action", "basis", "chance_measured", "model", "scored_at", "priority", "skips", "debt"]
PLACES = ["lot", "domain", "chamber"]


def score(
    policy: Policy, batch: Study, log: Log | None, audit: Audit, explain: bool = True
) -> Columns:
    """A row for each target and unit. A unit that this model has decided keeps its decision."""
    units = keyed(batch, batch.units["named"]) | {"sampled": np.full(len(batch), "", object)}
    if log is None:
        rows = _decided(policy, batch, _timed(policy, units, 0), Memory(), audit, explain)
    else:
        with log:
            batch, rows = _with_log(policy, batch, units, log, audit, explain)
    shared = {name: np.tile(units[name], len(policy.rules)) for name in ("unit", "chamber")}
    actual = batch.targets.to_numpy().T.ravel()
    return rows | shared | {"actual": actual, "trusted": rows["doubts"] == ""}


def _with_log(
    policy: Policy, batch: Study, units: Columns, log: Log, audit: Audit, explain: bool
) -> tuple[Study, Columns]:
    given = batch.targets.notna().to_numpy()
    batch, settled = _recalled(policy, batch, units, log)
    clock = log.run("SELECT time FROM decisions ORDER BY decision DESC LIMIT 1")
    units |= _timed(policy, units, clock[0][0] if clock else 0)
    if settled.any():  # Their results go in first, to inform the new units.
        audit.count("units", "scored before, and left as decided", settled.sum())
        _keep_results(batch.take(settled), take(units, settled), given[settled], log, audit)
    if (fresh := ~settled).any():
        new, own = batch.take(fresh), take(units, fresh)
        log.run(f"UPDATE decisions SET current = 0 WHERE decision {AMONG}", own["decision"])
        decided = _decided(policy, new, own, _memory(policy, new, own, log), audit, explain)
        units["decision"][fresh], own["run"] = _write(new, own, decided, log)
        _keep_results(new, own, given[fresh], log, audit)
    return batch, _read(units["decision"], batch, log)


def record(policy: Policy, batch: Study, log: Log, audit: Audit) -> None:
    """Add results to the log. One whose unit has not been scored waits for it."""
    units = keyed(batch, batch.units["named"])
    units["unit"] = batch.units["unit"].str.rstrip(PASS_MARK).to_numpy()
    with log:
        logged = log.decisions(log.find(units, np.ones(len(batch), bool)))
        units["run"] = np.nan_to_num(logged["run"]).astype(int)
        # At a time of its own, a second result is for a rework that is still to be scored.
        second = (np.abs(log.results(units, batch)["actual"] - batch.targets) > 0).any(axis=1)
        is_part = with_earlier_sites(batch, units, log)[1]
        rework = second.to_numpy() & (units["time"] > logged["time"]) & ~is_part
        units["run"][rework], logged["due"][rework] = 0, np.nan
        units["time"] = np.where(units["run"] > 0, logged["time"], np.nan)
        units["arrival"] = np.where(np.isnan(units["arrival"]), logged["due"], units["arrival"])
        given, batch = batch.targets.notna().to_numpy(), with_earlier_sites(batch, units, log)[0]
        _keep_results(batch, units, given, log, audit)
    for name, ranges in policy.intake.ranges.items():
        limits = [ranges.get(domain, (np.nan, np.nan)) for domain in logged["domain"]]
        (low, high), values = np.reshape(limits, (-1, 2)).T, batch.targets[name].to_numpy()
        _note_gross(name, units["unit"], values, (values < low) | (values > high), audit)
    if len(failing := units["unit"][has_failed(batch)]):
        audit.note(f"Failing results: {len(failing):,}, such as {failing[0]}.")


def _note_gross(
    name: str, units: np.ndarray, values: np.ndarray, gross: np.ndarray, audit: Audit
) -> None:
    if gross.any():
        named = set_aside(name, units[gross], values[gross])
        audit.note(f"{named} They count only if later results stay there.")


def _timed(policy: Policy, units: Columns, clock: float) -> Columns:
    """A unit without a time is taken to be running now, with its own result still to come."""
    untimed = np.isnan(units["time"])
    known = np.hstack([clock, policy.recent.times.ravel(), units["time"], units["arrival"]])
    time = np.where(untimed, np.nanmax(known) + untimed.cumsum(), units["time"])
    tickets = [f"{key}/{when}" for key, when in zip(units["key"], time.tolist(), strict=True)]
    added = {"time": time, "arrival": np.where(untimed, np.nan, units["arrival"])}
    added["warning"] = np.where(untimed & bool(policy.shelf), UNTIMED, units["warning"])
    return units | added | {"ticket": np.array(tickets, object), "untimed": untimed}


def _recalled(policy: Policy, batch: Study, units: Columns, log: Log) -> tuple[Study, np.ndarray]:
    """Fill the gaps of `batch` and `units` from the log, and say which need no new decision."""
    bare, untimed = np.isnan(batch.table).all(axis=1), np.isnan(units["time"])
    units["decision"] = log.find(
        units, untimed | bare & batch.targets.notna().any(axis=1).to_numpy()
    )
    units["run"], settled = np.zeros(len(batch), int), np.zeros(len(batch), bool)
    if len(rows := np.flatnonzero(units["decision"])):
        logged = log.decisions(units["decision"][rows])
        old, values = log.study_of(logged, batch.layout), np.array(batch.values)
        changed = (np.abs(values[rows] - old.values) > 0).any(axis=(1, 2), keepdims=True)
        values[rows] = np.where(np.isnan(values[rows]) & ~changed, old.values, values[rows])
        dated = (logged["warning"] == UNTIMED) & ~untimed[rows]
        logged["warning"][dated], logged["time"][dated] = "", units["time"][rows[dated]]
        same = np.isclose(values[rows], old.values, 0, 0, equal_nan=True).all(axis=(1, 2))
        context = {name: column.to_numpy(copy=True) for name, column in batch.context.items()}
        texts = [(units[name], logged[name]) for name in [*PLACES, "warning"]]
        for sent, was in texts + [
            (context[name], old.context[name].to_numpy()) for name in context
        ]:
            sent[rows] = np.where(sent[rows] == "", was, sent[rows])
            same &= sent[rows] == was
        this_model = logged["model"] == policy.version
        settled[rows] = (bare[rows] | same & this_model) & ~dated
        units["run"][rows], units["time"][rows] = logged["run"], logged["time"]
        arrival = units["arrival"][rows]
        units["arrival"][rows] = np.where(np.isnan(arrival), logged["due"], arrival)
        sampled = this_model & np.isin(logged["basis"], SAMPLED)
        units["sampled"][rows[sampled]] = logged["basis"][sampled]
        batch = replace(batch, context=batch.context.assign(**context), values=values)
    batch, results = with_earlier_sites(batch, units, log)[0], log.results(units, batch)
    waited = np.fmax.reduce(np.where(results["run"] > 0, np.nan, results["arrival"]), axis=1)
    units["arrival"] = np.fmax(units["arrival"], waited)
    targets = batch.targets.where(batch.targets.notna(), results["actual"])
    return replace(batch, targets=targets), settled


def _keep_results(batch: Study, units: Columns, given: np.ndarray, log: Log, audit: Audit) -> None:
    """Write the results that are new or changed. `given` marks those that the user just sent."""
    actual, placed = batch.targets.to_numpy(), units["run"][:, None] > 0
    old = log.results(units, batch)
    repeated = actual == old["actual"]
    changed = ~np.isnan(actual) & (~repeated | placed & np.isnan(old["run"]))
    replaced = old["result"][changed & (old["result"] > 0)]
    log.run(f"UPDATE results SET current = 0 WHERE result {AMONG}", replaced)
    # With no time of its own, a result is known to every later unit from now on.
    arrival = np.fmax(units["arrival"], units["time"])
    row, column = np.nonzero(changed)
    new = {
        **{name: units[name][row] for name in ("unit", "key", "lot")},
        "run": np.where(placed[row, 0], units["run"][row], np.nan),
        "target": batch.targets.columns[column],
        "pass_fail": np.array([spec.binary for spec in batch.layout.targets.values()])[column],
        "actual": actual[changed],
        "arrival": arrival[row],
        "recorded_at": np.full(len(row), now(), object),
    }
    log.add("results", new)
    keep_sites(batch, units, log)
    fates = np.select(
        [~placed, repeated, old["result"] > 0],
        ["kept until their units are scored", "already in the log", "replaced an earlier value"],
        "added to the log",
    )
    for fate, count in Counter(fates[given].tolist()).items():
        audit.count("results", fate, count)


def _memory(policy: Policy, batch: Study, units: Columns, log: Log) -> Memory:
    """Every query reads a bounded number of rows from an index, however long the log is."""
    found = log.columns(
        "SELECT d.decision, d.unit, d.lot, domain, chamber, time, arrival, context, layout, "
        "inputs, action, r.target, pass_fail, actual, raw, abs(actual - predicted) / scale AS miss "
        "FROM results r CROSS JOIN decisions d ON d.run = r.run AND d.current "
        "LEFT JOIN predictions p ON p.decision = d.decision AND p.target = r.target "
        "AND model = ? AND raw IS NOT NULL "
        "WHERE r.current AND r.run IS NOT NULL AND arrival < ? ORDER BY arrival DESC LIMIT ?",
        *(policy.version, units["time"].max(), NEWEST * len(policy.rules)),
    )
    column = target_columns(found, batch)
    found, column = take(found, column >= 0), column[column >= 0]
    _, firsts, row = np.unique(found["decision"], return_index=True, return_inverse=True)
    results = take({name: found[name] for name in TEXT + TIMES}, firsts)  # With the last arrival.
    for name in ("actual", "raw", "miss"):
        results[name] = np.full((len(firsts), len(policy.rules)), np.nan)
        results[name][row, column] = found[name]

    before, ledger = [], Ledger()
    recalled = RECALLED if policy.intake.earlier or policy.normal else LONGEST_RUN
    places = [units, found] if policy.intake.earlier else [units]
    for domain, chamber in {
        p for own in places for p in zip(own["domain"], own["chamber"], strict=True)
    }:
        times = units["time"][(units["domain"] == domain) & (units["chamber"] == chamber)]
        # A unit that comes late may share its batch with the newest, and each needs its own past.
        for until in {times.min(), times.max()} if len(times) else {units["time"].max()}:
            before += log.run(
                "SELECT decision FROM decisions WHERE current AND domain = ? AND chamber = ? "
                "AND time < ? ORDER BY time DESC LIMIT ?",
                *(domain, chamber, until, recalled),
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
    earlier = log.columns(
        f"SELECT * FROM decisions WHERE current AND decision {AMONG}",
        np.array([row[0] for row in before + plans[:LONGEST_RUN]], int),
    )
    measured = log.study_of(take(found, firsts), batch.layout)
    return Memory(measured, results, log.study_of(earlier, batch.layout), ledger)


def _decided(
    policy: Policy, batch: Study, units: Columns, memory: Memory, audit: Audit, explain: bool
) -> Columns:
    rows = decide(policy, batch, units, memory, explain)
    audit.count("units", "decided", len(batch))
    for name, gross in zip(policy.rules, rows["gross"].reshape(-1, len(batch)), strict=True):
        _note_gross(name, units["unit"], batch.targets[name].to_numpy(), gross, audit)
    stamps = {"model": policy.version, "scored_at": now()}
    return rows | {
        name: np.full(len(rows["target"]), text, object) for name, text in stamps.items()
    }


def _write(batch: Study, units: Columns, rows: Columns, log: Log) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's decision and run. The last row written is the newest, with the plan's state."""
    order = np.argsort(units["time"], kind="stable")
    (last,) = log.run("SELECT coalesce(max(decision), 0) FROM decisions")[0]
    decision = last + 1 + np.argsort(order)
    context = batch.context.to_dict("records") or [{}] * len(batch)
    new = {name: units[name] for name in ["unit", "key", *PLACES, "time", "warning"]} | {
        "decision": decision,
        "run": np.where(units["run"] > 0, units["run"], decision),
        "due": units["arrival"],
        "context": np.array([json.dumps(texts) for texts in context], object),
        "layout": np.full(len(batch), log.layout(batch)),
        "inputs": np.array([row.tobytes() for row in batch.table.astype("<f4")], object),
    }
    log.add("decisions", take(new | {name: rows[name] for name in DECIDED}, order))
    predicted = {name: rows[name] for name in ["target", *PREDICTED] if name in rows}
    log.add("predictions", predicted | {"decision": np.resize(decision, len(rows["target"]))})
    return decision, new["run"]


def _read(decisions: np.ndarray, batch: Study, log: Log) -> Columns:
    rows = log.columns(
        f"SELECT t.value AS target, {', '.join(DECIDED + PREDICTED)} "
        "FROM json_each(?) t CROSS JOIN json_each(?) u CROSS JOIN decisions d "
        "ON d.decision = u.value LEFT JOIN predictions p "
        "ON p.decision = d.decision AND p.target = t.value ORDER BY t.key, u.key",
        *(batch.targets.columns.to_numpy(), decisions),
    )
    rows["basis"][np.resize(has_failed(batch), len(rows["basis"]))] = "failed result"
    rows["doubts"][np.equal(rows["doubts"], np.array(None))] = "scored before this target was added"
    return rows | {"action": actions(rows["basis"])}
