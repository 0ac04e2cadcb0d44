"""Trace samples as plain arrays."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fabnb.read.part import ID_SEPARATOR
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


@dataclass(frozen=True)
class Samples:
    """Rows of traces, in which units, steps and sensors go by their `name_numbers`.

    The two layouts of a file share this shape, since a reading's sensor is always its row's
    `channel` plus its signal's number. A wide file has a signal for each sensor, and its channel
    is 0. A long file names the sensor in `channel`, and has just the signal 0.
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


def concatenate(parts: list[Samples]) -> Samples:
    """A signal is NaN in the rows of a part that lacks it."""

    def readings(part: Samples, signal: int) -> np.ndarray:
        return part.signals[signal] if signal in part.signals else np.full(len(part), np.nan)

    signals = dict.fromkeys(signal for part in parts for signal in part.signals)
    return Samples(
        unit=np.concatenate([part.unit for part in parts]),
        step=np.concatenate([part.step for part in parts]),
        channel=np.concatenate([part.channel for part in parts]),
        time=np.concatenate([part.time for part in parts]),
        signals={
            signal: np.concatenate([readings(part, signal) for part in parts]) for signal in signals
        },
    )
