"""Multi-head attention, dense or sparse."""

import numpy as np
from keras import ops

from fabnb.networks.layers import Dense, SizedLayer, Tensor
from fabnb.networks.spec import Spec

BLOCKED = -1e9
# Up to here, taking the maximum k times is faster than sorting.
MOST_PEELED = 8
# Up to this many query-key pairs, multiplying them out beats a batch of tiny matrix products.
MOST_PAIRS = 32


def local_and_strided(tokens: int) -> np.ndarray:
    """Lets a token see its neighbours and every token a whole number of strides away."""
    distance = np.abs(np.arange(tokens)[:, None] - np.arange(tokens))
    return ((distance <= 1) | (distance % max(3, round(tokens**0.5)) == 0)).astype("float32")


def blocking(mask: Tensor, allowed: Tensor = 1.0) -> Tensor:
    """What `Attention` adds to its scores, so that a query sees only the keys that are in the
    `[rows, keys]` mask and are allowed by ones in `[queries, keys]` or `[rows, queries, keys]`."""
    return ops.expand_dims((1.0 - ops.expand_dims(mask, 1) * allowed) * BLOCKED, 1)


def _outside_top(scores: Tensor, k: int) -> Tensor:
    """Ones where a score is under the k-th largest of its last axis."""
    if k > MOST_PEELED:
        return ops.cast(scores < ops.top_k(scores, k)[0][..., -1:], "float32")
    # With keys on the first axis, each operation runs along long, contiguous lines.
    lines = ops.transpose(ops.reshape(scores, (-1, scores.shape[-1])))
    cutoff = ops.max(lines, 0)
    for _ in range(k - 1):
        cutoff = ops.max(lines + ops.cast(lines >= cutoff, "float32") * (4 * BLOCKED), 0)
    outside = ops.transpose(ops.cast(lines < cutoff, "float32"))
    return ops.reshape(outside, (-1, *scores.shape[1:]))


class Attention(SizedLayer):
    """`queries` tokens each attend to the `top_k` best of `keys` tokens."""

    def __init__(self, name: str, spec: Spec, queries: int, keys: int, top_k: int) -> None:
        super().__init__(name)
        self.width, self.heads = spec.width, spec.heads
        self.queries, self.keys, self.top_k = queries, keys, top_k
        self.pairwise = queries * keys <= MOST_PAIRS
        self.project = Dense(f"{name}.qkv", spec.width, 3 * spec.width)
        self.merge = Dense(f"{name}.output", spec.width, spec.width)

    def projections(self, x: Tensor, memory: Tensor) -> list[Tensor]:
        """Queries, keys and values, each `[rows, tokens, heads, depth]`."""
        if memory is None:
            parts = ops.split(self.project(x), 3, 1)
        else:
            kernels = ops.split(self.project.kernel.value, [self.width], 1)
            biases = ops.split(self.project.bias.value, [self.width])
            parts = [x @ kernels[0] + biases[0], *ops.split(memory @ kernels[1] + biases[1], 2, 1)]
        return [
            ops.reshape(part, (-1, tokens, self.heads, self.width // self.heads))
            for part, tokens in zip(parts, (self.queries, self.keys, self.keys), strict=True)
        ]

    def shares(self, query: Tensor, key: Tensor, blocked: Tensor) -> Tensor:
        """Who attends to whom, as `[rows, heads, queries, keys]`."""
        query = query * (self.width // self.heads) ** -0.5
        if self.pairwise:
            scores = ops.sum(ops.expand_dims(query, 2) * ops.expand_dims(key, 1), -1)
            scores = ops.transpose(scores, (0, 3, 1, 2))
        else:
            scores = ops.transpose(query, (0, 2, 1, 3)) @ ops.transpose(key, (0, 2, 3, 1))
        scores = scores + blocked
        if self.top_k < self.keys:
            scores = scores + _outside_top(ops.stop_gradient(scores), self.top_k) * BLOCKED
        return ops.softmax(scores) if self.keys > 1 else ops.ones_like(scores)

    def call(self, x: Tensor, blocked: Tensor, memory: Tensor = None) -> Tensor:
        query, key, value = self.projections(x, memory)
        shares = self.shares(query, key, blocked)
        if self.pairwise:
            shares = ops.expand_dims(ops.transpose(shares, (0, 2, 3, 1)), -1)
            mixed = ops.sum(shares * ops.expand_dims(value, 1), 2)
        else:
            mixed = ops.transpose(shares @ ops.transpose(value, (0, 2, 1, 3)), (0, 2, 1, 3))
        return self.merge(ops.reshape(mixed, (-1, self.width)))
