"""Whether some tools, chambers or cards do worse than others: a permutation test over lots."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.evaluation.causes.evidence import Evidence, failures_in_percent, offsets_from_domain
from fabnb.evaluation.causes.importance import FALSE_CLAIMS

SHUFFLES = 2000
MOST_VISITS = 5000  # Of a lot to a group. More are thinned.
LEAST_VISITS = 2  # In a group, and outside it.
TIE = 1e-9  # Scores this close differ only by rounding.


@dataclass(frozen=True)
class Commonality:
    """The groups of units that share a value of a text column, as `compare_groups` returns them.

    Attributes
    ----------
    groups : pandas.DataFrame
        A row for each group, the most unusual first, indexed by a label such as ``"Tool A"``. It
        has the `column` and `value`; the number of `lots`; their `mean` outcome, its standard
        `error` and the mean `elsewhere`; the `z` score and its `corrected p`; and `claimed`.
    of_failures : bool
        Whether an outcome is failures in percent. If not, it is a result less its domain's mean.
    claimed : list of str
        The labels of the groups that stand out.
    """

    groups: pd.DataFrame
    of_failures: bool

    @property
    def claimed(self) -> list[str]:
        return self.groups.index[self.groups["claimed"]].tolist()


@dataclass(frozen=True)
class _ColumnScores:
    """One text column's groups, with their z-scores."""

    groups: pd.DataFrame
    scores: np.ndarray  # `[1 + shuffle, group]`. The first row is the data as it is.


def compare_groups(evidence: Evidence, target: str, rng: np.random.Generator) -> Commonality | None:
    """Test whether the units that share a tool, chamber or card do worse than the others.

    Wafers of a lot rise and fall together, so a lot counts once for each group that it met. The
    lots are shuffled 2,000 times, and a group stands out if chance seldom makes any group as
    extreme. A measurement without limits may stand out in either direction. The test uses no
    model, so it takes the training units too.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    target : str
        One of the evidence's targets.
    rng : numpy.random.Generator
        Draws the shuffles.

    Returns
    -------
    Commonality or None
        None if no text column has two lots in a group and two outside it.

    Examples
    --------
    These wafers' two tools are alike.

    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> shared = fabnb.causes.compare_groups(evidence, "Result", np.random.default_rng(0))
    >>> sorted(shared.groups.index), shared.claimed
    (['Tool A', 'Tool B'], [])
    """
    study = evidence.study
    units = study.take(study.targets[target].notna() & evidence.is_judged)
    context = units.context
    of_failures = evidence.can_fail(target)
    if of_failures:
        outcomes = failures_in_percent(units, target)
    else:
        outcomes = offsets_from_domain(units, target)
        # An offset from the domain's mean cannot differ between domains.
        follows_domain = context.groupby(units.units["domain"]).nunique().max() == 1
        context = context.loc[:, ~follows_domain]

    scored = [_score(values, units.units["lot"], outcomes, rng) for _, values in context.items()]
    compared = [column for column in scored if column is not None]
    if not compared:
        return None
    return Commonality(_corrected(compared, both_ways=not of_failures), of_failures)


def _score(
    values: pd.Series, lots: pd.Series, outcomes: pd.Series, rng: np.random.Generator
) -> _ColumnScores | None:
    """None if the column has nothing to compare."""
    visits = outcomes.groupby([values[values != ""].rename("value"), lots]).mean().dropna()
    visits = visits.iloc[:: len(visits) // MOST_VISITS + 1]
    membership = pd.get_dummies(visits.index.get_level_values("value"), dtype=float)
    comparable = membership.sum().between(LEAST_VISITS, len(visits) - LEAST_VISITS)
    membership = membership.loc[:, comparable]
    if membership.empty or not visits.std() > 0:
        return None

    counts = membership.sum().to_numpy()
    totals = visits.to_numpy() @ membership.to_numpy()
    groups = pd.DataFrame(
        {
            "column": values.name,
            "value": membership.columns,
            "lots": counts,
            "mean": totals / counts,
            "elsewhere": (visits.sum() - totals) / (len(visits) - counts),
            "error": visits.groupby("value").sem()[membership.columns].to_numpy(),
        }
    )
    centred = (visits - visits.mean()).to_numpy()
    shuffled = rng.permuted(np.tile(centred, (SHUFFLES, 1)), axis=1)
    # The spread of a group's total, if its lots were drawn at random without replacement.
    spread = visits.std() * np.sqrt(counts * (1 - counts / len(visits)))
    return _ColumnScores(groups, np.vstack([centred, shuffled]) @ membership.to_numpy() / spread)


def _corrected(columns: list[_ColumnScores], both_ways: bool) -> pd.DataFrame:
    """Each group is set against the most extreme of all groups in each shuffle."""
    scores = np.hstack([column.scores for column in columns])
    if both_ways:
        scores = np.abs(scores)
    observed = scores[0]
    most_extreme = scores[1:].max(axis=1)
    as_extreme = (most_extreme[:, None] >= observed - TIE).sum(axis=0)

    groups = pd.concat([column.groups for column in columns]).assign(z=observed)
    groups["corrected p"] = (1 + as_extreme) / (1 + SHUFFLES)
    groups["claimed"] = groups["corrected p"] <= FALSE_CLAIMS
    groups.index = groups["column"] + " " + groups["value"]
    return groups.sort_values("z", ascending=False, kind="stable")
