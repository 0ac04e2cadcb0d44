"""What defines a network. Importing this does not import Keras."""

from dataclasses import dataclass

import numpy as np

NORMALIZATIONS = ("hybrid", "layer", "batch", "learned")

# Keyed by names such as `block_0.glu.kernel`. The names are part of the saved-model format.
Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Spec:
    """A network from `[n, tokens, features]` values to one output per entry of `binary`."""

    architecture: str
    tokens: int
    features: int
    binary: tuple[bool, ...]
    width: int = 32
    heads: int = 4
    blocks: int = 3
    dropout: float = 0.1
    l2: float = 0.0
    top_k: int = 4
    normalization: str = "hybrid"
    ordered: bool = False
    adapter: bool = False

    def __post_init__(self) -> None:
        # JSON hands back a list, and a spec must be hashable to key the compiled functions.
        object.__setattr__(self, "binary", tuple(bool(flag) for flag in self.binary))
        if (kind := self.normalization) not in NORMALIZATIONS:
            raise ValueError(f"`normalization` must be in {NORMALIZATIONS}, got {kind!r}")
        for field in "tokens", "features", "targets", "width", "heads", "blocks", "top_k":
            if getattr(self, field) < 1:
                raise ValueError(f"`{field}` must be at least 1, got {getattr(self, field)}")
        if self.width % self.heads:
            raise ValueError(f"`heads` ({self.heads}) must divide `width` ({self.width})")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"`dropout` must be at least 0 and under 1, got {self.dropout}")

    @property
    def targets(self) -> int:
        return len(self.binary)

    def check(self, values: np.ndarray, mask: np.ndarray) -> None:
        if (*values.shape[1:], *mask.shape[1:]) != (self.tokens, self.features, self.tokens):
            raise ValueError(
                f"values and mask must have shapes (n, {self.tokens}, {self.features}) and "
                f"(n, {self.tokens}), got {values.shape} and {mask.shape}"
            )
