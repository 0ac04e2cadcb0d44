"""The sampling plan: skip, measure or hold.

Units are decided in time order, each from its own risk and from what came before it. So the size
of a batch changes nothing, and more risk can only strengthen a unit's own action.
"""

import hashlib
import math
from bisect import bisect_left, bisect_right, insort
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from fabnb.config.settings import Plan
from fabnb.policy.policy import Policy
from fabnb.policy.uncertainty import has_failed
from fabnb.study.study import Columns, Study

RANKED = 500  # A unit's risk is ranked among this many before it.
REPAID_OVER = 150  # Units over which spending above or below the budget is evened out.
MOST_OWED = 500  # The budget of this many units; overspending beyond it is written off.
HOLDS = ("failed result", "high risk", "abnormal")
SAMPLED = ("high risk", "risk", "random audit")  # Bases that a second scoring cannot take back.


@dataclass
class Ledger:
    """What the plan has done so far."""

    priorities: list[float] = field(default_factory=list)  # Of the newest trusted units.
    debt: float = 0.0  # Measurements beyond the budget.
    skips: dict[str, int] = field(default_factory=dict)  # Since each chamber's last audit.


class Budget:
    """Picks the riskiest units, as many as the budget leaves room for."""

    def __init__(self, share: float, audits: float, recent: list[float], debt: float) -> None:
        self.share, self.debt = share, debt
        self.free = max(share - audits, 0) / (1 - audits) if audits < 1 else 0.0
        self.recent = deque(recent[-RANKED:])
        self.ordered = sorted(self.recent)

    def picks(self, priority: float, draw: float) -> bool:
        below, upto = bisect_left(self.ordered, priority), bisect_right(self.ordered, priority)
        riskier = len(self.ordered) - upto + draw * (upto - below + 1)
        # However large the debt, the very riskiest are still measured.
        allowance = max(self.free - self.debt / REPAID_OVER, self.share / 4)
        return self.share == 1 or riskier < allowance * (len(self.ordered) + 1)

    def rank(self, priority: float) -> None:
        self.recent.append(priority)
        insort(self.ordered, priority)
        if len(self.recent) > RANKED:
            del self.ordered[bisect_left(self.ordered, self.recent.popleft())]

    def spend(self, measured: bool) -> None:
        most = MOST_OWED * self.share
        self.debt = min(max(self.debt + measured - self.share, -most), most)


class Audits:
    """A systematic sample of each chamber's low-risk units, which also bounds its run of skips.

    The interval varies at random, so that it cannot fall in step with slots or stations.
    """

    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        share = min((plan.budget or 1) / 4, 0.05) if plan.audit_share is None else plan.audit_share
        self.longest = int(1.1 / share + 1e-9) if share else 10**12
        if plan.most_skips is not None:
            self.longest = min(self.longest, plan.most_skips + 1)
        self.shortest = math.ceil(0.8 * self.longest)
        self.chance = round(2 / (self.shortest + self.longest), 6)
        self.skips = dict(ledger.skips)

    def basis(self, chamber: str, draw: float) -> str:
        if chamber not in self.skips:
            return "skip limit"  # Nothing is known of how many were skipped before.
        place = self.skips[chamber] + 1
        due = place >= self.shortest and draw * (self.longest - place + 1) < 1
        self.skips[chamber] = 0 if due else place
        return "random audit" if due else "low risk"


def act(
    policy: Policy, batch: Study, units: Columns, targets: list[Columns], ledger: Ledger
) -> Columns:
    """One action for each unit, whatever its targets. The first basis that fits decides."""
    by_name, deciding = dict(zip(policy.rules, targets, strict=True)), policy.layout.deciding
    targets = [by_name[name] for name in deciding]
    plan, risks = policy.plan, np.array([rows["risk"] for rows in targets])
    usable = np.array([policy.rules[name].usable for name in deciding])
    anywhere = [by_name[name]["risk"] for name in policy.layout.maps if usable.all()]
    highest = np.nan_to_num(np.vstack([risks[usable], *anywhere])).max(axis=0, initial=0)
    trusted = np.all([rows["doubts"] == "" for rows in targets], axis=0)
    ranked = priority(risks, np.array([rows["high"] - rows["low"] for rows in targets]))
    unskipped = "skipping not proven" if plan.budget or plan.measure_cost else "no skipping planned"
    forced = {
        "abnormal": bool(policy.normal) and targets[0]["predicted"] > 1,
        "high risk": highest >= plan.hold_risk,
        "no usable model": not usable.all(),
        "not trusted": ~trusted,
        unskipped: not policy.skipping,
        "risk": (highest >= plan.skip_risk) | np.isin(units["sampled"], ["risk", "high risk"]),
        "random audit": units["sampled"] == "random audit",
    }
    resulted = ~np.isnan(batch.targets.to_numpy()).all(axis=1)
    decided = {
        "basis": np.select(list(forced.values()), list(forced), "").astype(object),
        "priority": np.where(trusted, ranked, np.nan),
    }
    # A row that only brings a result asks for no measurement.
    counts = policy.skipping & (trusted | ~resulted)
    decided |= _sample(units | decided | {"counts": counts}, policy, ledger)
    decided["chance_measured"][resulted] = 1
    decided["basis"][has_failed(batch)] = "failed result"  # Even if it is a typo.
    return decided | {"action": actions(decided["basis"])}


def priority(risks: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """From `[target, unit]`: the chance that any target fails or, if none can, the uncertainty."""
    if np.isnan(risks).all():
        return widths.prod(axis=0) ** (1 / len(widths))
    return -np.expm1(np.nansum(np.log1p(-np.minimum(risks, 1 - 1e-12)), axis=0))


def _sample(units: Columns, policy: Policy, ledger: Ledger) -> Columns:
    """Fill in each empty `basis`, and give each unit's chance and the plan's state after it."""
    plan, basis = policy.plan, units["basis"]
    audits = Audits(plan, ledger)
    recent = [*policy.priorities, *ledger.priorities]
    budget = Budget(plan.budget, audits.chance, recent, ledger.debt) if plan.budget else None
    costs = plan.measure_cost / plan.escape_cost if plan.measure_cost and plan.escape_cost else 1
    chance, skips, debt = np.ones(len(basis)), np.zeros(len(basis), int), np.zeros(len(basis))
    priorities = units["priority"].tolist()
    for row in np.argsort(units["time"], kind="stable").tolist():
        chamber, rank = units["chamber"][row], priorities[row]
        if not basis[row]:
            tie, audit = _lottery(units["ticket"][row], policy.champion.seed)
            risky = budget.picks(rank, tie) if budget else rank >= costs
            basis[row] = "risk" if risky else audits.basis(chamber, audit)
            chance[row] = audits.chance if basis[row] in ("low risk", "random audit") else 1
        skips[row] = audits.skips.setdefault(chamber, 0)
        if budget:
            if not math.isnan(rank):
                budget.rank(rank)
            if units["counts"][row]:
                budget.spend(basis[row] != "low risk")
            debt[row] = budget.debt
    return {"chance_measured": chance, "skips": skips, "debt": debt}


def actions(basis: np.ndarray) -> np.ndarray:
    held = np.isin(basis, HOLDS)
    return np.where(held, "hold", np.where(basis == "low risk", "skip", "measure")).astype(object)


def _lottery(ticket: str, seed: int) -> tuple[float, float]:
    """Two uniform draws that depend only on the unit."""
    digest = hashlib.blake2b(f"{seed}/{ticket}".encode(), digest_size=8).digest()
    return int.from_bytes(digest[:4]) / 2**32, int.from_bytes(digest[4:]) / 2**32
