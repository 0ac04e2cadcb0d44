"""Tell a table's rows from what people put among them: blanks, totals, limits and footers."""

from itertools import product

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fabnb.read.batch import Batch
from fabnb.read.headers import Headers
from fabnb.read.numbers import plain_numbers
from fabnb.read.values import TEXT, Column, as_text, fits, spread
from fabnb.spelling import key

LIMITS = {
    "lower": r"lsl|(lower|low|lo|min)[ _]?(spec[ _]?limit|spec|limit)|spec[ _]?(low|min)|下限",
    "upper": r"usl|(upper|high|hi|max)[ _]?(spec[ _]?limit|spec|limit)|spec[ _]?(high|max)|上限",
}
STATISTICS = (
    r"(.+ )?(sub-?)?(totals?|average|mean|sigma)|sum|avg|median|min(imum)?|max(imum)?|range|count|"
    r"st(an)?d?(ard)?[ ._]*dev(iation)?|st?d|\d?sigma|variance|cv|[cp]pk?|[lu]cl|target|nominal|"
    r"units?|summe|mittelwert|合計|合计|总计|平均值?|最[大小][值値]?|標準偏差|标准差|합계|평균"
)
WHOLE_CELL = r"(?i)^[\s\x1a\x{{feff}}]*(?:{})( value| ?\(.*\))?[\s.:%]*$"
SPACES = " \t\x1a\ufeff"
SUMMARY = "|".join([STATISTICS, *LIMITS.values()])
PROSE = r"(?i)^\s*([#*(=$`\[]|--|end\b|eof\b)|\pL.*[ :].|\d \pL"
WORDS = r"^(\D*\pL\D*|\d\d?%|[PQ]\d\d?)$"  # Or the name of a quantile.


def asides(column: Column) -> str:
    """A pattern for prose among names, or for words among ids and times, in any language."""
    some = spread(column[: max(1, len(column) // 3)], 50)  # Footers may outnumber rows.
    return "|".join(form for form in (PROSE, WORDS) if fits(some, form).mean() < 0.5) or "$."


def _unlabelled_summaries(batch: Batch, ids: list[str]) -> list[int]:
    """Last rows that have no id, and whose numbers are one statistic of the rows above."""
    found: list[int] = []
    last = np.arange(max(batch.size - 6, 10), batch.size)
    for name in ids:
        last = last[~fits(as_text(batch[name].take(last)), r"\S")]
    numbers = {name: plain_numbers(cells) for name, cells in batch.columns.items() if len(last)}
    table = pd.DataFrame(numbers, range(batch.size), dtype=float)
    for row in last.tolist():
        above = table[: found[0] if found else row].loc[:, table.loc[row].notna()]
        above = above.loc[:, above.nunique() > 10]
        usual = pd.DataFrame([above.mean(), above.sum(), above.std()])
        slack = min(1e-4 ** (1 / max(above.shape[1], 1)), 0.1)  # A real row fits once in 10,000.
        near = (usual - table.loc[row, above.columns]).abs() < slack * above.std()
        if above.shape[1] > 1 and near.all(axis=1).any():
            found.append(row)
    return found


def cleared(batch: Batch, headers: Headers) -> Batch:
    """Less the rows that are no unit's. They all show in the first column or in the id."""
    data, audit = headers.data, headers.audit
    ids = [name for name in map(key, data.id + data.site[:1]) if name in batch.columns]
    leading = [n for n in [*list(batch.columns)[:1], *ids] if batch.columns[n].type == TEXT]
    forms, odd = {name: asides(batch.columns[name]) for name in leading}, np.zeros(batch.size, bool)
    for name, form in forms.items():
        whole = WHOLE_CELL.format(f"|\\Q{batch.names[name]}\\E|{SUMMARY}")
        odd |= fits(batch.columns[name], f"{whole}|{form}")
    summed = _unlabelled_summaries(batch, ids) if headers.kind == "table" else []
    odd[summed] = True
    if not len(rows := np.flatnonzero(odd)):
        return batch
    cells = {n: pc.utf8_trim(as_text(c), SPACES) for n, c in batch.take(rows).columns.items()}
    filled = sum(fits(column, ".") for column in cells.values())
    aside = np.any([fits(cells[name], form) for name, form in forms.items()], axis=0)
    title = pc.coalesce(*(pc.if_else(pc.equal(c, ""), None, c) for c in cells.values()), "")
    # An operator may be called Max, but then his rows are many, or whole and with an id.
    is_rare = pc.count_distinct(title).as_py() > len(rows) / 3
    is_gappy = (filled < len(cells)) | (not ids)
    summary = fits(title, WHOLE_CELL.format(SUMMARY)) & is_gappy & is_rare
    for name in ids:
        summary |= fits(cells[name], WHOLE_CELL.format(SUMMARY))
    # Whatever its title, a row that lacks the lot and the time that the others have.
    marks = [key(name) for name in (data.lot, data.time) if name and name in batch]
    marks = [n for n in marks if fits(as_text(spread(batch[n], 50)), r"\d").mean() > 0.5]
    unmarked = bool(marks) & ~np.any([fits(cells[name], r"\d") for name in marks], axis=0)
    headed = sum(pc.equal(column, batch.names[n]).to_numpy() for n, column in cells.items())
    reasons = {
        "blank": filled == 0,
        "repeated header": 2 * headed > filled,
        "summary or limit row": summary | np.isin(rows, summed),
        "footer or remark": aside & (unmarked | (filled <= min(2, len(cells) // 2))),
    }
    why = np.select(list(reasons.values()), list(reasons), "")
    for what in reasons:
        audit.count(headers.kind, f"dropped: {what}", (why == what).sum())
    for (name, target), (side, words) in product(data.targets.items(), LIMITS.items()):
        if key(name) in cells and not target.binary and getattr(target, side) is None:
            stated = fits(title, WHOLE_CELL.format(words)) & fits(cells[key(name)], r"\d")
            for limit in cells[key(name)].filter(stated).to_pylist():
                flag = f'--{side} "{name}={limit.replace(",", ".")}"'
                audit.note(f"The file states the {side} limit of '{name}'. To use it, add {flag}.")
    return batch.take(np.setdiff1d(np.arange(batch.size), rows[why != ""]))
