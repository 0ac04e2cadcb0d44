"""STDF files as a study's table: a row for each wafer, or for each part without coordinates."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb.read.batch import Batch, from_frame
from fabnb.read.headers import Headers
from fabnb.read.stdf import read_stdf
from fabnb.spelling import key


def read_dies(paths: list[Path], headers: Headers, is_alone: bool) -> Batch:
    """A wafer's value is the mean over its dies, so a yield or a bin's share is in percent."""
    data, dies = headers.data, read_stdf(list(map(str, paths)), details=True)
    about, dies.attrs, is_sort = dies.attrs, {}, dies["x"].notna().any()
    row = dies.groupby(["lot", "wafer"], sort=False).ngroup() if is_sort else dies.index.to_series()
    known = {"yield": 100.0 * dies["passed"], "first_pass_yield": 100.0 * dies["first_passed"]}
    known |= {name: dies[name] for name in ["retests", *about["tests"]]}
    known |= {} if is_sort else {"passed": dies["passed"].astype(float)}
    named = {key(name): name for name in known}
    named |= {str(test["number"]): name for name, test in reversed(about["tests"].items())}
    results = {name: known[named[key(name)]] for name in data.targets if key(name) in named}
    for name in data.targets:
        if share := re.fullmatch(r"(?:(hard|soft)[ _])?bin[ _]?(\d+)", key(name)):
            results[name] = 100.0 * dies[f"{share[1] or 'hard'}_bin"].isin([int(share[2])])

    # Tests are made together with the result, so beside another source they are no sensors.
    tests = {name: dies[name] for name in about["tests"]}
    for name in [*tests]:
        is_target = any(values is known[name] for values in results.values())
        if is_target or results and not is_alone and key(name) not in map(key, data.keep):
            del tests[name]
    if results and is_alone and headers.kind == "table" and not headers.schema.numbers:
        about["notes"].append(
            "With no tool or prober log, the other tests are the sensors. The book then says which "
            "tests go with the result, but nothing is predicted before the tester has run."
        )
    labels = ["lot", "wafer", "tester", "probe_card"] if is_sort else ["lot", "part", "site"]
    table = dies.groupby(row).agg(dict.fromkeys(labels, "first") | dict(time="min", finished="max"))
    table = table if is_sort else table.assign(site="site " + table["site"].astype("str"))
    table = table.drop(columns=[] if key(data.measured_at or "") == "finished" else "finished")
    if is_alone and headers.schema.numbers and not tests.keys() & headers.schema.numbers.keys():
        table = table.drop(columns="time")  # Results alone: a later test is no new run of the tool.
    means = {name: values.groupby(row).mean() for name, values in (tests | results).items()}
    table = pd.concat([table, pd.DataFrame(means)], axis=1)
    # The files have no column names of their own, so they take those of the study's other tables.
    lot = data.lot or (data.id[0] if len(data.id) > 1 else "lot")
    unit = dict(zip(labels[1:2], data.id[-1:], strict=False))
    batch = from_frame(table.rename(columns={"lot": lot} | unit).reset_index(drop=True))
    batch.file = str(paths[0]) + f" to {paths[-1].name}" * (len(paths) > 1)

    kind = "soft_bin" if key(data.bin or "") == "soft_bin" else "hard_bin"
    bins = {n: f"{n} {about['bins'].get(f'{kind} {n}', '')}".strip() for n in dies[kind].unique()}
    sites = dies[["x", "y"]].astype(float).assign(row=row, site="", bin=dies[kind].map(bins))
    sites = sites.assign(test_site=dies["first_site"].astype("str"), retests=dies["retests"])
    sites = sites.assign(failed=1.0 - dies["passed"], failed_first=1.0 - dies["first_passed"])
    if results:
        batch.sites = pd.concat(sites.assign(target=n, value=_exact(v)) for n, v in results.items())
    for note in about["notes"][-8:]:
        headers.audit.note(note)
    headers.audit.count("tester files", "part records", len(dies) + dies["retests"].sum())
    headers.audit.count("tester files", "dies or parts, each at its last test", len(dies))
    headers.audit.count("tester files", "replaced by a retest", dies["retests"].sum())
    return batch


def _exact(values: pd.Series) -> np.ndarray:
    """A tester's 0.9 has seven digits, and must not fall just below a limit of 0.9."""
    return values.to_numpy().astype(str if values.dtype == np.float32 else float).astype(float)
