"""Turns a source ConFormer's weights into the start of a target's training."""

from collections.abc import Sequence

import numpy as np

from fabnb.networks.spec import Spec, Weights


def inherit(
    weights: Weights,
    source_features: Sequence[str],
    source_steps: Sequence[str],
    features: Sequence[str],
    steps: Sequence[str],
) -> Weights:
    """Copies embedding rows by name. A new sensor or step starts at zero, so it has no effect."""
    return weights | {
        "embedding.kernel": _rows_by_name(weights["embedding.kernel"], source_features, features),
        "embedding.steps": _rows_by_name(weights["embedding.steps"], source_steps, steps),
    }


def _rows_by_name(rows: np.ndarray, known: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    if len(known) != len(rows):
        raise ValueError(f"the source has {len(rows)} embedding rows but {len(known)} names")
    by_name = dict(zip(known, rows, strict=True))
    return np.stack([by_name.get(name, np.zeros_like(rows[0])) for name in wanted])


def frozen_for(arm: str, spec: Spec, frozen_blocks: int) -> tuple[str, ...]:
    """The `Job.frozen` prefixes of an arm. `frozen_blocks` counts from the input side."""
    blocks = tuple(f"block_{i}." for i in range(spec.blocks))
    arms = {
        "transfer": blocks[:frozen_blocks],
        "head_only": ("embedding.", "attention.", *blocks),
        "full": (),
        "anchored": (),
    }
    if arm not in arms:
        raise ValueError(f"`arm` must be in {tuple(arms)}, got {arm!r}")
    return arms[arm]
