"""A line with the ordinary untidiness of a fab, to test promises on.

Two tools run lots side by side, and each passes its wafers to its two chambers in turn. Every
effect is a plain round number, chosen before any model was run on it.
"""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter
from scipy.stats import norm

type Kind = Literal[
    "fast_wander",
    "slow_wander",
    "noisy_chamber",
    "named_recipes",
    "numbered_recipes",
    "cards",
    "place_in_lot",
    "warm_up",
    "measured_only",
    "late_lots",
    "stop_and_shift",
    "blank_result",
    "typo",
    "long_tail",
]
UNTIDY_KINDS: tuple[Kind, ...] = get_args(Kind.__value__)

START = pd.Timestamp("2026-01-01")
DAY = 1440  # Times are in minutes.
LOT_SIZE = 12
LOTS_PER_DAY = 4  # On each tool.
CHAMBERS = np.array([["A", "B"], ["C", "D"]])  # By tool.
SENSORS = {"Temp": 0.8, "Pressure": 0.5, "Flow": 0.0, "Power": 0.0}  # Each with its effect.
NOISE = 0.4
FAILURE_RATE = 0.06
MEMORIES: dict[Kind, int] = {"fast_wander": 180, "slow_wander": 14 * DAY}
RECIPE_LEVELS = np.array([0.0, 1.5, -1.0])
RECIPE_MIX = np.array([[0.2, 0.7, 0.1], [0.5, 0.1, 0.4]])  # By tool.
LOTS_PER_CARD = 10
MEASURED_SLOTS = [0, 3, 6, 9]
STOP_SHARE = 0.15  # Of lots, which find their tool idle.
STOP_DAYS = 3
SHIFT = 1.5
WARM_UP = 2.5
# What becomes of a lot's log, with its chance when lots come late.
FATES = {"on time": 0.7, "swapped": 0.1, "late": 0.1, "never": 0.1}


@dataclass(frozen=True)
class UntidyLine:
    """A simulated line: what to train on, what is then sent for scoring, and the truth.

    Attributes
    ----------
    export : pandas.DataFrame
        The export to train on, with its results.
    roles : dict
        The arguments of `fabnb.analyse` that describe the export, with its one target.
    target : str
        The column of results: ``CD``, ``Particles`` or ``Result``.
    days : list of list of pandas.DataFrame
        For each day of service, the batches in the order in which they are sent, without results.
    truth : pandas.DataFrame
        Every wafer, indexed by its id: its columns and true result, its ``slot`` from 0, whether
        it ``failed``, its true chance of failing as ``ideal``, whether it ran ``in_service``,
        whether the line had ``shifted``, and how its lot's log is ``sent``: on time, swapped,
        late or never.

    Methods
    -------
    results

    Examples
    --------
    >>> line = fabnb.simulate.untidy("late_lots", seed=0)
    >>> sorted(set(line.truth["sent"]))
    ['late', 'never', 'on time', 'swapped']
    """

    export: pd.DataFrame
    roles: dict[str, Any]
    target: str
    days: list[list[pd.DataFrame]]
    truth: pd.DataFrame

    def results(self, wafers: pd.Series | list[str]) -> pd.DataFrame:
        """What metrology reports for these wafers, ready for a model's ``record``.

        Parameters
        ----------
        wafers : pandas.Series or list of str
            The ids of the wafers that were measured.

        Returns
        -------
        pandas.DataFrame
            The columns ``Wafer`` and `target`.

        Examples
        --------
        >>> line = fabnb.simulate.untidy(seed=0)
        >>> line.results(line.days[0][0]["Wafer"]).shape
        (96, 2)
        """
        return self.truth.loc[list(wafers), [self.target]].reset_index()


def untidy(
    *kinds: Kind,
    seed: int = 0,
    signal: float = 1.0,
    pass_fail: bool = False,
    training_days: int = 20,
    service_days: int = 10,
) -> UntidyLine:
    """Simulate a line with any mixture of the things that make real lines untidy.

    Use it to see whether a claim survives what is ordinary in a fab. Two tools, each with two
    chambers, run 96 wafers a day in lots of 12. ``Temp`` and ``Pressure`` drive the result with a
    standard deviation of 0.94, noise adds 0.4, and about 6% fail. It takes some milliseconds.

    Parameters
    ----------
    *kinds : str
        Any of `UNTIDY_KINDS`. With none, the line is tidy.

        - ``"fast_wander"``, ``"slow_wander"``: the level wanders with a standard deviation of 1,
          and a memory of three hours or of two weeks.
        - ``"noisy_chamber"``: chamber D has always been three times as noisy.
        - ``"named_recipes"``, ``"numbered_recipes"``: three recipes differ in level and are mixed
          unevenly over the tools. They are named in ``Recipe``, or numbered in ``PPID``.
        - ``"cards"``: each tool's ``Card`` is changed every ten lots, and does nothing.
        - ``"place_in_lot"``: the result creeps up by 0.2 with each wafer of a lot.
        - ``"warm_up"``: each chamber's first wafer after an idle spell runs 2.5 high.
        - ``"measured_only"``: the export has four wafers of each lot, and service has all.
        - ``"late_lots"``: in service, a tenth of the lots are sent after the rest of their day,
          a tenth a day late, and a tenth never.
        - ``"stop_and_shift"``: a third of the way through service, the line stops for three days
          and comes back 1.5 higher.
        - ``"blank_result"``, ``"typo"``: times are exactly regular, and one result in the export
          is blank, or ten times too large.
        - ``"long_tail"``: the result is a log-normal count, ``Particles``.
    seed : int, default 0
        The same seed gives the same line, and the same sensors and noise whatever the kinds.
    signal : float, default 1.0
        Multiplies the sensors' effect. At 0 they say nothing.
    pass_fail : bool, default False
        Report only Pass or Fail, in ``Result``. A wafer then fails by being too high.
    training_days : int, default 20
        The days of work in the export.
    service_days : int, default 10
        The days of work after it.

    Returns
    -------
    UntidyLine
        The export, the deliveries of each later day, and the truth.

    Examples
    --------
    >>> line = fabnb.simulate.untidy("measured_only", "noisy_chamber", seed=0)
    >>> len(line.export), len(line.days), len(line.days[0][0])
    (640, 10, 96)
    >>> len(fabnb.analyse(line.export, **line.roles).study)
    640
    """
    unknown = [kind for kind in kinds if kind not in UNTIDY_KINDS]
    if unknown:
        raise ValueError(f"There is no kind {unknown[0]!r}. Choose from {', '.join(UNTIDY_KINDS)}.")

    runs = _schedule(kinds, seed, training_days, service_days)
    logged = _logged(runs, kinds, seed)
    level = _level(runs, kinds, seed) + signal * (logged[list(SENSORS)] @ pd.Series(SENSORS))
    outcome, target, meaning = _outcome(runs, level.to_numpy(), kinds, seed, pass_fail)
    wafers = logged.join(outcome[[target]])

    hidden = runs[["slot", "in_service", "shifted", "sent"]].join(outcome[["failed", "ideal"]])
    roles = {"id": "Wafer", "time": "Time", "lot": "Lot", "chamber": "Chamber", "delay_hours": 1}
    return UntidyLine(
        export=_export(wafers, runs, target, kinds, seed),
        roles=roles | {"targets": {target: meaning}},
        target=target,
        days=_deliveries(logged, runs),
        truth=wafers.join(hidden).set_index("Wafer"),
    )


def _generator(seed: int, purpose: str) -> Generator:
    """Each purpose has its own draws, so that one kind does not disturb another."""
    return np.random.default_rng([seed, *purpose.encode()])


def _schedule(
    kinds: tuple[Kind, ...], seed: int, training_days: int, service_days: int
) -> pd.DataFrame:
    """When and where each wafer runs, and what becomes of its log, in order of time."""
    rng = _generator(seed, "schedule")
    lots = len(CHAMBERS) * LOTS_PER_DAY * (training_days + service_days)
    lot, slot = np.divmod(np.arange(lots * LOT_SIZE), LOT_SIZE)
    turn, tool = np.divmod(lot, len(CHAMBERS))
    day = turn // LOTS_PER_DAY

    minute, was_idle = _minutes(turn, lot, slot, kinds, rng)
    shifted = ("stop_and_shift" in kinds) & (day >= training_days + service_days // 3)
    fate = rng.choice(list(FATES), lots, p=list(FATES.values()))[lot]
    runs = {
        "minute": minute + STOP_DAYS * DAY * shifted,
        "day": day,
        "lot": lot,
        "turn": turn,
        "slot": slot,
        "tool": tool,
        "chamber": CHAMBERS[tool, slot % 2],
        "recipe": _recipes(lots, rng)[lot],
        "is_cold": was_idle & (slot < 2),
        "in_service": day >= training_days,
        "shifted": shifted,
        "sent": np.where((day >= training_days) & ("late_lots" in kinds), fate, "on time"),
    }
    return pd.DataFrame(runs).sort_values("minute", kind="stable", ignore_index=True)


def _minutes(
    turn: np.ndarray, lot: np.ndarray, slot: np.ndarray, kinds: tuple[Kind, ...], rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """When each wafer runs, and whether its lot found the tool idle.

    A lot fills its six hours, unless its tool stands idle first and it is then run faster.
    """
    lots = lot.max() + 1
    is_regular = "blank_result" in kinds or "typo" in kinds
    was_idle = (rng.random(lots) < STOP_SHARE) & (not is_regular)
    wait = np.where(was_idle, rng.uniform(90, 180, lots), rng.uniform(0, 10, lots))[lot]
    if is_regular:
        wait = np.zeros(len(lot))
    period = DAY / LOTS_PER_DAY
    return turn * period + wait + slot * (period - wait) / LOT_SIZE, was_idle[lot]


def _recipes(lots: int, rng: Generator) -> np.ndarray:
    thresholds = RECIPE_MIX.cumsum(axis=1)[np.arange(lots) % len(CHAMBERS), :-1]
    return (rng.random((lots, 1)) > thresholds).sum(axis=1)


def _logged(runs: pd.DataFrame, kinds: tuple[Kind, ...], seed: int) -> pd.DataFrame:
    """The columns that the tools log."""
    number = (runs["lot"] * LOT_SIZE + runs["slot"]).to_numpy()
    tool = runs["tool"].map("T{}".format)
    columns = {
        "Wafer": [f"W{each:06}" for each in number],
        "Lot": runs["lot"].map("L{:05}".format),
        "Time": START + pd.to_timedelta((60 * runs["minute"]).round(), "s"),
        "Tool": tool,
        "Chamber": runs["chamber"],
    }
    if "named_recipes" in kinds:
        columns["Recipe"] = np.array(["Gate", "Contact", "Via"])[runs["recipe"]]
    if "numbered_recipes" in kinds:
        columns["PPID"] = np.array([101, 205, 310])[runs["recipe"]]
    if "cards" in kinds:
        columns["Card"] = tool + (runs["turn"] // LOTS_PER_CARD).map("-{:02}".format)
    readings = _generator(seed, "sensors").normal(size=(len(runs), len(SENSORS))).round(3)
    return pd.DataFrame(columns | dict(zip(SENSORS, readings[number].T, strict=True)))


def _level(runs: pd.DataFrame, kinds: tuple[Kind, ...], seed: int) -> np.ndarray:
    """What moves each wafer's result, apart from its sensors and noise."""
    level = SHIFT * runs["shifted"].to_numpy(float)
    minute = runs["minute"].to_numpy(int)
    for kind, memory in MEMORIES.items():
        if kind in kinds:
            level += _wander(minute.max() + 1, memory, _generator(seed, kind))[minute]
    if {"named_recipes", "numbered_recipes"} & set(kinds):
        level += RECIPE_LEVELS[runs["recipe"]]
    if "place_in_lot" in kinds:
        level += 0.2 * (runs["slot"].to_numpy() - (LOT_SIZE - 1) / 2)
    if "warm_up" in kinds:
        level += WARM_UP * runs["is_cold"].to_numpy()
    return level


def _wander(minutes: int, memory: int, rng: Generator) -> np.ndarray:
    """A level for each minute, with a standard deviation of 1."""
    kept = np.exp(-1 / memory)
    steps = rng.normal(size=minutes)
    steps[1:] *= np.sqrt(1 - kept**2)
    return lfilter([1], [1, -kept], steps)


def _outcome(
    runs: pd.DataFrame, level: np.ndarray, kinds: tuple[Kind, ...], seed: int, pass_fail: bool
) -> tuple[pd.DataFrame, str, dict[str, Any]]:
    """Each wafer's result with ``failed`` and ``ideal``; and the target's name and settings."""
    is_noisy = ("noisy_chamber" in kinds) & (runs["chamber"] == "D")
    spread = NOISE * np.where(is_noisy, 3, 1)
    noise = _generator(seed, "noise").normal(size=len(runs))
    value = level + spread * noise[runs["lot"] * LOT_SIZE + runs["slot"]]

    in_training = value[~runs["in_service"]]
    lower = -np.inf
    meaning: dict[str, Any]
    if pass_fail:
        upper = np.quantile(in_training, 1 - FAILURE_RATE)
        target = "Result"
        results = np.where(value > upper, "Fail", "Pass")
        meaning = {"fail": "Fail"}
    elif "long_tail" in kinds:
        most = int(10 * np.exp(np.quantile(in_training, 1 - FAILURE_RATE)))
        upper = np.log((most + 1) / 10)
        target = "Particles"
        results = np.floor(10 * np.exp(value))
        meaning = {"upper": most}
    else:
        lower, upper = np.quantile(in_training, [FAILURE_RATE / 2, 1 - FAILURE_RATE / 2]).round(1)
        target = "CD"
        results = 100 + value
        meaning = {"lower": float(100 + lower), "upper": float(100 + upper)}

    outcome = {
        target: results,
        "failed": (value < lower) | (value > upper),
        "ideal": norm.cdf(lower, level, spread) + norm.sf(upper, level, spread),
    }
    return pd.DataFrame(outcome), target, meaning


def _export(
    wafers: pd.DataFrame, runs: pd.DataFrame, target: str, kinds: tuple[Kind, ...], seed: int
) -> pd.DataFrame:
    is_exported = ~runs["in_service"]
    if "measured_only" in kinds:
        is_exported &= runs["slot"].isin(MEASURED_SLOTS)
    export = wafers[is_exported].reset_index(drop=True)

    # The slips fall in the first half, which models are fitted on.
    blank, typo = _generator(seed, "slips").choice(len(export) // 2, 2, replace=False)
    if "blank_result" in kinds:
        export.loc[blank, target] = np.nan
    if "typo" in kinds and pd.api.types.is_numeric_dtype(export[target]):
        export.loc[typo, target] *= 10
    return export


def _deliveries(logged: pd.DataFrame, runs: pd.DataFrame) -> list[list[pd.DataFrame]]:
    """Each day's lots that are on time, and then its swapped lots with yesterday's late ones."""
    day_sent = runs["day"] + (runs["sent"] == "late")
    is_sent = runs["in_service"] & (runs["sent"] != "never")
    is_behind = runs["sent"] != "on time"
    return [
        [batch.reset_index(drop=True) for _, batch in day.groupby(is_behind)]
        for _, day in logged[is_sent].groupby(day_sent)
    ]
