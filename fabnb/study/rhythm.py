"""The rhythm in which an export's units ran, against which the units of service are read.

Service need not show a model the same share of the units as its export did. It shows more where
the export held only the measured ones, and fewer where a lot's log is late or lost.
"""

from dataclasses import dataclass, fields
from enum import StrEnum, auto
from typing import Self

import numpy as np
import pandas as pd

from fabnb.study.stored import Stored

DENSER = 1.5  # Units that follow each other this many times as fast are more than an export held.
LEAST_PAUSES = 5  # To tell that from the pace alone.
LONGEST_STRIDE = 30  # So that looking back stays within the units that scoring recalls.
ROOM = 0.75  # A pause this share of what a missing lot would leave may be a missing lot.
# Numbers prove a pause to be real only if, in the export, this share of them at most
MOST_BACKWARDS = 0.02  # went backwards in their stream,
MOST_LEAPS = 0.5  # leapt over a number that had not run,
MOST_UNPROVEN = 0.005  # and did so at a long pause.


class Numbering(StrEnum):
    """Whose names count up as they run, so that one that is missing shows."""

    UNITS = auto()
    LOTS = auto()
    NONE = auto()


@dataclass(frozen=True)
class Runs:
    """What looking back needs to know of some units."""

    stream: np.ndarray
    lot: np.ndarray  # Empty where the lot is not known.
    number: np.ndarray  # By a `Numbering`, or NaN.
    time: np.ndarray
    readings: np.ndarray  # [unit, sensor]

    def take(self, rows: np.ndarray) -> Runs:
        return Runs(*(getattr(self, field.name)[rows] for field in fields(self)))

    @staticmethod
    def joined(parts: list[Runs]) -> Runs:
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Runs))
        return Runs(*map(np.concatenate, columns))

    def of_stream(self, stream: str) -> Runs:
        """By time. A unit that is known twice counts once, and ties always fall in one order."""
        runs = self.take(self.stream == stream)
        table = pd.DataFrame(np.column_stack([runs.time, runs.readings]))
        return runs.take(table.drop_duplicates().sort_values(list(table)).index.to_numpy())

    @property
    def pauses(self) -> np.ndarray:
        """The seconds since the unit before, in one stream. The first has 0."""
        return np.diff(self.time, prepend=self.time[:1])

    @property
    def lot_size(self) -> float:
        return len(self.lot) / len(set(self.lot))

    @property
    def pace_in_lots(self) -> float:
        """The mean pause between two units of a lot, in one stream; 0 if there is none."""
        pauses = self.pauses[1:][self.lot[1:] == self.lot[:-1]]
        return float(pauses.mean()) if len(pauses) else 0.0

    def starts(self, by_lot: bool) -> np.ndarray:
        """The rows of one stream at which another lot, or just another unit, takes over."""
        is_new = (self.lot[1:] != self.lot[:-1]) | (self.lot[1:] == "") | (not by_lot)
        return 1 + np.flatnonzero(is_new & (self.pauses[1:] > 0))

    def leaps(self, rows: np.ndarray, everywhere: Runs) -> np.ndarray:
        """Whether each of `rows` fails to follow on from the number before it in its stream.

        It follows on if every number between the two had run by then, in any stream.
        """
        if not len(rows):
            return np.zeros(0, bool)
        first_times = pd.Series(everywhere.time).groupby(everywhere.number).min()
        numbers = first_times.index.to_numpy()
        times = first_times.to_numpy()
        leaps = []
        for row in rows:
            before, after = self.number[[row - 1, row]]
            first, last = np.searchsorted(numbers, [before, after])
            have_run = np.count_nonzero(times[first:last] <= self.time[row])
            leaps.append(have_run != after - before)
        return np.array(leaps, bool)


def numbers_in(names: np.ndarray) -> np.ndarray:
    """The last run of digits in each name, or NaN."""
    return pd.Series(names, dtype=str).str.extract(r"([0-9]+)[^0-9]*$")[0].to_numpy(float)


@dataclass(frozen=True)
class Sampling:
    """Which of the units that run an export would have held. By default, every one."""

    spacing: float = 1  # From one such unit to the next.
    first_place: float = 0  # Of the first in its lot, from 0.

    @property
    def stride(self) -> int:
        return min(round(self.spacing), LONGEST_STRIDE)


class Rhythm(Stored):
    """How the units of one stream followed each other in the export. Times are in seconds."""

    pace: float  # The median pause between units.
    quick_pace: float  # Their lower quartile.
    lot_size: float  # The mean number of a lot's units, or 0 where lots are not known.
    pace_in_lots: float
    may_be_a_sample: bool  # Whether the export held hardly any unit without a result.
    by_lot: bool  # Whether the last two are about whole lots, or about single units.
    changeover: float  # The usual pause before a new one.
    room: float  # The shortest pause in which one could be missing.

    @classmethod
    def fit(cls, runs: Runs, numbering: Numbering, may_be_a_sample: bool) -> Self | None:
        """From one stream. None if it has too few units to have a rhythm."""
        has_lots = bool((runs.lot != "").all())
        by_lot = has_lots and numbering is not Numbering.UNITS
        starts = runs.starts(by_lot)
        if len(starts) < 2:
            return None
        quick_pace, pace = np.quantile(runs.pauses[runs.pauses > 0], [0.25, 0.5])
        changeover = np.median(runs.pauses[starts])
        duration = np.median(runs.time[starts[1:] - 1] - runs.time[starts[:-1]])
        return cls(
            pace=pace,
            quick_pace=quick_pace,
            lot_size=runs.lot_size if has_lots else 0,
            pace_in_lots=runs.pace_in_lots,
            may_be_a_sample=may_be_a_sample,
            by_lot=by_lot,
            changeover=changeover,
            room=ROOM * (changeover + duration + changeover),
        )

    def sampling(self, later: Runs) -> Sampling:
        """How the export's units lay among all of them, as the stream's `later` units show."""
        pauses = later.pauses[later.pauses > 0]
        if not self.may_be_a_sample or not len(pauses):
            return Sampling()
        pace = float(np.median(pauses))
        finished = later.take((later.lot != later.lot[-1]) & (later.lot != ""))
        if not self.lot_size or not finished.pace_in_lots:
            is_faster = DENSER * pace <= self.quick_pace and len(pauses) >= LEAST_PAUSES
            return Sampling(self.pace / pace) if is_faster else Sampling()

        # Larger lots alone, or a faster tool alone, are real changes.
        if DENSER * pace > self.pace or finished.lot_size < DENSER * self.lot_size:
            return Sampling()
        spacing = max(self.pace_in_lots / finished.pace_in_lots, 1)
        if not self.pace_in_lots:
            spacing = finished.lot_size
        # The measured units are taken to lie evenly about the middle of their lot.
        return Sampling(spacing, (finished.lot_size - 1 - spacing * (self.lot_size - 1)) / 2)

    def unproven_pauses(self, runs: Runs, everywhere: Runs) -> np.ndarray:
        """The rows of one stream that follow a pause in which units may have run unseen."""
        starts = runs.starts(self.by_lot)
        long_enough = starts[runs.pauses[starts] >= self.room]
        return long_enough[runs.leaps(long_enough, everywhere)]

    def clock_without(self, pauses: np.ndarray, runs: Runs) -> np.ndarray:
        """The times of one stream, had the pauses before these rows been of the usual length."""
        extra = np.zeros(len(runs.time))
        extra[pauses] = np.maximum(runs.pauses[pauses] - self.changeover, 0)
        return runs.time - extra.cumsum()


def numbers_count_up(everywhere: Runs, rhythms: dict[str, Rhythm]) -> bool:
    """Whether an export's numbers ran so nearly in order that a missing one means something."""
    if not rhythms or np.isnan(everywhere.number).any():
        return False
    changes = backwards = leaps = unproven = 0
    for stream, rhythm in rhythms.items():
        runs = everywhere.of_stream(stream)
        starts = runs.starts(rhythm.by_lot)
        changes += len(starts)
        backwards += np.sum(runs.number[starts] <= runs.number[starts - 1])
        leaps += runs.leaps(starts, everywhere).sum()
        unproven += len(rhythm.unproven_pauses(runs, everywhere))
    return (
        backwards <= MOST_BACKWARDS * changes
        and leaps <= MOST_LEAPS * changes
        and unproven <= MOST_UNPROVEN * len(everywhere.time)
    )
