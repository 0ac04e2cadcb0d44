"""`fabnb add`: write a study from command-line options, once its files have been read."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fabnb._project.commands.check import rehearse
from fabnb._project.commands.params_file import ParamsFile
from fabnb.config.options import STDF, Data, Format, Target, Traces
from fabnb.errors import InputError
from fabnb.files import expand
from fabnb.read.reading import read_study
from fabnb.read.stdf import read_stdf
from fabnb.spelling import key


def add_study(root: Path, flags: dict[str, Any]) -> str:
    """`flags` are the command's arguments by name; most are named as the options they set."""
    name, data, file = flags["name"], _data_section(flags, root), ParamsFile(root)
    before = file.params().studies
    for other, settings in before.items():
        # Windows and macOS would give names that differ in case one results folder.
        if other.lower() == name.lower() and (other != name or settings.simulator):
            raise InputError(f"The name '{other}' is taken by another study. Choose a new one.")
    dropped = _carry_over(file.section(name, "data"), data, flags)
    file.set_study(name, {"data": data})
    if flags["new"]:
        file.set_study(name, {"domains": file.section(name, "domains") | {"new": flags["new"]}})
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
    # No flag sets the split, and a study that is refused has no place to set it by hand.
    is_unset = not settings.split.model_fields_set
    if changes := rehearse(study, audit, settings, params.seed, adapt=is_unset):
        file.set_study(name, {"split": changes})
    if dropped:
        audit.note(f"No longer set, since this command did not repeat them: {', '.join(dropped)}.")
    file.run([name], only=flags["only"])
    file.save()
    done = "Replaced the `data` of" if name in before else "Added"
    return f"{audit.text()}\n\n{done} '{name}' in params.yaml. Next: dvc repro"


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
    files = [_from_root(pattern, root) for pattern in (flags["file"], *(flags["join"] or []))]
    if tested := [path for path in expand(files, root) if STDF.search(path.name)]:
        # STDF says which wafer, lot and time a result has, so no flag is needed for them.
        is_sort = read_stdf(tested[0])["x"].notna().any()
        usual = {"id": ["lot", "wafer" if is_sort else "part"], "time": "time"}
        usual |= {"lot": "lot"} if is_sort else {}
        flags = flags | {name: value for name, value in usual.items() if not flags[name]}
    if flags["join"] and not flags["id"]:
        raise InputError("--join needs --id, the column that the tables share.")
    sections = {
        "files": files,
        "targets": {name: given(Target.model_fields, own) for name, own in _targets(flags).items()},
        "format": given(Format.model_fields),
        "traces": traces,
    }
    return given(Data.model_fields, flags | sections)


def _targets(flags: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each target's options. `--upper CD=48` is for one target, and so must a bare limit be."""
    targets: dict[str, dict[str, Any]] = {name: {} for name in flags["target"] or []}
    for text in flags["limits_for"] or []:
        column, _, value = text.rpartition("=")
        for name in [name for name in targets if key(column) in ("", key(name))] or [column]:
            targets.setdefault(name, {})["limits_for"] = value
    for option in ("lower", "upper", "fail", "passing"):
        for text in flags[option] or []:
            if not targets:
                raise InputError("Spec limits, --fail and --pass need --target, the result column.")
            column, _, value = text.rpartition("=")
            named = [own for name, own in targets.items() if key(name) == key(column)]
            is_limit, value = option in ("lower", "upper"), value if named else text
            if is_limit and not named and (column or len(targets) > 1):
                forms = " or ".join(f'--{option} "{name}=..."' for name in targets)
                raise InputError(f"Which target is --{option} {text} for? Write {forms}.")
            # A word such as `Fail` serves every target that has no limits.
            unlimited = [own for own in targets.values() if not own.keys() & {"lower", "upper"}]
            for own in named or unlimited or targets.values():
                own[option] = _number(value) if is_limit else [*own.get(option, []), value]
    return targets


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"A spec limit is a number such as 97.5, not '{text}'.") from None


def _carry_over(old: dict[str, Any], new: dict[str, Any], flags: dict[str, Any]) -> list[str]:
    """Keep the keys that no flag sets, which were written by hand. Return the others that go."""
    dropped = []
    for name in old:
        if name == "traces" and name in new:
            new[name] |= {k: v for k, v in old[name].items() if k in ("engine", "format")}
        elif name not in new and name not in (*flags, "format"):
            new[name] = old[name]
        elif name not in new:
            dropped.append(f"`{name}`")
    return dropped


def _from_root(pattern: str, root: Path) -> str:
    """A path or glob typed in the current folder, as the pipeline will find it on any system."""
    path = Path(pattern).expanduser()
    if path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    folder = Path.cwd().relative_to(root)
    return ((folder if path.is_file() else Path(glob.escape(str(folder)))) / path).as_posix()
