"""Multi-head attention, dense or sparse."""

import math

import numpy as np
from keras import ops

from fabnb.networks.layers import Dense, Part, Tensor

BLOCKED = -1e9
# Up to here, taking the maximum k times is faster than sorting.
MOST_PEELED = 8


def local_and_strided(tokens: int) -> np.ndarray:
    """Lets a token see its neighbours and every token a whole number of strides away."""
    distance = np.abs(np.arange(tokens)[:, None] - np.arange(tokens))
    return (distance <= 1) | (distance % max(3, round(math.sqrt(tokens))) == 0)


def blocking(allowed: Tensor) -> Tensor:
    """Turns `[rows, queries, keys]` ones and zeros into what `Attention` adds to its scores."""
    return ops.expand_dims((1.0 - allowed) * BLOCKED, 1)


def _kth_largest(scores: Tensor, k: int) -> Tensor:
    if k > MOST_PEELED:
        return ops.top_k(scores, k)[0][..., -1:]
    largest = ops.max(scores, -1, keepdims=True)
    for _ in range(k - 1):
        largest = ops.max(ops.where(scores < largest, scores, 4 * BLOCKED), -1, keepdims=True)
    return largest


class Attention(Part):
    """`queries` tokens each attend to the `top_k` best of `keys` tokens."""

    def __init__(
        self,
        name: str,
        width: int,
        heads: int,
        queries: int,
        keys: int,
        top_k: int | None = None,
    ) -> None:
        super().__init__(name)
        self.width, self.heads, self.queries, self.keys = width, heads, queries, keys
        self.top_k = top_k or keys
        self.project = Dense(f"{name}.qkv", width, 3 * width)
        self.merge = Dense(f"{name}.output", width, width)

    def _by_head(self, x: Tensor, tokens: int) -> list[Tensor]:
        parts = x.shape[1] // self.width
        x = ops.reshape(x, (-1, tokens, parts, self.heads, self.width // self.heads))
        return ops.unstack(ops.transpose(x, (2, 0, 3, 1, 4)), parts)

    def _shares_and_values(
        self, x: Tensor, blocked: Tensor, memory: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        if memory is None:
            query, key, value = self._by_head(self.project(x), self.keys)
        else:
            kernels = ops.split(self.project.kernel.value, [self.width], 1)
            biases = ops.split(self.project.bias.value, [self.width])
            (query,) = self._by_head(x @ kernels[0] + biases[0], self.queries)
            key, value = self._by_head(memory @ kernels[1] + biases[1], self.keys)
        query = query * (self.width // self.heads) ** -0.5
        scores = query @ ops.transpose(key, (0, 1, 3, 2)) + blocked
        if self.top_k < self.keys:
            cutoff = _kth_largest(ops.stop_gradient(scores), self.top_k)
            scores = ops.where(scores < cutoff, 4 * BLOCKED, scores)
        return ops.softmax(scores), value

    def shares(self, x: Tensor, blocked: Tensor, memory: Tensor | None = None) -> Tensor:
        """Who attends to whom, as `[rows, heads, queries, keys]`."""
        return self._shares_and_values(x, blocked, memory)[0]

    def call(self, x: Tensor, blocked: Tensor, memory: Tensor | None = None) -> Tensor:
        shares, value = self._shares_and_values(x, blocked, memory)
        mixed = ops.transpose(shares @ value, (0, 2, 1, 3))
        return self.merge(ops.reshape(mixed, (-1, self.width)))
