"""The newest measurements, kept in a saved model so that feedback carries on after training."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from fabnb.data.study import Study
from fabnb.features.history import known_at, streams, with_history
from fabnb.features.stored import Array, Stored

NEWEST, NEWEST_PER_STREAM = 2500, 100
TEXT, TIMES = ["unit", "lot", "domain", "chamber"], ["time", "arrival"]


class Recent(Stored):
    text: Array
    times: Array
    targets: Array

    @classmethod
    def fit(cls, study: Study) -> Self:
        units = study.units[study.units["feedback"]]
        units = units.iloc[np.argsort(known_at(units), kind="stable")]
        rows = units.tail(NEWEST).index.union(
            units.groupby(streams(units)).tail(NEWEST_PER_STREAM).index
        )
        return cls(
            text=units.loc[rows, TEXT].to_numpy().astype(str),
            times=units.loc[rows, TIMES].to_numpy(float),
            targets=study.targets.loc[rows].to_numpy(float),
        )

    def inform(self, new: Study, named: bool) -> Study:
        """The new units with their history, from these measurements and from their own.

        `named` says that ids identify units, so that a unit sent again replaces its old record.
        """
        old = pd.DataFrame(self.text, columns=TEXT).assign(
            **dict(zip(TIMES, self.times.T, strict=True))
        )
        untimed = new.units["time"].isna()
        # A unit without a time is taken to be running now, with its own result still to come.
        units = new.units.assign(
            time=new.units["time"].fillna(np.nanmax([*known_at(old), *known_at(new.units)]) + 1),
            arrival=new.units["arrival"].mask(untimed),
        )
        replaced = new.targets.notna().any(axis=1) & units["arrival"].notna() | untimed
        key = "unit" if named else "time"
        kept = ~old[key].isin(units.loc[replaced, key]).to_numpy()
        both = pd.concat([old[kept], units], ignore_index=True)
        labels = pd.DataFrame(
            np.vstack([self.targets[kept], new.targets]), columns=new.targets.columns
        )
        timeline = with_history(replace(new, units=both, targets=labels))
        return replace(new, units=timeline.units.iloc[kept.sum() :].reset_index(drop=True))
