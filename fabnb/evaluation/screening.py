"""Keep giveaway columns and gross results from the models, and weigh the units."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.policy.intake import CHANCE_COLUMN, Intake
from fabnb.serving.weights import logged_weights
from fabnb.serving.wording import describe_set_aside
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.layout import Layout
from fabnb.study.leaks import find_leaks
from fabnb.study.plausible import Ranges, gross, result_ranges, with_long_tails
from fabnb.study.scores import has_failed
from fabnb.study.study import Study

INTAKE_FILE = "intake.json"

type LogPath = Path | str | None


def screen(study: Study, data: Data, audit: Audit, log: LogPath = None) -> tuple[Study, Intake]:
    """A split study as the models may see it. No test row decides what is left out.

    `units` gains `weight`, the number of units that a measured one stands for. Gross results move
    from `targets` to `set_aside`. The audit gains what was done.
    """
    before_test = (study.units["split"] != "test").to_numpy()
    study = study.with_patterns(before_test)
    sensors = [feature.sensor for feature in study.layout.features]
    chance_columns = [sensor for sensor in sensors if key(sensor) == CHANCE_COLUMN]
    weights = _weights(study, data, chance_columns, log, audit)
    study = replace(study, units=study.units.assign(weight=weights))

    ranges = _believable_results(study, data, before_test)
    study = _without_gross_results(study, ranges, audit)

    training = study.take(before_test)
    giveaways = _giveaway_columns(training.without(chance_columns), data, audit)
    passing_numbers, passing_words = _values_of_passing_units(training, giveaways)
    intake = Intake(
        data=data,
        layout=study.layout,
        left_out=[*giveaways, *chance_columns],
        passing_numbers=passing_numbers,
        passing_words=passing_words,
        ranges=ranges,
    )
    study = study.without(intake.left_out)
    if not study.layout.features:
        raise InputError(
            "No numeric column is left to predict from. See `data.keep` and `data.ignore`."
        )
    return study, intake


def save_intake(intake: Intake, folder: Path) -> None:
    (folder / INTAKE_FILE).write_text(intake.model_dump_json(), encoding="utf-8")


def load_intake(folder: Path) -> Intake:
    return Intake.model_validate_json((folder / INTAKE_FILE).read_bytes())


def _weights(
    study: Study, data: Data, chance_columns: list[str], log: LogPath, audit: Audit
) -> np.ndarray:
    """Where a plan chose what to measure, an audited unit also stands for the skipped ones."""
    weights = np.ones(len(study))
    for name in chance_columns:
        audit.role(name, "chance of being measured")
        chance = study.frame()[name].to_numpy(float)
        if ((chance < 0) | (chance > 1)).any():
            raise InputError(f"'{name}' must hold chances from 0 to 1, as `fabnb score` writes it.")
        weights = 1 / np.where(chance > 0, chance, 1)

    measured = study.has_result
    if log and Path(log).is_file():
        logged = logged_weights(Path(log), study.without(chance_columns), bool(data.id), measured)
        weights = np.where(np.isnan(logged), weights, logged)
    weights = np.where(measured, weights, 1)

    audits = weights[weights > 1]
    if len(audits):
        audit.note(
            f"A sampling plan chose which units were measured. Its {len(audits):,} audits stand "
            f"for {audits.sum():,.0f} low-risk units, and scores are weighted so."
        )
    return weights


def _believable_results(study: Study, data: Data, before_test: np.ndarray) -> dict[str, Ranges]:
    """For each measurement, unless the user has given it a `valid` range."""
    given_a_range = {key(name) for name in data.valid}
    domains = study.units["domain"].to_numpy()
    ranges = {}
    for name, spec in study.layout.targets.items():
        if spec.binary or key(_source_column(study.layout, name)) in given_a_range:
            continue
        results = np.where(before_test, study.targets[name], np.nan)
        usual = result_ranges(results, domains, study.table)
        ranges[name] = with_long_tails(usual, results, domains, spec.upper)
    return ranges


def _source_column(layout: Layout, target: str) -> str:
    """The user's column that a target is, or that a map derives it from."""
    for name, site_map in layout.maps.items():
        if target in site_map.derived:
            return name
    return target


def _without_gross_results(study: Study, ranges: dict[str, Ranges], audit: Audit) -> Study:
    for name, target_ranges in ranges.items():
        results = study.targets[name].to_numpy()
        is_gross = gross(study.units, results, target_ranges)
        if not is_gross.any():
            continue
        named = describe_set_aside(name, study.units["unit"][is_gross], results[is_gross])
        audit.note(
            f"{named} No model learns from them. "
            "If they are real, give the target a `valid` range that holds them."
        )
        study = study.with_results_set_aside(name, is_gross)
    return study


def _giveaway_columns(study: Study, data: Data, audit: Audit) -> list[str]:
    leaks = find_leaks(study, data.never_leaks)
    for column, reason in leaks.items():
        audit.role(column, "left out", reason)
        audit.note(
            f"'{column}' seems to give the answer away, so no model sees it. If it is known "
            "before the unit is measured, list it under `keep` (--keep)."
        )
    return list(leaks)


def _values_of_passing_units(
    study: Study, names: list[str]
) -> tuple[dict[int, tuple[float, float]], dict[str, list[str]]]:
    """The range of each numeric one of these columns, and the words of each other one."""
    if not names:
        return {}, {}
    passing = study.take(study.has_result & ~has_failed(study))
    numbers = {}
    for column in study.columns.index[study.columns["sensor"].isin(names)]:
        values = pd.Series(passing.table[:, column], dtype=float).dropna()
        counts_rows = values.is_unique and (values % 1 == 0).all()
        if values.empty:
            numbers[column] = (np.inf, -np.inf)  # Any value at all is unlike a pass.
        elif not counts_rows:
            numbers[column] = (values.min(), values.max())
    text_columns = sorted(set(names) & set(study.layout.context))
    words = {name: sorted(set(passing.context[name].map(key))) for name in text_columns}
    return numbers, words
