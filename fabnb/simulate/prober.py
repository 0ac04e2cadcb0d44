"""Wafer prober logs, one record per wafer, with probe mark damage as the outcome.

No logged column depends on a setting, so a record with changed settings is still a possible
record, and `damage_risk` gives its true risk.
"""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit

Temperature = Literal["room", "hot"]

RECORDS = {"room": 3452, "hot": 3261}
CHUCK_CELSIUS = {"room": 25.0, "hot": 125.0}
LOT_SIZE = 25
CARD_LIFE_LOTS = 7
TOUCHDOWNS_PER_WAFER = 400
CARD_PLANARITY_UM = {"PC-01": -1.0, "PC-02": 0.0, "PC-03": 1.0, "PC-04": 4.0}
BEST_OVERDRIVE_UM = 65.0
GAPPY = ["Chuck Temperature", "Cleaning Unit Height", "Needle Tip Max", "pb_height"]
HIDDEN = ["travel_error", "wear", "ideal"]  # State that no prober logs.


def simulate(temperature: Temperature, seed: int, scale: float = 1.0) -> pd.DataFrame:
    """The log in time order, with the `HIDDEN` columns beside the exported ones."""
    rng = np.random.default_rng([seed, int(CHUCK_CELSIUS[temperature])])
    count = max(round(RECORDS[temperature] * scale), LOT_SIZE)
    lot, slot = np.divmod(np.arange(count), LOT_SIZE)
    lots = lot[-1] + 1

    def noise(by_wafer: float, by_lot: float = 0.0) -> np.ndarray:
        return rng.normal(0, by_wafer, count) + rng.normal(0, by_lot, lots)[lot]

    card = pd.Series(rng.choice(list(CARD_PLANARITY_UM), lots)[lot])
    life = CARD_LIFE_LOTS * LOT_SIZE
    age = (card.groupby(card).cumcount().to_numpy() + 2 * LOT_SIZE * card.factorize()[0]) % life
    wear = age / life * np.exp(noise(0, 0.2))
    tip_min = 240 - 35 * wear + noise(1.5)
    tip_max = 252 - 22 * wear + noise(2, 2)

    clean_every = rng.choice([5, 8, 12], lots)[lot]
    chuck_error = noise(0.15, 0.3)
    warming = 1 - np.exp(-slot / 8)
    growth = (9 if temperature == "hot" else 1.5) * (warming - 0.7 + 0.5 * chuck_error)
    planarity = card.map(CARD_PLANARITY_UM).to_numpy()
    contact_error = planarity + noise(1, 1.5)
    minutes = np.cumsum(rng.integers(18, 30, count) + (slot == 0) * rng.integers(60, 900, count))

    log = pd.DataFrame(
        {
            "Record": [f"{number + 1:06d}" for number in range(count)],
            "Time": pd.Timestamp("2025-01-06") + pd.to_timedelta(minutes, unit="min"),
            "Lot": [f"L{number + 1:04d}" for number in lot],
            "Probe Card": card,
            "Count by Lot": slot + 1,
            "Number of Contacts": (age + 1) * TOUCHDOWNS_PER_WAFER,
            "Needle Tip Min": tip_min.round(1),
            "Needle Tip Max": tip_max.round(1),
            "Needle Tip Ave": ((tip_min + tip_max) / 2 + noise(0.8)).round(1),
            "Probing Overdrive": (BEST_OVERDRIVE_UM + 1 + noise(5, 5.5)).clip(40, 90).round(),
            "Overdrive Value": (contact_error + noise(0.7)).round(1),
            "Chuck Temperature": (CHUCK_CELSIUS[temperature] + chuck_error).round(2),
            "Die Interval": clean_every * TOUCHDOWNS_PER_WAFER,
            "Cleaning Unit Height": (5200 + noise(3, 8)).round(),
            "Cleaning Overdrive": (50 + noise(5, 7)).clip(20, 80).round(),
            "pb_height": (8400 - 25 * wear + 2 * planarity + noise(4, 6)).round(),
            "Probe Card Clean Cnt": (slot % clean_every + 1) * TOUCHDOWNS_PER_WAFER,
            "Alignment End Position": (120 + growth + noise(0.6)).round(1),
            "travel_error": contact_error + growth,
            "wear": wear,
        }
    )
    log["ideal"] = damage_risk(log, temperature)
    log["Damage"] = np.where(rng.random(count) < log["ideal"], "Damaged", "OK")
    log[GAPPY] = log[GAPPY].mask(rng.random((count, len(GAPPY))) < 0.02)
    return log


def inspect(log: pd.DataFrame, temperature: Temperature, seed: int) -> pd.DataFrame:
    """The inspected dies of each wafer in `log`. A damaged wafer has at least one damaged die."""
    rng = np.random.default_rng([seed, int(CHUCK_CELSIUS[temperature]), 1])
    x, y = np.array([(x, y) for x in range(-3, 4) for y in range(-3, 4) if x * x + y * y <= 10]).T
    site = 1 + x % 2 + 2 * (y % 2)  # The card probes two by two dies at a time.
    bow = (2.0 if temperature == "hot" else 1.2) * (x * x + y * y) / 10
    early = 1.5 * np.outer(log["Probe Card"] == "PC-04", site == 3)
    strain = bow + early + rng.gumbel(size=early.shape)
    worst = (-strain).argsort().argsort() <= rng.poisson(1.5, (len(log), 1))
    damaged = worst & (log[["Damage"]] == "Damaged").to_numpy()
    dies = pd.DataFrame({"Die X": x, "Die Y": y, "Test Site": site})
    dies = log[["Record"]].merge(dies, how="cross")
    return dies.assign(Damage=np.where(damaged.ravel(), "Damaged", "OK"))


def damage_risk(frame: pd.DataFrame, temperature: Temperature) -> np.ndarray:
    """The true chance of damage for rows of `simulate`, under the settings that they now hold."""
    miss = frame["Probing Overdrive"] + frame["travel_error"] - BEST_OVERDRIVE_UM
    # Hot pads are softer, which narrows the window; too deep is worse than too shallow.
    half_window = (8.0 if temperature == "hot" else 8.3) * np.where(miss > 0, 1.0, 1.25)
    overdrive = np.minimum((miss / half_window) ** 2, 7)
    worn = 5 * np.maximum(frame["wear"] - 0.6, 0)
    left_behind = 1 + 2 * expit((42 - frame["Cleaning Overdrive"]) / 4)
    debris = left_behind * frame["Probe Card Clean Cnt"] / 4000
    return np.asarray(expit(-5.1 + overdrive + worn + debris))
