"""In format 2, a target without limits had a say in each unit's fate, and it keeps it."""

from typing import Any


def migrate(model: dict[str, Any]) -> None:
    if "rules" in model:
        model["layout"]["all_watched_decide"] = True
