"""How much weight a model gives to each sensor and step."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fabnb.evaluation.causes.evidence import Evidence
from fabnb.study.study import Study

MOST_UNITS = 2000  # Enough for a mean of Shapley values.
MOST_SENSORS = 12


def sensor_weights(evidence: Evidence, target: str, units: Study) -> pd.DataFrame:
    """Measure how much the champion leans on each column.

    The weight is the mean absolute Shapley value of small trees that imitate the champion, so it
    is quick whatever the champion is. Weight is not importance: see `rank` for that.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    target : str
        One of the evidence's targets.
    units : Study
        The units to average over.

    Returns
    -------
    pandas.DataFrame
        The rows of `Study.columns` that the trees can use, with each one's weight as `share`.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> weights = fabnb.causes.sensor_weights(evidence, "Thick", evidence.test)
    >>> weights.nlargest(2, "share")["sensor"].tolist()
    ['Temp', 'Pressure']
    """
    reasons = evidence.model.reasons
    shapley_values = reasons.contributions(units.sample(MOST_UNITS), target)
    by_column = reasons.encoding.credited(units, np.abs(shapley_values).mean(axis=0))
    return units.columns.iloc[reasons.encoding.sensors].assign(share=by_column)


def weight_fidelity(evidence: Evidence, target: str) -> float:
    """Say how far the champion's `sensor_weights` can be believed.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    target : str
        One of the evidence's targets.

    Returns
    -------
    float
        The share of the champion's variance that the imitating trees reproduce.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> fabnb.causes.weight_fidelity(evidence, "Thick") > 0.9
    True
    """
    return float(evidence.model.reasons.fidelity[target])


def weight_grids(weights: Mapping[str, pd.DataFrame], study: Study) -> dict[str, pd.DataFrame]:
    """Lay out several models' weights as grids of sensor by step, for `report.heat_map`.

    Parameters
    ----------
    weights : mapping of str to pandas.DataFrame
        For each model, by its title, a frame with `sensor`, `step` and `share`: from
        `sensor_weights`, or a network's attributions.
    study : Study
        The study that the models were fitted on.

    Returns
    -------
    dict of str to pandas.DataFrame
        For each model that has any weight, its twelve heaviest sensors, in percent of its total.
        A study with one step gets a single grid, under the first title, with a column per model.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> weights = {"Champion": fabnb.causes.sensor_weights(evidence, "Thick", evidence.test)}
    >>> grid = fabnb.causes.weight_grids(weights, analysis.study)["Champion"]
    >>> grid.index[0], round(grid["Champion"].sum())
    ('Temp', 100)
    """
    steps = study.layout.steps
    grids = {
        title: _in_percent(columns, steps)
        for title, columns in weights.items()
        if columns["share"].sum() > 0
    }
    if grids and len(steps) == 1:
        first = next(iter(grids))
        by_model = pd.DataFrame({title: grid[steps[0]] for title, grid in grids.items()}).fillna(0)
        return {first: by_model.loc[by_model[first].nlargest(MOST_SENSORS).index]}
    return {
        title: grid.loc[grid.sum(axis=1).nlargest(MOST_SENSORS).index]
        for title, grid in grids.items()
    }


def _in_percent(columns: pd.DataFrame, steps: list[str]) -> pd.DataFrame:
    grid = columns.pivot_table("share", "sensor", "step", "sum", fill_value=0)
    return 100 * grid.reindex(columns=steps).fillna(0) / grid.sum(axis=None)
