"""`fabnb add`: write a study from command-line options, once its files have been read."""

from pathlib import Path

from fabnb._project.commands.check import (
    note_what_a_build_finds,
    require_source_model,
    working_split,
)
from fabnb._project.commands.data_flags import Flags, Section, data_section
from fabnb._project.commands.params_file import ParamsFile
from fabnb.config.options import Data
from fabnb.config.settings import Params
from fabnb.errors import InputError
from fabnb.read import read_study
from fabnb.study.study import Study

TRACE_KEYS_WITHOUT_A_FLAG = ("engine", "format")


def add_study(root: Path, flags: Flags) -> str:
    name = flags["name"]
    data = data_section(flags, root)
    params_file = ParamsFile(root)
    before = params_file.params()
    _require_free_name(name, before)

    data, dropped = _with_keys_written_by_hand(data, params_file.section(name, "data"), flags)
    params_file.set_study(name, {"data": data})
    if flags["new"]:
        domains = params_file.section(name, "domains") | {"new": flags["new"]}
        params_file.set_study(name, {"domains": domains})

    settings = params_file.params().studies[name]
    require_source_model(settings, root)
    study, audit = read_study(settings.data, root)
    _require_meaning_of_two_values(study, settings.data)
    split = working_split(study, settings, before.seed)
    if split.changes:
        if settings.split.model_fields_set:
            raise split.refusal()
        # No flag sets the split, and a study that is refused has no place to set it by hand.
        params_file.set_study(name, {"split": split.changes})
        audit.note(f"Set {split.remedy}, since the usual split fails: {split.cause}")
    note_what_a_build_finds(split.study, settings, audit)
    if dropped:
        audit.note(f"No longer set, since this command did not repeat them: {', '.join(dropped)}.")

    params_file.add_to_run([name], only=flags["only"])
    params_file.save()
    done = "Replaced the `data` of" if name in before.studies else "Added"
    return f"{audit.text()}\n\n{done} '{name}' in params.yaml. Next: dvc repro"


def _require_free_name(name: str, params: Params) -> None:
    """A study of the user's own may be replaced under exactly its name."""
    for other, settings in params.studies.items():
        # Windows and macOS would give names that differ in case one results folder.
        if other.lower() == name.lower() and (other != name or settings.simulator):
            raise InputError(f"The name '{other}' is taken by another study. Choose a new one.")


def _require_meaning_of_two_values(study: Study, data: Data) -> None:
    for column, target in data.targets.items():
        values = sorted(study.targets[column].dropna().unique())
        if len(values) == 2 and not target.model_fields_set:
            raise InputError(
                f"'{column}' holds only {values[0]:g} and {values[1]:g}. Say which one is a "
                "failure with --fail, or give spec limits with --lower or --upper."
            )


def _with_keys_written_by_hand(
    new: Section, old: Section, flags: Flags
) -> tuple[Section, list[str]]:
    """The new section with the old keys that no flag can set, and the old keys that go."""
    set_by_flags = {*flags, "format"}
    left_out = [key for key in old if key not in new]
    merged = new | {key: old[key] for key in left_out if key not in set_by_flags}
    if "traces" in new and "traces" in old:
        by_hand = {
            key: old["traces"][key] for key in old["traces"] if key in TRACE_KEYS_WITHOUT_A_FLAG
        }
        merged["traces"] = new["traces"] | by_hand
    return merged, [f"`{key}`" for key in left_out if key in set_by_flags]
