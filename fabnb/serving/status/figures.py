"""The figures of `fabnb status`, under the names that it prints."""

import numpy as np
import pandas as pd

from fabnb.config.options import Target
from fabnb.policy.decisions import Action, Basis
from fabnb.serving.status.process import Shift, audit_weights
from fabnb.serving.status.track_record import LATELY, LEAST_RESULTS, TrackRecord
from fabnb.study.scores import failed, main_score, scores

type Figures = dict[str, float]


def figures_of(record: TrackRecord, spec: Target) -> Figures:
    """Errors are those of units with sound inputs. A figure that cannot be had is left out."""
    rows = record.rows
    skipped = (rows["action"] == Action.SKIP).sum()
    figures = {
        "units": len(rows),
        "results": rows["actual"].count(),
        "measured": 1 - skipped / len(rows),
        "held": (rows["action"] == Action.HOLD).mean(),
        "distrusted": (~rows["trusted"]).mean(),
    }
    if rows["gross"].any():
        figures["set_aside"] = rows["gross"].sum()

    low_risk = rows["basis"].isin([Basis.LOW_RISK, Basis.RANDOM_AUDIT])
    audits = rows.loc[low_risk & ~rows["gross"], "actual"].dropna().to_numpy()
    results = rows.assign(weight=audit_weights(rows))[rows["sound"]]
    if len(results):
        figures |= _scores(results, spec.binary, record.promise.score)
        figures |= _calibration(results, spec.binary)
    if len(results) >= LEAST_RESULTS and not spec.binary:
        figures |= _levels(results.tail(LATELY))
    if skipped and len(audits) and (spec.binary or spec.has_limits):
        figures |= _escapes(skipped, failed(audits, spec))
    return figures


def _scores(results: pd.DataFrame, binary: bool, promised: float) -> Figures:
    name = main_score(binary)
    averaged = results.assign(predicted=results["moving_average"]).dropna(subset="predicted")
    of_moving_average = scores(averaged, binary)[name].item() if len(averaged) else np.nan
    return {
        name: scores(results, binary)[name].item(),
        f"{name}_promised": promised,
        f"{name}_moving_average": of_moving_average,
    }


def _calibration(results: pd.DataFrame, binary: bool) -> Figures:
    actual = results["actual"]
    shares = results["weight"] / results["weight"].sum()
    bias = shares @ (actual - results["predicted"])
    if binary:
        return {"bias": bias, "failures": actual.sum(), "expected": results["predicted"].sum()}
    return {"bias": bias, "coverage": shares @ actual.between(results["low"], results["high"])}


def _levels(results: pd.DataFrame) -> Figures:
    """A shift that the model has followed leaves no error, but it shows here."""
    shift = Shift.of(results)
    return {
        "level_shift": shift.size,
        "level_noise": shift.noise,
        "recalibration": (results["predicted"] - results["raw"]).mean(),
    }


def _escapes(skipped: int, audit_failed: np.ndarray) -> Figures:
    """Failures among the skipped units at the audits' rate, with a Clopper-Pearson bound."""
    from scipy.stats import beta

    failures = audit_failed.sum()
    passes = max(len(audit_failed) - failures, 1e-9)  # The distribution needs more than none.
    return {
        "escapes": skipped * failures / len(audit_failed),
        "escapes_at_most": skipped * beta.ppf(0.95, failures + 1, passes),
    }
