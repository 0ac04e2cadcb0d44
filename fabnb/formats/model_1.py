"""From a format 1 model to format 2, with every guard that its contents allow."""

from typing import Any

import numpy as np
import pandas as pd

from fabnb.durations import DAY
from fabnb.study.plausible import result_ranges
from fabnb.study.stored import array_from_text, array_to_text

type Json = dict[str, Any]

TEXT_COLUMNS = ["unit", "lot", "domain", "chamber"]


def to_format_2(model: Json) -> None:
    """Change the parsed JSON in place. A member that was saved alone needs nothing."""
    if "champion" not in model:
        return
    model["intake"] = {"data": model.pop("data"), "layout": dict(model["layout"]), "ranges": {}}
    model["recent"] = model["recent"] or _no_results(len(model["rules"]))
    _start_budget(model)
    _repair_sensor_ranges(model["trust"], model["reasons"]["encoding"])
    _add_corrections(model)

    recent = model["recent"]
    units = pd.DataFrame(array_from_text(recent["text"]), columns=TEXT_COLUMNS)
    units[["time", "arrival"]] = array_from_text(recent["times"])
    results = array_from_text(recent["targets"])
    recent["raw"] = array_to_text(np.full(results.shape, np.nan))
    _add_result_ranges(model, units, results)
    if len(units):
        model["shelf"] = _period_of_trust(units, model["champion"])


def _no_results(targets: int) -> Json:
    return {
        "text": array_to_text(np.empty((0, len(TEXT_COLUMNS)), str)),
        "times": array_to_text(np.empty((0, 2))),
        "targets": array_to_text(np.empty((0, targets))),
    }


def _start_budget(model: Json) -> None:
    """The fixed cut for skipping becomes the ranking that a budget starts from."""
    cuts = [rule.pop("skip_below") for rule in model["rules"].values()]
    budget = model["plan"]["budget"]
    model["skipping"] = None not in cuts and bool(budget or model["plan"]["measure_cost"])
    model["priorities"] = []
    if model["skipping"] and budget:
        model["priorities"] = np.linspace(0, min(cuts) / (1 - budget / 2), 30).tolist()


def _repair_sensor_ranges(trust: Json, encoding: Json) -> None:
    """Format 1's ranges took in sentinels. The percentiles that it also holds did not."""
    sensors = encoding["sensors"]
    lowest, _, highest = array_from_text(encoding["ranges"])[:3, : len(sensors)]
    for usual in trust["domains"].values():
        low = array_from_text(usual["low"])
        high = array_from_text(usual["high"])
        percentiles = pd.DataFrame({"low": lowest, "high": highest}, sensors)
        percentiles = percentiles.reindex(range(len(low)))
        width = (percentiles["high"] - percentiles["low"]).to_numpy()
        too_wide = high - low > 20 * width
        usual["low"] = array_to_text(np.where(too_wide, percentiles["low"] - width, low))
        usual["high"] = array_to_text(np.where(too_wide, percentiles["high"] + width, high))
        usual["islands"] = array_to_text(np.full((2, 2, len(low)), np.nan))
        usual["reach"] = float("inf") if len(low) > 100 else 3.0  # Among many, some always spike.


def _add_corrections(model: Json) -> None:
    """A model with feedback answers to results already, and must go on giving those answers."""
    data = model["intake"]["data"]
    if data["measured_at"] is not None or data["delay_hours"] is not None:
        return
    for rule in model["rules"].values():
        spreads = rule["uncertainty"]["domain_spreads"] if rule["uncertainty"] else {}
        rule["correction"] = {"binary": not spreads, "spreads": dict(spreads)}


def _add_result_ranges(model: Json, units: pd.DataFrame, results: np.ndarray) -> None:
    no_inputs = np.zeros((len(units), 1))
    for target, labels in zip(model["rules"], results.T, strict=True):
        if not model["layout"]["targets"][target]["fail"]:
            ranges = result_ranges(labels, units["domain"].to_numpy(), no_inputs)
            model["intake"]["ranges"][target] = ranges


def _period_of_trust(units: pd.DataFrame, champion: Json) -> Json:
    """Format 2's `shelf`, worked out from the results that the model remembers."""
    by_arrival = units.sort_values("arrival")
    waits = by_arrival.groupby(["domain", "chamber"])["arrival"].diff().fillna(0)
    delay = (units["arrival"] - units["time"]).median()
    memories = [by_arrival["arrival"].to_numpy()[-2500:]]
    for member in champion["members"].values():
        tracks = filter(None, member.get("tracks", []))
        memories += [array_from_text(track["arrived"]) for track in tracks]
    since = max(memory[min(len(memory) // 10, 100)] for memory in memories)
    return {
        "since": since,
        "known": since,
        "until": units["time"].max(),
        "lasts": max(units["time"].max() - units["time"].min(), 365 * DAY),
        "stale_after": max(3 * (waits.quantile(0.99) + delay), 21 * DAY),
    }
