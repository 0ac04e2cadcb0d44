"""What every section of `params.yaml` is made of."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Section(BaseModel):
    """A group of keys. An unknown key is refused, since it is most likely a misspelling."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


def option(default: Any, description: str, **bounds: Any) -> Any:
    """A key, with its line in the parameter reference. A default of `...` makes it required.

    The hash of a stage's code knows this call by name and leaves out the description, so that
    rewording one reruns nothing.
    """
    return Field(default, description=description, **bounds)


def _as_list(written: Any) -> list[Any]:
    """YAML lets a user write one name without a list, and reads `true` as a boolean."""
    if written is None:
        return []
    items = written if isinstance(written, list) else [written]
    return [str(item) if isinstance(item, bool) else item for item in items]


Names = Annotated[list[str], BeforeValidator(_as_list)]
