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
from fabnb.evaluation.monitoring.case import UnitCase, normal_peers
from fabnb.models.normal import SCORE
from fabnb.policy.decisions import Action
from fabnb.policy.explanations import ReasonKind
from fabnb.read import read_units
from fabnb.serving.log import Log, study_log
from fabnb.serving.scorer import Scorer, load
from fabnb.serving.scores import in_words
from fabnb.serving.scoring import score
from fabnb.serving.submission import Submission
from fabnb.study.audit import Audit
from fabnb.study.scores import has_failed
from fabnb.study.study import Study

PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body {{ max-width: 54rem; margin: auto; padding: 1rem; font: 1rem/1.5 system-ui, sans-serif }}
img {{ max-width: 100% }} div {{ overflow-x: auto }} table {{ border-collapse: collapse }}
td, th {{ padding: 0.2rem 0.6rem; border-bottom: 1px solid #ddd; text-align: left }}
</style><h1>{title}</h1>{body}</html>"""


def unit_page(
    root: Path, name: str, unit: str, table: str | None, traces: list[str], log: Path | None
) -> str:
    """The unit comes from the files given, or else from the study's, or else from the log."""
    results = root / "results" / name
    if not ((results / "model").is_dir() and (results / "prepare" / "study").is_dir()):
        raise InputError(f"There is no built study '{name}'. Run `dvc repro` first.")
    model = load(results / "model")
    study = Study.load(results / "prepare" / "study")

    audit = _keeping_samples_of([unit])
    source = study
    if table or traces:
        submission = model.read(table, traces or None, audit)
        source = submission.study if submission else study.take([])

    case = _case(model, study, source, unit, log or study_log(name), results)
    case = replace(case, samples=_samples(model, case, audit.examples, root))
    body = "\n".join(_draw(case, root, name))
    return PAGE.format(title=html.escape(f"Unit {unit} of {name}"), body=body)


def _case(
    model: Scorer, study: Study, source: Study, unit: str, log: Path, results: Path
) -> UnitCase:
    """The unit and its peers, without samples. Its newest run in `source` is the one shown."""
    subject = source.take(np.flatnonzero(source.units["unit"] == unit)[-1:])
    in_training = bool(subject) and source is study
    book_scores = None
    if model.normal:
        book_scores = pd.read_parquet(results / "evaluate" / "scores.parquet")

    scores, as_logged = _from_log(model, unit, log)
    if as_logged is not None:
        subject = subject or as_logged
        worded = in_words(scores)
    elif not subject:
        example = f", such as '{source.units['unit'][0]}'" if source else ""
        raise InputError(f"'{unit}' is not in the log or among the units read{example}.")
    elif in_training and book_scores is not None:
        # The book judged it at the level that its chamber had at the time.
        scores = book_scores[book_scores["unit"] == unit]
        scores = scores.assign(target=SCORE, advice="", scored_at="")
        worded = scores
    else:
        scores = _score_unlogged(model, subject)
        worded = in_words(scores)

    is_bad = has_failed(study) if book_scores is None else book_scores["action"] == Action.HOLD
    case = UnitCase(
        unit=subject,
        peers=normal_peers(study, subject, is_bad),
        scores=worded,
        in_training=in_training,
        segmented=model.data.traces is not None and model.data.traces.step is None,
    )
    reasons = scores.loc[case.reported_scores.index, "reasons"]
    return replace(case, named=_named_columns(reasons, study))


def _from_log(model: Scorer, unit: str, path: Path) -> tuple[pd.DataFrame, Study | None]:
    """The unit's newest scores, and the unit as it was then. None if it was never scored."""
    with Log(path if path.is_file() else None) as log:
        scores = log.decisions.newest_scores(unit)
        if scores.empty:
            return scores, None
        return scores, log.decisions.inputs(scores["decision"][:1], model.layout)


def _score_unlogged(model: Scorer, unit: Study) -> pd.DataFrame:
    targets = unit.targets.reindex(columns=list(model.rules))
    submission = Submission.of(replace(unit, targets=targets, layout=model.layout))
    return score(model, submission, None, Audit()).assign(scored_at="")


def _named_columns(reasons_by_target: pd.Series, study: Study) -> list[str]:
    """The columns whose readings are among the unit's reasons."""
    named: list[str] = []
    for reasons in reasons_by_target.dropna():
        if isinstance(reasons, str):  # The book's scores, and old logs, keep only the words.
            named += [name for name in study.columns["name"] if f"; {name} = " in f"; {reasons}"]
        else:
            named += [reason.name for reason in reasons if reason.kind is ReasonKind.READING]
    return named


def _keeping_samples_of(units: list[str]) -> Audit:
    """An audit in whose `examples` the reader will leave every sample of these units."""
    audit = Audit()
    audit.shown = units
    return audit


def _samples(model: Scorer, case: UnitCase, given: pd.DataFrame, root: Path) -> pd.DataFrame:
    """The peers' samples from the study's files, and the unit's too unless they were `given`."""
    if model.data.traces is None:
        return given
    wanted = case.peers.units["unit"].tolist()
    if given.empty:
        wanted.append(case.name)
    audit = _keeping_samples_of(wanted)
    with contextlib.chdir(root):
        read_units(model.data, model.intake.layout, None, model.data.traces.files, audit)
    return pd.concat([given, audit.examples])


def _draw(case: UnitCase, root: Path, study_name: str) -> list[str]:
    """Run the project's notebook on the case, and give each of its outputs as HTML."""
    with tempfile.TemporaryDirectory() as folder:
        case.save(Path(folder))
        executed = Path(folder) / "show.ipynb"
        parameters = {"study_name": study_name, "folder": folder}
        execute(root / "notebooks" / "show.ipynb", executed, parameters, root)
        cells = json.loads(executed.read_bytes())["cells"]
    return [
        _as_html(output.get("data", {})) for cell in cells for output in cell.get("outputs", [])
    ]


def _as_html(data: dict[str, list[str]]) -> str:
    if "image/png" not in data:
        return "".join(data.get("text/html", []))
    image = "".join(data["image/png"])
    title = html.escape("".join(data["text/plain"]))
    return f'<img src="data:image/png;base64,{image}" alt="{title}">'
