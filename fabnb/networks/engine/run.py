"""A job while it trains: where it starts, what it may change, and how it has done so far."""

import numpy as np

from fabnb.networks.architectures.hn_transformer import ALPHA, alpha_after
from fabnb.networks.engine.batches import Planner
from fabnb.networks.engine.loss import label_shares
from fabnb.networks.engine.program import Program
from fabnb.networks.engine.records import Batch, Packed, Rules
from fabnb.networks.engine.stopping import EarlyStopping
from fabnb.networks.jobs import Epoch, Job, Schedule
from fabnb.networks.layers.weights import Role
from fabnb.networks.spec import Normalization, Weights


class Run:
    def __init__(self, program: Program, job: Job, schedule: Schedule) -> None:
        spec = program.spec
        self.job = job
        self.planner = Planner(job, schedule)
        self.stopping = EarlyStopping(job, spec.binary, schedule)
        self.history: list[Epoch] = []

        targets = np.nan_to_num(job.train.targets).astype("float32")
        shares = label_shares(job.train.targets, spec.binary, balanced=not schedule.literal)
        # The shares of an epoch sum to its steps, so that each step's loss is about a mean.
        self.table = Batch(job.train.values, job.train.mask, targets, shares * self.planner.steps)

        weights = program.initial_weights(job.seed) | job.start
        frozen = _frozen_names(job, weights)
        self.start = _packed_with_flags(program, weights, frozen)
        self.rules = _rules(program, job, self.start, frozen)
        self.alpha = float(weights.get(ALPHA, spec.normalization is Normalization.BATCH))
        self._switches_alpha = ALPHA in program.statistics.places and ALPHA not in frozen

    def record(self, epoch: Epoch) -> None:
        """Notes a finished epoch, and sets alpha for the next."""
        self.history.append(epoch)
        if self._switches_alpha:
            self.alpha = alpha_after(epoch.loss)


def _frozen_names(job: Job, weights: Weights) -> set[str]:
    frozen: set[str] = set()
    for prefix in job.frozen:
        names = {name for name in weights if name.startswith(prefix)}
        if not names:
            raise ValueError(f"no weight begins with the frozen prefix {prefix!r}")
        frozen |= names
    return frozen


def _packed_with_flags(program: Program, weights: Weights, frozen: set[str]) -> Packed:
    """The weights, with the flag raised in each BatchNorm that is frozen."""
    parameters, statistics = program.pack(weights)
    flags = program.statistics.ones_where(
        lambda weight: weight.role is Role.FROZEN_FLAG and weight.name in frozen
    )
    return Packed(parameters, np.where(flags > 0, flags, statistics))


def _rules(program: Program, job: Job, start: Packed, frozen: set[str]) -> Rules:
    kernels = program.parameters.ones_where(lambda weight: weight.role is Role.KERNEL)
    inherited = program.parameters.ones_where(lambda weight: weight.name in job.start)
    decay = 2 * program.spec.l2 * kernels
    anchor = 2 * job.anchor * inherited
    return Rules(
        free_parameters=program.parameters.ones_where(lambda weight: weight.name not in frozen),
        free_statistics=program.statistics.ones_where(lambda weight: weight.name not in frozen),
        stiffness=decay + anchor,
        pull=anchor * start.parameters,
    )
