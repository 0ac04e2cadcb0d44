"""The champion: a weighted mean of calibrated models, chosen on out-of-fold rows."""

from typing import Self

import numpy as np

from fabnb.models.base import Model, logit, sigmoid
from fabnb.models.members import Member
from fabnb.study.stored import Stored
from fabnb.study.study import Study

LEAST_WEIGHT = 0.1  # A smaller share is not worth a second model's time and size.
EVEN_UNITS = 10  # The pull toward even shares is worth this many units, which tells when few.


class Calibration(Stored):
    """Platt scaling. It never reorders units."""

    slope: float
    intercept: float

    @classmethod
    def fit(
        cls, predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray | float = 1
    ) -> Self:
        from scipy.optimize import minimize

        odds = _odds(predicted)
        centre, fails = odds.mean(), actual.sum()
        # Platt's softened labels keep the slope finite when the classes separate.
        soft = np.where(actual == 1, (fails + 1) / (fails + 2), 1 / (len(actual) - fails + 2))

        def loss(line: np.ndarray) -> float:
            logits = line[0] * (odds - centre) + line[1]
            losses = weights * (np.logaddexp(0, logits) - soft * logits)
            return losses.sum() / np.mean(weights) + (line[0] - 1) ** 2 / 2

        slope, level = minimize(loss, [1.0, centre], bounds=[(0.02, 20), (None, None)]).x
        return cls(slope=slope, intercept=level - slope * centre)

    def __call__(self, predicted: np.ndarray) -> np.ndarray:
        return sigmoid(self.slope * _odds(predicted) + self.intercept)


def _odds(chance: np.ndarray) -> np.ndarray:
    return logit(0.002 + 0.996 * chance)  # A forest can say exactly 0.


def stack(predicted: np.ndarray, actual: np.ndarray, resamples: np.ndarray) -> np.ndarray:
    """Shares of the `[unit, model]` columns that give the least squared error.

    Averaging the answer over resampled lots keeps a few failures from deciding it.
    """
    errors = predicted - actual[:, None]
    sizes = np.sqrt(np.mean(errors**2, axis=0))
    errors = errors / (max(sizes.min(), 1e-9 * sizes.max()) or 1)
    shares = _least_squares(errors, resamples)
    kept = shares >= min(LEAST_WEIGHT, shares.max())
    # Without the models that they were balancing, the others' shares are no longer the best.
    shares[kept], shares[~kept] = _least_squares(errors[:, kept], resamples), 0
    return shares


def _least_squares(errors: np.ndarray, resamples: np.ndarray) -> np.ndarray:
    from scipy.optimize import nnls

    units, models = errors.shape
    # The last row holds the shares' sum away from zero; rescaling then makes it one.
    rules = np.vstack([np.sqrt(EVEN_UNITS / units) * np.eye(models), np.ones(models)])
    shares = np.zeros(models)
    for weights in resamples:
        system = np.vstack([errors * np.sqrt(weights / weights.sum())[:, None], rules])
        found = nnls(system, np.append(np.zeros(len(system) - 1), 1))[0]
        shares += found / found.sum() / len(resamples)
    return shares


class Blend(Model):
    members: dict[str, Member]
    shares: dict[str, dict[str, float]]  # By target, then by member.
    calibrations: dict[str, dict[str, Calibration]]  # Likewise, for pass/fail targets.
    limits: dict[str, tuple[float, float]] = {}  # Natural ones, such as a yield's 100.

    def fit(self, study: Study) -> Self:
        """Refit the members. Shares and calibration stay as validation set them."""
        members = {name: member.fit(study) for name, member in self.members.items()}
        return self.model_copy(update={"members": members})

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        outputs = {name: member.predict(study, timeline) for name, member in self.members.items()}
        blended = np.zeros((len(study), len(study.layout.targets)))
        for column, target in enumerate(study.layout.targets):
            for name, share in self.shares[target].items():
                calibrate = self.calibrations.get(target, {}).get(name, np.asarray)
                blended[:, column] += share * calibrate(outputs[name][:, column])
            if target in self.limits:
                blended[:, column] = blended[:, column].clip(*self.limits[target])
        return blended
