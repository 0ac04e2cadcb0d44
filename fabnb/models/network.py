"""A network as a model: a study's tokens in, predictions out. Keras is imported on first use."""

from abc import abstractmethod
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field

from fabnb.config.settings import Conformer, HnTransformer, Selection, Training
from fabnb.models.base import EncodedModel, sigmoid
from fabnb.networks.jobs import Examples, Job, Progress, Schedule
from fabnb.networks.spec import Spec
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

    def options_for(self, kind: type[Spec | Schedule], **more: Any) -> dict[str, Any]:
        """The options that `kind` has a field for."""
        return self.options.model_dump(include=set(kind.__dataclass_fields__)) | more

    def job(self, study: Study, **rules: Any) -> Job:
        """Stops on whole lots spread over the period, so that the newest units are trained on."""
        study = study.measured()
        labels = np.column_stack([o.learnt(study) for o in self.outcomes]).astype(np.float32)
        parts = (*self.tokens(study), labels)
        lots, names = study.units["lot"].factorize()
        groups = lots if len(names) >= STOPPING_LOTS else np.arange(len(study))
        stop = groups % STOPPING_LOTS == min(2, len(study) - 1)
        train, stopping = (Examples(*(part[rows] for part in parts)) for rows in (~stop, stop))
        return Job(train, stopping, self.seed, self.weights, **rules)

    def set_level(self, rows: Examples) -> None:
        """Balanced training leaves a logit's level to chance. Setting it to the failure rate of
        `rows` keeps folds, refits and domains on one scale, so thresholds carry between them."""
        from fabnb.networks.inference import predict

        values, mask, labels = (array[:: len(array) // SAMPLE_ROWS + 1] for array in rows)
        outputs = predict(self.spec, self.weights, values, mask).astype(float)
        each = zip(self.spec.binary, outputs.T, labels.T, strict=True)
        self.shifts = [_shift(logits, fails) if binary else 0.0 for binary, logits, fails in each]

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        from fabnb.networks.inference import predict

        outputs = predict(self.spec, self.weights, *self.tokens(study)).astype(float)
        return self.restored(study, (outputs + self.shifts).T, logits=True)

    def attributions(self, study: Study) -> pd.DataFrame:
        """Each sensor column's share of how far the inputs move the network's outputs."""
        from fabnb.networks.inference import attribution

        moves = attribution(self.spec, self.weights, *self.tokens(study))
        size = moves.std(axis=0).sum(axis=-1)
        share = size[self.slots(study)] / max(size.sum(), 1e-12)
        return study.columns.iloc[self.encoding.sensors].assign(share=share)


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

    jobs = [network.job(study, **rules) for network, study in zip(networks, studies, strict=True)]
    results = train(networks[0].spec, jobs, schedule, progress)
    for network, job, result in zip(networks, jobs, results, strict=True):
        network.weights, network.curves = result.weights, result.history
        network.seconds = sum(result.history["seconds"])
        network.set_level(job.train)
    return networks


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
        selected = selected or [select(study, self.selection, self.seed) for study in studies]
        tokens = max(len(encoding.names) for encoding in selected)
        shape = {"tokens": tokens, "features": 1, "ordered": self.options.pattern == "strided"}
        built = self.options_for(Spec, architecture=self.architecture, **shape)
        each = zip(studies, selected, seeds or [self.seed] * len(studies), strict=True)
        networks = [self.scaled_to(s, e, built=built, weights={}, seed=n) for s, e, n in each]
        schedule = Schedule(**self.options_for(Schedule), literal=self.literal)
        return train_together(networks, studies, schedule, progress)

    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        values = np.zeros((len(study), self.built["tokens"], 1), np.float32)
        mask = np.zeros(values.shape[:2], np.float32)
        values[:, : len(self.encoding.names), 0] = self.encoding.min_max(study)
        mask[:, : len(self.encoding.names)] = 1
        return values, mask

    def slots(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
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
        schedule = Schedule(**self.options_for(Schedule))
        return train_together(self.shaped_for(studies), studies, schedule, progress)

    def encode(self, study: Study, source: "ConFormerModel | None" = None) -> Encoding:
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
        self, studies: list[Study], sources: Sequence["ConFormerModel"] = (), adapter: bool = False
    ) -> list[Self]:
        """Untrained networks of one shape, each scaled to its own study."""
        encodings = [self.encode(*pair) for pair in zip_longest(studies, sources)]
        layout = studies[0].layout
        width = len(layout.features) + max(len(e.names) - len(e.sensors) for e in encodings)
        shape = {"tokens": len(layout.steps), "features": width, "adapter": adapter}
        built = self.options_for(Spec, architecture="conformer", **shape)
        networks = []
        for study, encoding in zip(studies, encodings, strict=True):
            network = self.scaled_to(study, encoding, built=built, weights={}, steps=layout.steps)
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

    def slots(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(np.array(self.encoding.sensors, int), len(study.layout.features))
