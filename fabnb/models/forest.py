"""Random forests and extra trees: grown by scikit-learn, kept and run as plain arrays."""

from typing import Any, Literal, Self

import numpy as np

from fabnb.models.base import TableModel, TrainingSet
from fabnb.study.forests import ForestOptions, grow_forest
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

ROWS_PER_TREE = 5000  # Bounds the time and the saved size on large studies.
MOST_INPUTS_TRIED = 100  # At each split.
WALKS_AT_ONCE = 100_000  # Units times trees.


class PackedTrees(Stored):
    """Every node of every tree in a forest, so that predicting needs no scikit-learn."""

    roots: Array  # Each tree's first node.
    feature: Array  # The input that a node tests; negative for a leaf.
    number: Array  # A node's threshold, or a leaf's answer.
    children: Array  # [node, left or right]

    @classmethod
    def of(cls, fitted: list[Any], magnitudes: np.ndarray) -> Self:
        """Pack scikit-learn trees that were fitted on inputs divided by `magnitudes`."""
        trees = [member.tree_ for member in fitted]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        numbers = []
        for tree, root in zip(trees, roots, strict=True):
            children.append(np.column_stack([tree.children_left, tree.children_right]) + root)
            thresholds = tree.threshold * magnitudes[tree.feature.clip(0)]
            numbers.append(np.where(tree.feature < 0, tree.value[:, 0, 0], thresholds))
        return cls(
            roots=roots,
            feature=np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            number=np.concatenate(numbers),
            children=np.concatenate(children).astype(np.int32),
        )

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        parts = np.array_split(inputs, len(inputs) * len(self.roots) // WALKS_AT_ONCE + 1)
        return np.concatenate([self._mean_leaf(part) for part in parts])

    def _mean_leaf(self, inputs: np.ndarray) -> np.ndarray:
        """Walk every unit down every tree at once, one level at a time."""
        units, width = inputs.shape
        flat_inputs = inputs.ravel()
        flat_children = self.children.ravel()
        # Each walk that is still going has a unit and a node.
        unit = np.tile(np.arange(units), len(self.roots))
        node = self.roots.repeat(units)
        totals = np.zeros(units)
        while len(node):
            feature = self.feature.take(node)
            at_leaf = feature < 0
            if at_leaf.any():
                totals += np.bincount(unit[at_leaf], self.number[node[at_leaf]], units)
                unit, node, feature = (values[~at_leaf] for values in (unit, node, feature))
            goes_right = flat_inputs.take(unit * width + feature) > self.number.take(node)
            node = flat_children.take(2 * node + goes_right)
        return totals / len(self.roots)


class Forest(TableModel):
    """A random forest or, with `extra`, extremely randomised trees."""

    kind: Literal["forest"] = "forest"
    extra: bool = False
    feedback: bool = True  # Whether it may use earlier measurements.
    forests: list[PackedTrees] = []  # By target.

    def inputs(self, study: Study) -> np.ndarray:
        return self.encoding.filled(study)

    def fit(self, study: Study) -> Self:
        model, training_sets = self.prepare(study if self.feedback else study.without_history())
        magnitudes = model.encoding.magnitudes
        model.forests = []
        for training in training_sets:
            inputs = training.inputs / magnitudes
            trees = grow_forest(inputs, training.labels, self._options(training), self.seed)
            model.forests.append(PackedTrees.of(trees, magnitudes))
        return model

    def _options(self, training: TrainingSet) -> ForestOptions:
        rows, width = training.inputs.shape
        if not self.extra:
            return ForestOptions(least_leaf=4, rows_per_tree=min(rows, ROWS_PER_TREE))
        drawn = ROWS_PER_TREE if rows > ROWS_PER_TREE else None
        if training.binary:
            return ForestOptions(least_leaf=4, rows_per_tree=drawn, trees=200, random_cuts=True)
        # A measurement says more for each unit than a rare fail does, so its trees can be finer.
        tried = min(width // 3 + 1, MOST_INPUTS_TRIED)
        return ForestOptions(
            least_leaf=2, rows_per_tree=drawn, inputs_tried=tried, random_cuts=True
        )

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        inputs = self.inputs(study)
        return self.restored(study, [forest.predict(inputs) for forest in self.forests])
