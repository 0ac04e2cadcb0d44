"""Plasma deposition: sensor traces for every wafer, and pass/fail metrology for a sample."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.optimize import brentq
from scipy.special import expit

Scenario = Literal["cross_factory", "cross_recipe", "one_line"]
# The log odds of failure, from each wafer's `[step, sensor]` state and its chamber's name.
Cause = Callable[[np.ndarray, np.ndarray], np.ndarray]

STEPS = ["Heat", "Strike", "Deposit", "Purge"]
# Each sensor's set point by step, then its usual spread from wafer to wafer.
SENSORS = {
    "Pressure": ([2.0, 3.5, 4.2, 0.8], 0.04),
    "Heater Temp": ([380, 400, 400, 390], 1.5),
    "Gas Flow": ([50, 180, 240, 400], 2.5),
    "RF Power": ([40, 450, 620, 40], 4.0),
    "Reflected Power": ([6, 18, 10, 6], 0.6),
    "Bias Voltage": ([20, 140, 185, 20], 2.0),
    "Throttle Angle": ([35, 28, 24, 80], 0.5),
    "Coolant Temp": ([21, 22, 24, 23], 0.3),
}
UNLOGGED = {  # Only in `cross_recipe`.
    "G1": ["Bias Voltage"],
    "G2": ["Throttle Angle"],
    "G3": ["Bias Voltage", "Coolant Temp"],
    "G4": ["RF Power"],
    "G5": ["Throttle Angle", "RF Power"],
    "G6": ["Coolant Temp"],
}
SAMPLES, SAMPLE_SECONDS, LOT_SIZE = 6, 10, 10
START, DAYS, MAINTENANCE_DAYS = pd.Timestamp("2025-01-01"), 360, 45
FAILURE_RATE = 0.1


class Line(NamedTuple):
    """One recipe group in one factory."""

    factory: str
    recipe: str
    wafers: int
    first_day: int
    measured_share: float
    diversity: float = 1.0


GROUPS = ["G1", "G2", "G3", "G4", "G5"]
# A new line starts late, and is measured more often while it ramps up.
LINES = {
    "cross_factory": [Line("F1", group, 840, 0, 0.75) for group in GROUPS]
    + [Line("F2", group, 560, 200, 0.9) for group in GROUPS],
    "cross_recipe": [Line("F1", "G6", 4200, 0, 0.75, diversity=1.4)]
    + [Line("F1", group, 560, 200, 0.9) for group in GROUPS],
    "one_line": [Line("F1", "G1", 2000, 0, 0.9)],
}


class Fab(NamedTuple):
    wafers: pd.DataFrame  # The metrology table, with the true risk as `ideal`.
    traces: dict[str, pd.DataFrame]  # By line, since lines log different sensors.


def simulate(
    scenario: Scenario,
    seed: int,
    scale: float = 1,
    cause: Cause | None = None,
    stable: bool = False,
) -> Fab:
    """A year of wafers. A `cause` replaces the usual ones; `stable` removes drift and build-up."""
    tables, traces = [], {}
    for number, line in enumerate(LINES[scenario]):
        rng = np.random.default_rng([seed, list(LINES).index(scenario), number])
        lots = max(round(line.wafers * scale / LOT_SIZE), 2)
        lot, slot = np.divmod(np.arange(lots * LOT_SIZE), LOT_SIZE)
        day = np.sort(rng.uniform(line.first_day, DAYS, lots))[lot] + slot * 5 / (24 * 60)
        chamber = rng.integers(6, size=lots)[lot]
        chamber_name = np.array([f"{line.factory}-{letter}" for letter in "ABCDEF"])[chamber]

        # `state` is the process itself, in spreads from the set point: [wafer, step, sensor].
        shape = (len(STEPS), len(SENSORS))
        state = rng.normal(0, 0.85, (len(lot), *shape)) + rng.normal(0, 0.5, (lots, *shape))[lot]
        state *= line.diversity
        build_up = np.zeros(len(lot)) if stable else (day / MAINTENANCE_DAYS + chamber / 6) % 1
        state[_at("Pressure", "Purge")] += 4 * build_up
        arcs = rng.random(len(lot)) < 0.03

        usual = _score(state, arcs, build_up, _shared(seed, line.recipe))
        score = (cause(state, chamber_name) if cause else usual) + rng.normal(0, 0.6, lots)[lot]
        wafers = _metrology(line, day, chamber_name, _risk(score), rng)

        # Instruments belong to the factory, so all its recipes see the same errors.
        instruments = _shared(seed, line.factory)
        state += instruments.normal(0, 0.5, len(SENSORS))
        state += instruments.normal(0, 0.4, (6, 1, len(SENSORS)))[chamber]
        if not stable:
            state += instruments.normal(0, 0.7, len(SENSORS)) * (day / DAYS)[:, None, None]
        trace = _traces(wafers, state + _shared(seed, line.recipe).normal(0, 1, shape), arcs, rng)
        unlogged = UNLOGGED[line.recipe] if scenario == "cross_recipe" else []
        traces[f"{line.factory}_{line.recipe}"] = trace.drop(columns=unlogged)
        tables.append(wafers)
    return Fab(pd.concat(tables).sort_values(["Start Time", "Wafer"], ignore_index=True), traces)


def _shared(seed: int, name: str) -> Generator:
    return np.random.default_rng([seed, *name.encode()])


def _at(sensor: str, step: str) -> tuple[slice, int, int]:
    return slice(None), STEPS.index(step), list(SENSORS).index(sensor)


def _score(
    state: np.ndarray, arcs: np.ndarray, build_up: np.ndarray, recipe: Generator
) -> np.ndarray:
    """Log odds of failure, up to a constant."""
    effects = [
        -1.5 * state[_at("Gas Flow", "Deposit")],
        0.6 * state[_at("Heater Temp", "Deposit")] ** 2,
        3.5 * arcs,
        2.5 * build_up**2,
    ]
    return recipe.uniform(0.7, 1.3, len(effects)) @ np.array(effects)


def _risk(score: np.ndarray) -> np.ndarray:
    """Each line's spec limit sits where `FAILURE_RATE` of its wafers fail."""
    limit = brentq(lambda limit: expit(score - limit).mean() - FAILURE_RATE, -50, 50)
    return expit(score - limit)


def _metrology(
    line: Line, day: np.ndarray, chamber: np.ndarray, risk: np.ndarray, rng: Generator
) -> pd.DataFrame:
    lot, slot = np.divmod(np.arange(len(day)), LOT_SIZE)
    lot_name = [f"{line.factory}{line.recipe}-{number + 1:04d}" for number in lot]
    start = pd.Series(START + pd.to_timedelta((day * 86400).round(), unit="s"))
    wait = pd.to_timedelta(rng.integers(4 * 60, 36 * 60, lot[-1] + 1)[lot], unit="min")
    measured = rng.random(len(lot)) < line.measured_share
    result = pd.Series(np.where(rng.random(len(lot)) < risk, "Fail", "Pass"))
    return pd.DataFrame(
        {
            "Wafer": [f"{name}-{n + 1:02d}" for name, n in zip(lot_name, slot, strict=True)],
            "Lot": lot_name,
            "Factory": line.factory,
            "Recipe": line.recipe,
            "Chamber": chamber,
            "Start Time": start,
            "Measured At": (start + wait).where(measured),
            "Result": result.where(measured),
            "ideal": risk,
        }
    )


def _traces(
    wafers: pd.DataFrame, state: np.ndarray, arcs: np.ndarray, rng: Generator
) -> pd.DataFrame:
    samples = rng.normal(state[:, :, None], 0.6, (len(state), len(STEPS), SAMPLES, len(SENSORS)))
    samples += (np.exp(-np.arange(SAMPLES)) * -2)[:, None]  # Each step settles from below.
    _, step, sensor = _at("Reflected Power", "Strike")
    samples[arcs, step, rng.integers(SAMPLES, size=arcs.sum()), sensor] += 12
    set_points, spreads = (np.array(part) for part in zip(*SENSORS.values(), strict=True))
    readings = (set_points.T[:, None] + samples * spreads).reshape(-1, len(SENSORS)).round(3)

    rows = len(STEPS) * SAMPLES
    elapsed = np.arange(rows) * np.timedelta64(SAMPLE_SECONDS, "s")
    keys = {
        "Wafer": wafers["Wafer"].array.repeat(rows),
        "Sample Time": (wafers["Start Time"].to_numpy()[:, None] + elapsed).ravel(),
        "Step": np.tile(np.repeat(STEPS, SAMPLES), len(wafers)),
    }
    return pd.DataFrame(keys | dict(zip(SENSORS, readings.T, strict=True)))
