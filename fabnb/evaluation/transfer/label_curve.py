"""The label curve: how models do from only a few of a target domain's results."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.config.settings import Transfer
from fabnb.evaluation.metrics import scoreboard
from fabnb.evaluation.transfer.arms import LOCAL_ARMS, QUICK_LOCAL_ARMS
from fabnb.models.transfer import Transferred
from fabnb.study.scores import main_score
from fabnb.study.study import Study

USUAL_COUNTS = [16, 32, 64, 128, 256]


@dataclass(frozen=True)
class Draws:
    """Studies in which each target domain has kept only a few of its results from before the test.

    No model gets feedback in them, since that would use further measurements.

    Attributes
    ----------
    counts : list of int
        How many results are kept. A count that some domain cannot supply is left out.
    complete : Study
        The units from before the test, with all their results.
    studies : list of Study
        One for each count and draw.

    Methods
    -------
    test_scores
    """

    counts: list[int]
    complete: Study
    studies: list[Study]
    test: Study
    target: str

    def test_scores(self, fitted: Sequence[Transferred]) -> pd.DataFrame:
        """Score the models that were fitted on `studies`.

        Parameters
        ----------
        fitted : sequence of Transferred
            One for each study, in order.

        Returns
        -------
        pandas.DataFrame
            ROC-AUC or MSE on the test units, by count and draw, with a column for each domain.
        """
        draws = range(len(fitted) // len(self.counts))
        index = pd.MultiIndex.from_product([self.counts, draws], names=["measured units", "draw"])
        return pd.DataFrame(list(map(self._by_domain, fitted)), index)

    def _by_domain(self, model: Transferred) -> pd.Series:
        binary = self.test.layout.targets[self.target].binary
        predicted = model.predict(self.test)[:, list(self.test.targets).index(self.target)]
        rows = self.test.units.assign(actual=self.test.targets[self.target], predicted=predicted)
        scores = scoreboard(rows, binary, "domain")[main_score(binary)]
        return scores if binary else scores**2


@dataclass(frozen=True)
class Saving:
    """How many results the best local model needs, to match the leading arm with the fewest.

    Attributes
    ----------
    fewest : int
        The smallest count of results on the curve.
    score, local_score : float
        The leading arm's mean test score with that many, and the best local model's.
    least, most : int or None
        Bounds on the measurements saved. `most` is None if the local model never catches up.
    """

    fewest: int
    score: float
    local_score: float
    least: int
    most: int | None


def curve_arms(arms: dict[str, str], lead: str, options: Transfer) -> dict[str, str]:
    """The arms that get a curve: all if `label_counts` is set, else the lead and the quick ones.

    Parameters
    ----------
    arms : dict of str to str
        What `arms` gave.
    lead : str
        The leading arm's model.
    options : Transfer
        The `transfer` section of the settings.

    Returns
    -------
    dict of str to str
        Each arm, with its model's name.

    Examples
    --------
    >>> options = analysis.settings.transfer
    >>> list(fabnb.transfer.curve_arms(fabnb.transfer.arms(options), "prior", options))
    ['prior', 'linear', 'trees', 'mean']
    """
    if options.label_counts:
        return arms
    return {arm: model for arm, model in arms.items() if model == lead} | QUICK_LOCAL_ARMS


def draw_results(
    study: Study, test_rows: pd.DataFrame, domains: Collection[str], options: Transfer, seed: int
) -> Draws:
    """Hide all but a few of each target domain's results, several times over.

    Parameters
    ----------
    study : Study
        With the source and target domains.
    test_rows : pandas.DataFrame
        Rows of the predictions table, which name the target and the test units to score.
    domains : collection of str
        The target domains.
    options : Transfer
        The `transfer` section of the settings, for `label_counts` and `draws`.
    seed : int
        The seed of the draws.

    Returns
    -------
    Draws
        The studies to fit on. There are none if every count is too large.

    Examples
    --------
    >>> rows = predictions.query("split == 'test' and target == 'Thick'")
    >>> options = analysis.settings.transfer
    >>> draws = fabnb.transfer.draw_results(analysis.study, rows, [""], options, seed=0)
    >>> draws.counts[0], int(draws.studies[0].targets["Thick"].count())
    (16, 16)
    """
    target = test_rows["target"].iat[0]
    plain = study.without_history()
    complete = plain.take(study.folds()[-1].fit)
    measured = complete.targets[target].notna()
    pools = [np.flatnonzero(measured & (complete.units["domain"] == name)) for name in domains]
    wanted = USUAL_COUNTS if options.label_counts is None else options.label_counts
    counts = sorted({count for count in wanted if count <= min(map(len, pools))})

    rng = np.random.default_rng(seed)
    studies = [
        _keeping(count, complete, pools, rng) for count in counts for _ in range(options.draws)
    ]
    return Draws(counts, complete, studies, plain.take(np.unique(test_rows["row"])), target)


def _keeping(count: int, study: Study, pools: list[np.ndarray], rng: np.random.Generator) -> Study:
    hidden = np.concatenate([rng.permutation(pool)[count:] for pool in pools])
    targets = study.targets.copy()
    targets.iloc[hidden] = np.nan
    return replace(study, targets=targets)


def saving(curve: pd.Series, lead: str, binary: bool) -> Saving:
    """Read off the label curve how many measurements the leading arm saves.

    Parameters
    ----------
    curve : pandas.Series
        Test scores, by `model`, `measured units` and `draw`.
    lead : str
        The leading arm's model.
    binary : bool
        Whether the scores are ROC-AUC, rather than MSE.

    Returns
    -------
    Saving
        The bounds, which are only as close as the curve's counts are to each other.

    Examples
    --------
    >>> names = ["model", "measured units", "draw"]
    >>> levels = [["prior", "target_mean"], [16, 32, 64], [0]]
    >>> index = pd.MultiIndex.from_product(levels, names=names)
    >>> found = fabnb.transfer.saving(pd.Series([3, 2, 2, 9, 4, 3], index), "prior", binary=False)
    >>> found.least, found.most
    (16, 48)
    """
    sign = -1 if binary else 1
    losses = sign * curve.groupby(["measured units", "model"]).mean().unstack()
    local = losses[losses.columns.intersection(LOCAL_ARMS.values())].min(axis=1)
    counts = losses.index.tolist()
    reached = losses[lead].iloc[0]
    enough = [count for count in counts if local[count] <= reached]
    too_few = [count for count in counts if not enough or count < enough[0]]
    return Saving(
        fewest=counts[0],
        score=sign * reached,
        local_score=sign * local.iloc[0],
        least=max(too_few, default=counts[0]) - counts[0],
        most=enough[0] - counts[0] if enough else None,
    )
