"""Find, read and validate `params.yaml`."""

import copy
import difflib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from fabnb.config.settings import PAPER, Params
from fabnb.errors import InputError


def project_root() -> Path:
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "params.yaml").is_file():
            return folder
    raise InputError("No params.yaml here or above. Go to a project, or make one: fabnb init DIR")


def read_params(root: Path) -> Params:
    try:
        return validate(YAML(typ="safe").load(root / "params.yaml"))
    except YAMLError as error:
        raise InputError(f"params.yaml is not valid YAML: {error}") from None


def validate(written: Any, source: str = "params.yaml") -> Params:
    """Check the file's content, then apply the profile and the epoch cap."""
    try:
        params = Params.model_validate(written)
        if params.profile == "paper":
            written = copy.deepcopy(written)
            for name, study in written.get("studies", {}).items():
                for section, values in PAPER.items():
                    own = getattr(params.studies[name], section).model_dump(exclude_unset=True)
                    study[section] = values | own
            params = Params.model_validate(written)
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem)}" for problem in error.errors())
        raise InputError(f"{source} needs a fix:{problems}") from None
    for study in params.studies.values():
        for training in (study.hn_transformer, study.conformer, study.transfer):
            if params.epoch_cap and params.epoch_cap < training.epochs:
                training.epochs = params.epoch_cap
    return params


def _explain(problem: Any) -> str:
    key = ".".join(str(part) for part in problem["loc"]) or "top level"
    if problem["type"] == "extra_forbidden":
        word = str(problem["loc"][-1])
        schema = Params.model_json_schema()
        known = {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
        if word in known:
            return f"{key}: this key belongs in another section; see the parameter reference"
        close = difflib.get_close_matches(word, known, n=1)
        return f"{key}: unknown key" + (f"; did you mean `{close[0]}`?" if close else "")
    shown = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})"
    return f"{key}: {problem['msg'].removeprefix('Value error, ')}{shown}"
