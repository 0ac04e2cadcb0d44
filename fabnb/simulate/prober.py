"""Wafer prober logs, one record per wafer, with probe mark damage as the outcome.

No logged column depends on a setting, so a record with changed settings is still a possible
record, and `damage_risk` gives its true risk. `HIDDEN` names the columns that no prober logs.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

__all__ = ["HIDDEN", "damage_risk", "later_wafers", "simulate"]

type Temperature = Literal["room", "hot"]

MECHANISMS = [  # Each with what it does, and the column that shows it.
    ("Overdrive window", "Too little slips, too much cracks the pad.", "Probing Overdrive"),
    ("Needle wear", "Tips shorten with use until the card is rebuilt.", "Needle Tip Min"),
    ("Cleaning cycles", "Debris builds up until the next cleaning.", "Probe Card Clean Cnt"),
    ("Weak cleaning", "A light cleaning stroke leaves debris behind.", "Cleaning Overdrive"),
    ("Thermal drift", "A card grows as it warms, most when hot.", "Alignment End Position"),
    ("Place in the lot", "The card starts each lot cold.", "Count by Lot"),
    ("Probe cards", "PC-04 is out of plane and adds travel.", "Probe Card"),
    ("Lots", "Wafers of a lot share their settings and pad height.", "Overdrive Value"),
    ("Wafer edge", "The chuck bows, most when hot, so damage favours the edge.", "Die X, Die Y"),
    ("Test sites", "On PC-04, the needles of test site 3 touch first.", "Test Site"),
    (
        "Gaps",
        "About 2% of four readings are lost, at random.",
        "Chuck Temperature and three others",
    ),
]
START = pd.Timestamp("2025-01-06")
LOT_SIZE = 25
CARD_LIFE_WAFERS = 7 * LOT_SIZE
TOUCHDOWNS_PER_WAFER = 400
CARD_PLANARITY_UM = {"PC-01": -1.0, "PC-02": 0.0, "PC-03": 1.0, "PC-04": 4.0}
BAD_CARD = "PC-04"
BAD_TEST_SITE = 3  # On the bad card only.
BEST_OVERDRIVE_UM = 65.0
BEST_LOG_ODDS = -5.1  # Of damage at the best overdrive, with new and clean needles.
COLUMNS_WITH_GAPS = ["Chuck Temperature", "Cleaning Unit Height", "Needle Tip Max", "pb_height"]
GAP_SHARE = 0.02
HIDDEN = ["travel_error", "wear", "ideal"]


@dataclass(frozen=True)
class Conditions:
    """What differs between probing at room temperature and probing hot."""

    wafers: int
    chuck_celsius: int
    card_growth_um: float  # From cold to warm.
    half_window_um: float  # Of the overdrive. Hot pads are softer, which narrows it.
    chuck_bow: float  # The extra strain on a die at the edge.


CONDITIONS: dict[Temperature, Conditions] = {
    "room": Conditions(3452, 25, card_growth_um=1.5, half_window_um=8.3, chuck_bow=1.2),
    "hot": Conditions(3261, 125, card_growth_um=9, half_window_um=8.0, chuck_bow=2.0),
}


class Wafers:
    """Wafers in their lots, with random draws for them. The order of the draws fixes the data."""

    def __init__(self, count: int, rng: Generator) -> None:
        self.count = count
        self.rng = rng
        self.lot, self.slot = np.divmod(np.arange(count), LOT_SIZE)
        self.lot_count = self.lot[-1] + 1

    def noise(self, by_wafer: float, by_lot: float = 0.0) -> np.ndarray:
        """Normal noise, with the standard deviations of a wafer's own part and of its lot's."""
        wafer_part = self.rng.normal(0, by_wafer, self.count)
        lot_part = self.rng.normal(0, by_lot, self.lot_count)
        return wafer_part + lot_part[self.lot]

    def choose_by_lot(self, choices: list) -> np.ndarray:
        return self.rng.choice(choices, self.lot_count)[self.lot]


@dataclass(frozen=True)
class Cards:
    """The probe card as each wafer met it."""

    name: pd.Series
    planarity_um: np.ndarray
    age: np.ndarray  # In wafers since it was rebuilt.
    wear: np.ndarray  # From 0 when new to about 1.
    shortest_tip: np.ndarray
    longest_tip: np.ndarray


def simulate(temperature: Temperature, seed: int, scale: float = 1.0) -> pd.DataFrame:
    """A prober's log, with its hidden state.

    Use it to check an analysis against the truth, or to try changed settings with `damage_risk`.

    Parameters
    ----------
    temperature : {"room", "hot"}
        Whether the chuck is at 25 °C or at 125 °C.
    seed : int
        The same seed gives the same log.
    scale : float, default 1.0
        Multiplies the number of wafers, which is a little over 3,000.

    Returns
    -------
    pandas.DataFrame
        A row for each wafer in time order, with its result under ``Damage``. Of the `HIDDEN`
        columns, ``ideal`` is the true chance of damage.

    Examples
    --------
    >>> log = fabnb.simulate.prober.simulate("room", seed=0)
    >>> print(f"{len(log)} wafers, {log['ideal'].mean():.0%} at risk")
    3452 wafers, 11% at risk
    """
    conditions = CONDITIONS[temperature]
    rng = np.random.default_rng([seed, conditions.chuck_celsius])
    wafers = Wafers(max(round(conditions.wafers * scale), LOT_SIZE), rng)
    log = _log(wafers, _cards(wafers), conditions)
    log["ideal"] = damage_risk(log, temperature)
    log["Damage"] = _results(rng.random(len(log)) < log["ideal"])
    is_lost = rng.random((len(log), len(COLUMNS_WITH_GAPS))) < GAP_SHARE
    log[COLUMNS_WITH_GAPS] = log[COLUMNS_WITH_GAPS].mask(is_lost)
    return log


def damage_risk(frame: pd.DataFrame, temperature: Temperature) -> np.ndarray:
    """The true chance of damage, under the settings that the rows now hold.

    Parameters
    ----------
    frame : pandas.DataFrame
        Rows of `simulate`, whose settings may have been changed.
    temperature : {"room", "hot"}
        The one that the rows were simulated at.

    Returns
    -------
    numpy.ndarray
        A chance for each row.

    Examples
    --------
    >>> prober = fabnb.simulate.prober
    >>> too_deep = prober.simulate("room", seed=0).assign(**{"Probing Overdrive": 85})
    >>> bool(prober.damage_risk(too_deep, "room").mean() > 0.5)
    True
    """
    miss = frame["Probing Overdrive"] + frame["travel_error"] - BEST_OVERDRIVE_UM
    # Too deep is worse than too shallow.
    half_window = CONDITIONS[temperature].half_window_um * np.where(miss > 0, 1.0, 1.25)
    from_overdrive = np.minimum((miss / half_window) ** 2, 7)
    from_wear = 5 * np.maximum(frame["wear"] - 0.6, 0)
    left_by_cleaning = 1 + 2 * expit((42 - frame["Cleaning Overdrive"]) / 4)
    from_debris = left_by_cleaning * frame["Probe Card Clean Cnt"] / 4000
    return np.asarray(expit(BEST_LOG_ODDS + from_overdrive + from_wear + from_debris))


def later_wafers(
    temperature: Temperature,
    seed: int,
    start: pd.Timestamp,
    count: int,
    fault_from: int = 0,
    fault_um: float = 0.0,
) -> pd.DataFrame:
    """Further wafers of the same prober, as it would export them, with a fault if you want one.

    Use them to try a saved model in service. The fault raises the chuck, which no sensor logs.

    Parameters
    ----------
    temperature : {"room", "hot"}
        As for `simulate`.
    seed : int
        The seed of the wafers that the model was trained on. These are other wafers.
    start : pandas.Timestamp
        When the first one is probed.
    count : int
        How many wafers, up to the 3,000 or so of a whole log.
    fault_from : int, default 0
        The position of the first wafer that meets the fault.
    fault_um : float, default 0.0
        How far the chuck then sits too high, in µm.

    Returns
    -------
    pandas.DataFrame
        The log with its ``Damage``, and without the `HIDDEN` columns.

    Examples
    --------
    >>> start = pd.Timestamp("2026-01-01")
    >>> line = fabnb.simulate.prober.later_wafers("room", 0, start, 600, 300, fault_um=12)
    >>> damaged = line["Damage"] == "Damaged"
    >>> bool(damaged[300:].mean() > 2 * damaged[:300].mean())
    True
    """
    log = simulate(temperature, seed + 1)[:count]
    log["Time"] += start - log["Time"].min()
    log[["Record", "Lot"]] = "later " + log[["Record", "Lot"]]
    log["travel_error"] += np.where(log.index >= fault_from, fault_um, 0)
    chance = np.random.default_rng(seed).random(len(log))
    log["Damage"] = _results(chance < damage_risk(log, temperature))
    return log.drop(columns=HIDDEN)


def inspect(log: pd.DataFrame, temperature: Temperature, seed: int) -> pd.DataFrame:
    """The inspected dies of each wafer in `log`. A damaged wafer has at least one damaged die."""
    conditions = CONDITIONS[temperature]
    rng = np.random.default_rng([seed, conditions.chuck_celsius, 1])
    dies = _inspected_dies()
    squared_radius = (dies["Die X"] ** 2 + dies["Die Y"] ** 2).to_numpy()
    bow = conditions.chuck_bow * squared_radius / squared_radius.max()
    touches_first = np.outer(log["Probe Card"] == BAD_CARD, dies["Test Site"] == BAD_TEST_SITE)
    strain = bow + 1.5 * touches_first + rng.gumbel(size=touches_first.shape)  # [wafer, die]
    rank = (-strain).argsort().argsort()  # 0 for a wafer's most strained die.
    is_among_worst = rank <= rng.poisson(1.5, (len(log), 1))
    is_damaged = is_among_worst & (log[["Damage"]] == "Damaged").to_numpy()
    return log[["Record"]].merge(dies, how="cross").assign(Damage=_results(is_damaged.ravel()))


def _inspected_dies() -> pd.DataFrame:
    span = range(-3, 4)
    x, y = np.array([(x, y) for x in span for y in span if x * x + y * y <= 10]).T
    test_site = 1 + x % 2 + 2 * (y % 2)  # The card probes two by two dies at a time.
    return pd.DataFrame({"Die X": x, "Die Y": y, "Test Site": test_site})


def _results(is_damaged: np.ndarray | pd.Series) -> np.ndarray:
    return np.where(is_damaged, "Damaged", "OK")


def _cards(wafers: Wafers) -> Cards:
    name = pd.Series(wafers.choose_by_lot(list(CARD_PLANARITY_UM)))
    probed_so_far = name.groupby(name).cumcount().to_numpy()
    head_start = 2 * LOT_SIZE * name.factorize()[0]  # So that cards do not wear out together.
    age = (probed_so_far + head_start) % CARD_LIFE_WAFERS
    wear = age / CARD_LIFE_WAFERS * np.exp(wafers.noise(0, by_lot=0.2))
    return Cards(
        name=name,
        planarity_um=name.map(CARD_PLANARITY_UM).to_numpy(),
        age=age,
        wear=wear,
        shortest_tip=240 - 35 * wear + wafers.noise(1.5),
        longest_tip=252 - 22 * wear + wafers.noise(2, by_lot=2),
    )


def _start_times(wafers: Wafers) -> pd.DatetimeIndex:
    probing = wafers.rng.integers(18, 30, wafers.count)
    waiting = wafers.rng.integers(60, 900, wafers.count)
    minutes = probing + np.where(wafers.slot == 0, waiting, 0)  # Only a lot's first wafer waits.
    return START + pd.to_timedelta(np.cumsum(minutes), unit="min")


def _log(wafers: Wafers, cards: Cards, conditions: Conditions) -> pd.DataFrame:
    """The settings and readings of each wafer, and the hidden state behind them."""
    noise = wafers.noise
    wafers_per_cleaning = wafers.choose_by_lot([5, 8, 12])
    chuck_error = noise(0.15, by_lot=0.3)
    warmth = 1 - np.exp(-wafers.slot / 8)
    growth = conditions.card_growth_um * (warmth - 0.7 + 0.5 * chuck_error)
    contact_error = cards.planarity_um + noise(1, by_lot=1.5)
    mean_tip = (cards.shortest_tip + cards.longest_tip) / 2
    probe_height = 8400 - 25 * cards.wear + 2 * cards.planarity_um
    columns = {
        "Record": [f"{number + 1:06d}" for number in range(wafers.count)],
        "Time": _start_times(wafers),
        "Lot": [f"L{number + 1:04d}" for number in wafers.lot],
        "Probe Card": cards.name,
        "Count by Lot": wafers.slot + 1,
        "Number of Contacts": (cards.age + 1) * TOUCHDOWNS_PER_WAFER,
        "Needle Tip Min": cards.shortest_tip.round(1),
        "Needle Tip Max": cards.longest_tip.round(1),
        "Needle Tip Ave": (mean_tip + noise(0.8)).round(1),
        "Probing Overdrive": (BEST_OVERDRIVE_UM + 1 + noise(5, by_lot=5.5)).clip(40, 90).round(),
        "Overdrive Value": (contact_error + noise(0.7)).round(1),
        "Chuck Temperature": (conditions.chuck_celsius + chuck_error).round(2),
        "Die Interval": wafers_per_cleaning * TOUCHDOWNS_PER_WAFER,
        "Cleaning Unit Height": (5200 + noise(3, by_lot=8)).round(),
        "Cleaning Overdrive": (50 + noise(5, by_lot=7)).clip(20, 80).round(),
        "pb_height": (probe_height + noise(4, by_lot=6)).round(),
        "Probe Card Clean Cnt": (wafers.slot % wafers_per_cleaning + 1) * TOUCHDOWNS_PER_WAFER,
        "Alignment End Position": (120 + growth + noise(0.6)).round(1),
        "travel_error": contact_error + growth,
        "wear": cards.wear,
    }
    return pd.DataFrame(columns)
