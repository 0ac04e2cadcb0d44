"""The HN Sparse Transformer as a classifier and a regressor."""

from dataclasses import dataclass

from fabnb.config.settings import HnTransformer, Selection
from fabnb.models.estimators.network import (
    NetworkClassifierMixin,
    NetworkEstimator,
    NetworkRegressorMixin,
)
from fabnb.models.network import HNSparseTransformerModel
from fabnb.study.encoding import Encoding
from fabnb.study.selection import select
from fabnb.study.study import Study


@dataclass(kw_only=True, repr=False, eq=False)
class HNSparseTransformerEstimator(NetworkEstimator):
    width: int = 16
    blocks: int = 1
    l2: float = 0.0
    bins: int = 1
    top_k: int = 4
    pattern: str = "top_k"
    normalization: str = "hybrid"

    def _train(self, study: Study) -> HNSparseTransformerModel:
        options = self._network_options(HnTransformer)
        seed = self._seed()
        recipe = HNSparseTransformerModel(options=options, selection=Selection(), seed=seed)
        return recipe.fit_many([study], selected=[self._columns(study, seed)])[0]

    def _columns(self, study: Study, seed: int) -> Encoding:
        if self.most_features is None:
            return Encoding.fit(study)
        every_column = Encoding.fit(study.measured())
        if len(every_column.names) <= self.most_features:
            return every_column
        return select(study, Selection(importance=0, most=self.most_features), seed)


class HNSparseTransformerClassifier(NetworkClassifierMixin, HNSparseTransformerEstimator):
    """The HN Sparse Transformer, with a token for each column, predicting classes.

    Use it on a table, which may have gaps, text columns and unmeasured units. Classes weigh
    equally in training, and the chances are then shifted to the rates in the data. The first fit
    of each shape takes a few seconds to compile, and the cost of a step grows with the square of
    the columns.

    Parameters
    ----------
    width : int, default 16
        Size of a token.
    blocks : int, default 1
        Encoder blocks, and as many decoder blocks.
    heads : int, default 4
        Attention heads, which must divide `width`.
    dropout : float, default 0.1
        Dropout rate.
    l2 : float, default 0
        L2 penalty on kernels.
    learning_rate : float, default 0.003
        Adam's rate.
    batch_size : int, default 64
        Units in a step.
    epochs : int, default 100
        The most epochs.
    patience : int, default 20
        Epochs without improvement before stopping.
    seeds : int, default 1
        Networks that are trained from different seeds, and averaged.
    bins : int, default 1
        Pieces of each column's piecewise-linear embedding.
    top_k : int, default 4
        Tokens that each token may attend to.
    pattern : {"top_k", "strided"}, default "top_k"
        Whom a token attends to: its best matches, or its neighbours in column order.
    normalization : {"hybrid", "layer", "batch", "learned"}, default "hybrid"
        What normalises each attention output.
    most_features : int or None, default 64
        With more columns than this, feature selection picks at most this many.
    random_state : int, RandomState or None, default 0
        Decides the stop rows, the initial weights and dropout.

    Attributes
    ----------
    classes_ : ndarray
        The classes, in the order of the columns of `predict_proba`.
    history_ : DataFrame
        Each epoch's `loss`, `stop_loss`, `alpha` and `seconds`.

    Methods
    -------
    fit(X, y, groups=None, feature_names=None, step_names=None)
    predict(X)
    predict_proba(X)
    score(X, y)

    Examples
    --------
    >>> X, y = wafers[["Tool", "Temp", "Pressure", "Flow"]], wafers["Result"]
    >>> network = fabnb.HNSparseTransformerClassifier(epochs=30).fit(X[:180], y[:180])
    >>> network.classes_.tolist()
    ['Fail', 'Pass']
    >>> network.score(X[180:], y[180:]) > 0.8
    True
    """


class HNSparseTransformerRegressor(NetworkRegressorMixin, HNSparseTransformerEstimator):
    """The HN Sparse Transformer, with a token for each column, predicting measurements.

    It takes the same tables as `HNSparseTransformerClassifier`, at the same cost. Its Huber loss
    lets a few gross results pull it less than squared error would.

    Parameters
    ----------
    width, blocks, heads, dropout, l2, bins, top_k, pattern, normalization
        The network, as for `HNSparseTransformerClassifier`.
    learning_rate, batch_size, epochs, patience, seeds, most_features, random_state
        Its training, as for `HNSparseTransformerClassifier`.

    Attributes
    ----------
    history_ : DataFrame
        Each epoch's `loss`, `stop_loss`, `alpha` and `seconds`.

    Methods
    -------
    fit(X, y, groups=None, feature_names=None, step_names=None)
    predict(X)
    score(X, y)

    Examples
    --------
    >>> X, y = wafers[["Tool", "Temp", "Pressure", "Flow"]], wafers["Thick"]
    >>> network = fabnb.HNSparseTransformerRegressor(epochs=30).fit(X[:180], y[:180])
    >>> network.score(X[180:], y[180:]) > 0.7
    True
    """
