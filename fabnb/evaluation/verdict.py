"""Whether the champion is usable: does it beat the best guess that needs no sensor?"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.evaluation import metrics
from fabnb.policy.uncertainty import failed
from fabnb.study.encoding import MOST_CATEGORIES
from fabnb.study.splits import LEAST_LOTS
from fabnb.study.study import Study

LEAST_AUC = 0.55
# A column of numbers with such a name holds names, not readings.
NUMBERED = r"(?:recipe|product|route|tool|chamber|station|card|[ _](?:id|no|number|code|type))$"


@dataclass(frozen=True)
class Verdict:
    """One target on the test units. Scores have a `value`, a `low` and a `high`."""

    target: str
    binary: bool
    units: int
    lots: int
    failures: int
    too_few: bool
    usable: bool
    score: pd.Series
    constant: float
    grouped_by: str  # What the rival guess goes by beside the domain, if anything.
    grouped: pd.Series | None  # The ROC-AUC within those groups, or the RMSE of their means.


def judge(table: pd.DataFrame, study: Study, fitted: np.ndarray, target: str, seed: int) -> Verdict:
    """Recipes or tools that differ give any model a score, so it must do better than they do."""
    spec = study.layout.targets[target]
    rows = table[(table["split"] == "test") & (table["target"] == target)]
    own, constant = (rows[rows["model"] == model] for model in ("champion", "constant"))
    weights, name = metrics.lot_weights(own["lot"], seed), metrics.main_score(spec.binary)
    draws = metrics.scores(own, spec.binary, weights)[name]
    failures = int(failed(own["actual"].to_numpy(), spec).sum())
    lots = own["lot"].nunique()
    too_few = (spec.binary and failures < metrics.LEAST_FAILURES) or lots < LEAST_LOTS

    labels = study.targets[target].where(fitted)
    column, groups = _best_grouping(study, labels)
    grouped = None
    if spec.binary:
        if groups[own["row"]].nunique() > 1:
            grouped = metrics.interval(_auc_within(own, groups[own["row"]].to_numpy(), weights))
        sides = [metrics.interval(draws), grouped]
        better = all(side["low"] > LEAST_AUC for side in sides if side is not None)
    else:
        rivals = [constant]
        if column:
            means = labels.groupby(groups).transform("mean")[own["row"]].to_numpy()
            rivals.append(
                own.assign(predicted=np.where(np.isnan(means), constant["predicted"], means))
            )
            grouped = metrics.interval(metrics.scores(rivals[-1], False, weights)[name])
        better = all(metrics.gain(own, rival, False, seed)["low"] > 0 for rival in rivals)
    return Verdict(
        target=target,
        binary=spec.binary,
        units=len(own),
        lots=lots,
        failures=failures,
        too_few=too_few,
        usable=bool(better and not too_few),
        score=metrics.interval(draws),
        constant=metrics.scores(constant, spec.binary)[name].item(),
        grouped_by=column,
        grouped=grouped,
    )


def _best_grouping(study: Study, labels: pd.Series) -> tuple[str, pd.Series]:
    """The column of names that best explains the labels within domains, and each unit's group."""
    own = study.columns[study.columns["statistic"] == ""]
    numbered = own["name"][own["name"].str.contains(NUMBERED, case=False)]
    columns = dict(study.context) | {n: pd.Series(study.table[:, i]) for i, n in numbered.items()}
    known, domain = labels.dropna(), study.units["domain"]
    groupings = {"": domain} | {
        name: domain + "|" + values.map(str)
        for name, values in columns.items()
        if values.nunique() <= MOST_CATEGORIES
    }

    def bayesian_criterion(name: str) -> float:
        groups = known.groupby(groupings[name])
        left = ((known - groups.transform("mean")) ** 2).sum() / known.var()
        return len(known) * np.log(left + 1e-12) + groups.ngroups * np.log(len(known))

    return (best := min(groupings, key=bayesian_criterion)), groupings[best]


def _auc_within(rows: pd.DataFrame, groups: np.ndarray, weights: np.ndarray) -> pd.Series:
    """The share of pairs in the right order, among fails and passes of the same group."""
    ordered, pairs = np.zeros((2, len(weights)))
    for group in np.unique(groups):
        own, drawn = rows[groups == group], weights[:, groups == group]
        fails, passes = (drawn @ (own["weight"] * (own["actual"] == side)) for side in (1, 0))
        ordered += np.nan_to_num(metrics.scores(own, True, drawn)["roc_auc"]) * fails * passes
        pairs += fails * passes
    return pd.Series(ordered) / pairs
