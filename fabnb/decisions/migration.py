"""Open a saved model of an earlier format, with every guard that its contents allow."""

from typing import Any

import numpy as np
import pandas as pd
from pydantic import ConfigDict, TypeAdapter

from fabnb.config.options import Data
from fabnb.decisions.correction import Correction
from fabnb.decisions.plausible import result_ranges
from fabnb.decisions.recent import Recent
from fabnb.decisions.shelf import Shelf
from fabnb.models.blend import Blend
from fabnb.study.encoding import Encoding
from fabnb.study.stored import Array

ARRAY = TypeAdapter(Array, config=ConfigDict(arbitrary_types_allowed=True))


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    data, targets = Data.model_validate(old.pop("data")), old["layout"]["targets"]
    old["champion"] = Blend.model_validate(old["champion"])
    old["intake"] = {"data": data, "layout": old["layout"], "ranges": {}}
    _start_budget(old)
    _repair_ranges(old["trust"], Encoding.model_validate(old["reasons"]["encoding"]))

    saved = old["recent"] or {
        "text": np.empty((0, 4), str),
        "times": np.empty((0, 2)),
        "targets": np.empty((0, len(targets))),
    }
    blank = np.full(ARRAY.validate_python(saved["targets"]).shape, np.nan)
    recent = old["recent"] = Recent(**saved, raw=blank)
    if len(recent.times):
        old["shelf"] = Shelf.fit(recent.results["time"], recent, old["champion"], follows=0)
    for (name, rule), labels in zip(old["rules"].items(), recent.targets.T, strict=True):
        if not targets[name]["fail"]:
            no_inputs = np.zeros((len(labels), 1))
            ranges = result_ranges(labels, recent.results["domain"], no_inputs)
            old["intake"]["ranges"][name] = ranges
        # A model with feedback already answers to results, and must go on giving those answers.
        if not data.has_feedback:
            spreads = (rule["uncertainty"] or {}).get("domain_spreads", {})
            rule["correction"] = Correction(binary=not spreads, spreads=spreads)
    return old


def _start_budget(old: dict[str, Any]) -> None:
    """The fixed cut becomes the ranking that the budget starts from."""
    cuts = [rule.pop("skip_below") for rule in old["rules"].values()]
    plan, old["priorities"] = old["plan"], []
    old["skipping"] = None not in cuts and bool(plan["budget"] or plan["measure_cost"])
    if old["skipping"] and plan["budget"]:
        old["priorities"] = np.linspace(0, min(cuts) / (1 - plan["budget"] / 2), 30).tolist()


def _repair_ranges(trust: dict[str, Any], encoding: Encoding) -> None:
    """Its ranges took in sentinels. The percentiles that it also holds did not."""
    lowest, _, highest = encoding.ranges[:3, : len(encoding.sensors)]
    for usual in trust["domains"].values():
        low, high = (ARRAY.validate_python(usual[end]) for end in ("low", "high"))
        own = pd.DataFrame({"low": lowest, "high": highest}, encoding.sensors)
        own = own.reindex(range(len(low)))
        width = (own["high"] - own["low"]).to_numpy()
        blown = high - low > 20 * width
        usual["low"] = np.where(blown, own["low"] - width, low)
        usual["high"] = np.where(blown, own["high"] + width, high)
        usual["islands"] = np.full((2, 2, len(low)), np.nan)
        usual["reach"] = float("inf") if len(low) > 100 else 3.0  # Among many, some always spike.
