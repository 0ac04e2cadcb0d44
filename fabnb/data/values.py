"""Turn cells into labels and numbers."""

import re
import unicodedata
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.errors import InputError

# Text, or the numbers or dates of a typed source.
Column: TypeAlias = pa.ChunkedArray | np.ndarray

MISSING = frozenset(
    "|-|--|---|—|–|?|.|na|n/a|n.a.|nan|-nan|nat|<na>|null|none|nil|inf|+inf|-inf|infinity|"  # noqa: SIM905
    "-infinity|#n/a|#div/0!|#value!|#ref!|#num!|#name?|#null!|missing|not measured|unmeasured|"
    "not tested|untested|pending|tbd".split("|")
)
NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$"
EITHER_MARK = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is a thousand or one and a bit.
BY_MARK = {
    ".": r"^[+-]?((\d*|\d{1,3}(,\d{3})+)\.\d+(e[+-]?\d+)?|\d{1,3}(,\d{3}){2,})$",
    ",": r"^[+-]?((\d*|\d{1,3}(\.\d{3})+),\d+(e[+-]?\d+)?|\d{1,3}(\.\d{3}){2,})$",
}
_WHOLE = re.compile(r"\+?(-?\d+)(?:\.0+|,00?)?")


def tidy(text: str) -> str:
    """Text without stray spaces and invisible characters."""
    visible = text.replace("\0", "").replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


@lru_cache(maxsize=2**16)
def key(text: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def label(text: str) -> str:
    """An id or category. One blank cell makes other tools write 7 as 7.0."""
    text = tidy(text)
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def cell_text(cell: Any) -> str:
    """A typed cell as text that reads back the same under either decimal mark."""
    if isinstance(cell, str):
        return cell
    if pd.isna(cell) is True:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return f"{cell}0" if re.match(EITHER_MARK, str(cell)) else str(cell)


def distinct(column: Column) -> tuple[np.ndarray, list[str]]:
    """Each cell's position in a list of the column's distinct labels."""
    if isinstance(column, np.ndarray):
        codes, found = pd.factorize(column, use_na_sentinel=False)
        return codes, ["" if pd.isna(cell) else label(str(cell)) for cell in found]
    encoded = column.combine_chunks().dictionary_encode()
    return encoded.indices.to_numpy(), [label(text) for text in encoded.dictionary.to_pylist()]


def plain_numbers(column: Column, mark: str = ".") -> np.ndarray | None:
    """The column's numbers, if every cell is blank or written as a program writes them."""
    if isinstance(column, np.ndarray):
        return column.astype(float, copy=False) if column.dtype.kind != "M" else None
    if mark == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    if len(column) and pc.min(pc.binary_length(column)).as_py() == 0:
        column = pc.if_else(pc.equal(column, ""), None, column)
    try:
        column[:20].cast(pa.float64())  # Arrow is slow to refuse a long column of words.
        return column.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def blanked(column: pa.ChunkedArray, missing: frozenset[str]) -> pa.ChunkedArray:
    """Trimmed cells, empty where they say "no value"."""
    column = pc.utf8_trim(column, " \t\0\xa0")
    return pc.if_else(pc.is_in(pc.utf8_lower(column), pa.array(list(missing))), "", column)


def number_text(column: pa.ChunkedArray) -> pd.Series:
    """Cells with digits, signs and spacing made regular."""
    text = pc.utf8_lower(pc.utf8_normalize(column, "NFKC")).to_pandas().str.replace("−", "-")
    for pattern, replacement in (
        (r"(\d)[ '’](\d{3})", r"\1\2"),
        (r"(\d)[ '’](\d{3})", r"\1\2"),  # Matches cannot overlap, so millions take two rounds.
        (r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", r"-\1\2"),
    ):
        text = pc.replace_substring_regex(pa.array(text), pattern, replacement).to_pandas()
    return text


def marks(column: pa.ChunkedArray | pa.Array) -> set[str]:
    """The decimal marks that some cell proves."""
    clear = column.filter(pc.invert(pc.match_substring_regex(column, EITHER_MARK)))
    return {
        m for m, form in BY_MARK.items() if pc.any(pc.match_substring_regex(clear, form)).as_py()
    }


def read_numbers(text: pd.Series, mark: str | None, where: str) -> np.ndarray:
    """Numbers from `number_text`, NaN where there is none. `mark` settles doubtful cells."""
    doubtful = text.str.match(EITHER_MARK)
    if mark is None and doubtful.any():
        raise InputError(
            f"{where}: is the mark in '{text[doubtful].iloc[0]}' a decimal mark, or does it "
            "separate thousands? Set `format.decimal` (--decimal) to ',' or '.'."
        )
    comma = text.str.match(BY_MARK[","]).where(~doubtful, mark == ",")
    point = text.str.match(BY_MARK["."]).where(~doubtful, mark == ".")
    text = text.mask(comma, text.str.replace(".", "").str.replace(",", "."))
    text = text.mask(point, text.str.replace(",", ""))
    return pa.array(text.where(text.str.match(NUMBER))).cast(pa.float64()).to_numpy(False)
