"""`fabnb score`: new units in, a file of predictions and actions out."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ValidationError

from fabnb.config.options import Format
from fabnb.errors import InputError
from fabnb.files import expand, replacing
from fabnb.networks import dedicate_process
from fabnb.serving.log import study_log
from fabnb.serving.scorer import Scorer
from fabnb.serving.spreadsheet import as_csv

SHEET_ROWS = 1_048_575


def model_for(name: str, flags: dict[str, Any]) -> Scorer:
    """Those `flags` that are `format` options override the ones saved with the model."""
    scorer = Scorer.load(name)
    changes = {k: v for k, v in flags.items() if k in Format.model_fields and v is not None}
    try:
        scorer.data.format = Format(**scorer.data.format.model_dump() | changes)
    except ValidationError as error:
        problem = error.errors()[0]
        raise InputError(
            f"--{str(problem['loc'][0]).replace('_', '-')}: {problem['msg']}"
        ) from None
    return scorer


@contextmanager
def _without_scikit_learn() -> Iterator[None]:
    """A model that needs it has imported it on loading. LightGBM would for nothing, and that
    takes nearly half of a lot's scoring."""
    sys.modules.setdefault("sklearn", None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules["sklearn"] is None:
            del sys.modules["sklearn"]


def score_file(
    name: str, file: str | None, traces: list[str], output: Path, flags: dict[str, Any]
) -> str:
    outputs = [output, *filter(None, [flags.get("maps")])]
    for path in outputs:
        check_ending(path)
    if flags["log"] and flags["no_log"]:
        raise InputError("Give --log or --no-log, not both.")
    scorer, table = model_for(name, flags), [file] if file else []
    log = None if flags["no_log"] else flags["log"] or study_log(scorer.study)
    inputs = [*expand(table, Path()), *filter(None, [log])]
    for pattern in traces:
        with suppress(InputError):  # A day without units has no trace files.
            inputs += expand([pattern], Path())
    for path in outputs:
        if path.resolve() in map(Path.resolve, inputs):
            raise InputError(f"{path} is one of the input files. Choose another name for it.")
        inputs.append(path)
    dedicate_process()  # Quiets TensorFlow, for a network that has no ONNX graph.
    with _without_scikit_learn():
        scored = scorer.predict(table, traces or None, log=log)
    write_table(scored, output)
    for path in outputs[1:]:
        write_table(scored if scored.empty else scorer.maps(scored), path)
    if scored.empty:
        return f"{scored.attrs['audit']} Wrote only the header to {output}."

    counts = scored["action"][: len(scored) // len(scorer.rules)].value_counts()
    actions = ", ".join(f"{count:,} {action}" for action, count in counts.items())
    doubted = ~scored["trusted"] & scored["target"].isin(scorer.layout.deciding)
    doubts = scored.loc[doubted, "doubts"].str.split("; ").explode().value_counts()
    lines = [scored.attrs["audit"], f"Wrote {len(scored):,} rows to {output}: {actions}."]
    lines += [f"  Not trusted, {count:,}: {why}" for why, count in doubts.head(5).items()]
    if scored["basis"].eq("skipping not proven").any():
        lines.append(
            "None is skipped, since the book's replay did not show that the plan beats random "
            "sampling. To skip all the same, set `plan.skip_unproven: true` and run `dvc repro`."
        )
    return "\n".join(lines + [f"Logged in {log}."] * bool(log))


def check_ending(output: Path) -> None:
    if output.suffix.lower() not in (".csv", ".parquet", ".xlsx"):
        raise InputError(f"{output} must end in .csv, .parquet or .xlsx.")


def write_table(scored: pd.DataFrame, output: Path) -> None:
    kind = output.suffix.lower()
    if kind == ".xlsx" and len(scored) > SHEET_ROWS:
        raise InputError(f"A sheet holds {SHEET_ROWS:,} rows. Write .csv or .parquet instead.")
    with replacing(output) as file:
        if kind == ".csv":  # The byte order mark makes Excel read the file as UTF-8.
            file.write_text(as_csv(scored), encoding="utf-8-sig", newline="\n")
        elif kind == ".parquet":
            scored.to_parquet(file, index=False)
        else:
            as_text = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
            scored.to_excel(file, index=False, engine="xlsxwriter", engine_kwargs=as_text)
