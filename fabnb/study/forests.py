"""The trees of a random forest, grown as scikit-learn's forests grow them.

Those forests empty and refill the process's warning filters around every tree. When two run in
threads at once, as the fits of several folds do, the filters are lost and hundreds of warnings are
printed. Single trees leave the filters alone.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

MOST_SEED = np.iinfo(np.int32).max


@dataclass(frozen=True)
class ForestOptions:
    least_leaf: int  # Rows.
    rows_per_tree: int | None  # Drawn with replacement. With None, each tree sees every row.
    trees: int = 100
    inputs_tried: int | Literal["sqrt"] = "sqrt"  # At each split.
    random_cuts: bool = False  # Extremely randomised trees.


def grow_forest(
    inputs: np.ndarray, labels: np.ndarray, options: ForestOptions, seed: int, threads: bool = False
) -> list[Any]:
    """Fitted scikit-learn trees. The inputs may have no gaps.

    They are regressors even for pass/fail: on 0/1 labels, variance and Gini impurity split alike.
    """
    from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor
    from sklearn.utils import check_X_y

    inputs, labels = check_X_y(inputs, labels, dtype=np.float32)
    kind = ExtraTreeRegressor if options.random_cuts else DecisionTreeRegressor

    def grow_tree(tree_seed: int) -> Any:
        times_drawn = None
        if options.rows_per_tree is not None:
            drawn = np.random.RandomState(tree_seed).randint(0, len(labels), options.rows_per_tree)
            times_drawn = np.bincount(drawn, minlength=len(labels))
        tree = kind(
            max_features=options.inputs_tried,
            min_samples_leaf=options.least_leaf,
            random_state=tree_seed,
        )
        return tree.fit(inputs, labels, sample_weight=times_drawn, check_input=False)

    seeds = np.random.RandomState(seed).randint(MOST_SEED, size=options.trees).tolist()
    if not threads:
        return [grow_tree(tree_seed) for tree_seed in seeds]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(grow_tree, seeds))


def impurity_importance(trees: list[Any]) -> np.ndarray:
    """Each input's share of the fall in impurity; all zero if no tree made a split."""
    by_tree = [tree.feature_importances_ for tree in trees if tree.tree_.node_count > 1]
    if not by_tree:
        return np.zeros(trees[0].n_features_in_)
    mean = np.mean(by_tree, axis=0)
    return mean / mean.sum()
