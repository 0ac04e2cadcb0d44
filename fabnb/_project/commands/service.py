"""`fabnb status`, `fabnb models` and `fabnb use`."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from fabnb.errors import InputError
from fabnb.files import project_root
from fabnb.serving.scorer import load
from fabnb.serving.status import Status
from fabnb.serving.versions import Cause, Versions

SUMMARY_LABELS = {
    "last_scored": "Last scored",
    "model_age_days": "Model age days",
    "newest_result_age_days": "Newest result age days",
    "budget": "Budget",
}


def report_status(name: str, log: Path | None, as_json: bool) -> tuple[str, bool]:
    """What `fabnb status` prints, and whether there is an alarm."""
    status = load(name).status(log=log)
    text = _status_json(status) if as_json else _status_text(status)
    return text, bool(status.alarms)


def _status_json(status: Status) -> str:
    figures = json.loads(status.figures.to_json(orient="records"))
    return json.dumps(_plain_summary(status) | {"figures": figures}, indent=1)


def _plain_summary(status: Status) -> dict[str, Any]:
    """The summary in JSON's types, with None for NaN."""
    return json.loads(pd.Series(status.summary).to_json())


def _status_text(status: Status) -> str:
    summary = _plain_summary(status)
    lines = [f"Model {status.model}: {status.state}."]
    lines += [f"  ALARM  {alarm}" for alarm in summary["alarms"]]
    if not status.figures.empty:
        for _, figures in status.figures.groupby("target", sort=False):
            lines += ["", _figures_text(figures), ""]
    lines.append(f"Drifting sensors: {_drift_text(status.drifting_sensors)}")
    for name, label in SUMMARY_LABELS.items():
        value = summary[name]
        if isinstance(value, float):
            lines.append(f"{label}: {value:.3g}")
        elif value is not None:
            lines.append(f"{label}: {value}")
    lines += [f"Next: {step}" for step in summary["next"]]
    return "\n".join(lines)


def _figures_text(figures: pd.DataFrame) -> str:
    """One target's figures, with a column for each chamber."""
    table = figures.dropna(axis=1, how="all").set_index(["target", "chamber"]).T
    return table.map(_rounded, na_action="ignore").to_string(na_rep="-")


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _drift_text(shifts: dict[str, float] | None) -> str:
    if shifts is None:
        return "too few lots to tell"
    return ", ".join(f"{sensor} ({shift:+.1f} SD)" for sensor, shift in shifts.items()) or "none"


def list_versions(study: str) -> str:
    versions = Versions(project_root(), study)
    versions.adopt()
    if not versions.events:
        raise InputError(f"Study '{study}' has no saved model. Run `dvc repro`.")
    lines = []
    for event in versions.events:
        fate = "went into service" if event.serves else "kept out"
        lines.append(f"{event.version}  {event.at}  {fate:17}  {event.why}")
    lines.append(f"In service: {versions.served[-1] if versions.served else 'none'}")
    lines.append(versions.waiting())
    return "\n".join(lines).strip()


def use_version(study: str, name: str) -> str:
    versions = Versions(project_root(), study)
    version = versions.find(name)
    model = load(versions.folder / version)
    if model.version != version:
        raise InputError(f"{versions.folder / version} was changed. Restore it from a backup.")
    versions.add_event(version, serves=True, by=Cause.USE, why="Chosen with `fabnb use`.")
    if model.usable:
        return f"{version} is in service."
    return f"{version} is in service. It is not usable, so it skips nothing."
