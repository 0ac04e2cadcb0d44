"""Fitted things are pydantic models, so they save as JSON and never as pickle."""

import base64
import io
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer


def array_to_text(array: np.ndarray) -> str:
    """The array's `.npy` file in base 64, which keeps its type, shape and every bit."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def array_from_text(text: str) -> np.ndarray:
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


def _to_array(value: Any) -> np.ndarray:
    return array_from_text(value) if isinstance(value, str) else np.asarray(value)


Array = Annotated[np.ndarray, BeforeValidator(_to_array), PlainSerializer(array_to_text)]


class Stored(BaseModel):
    """A record that may hold an `Array`, and that refuses a field that it does not know."""

    model_config = ConfigDict(
        arbitrary_types_allowed=True,
        extra="forbid",
        # A field that is renamed keeps its stored key as its alias.
        serialize_by_alias=True,
        validate_by_name=True,
        ser_json_inf_nan="constants",
        defer_build=True,  # Building every class's validator would slow each import.
    )
