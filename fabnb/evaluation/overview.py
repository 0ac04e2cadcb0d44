"""What a study holds, before any model is fitted."""

import numpy as np
import pandas as pd

from fabnb.study.study import Study

MOST_UNITS = 20_000  # Enough to place a share of missing values.


def missing_shares(study: Study) -> pd.Series:
    """The share of each sensor's readings that is missing.

    A step that a unit skipped is not a gap, nor is a sensor that a step never logs. A large study
    is judged on an even sample of its units.

    Parameters
    ----------
    study : Study
        Any study.

    Returns
    -------
    pandas.Series
        From 0 to 1, indexed by sensor.

    Examples
    --------
    >>> gappy = wafers.assign(Flow=wafers["Flow"].mask(wafers.index % 4 == 0))
    >>> study = fabnb.analyse(gappy, id="Wafer", time="Time", targets={"Thick": {}}).study
    >>> fabnb.inspection.missing_shares(study)[["Flow", "Temp"]].tolist()
    [0.25, 0.0]
    """
    sample = study.sample(MOST_UNITS)
    is_blank = np.isnan(sample.values)  # [unit, step, feature]
    is_ever_logged = ~is_blank.all(axis=0)
    is_expected = sample.mask[:, :, None] & is_ever_logged
    sensors = [feature.sensor for feature in study.layout.features]
    gaps = pd.Series((is_blank & is_expected).sum(axis=(0, 1))).groupby(sensors).sum()
    expected = pd.Series(is_expected.sum(axis=(0, 1))).groupby(sensors).sum()
    return gaps / expected


def split_summary(study: Study, targets: list[str]) -> pd.DataFrame:
    """The units, lots, dates and results in each part of a study's split.

    Parameters
    ----------
    study : Study
        A study that has been split.
    targets : list of str
        The targets to count: the failures of a pass/fail one, and the mean of a measurement.

    Returns
    -------
    pandas.DataFrame
        A row for the train units, for the validation units and for each test period.

    Examples
    --------
    >>> summary = fabnb.inspection.split_summary(analysis.study, ["Result"])
    >>> summary.index[:3].tolist()
    ['train', 'validation', 'test period 1']
    >>> int(summary["units"].sum())
    240
    """
    units = study.units
    test_period = "test period " + units["period"].astype(str)
    part = units["split"].where(units["period"] == 0, test_period).rename("part")
    summary = units.groupby(part)["lot"].agg(units="size", lots="nunique")
    if study.layout.dated:
        days = pd.to_datetime(units["time"], unit="s").dt.floor("D")
        summary[["from", "to"]] = days.groupby(part).agg(["min", "max"])
    for name in targets:
        results = study.targets[name].groupby(part)
        summary[f"{name}: measured"] = results.count()
        if study.layout.targets[name].binary:
            summary[f"{name}: failures"] = results.sum()
        else:
            summary[f"{name}: mean"] = results.mean()
    in_order = ["train", "validation", *sorted(test_period.unique())]
    return summary.loc[[name for name in in_order if name in summary.index]]
