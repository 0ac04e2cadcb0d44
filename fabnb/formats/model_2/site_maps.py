"""Format 2's site maps, which named their targets by English labels when they were opened."""

from typing import Any

STATISTIC_CODES = {"spread": "spread", "lowest site": "lowest", "highest site": "highest"}


def migrate(model: dict[str, Any]) -> None:
    """Give each map the names of its derived targets."""
    for holder in (model, model.get("intake", {})):
        for site_map in holder.get("layout", {}).get("maps", {}).values():
            _name_targets(site_map)


def _name_targets(site_map: dict[str, Any]) -> None:
    measurement = site_map["target"]
    site_map["statistic_targets"] = {
        STATISTIC_CODES[label]: f"{measurement} ({label})" for label in site_map.pop("statistics")
    }
    numbers = range(1, len(site_map["patterns"]) + 1)
    site_map["amounts"] = [f"{measurement} (pattern {number})" for number in numbers]
