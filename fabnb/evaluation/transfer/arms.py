"""Which arms are fitted, how each did against the best local model, and which may be champion."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from fabnb.config.settings import Transfer
from fabnb.evaluation.metrics import clearly, gain, scoreboard
from fabnb.evaluation.predictions import validation_rows
from fabnb.models.network import ConFormerModel
from fabnb.study.scores import enough_to_judge, main_score
from fabnb.study.study import Study

SCRATCH = "conformer_scratch"
TREES = "target_trees"
# Each arm that knows the target domain alone, with its model's name in the predictions table.
QUICK_LOCAL_ARMS = {"linear": "target_linear", "trees": TREES, "mean": "target_mean"}
LOCAL_ARMS = {"scratch": SCRATCH} | QUICK_LOCAL_ARMS
NEED_SOURCE_DATA = ("pooled", "prior")  # A saved source model does not bring it.
MOST_NEW_INPUTS_NAMED = 8


class Effect(StrEnum):
    """How an arm did against a rival. `metrics.json` holds these values."""

    HELPED = "helped"
    WORSE = "did worse"
    UNCLEAR = "no clear effect"
    TOO_LITTLE = "too little to tell"
    NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class ArmComparison:
    """What `compare_arms` found.

    Attributes
    ----------
    lead : str
        The model of the arm with the largest mean gain on validation units.
    transfers : bool
        Whether that arm takes anything from the source. Boosted trees lead only if no other ran.
    effects : pandas.DataFrame
        A row for each target domain: the leading arm's gain on test units (`value`, `low`,
        `high`), its `verdict`, the local model that it is `against`, and its verdict on
        `validation` units.
    offered : list of str
        The models that the evaluation chapter shows.
    candidates : list of str
        Those of them that may become the champion.
    barred : list of str
        Those that may not be champion, since on validation units they did clearly worse than a
        ConFormer from scratch in some domain.
    """

    lead: str
    transfers: bool
    effects: pd.DataFrame
    offered: list[str]
    barred: list[str]

    @property
    def candidates(self) -> list[str]:
        return [model for model in self.offered if model not in self.barred]


def arms(options: Transfer, source_is_saved: bool = False) -> dict[str, str]:
    """The arms to fit: those that were asked for, and the local ones that they must beat.

    Parameters
    ----------
    options : Transfer
        The `transfer` section of the settings.
    source_is_saved : bool, default False
        Whether the source is a saved model. The arms that need the source's data are then left out.

    Returns
    -------
    dict of str to str
        Each arm, with the name of its model in the predictions table.

    Examples
    --------
    >>> fabnb.transfer.arms(analysis.settings.transfer, source_is_saved=True)["transfer"]
    'conformer_transfer'
    """
    asked = [arm for arm in options.arms if not (source_is_saved and arm in NEED_SOURCE_DATA)]
    return {arm: "prior" if arm == "prior" else f"conformer_{arm}" for arm in asked} | LOCAL_ARMS


def overlap(
    study: Study, target: str, sources: dict[str, str], networks: dict[str, ConFormerModel]
) -> pd.DataFrame:
    """How much each target domain has to learn from, and which inputs it shares with its source.

    Parameters
    ----------
    study : Study
        With the units of every target domain.
    target : str
        The result whose measured units are counted.
    sources : dict of str to str
        The source of each target domain.
    networks : dict of str to ConFormerModel
        The fitted network of each source.

    Returns
    -------
    pandas.DataFrame
        A row for each target domain.
    """
    before_test = study.folds()[-1].fit
    rows = []
    for domain, source in sources.items():
        in_domain = study.units["domain"] == domain
        has_readings = ~np.isnan(study.table[in_domain]).all(axis=0)
        sensors = set(study.columns["sensor"][has_readings])
        inherited = set(networks[source].seen)
        row = {
            "target": domain,
            "source": source,
            "measured units to learn from": study.targets[target][before_test & in_domain].count(),
            "shared inputs": len(sensors & inherited),
            "new inputs": ", ".join(sorted(sensors - inherited)[:MOST_NEW_INPUTS_NAMED]),
        }
        rows.append(row)
    return pd.DataFrame(rows)


def compare_arms(
    table: pd.DataFrame, study: Study, target: str, options: Transfer, seed: int
) -> ArmComparison:
    """Compare each arm with the best local model, by a paired bootstrap over lots.

    Validation units choose the leading arm and bar harmful ones. Test units choose nothing.

    Parameters
    ----------
    table : pandas.DataFrame
        The predictions of every model that `arms` names.
    study : Study
        The study that they are of.
    target : str
        The result on which the leading arm is chosen and reported.
    options : Transfer
        The `transfer` section of the settings.
    seed : int
        The seed of the bootstrap.

    Returns
    -------
    ArmComparison
        The leading arm, its effect in each domain, and the models that may become the champion.
    """
    fitted = set(table["model"])
    asked = [model for arm, model in arms(options).items() if arm in options.arms]
    asked = [model for model in asked if model in fitted]
    validation = validation_rows(table, study.folds())
    test = table[table["split"] == "test"]

    def effects(rows: pd.DataFrame, rivals: pd.DataFrame) -> pd.DataFrame:
        return _effects(rows[rows["model"].isin(asked)], rivals, study, seed)

    on_validation = effects(validation, _best_local(validation, study)).loc[target]
    on_test = effects(test, _best_local(test, study)).loc[target]
    against_scratch = effects(validation, validation[validation["model"] == SCRATCH])
    harmful = against_scratch[against_scratch["verdict"] == Effect.WORSE]

    lead = _leading_model(on_validation)
    result = on_test.loc[lead].assign(validation=on_validation.loc[lead]["verdict"])
    return ArmComparison(
        lead=lead,
        transfers=lead != TREES,
        effects=result.fillna({"validation": Effect.NOT_CHECKED}),
        offered=[*asked, SCRATCH, LOCAL_ARMS["linear"]],
        barred=sorted(set(harmful.index.get_level_values("model"))),
    )


def _leading_model(effects: pd.DataFrame) -> str:
    mean_gains = effects["value"].groupby("model").mean().fillna(0)
    from_source = mean_gains.drop(TREES, errors="ignore")
    return TREES if from_source.empty else from_source.idxmax()


def _best_local(rows: pd.DataFrame, study: Study) -> pd.DataFrame:
    """For each target and domain, the rows of the local model that did best on these very units."""
    local = rows[rows["model"].isin(LOCAL_ARMS.values())]
    best = []
    for (target, _), place in local.groupby(["target", "domain"]):
        binary = study.layout.targets[target].binary
        scores = scoreboard(place, binary)[main_score(binary)]
        ranked = scores.sort_values(ascending=not binary, kind="stable")
        best.append(place[place["model"] == ranked.index[0]])
    return pd.concat(best)


def _effects(rows: pd.DataFrame, rivals: pd.DataFrame, study: Study, seed: int) -> pd.DataFrame:
    """By target, model and domain: the gain over the rival on the same units, and its verdict."""
    found = {}
    for (target, model, domain), arm in rows.groupby(["target", "model", "domain"]):
        rival = rivals[(rivals["target"] == target) & rivals["row"].isin(arm["row"])]
        binary = study.layout.targets[target].binary
        gained = gain(arm, rival, binary, seed)
        verdict = clearly(gained, Effect.HELPED, Effect.WORSE, Effect.UNCLEAR)
        failures = arm["actual"].sum() if binary else None
        if not enough_to_judge(arm["lot"].nunique(), failures):
            verdict = Effect.TOO_LITTLE
        against = rival["model"].iat[0]
        found[target, model, domain] = {**gained, "verdict": verdict, "against": against}
    frame = pd.DataFrame.from_dict(found, orient="index")
    return frame.rename_axis(["target", "model", "domain"]).sort_index()
