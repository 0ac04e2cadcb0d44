"""Format 2's policy."""

from typing import Any


def migrate(model: dict[str, Any]) -> None:
    pass
