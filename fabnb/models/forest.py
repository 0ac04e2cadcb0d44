"""Random forests and extra trees: grown by scikit-learn, kept and run as plain arrays."""

from typing import Any, Literal, Self

import numpy as np

from fabnb.models.base import TableModel
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

ROWS_PER_TREE = 5000  # Bounds the time and the saved size on large studies.
WALKS_AT_ONCE = 100_000


class Grove(Stored):
    """Every node of every tree. A leaf's `feature` is negative and its `number` is its answer."""

    roots: Array
    feature: Array
    number: Array
    children: Array  # [node, left or right]

    @classmethod
    def of(cls, forest: Any, magnitudes: np.ndarray) -> Self:
        """`forest` was fitted on inputs divided by `magnitudes`."""
        trees = [member.tree_ for member in forest.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [
            np.column_stack([tree.children_left, tree.children_right]) + root
            for tree, root in zip(trees, roots, strict=True)
        ]
        numbers = [
            np.where(t.feature < 0, t.value[:, 0, 0], t.threshold * magnitudes[t.feature.clip(0)])
            for t in trees
        ]
        return cls(
            roots=roots,
            feature=np.concatenate([tree.feature for tree in trees]).astype(np.int32),
            number=np.concatenate(numbers),
            children=np.concatenate(children).astype(np.int32),
        )

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        parts = np.array_split(inputs, len(inputs) * len(self.roots) // WALKS_AT_ONCE + 1)
        return np.concatenate([self._walk(part) for part in parts])

    def _walk(self, inputs: np.ndarray) -> np.ndarray:
        flat, children = inputs.ravel(), self.children.ravel()
        row = np.tile(np.arange(len(inputs)), len(self.roots))
        node, total = self.roots.repeat(len(inputs)), np.zeros(len(inputs))
        while len(node):
            feature = self.feature.take(node)
            if (leaf := feature < 0).any():
                total += np.bincount(row[leaf], self.number[node[leaf]], len(inputs))
                row, node, feature = row[~leaf], node[~leaf], feature[~leaf]
            right = flat.take(row * inputs.shape[1] + feature) > self.number.take(node)
            node = children.take(2 * node + right)
        return total / len(self.roots)


class Forest(TableModel):
    kind: Literal["forest"] = "forest"
    extra: bool = False
    feedback: bool = True  # Whether it may use earlier measurements.
    groves: list[Grove] = []

    def inputs(self, study: Study) -> np.ndarray:
        return self.encoding.filled(study)

    def fit(self, study: Study) -> Self:
        model, lessons = self.prepare(study if self.feedback else study.without_history())
        model.groves = [model._grow(*lesson) for lesson in lessons]
        return model

    def _grow(self, inputs: np.ndarray, labels: np.ndarray, binary: bool) -> Grove:
        from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

        sampled = not self.extra or len(labels) > ROWS_PER_TREE
        fine = self.extra and not binary  # A measurement says more per unit than a rare fail does.
        # On 0/1 labels, variance and Gini impurity choose the same splits.
        forest = (ExtraTreesRegressor if self.extra else RandomForestRegressor)(
            n_estimators=200 if self.extra and binary else 100,
            max_features=min(inputs.shape[1] // 3 + 1, 100) if fine else "sqrt",
            min_samples_leaf=2 if fine else 4,
            bootstrap=sampled,
            max_samples=min(len(labels), ROWS_PER_TREE) if sampled else None,
            random_state=self.seed,
        )
        magnitudes = self.encoding.magnitudes
        return Grove.of(forest.fit(inputs / magnitudes, labels), magnitudes)

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        inputs = self.inputs(study)
        return self.restored(study, [grove.predict(inputs) for grove in self.groves])
