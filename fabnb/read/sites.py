"""Keep a unit's sites, whether they are rows or columns, and say which targets they give."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from fabnb.config.options import Data, Target
from fabnb.errors import InputError
from fabnb.read.assembly import Part
from fabnb.read.columns import ColumnReader
from fabnb.spelling import key
from fabnb.study.audit import Audit
from fabnb.study.maps import SiteMap
from fabnb.study.study import Study


def site_columns(columns: ColumnReader, required: bool = True) -> dict[str, str]:
    """Where sites are columns, the target that each one measures. `CD` stands for CD1 and CD_2."""
    data, seen, found = columns.data, columns.seen, {}
    if len(data.site) == 1 and key(data.site[0]) in seen:
        return {}
    measured = sorted((n for n, target in data.targets.items() if not target.binary), key=len)
    for pattern in map(key, data.site):
        numbered = re.compile(rf"{re.escape(pattern)}[\W_]*\d+").fullmatch
        free = [own for own in seen if columns.roles.get(own, "site") == "site"]
        names = [own for own in free if own == pattern or fnmatchcase(own, pattern)]
        for own in names or [*filter(numbered, free)] or [pattern] * required:
            columns.require([own], ", ".join(data.files), seen)
            if not (owners := [name for name in measured if key(name) in own or not measured[1:]]):
                raise InputError(
                    f"Which measurement is the site column '{seen[own]}' of? Sites in columns need "
                    "one measured target, or else their target's name as part of their own."
                )
            found[seen[own]] = owners[-1]
    return found


def site_labels(rows: Part, data: Data) -> dict[str, np.ndarray]:
    """What the table says of each row's site, under the names that `Study.sites` uses."""
    names = {"site": next(iter(data.site), None), "test_site": data.test_site, "bin": data.bin}
    found = {role: rows.labels[n] for role, n in names.items() if n and rows.labels[n].any()}
    found = {} if rows.schema.sites else found
    return found | {axis: rows.facts[axis] for axis in "xy" if axis in rows.facts}


def site_rows(
    places: pd.DataFrame, results: pd.DataFrame, data: Data, wide: dict[str, str]
) -> pd.DataFrame:
    """A row for each site and target, from rows in time order that are indexed by unit and site."""
    tests, by_site = places.groupby(level=[0, 1]), results.groupby(level=[0, 1])
    first_site = dict(tests.first().filter(["test_site"]))  # A retest often moves to another.
    about, found = tests.last().assign(retests=tests.size() - 1, **first_site), []
    for name in results.columns.difference(list(wide.values()), sort=False):
        own = about.assign(target=wide.get(name, name), value=by_site[name].last())
        own["first"] = by_site[name].first()
        if name in wide:
            own["site"] = name
        elif data.targets[name].binary:
            own["failed"], own["failed_first"] = own["value"], own["first"]
        found.append(own.dropna(subset="value"))
    sites = pd.concat(found, ignore_index=True)
    if data.positions:
        given = pd.DataFrame(data.positions, ["x", "y"]).T.rename(index=key)
        sites = sites.fillna(given.reindex(sites["site"].map(key)).set_axis(sites.index))
    return sites


def with_site_targets(study: Study, audit: Audit) -> Study:
    """A measurement that varies over a unit gains its spread, and its extremes take its limits."""
    specs, maps = dict(study.layout.targets), {}
    for name, rows in study.sites.dropna(subset="value").groupby("target", sort=False):
        spec, by_unit = specs[name], rows.groupby("unit")["value"]
        if spec.binary or not by_unit.std().any():
            continue
        # Dies that pass or fail give a yield, which has no spread and no limits for one die.
        is_share = set(rows["value"].unique()) in ({0, 1}, {0, 100})
        own = maps[name] = SiteMap(target=name, whole=rows["value"].max() if is_share else None)
        derived = {"spread": Target()} if not is_share and by_unit.size().median() > 1 else {}
        if spec.limits_for == "spread" and derived:
            specs[name], derived["spread"] = Target(), spec
        elif spec.limits_for == "sites" and not is_share and spec.has_limits:
            specs[name], own.lower, own.upper = Target(), spec.lower, spec.upper
            sides = {
                "lowest site": Target(lower=spec.lower),
                "highest site": Target(upper=spec.upper),
            }
            derived |= {side: target for side, target in sides.items() if target.has_limits}
            out = (rows["value"].clip(spec.lower, spec.upper) != rows["value"]).groupby(
                rows["unit"]
            )
            audit.note(
                f"The limits of '{name}' apply to every site, and {out.any().sum():,} units have a "
                "site outside them. If they are for the mean, set `limits_for` (--limits-for mean)."
            )
        own.statistics = list(derived)
        specs |= dict(zip(own.derived, derived.values(), strict=True))
    for name, spec in study.layout.targets.items():
        if spec.limits_for == "spread" and f"{name} (spread)" not in specs:
            raise InputError(f"The limits of '{name}' are for its spread, but it has no sites.")
    layout = study.layout.model_copy(update={"targets": specs})
    return replace(study, layout=layout).with_maps(maps)
