"""Trace samples as plain arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fabnb.read.contribution import ID_SEPARATOR
from fabnb.spelling import key

NO_NAME = 0  # The number of an empty name.
COLUMNS_BESIDE_SIGNALS = 4


def name_numbers(names: list[str] | np.ndarray) -> np.ndarray:
    """A number for each unit, step or sensor. It is a hash, so separate workers agree on it."""
    keys = np.array(
        [ID_SEPARATOR.join(map(key, name.split(ID_SEPARATOR))) for name in names], object
    )
    hashes = pd.util.hash_array(keys, categorize=False).view(np.int64)
    return np.where(keys == "", NO_NAME, hashes)


def sensor_numbers(channel: np.ndarray, signals: list[int]) -> np.ndarray:
    """The sensor of each reading, as an array that broadcasts to `[row, signal]`.

    A wide file has a column for each sensor. Those are its signals, and its channel has no name.
    A long file names the sensor in each row. That is its channel, and its one signal has no name.
    """
    is_long = signals == [NO_NAME]
    return channel[:, None] if is_long else np.array([signals])


@dataclass(frozen=True)
class Samples:
    """Rows of traces, in which units, steps and sensors go by their `name_numbers`.

    Wide and long files share this shape. `sensor_numbers` says which sensor a reading is of.
    """

    unit: np.ndarray
    step: np.ndarray
    channel: np.ndarray
    time: np.ndarray
    signals: dict[int, np.ndarray]

    def __len__(self) -> int:
        return len(self.unit)

    @property
    def size(self) -> int:
        """How many numbers these take up in memory."""
        return len(self) * (COLUMNS_BESIDE_SIGNALS + len(self.signals))

    def take(self, rows: np.ndarray | slice) -> Self:
        signals = {number: readings[rows] for number, readings in self.signals.items()}
        return type(self)(
            self.unit[rows], self.step[rows], self.channel[rows], self.time[rows], signals
        )

    def where(self, chosen: np.ndarray) -> Self:
        """The rows where `chosen` is true. Many that adjoin are not copied."""
        rows = np.flatnonzero(chosen)
        if 2 * len(rows) > len(chosen) and rows[-1] - rows[0] + 1 == len(rows):
            return self.take(slice(rows[0], rows[-1] + 1))
        return self.take(rows)


def concatenate(batches: list[Samples]) -> Samples:
    """A signal is NaN in the rows of a batch that lacks it."""

    def readings(batch: Samples, signal: int) -> np.ndarray:
        return batch.signals[signal] if signal in batch.signals else np.full(len(batch), np.nan)

    signals = dict.fromkeys(signal for batch in batches for signal in batch.signals)
    return Samples(
        unit=np.concatenate([batch.unit for batch in batches]),
        step=np.concatenate([batch.step for batch in batches]),
        channel=np.concatenate([batch.channel for batch in batches]),
        time=np.concatenate([batch.time for batch in batches]),
        signals={
            signal: np.concatenate([readings(batch, signal) for batch in batches])
            for signal in signals
        },
    )
