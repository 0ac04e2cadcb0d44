"""What normal units look like, learnt without labels, and how far a unit is from that."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from fabnb.models.base import Model
from fabnb.models.pca import Pca
from fabnb.study.history import streams
from fabnb.study.stored import Array, Stored
from fabnb.study.study import Study

SCORE = "abnormality"  # What a study with no target predicts.
SMOOTHING = 0.1  # The weight of a unit in its chamber's level.
PATH = 50  # Levels that are saved for each chamber.
NEWEST = 5000  # Units of a domain that are learnt from.
LEAST_UNITS = 5  # For a domain or chamber to have its own level.
FEW_UNITS = 100  # Smaller domains share one chart.
FOLDS, SHOWN = 10, 3
FENCE = 1.9  # Leaves out a few Gaussian units in 1,000, and about 2 in 100 of a power law.
MOST_BAD = 0.07  # Where more units are far out, that is how the tool runs.
WATCHED = ("", "mean", "std")  # A trace's other statistics mostly repeat these, with more noise.


class Chart(Pca):
    """T² and Q, with their limits."""

    limits: Array

    @classmethod
    def fit(cls, values: np.ndarray, deviations: np.ndarray, false_alarms: float) -> Self:
        """Limits come from units that were left out of the fit, in stretches of time."""
        from scipy.stats import chi2

        # A spread is at least what rounding gives, or 1% of a setting that never moved.
        steps = pd.DataFrame(np.diff(np.sort(values, axis=0), axis=0)).replace(0, np.nan).min()
        least = (steps / 12**0.5).fillna(pd.DataFrame(np.abs(values)).max() / 100)
        least = least.replace(0, np.nan).to_numpy(float)
        good = deviations[~_outlying(deviations, least)]
        pca, held_out = Pca.of(good, least), []
        for rows in np.array_split(np.arange(len(good)), min(FOLDS, len(good))):
            others = Pca.of(np.delete(good, rows, axis=0), least, len(pca.axes))
            held_out.append(others.contributions(good[rows]).sum(axis=2))
        scores, rate = np.hstack(held_out), false_alarms / (2 if len(pca.axes) else 1)
        # Box's scaled chi-square reaches beyond few units. Many show their own tail.
        mean, variance = scores.mean(axis=1) + 1e-6, scores.var(axis=1) + 1e-12
        variance *= 1 + 15 / len(good)  # Few units leave the limit itself unsure.
        box = chi2.isf(rate, 2 * mean**2 / variance) * variance / (2 * mean)
        return cls(**dict(pca), limits=np.maximum(box, np.quantile(scores, 1 - rate, axis=1)))

    def shares(self, deviations: np.ndarray) -> np.ndarray:
        """Contributions, as shares of each limit."""
        return (self.contributions(deviations).T / self.limits).T


def _outlying(deviations: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Bad units hide each other, so they are judged by a model of winsorised readings."""
    most = pd.DataFrame(np.abs(deviations)).quantile(0.85).to_numpy()
    scores = Pca.of(deviations.clip(-most, most), least).contributions(deviations).sum(axis=2).T
    outlying = (scores > np.quantile(scores, 0.995, axis=0, method="higher")).any(axis=1)
    # The fence moves out with the tail, so it cuts off bad units and not a long tail. It is set
    # several times, since the worst units widen it for the next worst.
    for _ in range(5):
        median, high = np.quantile(scores[~outlying], [0.5, 0.85], axis=0) + 1e-9
        beyond = (scores > high * (high / median) ** FENCE).any(axis=1)
        outlying = beyond if beyond.sum() <= 4 + MOST_BAD * len(beyond) else outlying
    return outlying


class Level(Stored):
    """A chamber's usual readings at some times in training, the last being its end."""

    times: Array
    path: Array

    def followed(self, units: Study, earlier: Study | None, chart: Chart) -> np.ndarray:
        """The level that each unit met: a moving average of the units before it.

        A held unit leads only where the tool has been before, as after a change of parts. So a
        lasting fault never becomes normal.
        """
        time, low, high = units.units["time"].to_numpy(), self.path.min(0), self.path.max(0)
        start = max(int(np.searchsorted(self.times, time.min())) - 1, 0)
        level, met = self.path[start], np.empty(units.table.shape)
        table, held = units.table, np.zeros(len(units), bool)
        if earlier:
            same = streams(earlier.units) == streams(units.units[:1])
            logged = earlier.take(same & (earlier.units["time"] > self.times[start]))
            time, table = np.append(time, logged.units["time"]), np.vstack([table, logged.table])
            held = np.append(held, logged.units["action"] == "hold")
        in_training = True
        for row in np.argsort(time, kind="stable"):
            if in_training and time[row] > self.times[-1]:  # Whatever old units came with it.
                level, in_training = self.path[-1], False
            if row < len(units):
                met[row] = level
                held[row] = chart.shares(table[row] - level).sum(axis=1).max() > 1
            values = table[row]
            if held[row]:
                values = values.clip(np.fmin(low, level), np.fmax(high, level))
            level = np.where(np.isnan(values), level, level + SMOOTHING * (values - level))
        return met


class Normal(Model):
    """A unit's abnormality is the larger of T² and Q, as a multiple of its limit."""

    kind: Literal["normal"] = "normal"
    false_alarms: float = 0.01
    follows: bool = False  # Whether levels follow drift.
    levels: dict[str, Level] = {}  # By stream, and for a new chamber by domain.
    charts: list[Chart] = []
    domains: dict[str, int] = {}  # Each one's chart.

    def fit(self, study: Study) -> Self:
        study = study.take(~(study.targets == 1).any(axis=1))
        study = study.take(study.units["time"].notna()) if self.follows else study
        by_domain = study.units.groupby("domain")["time"]
        # For a ranking, even a rough level is better than another domain's.
        least = 2 if study.targets.notna().any(axis=None) else LEAST_UNITS
        enough = by_domain.transform("size") >= least
        study = study.take(enough & (by_domain.cumcount(ascending=False) < NEWEST))
        values = np.where(study.columns["statistic"].isin(WATCHED), study.table, np.nan)
        domain, time, levels = study.units["domain"], study.units["time"].to_numpy(), {}
        deviations = np.full(values.shape, np.nan)
        for names in (domain, streams(study.units)):
            for name, rows in domain.groupby(names).indices.items():
                if len(rows) < (least if names is domain else LEAST_UNITS):
                    continue
                path = self._path(pd.DataFrame(values[rows], dtype=float))
                deviations[rows] = values[rows] - path[:-1]
                kept = np.unique(np.linspace(len(rows), 1, PATH if self.follows else 1, dtype=int))
                levels[name] = Level(times=time[rows][kept - 1], path=path[kept])
        small = domain.map(domain.value_counts()) < FEW_UNITS
        chart, charts = pd.factorize(domain.mask(small), use_na_sentinel=False)[0], []
        for number in range(chart.max(initial=-1) + 1):
            rows = (chart == number) | (np.sum(chart == number) < FEW_UNITS / 2)
            charts.append(Chart.fit(values[rows], deviations[rows], self.false_alarms))
        domains = dict(zip(domain, chart.tolist(), strict=True))
        return self.model_copy(update={"levels": levels, "charts": charts, "domains": domains})

    def _path(self, values: pd.DataFrame) -> np.ndarray:
        """The level that each unit met, and the one after. Hampel's filter cuts spikes down."""
        rises, falls = (values.diff() > 0).sum(), (values.diff() < 0).sum()
        counters = rises > 10 * (falls + 1)  # Their jumps and resets are no fault.
        values.loc[:, counters] = np.nan
        typical = (values.rolling(11, 1, center=True) if self.follows else values).quantile(0.5)
        reach = 4 * (values - typical).abs().mean()
        tamed = values.clip(typical - reach, typical + reach, axis=None if self.follows else 1)
        if not self.follows:  # A unit is compared with the mean of the others.
            others = (tamed.sum() - tamed) / (tamed.count() - 1)
            return np.vstack([others, tamed.mean()])
        path = pd.DataFrame(np.vstack([tamed.bfill()[:10].mean(), tamed]))
        return path.ewm(alpha=SMOOTHING, adjust=False, ignore_na=True).mean().to_numpy()

    def inspect(self, study: Study, earlier: Study | None = None) -> tuple[np.ndarray, ...]:
        """Each unit's usual readings, their spread, and its contributions `[T² or Q, unit, column]`
        as shares of the limits. NaN means not checked. `earlier` units move the levels."""
        usual, spread = np.full((2, *study.table.shape), np.nan)
        shares, stream = np.array([usual] * 2), streams(study.units)
        for (domain, name), rows in study.units.groupby(["domain", stream]).indices.items():
            if domain in self.domains:
                chart, level = self.charts[self.domains[domain]], self.levels[domain]
                level = self.levels.get(name, level)
                usual[rows], spread[rows] = level.path[-1], chart.spread
                if self.follows:
                    usual[rows] = level.followed(study.take(rows), earlier, chart)
                shares[:, rows] = chart.shares(study.table[rows] - usual[rows])
        shares[:, np.isnan(study.table - usual).all(axis=1)] = np.nan
        return usual, spread, shares

    def judge(self, study: Study, earlier: Study | None) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's abnormality and, if it is over the limit, the readings that put it there."""
        usual, spread, shares = self.inspect(study, earlier)
        totals, reasons = shares.sum(axis=2), np.full(len(study), "", object)
        names, values = study.columns["name"].tolist(), study.table
        for row in np.flatnonzero(totals.max(axis=0) > 1):
            push = shares[totals[:, row].argmax(), row]
            low, high = usual[row] - 2 * spread[row], usual[row] + 2 * spread[row]
            top = np.argsort(-push, kind="stable")[:SHOWN]
            reasons[row] = "; ".join(
                f"{names[c]} = {values[row, c]:.5g} (usual {low[c]:.5g} to {high[c]:.5g})"
                for c in top[push[top] >= push.max() / 4]
            )
        return totals.max(axis=0), reasons

    def predict(self, study: Study, timeline: Study | None = None) -> np.ndarray:
        """As a chance of failing, for calibration to refine: a half at the limit."""
        domain = study.units["domain"]  # A new domain's units are ranked against the newest one's.
        domain = domain.where(domain.isin(self.domains), ["", *self.domains][-1])
        study = replace(study, units=study.units.assign(domain=domain))
        odds = np.nan_to_num(self.inspect(study)[2].sum(axis=2).max(axis=0), nan=0.5) ** 3
        return np.tile((odds / (1 + odds))[:, None], study.targets.shape[1])
