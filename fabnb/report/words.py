"""Names and numbers as a reader sees them."""

import math
import textwrap
from collections.abc import Sequence

import pandas as pd

LABELS = {
    "constant": "Constant guess",
    "moving_average": "Moving average",
    "stump": "One-split tree",
    "linear": "Linear model",
    "adaptive": "Adaptive regression",
    "lasso": "Lasso with squares",
    "forest": "Random forest",
    "extra_trees": "Extra trees",
    "sensor_trees": "Extra trees, no feedback",
    "lightgbm": "LightGBM",
    "tracker": "Drift tracker",
    "normal": "Distance from normal",
    "hn_transformer": "HN Sparse Transformer",
    "sparse_transformer": "Sparse Transformer",
    "transformer": "Transformer",
    "dcn": "DCN",
    "dnn": "DNN",
    "autoencoder": "Autoencoder",
    "stacked_autoencoder": "Stacked autoencoder",
    "xlnet": "XLNet",
    "conformer": "ConFormer",
    "conformer_scratch": "ConFormer, target only",
    "conformer_transfer": "ConFormer, transferred",
    "conformer_unchanged": "ConFormer, source weights",
    "conformer_head_only": "ConFormer, new head",
    "conformer_full": "ConFormer, fully tuned",
    "conformer_anchored": "ConFormer, anchored",
    "conformer_pooled": "ConFormer, pooled",
    "target_trees": "LightGBM, target only",
    "target_linear": "Regression, target only",
    "target_mean": "Average, target only",
    "prior": "Regression from the source",
    "champion": "Champion",
    "simulator ceiling": "Simulator's ceiling",
    "recall": "Recall at the alarm budget",
    "pr_auc": "PR-AUC",
    "roc_auc": "ROC-AUC",
    "accuracy": "Accuracy",
    "rmse": "RMSE",
    "r2": "R²",
    "mae": "Mean absolute error",
}


def readable(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame indexed by model, with scores for columns, under their full names."""
    return frame.rename(index=LABELS, columns=LABELS)


def number(value: float) -> str:
    """About three significant digits, with trailing zeros kept."""
    size = abs(float(value))
    if size < 0.001 or size >= 1e9 or not math.isfinite(size):
        return f"{value + 0:.3g}"
    return f"{value:,.{0 if size >= 1000 else 1 if size >= 100 else 2 if size >= 1 else 3}f}"


def shorten(name: object, most: int = 50, line: int = 0) -> str:
    """Keeps both ends: a long sensor name often differs from its neighbours only at the end.
    With a `line`, the name is also wrapped to that many characters."""
    text = str(name)
    text = text if len(text) <= most else f"{text[: most // 2 - 2]}…{text[-most // 2 - 1 :]}"
    return textwrap.fill(text, line) if line else text


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
