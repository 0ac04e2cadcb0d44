"""Raw traces of good and bad units, as the evidence for a claimed sensor."""

from dataclasses import dataclass

import pandas as pd

from fabnb.evaluation.causes.evidence import Evidence
from fabnb.evaluation.causes.importance import Ranking
from fabnb.evaluation.places import Place
from fabnb.study.layout import UNIT_STEP

MOST_PLACES = 3
MOST_UNITS = 12  # From each end of the results.


@dataclass(frozen=True)
class TraceExamples:
    """Units from either end of a target's results, as `trace_examples` returns them.

    Attributes
    ----------
    domain : str
        The one domain that they are from, since set points differ between domains.
    pass_fail : bool
        Whether the target is pass/fail.
    places : list of Place
        Up to three claimed sensors that have traces.
    samples : pandas.DataFrame
        The raw samples, as they were given.
    low_units, high_units : list of str
        The units that passed and those that failed, or those with the lowest and highest results.
    """

    pass_fail: bool
    domain: str
    places: list[Place]
    low_units: list[str]
    high_units: list[str]
    samples: pd.DataFrame


def trace_examples(
    evidence: Evidence, ranking: Ranking, samples: pd.DataFrame
) -> TraceExamples | None:
    """Choose up to twelve good and twelve bad units whose claimed traces can be drawn.

    Parameters
    ----------
    evidence : Evidence
        From `gather`.
    ranking : Ranking
        From `rank`.
    samples : pandas.DataFrame
        Raw samples of some units, with `unit`, `sensor`, `step`, `sample` and `value`. The prepare
        stage keeps them as `study/examples.parquet`.

    Returns
    -------
    TraceExamples or None
        None if no claimed sensor is traced, or if the units with samples all have one result.

    Examples
    --------
    These wafers' causes are columns of a table, which have no traces.

    >>> evidence = fabnb.causes.gather(model, analysis.study)
    >>> suspects = fabnb.causes.nominate(evidence, "Thick")
    >>> ranking = fabnb.causes.rank(evidence, "Thick", suspects, np.random.default_rng(0))
    >>> samples = pd.DataFrame({"unit": wafers["Wafer"], "sensor": "Gas", "step": "Etch"})
    >>> print(fabnb.causes.trace_examples(evidence, ranking, samples))
    None
    """
    traced = set(samples["sensor"].unique())
    leaders = [group.leader for group in ranking.claimed_groups]
    places = [place for place in leaders if place.sensor in traced and place.step != UNIT_STEP]

    study = evidence.study
    units = study.units.assign(result=study.targets[ranking.target])[evidence.is_judged]
    units = units[units["result"].notna() & units["unit"].isin(samples["unit"].unique())]
    if not places or units["result"].nunique() < 2:
        return None

    # The domain with the most failures or, for a measurement, about the most units.
    domain = units.groupby("domain")["result"].agg(_count_above_the_lowest).idxmax()
    units = units[units["domain"] == domain].sort_values("result", kind="stable")
    pass_fail = evidence.is_pass_fail(ranking.target)
    if pass_fail:
        low = units[units["result"] == 0].head(MOST_UNITS)
        high = units[units["result"] == 1].tail(MOST_UNITS)
    else:
        count = min(len(units) // 2, MOST_UNITS)
        low = units.head(count)
        high = units.tail(count)
    return TraceExamples(
        pass_fail=pass_fail,
        domain=domain,
        places=places[:MOST_PLACES],
        low_units=low["unit"].tolist(),
        high_units=high["unit"].tolist(),
        samples=samples,
    )


def _count_above_the_lowest(results: pd.Series) -> int:
    return (results > results.min()).sum()
