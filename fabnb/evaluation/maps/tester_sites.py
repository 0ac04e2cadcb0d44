"""Whether one of a tester's sites reads or fails unlike the others."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fabnb.evaluation.maps.dies import Dies
from fabnb.evaluation.maps.effects import (
    SCATTERS_PER_EFFECT,
    Effect,
    Finding,
    effect_over_lots,
    least_size_that_matters,
    overall_finding,
)
from fabnb.evaluation.maps.results import PERCENT, Quantity, QuantityKind, SiteResults

LEAST_SHARE_OF_FURTHEST = 0.6  # A test site that lies less far out than this is not named.
RADIAL_POWERS = (2, 4, 8, 16)  # From a bowl to a narrow rim.


@dataclass(frozen=True)
class SiteEffect:
    """How far a test site lies from the other test sites on the same wafers.

    Attributes
    ----------
    test_site : str
        Its name.
    group : str or None
        The chamber or probe card whose wafers were used, or None for all wafers.
    effect : Effect
        Its mean less that of the others.

    Examples
    --------
    >>> first_pass = fabnb.maps.results_at_test_sites([], fabnb.maps.dies_of(die_study))[0]
    >>> worst = fabnb.maps.compare_test_sites(first_pass).worst
    >>> worst.test_site, worst.group
    ('3', None)
    """

    test_site: str
    group: str | None
    effect: Effect


@dataclass(frozen=True)
class SiteComparison:
    """The test sites, each against the others.

    Attributes
    ----------
    effects : list of SiteEffect
        For each test site over all wafers, and then within each group.
    worst : SiteEffect or None
        The one to name, if any can be claimed.
    finding : Finding
        Whether any can.

    Examples
    --------
    >>> first_pass = fabnb.maps.results_at_test_sites([], fabnb.maps.dies_of(die_study))[0]
    >>> [str(site.effect.finding) for site in fabnb.maps.compare_test_sites(first_pass).effects]
    ['no', 'no', 'no', 'yes']
    """

    effects: list[SiteEffect]
    worst: SiteEffect | None
    finding: Finding


def results_at_test_sites(results: list[SiteResults], dies: Dies | None) -> list[SiteResults]:
    """The results on which test sites can be compared fairly.

    Failures count at the first pass, since a retest hides poor contact. A measurement counts at
    the dies that were tested once, since a retest often moves to another site.

    Parameters
    ----------
    results : list of SiteResults
        From `site_results`.
    dies : Dies or None
        From `dies_of`.

    Returns
    -------
    list of SiteResults
        The first-pass failures and then each measurement, if they have several test sites.

    Examples
    --------
    >>> results = fabnb.maps.site_results(die_study)
    >>> compared = fabnb.maps.results_at_test_sites(results, fabnb.maps.dies_of(die_study))
    >>> [each.name for each in compared]
    ['first-pass failures', 'CD']
    """
    candidates = []
    if dies is not None:
        quantity = Quantity("first-pass failures", QuantityKind.FIRST_PASS_FAILURES, PERCENT)
        rows = dies.rows.assign(value=100 * dies.rows["failed_first"]).dropna(subset="value")
        candidates.append(SiteResults(quantity, rows))
    for target in results:
        if dies is None or target.rows["value"].nunique() > 2:
            candidates.append(replace(target, rows=target.rows[target.rows["retests"] == 0]))
    return [candidate for candidate in candidates if _has_several_test_sites(candidate.rows)]


def compare_test_sites(results: SiteResults, groups: pd.Series | None = None) -> SiteComparison:
    """Look for a test site that differs from the others on the same wafers.

    A test site always lands on the same dies, so one that gets more of the edge would look bad.
    The wafer's smooth shape is therefore fitted together with the test sites, and taken out first.
    A claim needs a t-test over lots, corrected for the number of sites and groups tried.

    Parameters
    ----------
    results : SiteResults
        One of `results_at_test_sites`.
    groups : pandas.Series, optional
        Each unit's probe card or tester, as from `tool_groups`. A fault may belong to one of them,
        so each is also looked at alone.

    Returns
    -------
    SiteComparison
        Each site's effect, and the one to name.

    Examples
    --------
    >>> first_pass = fabnb.maps.results_at_test_sites([], fabnb.maps.dies_of(die_study))[0]
    >>> fabnb.maps.compare_test_sites(first_pass, fabnb.maps.tool_groups(die_study)).worst.test_site
    '3'
    """
    parts: dict[str | None, pd.DataFrame] = {None: results.rows}
    if groups is not None:
        parts.update(list(results.rows.groupby(results.rows["unit"].map(groups))))
    parts = {group: rows for group, rows in parts.items() if _has_several_test_sites(rows)}
    effects = [
        SiteEffect(test_site, group, effect)
        for group, rows in parts.items()
        for test_site, effect in _effects_by_test_site(rows, len(parts)).items()
    ]
    return SiteComparison(effects, _worst(effects), overall_finding(e.effect for e in effects))


def _has_several_test_sites(rows: pd.DataFrame) -> bool:
    return "test_site" in rows and rows["test_site"].nunique() > 1


def _effects_by_test_site(rows: pd.DataFrame, groups_tried: int) -> dict[str, Effect]:
    values = rows["value"]
    if rows["r"].notna().all():
        values = values - _smooth_shape(rows)
    least_size = least_size_that_matters(rows)
    if np.isnan(least_size):  # Each unit is one part, so has no scatter of its own.
        least_size = values.std() / SCATTERS_PER_EFFECT
    lot_means = values.groupby([rows["lot"], rows["test_site"]]).mean().unstack()
    tries = groups_tried * lot_means.shape[1]
    effects = {}
    for test_site, means in lot_means.items():
        others = lot_means.drop(columns=test_site).mean(axis=1)
        effects[test_site] = effect_over_lots(means - others, means.index, least_size, tries)
    return _only_the_furthest(effects)


def _only_the_furthest(effects: dict[str, Effect]) -> dict[str, Effect]:
    """One bad site makes all the others look good, so only those furthest out stay claimed."""
    furthest = np.fmax.reduce([abs(effect.value) for effect in effects.values()])
    kept = dict(effects)
    for test_site, effect in effects.items():
        is_near = abs(effect.value) < LEAST_SHARE_OF_FURTHEST * furthest
        if is_near and effect.finding is Finding.YES:
            kept[test_site] = replace(effect, finding=Finding.NO)
    return kept


def _smooth_shape(rows: pd.DataFrame) -> pd.Series:
    """For each row, the tilt, saddle and radial profile that are fitted beside the test sites."""
    keys = ["u", "v", "r", "test_site"]
    places = rows.groupby(keys)["value"].agg(["mean", "size"])
    u, v, r, test_site = (places.index.get_level_values(key) for key in keys)
    shape_terms = np.column_stack([u, v, u * v, u**2, *(r**power for power in RADIAL_POWERS)])
    terms = np.hstack([shape_terms, pd.get_dummies(test_site)])
    weights = places["size"].to_numpy() ** 0.5
    slopes = np.linalg.lstsq(terms * weights[:, None], places["mean"] * weights)[0]
    shape = pd.Series(shape_terms @ slopes[: shape_terms.shape[1]], places.index, name="shape")
    return rows.join(shape, on=keys)["shape"]


def _worst(effects: list[SiteEffect]) -> SiteEffect | None:
    """The largest claimed effect. It is put down to its group only if other groups lack it."""
    claimed = [each for each in effects if each.effect.finding is Finding.YES]
    if not claimed:
        return None
    largest = max(claimed, key=lambda each: abs(each.effect.value))
    sizes_elsewhere = [
        abs(each.effect.value)
        for each in effects
        if each.test_site == largest.test_site and each.group not in (None, largest.group)
    ]
    if pd.Series(sizes_elsewhere, dtype=float).mean() < abs(largest.effect.value) / 2:
        return largest
    for each in claimed:
        if each.test_site == largest.test_site and each.group is None:
            return each
    return largest
