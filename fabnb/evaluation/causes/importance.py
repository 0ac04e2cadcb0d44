"""Permutation importance, and the test by which a sensor is claimed as a cause."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.evaluation.causes.evidence import Evidence
from fabnb.evaluation.causes.suspects import IdleTime, SensorGroup, Suspect
from fabnb.study.features import Derived
from fabnb.study.scores import enough_to_judge
from fabnb.study.study import Study

FALSE_CLAIMS = 0.02  # For sensors, and again for chambers: under 5% in all.
LEAST_RISE = 1e-3  # Percent. Any less is rounding noise.
DECIMALS = 6  # A sensor that the champion ignores gets zero, not rounding noise.
NEWEST_UNITS = 3000
SHUFFLED_UNITS = 2000  # Fewer test units are shuffled several times, to make up about this many.
MOST_REPEATS = 5
VALUES_AT_ONCE = 30_000_000


@dataclass(frozen=True)
class Cause:
    """One suspect, after its test.

    Attributes
    ----------
    label : str
        The leading sensor and its step, such as ``"Pressure @ Purge"``.
    companions : list of str
        The other sensors that move with it, and so cannot be told apart from it.
    importance, low, high : float
        The rise in squared error when it is shuffled, in percent, and its 95% interval.
    stands_out : bool
        Whether the rise is beyond chance.
    claimed : bool
        Whether it stands out, and the model was also shown to be usable.
    """

    suspect: Suspect
    importance: float
    low: float
    high: float
    stands_out: bool
    claimed: bool

    @property
    def label(self) -> str:
        return self.suspect.leader.label

    @property
    def companions(self) -> list[str]:
        sensors = dict.fromkeys(place.sensor for place in self.suspect.places)
        return [sensor for sensor in sensors if sensor != self.suspect.leader.sensor]


@dataclass(frozen=True)
class Ranking:
    """A target's suspects after their tests, as `rank` returns them.

    Attributes
    ----------
    target : str
        The target.
    causes : tuple of Cause
        Every suspect, the most important first.
    claimed : list of str
        The labels of those that are claimed.
    claims_idle_time : bool
        Whether the idle time before a unit is among them.
    enough_lots : bool
        False if the test has too few lots for anything to be claimed.

    Methods
    -------
    table
    """

    target: str
    causes: tuple[Cause, ...]
    enough_lots: bool

    @property
    def claimed(self) -> list[str]:
        return [cause.label for cause in self.causes if cause.claimed]

    @property
    def claims_idle_time(self) -> bool:
        return any(cause.claimed and isinstance(cause.suspect, IdleTime) for cause in self.causes)

    @property
    def claimed_groups(self) -> list[SensorGroup]:
        suspects = [cause.suspect for cause in self.causes if cause.claimed]
        return [suspect for suspect in suspects if isinstance(suspect, SensorGroup)]

    def table(self) -> pd.DataFrame:
        """Give the ranking as the rows of `causes.csv`.

        Returns
        -------
        pandas.DataFrame
            Indexed by label, with `feature`, `step`, `importance`, `low`, `high`, `claimed`,
            `grouped_with` and `target`.
        """
        rows = [
            {
                "feature": cause.suspect.leader.sensor,
                "step": cause.suspect.leader.step,
                "importance": cause.importance,
                "low": cause.low,
                "high": cause.high,
                "claimed": cause.claimed,
                "grouped_with": ", ".join(cause.companions),
                "target": self.target,
            }
            for cause in self.causes
        ]
        return pd.DataFrame(rows, index=[cause.label for cause in self.causes])


def rank(
    evidence: Evidence, target: str, suspects: Sequence[Suspect], rng: np.random.Generator
) -> Ranking:
    """Test each suspect by how much shuffling it raises the champion's error on test units.

    A suspect is shuffled among the units of one domain. It stands out if the rise is beyond chance
    in a one-sided t-test over lots, with Bonferroni's correction for the number of suspects. The
    champion predicts up to 3,000 units once for each suspect, which is most of the cost.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    target : str
        One of the evidence's targets.
    suspects : list
        From `nominate`.
    rng : numpy.random.Generator
        Draws the shuffles.

    Returns
    -------
    Ranking

    Examples
    --------
    Temp and Pressure set these wafers' thickness, and Flow does not.

    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Thick")
    >>> fabnb.causes.rank(evidence, "Thick", suspects, np.random.default_rng(0)).claimed
    ['Temp', 'Pressure']
    """
    measured = evidence.test_units_of(target)
    units = measured.take(np.arange(len(measured))[-NEWEST_UNITS:])
    rise = _error_rise(evidence, target, units, suspects, rng)
    tested = _test_over_lots(rise, units.units["lot"])
    tested = tested.sort_values("importance", ascending=False, kind="stable").round(DECIMALS)

    usable = evidence.model.rules[target].usable
    causes = tuple(
        Cause(
            suspect=suspects[row.Index],
            importance=row.importance,
            low=row.low,
            high=row.high,
            stands_out=row.stands_out,
            claimed=row.stands_out and usable,
        )
        for row in tested.itertuples()
    )
    return Ranking(target, causes, enough_lots=enough_to_judge(measured.units["lot"].nunique()))


def _test_over_lots(rise: pd.DataFrame, lots: pd.Series) -> pd.DataFrame:
    """A row for each suspect. Units of a lot err together, so the standard error is clustered."""
    from scipy.stats import t as student

    unit_count, suspect_count = rise.shape
    mean = rise.mean()
    by_lot = (rise - mean).groupby(lots).sum()
    freedom = max(len(by_lot) - 1, 1)
    standard_error = np.sqrt((by_lot**2).sum() * len(by_lot) / freedom) / unit_count
    margin = student.ppf(0.975, freedom) * standard_error
    threshold = student.ppf(1 - FALSE_CLAIMS / suspect_count, freedom) * standard_error
    return pd.DataFrame(
        {
            "importance": mean,
            "low": mean - margin,
            "high": mean + margin,
            "stands_out": (mean > threshold + LEAST_RISE) & enough_to_judge(len(by_lot)),
        }
    )


def _error_rise(
    evidence: Evidence,
    target: str,
    units: Study,
    suspects: Sequence[Suspect],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """`[unit, suspect]`: how much shuffling adds to the squared error, in percent of its mean."""
    repeats = int(np.clip(SHUFFLED_UNITS // len(units), 1, MOST_REPEATS))
    trials: list[Suspect] = [SensorGroup(places=())]  # The first trial shuffles nothing.
    trials += [suspect for suspect in suspects for _ in range(repeats)]

    at_once = VALUES_AT_ONCE // units.table.size + 1
    batches = []
    for first in range(0, len(trials), at_once):
        copies = _shuffled_copies(units, trials[first : first + at_once], rng)
        batches.append(evidence.predict(copies, target, evidence.study))
    predicted = np.concatenate(batches).reshape(len(trials), -1)

    errors = (predicted - units.targets[target].to_numpy()) ** 2
    unshuffled = errors[0]
    rise = errors[1:].reshape(len(suspects), repeats, -1).mean(axis=1) - unshuffled
    return pd.DataFrame(100 * rise.T / (unshuffled.mean() or 1))


def _shuffled_copies(units: Study, trials: Sequence[Suspect], rng: np.random.Generator) -> Study:
    """A copy of the units for each trial, with its suspect shuffled within each domain."""
    places = pd.MultiIndex.from_frame(units.columns[["sensor", "step"]])
    domains = list(units.units.groupby("domain").indices.values())
    originals = np.tile(np.arange(len(units)), len(trials))
    copies = units.take(originals)

    table = np.array(copies.table)
    idle_donors = originals.copy()
    for number, suspect in enumerate(trials):
        columns = np.flatnonzero(places.isin(suspect.places))
        donors = _donors(domains, len(units), rng)
        rows = slice(number * len(units), (number + 1) * len(units))
        table[rows, columns] = units.table[np.ix_(donors, columns)]
        if isinstance(suspect, IdleTime):
            idle_donors[rows] = donors

    idle_times: dict[Derived, np.ndarray] = {
        pause: values[idle_donors] for pause, values in units.idle_times.items()
    }
    return copies.with_derived(idle_times).with_table(table)


def _donors(domains: list[np.ndarray], count: int, rng: np.random.Generator) -> np.ndarray:
    """For each unit, the unit of its domain whose readings it is given."""
    donors = np.arange(count)
    for rows in domains:
        donors[rows] = rng.permutation(rows)
    return donors
