"""The ConFormer as a classifier and a regressor."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from fabnb.config.settings import Conformer, Transfer
from fabnb.models.estimators.network import (
    NetworkClassifierMixin,
    NetworkEstimator,
    NetworkRegressorMixin,
)
from fabnb.models.network import ConFormerModel
from fabnb.models.transfer import INHERITING, fine_tune
from fabnb.study.study import Study


@dataclass(kw_only=True, repr=False, eq=False)
class ConFormerEstimator(NetworkEstimator):
    width: int = 32
    blocks: int = 3
    l2: float = 1e-4
    warmup: float = 0.1

    def transfer(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        *,
        arm: str = "transfer",
        frozen_blocks: int = 3,
        learning_rate: float = 1e-3,
        epochs: int = 30,
        feature_names: Any = None,
        step_names: Any = None,
    ) -> Self:
        """Fine-tune a copy on another domain, such as a new factory or recipe.

        Sensors and steps are matched by name, so the target may have other columns in another
        order. Arrays without names are matched by position, and must be equally wide.

        Parameters
        ----------
        X, y, groups
            The target domain's units, as for `fit`.
        arm : {"transfer", "head_only", "full", "anchored", "unchanged"}, default "transfer"
            What is trained.
        frozen_blocks : int, default 3
            The blocks that the `transfer` arm freezes.
        learning_rate : float, default 0.001
            The peak rate of fine-tuning.
        epochs : int, default 30
            The most epochs of fine-tuning.
        feature_names, step_names : sequence of str, optional
            Names for an array's axes.

        Returns
        -------
        estimator
            The fine-tuned copy. This one stays as it is.
        """
        check_is_fitted(self, "model_")
        if arm not in INHERITING:
            raise ValueError(f"`arm` must be in {INHERITING}, got {arm!r}")
        options = Transfer(frozen_blocks=frozen_blocks, learning_rate=learning_rate, epochs=epochs)
        # The outputs keep their meaning, even if a few new labels leave a class out.
        labels = self._labels(y, reset=False)
        target = copy(self)
        study = target.read_training_data(X, labels, groups, feature_names, step_names)
        if not target.inputs_.can_be_matched_with(self.inputs_):
            raise ValueError(
                "The columns cannot be matched with the source's. Name them alike on both sides, "
                "with data frames or with `feature_names`."
            )
        study = self._in_order_of_label(study)
        (target.model_,) = fine_tune(self._recipe(), [self.model_], [study], arm, options)
        return target

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _recipe(self) -> ConFormerModel:
        return ConFormerModel(options=self._network_options(Conformer), seed=self._seed())

    def _train(self, study: Study) -> ConFormerModel:
        return self._recipe().fit(study)


class ConFormerClassifier(NetworkClassifierMixin, ConFormerEstimator):
    """The ConFormer, with a token for each recipe step, predicting classes.

    Use it on `[unit, step, feature]`, where a step that is all NaN was skipped, or on a table, or
    when a model is to be moved to another domain. Classes weigh equally in training, and the
    chances are then shifted to the rates in the data. The first fit of each shape takes a few
    seconds to compile.

    Parameters
    ----------
    width : int, default 32
        Size of a token.
    blocks : int, default 3
        Convolution blocks.
    heads : int, default 4
        Attention heads, which must divide `width`.
    dropout : float, default 0.1
        Dropout rate.
    l2 : float, default 0.0001
        L2 penalty on kernels.
    learning_rate : float, default 0.003
        Adam's peak rate.
    warmup : float, default 0.1
        The share of all steps over which the rate rises to its peak.
    batch_size : int, default 64
        Units in a step.
    epochs : int, default 100
        The most epochs.
    patience : int, default 20
        Epochs without improvement before stopping.
    seeds : int, default 1
        Networks that are trained from different seeds, and averaged.
    most_features : int or None, default 64
        With more columns than this, counting each step's apart, feature selection picks at most
        this many.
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
    transfer(X, y, groups=None, *, arm="transfer")

    Examples
    --------
    A unit fails when its first sensor is high in the second of three steps:

    >>> X = np.random.default_rng(0).normal(size=(400, 3, 2))
    >>> failed = X[:, 1, 0] > 0.5
    >>> network = fabnb.ConFormerClassifier(epochs=30, blocks=1).fit(X[:300], failed[:300])
    >>> network.score(X[300:], failed[300:]) > 0.85
    True
    """


class ConFormerRegressor(NetworkRegressorMixin, ConFormerEstimator):
    """The ConFormer, with a token for each recipe step, predicting measurements.

    It takes the same inputs as `ConFormerClassifier`, at the same cost. Its Huber loss lets a few
    gross results pull it less than squared error would.

    Parameters
    ----------
    width, blocks, heads, dropout, l2
        The network, as for `ConFormerClassifier`.
    learning_rate, warmup, batch_size, epochs, patience, seeds, most_features, random_state
        Its training, as for `ConFormerClassifier`.

    Attributes
    ----------
    history_ : DataFrame
        Each epoch's `loss`, `stop_loss`, `alpha` and `seconds`.

    Methods
    -------
    fit(X, y, groups=None, feature_names=None, step_names=None)
    predict(X)
    score(X, y)
    transfer(X, y, groups=None, *, arm="transfer")

    Examples
    --------
    A second line makes films that are 20 thicker, and has measured only 30 of them:

    >>> X, y = wafers[["Temp", "Pressure", "Flow"]], wafers["Thick"]
    >>> source = fabnb.ConFormerRegressor(epochs=30, blocks=1).fit(X[:150], y[:150])
    >>> moved = source.transfer(X[150:180], y[150:180] + 20)
    >>> moved.score(X[180:], y[180:] + 20) > 0.7
    True
    """
