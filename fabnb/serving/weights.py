"""How many units each measured one stands for, once a plan has chosen what to measure."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.policy.decisions import Basis
from fabnb.serving.log import Log
from fabnb.serving.log.decisions import LoggedDecisions
from fabnb.serving.log.keys import NOT_LOGGED, KeyedUnits
from fabnb.study.study import Study

NEARBY = 101  # Units around an audit, which show how many of the skipped went unmeasured.


def logged_weights(path: Path, study: Study, named: bool, measured: np.ndarray) -> np.ndarray:
    """A weight for each unit of an export, or NaN where the log at `path` never scored it.

    It rests on each run's first decision, since that is the one that the line acted on.
    """
    # The log has the lots that units were scored with, and never those that splitting made up.
    units = replace(KeyedUnits.of_study(study, named), lot=study.real_lots)
    weights = np.full(len(study), np.nan)
    with Log(path) as log:
        numbers = log.decisions.find(units, any_time=np.isnan(units.time))
        is_logged = numbers != NOT_LOGGED
        if not is_logged.any():
            return weights
        runs = log.decisions.read(numbers[is_logged]).units.run
        # The runs in between count too, since an export may lack the skipped ones.
        first_decisions = log.decisions.first_of_runs(int(runs.min()), int(runs.max()))
        decided = log.decisions.read(first_decisions)

    by_run = _weights_of_runs(decided, measured_runs=runs[measured[is_logged]])
    weights[is_logged] = by_run.loc[runs]
    return weights


def _weights_of_runs(decided: LoggedDecisions, measured_runs: np.ndarray) -> pd.Series:
    """An audit also stands for the skipped units around it, except those measured all the same."""
    runs = decided.units.run
    skipped = pd.Series(decided.basis == Basis.LOW_RISK, runs)
    unseen = skipped & ~np.isin(runs, measured_runs)
    skipped_nearby = skipped.rolling(NEARBY, min_periods=1, center=True).sum()
    unseen_nearby = unseen.rolling(NEARBY, min_periods=1, center=True).sum()
    share_unseen = (unseen_nearby / skipped_nearby).fillna(1)
    others = (1 / decided.chance_measured - 1) * share_unseen
    return 1 + others.where(decided.basis == Basis.RANDOM_AUDIT, 0)
