"""`fabnb add`: write a study from command-line options, once its files have been read."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fabnb.commands.check import report
from fabnb.commands.params_file import ParamsFile
from fabnb.data.options import Data, Format, Target, Traces
from fabnb.data.reading import read_study
from fabnb.errors import InputError


def add_study(root: Path, flags: dict[str, Any]) -> str:
    """`flags` are the command's arguments by name; most are named as the options they set."""
    name, data, file = flags["name"], _data_section(flags, root), ParamsFile(root)
    before = file.params().studies
    for other, settings in before.items():
        # Windows and macOS would give names that differ in case one results folder.
        if other.lower() == name.lower() and (other != name or settings.simulator):
            raise InputError(f"The name '{other}' is taken by another study. Choose a new one.")
    file.set_study(name, {"data": data})
    params = file.params()
    settings = params.studies[name]
    study, audit = read_study(settings.data, root)
    for column, target in settings.data.targets.items():
        values = sorted(study.targets[column].dropna().unique())
        if len(values) == 2 and not target.model_fields_set:
            raise InputError(
                f"'{column}' holds only {values[0]:g} and {values[1]:g}. Say which one is a "
                "failure with --fail, or give spec limits with --lower or --upper."
            )
    text = report(study, audit, settings, params.seed)
    # What these files proved settles a later file that is too short to prove it.
    if settled := audit.format.model_dump(exclude_none=True):
        file.set_study(name, {"data": data | {"format": settled}})
    file.run([name], only=flags["only"])
    file.save()
    done = "Replaced the `data` of" if name in before else "Added"
    return f"{text}\n\n{done} '{name}' in params.yaml. Next: dvc repro"


def _data_section(flags: dict[str, Any], root: Path) -> dict[str, Any]:
    def given(names: Iterable[str], source: dict[str, Any] = flags) -> dict[str, Any]:
        found = {name: source[name] for name in names if source.get(name) not in (None, [], {})}
        # Lists are copied because YAML writes a shared one as an alias.
        return {
            k: (v[0] if len(v) == 1 else [*v]) if isinstance(v, list) else v
            for k, v in found.items()
        }

    patterns = [_from_root(pattern, root) for pattern in flags["traces"] or []]
    traces = given(Traces.model_fields, flags | {"files": patterns, "time": flags["trace_time"]})
    if traces and not patterns:
        raise InputError("--step, --sensor and the other trace options need --traces GLOB.")
    sections = {
        "files": _from_root(flags["file"], root),
        "targets": {column: given(Target.model_fields) for column in flags["target"]},
        "format": given(Format.model_fields),
        "traces": traces,
    }
    return given(Data.model_fields, flags | sections)


def _from_root(pattern: str, root: Path) -> str:
    """A path or glob typed in the current folder, as the pipeline will find it on any system."""
    path = Path(pattern).expanduser()
    if path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    folder = Path.cwd().relative_to(root)
    return ((folder if path.is_file() else Path(glob.escape(str(folder)))) / path).as_posix()
