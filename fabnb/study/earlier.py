"""A chamber's memory: what the units that ran before a unit say about it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from fabnb.study.features import Derived, EarlierInput, InputKind
from fabnb.study.history import streams
from fabnb.study.rhythm import Numbering, Rhythm, Runs, Sampling, numbers_count_up, numbers_in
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
RHYTHM_UNITS = 3000  # The newest before the test, from which the export's rhythm is taken.
ALL_MEASURED = 0.9  # An export with results for this share of its units may leave others out.


@dataclass(frozen=True)
class Gaps:
    """What follows for some units if others ran, unseen, in the pauses before them."""

    if_busy: Study  # With the idle times that they would then have.
    may_not_have_waited: np.ndarray  # Whether those differ.
    lack_readings: np.ndarray  # Whether the readings of the units before them are likely wrong.


class Earlier(Stored):
    """Inputs from the units with an earlier time in the same domain and chamber."""

    columns: dict[str, int]  # Each sensor's position in `Study.table`.
    windows: int  # How many of `WINDOWS` are used.
    limits: Array  # [low or high, sensor]. A wild reading must not mislead the units after it.
    # The units that came last in training, so that service carries on from them.
    places: Array = np.empty((0, 2), str)  # [unit, stream or lot]
    readings: Array = np.empty((0, 0))  # [unit, time and then each sensor]
    usual_pause: float = np.inf  # Seconds. A longer one after training may hide unscored units.
    numbers: Array = np.empty(0)  # [unit]: as `numbering` reads them.
    numbering: Numbering = Numbering.NONE
    rhythms: dict[str, Rhythm] = {}  # By stream. Without one, its units are taken as they come.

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
        before_test = units.index[units["split"] != "test"]
        numbering, rhythms = self._rhythms_of(study.take(before_test[-RHYTHM_UNITS:]))
        last = self._runs(study.take(last_rows), numbering)
        pauses = units["time"].groupby(streams(units)).diff()
        remembered = {
            "places": np.array([last.stream, last.lot], str).T,
            "readings": np.column_stack([last.time, last.readings]),
            "usual_pause": 2 * pauses.quantile(0.99),
            "numbers": last.number,
            "numbering": numbering,
            "rhythms": rhythms,
        }
        return self.model_copy(update=remembered)

    def _rhythms_of(self, study: Study) -> tuple[Numbering, dict[str, Rhythm]]:
        """The finest numbering that counts up, and each stream's rhythm."""
        may_be_a_sample = study.has_result.mean() >= ALL_MEASURED
        for numbering in Numbering:
            runs = self._runs(study, numbering)
            runs = runs.take(~np.isnan(runs.time))
            fitted = {
                stream: Rhythm.fit(runs.of_stream(stream), numbering, may_be_a_sample)
                for stream in np.unique(runs.stream).tolist()
            }
            rhythms = {stream: rhythm for stream, rhythm in fitted.items() if rhythm}
            if numbers_count_up(runs, rhythms):
                break
        return numbering, rhythms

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
        everywhere = self._all_that_ran([part for part in known if part] or [study])
        units = self._runs(study)

        inputs = self.inputs
        values = np.full((len(study), len(inputs)), np.nan, np.float32)
        for stream in set(units.stream):
            past, sampling = self._evenly_dense(everywhere.of_stream(stream), stream)
            rows = (units.stream == stream) & np.isin(units.time, past.time)
            if rows.any():
                values[rows] = self._look_back(units.take(rows), past, sampling)

        derived: dict[Derived, np.ndarray] = dict(zip(inputs, values.T, strict=True))
        return study.without_earlier_inputs().with_derived(derived)

    def gaps_before(self, study: Study, *known: Study | None) -> Gaps:
        """For units that have their inputs from the `known` ones.

        A late or lost lot leaves the same pause as an idle tool. Only numbers that follow on from
        each other prove that nothing ran in it.
        """
        everywhere = self._all_that_ran([part for part in known if part], self.numbering)
        units = self._runs(study)
        idle_times = np.column_stack(list(study.idle_times.values()))
        may_not_have_waited = np.zeros(len(study), bool)
        lack_readings = np.zeros(len(study), bool)
        for stream in set(units.stream) & set(self.rhythms):
            past, sampling = self._evenly_dense(everywhere.of_stream(stream), stream)
            rows = (units.stream == stream) & np.isin(units.time, past.time)
            seen = np.searchsorted(past.time, units.time[rows])
            gaps = self.rhythms[stream].unproven_pauses(past, everywhere)
            busy_clock = self.rhythms[stream].clock_without(gaps, past)

            idle_times[rows] = _idle_times(busy_clock, seen, sampling.stride)
            may_not_have_waited[rows] = _follow(gaps, seen, max(PAUSES) * sampling.stride)
            lack_readings[rows] = _follow(self._losses(gaps, past), seen, REACH * sampling.stride)

        return Gaps(
            if_busy=study.with_derived(dict(zip(study.idle_times, idle_times.T, strict=True))),
            may_not_have_waited=may_not_have_waited,
            lack_readings=lack_readings,
        )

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
            if len(since) and time[since].min() - end > self._long_gap(name):
                units_before = np.searchsorted(np.sort(time[since]), time[since])
                after_a_gap[since] = units_before < REACH
        return after_a_gap[: len(batch)]

    def _long_gap(self, stream: str) -> float:
        """The seconds after training in which enough units could run to mislead the next ones."""
        if self.windows > 1 or stream not in self.rhythms:
            return self.usual_pause
        return max(self.usual_pause, self.rhythms[stream].pace * REACH / 2)  # Half of the median's.

    @property
    def _remembered(self) -> Runs:
        stream, lot = self.places.T
        numbers = self.numbers if len(self.numbers) else np.full(len(stream), np.nan)
        return Runs(stream, lot, numbers, time=self.readings[:, 0], readings=self.readings[:, 1:])

    def _runs(self, study: Study, numbering: Numbering = Numbering.NONE) -> Runs:
        readings = study.table[:, list(self.columns.values())]
        low, high = self.limits
        is_wild = (readings < low) | (readings > high)
        lots = study.real_lots.astype(str)
        names = {Numbering.UNITS: study.units["unit"].to_numpy(), Numbering.LOTS: lots}
        return Runs(
            stream=streams(study.units).astype(str),
            lot=lots,
            number=numbers_in(names[numbering])
            if numbering in names
            else np.full(len(lots), np.nan),
            time=study.units["time"].to_numpy(float),
            readings=np.where(is_wild, np.nan, readings).astype(float),
        )

    def _all_that_ran(self, known: list[Study], numbering: Numbering = Numbering.NONE) -> Runs:
        runs = Runs.joined([self._remembered, *(self._runs(part, numbering) for part in known)])
        return runs.take(~np.isnan(runs.time) & ~np.isnan(runs.readings).all(axis=1))

    def _evenly_dense(self, past: Runs, stream: str) -> tuple[Runs, Sampling]:
        """A stream's past, and which of its units the export would have held.

        The export's own units are repeated to match the later ones.
        """
        if stream not in self.rhythms:
            return past, Sampling()
        remembered = self._remembered
        is_later = past.time > remembered.time[remembered.stream == stream].max(initial=-np.inf)
        sampling = self.rhythms[stream].sampling(past.take(is_later))
        copies = np.where(is_later, 1, sampling.stride)
        return past.take(np.repeat(np.arange(len(copies)), copies)), sampling

    def _losses(self, gaps: np.ndarray, past: Runs) -> np.ndarray:
        """Those of the unproven pauses that most likely hide readings which the model needs."""
        if self.windows == 1:  # It has only a long median, which a few units hardly move.
            return gaps[:0]
        if self.numbering is Numbering.NONE:
            return gaps[past.pauses[gaps] > self.usual_pause]
        return gaps

    def _look_back(self, units: Runs, past: Runs, sampling: Sampling) -> np.ndarray:
        """`[unit, input]` for the units of one stream, from its `past` in order of time.

        Each input means what it did in the export: if that held one in five, one back is five.
        """
        seen = np.searchsorted(past.time, units.time)  # How many ran before each unit.
        stride = sampling.stride

        places = _places_in_lot(units.lot, past.lot, seen, REACH * stride)
        place_in_lot = (places - sampling.first_place) / sampling.spacing

        readings = pd.DataFrame(past.readings)
        levels = []
        for nearest, furthest in WINDOWS[: self.windows]:
            medians = readings.rolling((furthest - nearest + 1) * stride, min_periods=1).median()
            levels.append(_back(medians.to_numpy(), seen, (nearest - 1) * stride + 1))
        departures = units.readings - levels[0]

        idle_times = _idle_times(past.time, seen, stride)
        inputs = np.column_stack([idle_times, place_in_lot, departures, *levels[1:]])
        return np.where(seen[:, None] > 0, inputs, np.nan)


def _back(values: np.ndarray, seen: np.ndarray, count: int) -> np.ndarray:
    """The value of the unit so many back. Where too few ran, the first stands in."""
    return values[np.maximum(seen - count, 0)]


def _places_in_lot(
    lots: np.ndarray, past_lots: np.ndarray, seen: np.ndarray, reach: int
) -> np.ndarray:
    """How many of the units within reach before each were of its lot; NaN if it has none."""
    past_codes, names = pd.factorize(past_lots)
    codes = pd.Index(names).get_indexer(lots)
    same_lot = [
        (_back(past_codes, seen, count) == codes) & (seen >= count) for count in range(1, reach + 1)
    ]
    return np.where(lots == "", np.nan, np.sum(same_lot, axis=0))


def _idle_times(clock: np.ndarray, seen: np.ndarray, stride: int) -> np.ndarray:
    """`[unit, pause]`. Half a stride short, a unit is like the export's unit nearest to it."""
    seconds = [clock[seen] - _back(clock, seen, count * stride - stride // 2) for count in PAUSES]
    return np.log1p(np.column_stack(seconds) / 60)


def _follow(starts: np.ndarray, seen: np.ndarray, reach: int) -> np.ndarray:
    """Whether each unit is among the first `reach` from one of these rows on."""
    return np.searchsorted(starts, seen, "right") > np.searchsorted(starts, seen - reach, "right")
