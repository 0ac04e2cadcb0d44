"""How large a fault a model of normal behaviour notices, found by planting some."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.errors import InputError
from fabnb.models.normal import Normal
from fabnb.policy.policy import Policy
from fabnb.study.study import Study

SIZES = [3, 5, 8, 12, 20]  # Standard deviations.
PLANTED_EVERY = 10  # Units. Any closer, and the faults would move the level that is followed.
MOST_VALUES_OF_A_SETTING = 10  # A column with no more different values is not a reading.
UNITS_FOR_EACH_SIZE = 1000  # Fewer units are used several times over,
MOST_REPEATS = 10  # up to this many.
RELIABLY = 90  # Percent.


@dataclass(frozen=True)
class Sensitivity:
    """What became of faults that were planted in single readings.

    Attributes
    ----------
    table : pandas.DataFrame
        For each size of fault, the percentage that were held, and that were both held and traced
        to the right reading. It is empty if there is no reading in which to plant one.
    smallest_caught : int or None
        The smallest size, in standard deviations, of which 9 in 10 were held.

    Examples
    --------
    >>> unlabelled = fabnb.analyse(wafers[["Wafer", "Temp", "Flow"]], id="Wafer")
    >>> _, tested, _ = unlabelled.learn_normal()
    >>> fabnb.metrics.sensitivity(tested, unlabelled.study, seed=0).table.index.tolist()
    [3, 5, 8, 12, 20]
    """

    table: pd.DataFrame
    smallest_caught: int | None


def sensitivity(model: Policy, study: Study, seed: int) -> Sensitivity:
    """Plant faults of several sizes, and count how many a model of normal behaviour holds.

    Every tenth unit has one reading, picked at random, moved up or down. The units are checked
    once for each size and repeat, so give at most a few thousand.

    Parameters
    ----------
    model : Scorer
        A model from `Analysis.learn_normal`.
    study : Study
        The units in which to plant faults; best those that the model has not learnt from.
    seed : int
        Seeds the choice of readings and directions.

    Returns
    -------
    Sensitivity
        The shares that were held, and the smallest size that is reliably caught.

    Examples
    --------
    >>> unlabelled = fabnb.analyse(wafers[["Wafer", "Temp", "Flow"]], id="Wafer")
    >>> _, tested, _ = unlabelled.learn_normal()
    >>> fabnb.metrics.sensitivity(tested, unlabelled.study, seed=0).smallest_caught
    5
    """
    normal = _normal_of(model)
    spread = normal.inspect(study).spread
    rng = np.random.default_rng(seed)
    repeats = int(np.clip(UNITS_FOR_EACH_SIZE // len(study), 1, MOST_REPEATS))
    faults = pd.concat(_plant(normal, study, spread, size, rng) for size in SIZES * repeats)

    table = 100 * faults.groupby("standard deviations").mean()
    caught = table.index[table["held (%)"] >= RELIABLY]
    return Sensitivity(table, smallest_caught=int(caught[0]) if len(caught) else None)


def _plant(
    normal: Normal, study: Study, spread: np.ndarray, size: int, rng: np.random.Generator
) -> pd.DataFrame:
    """A row for each fault of one size: whether it was held, and also rightly named."""
    is_reading = (study.frame().nunique() > MOST_VALUES_OF_A_SETTING).to_numpy()
    can_move = ~np.isnan(spread + study.table) & is_reading
    rows = np.flatnonzero(can_move.any(axis=1))[::PLANTED_EVERY]
    columns = (rng.random(can_move[rows].shape) * can_move[rows]).argmax(axis=1)
    table = np.array(study.table)
    table[rows, columns] += size * rng.choice([-1, 1], len(rows)) * spread[rows, columns]
    faulty = replace(study, values=table.reshape(study.values.shape))

    contributions = normal.inspect(faulty).shares[:, rows]  # [T² or Q, fault, column]
    distances = contributions.sum(axis=2)
    held = distances.max(axis=0) > 1
    blamed = contributions[distances.argmax(axis=0), np.arange(len(rows))].argmax(axis=1)
    named = held & (blamed == columns)
    return pd.DataFrame(
        {"standard deviations": size, "held (%)": held, "held and named (%)": named}
    )


def distances(model: Policy, study: Study) -> pd.DataFrame:
    """Measure how far each unit is from normal, in the two ways that it can be.

    Parameters
    ----------
    model : Scorer
        A model from `Analysis.learn_normal`.
    study : Study
        The units.

    Returns
    -------
    pandas.DataFrame
        Each unit's ``t_squared``, along the ways in which the sensors usually move together, and
        its ``q``, which is what those leave unexplained. Each is a multiple of its limit, and NaN
        for a unit that cannot be checked.

    Examples
    --------
    >>> unlabelled = fabnb.analyse(wafers[["Wafer", "Temp", "Flow"]], id="Wafer")
    >>> _, tested, _ = unlabelled.learn_normal()
    >>> found = fabnb.metrics.distances(tested, unlabelled.study)
    >>> print((found.max(axis=1) > 1).mean() < 0.03)  # The limit is set for 1% of false alarms.
    True
    """
    t_squared, q = _normal_of(model).inspect(study).shares.sum(axis=2)
    return pd.DataFrame({"t_squared": t_squared, "q": q})


def _normal_of(model: Policy) -> Normal:
    if model.normal is None:
        raise InputError("This needs the model of a study with no target, from `learn_normal`.")
    return model.normal
