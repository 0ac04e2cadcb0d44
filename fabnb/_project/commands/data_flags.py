"""From the options of `fabnb add` to a study's `data` section, as a person would write it."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fabnb.config.options import STDF, Data, Format, Target, Traces
from fabnb.errors import InputError
from fabnb.files import expand
from fabnb.read import read_stdf
from fabnb.spelling import key

type Flags = dict[str, Any]  # The command's arguments. Most are named as the keys that they set.
type Section = dict[str, Any]
type Targets = dict[str, Section]


def data_section(flags: Flags, root: Path) -> Section:
    traces = _traces_section(flags, root)
    files = [_from_root(pattern, root) for pattern in (flags["file"], *(flags["join"] or []))]
    flags = flags | _roles_that_stdf_gives(expand(files, root), flags)
    if flags["join"] and not flags["id"]:
        raise InputError("--join needs --id, the column that the tables share.")
    targets = _targets(flags)
    sections = {
        "files": files,
        "targets": {name: _given(Target.model_fields, targets[name]) for name in targets},
        "format": _given(Format.model_fields, flags),
        "traces": traces,
        "file_name": None if traces else flags["file_name"],
    }
    return _given(Data.model_fields, flags | sections)


def _given(keys: Iterable[str], values: dict[str, Any]) -> Section:
    """Those of the keys that have a value. A list of one is written as its item."""
    section = {}
    for name in keys:
        value = values.get(name)
        if value in (None, [], {}):
            continue
        if isinstance(value, list):
            value = value[0] if len(value) == 1 else list(value)  # YAML would alias a shared list.
        section[name] = value
    return section


def _traces_section(flags: Flags, root: Path) -> Section:
    patterns = [_from_root(pattern, root) for pattern in flags["traces"] or []]
    traces = _given(Traces.model_fields, flags | {"files": patterns, "time": flags["trace_time"]})
    if patterns:
        return traces
    if traces.keys() - {"file_name"}:
        raise InputError("--step, --sensor and the other trace options need --traces GLOB.")
    return {}


def _roles_that_stdf_gives(files: list[Path], flags: Flags) -> Flags:
    """STDF says which wafer, lot and time a result has, so no flag is needed for them."""
    tester_files = [path for path in files if STDF.search(path.name)]
    if not tester_files:
        return {}
    dies = read_stdf(tester_files[0], details=True)
    is_wafer_sort = dies["x"].notna().any()
    if is_wafer_sort:
        roles = {"id": ["lot", "wafer"], "time": "time", "lot": "lot"}
    else:
        roles = {"id": ["lot", "part"], "time": "time"}
    if dies["time"].isna().all():
        del roles["time"]
    return {name: columns for name, columns in roles.items() if not flags[name]}


def _targets(flags: Flags) -> Targets:
    """Each target's options. `--upper CD=48` is for one target, and so must a bare limit be."""
    targets: Targets = {name: {} for name in flags["target"] or []}
    for text in flags["limits_for"] or []:
        column, _, what = text.rpartition("=")
        meant = [name for name in targets if key(column) in ("", key(name))]
        for name in meant or [column]:
            targets.setdefault(name, {})["limits_for"] = what
    for option in ("lower", "upper"):
        for text in flags[option] or []:
            name, limit = _limit(targets, option, text)
            targets[name][option] = limit
    for option in ("fail", "passing"):
        for text in flags[option] or []:
            names, word = _outcome_word(targets, text)
            for name in names:
                targets[name].setdefault(option, []).append(word)
    return targets


def _split_off_target(targets: Targets, text: str) -> tuple[str | None, str]:
    """From `CD=48`, that target and `48`. If no target is named, None and the whole text."""
    if not targets:
        raise InputError("Spec limits, --fail and --pass need --target, the result column.")
    column, _, value = text.rpartition("=")
    for name in targets:
        if key(name) == key(column):
            return name, value
    return None, text


def _limit(targets: Targets, option: str, text: str) -> tuple[str, float]:
    name, value = _split_off_target(targets, text)
    if name is None and ("=" in text or len(targets) > 1):
        forms = " or ".join(f'--{option} "{target}=..."' for target in targets)
        raise InputError(f"Which target is --{option} {text} for? Write {forms}.")
    try:
        return name or next(iter(targets)), float(value)
    except ValueError:
        raise InputError(f"A spec limit is a number such as 97.5, not '{value}'.") from None


def _outcome_word(targets: Targets, text: str) -> tuple[list[str], str]:
    """A bare word, such as `Fail`, serves every target that has no limits."""
    name, word = _split_off_target(targets, text)
    if name:
        return [name], word
    unlimited = [name for name in targets if not targets[name].keys() & {"lower", "upper"}]
    return unlimited or list(targets), word


def _from_root(pattern: str, root: Path) -> str:
    """A path or glob typed in the current folder, as the pipeline will find it on any system."""
    path = Path(pattern).expanduser()
    if path.is_relative_to(root):
        return path.relative_to(root).as_posix()
    folder = Path.cwd().relative_to(root)
    if not path.is_file():  # It is a glob, in which the folder's own brackets must stay literal.
        folder = Path(glob.escape(str(folder)))
    return (folder / path).as_posix()
