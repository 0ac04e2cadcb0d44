"""Format 2 knew an encoding's derived inputs only by their English labels. They become records."""

import re
from collections.abc import Iterator
from typing import Any

type Json = dict[str, Any]

ENCODING_KEYS = {"sensors", "categories", "history", "names", "ranges"}
SIGNALS = {
    "moving average": "moving_average",
    "latest": "latest",
    "long average": "long_average",
    "hours since": "hours_since",
    "latest change": "latest_change",
    "tool-wide surprise": "tool_wide_surprise",
}
WHOLE_REACH = [1, 32]  # The units back that a label leaves unsaid.


def migrate(model: Json) -> None:
    for encoding in list(_encodings(model)):
        # The user's columns were listed apart from `history`, so their names are never parsed.
        encoding["sensor_names"] = encoding.pop("names")[: len(encoding["sensors"])]
        encoding["derived"] = [_record(label) for label in encoding.pop("history")]


def _encodings(part: Any) -> Iterator[Json]:
    """Every encoding in a model, whose members may hold other models."""
    if isinstance(part, list):
        for item in part:
            if isinstance(item, dict):
                yield from _encodings(item)
    elif isinstance(part, dict):
        for key, value in part.items():
            if key == "encoding" and isinstance(value, dict) and value.keys() == ENCODING_KEYS:
                yield value
            else:
                yield from _encodings(value)


def _record(label: str) -> Json:
    """A label holds a target's or a sensor's name, which may be any text. So its end decides."""
    target, _, signal = label.rpartition(": ")
    if signal in SIGNALS:
        return {"target": target, "signal": SIGNALS[signal]}

    text = label.removeprefix("Earlier units: ")
    if text == "place in the lot":
        return {"kind": "place_in_lot", "lag": WHOLE_REACH, "sensor": ""}
    if found := re.fullmatch(r"log minutes since (\d+) back", text):
        return {"kind": "idle_time", "lag": [int(found[1])] * 2, "sensor": ""}
    if found := re.fullmatch(r"(.*) above their median", text, re.DOTALL):
        return {"kind": "departure", "lag": WHOLE_REACH, "sensor": found[1]}
    if found := re.fullmatch(r"(.*), (\d+) to (\d+) back", text, re.DOTALL):
        return {"kind": "earlier_level", "lag": [int(found[2]), int(found[3])], "sensor": found[1]}
    raise ValueError(f"{label!r} is not an input that format 2 had.")
