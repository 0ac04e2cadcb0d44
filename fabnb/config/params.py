"""Find, read and validate `params.yaml`."""

import copy
import difflib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError

from fabnb.config.settings import PAPER, Params, Settings
from fabnb.errors import InputError


def read_params(root: Path) -> Params:
    try:
        written = YAML(typ="safe").load(root / "params.yaml")
    except YAMLError as error:
        raise InputError(f"params.yaml is not valid YAML: {error}") from None
    return validate(written)


def validate(written: Any, source: str = "params.yaml") -> Params:
    """Check what a user wrote, then apply the profile and the epoch cap.

    `source` is what an error message calls the thing that needs a fix.
    """
    try:
        params = Params.model_validate(written)
        if params.profile == "paper":
            params = Params.model_validate(_with_paper_defaults(written, params))
    except ValidationError as error:
        problems = "".join(f"\n  {_explain(problem)}" for problem in error.errors())
        raise InputError(f"{source} needs a fix:{problems}") from None
    if params.epoch_cap is None:
        return params
    capped = {name: _capped(study, params.epoch_cap) for name, study in params.studies.items()}
    return params.model_copy(update={"studies": capped})


def _with_paper_defaults(written: dict[str, Any], params: Params) -> dict[str, Any]:
    """What was written, with the papers' values for the keys that it leaves unset."""
    written = copy.deepcopy(written)
    for name, study in written.get("studies", {}).items():
        for section, paper_values in PAPER.items():
            user_values = getattr(params.studies[name], section).model_dump(exclude_unset=True)
            study[section] = paper_values | user_values
    return written


def _capped(study: Settings, most_epochs: int) -> Settings:
    study = study.model_copy(deep=True)
    for section in (study.hn_transformer, study.conformer, study.transfer):
        if section.epochs > most_epochs:
            section.epochs = most_epochs
    return study


def _explain(problem: ErrorDetails) -> str:
    """One of pydantic's errors, as a line that names the key."""
    place = ".".join(str(part) for part in problem["loc"]) or "top level"
    if problem["type"] == "extra_forbidden":
        return f"{place}: {_explain_unknown_key(str(problem['loc'][-1]))}"
    message = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], dict):  # A whole section is too long to quote.
        return f"{place}: {message}"
    return f"{place}: {message} (got {problem['input']!r})"


def _explain_unknown_key(key: str) -> str:
    schema = Params.model_json_schema()
    sections = [schema, *schema["$defs"].values()]
    known_keys = {name for section in sections for name in section["properties"]}
    if key in known_keys:
        return "this key belongs in another section; see the parameter reference"
    similar = difflib.get_close_matches(key, known_keys, n=1)
    if similar:
        return f"unknown key; did you mean `{similar[0]}`?"
    return "unknown key"
