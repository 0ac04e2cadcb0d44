"""Format 2's features."""

from typing import Any


def migrate(model: dict[str, Any]) -> None:
    pass
