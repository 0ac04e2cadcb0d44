"""Find columns that give the answer away.

Only near-exact agreement counts, and only where chance cannot explain it: a sensor that
predicts well is what a study hopes for.
"""

from collections.abc import Iterator
from math import log

import numpy as np
import pandas as pd

from fabnb.spelling import key
from fabnb.study.leaks.kinds import LEAK_LABELS, ColumnKind, Leak, Suspect
from fabnb.study.leaks.measurements import copies_measurement, sites_of_measurement
from fabnb.study.leaks.pass_fail import Failures, tells_failures
from fabnb.study.scores import failed
from fabnb.study.study import Study

MOST_ROWS = 20_000
FALSE_ALARMS = 1e-4  # The chance allowed, over all columns, that luck looks like a leak.
MOVING_SHARE = 0.02  # A trace column that moves within more of the units than this is a signal.


def find_leaks(study: Study, keep: list[str]) -> dict[str, str]:
    """The reason, in words, for each suspect column that is not in `keep`."""
    reasons: dict[str, str] = {}
    for target, spec in study.layout.targets.items():
        measured = _measured_sample(study, target)
        for column, leak in _single_columns(measured, target):
            reasons.setdefault(column, LEAK_LABELS[leak].format(target=target))
        if not spec.binary:
            for column in sites_of_measurement(measured, target):
                reasons[column] = LEAK_LABELS[Leak.SITE].format(target=target)
    kept = set(map(key, keep))
    return {column: reason for column, reason in reasons.items() if key(column) not in kept}


def _measured_sample(study: Study, target: str) -> Study:
    rows = np.flatnonzero(study.targets[target].notna())
    if len(rows) > MOST_ROWS:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_ROWS, replace=False))
    return study.take(rows)


def _single_columns(study: Study, target: str) -> Iterator[tuple[str, Leak]]:
    """The columns that give a target away each on its own."""
    spec = study.layout.targets[target]
    actual = study.targets[target].to_numpy()
    columns = study.table.shape[1] + study.context.shape[1]
    failures = Failures(
        failed=failed(actual, spec),
        lots=pd.factorize(study.units["lot"])[0],
        most_log_chance=log(FALSE_ALARMS / (columns + 1)),
    )
    # Where whole domains fail, whatever tells domains apart would look like a leak.
    outcomes_by_domain = pd.Series(failures.failed).groupby(study.units["domain"]).nunique()
    some_domain_has_both = (outcomes_by_domain > 1).any()

    for suspect in _suspects(study):
        leak = None if spec.binary else copies_measurement(suspect, actual)
        if leak is None and some_domain_has_both and suspect.kind is not ColumnKind.SIGNAL:
            leak = tells_failures(suspect, failures)
        if leak is not None:
            yield suspect.name, leak


def _suspects(study: Study) -> Iterator[Suspect]:
    """Each text column, each column of the table, and each trace's mean at each step."""
    for name in study.layout.context:
        codes = pd.factorize(study.context[name].replace("", None))[0]
        yield Suspect(name, ColumnKind.TEXT, np.where(codes < 0, np.nan, codes), codes >= 0)

    features = {(each.sensor, each.statistic): i for i, each in enumerate(study.layout.features)}
    for (sensor, statistic), feature in features.items():
        if statistic not in ("", "mean"):
            continue
        by_step = np.array(study.values[:, :, feature].T, float)
        filled = ~np.isnan(by_step).all(axis=0)
        kind = ColumnKind.NUMBER
        if statistic:
            lowest = study.values[:, :, features.get((sensor, "min"), feature)]
            highest = study.values[:, :, features.get((sensor, "max"), feature)]
            moves = np.fmin.reduce(lowest, axis=1) < np.fmax.reduce(highest, axis=1)
            kind = ColumnKind.SIGNAL if moves.sum() > MOVING_SHARE * filled.sum() else kind

        for step, values in enumerate(by_step):
            # A step that only some units take says nothing against the sensor.
            is_usual_step = np.count_nonzero(~np.isnan(values)) > filled.sum() / 2
            if is_usual_step and not study.layout.is_step_duration(step, feature):
                yield Suspect(sensor, kind, values, filled)
