"""A chamber's memory: what the units that ran before a unit say about it."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from fabnb.study.history import streams
from fabnb.study.splits import STAND_IN_LOTS
from fabnb.study.stored import Array, Stored
from fabnb.study.study import DEPARTURE, EARLIER, Columns, Study

REACH = 32  # No input rests on a unit further back than this.
# From the nearest to the furthest unit back. The first suits a tool whose state creeps, and the
# others follow a change on its way through a process with a delay.
WINDOWS = ((1, REACH), (1, 2), (3, 5), (6, 8), (9, 12), (13, 17), (18, 24), (25, REACH))
RECALLED = 1000  # Units of a chamber that scoring reads from the log.
PAUSES = (1, 4)  # The time since this many units back.


class Earlier(Stored):
    """Inputs from the units with an earlier time in the same domain and chamber."""

    columns: dict[str, int]  # Each sensor's position in `Study.table`.
    windows: int  # How many of `WINDOWS` are used.
    limits: Array  # [low or high, sensor]. A wild reading must not mislead the units after it.
    # The units that came last in training, so that service carries on from them.
    places: Array = np.empty((0, 2), str)
    readings: Array = np.empty((0, 0))
    usual_pause: float = np.inf  # Seconds. A longer one after training may hide unscored units.

    @classmethod
    def fit(cls, study: Study, columns: list[int], windows: int) -> Self:
        low, high = pd.DataFrame(study.table[:, columns]).quantile([0.005, 0.995]).to_numpy()
        reach = np.where(high > low, 2 * (high - low), np.inf)
        return cls(
            columns=dict(zip(study.columns["name"][columns], columns, strict=True)),
            windows=windows,
            limits=np.array([low - reach, high + reach]),
            readings=np.empty((0, 1 + len(columns))),
        )

    def remember(self, study: Study) -> None:
        """Keep the last units before the test, for its replay, and the last of all."""
        units = study.units.sort_values("time", kind="stable")
        last = units.groupby([streams(units), units["split"] == "test"]).tail(REACH).index
        self.places, self.readings = self._described(study.take(last))
        self.usual_pause = 2 * units["time"].groupby(streams(units)).diff().quantile(0.99)

    def follow_a_gap(self, batch: Study, logged: Study | None) -> np.ndarray:
        """The units that look back on the last of training, though others may have run since."""
        units = pd.concat([part.units for part in (batch, logged) if part])
        stream, time = streams(units), units["time"].to_numpy(float)
        found = np.zeros(len(units), bool)
        for name, last in pd.Series(self.readings[:, 0]).groupby(self.places[:, 0]).max().items():
            since = np.flatnonzero((stream == name) & (time >= last))
            if len(since) and time[since].min() - last > self.usual_pause:
                found[since] = np.searchsorted(np.sort(time[since]), time[since]) < REACH
        return found[: len(batch)]

    def added_to(self, study: Study, *known: Study | None) -> Study:
        """With these inputs in `units`. They come from the `known` units, or else from its own."""
        added = pd.DataFrame(self._inputs(study, list(filter(None, known)) or [study]))
        return replace(study, units=pd.concat([study.units, added], axis=1))

    def _inputs(self, study: Study, known: list[Study]) -> Columns:
        """A unit that is not itself among the known ones gets NaN, since its past is not either."""
        parts = [(self.places, self.readings), *map(self._described, known)]
        places, readings = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
        own_places, own = self._described(study)
        names = [f"{EARLIER}log minutes since {count} back" for count in PAUSES]
        names += [f"{EARLIER}place in the lot", *map(DEPARTURE.format, self.columns)]
        for near, far in WINDOWS[1 : self.windows]:
            names += [f"{EARLIER}{name}, {near} to {far} back" for name in self.columns]
        found = np.full((len(study), len(names)), np.nan, np.float32)
        ran = ~np.isnan(readings[:, 0]) & ~np.isnan(readings[:, 1:]).all(axis=1)
        for stream in set(own_places[:, 0]):
            past = ran & (places[:, 0] == stream)
            rows = (own_places[:, 0] == stream) & np.isin(own[:, 0], readings[past, 0])
            if rows.any():
                lots = places[past, 1], own_places[rows, 1]
                found[rows] = self._look_back(readings[past], own[rows], *lots)
        return dict(zip(names, found.T, strict=True))

    def _described(self, study: Study) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's stream and lot, and its time followed by its readings."""
        lots = ["" if lot.startswith(STAND_IN_LOTS) else lot for lot in study.units["lot"].tolist()]
        values, (low, high) = study.table[:, list(self.columns.values())], self.limits
        values = np.where((values < low) | (values > high), np.nan, values)
        places = np.array([streams(study.units), lots], str).T
        return places, np.column_stack([study.units["time"], values])

    def _look_back(
        self, past: np.ndarray, own: np.ndarray, past_lots: np.ndarray, lots: np.ndarray
    ) -> np.ndarray:
        # A unit that is known twice counts once, and ties in time fall in one order always.
        order = pd.DataFrame(past).drop_duplicates().sort_values([*range(past.shape[1])]).index
        time, values = past[order, 0], pd.DataFrame(past[order, 1:])
        seen = np.searchsorted(time, own[:, 0])

        def back(array: np.ndarray, count: int) -> np.ndarray:
            """Where too few units ran, the first stands in."""
            return array[np.maximum(seen - count, 0)]

        pauses = [np.log1p((own[:, 0] - back(time, count)) / 60) for count in PAUSES]
        mates = [(back(past_lots[order], k) == lots) & (seen >= k) for k in range(1, REACH + 1)]
        levels = [
            back(values.rolling(far - near + 1, min_periods=1).median().to_numpy(), near)
            for near, far in WINDOWS[: self.windows]
        ]
        place = np.where(lots == "", np.nan, np.sum(mates, axis=0))
        found = np.column_stack([*pauses, place, own[:, 1:] - levels[0], *levels[1:]])
        return np.where(seen[:, None] > 0, found, np.nan)
