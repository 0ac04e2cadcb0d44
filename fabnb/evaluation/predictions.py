"""The one predictions table, and how a model stage hands its models to evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from fabnb.models.base import Model
from fabnb.models.members import Member
from fabnb.study.folds import Fold
from fabnb.study.study import Study

# Models that have a fixed name in the table.
CHAMPION = "champion"
CONSTANT = "constant"
CEILING = "simulator ceiling"

PREDICTIONS_FILE = "predictions.parquet"
CANDIDATES_FILE = "models.json"
CANDIDATES = TypeAdapter(dict[str, Member])
SAVABLE_CLASSES = get_args(get_args(Member)[0])  # `Member` is an annotated union.


def predict_forward(
    name: str,
    fitted: Sequence[Model],
    study: Study,
    folds: Sequence[Fold],
    domains: Sequence[str] = (),
) -> pd.DataFrame:
    """One row per measured unit and target, from one fitted model per fold.

    `held_out` rows come from the fold's model, which never saw them. The remaining train rows
    come from the model of the `test` fold, which did. `domains` limits the rows to those domains.
    """
    wanted = study.has_result
    if domains:
        wanted = wanted & study.units["domain"].isin(domains).to_numpy()
    held_out = np.any([fold.held for fold in folds], axis=0)

    predicted = np.full(study.targets.shape, np.nan)
    for model, fold in zip(fitted, folds, strict=True):
        rows = wanted & fold.held
        if fold.is_test:
            rows |= wanted & ~held_out
        if rows.any():
            predicted[rows] = model.predict(study.take(rows), study)
    return _as_table(name, predicted, held_out, study)


def _as_table(name: str, predicted: np.ndarray, held_out: np.ndarray, study: Study) -> pd.DataFrame:
    """The cells of `predicted` that have a result, target by target."""
    actual = study.targets.to_numpy(float)
    target, row = np.nonzero(~np.isnan(predicted + actual).T)
    weights = np.asarray(study.units.get("weight", np.ones(len(study))))
    units = study.units.loc[row, ["unit", "split", "period", "lot", "domain"]]
    return units.reset_index(drop=True).assign(
        target=study.targets.columns[target],
        model=name,
        actual=actual[row, target],
        predicted=predicted[row, target],
        held_out=held_out[row],
        row=row,
        weight=weights[row],
    )


def rows_of(table: pd.DataFrame, model: str, target: str) -> pd.DataFrame:
    return table[(table["model"] == model) & (table["target"] == target)]


def validation_rows(table: pd.DataFrame, folds: Sequence[Fold]) -> pd.DataFrame:
    """The out-of-fold rows that choices may rest on: their labels arrived before the test."""
    known_before_test = folds[-1].fit
    return table[table["held_out"] & known_before_test[table["row"]]]


def save_models(folder: Path, table: pd.DataFrame, candidates: dict[str, Member]) -> None:
    """`candidates` are the models, as fitted for the test, that may become the champion.

    A class that `Member` does not list cannot be saved, so it is only compared.
    """
    savable = {name: model for name, model in candidates.items() if type(model) in SAVABLE_CLASSES}
    table.to_parquet(folder / PREDICTIONS_FILE, index=False)
    (folder / CANDIDATES_FILE).write_bytes(CANDIDATES.dump_json(savable))


def load_models(*folders: Path) -> tuple[pd.DataFrame, dict[str, Member]]:
    """The predictions and candidates of those stages that applied to the study."""
    tables = []
    candidates: dict[str, Member] = {}
    for folder in folders:
        if (folder / CANDIDATES_FILE).exists():
            tables.append(pd.read_parquet(folder / PREDICTIONS_FILE))
            candidates |= CANDIDATES.validate_json((folder / CANDIDATES_FILE).read_bytes())
    if not tables:
        return pd.DataFrame(), candidates
    return pd.concat(tables, ignore_index=True), candidates


def ceiling(like: pd.DataFrame, simulated: Path) -> pd.DataFrame:
    """The simulator's own truth as a model, on one model's rows. Empty for real data."""
    truth_file = simulated / "truth.parquet"
    if not truth_file.exists():
        return like.iloc[:0]
    rows = like.merge(pd.read_parquet(truth_file), on=["unit", "target"])
    return rows.assign(model=CEILING, predicted=rows["ideal"])[like.columns]
