"""What the options can say that a column is for."""

from enum import StrEnum


class Role(StrEnum):
    """A column's role. The values are how the audit shows them, and are never stored."""

    IGNORED = "ignored"
    GROUPED = "grouped by `derive`"
    CONTEXT = "context"
    STEP = "step"
    SENSOR_NAME = "sensor name"
    SENSOR_VALUE = "sensor value"
    SITE = "site"
    ID = "id"
    LOT = "lot"
    CHAMBER = "chamber"
    DOMAIN = "domain"
    TIME = "time"
    MEASURED_AT = "measured at"
    TARGET = "target"
