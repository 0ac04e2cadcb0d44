"""When to raise an alarm: a chart has lately signalled, or most new units are not trusted."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fabnb.durations import HOUR
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.policy import Policy
from fabnb.serving.charts import Fault
from fabnb.serving.status.track_record import LATELY, LEAST_RESULTS, TrackRecord
from fabnb.serving.wording import describe_doubt

UNITS_JUDGED_FOR_TRUST = 60


@dataclass(frozen=True)
class Alarm:
    """Something has gone wrong with one target's predictions."""

    target: str
    cause: Fault | Doubt  # What a chart signals, or the commonest doubt among the newest units.
    chambers: tuple[str, ...]  # Those that show it by themselves.

    @property
    def is_distrust(self) -> bool:
        return isinstance(self.cause, Doubt)


def find_alarms(records: Iterable[TrackRecord], policy: Policy) -> list[Alarm]:
    """One for each target and cause, however many chambers show it."""
    chambers: dict[tuple[str, Fault | Doubt], list[str]] = {}
    for record in records:
        causes: list[Fault | Doubt] = [*_standing_signals(record, policy)]
        doubt = _cause_of_distrust(record)
        if doubt:
            causes.append(doubt)
        for cause in causes:
            showing_it = chambers.setdefault((record.target, cause), [])
            if record.chamber is not None:
                showing_it.append(record.chamber)
    return [Alarm(target, cause, tuple(names)) for (target, cause), names in chambers.items()]


def _standing_signals(record: TrackRecord, policy: Policy) -> list[Fault]:
    """A signal stands for `LATELY` results, and at least until the next batch's are in."""
    stands_for = LATELY
    if policy.period:
        time = record.charts.rows["time"]
        in_newest_batch = time >= time.max() - HOUR * policy.plan.batch_hours
        stands_for = max(LATELY, in_newest_batch.sum())
    return record.charts.signalled_within(stands_for)


def _cause_of_distrust(record: TrackRecord) -> Doubt | None:
    """The commonest first doubt of the newest units, if far too many of them have one."""
    newest = record.rows.tail(UNITS_JUDGED_FOR_TRUST)
    newest_result_time = record.charts.rows["time"].max()
    first_doubts: Counter[Doubt] = Counter()
    for doubts, time in zip(newest["doubts"], newest["time"], strict=True):
        # Measuring after a stop is the plan at work, and no fault.
        if not doubts or doubts[0].kind is DoubtKind.LEVEL_UNKNOWN:
            continue
        # A lack of results is mended once a result from that time or later has come.
        mended = doubts[0].kind is DoubtKind.NO_RECENT_RESULT and time <= newest_result_time
        if not mended:
            first_doubts[doubts[0]] += 1

    too_many = (1 + record.promise.distrusted) / 2  # Halfway from the promise to all units.
    if len(newest) < LEAST_RESULTS or first_doubts.total() / len(newest) < too_many:
        return None
    # Of equally common doubts, the first in alphabetical order is named.
    return min(first_doubts, key=lambda doubt: (-first_doubts[doubt], describe_doubt(doubt)))
