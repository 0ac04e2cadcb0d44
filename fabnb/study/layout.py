"""What the axes of a study mean."""

from pydantic import BaseModel

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.study.maps import SiteMap
from fabnb.study.schema import Schema

UNIT_STEP = "unit"  # The step that holds a table's own columns.
DURATION = "duration"  # The feature that holds how long each step of a trace took.
MOST_VALUES = 10**9


def check_size(units: int, steps: int, features: int) -> None:
    """Refuse a study that would not fit in memory, before its array is made."""
    if units * steps * features > MOST_VALUES:
        raise InputError(
            f"{units:,} units by {steps} steps by {features:,} features is over the limit of "
            f"{MOST_VALUES:,} values. Use fewer files, columns (`ignore`) or steps (`derive`)."
        )


class Feature(BaseModel, frozen=True):
    """One number that a unit may have at each step."""

    sensor: str  # The user's column name.
    statistic: str = ""  # How a trace was summarised; empty for a table column.

    @property
    def name(self) -> str:
        return f"{self.sensor} ({self.statistic})" if self.statistic else self.sensor


class Layout(BaseModel):
    """What the axes of a study mean. A saved model keeps it, to read new units alike.

    Attributes
    ----------
    steps : list of str
        The recipe's steps. A table's own columns are in the step `unit`.
    features : list
        What is recorded at each step. Each has a `sensor`, a `statistic` and a `name`.
    context : list of str
        The text columns.
    targets : dict
        Each target's options by name: whether it is `binary`, and its `lower` and `upper` limit.
    deciding : list of str
        The targets that decide a unit's fate: those that can fail or, if none can, all of them.
    dated : bool
        Whether times are seconds since 1970, rather than a tool's own clock.
    maps : dict
        The map of each measurement that is taken at several sites.

    Examples
    --------
    >>> layout = analysis.study.layout
    >>> [feature.name for feature in layout.features]
    ['Temp', 'Pressure', 'Flow']
    >>> layout.targets["Thick"].upper
    102.5
    """

    steps: list[str]
    features: list[Feature]
    context: list[str]
    targets: dict[str, Target]
    dated: bool = False
    schemas: dict[str, Schema] = {}  # Of the `table` and the `traces`.
    maps: dict[str, SiteMap] = {}
    all_watched_decide: bool = False  # Even a target that cannot fail, beside one that can.

    @property
    def deciding(self) -> list[str]:
        """The targets that decide a unit's fate: of the watched, those that can fail, if any."""
        watched = self.watched
        if self.all_watched_decide:
            return watched
        specs = self.targets
        return [name for name in watched if specs[name].binary or specs[name].has_limits] or watched

    @property
    def watched(self) -> list[str]:
        """The targets that matter in themselves: of a map's, those with limits or else its mean."""
        passed_over: set[str] = set()
        for name, site_map in self.maps.items():
            with_limits = [target for target in site_map.derived if self.targets[target].has_limits]
            passed_over |= {name, *site_map.derived} - set(with_limits or [name])
        return [name for name in self.targets if name not in passed_over]

    def column(self, step: int, feature: int) -> str:
        """The name of the feature and step at these positions."""
        name = self.features[feature].name
        return name if self.steps[step] == UNIT_STEP else f"{name} @ {self.steps[step]}"

    def is_step_duration(self, step: int, feature: int) -> bool:
        """Whether these positions hold how long a step took, rather than a column of the user's."""
        return self.steps[step] != UNIT_STEP and self.features[feature] == Feature(sensor=DURATION)

    @property
    def column_names(self) -> list[str]:
        """The name of each column of `Study.table`."""
        return [
            self.column(step, feature)
            for step in range(len(self.steps))
            for feature in range(len(self.features))
        ]
