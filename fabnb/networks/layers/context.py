"""What the layers that work on the same tokens share in one forward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from keras import ops

from fabnb.networks.backend.tracing import Tensor

type Dropout = Callable[[Tensor], Tensor]


def _keep_all(x: Tensor) -> Tensor:
    return x


@dataclass(frozen=True, eq=False)
class TokenContext:
    mask: Tensor  # `[rows, tokens]`: one where a token is present, and otherwise zero.
    dropout: Dropout = _keep_all
    training: bool = False
    alpha: Tensor = None  # BatchNorm's share in `HybridNorm`.

    @cached_property
    def present(self) -> Tensor:
        """The mask as a column beside the activations, `[rows * tokens, 1]`."""
        return ops.reshape(self.mask, (-1, 1))

    def masked(self, values: Tensor) -> Tensor:
        """`[rows, tokens, features]` values, with zeros for the tokens that are absent."""
        return values * ops.expand_dims(self.mask, -1)

    def pool(self, x: Tensor) -> Tensor:
        """The mean of each row's present tokens, `[rows, width]`. A row with none gives zeros."""
        counts = ops.sum(self.mask, 1, keepdims=True)
        shares = self.mask / ops.maximum(counts, 1.0)
        by_row = ops.reshape(x, (-1, self.mask.shape[1], x.shape[1]))
        return ops.sum(by_row * ops.expand_dims(shares, -1), 1)

    def repeat(self, tokens: Tensor) -> Tensor:
        """The same `[tokens, width]` for each row, as activations."""
        zero_for_each_row = ops.zeros_like(self.mask[:, :1, None])
        return ops.reshape(zero_for_each_row + tokens, (-1, tokens.shape[1]))
