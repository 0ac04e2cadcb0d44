"""Format 2's reading."""

from typing import Any


def migrate(model: dict[str, Any]) -> None:
    pass
