"""How the training loop gets its epochs computed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import keras
import numpy as np

from fabnb.networks import backend
from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.engine.batches import EpochPlan
from fabnb.networks.engine.noise import Noise, noise_pools
from fabnb.networks.engine.program import Program
from fabnb.networks.engine.records import Packed, State
from fabnb.networks.engine.run import Run
from fabnb.networks.jobs import Job, Schedule

SMALL_BATCH = 128


class Driver(ABC):
    """Holds some jobs and runs their steps: `Alone` for one job, and `Together` for many."""

    def __init__(self, program: Program, jobs: Sequence[Job], schedule: Schedule) -> None:
        self.program = program
        self.schedule = schedule
        self.runs = [Run(program, job, schedule) for job in jobs]
        self.batch_rows = self._padded_batch_rows()
        self.noise = Noise(*map(backend.tensor, noise_pools(program.spec, self.batch_rows)))
        self.rules = self._on_device([run.rules for run in self.runs])
        self.start = self._on_device([run.start for run in self.runs])

    @abstractmethod
    def stack(self, *by_job: np.ndarray) -> Tensor:
        """An array from each job, as the one tensor that a step takes."""

    @abstractmethod
    def run_epoch(
        self, state: State, stage: int, plans: Sequence[EpochPlan | None]
    ) -> tuple[State, Tensor]:
        """The new state, and each job's mean loss. A job without a plan stays as it was."""

    @abstractmethod
    def stop_outputs(self, weights: Packed) -> list[np.ndarray]:
        """Each job's outputs for its stop rows."""

    def _on_device[Record](self, by_job: list[Record]) -> Record:
        return keras.tree.map_structure(self.stack, *by_job)

    def _padded_batch_rows(self) -> int:
        rows = max(run.planner.batch_rows for run in self.runs)
        if not backend.IS_JAX:
            return rows
        # JAX compiles for each shape, so batches are padded to one of two sizes.
        if rows <= SMALL_BATCH:
            return min(self.schedule.batch_size, SMALL_BATCH)
        return self.schedule.batch_size
