"""The `data` section of a study: its files and the role of each column."""

import re
from collections.abc import Iterable
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fabnb.config.roles import Role
from fabnb.config.section import Names, Section, option

# Finds a tester file's name, or a glob of them.
STDF = re.compile(r"(?i)\.(stdf|std)\*?(\.(gz|bz2|xz|zip|\*))?$")
TimeUnit = Literal["seconds", "milliseconds", "microseconds", "nanoseconds", "spreadsheet_days"]


def _date_as_text(written: Any) -> Any:
    """YAML reads a date without quotes as a date. Its text is kept to the second."""
    if isinstance(written, date):
        return written.isoformat()[: len("2026-03-14T08:00:00")]
    return written


Moment = Annotated[
    str,
    Field(pattern=r"^(latest|\d{4}-\d\d-\d\d(T\d\d:\d\d(:\d\d)?)?)$"),
    BeforeValidator(_date_as_text),
]


class Target(Section):
    """A column to predict: pass/fail, or a measurement that may have spec limits."""

    fail: Names = option([], "Values that mean a failure. Makes this a pass/fail target.")
    passing: Names = option(
        [], "Values that mean a pass; any other is unmeasured. Needed when there are several."
    )
    lower: float | None = option(None, "Lower spec limit of a measurement.")
    upper: float | None = option(None, "Upper spec limit of a measurement.")
    limits_for: Literal["sites", "mean", "spread"] = option(
        "sites", "What the limits apply to, where a unit has several sites."
    )

    @property
    def binary(self) -> bool:
        """Whether the target is pass/fail, rather than a measurement."""
        return bool(self.fail)

    @property
    def has_limits(self) -> bool:
        return self.lower is not None or self.upper is not None

    @model_validator(mode="after")
    def _is_pass_fail_or_measured(self) -> Self:
        if self.fail and self.has_limits:
            raise ValueError("give either `fail` or spec limits, not both")
        if self.passing and not self.fail:
            raise ValueError("`passing` needs `fail`")
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError("`lower` must be below `upper`")
        return self


class Format(Section):
    """How files are written, where the reader should not work that out."""

    encoding: str | None = option(None, "Text encoding, such as `cp932`. Detected when unset.")
    delimiter: str | None = option(None, "Field separator. Detected when unset.")
    decimal: Literal[".", ","] | None = option(None, "Settles numbers such as 1,234.")
    header_row: int | None = option(None, "Line that holds the column names, from 1.", ge=1)
    sheet: str | None = option(None, "Excel sheet to read, or a pattern such as `2026-*`.")
    date_order: Literal["day_first", "month_first", "year_first"] | None = option(
        None, "Settles dates such as 03/04/2026."
    )
    time_unit: TimeUnit | None = option(None, "Settles times that are numbers, such as 46095.5.")
    time_format: str | None = option(None, "Any other spelling of times, such as `%y%m%d%H%M%S`.")


class Derived(Section):
    """A new text column that groups the values of another."""

    source: str = option(..., "The column to group.")
    groups: dict[str, Names] = option(..., "Each new value, with the source values it stands for.")


class Traces(Section):
    """Files of samples that a tool took while it processed each unit."""

    files: Names = option(..., "Trace files: a path, a glob or a list of them.")
    time: str | None = option(None, "Sample time column. Defaults to the study's `time`.")
    step: str | None = option(None, "Recipe step column. Without it, traces are cut in segments.")
    segments: int = option(4, "Equal segments per trace when there is no step.", ge=1, le=64)
    sensor: str | None = option(None, "Long layout: the column that names the sensor.")
    value: str | None = option(None, "Long layout: the column that holds the reading.")
    file_name: str | None = option(None, "Where file names hold the id, such as `etch_{Wafer}_*`.")
    engine: Literal["local", "spark", "duckdb"] = option(
        "local", "Where traces are read and reduced. `duckdb` is an earlier name for `local`."
    )
    format: Format | None = option(
        None, "Overrides for trace files. Unset: the study's, less `header_row` and `sheet`."
    )

    @model_validator(mode="after")
    def _long_layout_has_both_columns(self) -> Self:
        if (self.sensor is None) != (self.value is None):
            raise ValueError("the long layout needs both `sensor` and `value`")
        return self


class Data(Section):
    """A study's files, and the role of each of their columns."""

    files: Names = option(
        ..., "The table of units: paths or globs. Several tables are joined by `id`.", min_length=1
    )
    targets: dict[str, Target] = option(
        {}, "What to predict, by column name. With none, the study learns what is normal."
    )
    id: Names = option([], "Columns that identify a unit. Without them, each row is one unit.")
    file_name: str | None = option(None, "Where tables' names hold the id: `map_{Wafer}_*`.")
    time: str | None = option(None, "When the unit was processed. `Day+Clock` joins two columns.")
    lot: str | None = option(None, "Lot column. A lot is never split.")
    domain: Names = option([], "Columns that tell factories, recipes or tool sets apart.")
    chamber: Names = option([], "Columns that name the chamber. Defaults to `domain`.")
    context: Names = option([], "Columns to treat as categories although they hold numbers.")
    ignore: Names = option([], "Columns to leave out.")
    keep: Names = option([], "Columns to use although they seem to give the answer away.")
    missing: Names = option([], "Sentinels that mean no value, such as -9999.")
    valid: dict[str, tuple[float | None, float | None]] = option(
        {}, "`[low, high]` by column. A value outside counts as missing."
    )
    derive: dict[str, Derived] = option({}, "New text columns that group another's values.")
    measured_at: str | None = option(None, "Column that says when a measurement arrived.")
    delay_hours: float | None = option(
        None, "Hours from a unit's end until its measurement arrives.", ge=0
    )
    site: Names = option([], "Column that names the site, or the sites' columns: `CD_*`.")
    x: str | None = option(None, "Column of a site's or die's X coordinate.")
    y: str | None = option(None, "Column of its Y coordinate.")
    positions: dict[str, tuple[float, float]] = option({}, "`[x, y]` for sites with only a name.")
    test_site: str | None = option(None, "Column that says which tester site probed a die.")
    bin: str | None = option(None, "Column of a die's bin. For STDF, `hard_bin` when unset.")
    log_until: Moment | None = option(
        None, "Also learn from what the scoring log held at this UTC date or time, or `latest`."
    )
    format: Format = option(Format(), "Overrides for how files are read.")
    traces: Traces | None = option(None, "Tool traces, joined to the table by `id`.")

    @model_validator(mode="after")
    def _roles_come_together(self) -> Self:
        if not self.id and (self.traces or self.site or self.x):
            raise ValueError("`traces`, `site` and `x` need `id`, which says whose rows they are")
        if (self.x is None) != (self.y is None):
            raise ValueError("give both `x` and `y`, or neither")
        return self

    @model_validator(mode="after")
    def _valid_ranges_are_in_order(self) -> Self:
        for name, (low, high) in self.valid.items():
            if low is not None and high is not None and low > high:
                raise ValueError(f"`valid` for {name!r} must be [low, high]")
        return self

    @property
    def roles(self) -> dict[str, Role]:
        """The role of each column that is named. Of several, the one further down counts."""
        traces = self.traces or Traces(files=[])
        columns_by_role: dict[Role, Iterable[str | None]] = {
            Role.IGNORED: self.ignore,
            Role.GROUPED: [derived.source for derived in self.derive.values()],
            Role.CONTEXT: [*self.derive, *self.context],
            Role.STEP: [traces.step],
            Role.SENSOR_NAME: [traces.sensor],
            Role.SENSOR_VALUE: [traces.value],
            Role.SITE: [*self.site, self.x, self.y, self.test_site, self.bin],
            Role.ID: self.id,
            Role.LOT: [self.lot],
            Role.CHAMBER: self.chamber,
            Role.DOMAIN: self.domain,
            Role.TIME: [self.time, traces.time],
            Role.MEASURED_AT: [self.measured_at],
            Role.TARGET: self.targets,
        }
        return {name: role for role, names in columns_by_role.items() for name in names if name}

    @property
    def labels(self) -> list[str]:
        """The named columns that are read as text, even if they hold numbers."""
        names = [
            *self.id,
            self.lot,
            *self.site[:1],  # Several names are the sites' own columns, which hold measurements.
            self.test_site,
            self.bin,
            *self.domain,
            *self.chamber,
            *self.context,
            *self.derive,
        ]
        return [name for name in dict.fromkeys(names) if name]

    @property
    def has_sites(self) -> bool:
        """Whether a unit may have several sites. The dies of a tester file are sites."""
        has_tester_files = any(STDF.search(file) for file in self.files)
        return has_tester_files or Role.SITE in self.roles.values()

    @property
    def never_leaks(self) -> list[str]:
        """Columns exempt from the leak check. A chamber that all failures share is a finding."""
        return [*self.keep, *self.domain, *self.chamber]

    @property
    def has_feedback(self) -> bool:
        """Whether we know when labels arrive, and so may use earlier ones."""
        return self.measured_at is not None or self.delay_hours is not None
