"""Give a measurement that is taken at several sites its further targets, such as its spread."""

from dataclasses import replace

import pandas as pd

from fabnb.config.options import Target
from fabnb.errors import InputError
from fabnb.study.audit import Audit
from fabnb.study.maps import SiteMap, SiteStatistic
from fabnb.study.study import Study


def with_site_targets(study: Study, audit: Audit) -> Study:
    """The study with a map for each measurement that varies from site to site."""
    targets = dict(study.layout.targets)
    maps = {}
    for name, sites in study.sites.dropna(subset="value").groupby("target", sort=False):
        varies = sites.groupby("unit")["value"].std().any()
        if varies and not targets[name].binary:
            maps[name], specs = _map_and_specs(name, targets[name], sites, audit)
            targets |= specs
    for name, target in study.layout.targets.items():
        has_spread = name in maps and SiteStatistic.SPREAD in maps[name].statistic_targets
        if target.limits_for == "spread" and not has_spread:
            raise InputError(f"The limits of '{name}' are for its spread, but it has no sites.")
    layout = study.layout.model_copy(update={"targets": targets})
    return replace(study, layout=layout).with_maps(maps)


def _map_and_specs(
    name: str, spec: Target, sites: pd.DataFrame, audit: Audit
) -> tuple[SiteMap, dict[str, Target]]:
    """The map, and the specs of the mean and of the statistics. The limits go to one of them."""
    # Dies that pass or fail give a yield, which has no spread and no limits for one die.
    if set(sites["value"].unique()) in ({0, 1}, {0, 100}):
        return SiteMap(target=name, whole=sites["value"].max()), {}

    has_spread = sites.groupby("unit").size().median() > 1
    statistics = {SiteStatistic.SPREAD: Target()} if has_spread else {}
    of_mean = spec
    of_every_site = Target()
    if spec.limits_for == "spread" and has_spread:
        statistics[SiteStatistic.SPREAD] = spec
        of_mean = Target()
    elif spec.limits_for == "sites" and spec.has_limits:
        extremes = {
            SiteStatistic.LOWEST: Target(lower=spec.lower),
            SiteStatistic.HIGHEST: Target(upper=spec.upper),
        }
        statistics |= {side: limit for side, limit in extremes.items() if limit.has_limits}
        of_mean = Target()
        of_every_site = spec
        _note_limits_for_sites(name, spec, sites, audit)
    names = {statistic: statistic.target_name(name) for statistic in statistics}
    site_map = SiteMap(
        target=name,
        statistic_targets=names,
        lower=of_every_site.lower,
        upper=of_every_site.upper,
    )
    specs = {names[statistic]: limits for statistic, limits in statistics.items()}
    return site_map, {name: of_mean} | specs


def _note_limits_for_sites(name: str, spec: Target, sites: pd.DataFrame, audit: Audit) -> None:
    is_outside = sites["value"].clip(spec.lower, spec.upper) != sites["value"]
    units = sites["unit"][is_outside].nunique()
    audit.note(
        f"The limits of '{name}' apply to every site, and {units:,} units have a "
        "site outside them. If they are for the mean, set `limits_for` (--limits-for mean)."
    )
