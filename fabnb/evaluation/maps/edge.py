"""The edge of the wafer against its centre."""

import pandas as pd

from fabnb.evaluation.maps.effects import Effect, effect_over_lots, least_size_that_matters
from fabnb.evaluation.maps.results import SiteResults

# As shares of the outermost site's radius.
CENTRE_RADIUS = 0.5
EDGE_RADIUS = 0.8


def edge_effect(results: SiteResults) -> Effect | None:
    """How far the edge lies above the centre, and whether that is more than luck.

    The edge is beyond `EDGE_RADIUS` of the radius, and the centre within `CENTRE_RADIUS`. A claim
    needs a t-test over lots at `FALSE_CLAIM_RATE`, and a size of a tenth of the failure rate or a
    fifth of the scatter over a wafer.

    Parameters
    ----------
    results : SiteResults
        One target's results.

    Returns
    -------
    Effect or None
        None if no wafer has sites both at the edge and in the centre.

    Examples
    --------
    >>> cd, _ = fabnb.maps.site_results(die_study)
    >>> effect = fabnb.maps.edge_effect(cd)
    >>> print(effect.finding, round(effect.value, 1))
    yes 0.9
    """
    differences = edge_less_centre(results)
    if differences.empty:
        return None
    lots = results.rows.groupby("unit")["lot"].first()
    return effect_over_lots(differences, lots, least_size_that_matters(results.rows))


def edge_less_centre(results: SiteResults) -> pd.Series:
    """For each wafer, the mean of its edge sites less that of its centre sites."""
    rows = results.rows
    edge = rows["value"].where(rows["r"] >= EDGE_RADIUS).groupby(rows["unit"]).mean()
    centre = rows["value"].where(rows["r"] <= CENTRE_RADIUS).groupby(rows["unit"]).mean()
    return (edge - centre).dropna()
