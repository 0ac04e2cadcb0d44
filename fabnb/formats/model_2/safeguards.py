"""Format 2's safeguards."""

from typing import Any


def migrate(model: dict[str, Any]) -> None:
    pass
