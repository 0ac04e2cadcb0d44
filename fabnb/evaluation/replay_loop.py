"""Run the test period through the code that `fabnb score` and `fabnb record` run."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from fabnb.durations import HOUR
from fabnb.evaluation.replay_figures import Replay
from fabnb.policy.decisions import Action
from fabnb.policy.policy import Policy
from fabnb.serving.log import Log
from fabnb.serving.recording import record
from fabnb.serving.scoring import score
from fabnb.serving.submission import Submission
from fabnb.study.audit import Audit
from fabnb.study.scores import failed
from fabnb.study.splits import BLOCK_UNITS
from fabnb.study.study import Study

type Progress = Callable[[int, int], None]  # Is told how much has been done, and of how much.

UNUSED_SCORES = ["actual", "scored_at", "model", "reasons", "advice"]


def replay(policy: Policy, study: Study, progress: Progress | None = None) -> Replay:
    """Score the test units batch by batch, and record only the results that the plan asked for."""
    seed = policy.champion.seed
    test = study.take((study.units["split"] == "test") & study.units["domain"].isin(policy.domains))
    test = _with_absent_units(test, seed)
    # Gross results come back from the line as they were typed.
    exported = replace(test, targets=test.targets.fillna(test.set_aside))

    log = Log(None)
    batches = _batches(test.units["time"], policy.plan.batch_hours)
    parts = []
    for done, rows in enumerate(batches, start=1):
        scores = _serve(policy, exported.take(rows), log)
        parts.append(scores.assign(row=np.tile(rows, len(policy.rules))))
        if progress:
            progress(done, len(batches))

    scores = pd.concat(parts, ignore_index=True)
    truth = _truth(test, exported.targets, scores["row"], scores["target"])
    rows_with_truth = pd.concat([scores.drop(columns=[*UNUSED_SCORES, "row"]), truth], axis=1)
    return Replay(rows_with_truth, policy.layout, policy.plan, seed)


def _serve(policy: Policy, batch: Study, log: Log) -> pd.DataFrame:
    """Score a batch without its results, and then record those of the units that were measured."""
    blind = replace(batch, targets=batch.targets * np.nan)
    scores = score(policy, Submission.of(blind), log, Audit(), explain=False)
    # A unit has the same action in each target's row, and the first target's rows come first.
    measured = scores["action"].to_numpy()[: len(batch)] != Action.SKIP
    record(policy, Submission.of(batch.take(measured)), log, Audit())
    return scores


def _batches(time: pd.Series, batch_hours: float) -> list[np.ndarray]:
    """The rows that are scored together. Without times, they go by the cassette."""
    if time.notna().any():
        batch = (time - time.min()) // (HOUR * batch_hours)
    else:
        batch = time.index // BLOCK_UNITS
    return list(time.groupby(batch).indices.values())


def _truth(test: Study, typed: pd.DataFrame, rows: pd.Series, targets: pd.Series) -> pd.DataFrame:
    """What really happened, for each of these pairs of a unit and a target.

    `typed` also has the results that were set aside. They are no `actual`, but they have `failed`.
    """
    specs = test.layout.targets
    failures = {name: failed(typed[name].to_numpy(), spec) for name, spec in specs.items()}
    known_failures = pd.DataFrame(failures, dtype=float).where(typed.notna())
    columns = test.targets.columns.get_indexer(targets)
    units = test.units.loc[rows, ["lot", "period", "weight", "time", "arrival"]]
    return units.reset_index(drop=True).assign(
        actual=test.targets.to_numpy()[rows, columns],
        failed=known_failures.to_numpy()[rows, columns],
    )


def _with_absent_units(test: Study, seed: int) -> Study:
    """An export may hold only the units that an earlier plan measured.

    Unmeasured copies of its audits then stand in for the skipped ones, so that the budget is spent
    on the whole line.
    """
    others_stood_for = test.units["weight"].to_numpy() - 1
    unmeasured = (~test.has_result).sum()
    absent = round(others_stood_for.sum() - unmeasured)
    if absent < len(test) / 2:  # So few may be the chance of the audits alone.
        return test

    rng = np.random.default_rng(seed)
    copied = rng.choice(len(test), absent, p=others_stood_for / others_stood_for.sum())
    whole = test.take(np.concatenate([np.arange(len(test)), copied]))
    copies = whole.units.index[len(test) :]
    whole.targets.loc[copies] = np.nan
    whole.units.loc[copies, "unit"] += " copy " + copies.astype(str)
    whole.units.loc[copies, "time"] = test.units["time"].quantile(rng.random(absent)).to_numpy()
    return whole
