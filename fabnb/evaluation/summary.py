"""The figures that `metrics.json` holds, for `fabnb diff` and `dvc metrics`."""

import json
import math
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from fabnb.evaluation.champion import Choice
from fabnb.evaluation.metrics import CHANCE_AUC, interval, lot_weights, scoreboard
from fabnb.evaluation.predictions import CHAMPION, CONSTANT, rows_of
from fabnb.evaluation.replay_figures import Replay
from fabnb.evaluation.verdict import Verdict
from fabnb.study.scores import main_score, scores

SIGNIFICANT_DIGITS = 4


def champion_figures(
    choice: Choice, verdict: Verdict, alarm_budget: float, seed: int
) -> dict[str, Any]:
    """The champion of one target, and the interval of each of its test scores."""
    rows = rows_of(choice.table[choice.table["split"] == "test"], CHAMPION, verdict.target)
    draws = scores(rows, verdict.binary, lot_weights(rows["lot"], seed), alarm_budget)
    return {
        "champion": " + ".join(sorted(choice.shares[verdict.target])),
        "usable": verdict.usable,
        "test_units": verdict.units,
        "test_failures": verdict.failures,
        **draws.apply(interval).to_dict(),
    }


def model_figures(
    validation: pd.DataFrame, board: pd.DataFrame, verdict: Verdict
) -> dict[str, Any]:
    """Each model's main score on one target: in its `validation` rows, and on the test `board`."""
    rows = validation[validation["target"] == verdict.target]
    validation_scores = scoreboard(rows, verdict.binary)[main_score(verdict.binary)]
    by_model = validation_scores.sort_index().to_dict()
    if verdict.binary:  # Pooled folds differ in failure rate, which would give it a ranking.
        by_model[CONSTANT] = CHANCE_AUC
    others = board.drop(CHAMPION).sort_index()
    return {
        "validation": by_model,
        "models": others["value"].to_dict(),
        "model_intervals": others[["low", "high"]].to_dict("index"),
    }


def service_figures(replay: Replay, verdict: Verdict) -> dict[str, Any]:
    """How one target did in the replay, and how the plan did: with its own audits, and others."""
    escapes = [replay.sampling.failures - caught for caught in replay.sampling.caught_by_draw]
    calibration = "expected_per_seen" if verdict.binary else "coverage"
    return {
        f"{main_score(verdict.binary)}_in_service": replay.score(verdict.target),
        calibration: replay.calibration(verdict.target)["value"],
        "measured_share": replay.units["measured"].mean(),
        "escapes": escapes[0],
        "escapes_over_draws": {
            "mean": fmean(escapes),
            "least": min(escapes),
            "most": max(escapes),
            "draws": len(escapes),
        },
        "beats_random": replay.proof.value,
    }


def write_summary(summary: dict[str, Any], path: Path) -> None:
    """Write a study's figures as JSON, for `fabnb diff` and `dvc metrics`.

    Numbers keep four significant digits, so that a file changes only when a result does. A figure
    that could not be worked out is left out.

    Parameters
    ----------
    summary : dict
        Figures by name, in dictionaries of any depth.
    path : pathlib.Path
        The file to write.

    Examples
    --------
    >>> from pathlib import Path
    >>> path = Path("metrics.json")
    >>> fabnb.metrics.write_summary({"rmse": 0.412345, "r2": np.nan}, path)
    >>> print(path.read_text(), end="")
    {
      "rmse": 0.4123
    }
    """
    path.write_text(json.dumps(_rounded(summary), indent=2) + "\n", newline="\n")


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(inner) for key, inner in value.items() if not _is_nan(inner)}
    if isinstance(value, float):
        return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
    return value


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)
