"""A chamber's memory: what the units that ran before a unit say about it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fabnb.study.features import Derived, EarlierInput, InputKind
from fabnb.study.history import streams
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

REACH = 32  # No input rests on a unit further back than this.
# From the nearest to the furthest unit back. The first suits a tool whose state creeps, and the
# others follow a change on its way through a process with a delay.
WINDOWS = ((1, REACH), (1, 2), (3, 5), (6, 8), (9, 12), (13, 17), (18, 24), (25, REACH))
PAUSES = (1, 4)  # The idle time is the time since this many units back.
RECALLED = 1000  # Units of a chamber that scoring reads from the log.
USUAL_READINGS = (0.005, 0.995)  # Quantiles. A reading far outside them is ignored,
WILD_WIDTHS = 2  # which is to say by this many times the distance between them.


@dataclass(frozen=True)
class _Runs:
    """What looking back needs to know of some units."""

    stream: np.ndarray
    lot: np.ndarray  # Empty where the lot is not known.
    time: np.ndarray
    readings: np.ndarray  # [unit, sensor]

    def take(self, rows: np.ndarray) -> _Runs:
        return _Runs(self.stream[rows], self.lot[rows], self.time[rows], self.readings[rows])

    @staticmethod
    def joined(parts: list[_Runs]) -> _Runs:
        return _Runs(
            stream=np.concatenate([part.stream for part in parts]),
            lot=np.concatenate([part.lot for part in parts]),
            time=np.concatenate([part.time for part in parts]),
            readings=np.concatenate([part.readings for part in parts]),
        )

    def in_order(self) -> _Runs:
        """By time. A unit that is known twice counts once, and ties always fall in one order."""
        table = pd.DataFrame(np.column_stack([self.time, self.readings]))
        return self.take(table.drop_duplicates().sort_values(list(table)).index.to_numpy())


class Earlier(Stored):
    """Inputs from the units with an earlier time in the same domain and chamber."""

    columns: dict[str, int]  # Each sensor's position in `Study.table`.
    windows: int  # How many of `WINDOWS` are used.
    limits: Array  # [low or high, sensor]. A wild reading must not mislead the units after it.
    # The units that came last in training, so that service carries on from them.
    places: Array = np.empty((0, 2), str)  # [unit, stream or lot]
    readings: Array = np.empty((0, 0))  # [unit, time and then each sensor]
    usual_pause: float = np.inf  # Seconds. A longer one after training may hide unscored units.

    @classmethod
    def fit(cls, study: Study, columns: list[int], windows: int) -> Self:
        low, high = pd.DataFrame(study.table[:, columns]).quantile(USUAL_READINGS).to_numpy()
        margin = np.where(high > low, WILD_WIDTHS * (high - low), np.inf)
        return cls(
            columns=dict(zip(study.columns["name"][columns], columns, strict=True)),
            windows=windows,
            limits=np.array([low - margin, high + margin]),
            readings=np.empty((0, 1 + len(columns))),
        )

    def remembering(self, study: Study) -> Self:
        """A copy that keeps the last units before the test, for its replay, and the last of all."""
        units = study.units.sort_values("time", kind="stable")
        last_rows = units.groupby([streams(units), units["split"] == "test"]).tail(REACH).index
        last = self._runs(study.take(last_rows))
        pauses = units["time"].groupby(streams(units)).diff()
        remembered = {
            "places": np.array([last.stream, last.lot], str).T,
            "readings": np.column_stack([last.time, last.readings]),
            "usual_pause": 2 * pauses.quantile(0.99),
        }
        return self.model_copy(update=remembered)

    @property
    def inputs(self) -> list[EarlierInput]:
        """What it adds to a study, in the order in which `_look_back` gives the values."""
        inputs = [EarlierInput(InputKind.IDLE_TIME, (count, count)) for count in PAUSES]
        inputs.append(EarlierInput(InputKind.PLACE_IN_LOT, (1, REACH)))
        inputs += [EarlierInput(InputKind.DEPARTURE, WINDOWS[0], name) for name in self.columns]
        for window in WINDOWS[1 : self.windows]:
            inputs += [EarlierInput(InputKind.EARLIER_LEVEL, window, name) for name in self.columns]
        return inputs

    def added_to(self, study: Study, *known: Study | None) -> Study:
        """The study with these inputs. They come from the `known` units, or else from its own.

        A unit that is not itself among the known ones gets NaN, since its past is not either.
        """
        sources = [part for part in known if part] or [study]
        all_past = _Runs.joined([self._remembered, *map(self._runs, sources)])
        has_run = ~np.isnan(all_past.time) & ~np.isnan(all_past.readings).all(axis=1)
        units = self._runs(study)

        inputs = self.inputs
        values = np.full((len(study), len(inputs)), np.nan, np.float32)
        for stream in set(units.stream):
            past = all_past.take(has_run & (all_past.stream == stream))
            rows = (units.stream == stream) & np.isin(units.time, past.time)
            if rows.any():
                values[rows] = self._look_back(units.take(rows), past.in_order())

        derived: dict[Derived, np.ndarray] = dict(zip(inputs, values.T, strict=True))
        return study.without_earlier_inputs().with_derived(derived)

    def follow_a_gap(self, batch: Study, logged: Study | None) -> np.ndarray:
        """The units that look back on the last of training, though others may have run since."""
        units = pd.concat([part.units for part in (batch, logged) if part])
        stream = streams(units)
        time = units["time"].to_numpy(float)
        remembered = self._remembered
        ends_of_training = pd.Series(remembered.time).groupby(remembered.stream).max()

        after_a_gap = np.zeros(len(units), bool)
        for name, end in ends_of_training.items():
            since = np.flatnonzero((stream == name) & (time >= end))
            if len(since) and time[since].min() - end > self.usual_pause:
                units_before = np.searchsorted(np.sort(time[since]), time[since])
                after_a_gap[since] = units_before < REACH
        return after_a_gap[: len(batch)]

    @property
    def _remembered(self) -> _Runs:
        stream, lot = self.places.T
        return _Runs(stream, lot, time=self.readings[:, 0], readings=self.readings[:, 1:])

    def _runs(self, study: Study) -> _Runs:
        readings = study.table[:, list(self.columns.values())]
        low, high = self.limits
        is_wild = (readings < low) | (readings > high)
        return _Runs(
            stream=streams(study.units).astype(str),
            lot=study.real_lots.astype(str),
            time=study.units["time"].to_numpy(float),
            readings=np.where(is_wild, np.nan, readings).astype(float),
        )

    def _look_back(self, units: _Runs, past: _Runs) -> np.ndarray:
        """`[unit, input]` for the units of one stream, from its `past` in order of time."""
        seen = np.searchsorted(past.time, units.time)  # How many ran before each unit.

        def back(values: np.ndarray, count: int) -> np.ndarray:
            """The value of the unit so many back. Where too few ran, the first stands in."""
            return values[np.maximum(seen - count, 0)]

        idle_times = [np.log1p((units.time - back(past.time, count)) / 60) for count in PAUSES]

        same_lot = [
            (back(past.lot, count) == units.lot) & (seen >= count) for count in range(1, REACH + 1)
        ]
        place_in_lot = np.where(units.lot == "", np.nan, np.sum(same_lot, axis=0))

        readings = pd.DataFrame(past.readings)
        levels = []
        for nearest, furthest in WINDOWS[: self.windows]:
            medians = readings.rolling(furthest - nearest + 1, min_periods=1).median()
            levels.append(back(medians.to_numpy(), nearest))
        departures = units.readings - levels[0]

        inputs = np.column_stack([*idle_times, place_in_lot, departures, *levels[1:]])
        return np.where(seen[:, None] > 0, inputs, np.nan)
