"""The source domain from which each target domain's model starts."""

import pandas as pd

from fabnb.config.settings import NEAREST
from fabnb.errors import InputError
from fabnb.study.folds import LEAST_TO_FIT
from fabnb.study.study import Study

LEAST_SHARE = 1 / 4  # Of the best-measured domain's results, for a domain to be a candidate.
MOST_DISTANCE = 2  # Standard deviations. No one sensor counts for more.
DOMAINS_LISTED = 20


def sources_of(study: Study, named: dict[str, str]) -> dict[str, str]:
    """Each target domain's source.

    Where the user asked for the nearest, it is the well-measured domain whose sensors read most
    like the target's.
    """
    domains = sorted(study.units["domain"].unique())
    unknown = {*named, *named.values()} - {*domains, NEAREST}
    if unknown:
        raise InputError(
            f"`domains` names {min(unknown)!r}; the data has {domains[:DOMAINS_LISTED]}."
        )

    first_results = study.folds()[0].fit & study.has_result
    counts = study.units["domain"][first_results].value_counts().reindex(domains, fill_value=0)
    others = counts.drop(list(named))
    candidates = list(others.index[others >= max(others.max() * LEAST_SHARE, LEAST_TO_FIT)])

    sources = {}
    for target, source in named.items():
        if source == NEAREST and candidates:
            source = _nearest(study, target, candidates)
        if counts.get(source, 0) < LEAST_TO_FIT:
            raise InputError(
                f"The source of {target!r} ({source}) needs {LEAST_TO_FIT} measured units before "
                "validation begins. Name another under `domains.sources`, or add earlier data."
            )
        sources[target] = source
    return sources


def _nearest(study: Study, target: str, candidates: list[str]) -> str:
    """Judged before the test, and on the target's first lot, in case that is all it has by then."""
    units = study.units
    first_unit = units["time"].fillna(0)[units["domain"] == target].idxmin()
    early = study.take((units["split"] != "test") | (units["lot"] == units["lot"][first_unit]))

    readings = pd.DataFrame(early.table)
    medians = readings.groupby(early.units["domain"]).median()
    distances = (medians.loc[candidates] - medians.loc[target]).abs() / readings.std()
    only_one_has_it = medians.loc[candidates].isna() != medians.loc[target].isna()
    distances = distances.clip(upper=MOST_DISTANCE).mask(only_one_has_it, MOST_DISTANCE)
    return distances.mean(axis=1).fillna(0).idxmin()
