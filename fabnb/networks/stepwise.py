"""Drives one job a batch at a time. The data stays on the host and may be memory-mapped."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fabnb.networks import backend
from fabnb.networks.layers import Tensor
from fabnb.networks.run import EpochSteps, Run, gather

# JAX compiles for each shape, so there batches are padded to few sizes.
CHUNK_ROWS = 256 if backend.IS_JAX else 1024
SMALL_BATCH = 128


def padded(array: np.ndarray, size: int, axis: int = 0, fill: int = 0) -> np.ndarray:
    if array.shape[axis] == size:
        return array
    widths = [(0, size - length if i == axis else 0) for i, length in enumerate(array.shape)]
    return np.pad(array, widths, constant_values=fill)


def compiled_batch_rows(run: Run) -> int:
    if not backend.IS_JAX:
        return run.batch_rows
    full = run.schedule.batch_size
    return min(full, SMALL_BATCH) if run.batch_rows <= SMALL_BATCH else full


def tensor(array: np.ndarray) -> Tensor:
    return backend.tensor(np.asarray(array, "float32"))


def in_chunks(
    function: Callable[[Tensor, Tensor], Tensor], values: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    results = []
    for start in range(0, max(1, len(values)), CHUNK_ROWS):
        chunk = values[start : start + CHUNK_ROWS], mask[start : start + CHUNK_ROWS]
        count = len(chunk[0])
        size = CHUNK_ROWS if backend.IS_JAX and len(values) > 1 else max(1, count)
        result = function(*(tensor(padded(part, size)) for part in chunk))
        results.append(np.asarray(result)[:count])
    return np.concatenate(results)


class Stepwise:
    def __init__(self, runs: list[Run]) -> None:
        (self.run,) = runs
        self.program = self.run.program
        self.batch_rows = compiled_batch_rows(self.run)
        self.noise = tuple(map(tensor, self.program.noise(self.batch_rows)))
        self.rules = tuple(map(tensor, self.run.rules))
        self.state: tuple[Tensor, ...] = (tensor(self.run.parameters), tensor(self.run.statistics))

    def reset_optimizer(self) -> None:
        zeros = tensor(np.zeros_like(self.run.parameters))
        self.state = (*self.state[:2], zeros, zeros)

    def set_statistic(self, index: int, values: list[float]) -> None:
        statistics = np.array(self.state[1])
        statistics[index] = values[0]
        self.state = (self.state[0], tensor(statistics), *self.state[2:])

    def epoch(self, stage: int, plans: list[EpochSteps | None]) -> list[float]:
        step = self.program.compiled_step(stage, self.run.schedule.literal)
        plan, losses = plans[0] or EpochSteps.idle(1), []
        for rows, controls in zip(
            padded(plan.rows, self.batch_rows, 1, -1), plan.controls, strict=True
        ):
            batch = controls, *gather(self.run.table, rows)
            self.state, loss = step(self.state, self.rules, self.noise, *map(tensor, batch))
            losses.append(loss)
        return [float(np.mean([np.asarray(loss) for loss in losses]))]

    def stop_outputs(self) -> list[np.ndarray]:
        forward, stop = self.program.compiled_forward(), self.run.stop
        return [in_chunks(lambda *chunk: forward(*self.state[:2], *chunk), stop.values, stop.mask)]

    def snapshot(self, index: int) -> Callable[[], Any]:
        kept = self.state[:2]
        return lambda: kept

    def parameter(self, index: int) -> np.ndarray:
        return np.asarray(self.state[0])[None, index]
