"""What the advice on settings would have been for the test units, and whether it works."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from fabnb.config.settings import Simulator
from fabnb.evaluation.causes.evidence import Evidence
from fabnb.evaluation.causes.importance import Ranking
from fabnb.simulate import prober
from fabnb.study.study import Study

MOST_UNITS = 2000
TRIED_VALUES = 21  # Of each setting, in the search for the best possible ones.
PROBER_SCENARIOS: dict[str, prober.Temperature] = {"prober_room": "room", "prober_hot": "hot"}


@dataclass(frozen=True)
class AdviceTrial:
    """The advice for the test units that were at risk, as `try_advice` returns it.

    Attributes
    ----------
    aim : float
        The risk that the advice tries to get under.
    settings : pandas.DataFrame
        A row for each trusted unit whose risk was at or over the aim, with its new settings. NaN
        is no change.
    reached : int
        The units that a change brings under the aim.
    improved : int
        The further units whose risk a change lowers, though not that far.
    moves : pandas.DataFrame
        For each setting: how often it is `raised` and `lowered`, the `median size` of a change,
        and whether it is a `claimed cause`.
    """

    aim: float
    settings: pd.DataFrame
    reached: int
    improved: int
    moves: pd.DataFrame


@dataclass(frozen=True)
class ControlExperiment:
    """Expected numbers of damaged records, by the simulator's true risks.

    Attributes
    ----------
    unadjusted, advised, best_possible : float
        With the settings as they were, as advised, and at each record's own best.
    prevented : float
        The share of the preventable damage that the advice removes.
    adjustments, records : int
        The records whose settings were changed, and all test records.
    """

    unadjusted: float
    advised: float
    best_possible: float
    prevented: float
    adjustments: int
    records: int


def try_advice(evidence: Evidence, ranking: Ranking) -> AdviceTrial | None:
    """Ask the model for advice on up to 2,000 trusted test units that are at risk.

    The advice is the smallest change of the adjustable settings that brings a unit's risk under
    the aim, as scoring gives it. Each unit is predicted at every combination that is tried.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    ranking : Ranking
        From `rank`. It names the target, and says which settings are claimed causes.

    Returns
    -------
    AdviceTrial or None
        None if no setting is adjustable, the target cannot fail, or the model is not usable.

    Examples
    --------
    This analysis declares nothing under `advice.adjustable`.

    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Result")
    >>> ranking = fabnb.causes.rank(evidence, "Result", suspects, np.random.default_rng(0))
    >>> print(fabnb.causes.try_advice(evidence, ranking))
    None
    """
    model = evidence.model
    rule = model.rules[ranking.target]
    aim = rule.advise_above
    if not (model.adviser and rule.usable and aim):
        return None

    def risk_of(units: Study, _originals: np.ndarray | None = None) -> np.ndarray:
        return model.risk(units, ranking.target, evidence.study)

    is_trusted = np.array([not doubts for doubts in model.trust.find_doubts(evidence.test)])
    is_at_risk = is_trusted & (risk_of(evidence.test) >= aim)
    at_risk = evidence.test.take(np.flatnonzero(is_at_risk)[:MOST_UNITS])
    advice = model.adviser.recommend(at_risk, risk_of, aim)

    new_values = [{change.setting: change.value for change in each.changes} for each in advice]
    settings = pd.DataFrame(new_values, columns=list(model.adviser.columns), dtype=float)
    reached = sum(each.reaches_threshold for each in advice)
    helped = sum(each.risk_after is not None for each in advice)
    return AdviceTrial(
        aim=aim,
        settings=settings.set_axis(at_risk.units["unit"]),
        reached=reached,
        improved=helped - reached,
        moves=_moves(settings - at_risk.frame()[settings.columns], ranking),
    )


def _moves(changes: pd.DataFrame, ranking: Ranking) -> pd.DataFrame:
    claimed = [group.leader.sensor for group in ranking.claimed_groups]
    return pd.DataFrame(
        {
            "raised": (changes > 0).sum(),
            "lowered": (changes < 0).sum(),
            "median size": changes.abs().median(),
            "claimed cause": changes.columns.isin(claimed),
        }
    ).rename_axis("setting")


def control_experiment(
    evidence: Evidence,
    trial: AdviceTrial,
    simulator: Simulator | None,
    adjustable: Mapping[str, tuple[float, float]],
    seed: int,
) -> ControlExperiment | None:
    """Follow the advice in the prober simulator, which knows the true risk at any settings.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    trial : AdviceTrial
        From `try_advice`.
    simulator : settings or None
        The study's `simulator` section.
    adjustable : mapping of str to (float, float)
        The study's `advice.adjustable`: each setting's lowest and highest value.
    seed : int
        The seed that the study was simulated with.

    Returns
    -------
    ControlExperiment or None
        None for any study but a simulated prober, since no other can try a setting.

    Examples
    --------
    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> print(fabnb.causes.control_experiment(evidence, None, None, {}, seed=0))
    None
    """
    if simulator is None or simulator.scenario not in PROBER_SCENARIOS:
        return None
    temperature = PROBER_SCENARIOS[simulator.scenario]
    log = prober.simulate(temperature, seed, simulator.scale).set_index("Record")
    records = log.loc[evidence.test.units["unit"]]
    adjusted = records.astype(dict.fromkeys(adjustable, float))
    adjusted.update(trial.settings)

    unadjusted = prober.damage_risk(records, temperature).sum()
    advised = prober.damage_risk(adjusted, temperature).sum()
    best_possible = _lowest_risks(records, adjustable, temperature).sum()
    return ControlExperiment(
        unadjusted=unadjusted,
        advised=advised,
        best_possible=best_possible,
        prevented=(unadjusted - advised) / (unadjusted - best_possible),
        adjustments=trial.reached + trial.improved,
        records=len(records),
    )


def _lowest_risks(
    records: pd.DataFrame,
    adjustable: Mapping[str, tuple[float, float]],
    temperature: prober.Temperature,
) -> np.ndarray:
    """What no setting can prevent: each record's true risk at its own best settings."""
    lowest = prober.damage_risk(records, temperature)
    ranges = [np.linspace(low, high, TRIED_VALUES) for low, high in adjustable.values()]
    for values in product(*ranges):
        changed = records.assign(**dict(zip(adjustable, values, strict=True)))
        lowest = np.minimum(lowest, prober.damage_risk(changed, temperature))
    return lowest
