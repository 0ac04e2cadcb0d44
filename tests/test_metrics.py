import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, root_mean_squared_error

from fabnb import metrics


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("digits", range(4))  # With fewer digits, more units tie.
def test_weighted_scores_agree_with_scikit_learn(seed, digits):
    rng = np.random.default_rng(seed)
    predicted = rng.random(200).round(digits)
    rows = pd.DataFrame({"predicted": predicted, "actual": rng.random(200) < 0.1 + predicted / 2})
    weights = metrics.lot_weights(pd.Series(np.arange(200) // 7), seed, draws=2)
    for found, weight in zip(
        metrics.scores(rows, True, weights).itertuples(), weights, strict=True
    ):
        given = {"sample_weight": weight}
        assert found.roc_auc == pytest.approx(roc_auc_score(rows["actual"], predicted, **given))
        assert found.pr_auc == pytest.approx(
            average_precision_score(rows["actual"], predicted, **given)
        )
        assert found.rmse == pytest.approx(
            root_mean_squared_error(rows["actual"], predicted, **given)
        )


def test_recall_shares_alarms_between_tied_units():
    rows = pd.DataFrame({"predicted": [0.9, 0.5, 0.5, 0.1], "actual": [1, 1, 0, 1]})
    assert metrics.scores(rows, True, budget=0.5)["recall"].item() == pytest.approx(1.5 / 3)
    assert metrics.scores(rows.assign(predicted=0.2), True)["recall"].item() == pytest.approx(0.1)
    assert np.isnan(metrics.scores(rows.assign(actual=0), True)["roc_auc"].item())


def test_the_bootstrap_counts_lots_and_pairs_models():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"actual": 0.0, "predicted": rng.normal(size=40).repeat(25), "row": range(1000)}
    )

    def width(lots):
        draws = metrics.scores(rows, False, metrics.lot_weights(lots, 0))["rmse"]
        return np.ptp(metrics.interval(draws)[["low", "high"]])

    assert width(rows["row"] // 25) / width(rows["row"]) == pytest.approx(5, rel=0.25)
    rows["lot"] = rows["row"] // 25
    assert metrics.gain(rows, rows.assign(predicted=1.01 * rows["predicted"]), False, 0)["low"] > 0
