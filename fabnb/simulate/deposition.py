"""Plasma deposition: sensor traces for every wafer, and pass/fail metrology for a sample.

`STEPS` names the recipe's steps, `SENSORS` gives each sensor's `set_points` by step and its usual
`spread` from wafer to wafer, and the year begins at `START`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit

__all__ = ["SENSORS", "START", "STEPS", "Cause", "Fab", "simulate"]

# The log odds of failure, from each wafer's `[step, sensor]` state and its chamber's name.
type Cause = Callable[[np.ndarray, np.ndarray], np.ndarray]

MECHANISMS = [  # Each with what it does, and the column and step that show it.
    ("Starved flow", "Low precursor flow leaves a thin film.", "Gas Flow", "Deposit"),
    ("Temperature window", "Too hot or too cold stresses the film.", "Heater Temp", "Deposit"),
    ("Arcing", "A rare spike, one sample long, sheds particles.", "Reflected Power", "Strike"),
    ("Wall build-up", "Coated walls flake until the next maintenance.", "Pressure", "Purge"),
    ("Chamber offsets", "Each chamber reads a little high or low.", "Every sensor", "All"),
    ("Sensor drift", "Readings creep over the year, harmlessly.", "Every sensor", "All"),
    ("Recipes", "Each has its own set points and sensitivities.", "Recipe", "All"),
    ("Lots", "Wafers of a lot share their incoming condition.", "Lot", "All"),
]


class Sensor(NamedTuple):
    set_points: list[float]  # By step.
    spread: float  # From wafer to wafer.


STEPS = ["Heat", "Strike", "Deposit", "Purge"]
SENSORS = {
    "Pressure": Sensor([2.0, 3.5, 4.2, 0.8], spread=0.04),
    "Heater Temp": Sensor([380, 400, 400, 390], spread=1.5),
    "Gas Flow": Sensor([50, 180, 240, 400], spread=2.5),
    "RF Power": Sensor([40, 450, 620, 40], spread=4.0),
    "Reflected Power": Sensor([6, 18, 10, 6], spread=0.6),
    "Bias Voltage": Sensor([20, 140, 185, 20], spread=2.0),
    "Throttle Angle": Sensor([35, 28, 24, 80], spread=0.5),
    "Coolant Temp": Sensor([21, 22, 24, 23], spread=0.3),
}
STATE_SHAPE = (len(STEPS), len(SENSORS))
CHAMBERS = "ABCDEF"
SAMPLES_PER_STEP = 6
SECONDS_PER_SAMPLE = 10
MINUTES_PER_WAFER = 5
LOT_SIZE = 10
START = pd.Timestamp("2025-01-01")
DAYS = 360
MAINTENANCE_DAYS = 45
ARC_RATE = 0.03
FAILURE_RATE = 0.1


@dataclass(frozen=True)
class Line:
    """One recipe group in one factory."""

    factory: str
    recipe: str
    wafers: int
    first_day: int = 0
    measured_share: float = 0.9
    diversity: float = 1.0  # Multiplies the process's variation.
    unlogged: tuple[str, ...] = ()  # Sensors that its traces lack.


RECIPES = ["G1", "G2", "G3", "G4", "G5"]
# A new line starts late, and is measured more often while it ramps up.
LINES = {
    "cross_factory": [
        *(Line("F1", recipe, 840, measured_share=0.75) for recipe in RECIPES),
        *(Line("F2", recipe, 560, first_day=200) for recipe in RECIPES),
    ],
    "cross_recipe": [
        Line("F1", "G6", 4200, measured_share=0.75, diversity=1.4, unlogged=("Coolant Temp",)),
        Line("F1", "G1", 560, first_day=200, unlogged=("Bias Voltage",)),
        Line("F1", "G2", 560, first_day=200, unlogged=("Throttle Angle",)),
        Line("F1", "G3", 560, first_day=200, unlogged=("Bias Voltage", "Coolant Temp")),
        Line("F1", "G4", 560, first_day=200, unlogged=("RF Power",)),
        Line("F1", "G5", 560, first_day=200, unlogged=("Throttle Angle", "RF Power")),
    ],
    "one_line": [Line("F1", "G1", 2000)],
}


class Fab(NamedTuple):
    """A simulated year of deposition.

    Attributes
    ----------
    wafers : pandas.DataFrame
        The metrology table in time order, with each wafer's true chance of failing as ``ideal``.
    traces : dict of str to pandas.DataFrame
        The samples of each line, apart because lines may log different sensors.

    Examples
    --------
    >>> wafers, traces = fabnb.simulate.deposition.simulate("one_line", seed=0, scale=0.05)
    >>> len(traces["F1_G1"]) // len(wafers)
    24
    """

    wafers: pd.DataFrame
    traces: dict[str, pd.DataFrame]


@dataclass(frozen=True)
class Schedule:
    """When and where each wafer of a line ran."""

    lot_count: int
    lot: np.ndarray
    slot: np.ndarray
    day: np.ndarray
    chamber: np.ndarray  # A position in `CHAMBERS`.
    chamber_name: np.ndarray

    def __len__(self) -> int:
        return len(self.lot)


@dataclass(frozen=True)
class Process:
    """What truly happened to each wafer, whatever the instruments read."""

    state: np.ndarray  # `[wafer, step, sensor]`, in spreads from the set point.
    build_up: np.ndarray  # On the chamber's walls, from 0 after maintenance to 1 before it.
    arced: np.ndarray


def simulate(
    scenario: str, seed: int, scale: float = 1, cause: Cause | None = None, stable: bool = False
) -> Fab:
    """A year of wafers, of which a tenth fail on every line.

    Use it to see whether an analysis finds a cause that you plant, and none where there is none.

    Parameters
    ----------
    scenario : {"cross_factory", "cross_recipe", "one_line"}
        A new factory beside an old one, new recipes beside an old one, or one recipe alone.
    seed : int
        The same seed gives the same wafers.
    scale : float, default 1
        Multiplies the number of wafers, which is 7,000, or 2,000 for ``one_line``.
    cause : callable, optional
        Replaces the usual causes. It takes the true state ``[wafer, step, sensor]``, in spreads
        from the set point, and each wafer's chamber, and returns the log odds of failure.
    stable : bool, default False
        Whether to leave out the drift of the sensors and the build-up on the walls.

    Returns
    -------
    Fab
        The metrology and the traces.

    Examples
    --------
    >>> def bad_chamber(state, chamber):
    ...     return 2.0 * (chamber == "F1-C")
    >>> fab = fabnb.simulate.deposition.simulate("one_line", seed=0, scale=0.2, cause=bad_chamber)
    >>> fab.wafers.groupby("Chamber")["ideal"].mean().idxmax()
    'F1-C'
    """
    tables = []
    traces = {}
    for line_number, line in enumerate(LINES[scenario]):
        # The order of the draws from this generator fixes the data.
        rng = np.random.default_rng([seed, list(LINES).index(scenario), line_number])
        schedule = _schedule(line, scale, rng)
        process = _process(line, schedule, stable, rng)
        if cause:
            log_odds = cause(process.state, schedule.chamber_name)
        else:
            log_odds = _usual_log_odds(process, _shared_rng(seed, line.recipe))
        lot_condition = rng.normal(0, 0.6, schedule.lot_count)[schedule.lot]
        wafers = _metrology(line, schedule, _risk(log_odds + lot_condition), rng)
        seen_state = _as_instruments_see_it(process.state, line, schedule, seed, stable)
        samples = _traces(wafers, _samples(seen_state, process.arced, rng))
        traces[f"{line.factory}_{line.recipe}"] = samples.drop(columns=list(line.unlogged))
        tables.append(wafers)
    return Fab(pd.concat(tables).sort_values(["Start Time", "Wafer"], ignore_index=True), traces)


def _shared_rng(seed: int, name: str) -> Generator:
    """Gives the same draws to every line of the factory or recipe with this name."""
    return np.random.default_rng([seed, *name.encode()])


def _at(sensor: str, step: str) -> tuple[slice, int, int]:
    """The index of one sensor at one step in a state, for all wafers."""
    return slice(None), STEPS.index(step), list(SENSORS).index(sensor)


def _schedule(line: Line, scale: float, rng: Generator) -> Schedule:
    lot_count = max(round(line.wafers * scale / LOT_SIZE), 2)
    lot, slot = np.divmod(np.arange(lot_count * LOT_SIZE), LOT_SIZE)
    lot_days = np.sort(rng.uniform(line.first_day, DAYS, lot_count))
    day = lot_days[lot] + slot * MINUTES_PER_WAFER / (24 * 60)
    chamber = rng.integers(len(CHAMBERS), size=lot_count)[lot]
    chamber_names = np.array([f"{line.factory}-{letter}" for letter in CHAMBERS])
    return Schedule(lot_count, lot, slot, day, chamber, chamber_names[chamber])


def _process(line: Line, schedule: Schedule, stable: bool, rng: Generator) -> Process:
    wafer_part = rng.normal(0, 0.85, (len(schedule), *STATE_SHAPE))
    lot_part = rng.normal(0, 0.5, (schedule.lot_count, *STATE_SHAPE))
    state = (wafer_part + lot_part[schedule.lot]) * line.diversity
    if stable:
        build_up = np.zeros(len(schedule))
    else:  # The chambers are maintained in turn.
        build_up = (schedule.day / MAINTENANCE_DAYS + schedule.chamber / len(CHAMBERS)) % 1
    state[_at("Pressure", "Purge")] += 4 * build_up
    return Process(state, build_up, arced=rng.random(len(schedule)) < ARC_RATE)


def _usual_log_odds(process: Process, recipe_rng: Generator) -> np.ndarray:
    """The log odds of failure, up to a constant."""
    effects = [
        -1.5 * process.state[_at("Gas Flow", "Deposit")],
        0.6 * process.state[_at("Heater Temp", "Deposit")] ** 2,
        3.5 * process.arced,
        2.5 * process.build_up**2,
    ]
    sensitivities = recipe_rng.uniform(0.7, 1.3, len(effects))
    return sensitivities @ np.array(effects)


def _risk(log_odds: np.ndarray) -> np.ndarray:
    """Each line's spec limit sits where `FAILURE_RATE` of its wafers fail."""
    limit = brentq(lambda limit: expit(log_odds - limit).mean() - FAILURE_RATE, -50, 50)
    return expit(log_odds - limit)


def _metrology(line: Line, schedule: Schedule, risk: np.ndarray, rng: Generator) -> pd.DataFrame:
    lots = [f"{line.factory}{line.recipe}-{number + 1:04d}" for number in schedule.lot]
    wafers = [f"{lot}-{slot + 1:02d}" for lot, slot in zip(lots, schedule.slot, strict=True)]
    start = pd.Series(START + pd.to_timedelta((schedule.day * 86400).round(), unit="s"))
    minutes_to_result = rng.integers(4 * 60, 36 * 60, schedule.lot_count)[schedule.lot]
    measured_at = start + pd.to_timedelta(minutes_to_result, unit="min")
    is_measured = rng.random(len(schedule)) < line.measured_share
    result = pd.Series(np.where(rng.random(len(schedule)) < risk, "Fail", "Pass"))
    return pd.DataFrame(
        {
            "Wafer": wafers,
            "Lot": lots,
            "Factory": line.factory,
            "Recipe": line.recipe,
            "Chamber": schedule.chamber_name,
            "Start Time": start,
            "Measured At": measured_at.where(is_measured),
            "Result": result.where(is_measured),
            "ideal": risk,
        }
    )


def _as_instruments_see_it(
    state: np.ndarray, line: Line, schedule: Schedule, seed: int, stable: bool
) -> np.ndarray:
    """The state with the errors of the factory's instruments, about the recipe's set points."""
    factory_rng = _shared_rng(seed, line.factory)
    factory_offset = factory_rng.normal(0, 0.5, len(SENSORS))
    chamber_offsets = factory_rng.normal(0, 0.4, (len(CHAMBERS), 1, len(SENSORS)))
    seen = state + factory_offset + chamber_offsets[schedule.chamber]
    if not stable:
        yearly_drift = factory_rng.normal(0, 0.7, len(SENSORS))
        seen += yearly_drift * (schedule.day / DAYS)[:, None, None]
    recipe_offset = _shared_rng(seed, line.recipe).normal(0, 1, STATE_SHAPE)
    return seen + recipe_offset


def _samples(state: np.ndarray, arced: np.ndarray, rng: Generator) -> np.ndarray:
    """`[wafer, step, sample, sensor]`, in each sensor's own units."""
    shape = (len(state), len(STEPS), SAMPLES_PER_STEP, len(SENSORS))
    samples = rng.normal(state[:, :, None], 0.6, shape)
    settling = -2 * np.exp(-np.arange(SAMPLES_PER_STEP))  # Each step settles from below.
    samples += settling[:, None]
    _, arc_step, arc_sensor = _at("Reflected Power", "Strike")
    arc_sample = rng.integers(SAMPLES_PER_STEP, size=arced.sum())
    samples[arced, arc_step, arc_sample, arc_sensor] += 12
    set_points = np.array([sensor.set_points for sensor in SENSORS.values()])
    spreads = np.array([sensor.spread for sensor in SENSORS.values()])
    return set_points.T[:, None] + samples * spreads


def _traces(wafers: pd.DataFrame, samples: np.ndarray) -> pd.DataFrame:
    """The samples as a tool exports them, with a row for each."""
    rows_per_wafer = len(STEPS) * SAMPLES_PER_STEP
    elapsed = np.arange(rows_per_wafer) * np.timedelta64(SECONDS_PER_SAMPLE, "s")
    keys = {
        "Wafer": wafers["Wafer"].array.repeat(rows_per_wafer),
        "Sample Time": (wafers["Start Time"].to_numpy()[:, None] + elapsed).ravel(),
        "Step": np.tile(np.repeat(STEPS, SAMPLES_PER_STEP), len(wafers)),
    }
    readings = samples.reshape(-1, len(SENSORS)).round(3)
    return pd.DataFrame(keys | dict(zip(SENSORS, readings.T, strict=True)))
