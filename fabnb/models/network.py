"""A network as a model: a study's tokens in, predictions out. Keras is imported on first use."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from fabnb.config.settings import Conformer, HnTransformer, Selection
from fabnb.models.base import Model, answers, sigmoid
from fabnb.networks.jobs import Examples, Job, Schedule
from fabnb.networks.spec import Spec
from fabnb.study.encoding import SAMPLE_ROWS, Encoding, Outcome, measured
from fabnb.study.selection import select
from fabnb.study.stored import Array
from fabnb.study.study import Study

Progress = Callable[[int, int], None] | None
STOPPING_LOTS = 5  # One lot in this many decides when training stops.


class NetworkModel(Model):
    """What the two kinds of token share."""

    encoding: Encoding | None = None
    outcomes: list[Outcome] = []
    built: dict[str, Any] = {}  # The fields of its `Spec`.
    weights: dict[str, Array] = {}
    shifts: list[float] = []  # Added to each output.
    curves: dict[str, list[float]] = Field(default={}, exclude=True)

    @abstractmethod
    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """Values `[unit, token, feature]` and their mask."""

    @abstractmethod
    def slots(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """The token and feature where each of the encoding's sensor columns sits."""

    @property
    def spec(self) -> Spec:
        return Spec(**self.built, binary=tuple(outcome.binary for outcome in self.outcomes))

    def fit(self, study: Study) -> Self:
        return self.fit_many([study])[0]

    def job(self, study: Study, **start: Any) -> Job:
        study = measured(study)
        values, mask = self.tokens(study)
        labels = np.column_stack([o.learnt(study) for o in self.outcomes]).astype(np.float32)
        stop = _stopping_rows(study)
        train, stopping = (
            Examples(values[rows], mask[rows], labels[rows]) for rows in (~stop, stop)
        )
        return Job(train, stopping, self.seed, **start)

    def with_weights(self, weights: dict[str, np.ndarray], rows: Examples) -> Self:
        """Balanced training leaves a logit's level to chance. Setting it to the failure rate of
        `rows` keeps folds, refits and domains on one scale, so thresholds carry between them."""
        from scipy.optimize import brentq

        from fabnb.networks.inference import predict

        values, mask, labels = (array[:: len(array) // SAMPLE_ROWS + 1] for array in rows)
        outputs = predict(self.spec, weights, values, mask).astype(float)
        shifts = np.zeros(len(self.outcomes))
        for column in np.flatnonzero([outcome.binary for outcome in self.outcomes]):
            known = ~np.isnan(labels[:, column])
            logits = outputs[:, column]
            rate = (labels[known, column].sum() + 0.5) / (known.sum() + 1)
            reach = np.abs(logits).max() + 20
            shifts[column] = brentq(_excess, -reach, reach, args=(logits, rate))
        return self.model_copy(update={"weights": weights, "shifts": shifts.tolist()})

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        from fabnb.networks.inference import predict

        outputs = predict(self.spec, self.weights, *self.tokens(study)).astype(float)
        return answers(self.outcomes, study, outputs + self.shifts)

    def attributions(self, study: Study) -> pd.DataFrame:
        """Each sensor column's share of how far the inputs move the network's outputs."""
        from fabnb.networks.inference import attribution

        assert self.encoding is not None
        moves = attribution(self.spec, self.weights, *self.tokens(study))
        size = moves.std(axis=0).sum(axis=-1)
        share = size[self.slots(study)] / max(size.sum(), 1e-12)
        return study.columns.iloc[self.encoding.sensors].assign(share=share)


def _excess(shift: float, logits: np.ndarray, rate: float) -> float:
    return sigmoid(logits + shift).mean() - rate


def train_together(
    networks: Sequence[Any], jobs: list[Job], schedule: Schedule, progress: Progress
) -> list[Any]:
    """Train networks of one shape as a batch of jobs, so that they compile once."""
    from fabnb.networks.training import train

    results = train(networks[0].spec, jobs, schedule, progress)
    return [
        network.with_weights(result.weights, job.train).model_copy(
            update={"curves": result.history, "seconds": sum(result.history["seconds"])}
        )
        for network, job, result in zip(networks, jobs, results, strict=True)
    ]


def _stopping_rows(study: Study) -> np.ndarray:
    """Whole lots spread over the period, so that the newest units are also trained on."""
    lots, names = study.units["lot"].factorize()
    groups = lots if len(names) >= STOPPING_LOTS else np.arange(len(study))
    return groups % STOPPING_LOTS == min(2, len(study) - 1)


class HNSparseTransformerModel(NetworkModel):
    """One token per selected feature: the HN Sparse Transformer and its rivals."""

    kind: Literal["feature_network"] = "feature_network"
    architecture: str = "hn_transformer"
    options: HnTransformer
    selection: Selection
    literal: bool = False  # Train as the paper says: squared error, stopping on accuracy.

    def fit_many(
        self,
        studies: list[Study],
        selected: Sequence[Encoding] = (),
        seeds: Sequence[int] = (),
        progress: Progress = None,
    ) -> list[Self]:
        """`selected` gives each study's features, when selection has already run."""
        options = self.options
        selected = selected or [select(study, self.selection, self.seed) for study in studies]
        built = options.model_dump(
            include={"width", "heads", "blocks", "dropout", "l2", "top_k", "normalization"}
        ) | {
            "architecture": self.architecture,
            "tokens": max(len(encoding.names) for encoding in selected),
            "features": 1,
            "ordered": options.pattern == "strided",
        }
        networks = [
            self.model_copy(
                update={"encoding": e, "outcomes": Outcome.fit_all(s), "built": built, "seed": seed}
            )
            for s, e, seed in zip(
                studies, selected, seeds or [self.seed] * len(studies), strict=True
            )
        ]
        jobs = [network.job(study) for network, study in zip(networks, studies, strict=True)]
        schedule = Schedule(
            options.learning_rate,
            options.batch_size,
            options.epochs,
            options.patience,
            literal=self.literal,
        )
        return train_together(networks, jobs, schedule, progress)

    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        assert self.encoding is not None
        values = np.zeros((len(study), self.built["tokens"], 1), np.float32)
        mask = np.zeros(values.shape[:2], np.float32)
        values[:, : len(self.encoding.names), 0] = self.encoding.min_max(study)
        mask[:, : len(self.encoding.names)] = 1
        return values, mask

    def slots(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        assert self.encoding is not None
        tokens = np.arange(len(self.encoding.sensors))
        return tokens, np.zeros_like(tokens)


class ConFormerModel(NetworkModel):
    """One token per recipe step, holding every sensor: the ConFormer."""

    kind: Literal["step_network"] = "step_network"
    options: Conformer
    steps: list[str] = []
    seen: list[str] = []  # The sensors that had readings.
    inputs: list[str] = []  # Empty names pad networks to one shape, or mark an unused sensor.

    def fit_many(self, studies: list[Study], progress: Progress = None) -> list[Self]:
        networks = self.shaped_for(studies)
        jobs = [network.job(study) for network, study in zip(networks, studies, strict=True)]
        return train_together(networks, jobs, self.schedule(), progress)

    def schedule(self, **changes: Any) -> Schedule:
        fields = {"learning_rate", "batch_size", "epochs", "patience", "warmup"}
        return Schedule(**self.options.model_dump(include=fields) | changes)

    def encode(self, study: Study, source: "ConFormerModel | None" = None) -> Encoding:
        """Scale the columns on every unit, measured or not, and keep the most important.

        With a `source`, its choice stands, and only sensors that it never saw can join.
        """
        encoding = Encoding.fit(study)
        most = self.options.most_features
        if most is None or len(encoding.names) <= most:
            return encoding
        chosen, open_to = [], set(encoding.names)
        if source is not None and source.encoding is not None:
            chosen = [name for name in source.encoding.names if name in open_to]
            open_to &= set(study.columns["name"][~study.columns["sensor"].isin(source.seen)])
        if open_to or not chosen:
            own = select(study, Selection(importance=0, most=most), self.seed).names
            chosen += [name for name in own if name in open_to or not chosen]
        return encoding.keep(np.flatnonzero(np.isin(encoding.names, chosen)))

    def shaped_for(
        self, studies: list[Study], sources: Sequence["ConFormerModel"] = (), adapter: bool = False
    ) -> list[Self]:
        """Untrained networks of one shape, each scaled to its own study."""
        encodings = [self.encode(*pair) for pair in zip_longest(studies, sources)]
        layout = studies[0].layout
        width = len(layout.features) + max(len(e.names) - len(e.sensors) for e in encodings)
        built = self.options.model_dump(include={"width", "heads", "blocks", "dropout", "l2"}) | {
            "architecture": "conformer",
            "tokens": len(layout.steps),
            "features": width,
            "adapter": adapter,
        }
        networks = []
        for study, encoding in zip(studies, encodings, strict=True):
            used = {position % len(layout.features) for position in encoding.sensors}
            inputs = [f.name if i in used else "" for i, f in enumerate(layout.features)]
            inputs += encoding.names[len(encoding.sensors) :]
            fitted = {
                "encoding": encoding,
                "outcomes": Outcome.fit_all(study),
                "built": built,
                "steps": layout.steps,
                "seen": list(study.columns["sensor"][~np.isnan(study.table).all(axis=0)].unique()),
                "inputs": inputs + [""] * (width - len(inputs)),
            }
            networks.append(self.model_copy(update=fitted))
        return networks

    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        assert self.encoding is not None
        standard, sensors = self.encoding.standard(study), self.encoding.sensors
        features = len(study.layout.features)
        values = np.zeros((len(study), len(self.steps), len(self.inputs)), np.float32)
        values[:, *self.slots(study)] = standard[:, : len(sensors)]
        # Categories and history belong to the whole unit, so every step carries them.
        shared = standard[:, None, len(sensors) :]
        values[:, :, features : features + shared.shape[2]] = shared
        mask = study.mask
        mask[~mask.any(axis=1), 0] = True
        return values, mask.astype(np.float32)

    def slots(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        assert self.encoding is not None
        return np.divmod(np.array(self.encoding.sensors, int), len(study.layout.features))
