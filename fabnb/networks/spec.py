"""What defines a network. Importing this does not import Keras."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

import numpy as np

# Keyed by names such as `block_0.glu.kernel`. The names are part of the saved-model format.
type Weights = dict[str, np.ndarray]


class _Choice(StrEnum):
    @classmethod
    def named(cls, name: str) -> Self:
        """The member of that name, or an error that lists the choices."""
        choices = tuple(member.value for member in cls)
        if name not in choices:
            raise ValueError(f"`{cls.__name__.lower()}` must be in {choices}, got {name!r}")
        return cls(name)


class Architecture(_Choice):
    CONFORMER = auto()
    HN_TRANSFORMER = auto()
    SPARSE_TRANSFORMER = auto()
    TRANSFORMER = auto()
    DCN = auto()
    DNN = auto()
    AUTOENCODER = auto()
    STACKED_AUTOENCODER = auto()
    XLNET = auto()


class Normalization(_Choice):
    """What follows each attention in the HN Sparse Transformer."""

    HYBRID = auto()  # LayerNorm while the training loss is high, and BatchNorm once it is low.
    LAYER = auto()
    BATCH = auto()
    LEARNED = auto()  # A blend of the two, in a proportion that is trained.


@dataclass(frozen=True)
class Spec:
    """The architecture and sizes of a network.

    It maps `[row, token, feature]` values to one output for each target. Networks with equal
    specs share their compiled code.

    Parameters
    ----------
    architecture : str
        `conformer` or `hn_transformer`, or a rival: `sparse_transformer`, `transformer`, `dcn`,
        `dnn`, `autoencoder`, `stacked_autoencoder` or `xlnet`.
    tokens : int
        Tokens in a row: recipe steps for the ConFormer, and columns for the others.
    features : int
        Numbers in a token.
    binary : sequence of bool
        For each target, whether it is pass/fail.
    width : int, default 32
        Size of a token inside the network.
    heads : int, default 4
        Attention heads, which must divide `width`.
    blocks : int, default 3
        Convolution blocks, or encoder blocks and as many decoder blocks.
    dropout : float, default 0.1
        Dropout rate.
    l2 : float, default 0
        L2 penalty on kernels.
    top_k : int, default 4
        Tokens that each token of a sparse transformer may attend to.
    normalization : {"hybrid", "layer", "batch", "learned"}, default "hybrid"
        What follows each attention in the HN Sparse Transformer.
    ordered : bool, default False
        Whether a sparse encoder attends by position, to neighbours and by stride, rather than to
        the `top_k` best matches.
    adapter : bool, default False
        Whether a residual layer, for transfer, comes before the head.

    Attributes
    ----------
    architecture, tokens, features, binary, width, heads, blocks, dropout, l2, top_k
        As given.
    normalization, ordered, adapter
        As given.
    targets : int
        The number of outputs.

    Examples
    --------
    >>> from fabnb.training import Spec
    >>> Spec("conformer", tokens=4, features=3, binary=[True, False]).targets
    2
    """

    architecture: Architecture
    tokens: int
    features: int
    binary: tuple[bool, ...]
    width: int = 32
    heads: int = 4
    blocks: int = 3
    dropout: float = 0.1
    l2: float = 0.0
    top_k: int = 4
    normalization: Normalization = Normalization.HYBRID
    ordered: bool = False
    adapter: bool = False

    def __post_init__(self) -> None:
        # Users and JSON give strings and a list. A spec must be hashable to key compiled code.
        object.__setattr__(self, "architecture", Architecture.named(self.architecture))
        object.__setattr__(self, "normalization", Normalization.named(self.normalization))
        object.__setattr__(self, "binary", tuple(bool(flag) for flag in self.binary))
        for name in ("tokens", "features", "targets", "width", "heads", "blocks", "top_k"):
            size = getattr(self, name)
            if size < 1:
                raise ValueError(f"`{name}` must be at least 1, got {size}")
        if self.width % self.heads:
            raise ValueError(f"`heads` ({self.heads}) must divide `width` ({self.width})")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"`dropout` must be at least 0 and under 1, got {self.dropout}")

    @property
    def targets(self) -> int:
        return len(self.binary)


def check_inputs(spec: Spec, values: np.ndarray, mask: np.ndarray) -> None:
    values_fit = tuple(values.shape[1:]) == (spec.tokens, spec.features)
    mask_fits = tuple(mask.shape[1:]) == (spec.tokens,)
    if not (values_fit and mask_fits):
        raise ValueError(
            f"values and mask must have shapes (n, {spec.tokens}, {spec.features}) and "
            f"(n, {spec.tokens}), got {values.shape} and {mask.shape}"
        )
