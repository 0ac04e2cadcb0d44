"""Multi-head attention, dense or sparse."""

from typing import Any

import numpy as np
from keras import ops

from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.layers.base import InputShape, Layer, built
from fabnb.networks.layers.dense import Dense

BLOCKED = -1e9  # Added to a score, this leaves it no share of the softmax.
# Up to this k, taking the maximum k times is faster than sorting.
MOST_MAXIMA = 8
# Up to this many query-key pairs, multiplying them out beats a batch of tiny matrix products.
MOST_PAIRS = 32
SHORTEST_STRIDE = 3


def local_and_strided(tokens: int) -> np.ndarray:
    """Lets a token see its neighbours and every token a whole number of strides away."""
    positions = np.arange(tokens)
    distance = np.abs(positions[:, None] - positions)
    stride = max(SHORTEST_STRIDE, round(tokens**0.5))
    return ((distance <= 1) | (distance % stride == 0)).astype("float32")


def attention_bias(mask: Tensor, allowed: Tensor = 1.0) -> Tensor:
    """What `Attention` adds to its scores to hide keys from queries.

    A query sees the keys that are in the `[rows, keys]` mask and that have a one in `allowed`,
    which is `[queries, keys]` or `[rows, queries, keys]`.
    """
    visible = ops.expand_dims(mask, 1) * allowed
    return ops.expand_dims((1.0 - visible) * BLOCKED, 1)


def _outside_top(scores: Tensor, k: int) -> Tensor:
    """Ones where a score is under the k-th largest of its last axis."""
    if k > MOST_MAXIMA:
        largest, _ = ops.top_k(scores, k)
        return ops.cast(scores < largest[..., -1:], "float32")
    # With keys on the first axis, each operation runs along long, contiguous lines.
    by_key = ops.transpose(ops.reshape(scores, (-1, scores.shape[-1])))
    cutoff = ops.max(by_key, 0)
    for _ in range(k - 1):
        # Scores that are already counted drop below even those that are blocked.
        counted = ops.cast(by_key >= cutoff, "float32")
        cutoff = ops.max(by_key + counted * (4 * BLOCKED), 0)
    outside = ops.transpose(ops.cast(by_key < cutoff, "float32"))
    return ops.reshape(outside, (-1, *scores.shape[1:]))


class Attention(Layer):
    """In each row, `queries` tokens attend to the `top_k` best of `keys` tokens, or to them all.

    The keys are the input's own tokens, or those of `memory` if that is given.
    """

    def __init__(
        self, heads: int, queries: int, keys: int, top_k: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.heads = heads
        self.queries = queries
        self.keys = keys
        self.top_k = top_k

    def build(self, input_shape: InputShape) -> None:
        self.width = input_shape[-1]
        self.depth = self.width // self.heads
        self.has_few_pairs = self.queries * self.keys <= MOST_PAIRS
        self.project = built(Dense(3 * self.width, name=self.part("qkv")), self.width)
        self.merge = built(Dense(self.width, name=self.part("output")), self.width)

    def call(self, x: Tensor, bias: Tensor, memory: Tensor = None) -> Tensor:
        query, key, value = self.projections(x, memory)
        shares = self.shares(query, key, bias)
        mixed = self._mix(shares, value)
        return self.merge(ops.reshape(mixed, (-1, self.width)))

    def projections(self, x: Tensor, memory: Tensor = None) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each `[rows, tokens, heads, depth]`."""
        if memory is None:
            query, key, value = ops.split(self.project(x), 3, 1)
        else:
            query_kernel, memory_kernel = ops.split(self.project.kernel.value, [self.width], 1)
            query_bias, memory_bias = ops.split(self.project.bias.value, [self.width])
            query = x @ query_kernel + query_bias
            key, value = ops.split(memory @ memory_kernel + memory_bias, 2, 1)
        return (
            ops.reshape(query, (-1, self.queries, self.heads, self.depth)),
            ops.reshape(key, (-1, self.keys, self.heads, self.depth)),
            ops.reshape(value, (-1, self.keys, self.heads, self.depth)),
        )

    def shares(self, query: Tensor, key: Tensor, bias: Tensor) -> Tensor:
        """Who attends to whom, as `[rows, heads, queries, keys]`."""
        scores = self._dot_products(query * self.depth**-0.5, key) + bias
        if self.top_k is not None and self.top_k < self.keys:
            scores = scores + _outside_top(ops.stop_gradient(scores), self.top_k) * BLOCKED
        if self.keys == 1:
            return ops.ones_like(scores)  # Keras warns of a softmax over one value.
        return ops.softmax(scores)

    def _dot_products(self, query: Tensor, key: Tensor) -> Tensor:
        """`[rows, heads, queries, keys]`."""
        if self.has_few_pairs:
            products = ops.expand_dims(query, 2) * ops.expand_dims(key, 1)
            return ops.transpose(ops.sum(products, -1), (0, 3, 1, 2))
        return ops.transpose(query, (0, 2, 1, 3)) @ ops.transpose(key, (0, 2, 3, 1))

    def _mix(self, shares: Tensor, value: Tensor) -> Tensor:
        """Each query's weighted mean of the values, `[rows, queries, heads, depth]`."""
        if self.has_few_pairs:
            by_pair = ops.expand_dims(ops.transpose(shares, (0, 2, 3, 1)), -1)
            return ops.sum(by_pair * ops.expand_dims(value, 1), 2)
        by_head = shares @ ops.transpose(value, (0, 2, 1, 3))
        return ops.transpose(by_head, (0, 2, 1, 3))
