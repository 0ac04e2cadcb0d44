"""The sampling plan: skip, measure or hold.

Units are sampled in time order, each from its own risk and from what came before it. So the size
of a batch changes nothing in the sampling, and more risk can only strengthen a unit's own action.
A larger batch can raise more doubts, since later units may show that a sensor was already stuck.

Fixed rules come first, and hold or measure a unit whatever the budget. The units that they leave
open are sampled: the riskiest are measured, a few more are audited, and the rest are skipped.
A unit counts once in the budget and in the run of skips, however often it is scored.
"""

import hashlib
import math
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fabnb.config.settings import Plan
from fabnb.policy.batch import Batch, Entry, Ledger
from fabnb.policy.decisions import Basis, Decisions, Predictions
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.policy import Policy
from fabnb.study.scores import has_failed

RANKED = 500  # A unit's priority is ranked among this many before it.
REPAID_OVER = 150  # Units over which spending above or below the budget is evened out.
MOST_OWED = 500  # The budget of this many units. Debts and savings beyond it are written off.
LEAST_ALLOWANCE = 1 / 4  # However large the debt, this much of the budget goes to the riskiest.

# Unless the plan says otherwise, audits take this much of the budget, up to this share of units.
AUDITS_OF_BUDGET = 1 / 4
MOST_AUDITS = 0.05
LONGEST_INTERVAL = 1.1  # Between audits, as a multiple of the interval that their share implies.
SHORTEST_INTERVAL = 0.8  # As a multiple of the longest.
NEVER = 10**12
DRAWN = (Basis.FIRST_OF_CHAMBER, Basis.RANDOM_AUDIT, Basis.LOW_RISK)  # What `AuditSampler` answers.


def choose_actions(
    policy: Policy, batch: Batch, predictions: Mapping[str, Predictions], ledger: Ledger
) -> Decisions:
    """One decision for each unit, whatever the number of its targets."""
    deciding = [predictions[target] for target in policy.layout.deciding]
    trusted = np.all([target.trusted for target in deciding], axis=0)
    risks = np.array([target.risk for target in deciding])
    widths = np.array([target.high - target.low for target in deciding])
    priorities = np.where(trusted, priority(risks, widths), np.nan)
    forced = _forced_bases(policy, batch, predictions, trusted)

    # Each unit is charged to the budget, except an untrusted one that has a result already. That
    # is mostly a row which came without readings, only to bring its result.
    has_result = batch.study.has_result
    charged = policy.skipping & (trusted | ~has_result)
    steps = _sample(policy, batch, ledger, forced, priorities, charged)

    # A failure holds its unit even if it looks like a typo. It is applied after sampling, so that
    # the plan's state is the same whether the unit passed or failed.
    failed = has_failed(batch.study)
    return Decisions(
        predictions=predictions,
        basis=[Basis.FAILED_RESULT if failed[row] else s.basis for row, s in enumerate(steps)],
        chance_measured=np.where(has_result, 1.0, [step.chance_measured for step in steps]),
        priority=priorities,
        skips=np.array([step.skips for step in steps], int),
        debt=np.array([step.debt for step in steps], float),
    )


def priority(risks: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """What the budget ranks units by, from their risks and intervals' widths as `[target, unit]`.

    It is the chance that any target fails or, if none can, the widths' geometric mean.
    """
    if np.isnan(risks).all():
        return widths.prod(axis=0) ** (1 / len(widths))
    log_chance_of_passing = np.log1p(-np.minimum(risks, 1 - 1e-12))
    return -np.expm1(np.nansum(log_chance_of_passing, axis=0))


def _forced_bases(
    policy: Policy, batch: Batch, predictions: Mapping[str, Predictions], trusted: np.ndarray
) -> list[Basis | None]:
    """For each unit, the first fixed rule that applies, or None if it is left to sampling."""
    highest_risk = _highest_risk(policy, predictions, len(batch))
    is_abnormal = np.zeros(len(batch), bool)
    if policy.normal:
        is_abnormal = predictions[policy.layout.deciding[0]].predicted > 1
    usable = policy.usable

    def first_rule(row: int) -> Basis | None:
        if is_abnormal[row]:
            return Basis.ABNORMAL
        if highest_risk[row] >= policy.plan.hold_risk:
            return Basis.HIGH_RISK
        if not usable:
            return Basis.NO_USABLE_MODEL
        if not trusted[row]:
            return Basis.NOT_TRUSTED
        if not policy.skipping:
            return _why_nothing_is_skipped(policy.plan)
        # Scoring a unit again by the same model must not take back what its risk called for.
        was_risky = batch.previous_bases[row] in (Basis.RISK, Basis.HIGH_RISK)
        return Basis.RISK if highest_risk[row] >= policy.plan.skip_risk or was_risky else None

    return [first_rule(row) for row in range(len(batch))]


def _why_nothing_is_skipped(plan: Plan) -> Basis:
    wants_skipping = plan.budget or plan.measure_cost
    return Basis.SKIPPING_NOT_PROVEN if wants_skipping else Basis.NO_SKIPPING_PLANNED


def _highest_risk(policy: Policy, predictions: Mapping[str, Predictions], size: int) -> np.ndarray:
    """Each unit's highest risk among the targets that the model is usable for; 0 without any.

    A risk that may only come from a gap in the log does not count, so that it holds no unit.
    """
    targets = [target for target in policy.layout.deciding if policy.rules[target].usable]
    if policy.usable:
        targets += policy.layout.maps  # Their rows hold the risk that any site is out of spec.
    gap = Doubt(DoubtKind.GAP_IN_THE_LOG)
    highest = np.zeros(size)
    for target in targets:
        counts = [gap not in doubts for doubts in predictions[target].doubts]
        highest = np.fmax(highest, np.where(counts, predictions[target].risk, 0))
    return highest


@dataclass(frozen=True, slots=True)
class _Step:
    """The plan's decision on one unit, and its state afterwards."""

    basis: Basis
    chance_measured: float
    skips: int
    debt: float


def _sample(
    policy: Policy,
    batch: Batch,
    ledger: Ledger,
    forced: Sequence[Basis | None],
    priorities: np.ndarray,
    charged: np.ndarray,
) -> list[_Step]:
    """Take the units through the plan in time order. The steps are in the batch's order."""
    sampler = _Sampler(policy, ledger)
    steps = {}
    for row in np.argsort(batch.units.time, kind="stable").tolist():
        steps[row] = sampler.step(
            forced=forced[row],
            priority=float(priorities[row]),
            chamber=batch.units.chamber[row],
            ticket=batch.tickets[row],
            charged=bool(charged[row]),
            entry=ledger.entries.get(row),
        )
    return [steps[row] for row in range(len(batch))]


class _Sampler:
    """The plan while it goes through a batch. It works on its own copy of the ledger."""

    def __init__(self, policy: Policy, ledger: Ledger) -> None:
        plan = policy.plan
        self.seed = policy.champion.seed
        self.audits = AuditSampler(plan, ledger.skips)
        self.budget = None
        if plan.budget:
            ranked = [*policy.priorities, *ledger.priorities]
            self.budget = Budget(plan.budget, self.audits.chance, ranked, ledger.debt)
        # Without a budget, a unit is measured if that costs less than its risk of an escape does.
        self.break_even = 1.0
        if plan.measure_cost and plan.escape_cost:
            self.break_even = plan.measure_cost / plan.escape_cost

    def step(
        self,
        forced: Basis | None,
        priority: float,
        chamber: str,
        ticket: str,
        charged: bool,
        entry: Entry | None,
    ) -> _Step:
        if self.budget and entry:
            self.budget.refund(entry.charge)
        basis = forced or self._draw(priority, chamber, ticket, entry)
        left_to_chance = not forced and basis in (Basis.LOW_RISK, Basis.RANDOM_AUDIT)
        if self.budget and not math.isnan(priority):
            self.budget.rank(priority)
        if self.budget and charged:
            self.budget.spend(measured=basis is not Basis.LOW_RISK)
        return _Step(
            basis=basis,
            chance_measured=self.audits.chance if left_to_chance else 1.0,
            # A chamber's first unit starts its count, whatever its basis.
            skips=self.audits.skips.setdefault(chamber, 0),
            debt=self.budget.debt if self.budget else 0.0,
        )

    def _draw(self, priority: float, chamber: str, ticket: str, entry: Entry | None) -> Basis:
        tie_draw, audit_draw = _lottery(ticket, self.seed)
        if self.budget:
            worth_measuring = self.budget.picks(priority, tie_draw)
        else:
            worth_measuring = priority >= self.break_even
        if worth_measuring:
            return Basis.RISK
        if entry and entry.basis in DRAWN:  # It has had its draw, and is in the run of skips.
            return entry.basis
        return self.audits.next_unit(chamber, audit_draw)


class Budget:
    """Picks the riskiest units, as many as the budget leaves room for."""

    def __init__(self, share: float, audit_chance: float, ranked: list[float], debt: float) -> None:
        self.share = share
        self.debt = debt
        # The share to pick by risk, so that with the audits of the others it makes up `share`.
        self.share_for_risk = 0.0
        if audit_chance < 1:
            self.share_for_risk = max(share - audit_chance, 0) / (1 - audit_chance)
        self.by_age = deque(ranked[-RANKED:])
        self.by_priority = sorted(self.by_age)

    def picks(self, priority: float, draw: float) -> bool:
        """Whether a unit ranks high enough among the newest. `draw` places it among its equals."""
        lower = bisect_left(self.by_priority, priority)
        lower_or_equal = bisect_right(self.by_priority, priority)
        higher = len(self.by_priority) - lower_or_equal
        place = higher + draw * (lower_or_equal - lower + 1)
        allowance = max(self.share_for_risk - self.debt / REPAID_OVER, self.share * LEAST_ALLOWANCE)
        return self.share == 1 or place < allowance * (len(self.by_priority) + 1)

    def rank(self, priority: float) -> None:
        """Add a unit to those that later ones are ranked among."""
        self.by_age.append(priority)
        insort(self.by_priority, priority)
        if len(self.by_age) > RANKED:
            oldest = self.by_age.popleft()
            del self.by_priority[bisect_left(self.by_priority, oldest)]

    def refund(self, charge: float) -> None:
        """Take back what a unit was charged before, since it is about to be charged again."""
        self.debt -= charge

    def spend(self, measured: bool) -> None:
        """Every unit earns `share` of a measurement, and a measured one costs a whole one."""
        most = MOST_OWED * self.share
        self.debt = min(max(self.debt + measured - self.share, -most), most)


class AuditSampler:
    """A systematic sample of each chamber's low-risk units, which also bounds its run of skips.

    The interval varies at random, so that it cannot fall in step with slots or stations.
    """

    def __init__(self, plan: Plan, skips: Mapping[str, int]) -> None:
        share = plan.audit_share
        if share is None:
            share = min((plan.budget or 1) * AUDITS_OF_BUDGET, MOST_AUDITS)
        # The small addition keeps a whole quotient from falling short by a rounding error.
        self.longest = int(LONGEST_INTERVAL / share + 1e-9) if share else NEVER
        if plan.most_skips is not None:
            self.longest = min(self.longest, plan.most_skips + 1)
        self.shortest = math.ceil(SHORTEST_INTERVAL * self.longest)
        self.chance = round(2 / (self.shortest + self.longest), 6)
        self.skips = dict(skips)

    def next_unit(self, chamber: str, draw: float) -> Basis:
        """Audit or skip a chamber's next low-risk unit."""
        if chamber not in self.skips:
            return Basis.FIRST_OF_CHAMBER
        place = self.skips[chamber] + 1
        # Each place from the shortest interval to the longest is equally likely to be the audit.
        places_left = self.longest - place + 1
        if place >= self.shortest and draw * places_left < 1:
            self.skips[chamber] = 0
            return Basis.RANDOM_AUDIT
        self.skips[chamber] = place
        return Basis.LOW_RISK


def _lottery(ticket: str, seed: int) -> tuple[float, float]:
    """Two uniform draws that depend only on the unit."""
    digest = hashlib.blake2b(f"{seed}/{ticket}".encode(), digest_size=8).digest()
    return int.from_bytes(digest[:4]) / 2**32, int.from_bytes(digest[4:]) / 2**32
