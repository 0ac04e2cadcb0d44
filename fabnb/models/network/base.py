"""What the two network models share: training, calibration and prediction."""

from abc import abstractmethod
from dataclasses import replace
from itertools import islice
from math import ceil
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from fabnb.config.settings import Training
from fabnb.models.base import EncodedModel, sigmoid
from fabnb.models.online.following import Follower
from fabnb.networks.exported import Graph, outputs_and_hidden
from fabnb.networks.jobs import Epoch, Examples, Job, Progress, Schedule, Trained
from fabnb.networks.spec import Spec, Weights
from fabnb.study.encoding import SAMPLE_ROWS, Encoding
from fabnb.study.stored import Array
from fabnb.study.study import Study

STOPPING_LOTS = 5  # One lot in this many decides when training stops.
FIRST_STOPPING_LOT = 2  # The middle one of the five. Each further seed takes the next.
SEED_SPACING = 1000  # Between the seeds of an ensemble, so that they differ from other models'.
MOST_BATCH_GROWTH = 8  # How many times larger a large study's batches may become.
CERTAIN_LOGIT = 20  # Its chance is 1, to eight digits.


class NetworkModel(EncodedModel):
    """A subclass says how a study's columns become tokens."""

    options: Training
    built: Spec | None = None  # The network's shape, which depends on the data.
    weights: dict[str, Array] = {}
    other_seeds: list[dict[str, Array]] = []  # The weights of the rest of an ensemble.
    graph: Graph | None = None  # With it, scoring needs no Keras.
    shifts: list[float] = []  # Added to each output.
    follower: Follower | None = None
    curves: dict[str, list[float]] = Field(default={}, exclude=True)

    @abstractmethod
    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """Values `[unit, token, feature]` and their mask."""

    @abstractmethod
    def by_column(self, study: Study, amounts: np.ndarray) -> np.ndarray:
        """Sums `[token, feature]` amounts for each of the encoding's columns."""

    @property
    def has_network(self) -> bool:
        return True

    @property
    def spec(self) -> Spec:
        if self.built is None:
            raise ValueError(f"This {type(self).__name__} has not been fitted.")
        return self.built

    @property
    def ensemble(self) -> list[Weights]:
        return [self.weights, *self.other_seeds]

    def schedule(self) -> Schedule:
        options = self.options
        return Schedule(options.learning_rate, options.batch_size, options.epochs, options.patience)

    def scaled_to(self, study: Study, encoding: Encoding, **fields: Any) -> Self:
        """An untrained copy."""
        untrained: dict[str, Any] = {"weights": {}, "other_seeds": [], "follower": None}
        return super().scaled_to(study, encoding, **untrained | fields)

    def with_weights(self, ensemble: list[Weights]) -> Self:
        return self.model_copy(update={"weights": ensemble[0], "other_seeds": ensemble[1:]})

    def fit(self, study: Study) -> Self:
        return self.fit_many([study])[0]

    def jobs(self, study: Study, frozen: tuple[str, ...] = (), anchor: float = 0.0) -> list[Job]:
        """A job for each seed, which starts from any weights that the model has."""
        study = study.measured()
        labels = np.column_stack([outcome.learnt(study) for outcome in self.outcomes])
        rows = Examples(*self.tokens(study), labels.astype(np.float32))
        jobs = []
        for member in range(self.options.seeds):
            stops = _stop_rows(study, member)
            seed = self.seed + SEED_SPACING * member
            start = self.ensemble[member % len(self.ensemble)]
            jobs.append(Job(rows.take(~stops), rows.take(stops), seed, start, frozen, anchor))
        return jobs

    def after_training(self, results: list[Trained]) -> Self:
        """A copy with the weights, the curves and the time of its jobs."""
        history = results[0].history
        curves = {name: [getattr(epoch, name) for epoch in history] for name in Epoch._fields}
        seconds = sum(epoch.seconds for result in results for epoch in result.history)
        trained = self.with_weights([result.weights for result in results])
        return trained.model_copy(update={"curves": curves, "seconds": seconds})

    def finished(self, study: Study) -> Self:
        """A copy that is ready to predict with the weights that it has."""
        model = self.model_copy(update={"shifts": [0.0] * len(self.outcomes)})
        if model.graph is None or model.graph.spec != self.spec:
            from fabnb.networks.export import export  # It imports Keras.

            model.graph = export(self.spec)
        if any(self.spec.binary):
            model.shifts = model.shifts_to_failure_rates(study)
        if self.options.kalman_head:
            model.follower = Follower.fit(study, self.outcomes, model.forward)
        return model

    def shifts_to_failure_rates(self, study: Study) -> list[float]:
        """Balanced training leaves a logit's level to chance. Setting it to the failure rate
        keeps folds, refits and domains on one scale, so that thresholds carry between them."""
        sample = study.measured().sample(SAMPLE_ROWS)
        outputs, _ = self.forward(sample)
        labels = sample.targets.to_numpy()
        return [
            _shift_to_rate(outputs[:, column], labels[:, column]) if binary else 0.0
            for column, binary in enumerate(self.spec.binary)
        ]

    def forward(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """The ensemble's mean outputs, and its first network's last hidden layer."""
        spec = self.spec
        values, mask = self.tokens(study)
        by_member = [
            outputs_and_hidden(spec, weights, values, mask, self.graph) for weights in self.ensemble
        ]
        outputs = np.mean(by_member, axis=0, dtype=float)[:, : spec.targets]
        hidden = by_member[0][:, spec.targets :]
        return outputs + self.shifts, hidden

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        if self.follower is None:
            outputs, _ = self.forward(study)
            return self.restored(study, outputs.T, logits=True)
        followed = self.follower.outputs(study, timeline, self.outcomes, self.forward)
        return self.restored(study, followed, logits=True)

    def attributions(self, study: Study) -> pd.DataFrame:
        """Say how far each sensor column moves the network's outputs.

        The measure is the spread, over the units, of gradient times input. It imports Keras.

        Parameters
        ----------
        study : Study
            The units to measure on, such as those of the test.

        Returns
        -------
        DataFrame
            The rows of `study.columns` that the network reads, each with its `share`. Categories
            and feedback have the rest.
        """
        from fabnb.networks.inference import attribution

        moves = attribution(self.spec, self.weights, *self.tokens(study))
        sizes = moves.std(axis=0).sum(axis=-1)
        total = max(sizes.sum(), 1e-12)  # A network may ignore every input.
        shares = self.encoding.credited(study, self.by_column(study, sizes)) / total
        return study.columns.loc[shares.index].assign(share=shares)


def train_together[Network: NetworkModel](
    networks: list[Network],
    studies: list[Study],
    schedule: Schedule,
    progress: Progress,
    frozen: tuple[str, ...] = (),
    anchor: float = 0.0,
) -> list[Network]:
    """Fitted copies of networks that share one spec, trained as one batch of jobs.

    A network that has weights starts from them. `frozen` and `anchor` are as for a `Job`.
    """
    from fabnb.networks.training import train  # It imports Keras.

    jobs = []
    for network, study in zip(networks, studies, strict=True):
        jobs += network.jobs(study, frozen, anchor)
    most_rows = max(len(job.train.values) for job in jobs)
    schedule = _shortened(schedule, most_rows, networks[0].options.most_seen)
    results = iter(train(networks[0].spec, jobs, schedule, progress))

    fitted = []
    for network, study in zip(networks, studies, strict=True):
        ensemble = list(islice(results, network.options.seeds))
        fitted.append(network.after_training(ensemble).finished(study))
    return fitted


def binary_targets(study: Study) -> tuple[bool, ...]:
    return tuple(study.layout.targets[target].binary for target in study.targets)


def _stop_rows(study: Study, member: int) -> np.ndarray:
    """Every fifth lot, so that training keeps the newest ones; or with few lots, every fifth unit.

    Each member of an ensemble stops on other rows.
    """
    lot_numbers, lots = study.units["lot"].factorize()
    groups = lot_numbers if len(lots) >= STOPPING_LOTS else np.arange(len(study))
    turn = (FIRST_STOPPING_LOT + member) % min(STOPPING_LOTS, len(study))
    return groups % STOPPING_LOTS == turn


def _shortened(schedule: Schedule, rows: int, most_seen: int | None) -> Schedule:
    """Fewer epochs and larger batches, if a job would see more than `most_seen` rows in all."""
    if not most_seen or rows * schedule.epochs <= most_seen:
        return schedule
    excess = rows * schedule.epochs / most_seen
    return replace(
        schedule,
        epochs=ceil(schedule.epochs / excess),
        batch_size=schedule.batch_size * min(ceil(excess), MOST_BATCH_GROWTH),
    )


def _shift_to_rate(logits: np.ndarray, fails: np.ndarray) -> float:
    """What to add to the logits for their mean chance to be the failure rate."""
    from scipy.optimize import brentq

    known = fails[~np.isnan(fails)]
    # Half a fail and half a pass keep the rate off 0 and 1.
    rate = (known.sum() + 0.5) / np.float64(len(known) + 1)
    reach = np.abs(logits).max() + CERTAIN_LOGIT
    return brentq(lambda shift: sigmoid(logits + shift).mean() - rate, -reach, reach)
