"""Decide, in training, which steps, features and categories a study has."""

import re
from itertools import compress

import numpy as np

from fabnb.config.options import Target
from fabnb.config.roles import Role
from fabnb.errors import InputError
from fabnb.read.columns import ColumnReader
from fabnb.read.contribution import Contribution, FeatureName, TraceContribution
from fabnb.read.joining import TIME_IN_THE_WEEK, Join
from fabnb.spelling import key
from fabnb.study.layout import UNIT_STEP, Feature, Layout
from fabnb.study.schema import Clock, FileKind

FEW_CATEGORIES = 20  # Text with more values than this is a category only if they repeat.
DATE = re.compile(  # As a category, a date would never come again.
    r"(19|20)\d\d[-/.年]\d\d?[-/.月]\d|\d\d?[-/.]\d\d?[-/.](19|20)\d\d|\d\d?/\d\d?/\d\d\b"
    r"|(?i:\d\d?[ -](jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ -]\d\d)"
)


def choose_layout(join: Join, targets: dict[str, Target], columns: ColumnReader) -> Layout:
    _require_named_columns(join, columns)
    steps = []
    features: list[FeatureName] = []
    context = []
    for contribution in join.contributions:
        has_readings = _has_readings(contribution)
        if has_readings.any():
            steps += contribution.steps
        features += compress(contribution.features, has_readings)
        context += [
            name for name, cells in contribution.labels.items() if _is_context(name, cells, columns)
        ]
    if not features:
        _require_something_else(join, bool(context), columns)
        steps = [UNIT_STEP]
        features = [FeatureName(TIME_IN_THE_WEEK)]
    schemas = {FileKind.TABLE: join.tables[0].schema}
    if join.traces:
        schemas[FileKind.TRACES] = join.traces.schema
    clock = join.contributions[0].schema.clock or join.contributions[-1].schema.clock
    return Layout(
        steps=list(dict.fromkeys(steps)),
        features=[
            Feature(sensor=sensor, statistic=statistic)
            for sensor, statistic in dict.fromkeys(features)
        ],
        context=list(dict.fromkeys(context)),
        targets=targets,
        dated=clock is Clock.DATES,
        schemas={kind.value: schema for kind, schema in schemas.items()},
    )


def _require_something_else(join: Join, has_categories: bool, columns: ColumnReader) -> None:
    """Without sensors, a study can still learn from its categories or from earlier results."""
    data = columns.data
    has_times = any(np.isfinite(table.time).any() for table in join.tables)
    if not (data.targets and has_times and (has_categories or data.has_feedback)):
        raise InputError(
            f"{', '.join(data.files)} has no column of numbers to predict from. Add sensor "
            "columns, another table (--join) or traces (--traces). To predict a target from "
            "categories alone, give --time; from earlier results alone, also --delay-hours or "
            f"--measured-at.\n{columns.audit.text()}"
        )
    columns.audit.note(
        "There is no sensor, so models have only the categories, any earlier results and the "
        f"'{TIME_IN_THE_WEEK}', in days from Monday. Units to be scored need their time."
    )


def _require_named_columns(join: Join, columns: ColumnReader) -> None:
    """Every column that the options put to use must be in one of the files."""
    data = columns.data
    site_columns = join.tables[0].schema.sites
    # Where sites are columns, `site` holds patterns, and their target needs no column of its own.
    exempt = [*data.site, *site_columns.values()] if site_columns else []
    used = [name for name, role in data.roles.items() if role is not Role.IGNORED]
    needed = [name for name in used if name not in exempt] + [*data.valid, *data.keep]
    columns.require(needed, ", ".join(data.files), columns.seen)


def _has_readings(contribution: Contribution) -> np.ndarray:
    """A table's blank column is no sensor. In traces, each sensor has every statistic."""
    if isinstance(contribution, TraceContribution):
        return np.ones(len(contribution.features), bool)
    return ~np.isnan(contribution.values).all(axis=(0, 1))


def _is_context(name: str, cells: np.ndarray, columns: ColumnReader) -> bool:
    role = columns.roles.get(key(name))
    if role:
        return role in (Role.CONTEXT, Role.DOMAIN, Role.CHAMBER)
    filled = cells[cells != ""]
    values = set(filled)
    if not 0 < len(values) <= max(FEW_CATEGORIES, len(filled) / 2):
        return False
    if sum(bool(DATE.match(value)) for value in values) > len(values) / 2:
        columns.dates.add(key(name))
        return False
    return True


def note_layout(layout: Layout, columns: ColumnReader) -> None:
    """Tell the audit what became of each column, and how the files were read."""
    audit = columns.audit
    roles = {key(feature.sensor): "sensor" for feature in layout.features}
    roles |= {key(name): Role.CONTEXT for name in layout.context}
    roles |= columns.roles
    texts = {name for schema in layout.schemas.values() for name in schema.texts}
    for column_key, name in columns.seen.items():
        if column_key in roles:
            audit.role(name, roles[column_key])
        else:
            audit.role(name, "dropped", _why_dropped(name, texts, columns))
    for name in columns.data.ignore:
        if key(name) not in columns.seen:
            audit.note(f"`ignore` names '{name}', which is in none of the files.")
    for kind, schema in layout.schemas.items():
        audit.note(f"Read the {kind} with {schema.describe()}.")


def _why_dropped(name: str, texts: set[str], columns: ColumnReader) -> str:
    if not columns.is_inferred(key(name)):
        return "has no name; give it a role by this one, or list it under `keep`"
    if key(name) in columns.dates:
        return "further times; list it under `context` to use it"
    if name in texts:
        return "text that seldom repeats; list it under `context` to use it"
    return "holds no readings to use"
