"""The ConFormer, with a token for each recipe step.

A token holds the step's value of each of the layout's features, and then the columns that belong
to the whole unit: categories, and inputs from earlier results and units.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Literal, Self

import numpy as np

from fabnb.config.settings import Conformer, Selection
from fabnb.models.network.base import NetworkModel, binary_targets, train_together
from fabnb.networks.jobs import Progress, Schedule
from fabnb.networks.spec import Architecture, Spec
from fabnb.study.encoding import Encoding
from fabnb.study.selection import select
from fabnb.study.study import Study

UNUSED = ""  # The name of a place in a token that is always zero.


class ConFormerModel(NetworkModel):
    """The ConFormer as a model of a study.

    It gives each recipe step a token, and trains with early stopping on a fifth of the lots. Use
    it in a notebook, with `analysis.evaluate`, or as the source of a transfer; for plain arrays,
    use `ConFormerClassifier` or `ConFormerRegressor`. Fitting imports Keras and takes seconds to
    minutes. A fitted model predicts without Keras, unless JAX trained it.

    Parameters
    ----------
    options : Conformer
        The `conformer` section of the settings.
    seed : int, default 0
        The seed of the selection and of training.

    Attributes
    ----------
    options, seed
        As given.
    encoding : Encoding
        The columns that it reads.
    steps : list of str
        The step of each token.
    seen : list of str
        The sensors that had readings when it was fitted.
    weights : dict of str to ndarray
        The trained weights by name, of the first seed if there are several.
    curves : dict of str to list
        Each epoch's `loss`, `stop_loss`, `alpha` and `seconds`. They are not saved.
    seconds : float
        The time spent in training. It is not saved.

    Methods
    -------
    fit(study)
    fit_many(studies, progress=None)
    predict(study, timeline=None)
    attributions(study)
    save(path)
    load(path)

    Examples
    --------
    >>> study = analysis.study
    >>> test = study.folds()[-1]
    >>> recipe = fabnb.ConFormerModel(options=analysis.settings.conformer)
    >>> network = recipe.fit(study.take(test.fit))
    >>> later = study.take(test.held)
    >>> errors = network.predict(later)[:, 0] - later.targets["Thick"]
    >>> bool(errors.std() < later.targets["Thick"].std() / 2)
    True
    """

    kind: Literal["step_network"] = "step_network"
    options: Conformer
    steps: list[str] = []
    seen: list[str] = []
    features: list[str] = []  # The layout's, or `UNUSED` for one that is read at no step.

    @property
    def inputs(self) -> list[str]:
        """A name for each place in a token, by which a transfer matches two networks."""
        names = self.features + self.encoding.names[len(self.encoding.sensors) :]
        return names + [UNUSED] * (self.spec.features - len(names))

    def fit_many(self, studies: list[Study], progress: Progress = None) -> list[Self]:
        """Train a network for each study, compiling only once.

        Parameters
        ----------
        studies : list of Study
            Such as the units of each fold.
        progress : callable, optional
            Is called with the epochs that are done, and their total.

        Returns
        -------
        list of ConFormerModel
            A fitted copy for each study.
        """
        return train_together(self.shaped_for(studies), studies, self.schedule(), progress)

    def schedule(self) -> Schedule:
        return replace(super().schedule(), warmup=self.options.warmup)

    def shaped_for(
        self, studies: list[Study], sources: Sequence[ConFormerModel] = (), adapter: bool = False
    ) -> list[Self]:
        """Untrained networks that share one spec, each scaled to its study."""
        encodings = [self._encode(study, source) for study, source in zip_longest(studies, sources)]
        spec = self._spec(studies[0], encodings, adapter)
        return [
            self.scaled_to(
                study,
                encoding,
                built=spec,
                steps=study.layout.steps,
                seen=_sensors_with_readings(study),
                features=_feature_names(study, encoding),
            )
            for study, encoding in zip(studies, encodings, strict=True)
        ]

    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        standard = self.encoding.standard(study)
        sensors, unit_wide = np.split(standard, [len(self.encoding.sensors)], axis=1)
        values = np.zeros((len(study), self.spec.tokens, self.spec.features), np.float32)
        step, feature = _sensor_places(study, self.encoding)
        values[:, step, feature] = sensors
        first = len(study.layout.features)
        values[:, :, first : first + unit_wide.shape[1]] = unit_wide[:, None]

        mask = study.mask.astype(np.float32)
        # A unit without readings still needs a token to carry its other columns.
        mask[~mask.any(axis=1), 0] = 1
        return values, mask

    def by_column(self, study: Study, amounts: np.ndarray) -> np.ndarray:
        sensors = amounts[_sensor_places(study, self.encoding)]
        unit_wide = amounts.sum(axis=0)[len(study.layout.features) :]
        return np.append(sensors, unit_wide)[: len(self.encoding.names)]

    def _encode(self, study: Study, source: ConFormerModel | None) -> Encoding:
        """Scales the columns on every unit, measured or not, and keeps the most important.

        With a `source`, its choice stands, and only sensors that it never saw can join.
        """
        encoding = Encoding.fit(study)
        most = self.options.most_features
        if most is None or len(encoding.names) <= most:
            return encoding

        def important() -> set[str]:
            return set(select(study, Selection(importance=0, most=most), self.seed).names)

        chosen = set(encoding.names) & set(source.encoding.names if source else ())
        if source is None or not chosen:
            chosen = important()
        else:
            is_new = ~study.columns["sensor"].isin(source.seen)
            new = set(study.columns["name"][is_new]) & set(encoding.names)
            if new:
                chosen |= new & important()
        return encoding.keep(np.flatnonzero([name in chosen for name in encoding.names]))

    def _spec(self, study: Study, encodings: list[Encoding], adapter: bool) -> Spec:
        options = self.options
        most_unit_wide = max(len(each.names) - len(each.sensors) for each in encodings)
        return Spec(
            architecture=Architecture.CONFORMER,
            tokens=len(study.layout.steps),
            features=len(study.layout.features) + most_unit_wide,
            binary=binary_targets(study),
            width=options.width,
            heads=options.heads,
            blocks=options.blocks,
            dropout=options.dropout,
            l2=options.l2,
            adapter=adapter,
        )


def _sensor_places(study: Study, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """The step and the feature of each of the encoding's sensor columns."""
    return np.divmod(np.array(encoding.sensors, int), len(study.layout.features))


def _feature_names(study: Study, encoding: Encoding) -> list[str]:
    _, used = _sensor_places(study, encoding)
    return [
        feature.name if position in used else UNUSED
        for position, feature in enumerate(study.layout.features)
    ]


def _sensors_with_readings(study: Study) -> list[str]:
    has_readings = ~np.isnan(study.table).all(axis=0)
    return list(study.columns["sensor"][has_readings].unique())
