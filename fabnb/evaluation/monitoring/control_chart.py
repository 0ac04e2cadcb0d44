"""A Shewhart chart of a model's errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.study.study import Study

SIGMAS = 3
POINTS_ON_ONE_SIDE = 9  # Nelson's second rule.
LEAST_VALIDATION_POINTS = 5
WANTED_VALIDATION_POINTS = 12
WANTED_POINTS = 60  # In all. Runs grow beyond `USUAL_RUN` only to keep near this many.
USUAL_RUN = 25
SHORTEST_RUN = 2
LEAST_FAILURES = 3  # Expected in a run, for the second rule to apply.


@dataclass(frozen=True)
class ControlChart:
    """A model's mean error over runs of consecutive units, as `control_chart` returns it.

    Attributes
    ----------
    points : pandas.DataFrame
        A row for each run: its mean `time` and `error`, whether it `is_test`, and whether it is a
        `signal`. An error is actual less predicted, in percent for a pass/fail target.
    limit : float
        The control limits lie this far either side of zero.
    enough_results : bool
        False if there are too few points to judge. None is then a signal.
    """

    points: pd.DataFrame
    limit: float
    enough_results: bool
    pass_fail: bool
    time_label: str


def watched_target(rows: pd.DataFrame, study: Study) -> str:
    """Choose the one target whose errors are charted.

    Parameters
    ----------
    rows : pandas.DataFrame
        One model's rows of the predictions table.
    study : Study
        The study that they are from.

    Returns
    -------
    str
        Of the maps' means, or else of the targets that decide a unit's fate, the one with the most
        results.

    Examples
    --------
    >>> rows = predictions.query("model == 'champion' and target == 'Thick'")
    >>> fabnb.monitoring.watched_target(rows, analysis.study)
    'Thick'
    """
    candidates = list(study.layout.maps) or study.layout.deciding
    return rows.loc[rows["target"].isin(candidates), "target"].mode()[0]


def control_chart(rows: pd.DataFrame, binary: bool, times: pd.Series) -> ControlChart:
    """Chart a model's errors on the units that it did not learn from.

    The validation points set the limits, at three standard deviations either side of zero. A test
    point signals when it is outside them, or when it is the ninth in a row on one side.

    Parameters
    ----------
    rows : pandas.DataFrame
        One model's rows of the predictions table, for one target.
    binary : bool
        Whether that target is pass/fail.
    times : pandas.Series
        The time of every unit of the study, from `report.times`.

    Returns
    -------
    ControlChart

    Examples
    --------
    If the gauge had begun to read 2 high when the test began, every test point would signal.

    >>> rows = predictions.query("model == 'champion' and target == 'Thick'")
    >>> rows = rows.assign(actual=rows["actual"] + 2 * (rows["split"] == "test"))
    >>> times = fabnb.report.times(analysis.study)
    >>> points = fabnb.monitoring.control_chart(rows, False, times).points
    >>> points["signal"].equals(points["is_test"])
    True
    """
    held_out = rows[rows["held_out"]].sort_values("row")
    run_length = _run_length(held_out)
    points = _points(held_out, run_length, binary, times)
    is_test = points["is_test"]
    limit = SIGMAS * np.sqrt(np.mean(points.loc[~is_test, "error"] ** 2))

    unusual = points["error"].abs() > limit
    # Runs with no failure all lie below zero, so the second rule needs a few failures in each.
    if not binary or run_length * held_out["actual"].mean() >= LEAST_FAILURES:
        sides = np.sign(points["error"]).where(is_test)
        unusual |= sides.rolling(POINTS_ON_ONE_SIDE).sum().abs() == POINTS_ON_ONE_SIDE

    enough_results = bool((~is_test).sum() >= LEAST_VALIDATION_POINTS and is_test.any())
    return ControlChart(
        points=points.assign(signal=is_test & unusual & enough_results),
        limit=limit,
        enough_results=enough_results,
        pass_fail=binary,
        time_label=str(times.name),
    )


def _run_length(held_out: pd.DataFrame) -> int:
    """How many units make a point."""
    validation_units = (held_out["split"] != "test").sum()
    longest = max(len(held_out) // WANTED_POINTS, USUAL_RUN)
    return int(np.clip(validation_units // WANTED_VALIDATION_POINTS, SHORTEST_RUN, longest))


def _points(
    held_out: pd.DataFrame, run_length: int, binary: bool, times: pd.Series
) -> pd.DataFrame:
    """The validation runs and then the test runs. A run that is cut short is left out."""
    error = held_out["actual"] - held_out["predicted"]
    units = pd.DataFrame(
        {
            "error": 100 * error if binary else error,
            "time": times[held_out["row"]].to_numpy(),
            "is_test": held_out["split"] == "test",
        }
    )
    units["run"] = units.groupby("is_test").cumcount() // run_length
    runs = units.groupby(["is_test", "run"])
    return runs.mean()[runs.size() == run_length].reset_index().drop(columns="run")
