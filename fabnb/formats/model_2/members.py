"""Format 2's members."""

from typing import Any


def migrate(model: dict[str, Any]) -> None:
    pass
