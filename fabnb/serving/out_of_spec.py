"""Refuse results that can only be in another unit, or from another column."""

import numpy as np

from fabnb.errors import InputError
from fabnb.study.plausible import Ranges
from fabnb.study.scores import failed
from fabnb.study.study import Study

FEWEST_REFUSED = 5


def refuse_all_out_of_spec(study: Study, ranges: dict[str, Ranges]) -> None:
    """A real excursion must be recorded, so they must also all be far from those of training."""
    for name, by_domain in ranges.items():
        results = study.targets[name].dropna().to_numpy()
        if len(results) < FEWEST_REFUSED or not by_domain:
            continue
        low, high = np.transpose(list(by_domain.values()))
        is_far = (results < low.min()) | (results > high.max())
        if (is_far & failed(results, study.layout.targets[name])).all():
            raise InputError(
                f"All {len(results):,} results of '{name}' are out of spec, and far from any in "
                f"training: they run from {results.min():.6g} to {results.max():.6g}. Nothing was "
                f"recorded. Check their unit. If they are real, send fewer than {FEWEST_REFUSED} "
                "at a time."
            )
