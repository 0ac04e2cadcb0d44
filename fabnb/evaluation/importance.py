"""What a fitted scikit-learn model makes of its columns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

COPIES = 3  # Of the held-out units, so that one shuffle gives each several other values.
LEAST_ERROR = 1e-12  # So that a perfect model's rise is a number.


def permutation_importance(
    model: Any, inputs: pd.DataFrame, labels: np.ndarray, columns: Iterable[str], seed: int = 0
) -> pd.Series:
    """How much a model's squared error rises when one column at a time is shuffled.

    On units that the model has not seen, that is what the column is worth. Unlike scikit-learn's
    function of this name it shuffles only the columns asked for, so it suits thousands of them: it
    costs one prediction for each.

    Parameters
    ----------
    model : scikit-learn regressor
        Fitted on a data frame with the columns of `inputs`.
    inputs : pandas.DataFrame
        Units that it was not fitted on.
    labels : numpy.ndarray
        Their true values.
    columns : iterable of str
        The columns to shuffle.
    seed : int, default 0
        Seeds the shuffles.

    Returns
    -------
    pandas.Series
        For each column, the rise as a percentage of the error with nothing shuffled.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> inputs, labels = wafers[["Temp", "Pressure", "Flow"]], wafers["Thick"].to_numpy()
    >>> line = LinearRegression().fit(inputs[:160], labels[:160])
    >>> rise = fabnb.inspection.permutation_importance(line, inputs[160:], labels[160:], inputs)
    >>> rise.index[rise > 10].tolist()
    ['Temp', 'Pressure']
    """
    rng = np.random.default_rng(seed)
    copies = pd.concat([inputs] * COPIES, ignore_index=True)
    copied_labels = np.tile(labels, COPIES)

    def squared_error(trial: pd.DataFrame) -> float:
        return np.mean((model.predict(trial) - copied_labels) ** 2)

    intact_error = max(squared_error(copies), LEAST_ERROR)
    rises = {}
    for column in columns:
        shuffled = copies.copy(deep=False)
        shuffled[column] = rng.permutation(copies[column].to_numpy())
        rises[column] = 100 * (squared_error(shuffled) / intact_error - 1)
    return pd.Series(rises)


@dataclass(frozen=True)
class Cuts:
    """The tightest cuts on one column, along a path through a tree."""

    above: float | None = None
    at_most: float | None = None

    def as_condition(self, column: str) -> str:
        if self.above is None:
            return f"{column} ≤ {self.at_most:.5g}"
        if self.at_most is None:
            return f"{column} > {self.above:.5g}"
        return f"{self.above:.5g} < {column} ≤ {self.at_most:.5g}"


def tree_rules(tree: Any, magnitudes: Mapping[str, float] | None = None) -> pd.DataFrame:
    """A regression tree's leaves as rules, each made of the tightest cuts on the path to it.

    Parameters
    ----------
    tree : sklearn.tree.DecisionTreeRegressor
        Fitted on a data frame.
    magnitudes : mapping of str to float, optional
        What each column was divided by for the fit, so that cuts are in the user's own units.

    Returns
    -------
    pandas.DataFrame
        For each leaf, its ``rule``, the ``units`` in it and their ``mean``.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> doses = pd.DataFrame({"Dose": [1.0, 2.0, 3.0, 4.0]})
    >>> fabnb.inspection.tree_rules(DecisionTreeRegressor().fit(doses, [0, 0, 0, 1]))
             rule  units  mean
    0  Dose ≤ 3.5      3   0.0
    1  Dose > 3.5      1   1.0
    """
    nodes = tree.tree_

    def leaves(node: int, path: dict[str, Cuts]) -> Iterator[tuple[str, int, float]]:
        if nodes.children_left[node] < 0:
            rule = " and ".join(cuts.as_condition(column) for column, cuts in path.items())
            yield rule or "all units", nodes.n_node_samples[node], nodes.value[node, 0, 0]
            return
        column = tree.feature_names_in_[nodes.feature[node]]
        cut = nodes.threshold[node] * (magnitudes[column] if magnitudes else 1)
        so_far = path.get(column, Cuts())
        yield from leaves(nodes.children_left[node], path | {column: replace(so_far, at_most=cut)})
        yield from leaves(nodes.children_right[node], path | {column: replace(so_far, above=cut)})

    return pd.DataFrame(leaves(0, {}), columns=["rule", "units", "mean"])
