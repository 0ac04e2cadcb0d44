"""Drives one job, a batch at a time. Its rows stay on the host, and may be memory-mapped."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from fabnb.networks import backend
from fabnb.networks.backend.tracing import Tensor
from fabnb.networks.engine.batches import NO_ROW, EpochPlan, gather, idle_plan, padded
from fabnb.networks.engine.chunks import in_chunks
from fabnb.networks.engine.driver import Driver
from fabnb.networks.engine.records import Batch, Packed, State


class Alone(Driver):
    def stack(self, *by_job: np.ndarray) -> Tensor:
        (array,) = by_job
        return backend.tensor(array)

    def run_epoch(
        self, state: State, stage: int, plans: Sequence[EpochPlan | None]
    ) -> tuple[State, Tensor]:
        (run,) = self.runs
        plan = plans[0] or idle_plan(steps=1)
        step = self.program.compiled_steps[stage, self.schedule.literal]
        rows_by_step = padded(plan.rows, self.batch_rows, axis=1, fill=NO_ROW)
        losses = []
        for rows, controls in zip(rows_by_step, plan.controls, strict=True):
            batch = Batch(*map(backend.tensor, gather(run.table, rows)))
            state, loss = step(state, self.rules, self.noise, backend.tensor(controls), batch)
            losses.append(loss)
        return state, [np.mean([np.asarray(loss) for loss in losses])]

    def stop_outputs(self, weights: Packed) -> list[np.ndarray]:
        (run,) = self.runs
        rows = run.stopping.rows
        return [in_chunks(partial(self.program.compiled_forward, weights), rows.values, rows.mask)]
