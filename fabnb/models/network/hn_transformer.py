"""The HN Sparse Transformer and its rivals, with a token for each selected column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np

from fabnb.config.settings import HnTransformer, Selection
from fabnb.models.network.base import NetworkModel, binary_targets, train_together
from fabnb.networks.jobs import Progress, Schedule
from fabnb.networks.spec import Architecture, Normalization, Spec
from fabnb.study.encoding import SAMPLE_ROWS, Encoding
from fabnb.study.selection import select
from fabnb.study.stored import Array
from fabnb.study.study import Study

NARROWEST_BIN = 1e-6  # Tied quantiles would give a bin no width.


class HNSparseTransformerModel(NetworkModel):
    """The HN Sparse Transformer as a model of a study.

    It selects columns, gives each a token, and trains with early stopping on a fifth of the lots.
    Use it in a notebook or with `analysis.evaluate`; for a plain table, use
    `HNSparseTransformerClassifier` or `HNSparseTransformerRegressor`. Fitting imports Keras and
    takes seconds to minutes. A fitted model predicts without Keras, unless JAX trained it.

    Parameters
    ----------
    options : HnTransformer
        The `hn_transformer` section of the settings.
    selection : Selection
        The `selection` section of the settings.
    seed : int, default 0
        The seed of the selection and of training.
    architecture : str, default "hn_transformer"
        Or the name of a rival, such as `dnn`, to train on the same tokens.
    literal : bool, default False
        Whether to train as the paper says: on squared error, stopping on accuracy.

    Attributes
    ----------
    options, selection, seed, architecture, literal
        As given.
    encoding : Encoding
        The columns that it reads.
    weights : dict of str to ndarray
        The trained weights by name, of the first seed if there are several.
    curves : dict of str to list
        Each epoch's `loss`, `stop_loss`, `alpha` and `seconds`. They are not saved.
    seconds : float
        The time spent in training. It is not saved.

    Methods
    -------
    fit(study)
    fit_many(studies, selected=(), seeds=(), progress=None)
    predict(study, timeline=None)
    attributions(study)
    save(path)
    load(path)

    Examples
    --------
    >>> settings = analysis.settings
    >>> recipe = fabnb.HNSparseTransformerModel(
    ...     options=settings.hn_transformer, selection=settings.selection
    ... )
    >>> network = recipe.fit(analysis.study)
    >>> network.attributions(analysis.study).nlargest(2, "share")["sensor"].tolist()
    ['Temp', 'Pressure']
    """

    kind: Literal["feature_network"] = "feature_network"
    architecture: str = "hn_transformer"
    options: HnTransformer
    selection: Selection
    edges: Array = np.empty((0, 0))  # `[column, edge]` of the bins, used if there are several.
    literal: bool = False

    def fit_many(
        self,
        studies: list[Study],
        selected: Sequence[Encoding] = (),
        seeds: Sequence[int] = (),
        progress: Progress = None,
    ) -> list[Self]:
        """Train a network for each study, compiling only once.

        Parameters
        ----------
        studies : list of Study
            Such as the units of each fold.
        selected : sequence of Encoding, optional
            Each study's columns, when selection has already run.
        seeds : sequence of int, optional
            A seed for each study, in place of `seed`.
        progress : callable, optional
            Is called with the epochs that are done, and their total.

        Returns
        -------
        list of HNSparseTransformerModel
            A fitted copy for each study.
        """
        selected = selected or [select(study, self.selection, self.seed) for study in studies]
        seeds = seeds or [self.seed] * len(studies)
        # Networks with fewer columns are padded with absent tokens, so that all share one spec.
        tokens = max(len(encoding.names) for encoding in selected)
        spec = self._spec(tokens, binary_targets(studies[0]))
        networks = []
        for study, encoding, seed in zip(studies, selected, seeds, strict=True):
            edges = _bin_edges(study, encoding, self.options.bins)
            networks.append(self.scaled_to(study, encoding, built=spec, seed=seed, edges=edges))
        return train_together(networks, studies, self.schedule(), progress)

    def schedule(self) -> Schedule:
        return replace(super().schedule(), literal=self.literal)

    def tokens(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        spec = self.spec
        columns = len(self.encoding.names)
        scaled = self.encoding.min_max(study)[..., None]
        values = np.zeros((len(study), spec.tokens, spec.features), np.float32)
        values[:, :columns] = scaled if spec.features == 1 else self._binned(scaled)
        mask = np.zeros((len(study), spec.tokens), np.float32)
        mask[:, :columns] = 1
        return values, mask

    def by_column(self, study: Study, amounts: np.ndarray) -> np.ndarray:
        return amounts.sum(axis=1)[: len(self.encoding.names)]

    def _spec(self, tokens: int, binary: tuple[bool, ...]) -> Spec:
        options = self.options
        return Spec(
            architecture=Architecture.named(self.architecture),
            tokens=tokens,
            features=options.bins,
            binary=binary,
            width=options.width,
            heads=options.heads,
            blocks=options.blocks,
            dropout=options.dropout,
            l2=options.l2,
            top_k=options.top_k,
            normalization=Normalization.named(options.normalization),
            ordered=options.pattern == "strided",
        )

    def _binned(self, scaled: np.ndarray) -> np.ndarray:
        """The piecewise-linear embedding: how far each value fills each of its column's bins."""
        widths = np.maximum(np.diff(self.edges), NARROWEST_BIN)
        filled = ((scaled - self.edges[:, :-1]) / widths).clip(0, 1)
        return (filled - 0.5) / self.spec.features**0.5


def _bin_edges(study: Study, encoding: Encoding, bins: int) -> np.ndarray:
    """Edges that put equally many units in each bin, as `[column, edge]`."""
    scaled = encoding.min_max(study.sample(SAMPLE_ROWS))
    return np.quantile(scaled, np.linspace(0, 1, bins + 1), axis=0).T.astype(np.float32)
