"""Turn cells into numbers. Given the decimal mark and the unit, each cell stands alone."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fabnb.errors import InputError
from fabnb.read.values import EITHER_MARK, TEXT, Column, blanked, spread
from fabnb.study.schema import Schema

OTHER = {".": ",", ",": "."}
WRITTEN = {
    mark: rf"^[+-]?(\d*|[1-9]\d{{0,2}}([{other}]\d{{3}})+)([{mark}]\d*)?(e[+-]?\d+)?$"
    for mark, other in OTHER.items()
}
RESPELLINGS = (
    ("−", "-"),
    (r"""^(?:="(.*)"|'(.*))$""", r"\1\2"),  # How exports keep a spreadsheet from changing a cell.
    (r"(\d)[ '’](\d{3})(?:[ '’](\d{3}))?(?:[ '’](\d{3}))?", r"\1\2\3\4"),
    (r"^(?:\(([\d.,]+)\)|([\d.,]+)-)$", r"-\1\2"),
)
READING = (
    r"^(?P<bound>[<>≤≥]?=?) ?(?P<number>[+-]?[\d.,]*\d\.?(?:e[+-]?\d+)?) ?"
    r"(?P<unit>(?:[%°\pL\[](?:[\pL\d%°/^.·\]-]| \pL){0,11})?)$"
)
DURATION = r"^(\d+ days?,? )?\d+:[0-5]\d(:[0-5]\d)?([.,]\d+)?$"
UNREAD = "read as missing (not numbers)"


def plain_numbers(column: Column, mark: str = ".") -> np.ndarray | None:
    """The column's numbers, if every cell is blank or written as a program writes them."""
    if column.type != TEXT:
        return None if pa.types.is_timestamp(column.type) else np.asarray(column.to_numpy(), float)
    if mark == ",":
        if pc.any(pc.match_substring(column, ".")).as_py():
            return None
        column = pc.replace_substring(column, ",", ".")
    if pc.min(pc.binary_length(column)).as_py() == 0:
        column = pc.if_else(pc.equal(column, ""), None, column)
    with suppress(pa.ArrowInvalid):
        column[:20].cast(pa.float64())  # Arrow is slow to refuse a long column of words.
        return column.cast(pa.float64()).to_numpy()
    return None


def parts_of(column: Column, respellings: Iterable[tuple[str, str]], form: str) -> pd.DataFrame:
    """The named groups of `form` in each cell, empty where it does not fit."""
    text = pc.utf8_lower(pc.utf8_normalize(column, "NFKC"))
    for pattern, replacement in respellings:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return pa.Table.from_struct_array(pc.extract_regex(text, form)).to_pandas().fillna("")


def readings(column: Column) -> pd.DataFrame:
    """Each cell's `bound`, `number` and `unit` as text, or its `seconds` if it is a duration."""
    column = blanked(column)
    spans = column.to_pandas().loc[lambda text: text.str.match(DURATION)]
    spans = spans.str.replace(", ", " ").str.replace(",", ".")
    spans = spans.str.replace(r"^(\d+:\d+\.)", r"0:\1", regex=True)
    spans = spans.mask(spans.str.count(":") == 1, spans + ":00")  # Spreadsheets cut the seconds.
    seconds = pd.to_timedelta(spans).dt.total_seconds()
    return parts_of(column, RESPELLINGS, READING).assign(seconds=seconds)


def decimal_marks(columns: list[Column], schema: Schema) -> list[str | None]:
    """The mark of a file, then of each of these columns of it. None where it is in doubt."""
    given = schema.given.decimal
    sample = pa.chunked_array([chunk for c in columns for chunk in spread(c, 200).chunks])
    text = pc.replace_substring_regex(sample, r"^[^\d.,]+|\D+$|[\s\xa0]", "").to_pandas()
    fit = {mark: text.str.match(form) for mark, form in WRITTEN.items()}
    kinds = {mark: fit[mark] & ~fit[other] for mark, other in OTHER.items()}
    kinds |= {f"{m}?": fit["."] & fit[","] & text.str.contains(m, regex=False) for m in OTHER}
    votes = pd.DataFrame(kinds).groupby(text.index * len(columns) // len(text)).sum()
    total, usual = votes.sum().to_dict(), given or schema.decimal or "."
    # Unasked, a mark is taken to separate thousands only where other cells show that it does.
    of_file = _mark(total, usual if given or not total[f"{OTHER[usual]}?"] else None)
    if given and schema.firm:
        # The option wins, but multiplies nothing by a thousand in a file that proves it wrong.
        doubts = votes[f"{OTHER[given]}?"] * (of_file == OTHER[given])
        return [given, *(None if count > 1 else given for count in doubts)]
    return [of_file, *(_mark(own, of_file) for own in votes.to_dict("records"))]


def _mark(votes: dict[str, int], usual: str | None) -> str | None:
    """`votes` counts the cells that prove each mark, and under `.?` and `,?` those that cannot.

    Between keeping the usual mark and changing it lies a band of doubt, so no cell can tip it.
    """
    for mark, other in OTHER.items():
        against, undecided = votes[f"{other}?"], votes[f"{mark}?"]
        bar = max(2, against + undecided / 4) if usual == other else max(1, against - 2 * undecided)
        if votes[mark] > max(bar, 4 * votes[other]):
            return mark
    return usual if usual and votes[OTHER[usual]] <= max(1, sum(votes.values()) / 10) else None


def read_numbers(column: Column, mark: str | None, unit: str, where: str) -> pd.DataFrame:
    """Each cell's `value`, and under `odd` what was unusual in it."""
    cells = readings(column)
    text = cells["number"].where(cells["unit"].isin(["", unit]), "")
    if mark is None and (doubtful := text[text.str.match(EITHER_MARK)]).size:
        raise InputError(
            f"{where}: is the mark in '{doubtful.iloc[0]}' a decimal mark, or does it separate "
            "thousands? Set `format.decimal` (--decimal) to this file's mark, ',' or '.'. If "
            "the study's files differ in their marks, leave it unset."
        )
    mark, other = mark or ".", OTHER[mark or "."]
    usual = text.str.match(WRITTEN[mark]) & (text != "")
    stray = ~usual & text.str.match(WRITTEN[other]) & text.str.contains(other, regex=False)
    digits = text.str.replace(other, "").where(usual, text.str.replace(mark, "").where(stray))
    value = pa.array(digits.str.replace(",", ".")).cast(pa.float64()).to_pandas()
    # A reading beyond a meter's range must fall beyond a spec limit of the same size.
    beyond = cells["bound"].map({"<": -np.inf, ">": np.inf}).astype(float).fillna(value)
    value = np.nextafter(value, beyond).fillna(cells["seconds"])
    kinds = {
        UNREAD: value.isna() & (column.to_pandas() != ""),
        "read as the limit that they state": cells["bound"] != "",
        "read with the other decimal mark": stray,
        f"whose '{other}' separates thousands": usual & text.str.contains(other, regex=False),
    }
    return pd.DataFrame({"value": value, "odd": np.select(list(kinds.values()), list(kinds), "")})
