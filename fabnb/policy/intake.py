"""What is kept from the models before they learn: giveaway columns and gross results."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from fabnb.config.options import Data
from fabnb.errors import InputError
from fabnb.policy.uncertainty import has_failed
from fabnb.serving.log import Log, keyed
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.earlier import Earlier
from fabnb.study.leaks import find_leaks
from fabnb.study.plausible import Ranges, gross, result_ranges
from fabnb.study.stored import Stored
from fabnb.study.study import Layout, Study

CHANCE = "chance_measured"
LogPath = Path | str | None
NAMED = 8  # The most gross results that a note lists.


class Intake(Stored):
    """How a study's files were read and screened. Scoring treats new files alike."""

    data: Data
    layout: Layout  # Of the files, so with the columns that no model sees.
    left_out: list[str] = []
    passing_numbers: dict[int, tuple[float, float]] = {}  # By column of `Study.table`.
    passing_words: dict[str, list[str]] = {}
    ranges: dict[str, Ranges] = {}  # Believable results, by target.
    earlier: Earlier | None = None  # Where the units that ran before help to predict.

    def warnings(self, study: Study) -> np.ndarray:
        """For each unit, a left-out column that is unlike every passing unit's, or nothing."""
        found = np.full(len(study), "", object)
        for column, (low, high) in self.passing_numbers.items():
            values = study.table[:, column]
            found[(values < low) | (values > high)] = study.columns["sensor"][column]
        for name, words in self.passing_words.items():
            found[~study.context[name].map(key).isin(["", *words])] = name
        return np.where(found == "", "", "unlike the passing units in " + found)

    def save(self, folder: Path) -> None:
        (folder / "intake.json").write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / "intake.json").read_bytes())


def screen(study: Study, data: Data, audit: Audit, log: LogPath = None) -> tuple[Study, Intake]:
    """A split study as the models may see it. No test row decides what is left out.

    `units` gains `weight`, the number of units that a measured one stands for, and
    `<target>: set aside` with any gross results. The audit gains what was done.
    """
    early = (study.units["split"] != "test").to_numpy()
    study = study.with_patterns(early)
    intake = Intake(data=data, layout=study.layout)
    chances = [f.sensor for f in study.layout.features if key(f.sensor) == CHANCE]
    weights = _weights(study, bool(data.id), chances, log, audit)
    study = replace(study, units=study.units.assign(weight=weights))
    study = _without_gross_results(study, early, intake, audit)
    leaks = find_leaks(study.take(early).without(chances), data.never_leaks)
    for column, reason in leaks.items():
        audit.role(column, "left out", reason)
        audit.note(
            f"'{column}' seems to give the answer away, so no model sees it. If it is known "
            "before the unit is measured, list it under `keep` (--keep)."
        )
    _watch(study.take(early), list(leaks), intake)
    intake.left_out = [*leaks, *chances]
    study = study.without(intake.left_out)
    if not study.layout.features:
        raise InputError(
            "No numeric column is left to predict from. See `data.keep` and `data.ignore`."
        )
    return study, intake


def _without_gross_results(study: Study, early: np.ndarray, intake: Intake, audit: Audit) -> Study:
    units, targets = study.units.copy(), study.targets.copy()
    for name, spec in study.layout.targets.items():
        source = next((n for n, own in study.layout.maps.items() if name in own.derived), name)
        if spec.binary or key(source) in map(key, intake.data.valid):
            continue
        labels = study.targets[name].to_numpy()
        ranges = result_ranges(
            np.where(early, labels, np.nan), units["domain"].to_numpy(), study.table
        )
        intake.ranges[name] = ranges
        if (wild := gross(units, labels, ranges)).any():
            units[f"{name}: set aside"] = np.where(wild, labels, np.nan)
            targets.loc[wild, name] = np.nan
            audit.note(
                f"{set_aside(name, units['unit'][wild], labels[wild])} No model learns from them. "
                "If they are real, give the target a `valid` range that holds them."
            )
    return replace(study, units=units, targets=targets)


def set_aside(target: str, units: Iterable[str], values: np.ndarray) -> str:
    named = [f"{unit} ({value:g})" for unit, value in zip(units, values, strict=True)]
    more = f" and {len(named) - NAMED:,} more" * (len(named) > NAMED)
    shown = ", ".join(named[:NAMED])
    return f"Results for '{target}' set aside as far from all others: {shown}{more}."


def _watch(study: Study, names: list[str], intake: Intake) -> None:
    """A column that is left out may be a real sensor after all, so scoring still looks at it."""
    if not names:
        return
    passing = study.take(study.targets.notna().any(axis=1) & ~has_failed(study))
    for name in sorted(set(names) & set(study.layout.context)):
        intake.passing_words[name] = sorted(set(passing.context[name].map(key)))
    for column in study.columns.index[study.columns["sensor"].isin(names)]:
        values = pd.Series(passing.table[:, column], dtype=float).dropna()
        if values.empty:
            intake.passing_numbers[column] = (np.inf, -np.inf)
        elif not (values.is_unique and (values % 1 == 0).all()):  # Row numbers say nothing.
            intake.passing_numbers[column] = (values.min(), values.max())


def _weights(
    study: Study, named: bool, chances: list[str], log: LogPath, audit: Audit
) -> np.ndarray:
    """Where a plan chose what to measure, an audited unit also stands for the skipped ones."""
    weights = np.ones(len(study))
    for name in chances:
        audit.role(name, "chance of being measured")
        chance = study.frame()[name].to_numpy(float)
        if ((chance < 0) | (chance > 1)).any():
            raise InputError(f"'{name}' must hold chances from 0 to 1, as `fabnb score` writes it.")
        weights = 1 / np.where(chance > 0, chance, 1)
    measured = study.targets.notna().any(axis=1).to_numpy()
    if log and Path(log).is_file():
        with Log(Path(log)) as opened:
            logged = opened.weights(keyed(study.without(chances), named), measured)
        weights = np.where(np.isnan(logged), weights, logged)
    weights = np.where(measured, weights, 1)
    if (audited := weights > 1).any():
        audit.note(
            f"A sampling plan chose which units were measured. Its {audited.sum():,} audits stand "
            f"for {weights[audited].sum():,.0f} low-risk units, and scores are weighted so."
        )
    return weights
