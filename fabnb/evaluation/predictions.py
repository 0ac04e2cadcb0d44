"""The one predictions table, and how a model stage hands its models to evaluation."""

from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from fabnb.models.base import Model
from fabnb.models.members import Member
from fabnb.study.splits import Fold
from fabnb.study.study import Study

KINDS = get_args(get_args(Member)[0])
MODELS = TypeAdapter(dict[str, Member])


def predict_forward(
    name: str,
    fitted: Sequence[Model],
    study: Study,
    folds: Sequence[Fold],
    domains: Sequence[str] = (),
) -> pd.DataFrame:
    """One row per measured unit and target, for one model per fold.

    `held_out` rows come from the fold's model, which never saw them; the remaining train rows
    come from the model of the `test` fold, which did. `domains` limits the rows to those domains.
    """
    wanted = study.targets.notna().any(axis=1).to_numpy()
    if domains:
        wanted = wanted & study.units["domain"].isin(domains).to_numpy()
    held_out = np.any([fold.held for fold in folds], axis=0)
    predicted = np.full(study.targets.shape, np.nan)
    for model, fold in zip(fitted, folds, strict=True):
        rows = wanted & ((fold.held | ~held_out) if fold.name == "test" else fold.held)
        if rows.any():
            predicted[rows] = model.predict(study.take(rows), study)

    actual = study.targets.to_numpy(float)
    target, row = np.nonzero(~np.isnan(predicted + actual).T)
    return (
        study.units.loc[row, ["unit", "split", "period", "lot", "domain"]]
        .assign(
            target=study.targets.columns[target],
            model=name,
            actual=actual[row, target],
            predicted=predicted[row, target],
            held_out=held_out[row],
            row=row,
            weight=np.asarray(study.units.get("weight", np.ones(len(study))))[row],
        )
        .reset_index(drop=True)
    )


def validation_rows(table: pd.DataFrame, study: Study, folds: Sequence[Fold]) -> pd.DataFrame:
    """The out-of-fold rows that choices may rest on: their labels arrived before the test."""
    return table[table["held_out"] & folds[-1].fit[table["row"]]]


def save_models(folder: Path, table: pd.DataFrame, candidates: dict[str, Member]) -> None:
    """`candidates` are the models, as fitted for the test, that may become the champion.

    A class that `Member` does not list cannot be saved, so it is only compared.
    """
    candidates = {name: model for name, model in candidates.items() if type(model) in KINDS}
    table.to_parquet(folder / "predictions.parquet", index=False)
    (folder / "models.json").write_bytes(MODELS.dump_json(candidates))


def load_models(*folders: Path) -> tuple[pd.DataFrame, dict[str, Member]]:
    """The predictions and candidates of the stages that ran."""
    ran = [folder for folder in folders if (folder / "models.json").exists()]
    tables = [pd.read_parquet(folder / "predictions.parquet") for folder in ran]
    candidates: dict[str, Member] = {}
    for folder in ran:
        candidates |= MODELS.validate_json((folder / "models.json").read_bytes())
    return pd.concat(tables, ignore_index=True) if ran else pd.DataFrame(), candidates


def ceiling(like: pd.DataFrame, simulated: Path) -> pd.DataFrame:
    """The simulator's own truth as a model, on one model's rows. Empty for real data."""
    if not (simulated / "truth.parquet").exists():
        return like.iloc[:0]
    rows = like.merge(pd.read_parquet(simulated / "truth.parquet"), on=["unit", "target"])
    return rows.assign(model="simulator ceiling", predicted=rows["ideal"])[like.columns]
