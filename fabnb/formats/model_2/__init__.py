"""From a format 2 model to format 3. Each step changes the parsed JSON in place."""

from typing import Any

from fabnb.formats.model_2 import (
    deciding,
    estimators,
    features,
    members,
    networks,
    policy,
    reading,
    safeguards,
    site_maps,
)


def to_format_3(model: dict[str, Any]) -> None:
    """`model` is a whole saved model, or one member that was saved alone."""
    for part in (estimators, reading, site_maps, features, members, networks, safeguards, policy):
        part.migrate(model)
    deciding.migrate(model)
