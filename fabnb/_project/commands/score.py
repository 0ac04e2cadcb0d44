"""`fabnb score`: new units in, a file of predictions and actions out."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from fabnb._project.commands.tables import check_ending, write_table
from fabnb.config.options import Format
from fabnb.errors import InputError
from fabnb.files import expand
from fabnb.policy.decisions import Basis
from fabnb.serving.log import study_log
from fabnb.serving.scorer import Scorer, load
from fabnb.serving.scores import ACTION_WORDS
from fabnb.serving.wording import describe_doubt, shown_doubts

MOST_DOUBTS_COUNTED = 5


def model_for(name: str, format_flags: dict[str, Any]) -> Scorer:
    """The flags that were given override the `format` that is saved with the model."""
    model = load(name)
    changes = {flag: value for flag, value in format_flags.items() if value is not None}
    try:
        model.data.format = Format(**model.data.format.model_dump() | changes)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = str(problem["loc"][0]).replace("_", "-")
        raise InputError(f"--{flag}: {problem['msg']}") from None
    return model


def chosen_log(model: Scorer, log: Path | None, no_log: bool) -> Path | None:
    if log and no_log:
        raise InputError("Give --log or --no-log, not both.")
    if no_log:
        return None
    return log or study_log(model.study)


def score_files(
    model: Scorer,
    tables: list[str],
    traces: list[str],
    log: Path | None,
    output: Path,
    maps: Path | None,
) -> str:
    """Write the scores, and any maps, and say what was done."""
    _check_outputs([output, maps] if maps else [output], tables, traces, log)
    scored = model.score(tables, traces or None, log=log)
    scores = scored.in_words()
    write_table(scores, output)
    if maps:
        write_table(scores if scores.empty else model.maps(scores), maps)
    if scores.empty:
        return f"{scored.audit} Wrote only the header to {output}."
    lines = [scored.audit, *_summary(model, scored.rows, output)]
    if log:
        lines.append(f"Logged in {log}.")
    return "\n".join(lines)


def _check_outputs(
    outputs: list[Path], tables: list[str], traces: list[str], log: Path | None
) -> None:
    in_use = [log] if log else []
    in_use += expand(tables, Path())
    for pattern in traces:
        with suppress(InputError):  # A day without units has no trace files.
            in_use += expand([pattern], Path())
    for path in outputs:
        check_ending(path)
        if path.resolve() in map(Path.resolve, in_use):
            raise InputError(f"{path} is one of the input files. Choose another name for it.")
        in_use.append(path)


def _summary(model: Scorer, scores: pd.DataFrame, output: Path) -> list[str]:
    one_row_per_unit = scores[scores["target"] == scores["target"].iloc[0]]
    counts = one_row_per_unit["action"].map(ACTION_WORDS).value_counts()
    actions = ", ".join(f"{count:,} {action}" for action, count in counts.items())
    lines = [f"Wrote {len(scores):,} rows to {output}: {actions}."]

    doubted = ~scores["trusted"] & scores["target"].isin(model.layout.deciding)
    doubts = scores.loc[doubted, "doubts"].map(shown_doubts).explode().map(describe_doubt)
    for doubt, count in doubts.value_counts().head(MOST_DOUBTS_COUNTED).items():
        lines.append(f"  Not trusted, {count:,}: {doubt}")
    if scores["basis"].eq(Basis.SKIPPING_NOT_PROVEN).any():
        lines.append(
            "None is skipped, since the book's replay did not show that the plan beats random "
            "sampling. To skip all the same, set `plan.skip_unproven: true` and run `dvc repro`."
        )
    return lines
