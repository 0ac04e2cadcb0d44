"""`fabnb show`: gather one unit and normal ones, and let a notebook draw them as one page."""

import contextlib
import html
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fabnb._project.pipeline.runner import execute
from fabnb.errors import InputError
from fabnb.policy.recent import TEXT, TIMES
from fabnb.policy.uncertainty import has_failed
from fabnb.read.reading import read_units
from fabnb.serving import service
from fabnb.serving.log import Log, study_log
from fabnb.serving.scorer import Scorer
from fabnb.study.audit import Audit
from fabnb.study.study import Study

PEERS = 60
LOGGED = """
SELECT d.*, p.*, actual FROM decisions d JOIN predictions p USING (decision)
LEFT JOIN results r ON r.current AND r.run = d.run AND r.target = p.target
WHERE decision = (SELECT max(decision) FROM decisions WHERE current AND unit = ?)"""
PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>{0}</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body {{ max-width: 54rem; margin: auto; padding: 1rem; font: 1rem/1.5 system-ui, sans-serif }}
img {{ max-width: 100% }} div {{ overflow-x: auto }} table {{ border-collapse: collapse }}
td, th {{ padding: 0.2rem 0.6rem; border-bottom: 1px solid #ddd; text-align: left }}
</style><h1>{0}</h1>{1}</html>"""


def unit_page(
    root: Path, name: str, unit: str, table: str | None, traces: list[str], log: Path | None
) -> str:
    """The unit comes from the files given, or else from the study's, or else from the log."""
    results = root / "results" / name
    if not all((results / part).is_dir() for part in ("model", "prepare/study")):
        raise InputError(f"There is no built study '{name}'. Run `dvc repro` first.")
    model, study = Scorer.load(results / "model"), Study.load(results / "prepare" / "study")
    given, stored = Audit(), Audit()
    given.shown = [unit]
    source = model._read(table, traces or None, given) if table or traces else study
    own, scores = _scored(model, source or study.take([]), unit, log or study_log(name))
    peers = _peers(study, own, results / "evaluate" / "scores.parquet")
    if model.data.traces:
        stored.shown = [*peers.units["unit"], *[unit] * given.examples.empty]
        with contextlib.chdir(root):
            read_units(model.data, model.intake.layout, None, model.data.traces.files, stored)
    with tempfile.TemporaryDirectory() as text:
        own.save((folder := Path(text)) / "unit")
        peers.save(folder / "peers")
        scores.to_parquet(folder / "scores.parquet")
        pd.concat([given.examples, stored.examples]).to_parquet(folder / "samples.parquet")
        drawn = folder / "show.ipynb"
        execute(root / "notebooks" / drawn.name, drawn, {"study_name": name, "folder": text}, root)
        cells = json.loads(drawn.read_bytes())["cells"]
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    return PAGE.format(html.escape(f"Unit {unit} of {name}"), "\n".join(map(_as_html, outputs)))


def _scored(model: Scorer, source: Study, unit: str, log: Path) -> tuple[Study, pd.DataFrame]:
    """The unit with its logged decision or, if it has none, with one that is not logged."""
    own = source.take(np.flatnonzero(source.units["unit"] == unit)[-1:])
    with Log(log if log.is_file() else None) as opened:
        if len((scores := opened.columns(LOGGED, unit))["unit"]):
            logged = opened.study_of(scores, model.layout).take([0])
            logged.units["unit"] = unit
            return own or logged, pd.DataFrame(scores)
    if not own:
        example = "".join(f", such as '{name}'" for name in source.units["unit"][:1])
        raise InputError(f"'{unit}' is not in the log or among the units read{example}.")
    units = own.units[TEXT + TIMES].assign(named=True, warning="")
    targets = own.targets.reindex(columns=list(model.rules))
    batch = replace(own, units=units, targets=targets, layout=model.layout)
    return own, pd.DataFrame(service.score(model, batch, None, Audit())).assign(scored_at="")


def _peers(study: Study, own: Study, scores: Path) -> Study:
    """The units nearest in time that neither failed nor were held, from its chamber if they can."""
    units, unit = study.units, own.units.iloc[0]
    bad = pd.read_parquet(scores)["action"] == "hold" if scores.exists() else has_failed(study)
    pool = ~bad & (units["unit"] != unit["unit"])
    for name in ("domain", "chamber"):
        alike = pool & (units[name] == unit[name])
        pool = alike if alike.sum() >= 10 else pool
    return study.take(
        np.sort((units["time"][pool] - unit["time"]).abs().sort_values().index[:PEERS])
    )


def _as_html(data: dict[str, list[str]]) -> str:
    if "image/png" not in data:
        return "".join(data.get("text/html", []))
    image, title = "".join(data["image/png"]), html.escape("".join(data["text/plain"]))
    return f'<img src="data:image/png;base64,{image}" alt="{title}">'
