"""Format 2's forests and drift trackers."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fabnb.study.stored import array_from_text, array_to_text

type Json = dict[str, Any]

KERNEL_TERMS = 8
NO_AMPLITUDE = -np.inf  # Amplitudes are logarithms.


def migrate(model: Json) -> None:
    for member in _members(model):
        if member["kind"] == "forest":
            member["forests"] = member.pop("groves")
        elif member["kind"] == "tracker":
            for track in filter(None, member["tracks"]):
                _complete_kernel(track["kernel"])


def _members(model: Json) -> Iterator[Json]:
    """Forests and trackers are saved alone or in a blend, and never inside another member."""
    blend = model.get("champion") or model
    if "kind" in blend:
        yield blend
    else:
        yield from blend.get("members", {}).values()


def _complete_kernel(kernel: Json) -> None:
    """The first kernels had Gaussian curves, and lacked the last term and its memory."""
    kernel.setdefault("rough", False)
    amplitudes = array_from_text(kernel["amplitudes"])
    if len(amplitudes) - 1 < KERNEL_TERMS:  # The last row is the noise.
        kernel["amplitudes"] = array_to_text(np.insert(amplitudes, -1, NO_AMPLITUDE, axis=0))
        kernel["memories"] = array_to_text(np.append(array_from_text(kernel["memories"]), 0.0))
