"""A network as a model: a study's tokens in, predictions out. Keras is imported on first use."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, zip_longest
from math import ceil
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from fabnb.config.settings import Conformer, HnTransformer, Selection, Training
from fabnb.models.base import EncodedModel, sigmoid
from fabnb.models.following import Follower
from fabnb.networks.exported import export, forward, is_for
from fabnb.networks.jobs import Examples, Job, Progress, Schedule
from fabnb.networks.spec import Spec, Weights
from fabnb.study.encoding import SAMPLE_ROWS, Encoding
from fabnb.study.selection import select
from fabnb.study.stored import Array
from fabnb.study.study import Study

STOPPING_LOTS = 5  # One lot in this many decides when training stops.


class NetworkModel(EncodedModel):
    """What the two kinds of token share."""

    options: Training
    built: dict[str, Any] = {}  # The fields of its `Spec`.
    weights: dict[str, Array] = {}
    other_seeds: list[dict[str, Array]] = []  # The weights of the rest of an ensemble.
    graph: str = Field(default="", repr=False)  # In ONNX, so that scoring needs no Keras.
    shifts: list[float] = []  # Added to each output.
    follower: Follower | None = None
    curves: dict[str, list[float]] = Field(default={}, exclude=True)

    @abstractmethod
    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """Values `[unit, token, feature]` and their mask."""

    @abstractmethod
    def by_column(self, study: Study, amounts: np.ndarray) -> np.ndarray:
        """From `[token, feature]` to the encoding's columns."""

    @property
    def spec(self) -> Spec:
        return Spec(**self.built, binary=tuple(outcome.binary for outcome in self.outcomes))

    @property
    def ensemble(self) -> list[Weights]:
        return [self.weights, *self.other_seeds]

    def scaled_to(self, study: Study, encoding: Encoding, **fields: Any) -> Self:
        untrained: dict[str, Any] = {"weights": {}, "other_seeds": [], "follower": None}
        return super().scaled_to(study, encoding, **untrained | fields)

    def fit(self, study: Study) -> Self:
        return self.fit_many([study])[0]

    def options_for(self, kind: type[Spec | Schedule], **more: Any) -> dict[str, Any]:
        """The options that `kind` has a field for."""
        return self.options.model_dump(include=set(kind.__dataclass_fields__)) | more

    def jobs(self, study: Study, **rules: Any) -> Iterator[Job]:
        """Each stops on its own lots, spread over the period so that the newest are trained on."""
        study = study.measured()
        labels = np.column_stack([o.learnt(study) for o in self.outcomes]).astype(np.float32)
        parts = (*self.tokens(study), labels)
        lots, names = study.units["lot"].factorize()
        groups = lots if len(names) >= STOPPING_LOTS else np.arange(len(study))
        starts = cycle(self.ensemble)
        for turn in range(self.options.seeds):
            stop = groups % STOPPING_LOTS == (2 + turn) % min(STOPPING_LOTS, len(study))
            train, stopping = (Examples(*(part[rows] for part in parts)) for rows in (~stop, stop))
            yield Job(train, stopping, self.seed + 1000 * turn, next(starts), **rules)

    def finish(self, study: Study) -> None:
        """Balanced training leaves a logit's level to chance. Setting it to the failure rate
        keeps folds, refits and domains on one scale, so thresholds carry between them."""
        self.graph = self.graph if is_for(self.spec, self.graph) else export(self.spec)
        self.shifts = [0.0] * len(self.outcomes)
        if any(self.spec.binary):
            sample = study.measured().sample(SAMPLE_ROWS)
            outputs, labels = self._forward(sample)[0].T, sample.targets.to_numpy().T
            each = zip(self.spec.binary, outputs, labels, strict=True)
            self.shifts = [_shift(own, fails) if binary else 0.0 for binary, own, fails in each]
        if self.options.kalman_head:
            self.follower = Follower.fit(study, self.outcomes, self._forward)

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        if self.follower is None:
            return self.restored(study, self._forward(study)[0].T, logits=True)
        outputs = self.follower.outputs(study, timeline, self.outcomes, self._forward)
        return self.restored(study, outputs, logits=True)

    def _forward(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """The ensemble's mean outputs, and its first network's last hidden layer."""
        spec, tokens = self.spec, self.tokens(study)
        layers = [forward(spec, each, *tokens, self.graph) for each in self.ensemble]
        outputs = np.mean(layers, axis=0, dtype=float)[:, : spec.targets]
        return outputs + self.shifts, layers[0][:, spec.targets :]

    def attributions(self, study: Study) -> pd.DataFrame:
        """Each sensor column's share of how far the inputs move the network's outputs."""
        from fabnb.networks.inference import attribution

        moves = attribution(self.spec, self.weights, *self.tokens(study))
        size = moves.std(axis=0).sum(axis=-1)
        share = self.encoding.credited(study, self.by_column(study, size)) / max(size.sum(), 1e-12)
        return study.columns.loc[share.index].assign(share=share)


def _shift(logits: np.ndarray, fails: np.ndarray) -> float:
    from scipy.optimize import brentq

    known = fails[~np.isnan(fails)]
    rate, reach = (known.sum() + 0.5) / np.float64(len(known) + 1), np.abs(logits).max() + 20
    return brentq(lambda shift: sigmoid(logits + shift).mean() - rate, -reach, reach)


def train_together(
    networks: list[Any], studies: list[Study], schedule: Schedule, progress: Progress, **rules: Any
) -> list[Any]:
    """Train networks of one shape as a batch of jobs, so that they compile once. A network that
    has weights starts from them. `rules` are further fields of each `Job`."""
    from fabnb.networks.training import train

    pairs = list(zip(networks, studies, strict=True))
    jobs = [job for network, study in pairs for job in network.jobs(study, **rules)]
    rows, most = max(len(job.train.values) for job in jobs), networks[0].options.most_seen
    if most and (excess := rows * schedule.epochs / most) > 1:
        epochs, batch_size = (
            ceil(schedule.epochs / excess),
            schedule.batch_size * min(ceil(excess), 8),
        )
        schedule = replace(schedule, epochs=epochs, batch_size=batch_size)
    results = iter(train(networks[0].spec, jobs, schedule, progress))
    for network, study in pairs:
        own = [next(results) for _ in range(network.options.seeds)]
        network.weights, *network.other_seeds = (result.weights for result in own)
        network.curves = own[0].history
        network.seconds = sum(sum(result.history["seconds"]) for result in own)
        network.finish(study)
    return networks


class HNSparseTransformerModel(NetworkModel):
    """One token per selected feature: the HN Sparse Transformer and its rivals."""

    kind: Literal["feature_network"] = "feature_network"
    architecture: str = "hn_transformer"
    options: HnTransformer
    selection: Selection
    edges: Array = np.empty((0, 0))  # [feature, edge] of the pieces, if there are several.
    literal: bool = False  # Train as the paper says: squared error, stopping on accuracy.

    def fit_many(
        self,
        studies: list[Study],
        selected: Sequence[Encoding] = (),
        seeds: Sequence[int] = (),
        progress: Progress = None,
    ) -> list[Self]:
        """`selected` gives each study's features, when selection has already run."""
        selected = selected or [select(study, self.selection, self.seed) for study in studies]
        tokens = max(len(encoding.names) for encoding in selected)
        shape = {
            "tokens": tokens,
            "features": self.options.bins,
            "ordered": self.options.pattern == "strided",
        }
        built = self.options_for(Spec, architecture=self.architecture, **shape)
        each = zip(studies, selected, seeds or [self.seed] * len(studies), strict=True)
        networks = [self.scaled_to(s, e, built=built, seed=n) for s, e, n in each]
        for network, study in zip(networks, studies, strict=True):
            shares = np.linspace(0, 1, self.options.bins + 1)
            scaled = network.encoding.min_max(study.sample(SAMPLE_ROWS))
            network.edges = np.quantile(scaled, shares, axis=0).T.astype(np.float32)
        schedule = Schedule(**self.options_for(Schedule), literal=self.literal)
        return train_together(networks, studies, schedule, progress)

    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        values = np.zeros((len(study), self.built["tokens"], self.built["features"]), np.float32)
        mask = np.zeros(values.shape[:2], np.float32)
        scaled = self.encoding.min_max(study)[..., None]
        if (bins := self.built["features"]) > 1:
            filled = (scaled - self.edges[:, :-1]) / np.maximum(np.diff(self.edges), 1e-6)
            scaled = (filled.clip(0, 1) - 0.5) / bins**0.5
        values[:, : len(self.encoding.names)] = scaled
        mask[:, : len(self.encoding.names)] = 1
        return values, mask

    def by_column(self, study: Study, amounts: np.ndarray) -> np.ndarray:
        return amounts.sum(axis=1)[: len(self.encoding.names)]


class ConFormerModel(NetworkModel):
    """One token per recipe step, holding every sensor: the ConFormer."""

    kind: Literal["step_network"] = "step_network"
    options: Conformer
    steps: list[str] = []
    seen: list[str] = []  # The sensors that had readings.
    inputs: list[str] = []  # Empty names pad networks to one shape, or mark an unused sensor.

    def fit_many(self, studies: list[Study], progress: Progress = None) -> list[Self]:
        schedule = Schedule(**self.options_for(Schedule))
        return train_together(self.shaped_for(studies), studies, schedule, progress)

    def encode(self, study: Study, source: ConFormerModel | None = None) -> Encoding:
        """Scale the columns on every unit, measured or not, and keep the most important.

        With a `source`, its choice stands, and only sensors that it never saw can join.
        """
        encoding = Encoding.fit(study)
        most = self.options.most_features
        if most is None or len(encoding.names) <= most:
            return encoding
        chosen, open_to = [], set(encoding.names)
        if source is not None:
            chosen = [name for name in source.encoding.names if name in open_to]
            open_to &= set(study.columns["name"][~study.columns["sensor"].isin(source.seen)])
        if open_to or not chosen:
            own = select(study, Selection(importance=0, most=most), self.seed).names
            chosen += [name for name in own if name in open_to or not chosen]
        return encoding.keep(np.flatnonzero(np.isin(encoding.names, chosen)))

    def shaped_for(
        self, studies: list[Study], sources: Sequence[ConFormerModel] = (), adapter: bool = False
    ) -> list[Self]:
        """Untrained networks of one shape, each scaled to its own study."""
        encodings = [self.encode(*pair) for pair in zip_longest(studies, sources)]
        layout = studies[0].layout
        width = len(layout.features) + max(len(e.names) - len(e.sensors) for e in encodings)
        shape = {"tokens": len(layout.steps), "features": width, "adapter": adapter}
        built = self.options_for(Spec, architecture="conformer", **shape)
        networks = []
        for study, encoding in zip(studies, encodings, strict=True):
            network = self.scaled_to(study, encoding, built=built, steps=layout.steps)
            network.seen = list(study.columns["sensor"][~np.isnan(study.table).all(0)].unique())
            used = {position % len(layout.features) for position in encoding.sensors}
            inputs = [f.name if i in used else "" for i, f in enumerate(layout.features)]
            inputs += encoding.names[len(encoding.sensors) :]
            network.inputs = inputs + [""] * (width - len(inputs))
            networks.append(network)
        return networks

    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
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

    def by_column(self, study: Study, amounts: np.ndarray) -> np.ndarray:
        shared = amounts.sum(axis=0)[len(study.layout.features) :]
        return np.append(amounts[self.slots(study)], shared)[: len(self.encoding.names)]

    def slots(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """The token and feature where each of the encoding's sensor columns sits."""
        return np.divmod(np.array(self.encoding.sensors, int), len(study.layout.features))
