"""Format 2's networks."""

from typing import Any


def migrate(model: dict[str, Any]) -> None:
    pass
