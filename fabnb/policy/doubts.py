"""Reasons not to trust a prediction. `fabnb.serving.wording` puts them into words."""

from dataclasses import dataclass
from enum import StrEnum


class DoubtKind(StrEnum):
    """Logs store these values, so they never change. A comment says what a `Doubt` then holds."""

    # Found while a unit is read.
    UNLIKE_PASSING_UNITS = "unlike_passing_units"  # subject: a column that no model sees.
    SHARED_ID = "shared_id"
    MISSING_TIME = "missing_time"

    # The unit is unlike those that the model learnt from.
    UNSEEN_CATEGORY = "unseen_category"  # subject: the column. value: what it holds.
    MISSING_CATEGORY = "missing_category"  # subject: the column.
    UNSEEN_CHAMBER = "unseen_chamber"  # subject: the chamber.
    UNSEEN_DOMAIN = "unseen_domain"  # subject: the domain.
    MISSING_SENSOR = "missing_sensor"  # subject: the sensor.
    DEAD_SENSOR = "dead_sensor"  # subject: the sensor.
    FAR_READING = "far_reading"  # subject: the sensor.
    EARLIER_UNITS_MISSING = "earlier_units_missing"
    GAP_IN_THE_LOG = "gap_in_the_log"

    # The results that the model rests on are lacking, or odd.
    UNUSABLE_MODEL = "unusable_model"
    GROSS_RESULTS = "gross_results"
    TOO_FEW_RESULTS = "too_few_results"  # subject: the target.
    LEVEL_UNKNOWN = "level_unknown"

    # The unit lies outside the period in which the model is trusted.
    NO_RECENT_RESULT = "no_recent_result"  # figure: the days that a chamber may go without one.
    OLD_MODEL = "old_model"  # figure: the days that the model lasts.
    BEFORE_MEMORY = "before_memory"

    # Only read back from a log.
    TARGET_ADDED_LATER = "target_added_later"
    NOT_LISTED = "not_listed"  # figure: how many further doubts the log only counted.
    UNRECOGNISED = "unrecognised"  # subject: the sentence that the log held.


@dataclass(frozen=True, slots=True)
class Doubt:
    """A reason not to trust a unit's prediction. A unit with any doubt is never skipped."""

    kind: DoubtKind
    subject: str = ""
    value: str = ""
    figure: float = 0.0
