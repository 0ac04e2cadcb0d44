"""Fitted things are pydantic models, so they save as JSON and never as pickle."""

import base64
import io
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer


def _to_text(array: np.ndarray) -> str:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return base64.b64encode(buffer.getvalue()).decode()


def _to_array(value: Any) -> Any:
    if isinstance(value, str):
        return np.load(io.BytesIO(base64.b64decode(value)), allow_pickle=False)
    return np.asarray(value)


Array = Annotated[np.ndarray, BeforeValidator(_to_array), PlainSerializer(_to_text)]


class Stored(BaseModel):
    model_config = ConfigDict(
        arbitrary_types_allowed=True, extra="forbid", ser_json_inf_nan="constants", defer_build=True
    )
