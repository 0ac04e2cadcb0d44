"""Run the test period through the code that `fabnb score` and `fabnb record` run."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from fabnb.durations import HOUR
from fabnb.evaluation.replay_figures import Replay
from fabnb.policy.batch import Batch, Ledger
from fabnb.policy.decisions import Action, Predictions
from fabnb.policy.plan import choose_actions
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

# A model that leans on feedback is replayed in full for each draw of the audits. It gets as many
# draws as fit in this many batches, within these limits.
BATCHES_FOR_DRAWS = 100
LEAST_DRAWS = 3
MOST_DRAWS = 8


def replay(
    policy: Policy, study: Study, needs_feedback: bool, progress: Progress | None = None
) -> Replay:
    """Score the test units batch by batch, and record only the results that the plan asked for.

    If the plan skips any unit, its audits are then drawn again. Unless the model `needs_feedback`,
    its predictions hardly depend on which units were audited, so only the plan is run again.
    """
    seed = policy.champion.seed
    numbered = replace(study, units=study.units.assign(row=study.units.index))
    in_test = (study.units["split"] == "test") & study.units["domain"].isin(policy.domains)
    test = _with_absent_units(numbered.take(in_test), seed)
    batches = _batches(test.units["time"], policy.plan.batch_hours)

    first = Replay(_run(policy, test, batches, progress), policy.layout, policy.plan, seed)
    if first.units["measured"].all():
        return first

    draws = MOST_DRAWS
    if needs_feedback:
        draws = min(max(BATCHES_FOR_DRAWS // len(batches), LEAST_DRAWS), MOST_DRAWS)
    others = []
    for other_seed in np.random.default_rng(seed).integers(2**31, size=draws - 1).tolist():
        champion = policy.champion.model_copy(update={"seed": other_seed})  # It seeds the audits.
        redrawn = policy.model_copy(update={"champion": champion})
        if needs_feedback:
            rows = _run(redrawn, test, batches, progress)
        else:
            rows = _planned_again(redrawn, test.take(np.concatenate(batches)), first.rows)
        others.append(replace(first, rows=rows))
    return replace(first, other_draws=tuple(others))


def _run(
    policy: Policy, test: Study, batches: list[np.ndarray], progress: Progress | None
) -> pd.DataFrame:
    """The `rows` of one replay."""
    # Gross results come back from the line as they were typed.
    exported = replace(test, targets=test.targets.fillna(test.set_aside))
    log = Log(None)
    parts = []
    for done, rows in enumerate(batches, start=1):
        scores = _serve(policy, exported.take(rows), log)
        parts.append(scores.assign(row=np.tile(rows, len(policy.rules))))
        if progress:
            progress(done, len(batches))

    scores = pd.concat(parts, ignore_index=True)
    truth = _truth(test, exported.targets, scores["row"], scores["target"])
    return pd.concat([scores.drop(columns=[*UNUSED_SCORES, "row"]), truth], axis=1)


def _planned_again(policy: Policy, scored: Study, rows: pd.DataFrame) -> pd.DataFrame:
    """A replay's `rows`, with the same predictions and this policy's actions.

    `scored` has the units in the order of the rows. The plan takes them as one batch, since the
    size of a batch changes nothing for it.
    """
    nothing = [None] * len(scored)
    batch = Batch(
        study=replace(scored, targets=scored.targets * np.nan),
        untimed=np.zeros(len(scored), bool),
        warnings=nothing,
        tickets=[str(number) for number in range(len(scored))],
        previous_bases=nothing,
    )
    by_target = rows.groupby("target", sort=False)
    predictions = {target: _as_predictions(each) for target, each in by_target}
    decisions = choose_actions(policy, batch, predictions, Ledger())

    unit = by_target.cumcount().to_numpy()
    return rows.assign(
        action=pd.Series(np.array(decisions.action, object)[unit], dtype=object),
        basis=pd.Series(np.array(decisions.basis, object)[unit], dtype=object),
        chance_measured=decisions.chance_measured[unit],
    )


def _as_predictions(rows: pd.DataFrame) -> Predictions:
    numbers = ["raw", "predicted", "low", "high", "scale", "risk"]
    return Predictions(
        **{name: rows[name].to_numpy() for name in numbers},
        doubts=rows["doubts"].tolist(),
        reasons=[()] * len(rows),
        advice=[None] * len(rows),
        set_aside=np.zeros(len(rows), bool),
    )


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
    units = test.units.loc[rows, ["row", "lot", "domain", "period", "weight", "time", "arrival"]]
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
