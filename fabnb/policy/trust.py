"""Whether a unit is like those that the model learnt from, and if not, why."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.usual import LONGEST_STREAK, ColumnKinds, UsualReadings
from fabnb.spelling import key
from fabnb.study.layout import Layout
from fabnb.study.stored import Stored
from fabnb.study.study import Study

FEW_UNITS = 100  # A domain with fewer has not shown all that is normal for it.


class Trust(Stored):
    """The categories, chambers and readings that training saw."""

    domains: dict[str, UsualReadings]
    categories: dict[str, list[str]]  # For each text column whose values recur.
    chambers: list[str]
    relied_on: list[str]  # Sensors that the model leans on get the stricter checks.

    @classmethod
    def fit(cls, study: Study, relied_on: list[str]) -> Self:
        domain_rows = study.units.groupby("domain").indices
        domains = {name: UsualReadings.fit(study.take(rows)) for name, rows in domain_rows.items()}
        small_domains = [name for name, rows in domain_rows.items() if len(rows) < FEW_UNITS]
        if small_domains:
            pooled = UsualReadings.fit(study)
            for name in small_domains:
                domains[name] = domains[name].widened_towards(pooled)
        categories = {
            name: sorted(column.unique())
            for name, column in study.context.items()
            if _values_recur(column)
        }
        chambers = sorted(study.units["chamber"].unique())
        return cls(domains=domains, categories=categories, chambers=chambers, relied_on=relied_on)

    def without_retired_sensors(self, study: Study) -> Self:
        """A copy that does not miss the sensors that were blank all through the study's test.

        The verdict was earned without them.
        """
        test = study.take(study.units["split"] == "test")
        domains = dict(self.domains)
        for name, rows in test.units.groupby("domain").indices.items():
            if name in domains and len(rows) >= LONGEST_STREAK:
                retired = np.isnan(test.table[rows]).all(axis=0)
                present = np.where(retired, 0, domains[name].present)
                domains[name] = domains[name].model_copy(update={"present": present})
        return self.model_copy(update={"domains": domains})

    def respell(self, study: Study) -> Study:
        """A copy in which names that differ only in case or spacing have their trained spelling."""
        places = {"domain": list(self.domains), "chamber": self.chambers}
        return replace(
            study,
            context=_respelled(study.context, self.categories),
            units=_respelled(study.units, places),
        )

    def without_sentinels(self, study: Study) -> Study:
        """Blank the readings, such as -9999, that would mislead a model learning from them."""
        table = np.array(study.table)
        for name, rows in study.units.groupby("domain").indices.items():
            if name in self.domains:
                sentinels = self.domains[name].sentinels(table[rows])
                table[rows] = np.where(sentinels, np.nan, table[rows])
        return replace(study, values=table.reshape(study.values.shape))

    def find_doubts(self, study: Study, earlier: Study | None = None) -> list[list[Doubt]]:
        """Each unit's doubts. The `earlier` units can show that a sensor has been stuck."""
        doubts: list[list[Doubt]] = [[] for _ in range(len(study))]
        for row, doubt in self._category_doubts(study):
            doubts[row].append(doubt)
        for row, chamber in enumerate(study.units["chamber"].tolist()):
            # A chamber is made of text columns, one of which may have been named already.
            if not doubts[row] and chamber not in self.chambers:
                doubts[row].append(Doubt(DoubtKind.UNSEEN_CHAMBER, chamber))
        for row, domain in enumerate(study.units["domain"].tolist()):
            if domain not in self.domains:
                doubts[row].append(Doubt(DoubtKind.UNSEEN_DOMAIN, domain))
        for row, doubt in self._sensor_doubts(study, earlier):
            doubts[row].append(doubt)
        # A sensor has a column for each step and statistic, and is named only once.
        return [list(dict.fromkeys(found)) for found in doubts]

    def _category_doubts(self, study: Study) -> Iterator[tuple[int, Doubt]]:
        for name, categories in self.categories.items():
            seen = set(categories)
            for row, value in enumerate(study.context[name].tolist()):
                if value in seen:
                    continue
                kind = DoubtKind.UNSEEN_CATEGORY if value else DoubtKind.MISSING_CATEGORY
                yield row, Doubt(kind, name, value)

    def _sensor_doubts(self, study: Study, earlier: Study | None) -> Iterator[tuple[int, Doubt]]:
        if not study.layout.features:
            return
        # The earlier units take the rows after the study's.
        studies = [study, earlier] if earlier else [study]
        table = np.concatenate([part.table for part in studies]) if earlier else study.table
        domains = _joined_column(studies, "domain")
        chambers = _joined_column(studies, "chamber")
        time_order = np.argsort(_joined_column(studies, "time"), kind="stable")
        for domain in set(domains[: len(study)]) & set(self.domains):
            rows = time_order[domains[time_order] == domain]
            wanted = rows < len(study)
            found = self._check_readings(domain, table[rows], chambers[rows], wanted, study.layout)
            for place, doubt in found:
                yield rows[place], doubt

    def _check_readings(
        self,
        domain: str,
        readings: np.ndarray,
        chambers: np.ndarray,
        wanted: np.ndarray,
        layout: Layout,
    ) -> Iterator[tuple[int, Doubt]]:
        """The doubts of the `wanted` ones among a domain's units, which come in time order."""
        usual = self.domains[domain]
        sensors = [feature.sensor for feature in layout.features] * len(layout.steps)
        relied_on = np.array([sensor in self.relied_on for sensor in sensors])
        streaks = _longest_streaks(readings, chambers)
        faults = {
            DoubtKind.MISSING_SENSOR: usual.missing(readings, streaks, relied_on),
            DoubtKind.DEAD_SENSOR: usual.dead(readings, streaks, relied_on, ColumnKinds.of(layout)),
            DoubtKind.FAR_READING: usual.far(readings, relied_on),
        }
        for kind, cells in faults.items():
            for place, column in np.argwhere(cells & wanted[:, None]).tolist():
                yield place, Doubt(kind, sensors[column])


def _values_recur(column: pd.Series) -> bool:
    """False for a column such as a batch number, where a new value is nothing unusual."""
    cut = 3 * len(column) // 4
    return column[cut:].isin(column[:cut].unique()).mean() > 0.5


def _respelled(frame: pd.DataFrame, known_names: dict[str, list[str]]) -> pd.DataFrame:
    frame = frame.copy(deep=False)
    for column, names in known_names.items():
        unknown = set(frame[column].tolist()) - set(names)
        if unknown:
            spellings = {key(name): name for name in names}
            corrections = {name: spellings.get(key(name), name) for name in unknown}
            frame[column] = frame[column].replace(corrections)
    return frame


def _joined_column(studies: list[Study], name: str) -> np.ndarray:
    return np.concatenate([study.units[name].to_numpy() for study in studies])


def _longest_streaks(readings: np.ndarray, chambers: np.ndarray) -> np.ndarray:
    """The streak over all units or, if longer, in the chamber, which has gauges of its own."""
    streaks = _streak_lengths(readings)
    names = set(chambers)
    if len(names) > 1:
        for name in names:
            rows = chambers == name
            streaks[rows] = np.maximum(streaks[rows], _streak_lengths(readings[rows]))
    return streaks


def _streak_lengths(readings: np.ndarray) -> np.ndarray:
    """The length of the streak of equal or blank readings that each is in, down each column."""
    comparable = np.nan_to_num(readings, nan=np.inf)
    starts_streak = np.ones(readings.shape, bool)
    starts_streak[1:] = comparable[1:] != comparable[:-1]
    streak_numbers = np.cumsum(starts_streak.ravel(order="F"))
    return np.bincount(streak_numbers)[streak_numbers].reshape(readings.shape, order="F")
