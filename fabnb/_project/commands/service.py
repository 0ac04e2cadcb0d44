"""`fabnb status`, `fabnb models` and `fabnb use`."""

import json

import pandas as pd

from fabnb.config.params import project_root
from fabnb.errors import InputError
from fabnb.serving.scorer import Scorer
from fabnb.serving.status import Status
from fabnb.serving.versions import Cause, Versions


def status_text(status: Status, as_json: bool) -> str:
    summary = json.loads(pd.Series(status.summary).to_json())  # NaN becomes null.
    if as_json:
        figures = json.loads(status.figures.to_json(orient="records"))
        return json.dumps(summary | {"figures": figures}, indent=1)
    lines = [f"Model {summary['model']}: {summary['state']}."]
    lines += [f"  ALARM  {alarm}" for alarm in summary["alarms"]]
    for _, rows in status.figures.groupby("target", sort=False) if len(status.figures) else ():
        table = rows.dropna(axis=1, how="all").set_index(["target", "chamber"]).T
        cells = table.map(lambda x: f"{x:,.0f}" if abs(x) >= 100 else f"{x:.3g}", "ignore")
        lines += ["", cells.to_string(na_rep="-"), ""]
    drift = summary["drifting_sensors"]
    shifts = ", ".join(f"{name} ({size:+.1f} SD)" for name, size in (drift or {}).items())
    summary["drifting_sensors"] = "too few lots to tell" if drift is None else shifts or "none"
    for name, value in list(summary.items())[3:-1]:
        shown = f"{value:.3g}" if isinstance(value, float) else value
        lines += [f"{name.replace('_', ' ').capitalize()}: {shown}"] * (value is not None)
    return "\n".join(lines + [f"Next: {step}" for step in summary["next"]])


def list_versions(study: str) -> str:
    versions = Versions(project_root(), study)
    versions.adopt()
    if not versions.history:
        raise InputError(f"Study '{study}' has no saved model. Run `dvc repro`.")
    lines = []
    for event in versions.history:
        fate = "went into service" if event["serves"] else "kept out"
        lines.append(f"{event['version']}  {event['at']}  {fate:17}  {event['why']}")
    lines.append(f"In service: {versions.served[-1] if versions.served else 'none'}")
    return "\n".join([*lines, versions.waiting()]).strip()


def use_version(study: str, name: str) -> str:
    versions = Versions(project_root(), study)
    version = versions.find(name)
    model = Scorer.load(versions.folder / version)
    if model.version != version:
        raise InputError(f"{versions.folder / version} was changed. Restore it from a backup.")
    versions.add_event(version, serves=True, by=Cause.USE, why="Chosen with `fabnb use`.")
    usable = all(model.rules[name].usable for name in model.layout.deciding)
    return f"{version} is in service." + " It is not usable, so it skips nothing." * (not usable)
