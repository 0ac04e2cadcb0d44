"""Turn cells into numbers. Given the decimal mark and the unit, each cell stands alone."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb._io.schema import Schema, possible
from fabnb._io.values import EITHER_MARK, MISSING, Column, fits, spread
from fabnb.errors import InputError

OTHER_MARK = {".": ",", ",": "."}
WRITTEN = {
    mark: rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?$"
    for mark, other in OTHER_MARK.items()
}
READING = (
    r"^(?P<bound>[<>≤≥]?=?) ?(?P<number>[+-]?[\d.,]*\d\.?(?:e[+-]?\d+)?) ?"
    r"(?P<unit>(?:[%°\pL][\pL\d%°/^.]{0,11})?)$"
)
DURATION = r"^(\d+ days?,? )?\d+:[0-5]\d(:[0-5]\d([.,]\d+)?)?$"
UNREAD = "read as missing (not numbers)"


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


def readings(column: pa.ChunkedArray) -> pd.DataFrame:
    """Each cell's `bound`, `number` and `unit` as text, or its `seconds` if it is a duration."""
    text = pc.utf8_lower(pc.utf8_normalize(blanked(column, MISSING), "NFKC"))
    for pattern, replacement in (
        ("−", "-"),
        (r"(\d)[ '’](\d{3})(?:[ '’](\d{3}))?(?:[ '’](\d{3}))?", r"\1\2\3\4"),
        (r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", r"-\1\2"),
    ):
        text = pc.replace_substring_regex(text, pattern, replacement)
    parts = pa.Table.from_struct_array(pc.extract_regex(text, READING)).to_pandas().fillna("")
    return parts.assign(seconds=durations(text.to_pandas()))


def durations(text: pd.Series) -> pd.Series:
    """Seconds for cells such as 0:03:20, which spreadsheets also cut to hours and minutes."""
    cells = text[text.str.match(DURATION, case=False)].str.lower().str.replace(",", ".")
    whole = cells.str.replace(". ", " ").mask(cells.str.count(":") == 1, cells + ":00")
    return pd.to_timedelta(whole).dt.total_seconds().reindex(text.index)


def decimal_marks(columns: list[pa.ChunkedArray], schema: Schema) -> list[str | None]:
    """The mark of a file, then of each of these columns. None where it is in doubt."""
    chunks = [chunk for column in columns for chunk in spread(column, 200).chunks]
    text = pc.replace_substring_regex(
        pa.chunked_array(chunks), r"^\D*?([\d.,])|\D+$|[\s\xa0]", r"\1"
    )

    def count(pattern: str) -> np.ndarray:
        return fits(text, pattern).reshape(len(columns), -1).sum(axis=1)

    doubtful = {mark: count(EITHER_MARK.replace("[.,]", f"[{mark}]")) for mark in OTHER_MARK}
    votes = {}
    for mark, other in OTHER_MARK.items():
        fitting = count(WRITTEN[mark]) - count(r"^[+-]?\d*(e[+-]?\d+)?$") - doubtful[other]
        # A few cells of a column are slips of the hand, and prove nothing.
        votes[mark] = (fitting - doubtful[mark]) * (5 * fitting >= count(r"\d"))
    votes["."] += doubtful["."] * (votes[","] > 0)
    if not schema.decimal and not doubtful[","].any():
        schema = schema.model_copy(update={"decimal": "."})
    mark_of_file = schema.settle("decimal", {".": votes[","].sum(), ",": votes["."].sum()})
    schema, marks = schema.model_copy(update={"decimal": mark_of_file}), [mark_of_file]
    if not schema.firm:
        schema = schema.model_copy(
            update={"given": schema.given.model_copy(update={"decimal": None})}
        )
    for points, commas in zip(votes["."], votes[","], strict=True):
        misfits = {".": commas, ",": points}
        mark = schema.settle("decimal", misfits)
        marks.append(mark if mark in possible(misfits) else None)
    return marks


def read_numbers(cells: pd.DataFrame, mark: str | None, unit: str, where: str) -> pd.DataFrame:
    """`value` for the `readings` of a column, and `odd`: what is unusual in a cell."""
    text = cells["number"].where(cells["unit"].isin(["", unit]), "")
    if mark is None and (doubtful := text[text.str.match(EITHER_MARK)]).size:
        raise InputError(
            f"{where}: is the mark in '{doubtful.iloc[0]}' a decimal mark, or does it separate "
            "thousands? Set `format.decimal` (--decimal) to the mark that this file uses, ',' "
            "or '.'. If its columns differ in that, export them alike."
        )
    mark, other = mark or ".", OTHER_MARK[mark or "."]
    usual = text.str.match(WRITTEN[mark]) & (text != "")
    stray = ~usual & text.str.match(WRITTEN[other]) & text.str.contains(other, regex=False)
    digits = text.str.replace(other, "").where(usual, text.str.replace(mark, "").where(stray))
    value = pa.array(digits.str.replace(",", ".")).cast(pa.float64()).to_pandas()
    # A reading beyond a meter's range must fall beyond a spec limit of the same size.
    beyond = cells["bound"].map({"<": -np.inf, ">": np.inf}).astype(float).fillna(value)
    value = np.nextafter(value, beyond).fillna(cells["seconds"])
    odd = np.select(
        [value.isna(), cells["bound"] != "", stray],
        [UNREAD, "read as the limit that they state", "read with the other decimal mark"],
        "",
    )
    return pd.DataFrame({"value": value, "odd": odd})
