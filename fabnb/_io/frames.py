"""Data frames from arrays, without the constructor's cost, which would dominate one unit."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

TEXT = pd.StringDtype("pyarrow", np.nan)


def frame_of(columns: Mapping[str, Any], size: int) -> pd.DataFrame:
    """Columns are arrays of `size` items, which are not copied. Lists and objects are text."""
    blocks = [(_block(column), np.array([i])) for i, column in enumerate(columns.values())]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(size), _names(*columns).view())


def _block(column: Any) -> Any:
    if isinstance(column, list) or (isinstance(column, np.ndarray) and column.dtype.kind in "OU"):
        return pd.arrays.ArrowStringArray(pa.array(column, pa.large_string()), dtype=TEXT)
    return column[None] if isinstance(column, np.ndarray) else column


@lru_cache(maxsize=64)
def _names(*names: str) -> pd.Index:
    return pd.Index(names, TEXT)
