"""Format 2's safeguards: the usual readings, the intervals, and the period of trust."""

from typing import Any

PERIOD_FIELDS = {
    "since": "start",
    "until": "trained_until",
    "lasts": "lifetime",
    "known": "assumed_result_time",
}


def migrate(model: dict[str, Any]) -> None:
    if "trust" not in model:
        return
    for usual in model["trust"]["domains"].values():
        usual["recurring"] = usual.pop("islands")
        # These held principal components, and were always empty.
        usual.pop("axes", None)
        usual.pop("variances", None)
    for rule in model["rules"].values():
        if rule["uncertainty"]:  # All chambers shared their domain's errors.
            rule["uncertainty"] |= {"stream_spreads": {}, "past_streams": None}
        if rule.get("correction"):
            rule["correction"]["drops_outdated"] = False
    period = model.pop("shelf", None)
    model["period"] = period
    if period:
        period["stops"] = None
        for old_name, new_name in PERIOD_FIELDS.items():
            period[new_name] = period.pop(old_name)
