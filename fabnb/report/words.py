"""Names and numbers as a reader sees them."""

import math
import textwrap
from collections.abc import Mapping, Sequence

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
    "in_service": "Champion, in service",
    "simple_guess": "Best simple guess",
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
    """Give the models and scores of a frame their full names, from `LABELS`.

    Parameters
    ----------
    frame : pandas.DataFrame
        Usually indexed by model, with scores for columns. Other names are left as they are.

    Returns
    -------
    pandas.DataFrame
        A renamed copy.

    Examples
    --------
    >>> board = pd.DataFrame({"roc_auc": [0.8, 0.7]}, index=["lightgbm", "mine"])
    >>> fabnb.report.readable(board)
              ROC-AUC
    LightGBM      0.8
    mine          0.7
    """
    return frame.rename(index=LABELS, columns=LABELS)


def number(value: float) -> str:
    """Write a number to about three significant digits, with its trailing zeros.

    Parameters
    ----------
    value : float
        Any number. A very small or very large one gets an exponent.

    Returns
    -------
    str
        The number as the book writes it.

    Examples
    --------
    >>> [fabnb.report.number(value) for value in (0.5, 12.345, 12345.6, 1.234e-7)]
    ['0.500', '12.35', '12,346', '1.23e-07']
    """
    size = abs(float(value))
    if size < 0.001 or size >= 1e9 or not math.isfinite(size):
        return f"{value + 0:.3g}"  # Adding zero turns -0 into 0.
    if size < 1:
        return f"{value:.3f}"
    if size < 100:
        return f"{value:.2f}"
    if size < 1000:
        return f"{value:,.1f}"
    return f"{value:,.0f}"


def shorten(name: object, most: int = 50, line: int = 0) -> str:
    """Cut the middle out of a long name.

    Both ends stay, since a sensor's name often differs from its neighbours' only at the end.

    Parameters
    ----------
    name : object
        A name, or anything that `str` turns into one.
    most : int, default 50
        The most characters to keep.
    line : int, default 0
        If not zero, the name is also wrapped into lines of this many characters.

    Returns
    -------
    str
        The name, with an ellipsis where it was cut.

    Examples
    --------
    >>> fabnb.report.shorten("Chamber_wall_temperature_zone_12", most=20)
    'Chamber_…ure_zone_12'
    """
    text = str(name)
    if len(text) > most:
        start = text[: most // 2 - 2]
        end = text[-most // 2 - 1 :]
        text = f"{start}…{end}"
    return textwrap.fill(text, line) if line else text


def listed(names: Sequence[str], most: int) -> str:
    """List the first few names, and count the rest.

    Parameters
    ----------
    names : sequence of str
        The names, in the order in which to list them.
    most : int
        How many to spell out.

    Returns
    -------
    str
        The names, separated by commas.

    Examples
    --------
    >>> fabnb.report.listed(["Temp", "Pressure", "Flow", "Power"], most=2)
    'Temp, Pressure and 2 more'
    """
    text = ", ".join(names[:most])
    if len(names) > most:
        text += f" and {len(names) - most} more"
    return text


def mix(shares: Mapping[str, float]) -> str:
    """Name a mix of models, for a table's cell.

    Parameters
    ----------
    shares : mapping of str to float
        Each model's share, as one target's entry in ``choice.shares``.

    Returns
    -------
    str
        The models' full names, with their shares if there are several.

    Examples
    --------
    >>> fabnb.report.mix({"lightgbm": 0.7, "linear": 0.3})
    '70% LightGBM + 30% Linear model'
    """
    names = [LABELS.get(model, model) for model in shares]
    if len(names) == 1:
        return names[0]
    parts = zip(shares.values(), names, strict=True)
    return " + ".join(f"{share:.0%} {name}" for share, name in parts)
