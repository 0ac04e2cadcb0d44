"""The champion: a weighted mean of calibrated models, chosen on out-of-fold rows."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from fabnb.models.base import Model, logit, sigmoid
from fabnb.models.members import Member
from fabnb.study.stored import Stored
from fabnb.study.study import Study

LEAST_WEIGHT = 0.1  # A smaller share is not worth a second model's time and size.
EVEN_UNITS = 10  # The pull toward even shares is worth this many units, which tells when few.
SLOPES = (0.02, 20)  # Always positive, so that calibration keeps the order of units.
LEAST_CHANCE = 0.002  # A forest can say exactly 0 or 1, whose log odds are infinite.


class Calibration(Stored):
    """Platt scaling: a straight line in log odds. It never reorders units."""

    slope: float
    intercept: float

    @classmethod
    def fit(
        cls, predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray | float = 1
    ) -> Self:
        from scipy.optimize import minimize

        odds = _log_odds(predicted)
        centre = odds.mean()
        fails = actual.sum()
        passes = len(actual) - fails
        # Platt's softened labels keep the slope finite when the classes separate.
        labels = np.where(actual == 1, (fails + 1) / (fails + 2), 1 / (passes + 2))

        def loss(line: np.ndarray) -> float:
            slope, level = line
            logits = slope * (odds - centre) + level
            log_losses = weights * (np.logaddexp(0, logits) - labels * logits)
            pull_toward_no_change = (slope - 1) ** 2 / 2
            return log_losses.sum() / np.mean(weights) + pull_toward_no_change

        slope, level = minimize(loss, [1.0, centre], bounds=[SLOPES, (None, None)]).x
        return cls(slope=slope, intercept=level - slope * centre)

    def __call__(self, predicted: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * _log_odds(predicted) + self.intercept)


def _log_odds(chance: np.ndarray) -> np.ndarray:
    return logit(LEAST_CHANCE + (1 - 2 * LEAST_CHANCE) * chance)


def stack(predicted: np.ndarray, actual: np.ndarray, resamples: np.ndarray) -> np.ndarray:
    """Shares of the `[unit, model]` columns that give the least squared error.

    Each row of `resamples` weights the units as one resample of lots does. Averaging the answer
    over them keeps a few failures from deciding it.
    """
    errors = predicted - actual[:, None]
    rmse = np.sqrt(np.mean(errors**2, axis=0))
    best_rmse = max(rmse.min(), 1e-9 * rmse.max()) or 1  # A model may make no error at all.
    errors = errors / best_rmse

    first_shares = _best_shares(errors, resamples)
    kept = first_shares >= min(LEAST_WEIGHT, first_shares.max())
    # Without the models that they were balancing, the others' shares are no longer the best.
    shares = np.zeros(len(kept))
    shares[kept] = _best_shares(errors[:, kept], resamples)
    return shares


def _best_shares(errors: np.ndarray, resamples: np.ndarray) -> np.ndarray:
    """Shares that are not negative and sum to one, by non-negative least squares."""
    from scipy.optimize import nnls

    units, models = errors.shape
    toward_even = np.sqrt(EVEN_UNITS / units) * np.eye(models)
    # Every row asks for zero but the last, which holds the shares' sum away from it.
    wanted = np.append(np.zeros(units + models), 1)
    shares = np.zeros(models)
    for weights in resamples:
        weighted_errors = errors * np.sqrt(weights / weights.sum())[:, None]
        found = nnls(np.vstack([weighted_errors, toward_even, np.ones(models)]), wanted)[0]
        shares += found / found.sum() / len(resamples)
    return shares


class Blend(Model):
    """A weighted mean of calibrated models. The champion is one, even with a single member.

    Attributes
    ----------
    members : dict of Model
        By name.
    shares : dict
        By target, each member's weight. A target's weights sum to one.
    has_network : bool
        Whether any member is or holds a neural network.

    Methods
    -------
    fit(study)
    predict(study, timeline=None)
    """

    members: dict[str, Member]
    shares: dict[str, dict[str, float]]
    calibrations: dict[str, dict[str, Calibration]]  # By pass/fail target, then by member.
    limits: dict[str, tuple[float, float]] = {}  # Natural ones, such as a yield's 100.

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        yield "members", list(self.members)

    @property
    def has_network(self) -> bool:
        return any(member.has_network for member in self.members.values())

    def fit(self, study: Study) -> Self:
        """Fit the members again. Shares and calibration stay as validation set them.

        Parameters
        ----------
        study : Study

        Returns
        -------
        Blend
            A copy with the new members.
        """
        members = {name: member.fit(study) for name, member in self.members.items()}
        return self.model_copy(update={"members": members})

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """Blend the members' predictions, and keep each target within its natural limits.

        Parameters
        ----------
        study : Study
        timeline : Study, optional
            The other units, for members that go on learning from feedback.

        Returns
        -------
        ndarray
            `[unit, target]`: the chance of a fail, or the measurement.
        """
        outputs = {name: member.predict(study, timeline) for name, member in self.members.items()}
        blended = np.zeros((len(study), len(study.layout.targets)))
        for column, target in enumerate(study.layout.targets):
            calibrations = self.calibrations.get(target, {})
            for name, share in self.shares[target].items():
                predicted = outputs[name][:, column]
                if name in calibrations:
                    predicted = calibrations[name](predicted)
                blended[:, column] += share * predicted
            if target in self.limits:
                blended[:, column] = blended[:, column].clip(*self.limits[target])
        return blended
