"""The sampling plan: skip, measure or hold."""

import hashlib
from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
import pandas as pd

from fabnb.settings import Plan


def decide(
    units: pd.DataFrame | Mapping[str, np.ndarray],
    plan: Plan,
    skip_below: float | None,
    seed: int,
    skipped: Mapping[str, int] | None = None,
    usable: bool = True,
) -> dict[str, np.ndarray]:
    """Each unit's `action`, its `basis`, and the `skips_at_end` of its chamber, in a row.

    `units` needs `time`, `chamber`, `ticket`, `priority`, `risk` and `trusted`. With no
    `skip_below`, nothing is skipped. `skipped` carries each chamber's count on from earlier
    units; a chamber that it does not name is measured first, so the cap holds across batches.
    """
    skip_below = skip_below if usable else None
    trusted = np.asarray(units["trusted"])
    basis = np.full(len(trusted), "no skipping planned" if usable else "no usable model", object)
    at_end = np.zeros(len(trusted), int)
    if skip_below is not None:
        basis[:] = "low risk"
        basis[_lottery(units["ticket"], seed) < plan.audit_share] = "random audit"
        basis[~(np.asarray(units["priority"]) < skip_below)] = "risk"
    held = usable & trusted & (np.asarray(units["risk"]) >= plan.hold_risk)
    basis[held] = "high risk"
    basis[~trusted] = "not trusted"
    if skip_below is not None:
        counts, chambers = dict(skipped or {}), units["chamber"].tolist()
        for row in np.argsort(np.asarray(units["time"]), kind="stable"):
            count = counts.get(chambers[row], plan.most_skips)
            if basis[row] == "low risk" and count >= plan.most_skips:
                basis[row] = "skip limit"
            counts[chambers[row]] = count + 1 if basis[row] == "low risk" else 0
        at_end[:] = [counts[chamber] for chamber in chambers]
    action = np.where(held, "hold", np.where(basis == "low risk", "skip", "measure"))
    return {"action": action, "basis": basis, "skips_at_end": at_end}


def skip_threshold(validation: pd.DataFrame, plan: Plan, seed: int) -> float | None:
    """The priority below which units may be skipped, from the costs or the budget."""
    if plan.measure_cost and plan.escape_cost:
        return plan.measure_cost / plan.escape_cost if validation["risk"].notna().all() else None
    if plan.budget is None:
        return None

    def affordable(cut: float) -> bool:
        # Audits, holds and the skip limit spend the budget too, so replay the whole plan.
        return np.mean(decide(validation, plan, cut, seed)["action"] != "skip") <= budget

    budget, cuts = plan.budget, np.unique(validation["priority"])
    first = bisect_left(cuts, True, key=affordable)
    # Where the guards alone overspend, no cut would help: skip only the safer than average.
    return float(cuts[first] if first < len(cuts) else validation["priority"].mean())


def _lottery(ids: pd.Series | np.ndarray, seed: int) -> np.ndarray:
    """A uniform draw that depends only on the unit, so scoring it again changes nothing."""
    digests = (hashlib.blake2b(f"{seed}/{unit}".encode(), digest_size=4) for unit in ids.tolist())
    return np.array([int.from_bytes(digest.digest()) for digest in digests]) / 2**32
