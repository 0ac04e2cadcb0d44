"""Scores computed from the predictions table, with a paired bootstrap over lots."""

import numpy as np
import pandas as pd

DRAWS = 400
CELLS_AT_ONCE = 1_000_000
LEAST_FAILURES = 10  # With fewer, an interval says next to nothing.


def lot_weights(lots: pd.Series, seed: int, draws: int = DRAWS) -> np.ndarray:
    """`[1 + draws, unit]`: the sample itself, then resamples of whole lots.

    The same lots and seed give the same resamples, which is what pairs two models.
    """
    codes, names = pd.factorize(lots, sort=True)
    chance = np.full(len(names), 1 / len(names))
    counts = np.random.default_rng(seed).multinomial(len(names), chance, size=draws)
    return np.vstack([np.ones(len(names)), counts]).astype(np.float32)[:, codes]


def scores(
    rows: pd.DataFrame, binary: bool, weights: np.ndarray | None = None, budget: float = 0.1
) -> pd.DataFrame:
    """One row of scores for each row of weights. NaN where a class is absent.

    A unit also counts as often as its own `weight` says.
    """
    actual, predicted = rows["actual"].to_numpy(float), rows["predicted"].to_numpy(float)
    weights = np.ones((1, len(rows))) if weights is None else weights
    if len(weights) > 1 and weights.size > CELLS_AT_ONCE:
        halves = [scores(rows, binary, half, budget) for half in np.array_split(weights, 2)]
        return pd.concat(halves, ignore_index=True)
    weights = weights * np.asarray(rows.get("weight", 1), float)
    total = weights.sum(axis=1)
    if not binary:
        error = predicted - actual
        rmse, mae = np.sqrt(weights @ error**2 / total), weights @ np.abs(error) / total
        centred = actual - actual.mean()
        variance = weights @ centred**2 / total - (weights @ centred / total) ** 2
        explained = 1 - rmse**2 / np.where(variance > 1e-12 * rmse**2, variance, np.nan)
        return pd.DataFrame({"rmse": rmse, "mae": mae, "r2": explained})

    size, fails = _ranked_counts(actual, predicted, weights)
    flagged, caught = size.cumsum(axis=1), fails.cumsum(axis=1)
    failures = np.where((caught[:, -1] > 0) & (caught[:, -1] < total), caught[:, -1], np.nan)
    # Tied units share the alarms that are left, as they would if picked at random.
    alarmed = np.clip((budget * total[:, None] - flagged + size) / np.maximum(size, 1e-9), 0, 1)
    outranked = ((size - fails) * (caught - fails / 2)).sum(axis=1)
    return pd.DataFrame(
        {
            "recall": (fails * alarmed).sum(axis=1) / failures,
            "pr_auc": (fails * caught / np.maximum(flagged, 1e-9)).sum(axis=1) / failures,
            "roc_auc": outranked / (failures * (total - failures)),
            "accuracy": weights @ ((predicted >= 0.5) == actual).astype(float) / total,
            "rmse": np.sqrt(weights @ (predicted - actual) ** 2 / total),
        }
    )


def _ranked_counts(
    actual: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`[draw, rank]`: units and failures, the riskiest first. Ties share a rank, and so do the
    passes between two failures, since their order changes no score."""
    from scipy.sparse import csr_array

    tie = np.unique(-predicted, return_inverse=True)[1]
    failing = np.bincount(tie, actual) > 0
    rank = np.append(0, np.cumsum(failing[1:] | failing[:-1]))[tie]
    places = rank, np.arange(len(rank))
    size, fails = (csr_array((count, places)) @ weights.T for count in (actual**0, actual))
    return size.T, fails.T


def interval(draws: pd.Series) -> pd.Series:
    """The score on the sample, and the 95% interval of its resamples."""
    low, high = draws.iloc[1:].quantile([0.025, 0.975])
    return pd.Series({"value": draws.iloc[0], "low": low, "high": high})


def main_score(binary: bool) -> str:
    return "roc_auc" if binary else "rmse"


def gain(rows: pd.DataFrame, rival: pd.DataFrame, binary: bool, seed: int) -> pd.Series:
    """How much better one model's main score is than a rival's on the same units."""
    if not np.array_equal(rows["row"], rival["row"]):
        raise ValueError("Models can only be compared on the same units, in the same order.")
    weights = lot_weights(rows["lot"], seed)
    ours, theirs = (scores(side, binary, weights)[main_score(binary)] for side in (rows, rival))
    return interval(ours - theirs if binary else theirs - ours)


def scoreboard(
    table: pd.DataFrame, binary: bool, by: str | list[str] = "model", budget: float = 0.1
) -> pd.DataFrame:
    """Counts and scores, without intervals, for each group of one target's rows."""

    def line(rows: pd.DataFrame) -> pd.Series:
        counts = {"units": len(rows)} | ({"failures": rows["actual"].sum()} if binary else {})
        return pd.Series(counts | scores(rows, binary, budget=budget).iloc[0].to_dict())

    return table.groupby(by, sort=False).apply(line)


def with_intervals(table: pd.DataFrame, binary: bool, seed: int) -> pd.DataFrame:
    """Each model's main score on one target's rows, with its interval; the best comes first."""

    def line(rows: pd.DataFrame) -> pd.Series:
        return interval(scores(rows, binary, lot_weights(rows["lot"], seed))[main_score(binary)])

    board = table.groupby("model", sort=False).apply(line)
    return board.sort_values("value", ascending=not binary, kind="stable")


def clearly(gain: pd.Series, better: str, worse: str, neither: str) -> str:
    return better if gain["low"] > 0 else worse if gain["high"] < 0 else neither
