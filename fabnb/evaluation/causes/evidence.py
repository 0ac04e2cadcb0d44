"""The model and the units that a search for causes rests on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fabnb.policy.policy import Policy
from fabnb.study.scores import failed
from fabnb.study.study import Study


@dataclass(frozen=True)
class Evidence:
    """A tested model with its study, as `gather` returns them.

    Attributes
    ----------
    targets : list of str
        The targets to explain. The one with the most test results comes first.
    training : Study
        The measured units that the model learnt from. They nominate suspects.
    test : Study
        The measured units that the model never saw. They convict or clear a suspect.
    """

    model: Policy
    study: Study
    is_judged: np.ndarray  # Whether each unit of the study is in a domain that the model serves.
    training: Study
    test: Study
    targets: list[str]

    def is_pass_fail(self, target: str) -> bool:
        return self.study.layout.targets[target].binary

    def can_fail(self, target: str) -> bool:
        """Whether the target is pass/fail, or a measurement with limits."""
        return self.model.rules[target].advise_above is not None

    def test_units_of(self, target: str) -> Study:
        """The test units that have a result for this target."""
        return self.test.take(self.test.targets[target].notna())

    def predict(self, units: Study, target: str, timeline: Study) -> np.ndarray:
        """The champion's prediction of one target."""
        column = list(units.targets).index(target)
        return self.model.champion.predict(units, timeline)[:, column]


def gather(model: Policy, study: Study) -> Evidence:
    """Divide a study into the units that raise suspects and those that test them.

    Only measured units count, and only in the domains that the model was judged on. Every other
    function of `fabnb.causes` starts from the result.

    Parameters
    ----------
    model : saved model
        A model that has not seen the test units: a trial's `model`, or the `evaluated` one that
        the evaluate stage saves.
    study : Study
        The study that it was tested on.

    Returns
    -------
    Evidence

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> evidence.targets
    ['Thick', 'Result']
    >>> bool(evidence.training.units["time"].max() < evidence.test.units["time"].min())
    True
    """
    test_fold = study.folds()[-1]
    is_judged = study.units["domain"].isin(model.domains).to_numpy()
    test = study.take(test_fold.held & is_judged).measured()
    by_count = test.targets.count().sort_values(ascending=False, kind="stable").index
    # A map's spread and patterns have a chapter of their own.
    explained = {*study.layout.watched, *study.layout.maps}
    return Evidence(
        model=model,
        study=study,
        is_judged=is_judged,
        training=study.take(test_fold.fit & is_judged).measured(),
        test=test,
        targets=[target for target in by_count if target in explained],
    )


def failures_in_percent(units: Study, target: str) -> pd.Series:
    """100 for a unit that failed and 0 for one that passed, so that a mean is a percentage."""
    results = units.targets[target].to_numpy()
    return 100.0 * pd.Series(failed(results, units.layout.targets[target]))


def offsets_from_domain(units: Study, target: str) -> pd.Series:
    """Each unit's result less the mean result of its domain."""
    results = units.targets[target]
    return results - results.groupby(units.units["domain"]).transform("mean")
