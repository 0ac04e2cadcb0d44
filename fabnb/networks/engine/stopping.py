"""Early stopping: which epoch of a job was the best, and when to give up on a better one."""

import math

import numpy as np

from fabnb.networks.engine.loss import label_losses, label_shares
from fabnb.networks.engine.records import Packed
from fabnb.networks.jobs import Job, Schedule


class EarlyStopping:
    def __init__(self, job: Job, binary: tuple[bool, ...], schedule: Schedule) -> None:
        self._binary = binary
        self._schedule = schedule
        self._best_score = math.inf
        self._epochs_since_best = 0
        self.best_weights: Packed | None = None

        # The literal recipe is a paper's: plain squared error to train on, and accuracy to stop on.
        self._squared_error = schedule.literal
        self._stops_on_accuracy = schedule.literal
        balanced = not schedule.literal
        self.rows = job.stop
        self._shares = label_shares(_usable_labels(job.stop.targets, binary), binary, balanced)
        if not self._shares.any():
            self.rows = job.train
            self._shares = label_shares(job.train.targets, binary, balanced)

    @property
    def is_out_of_patience(self) -> bool:
        return self._epochs_since_best >= self._schedule.patience

    def judge(self, outputs: np.ndarray, weights: Packed) -> float:
        """Returns the loss of the outputs for `rows`, and keeps `weights` if they are the best."""
        targets = np.nan_to_num(self.rows.targets)
        outputs = outputs[:, : len(self._binary)]
        losses = label_losses(np, outputs.astype(float), targets, self._binary, self._squared_error)
        loss = float((losses * self._shares).sum())

        score = loss
        if self._stops_on_accuracy and math.isfinite(loss):
            misclassified = (outputs > 0) != (targets > 0)
            errors = np.where(self._binary, misclassified, losses)
            score = float((errors * self._shares).sum())

        if score < self._best_score:
            self._best_score = score
            self._epochs_since_best = 0
            self.best_weights = weights
        else:
            self._epochs_since_best += 1
        return loss


def _usable_labels(targets: np.ndarray, binary: tuple[bool, ...]) -> np.ndarray:
    """Blanks a pass/fail target that has one class, which would reward always guessing it."""
    has_both_classes = (targets == 0).any(0) & (targets == 1).any(0)
    return np.where(has_both_classes | ~np.array(binary), targets, np.nan)
