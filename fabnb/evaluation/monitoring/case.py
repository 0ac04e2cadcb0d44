"""One unit, with its scores and the normal units that it is compared with."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from fabnb.study.study import Study

PEERS = 60
LEAST_ALIKE = 10  # With fewer normal units of its own, a chamber or domain borrows from the rest.
NOTES = ("named", "in_training", "segmented")  # The fields that are saved as JSON.


@dataclass(frozen=True)
class UnitCase:
    """What `fabnb show` gathers about one unit, and hands to its notebook.

    Parameters
    ----------
    unit : Study
        The unit alone.
    peers : Study
        Normal units to compare it with.
    scores : pandas.DataFrame
        Its scores, as `predict` gives them. `scored_at` is empty if they are not from the log.
    samples : pandas.DataFrame, optional
        Raw samples of the unit and its peers: `unit`, `sensor`, `step` and `value`.
    named : list of str, optional
        The columns that its reasons name.
    in_training : bool, optional
        Whether the saved model has learnt from it.
    segmented : bool, optional
        Whether the traces have no steps, and were only cut up to be summarised.

    Attributes
    ----------
    unit, peers, scores, samples, named, in_training
        As given.
    has_target : bool
        Whether the study has a target.
    origin : dict of str to str
        Its `lot`, `domain` and `chamber`, where they are known and differ.
    time : pandas.Timestamp or None
        When it ran, in a study that has dates.
    reported_scores : pandas.DataFrame
        The scores without those of a map's patterns, which mean little alone.
    doubts : list of str
        The doubts about the predictions that decide its fate.

    Methods
    -------
    load

    Examples
    --------
    >>> study = analysis.study
    >>> case = fabnb.monitoring.UnitCase(study.take([239]), study, model.predict(wafers[239:]))
    >>> case.origin["lot"], str(case.time)
    ('L029', '2026-01-30 21:00:00')
    """

    unit: Study
    peers: Study
    scores: pd.DataFrame
    samples: pd.DataFrame = field(default_factory=pd.DataFrame)
    named: list[str] = field(default_factory=list)
    in_training: bool = False
    segmented: bool = False

    @property
    def name(self) -> str:
        return self.scores["unit"].iloc[0]

    @property
    def has_target(self) -> bool:
        return bool(self.peers.layout.targets)

    @property
    def origin(self) -> dict[str, str]:
        units = self.unit.units.assign(lot=self.unit.real_lots)
        distinct = units.iloc[0][["lot", "domain", "chamber"]].drop_duplicates()
        return {role: name for role, name in distinct.items() if name}

    @property
    def time(self) -> pd.Timestamp | None:
        seconds = self.unit.units["time"].iloc[0]
        if self.unit.layout.dated and pd.notna(seconds):
            return pd.to_datetime(seconds, unit="s")
        return None

    @property
    def reported_scores(self) -> pd.DataFrame:
        maps = self.peers.layout.maps.values()
        patterns = [amount for site_map in maps for amount in site_map.amounts]
        return self.scores[~self.scores["target"].isin(patterns)]

    @property
    def doubts(self) -> list[str]:
        scores = self.scores
        if self.has_target:
            scores = scores[scores["target"].isin(self.peers.layout.deciding)]
        return [doubts for doubts in scores["doubts"].unique() if doubts]

    def save(self, folder: Path) -> None:
        self.unit.save(folder / "unit")
        self.peers.save(folder / "peers")
        self.scores.to_parquet(folder / "scores.parquet")
        self.samples.to_parquet(folder / "samples.parquet")
        notes = {name: getattr(self, name) for name in NOTES}
        (folder / "notes.json").write_text(json.dumps(notes), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Read a case.

        Parameters
        ----------
        folder : str or pathlib.Path
            Where `fabnb show` put it.

        Returns
        -------
        UnitCase
        """
        folder = Path(folder)
        return cls(
            unit=Study.load(folder / "unit", mapped=False),
            peers=Study.load(folder / "peers", mapped=False),
            scores=pd.read_parquet(folder / "scores.parquet"),
            samples=pd.read_parquet(folder / "samples.parquet"),
            **json.loads((folder / "notes.json").read_bytes()),
        )


def normal_peers(study: Study, unit: Study, is_bad: np.ndarray) -> Study:
    """The good units nearest to `unit` in time, from its own domain and chamber if they can be."""
    units = study.units
    subject = unit.units.iloc[0]
    eligible = ~is_bad & (units["unit"] != subject["unit"])
    for role in ("domain", "chamber"):
        alike = eligible & (units[role] == subject[role])
        if alike.sum() >= LEAST_ALIKE:
            eligible = alike
    distance = (units.loc[eligible, "time"] - subject["time"]).abs()
    return study.take(np.sort(distance.sort_values().index[:PEERS]))
