"""Whether a predicted map is better than the typical map."""

from dataclasses import dataclass
from enum import StrEnum, auto

import pandas as pd

from fabnb.evaluation.maps.results import SiteResults
from fabnb.evaluation.metrics import gain
from fabnb.study.scores import enough_to_judge
from fabnb.study.study import Study


class MapVerdict(StrEnum):
    BETTER = auto()
    WORSE = auto()
    UNCLEAR = auto()
    TOO_FEW_LOTS = auto()


@dataclass(frozen=True)
class MapScore:
    """Predicted maps beside the measured ones, on the test wafers.

    Attributes
    ----------
    verdict : str
        How they compare with the typical map: ``better``, ``worse``, ``unclear`` or
        ``too_few_lots``.
    rmse, typical_rmse : float
        The error at a site of the predicted map, and of the typical map.
    measured, predicted : pandas.DataFrame
        A row for each test wafer and a column for each place.
    typical : pandas.Series
        The mean at each place, over the wafers before the test.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> perfect = die_study.targets.set_axis(die_study.units["unit"])
    >>> score = fabnb.maps.score_predicted_map(cd, die_study, perfect)
    >>> score.rmse < score.typical_rmse / 2
    True
    """

    verdict: MapVerdict
    rmse: float
    typical_rmse: float
    measured: pd.DataFrame
    predicted: pd.DataFrame
    typical: pd.Series


def score_predicted_map(
    results: SiteResults, study: Study, predictions: pd.DataFrame, seed: int = 0
) -> MapScore | None:
    """Judge a model's maps against the typical map, by a paired bootstrap over lots.

    Only test wafers count, since the others shaped the patterns.

    Parameters
    ----------
    results : SiteResults
        One target's results.
    study : Study
        The study that they are from.
    predictions : pandas.DataFrame
        A model's predictions, indexed by unit, with a column for each target.
    seed : int, default 0
        Seeds the bootstrap.

    Returns
    -------
    MapScore or None
        None for a pass/fail target, or if no test wafer is both measured and predicted.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> perfect = die_study.targets.set_axis(die_study.units["unit"])
    >>> print(fabnb.maps.score_predicted_map(cd, die_study, perfect).verdict)
    better
    """
    if results.site_map is None:
        return None
    units = study.units.set_index("unit")
    all_measured = results.site_map.measured(results.rows)
    is_tested = units.loc[all_measured.index, "split"] == "test"
    typical = all_measured[~is_tested].mean()
    predicted = results.site_map.predicted(predictions).dropna()
    predicted = predicted.filter(items=all_measured.index[is_tested], axis=0)
    if predicted.empty:
        return None
    measured = all_measured.loc[predicted.index]
    errors = _as_prediction_rows(measured - predicted, units)
    typical_errors = _as_prediction_rows(measured - typical, units)
    return MapScore(
        verdict=_verdict(errors, typical_errors, seed),
        rmse=_rmse(errors),
        typical_rmse=_rmse(typical_errors),
        measured=measured,
        predicted=predicted,
        typical=typical,
    )


def _as_prediction_rows(misses: pd.DataFrame, units: pd.DataFrame) -> pd.DataFrame:
    """A row for each wafer as in the predictions table, whose RMSE is that over all the sites."""
    wafer_rmse = (misses**2).mean(axis=1) ** 0.5
    rows = units.loc[misses.index, ["lot", "weight"]].assign(actual=wafer_rmse, predicted=0.0)
    return rows.reset_index(names="row")


def _rmse(errors: pd.DataFrame) -> float:
    return float((errors["actual"] ** 2).mean() ** 0.5)


def _verdict(errors: pd.DataFrame, typical_errors: pd.DataFrame, seed: int) -> MapVerdict:
    if not enough_to_judge(errors["lot"].nunique()):
        return MapVerdict.TOO_FEW_LOTS
    improvement = gain(errors, typical_errors, False, seed)
    if improvement["low"] > 0:
        return MapVerdict.BETTER
    return MapVerdict.WORSE if improvement["high"] < 0 else MapVerdict.UNCLEAR
