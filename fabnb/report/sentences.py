"""Sentences that state results: a template in `templates/`, and the facts that fill it.

A notebook's output keeps the facts, and the book words them again when it is built. So a change of
wording reruns no analysis.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from fabnb.report import words

type Record = str | dict[str, str]  # Plain text, or a sentence's fields.


@dataclass(frozen=True)
class Sentence:
    """A statement of a result, for `say`, `answer`, `heading` and `show`.

    The functions that `sentences` gives make them. `str` gives a sentence's text.

    Examples
    --------
    >>> sentence = fabnb.report.sentences("common").missing_font()
    >>> str(sentence).startswith("Boxes in this figure")
    True
    """

    chapter: str
    macro: str
    facts: str  # JSON, which may hold NaN where a notebook's own may not.

    def __str__(self) -> str:
        facts = json.loads(self.facts, object_hook=_inner_sentence)
        text = getattr(_macros(self.chapter), self.macro)(**facts)
        return " ".join(text.split())


def sentences(chapter: str) -> SimpleNamespace:
    """The sentences of a chapter, each as a function of its facts.

    Parameters
    ----------
    chapter : str
        The name of a notebook, such as ``"baselines"``.

    Returns
    -------
    types.SimpleNamespace
        A function for each macro in the chapter's template. It takes facts by keyword (numbers,
        text, lists, series, records or other sentences) and returns a `Sentence`.

    Examples
    --------
    >>> import fabnb
    >>> words = fabnb.report.sentences("common")
    >>> print(words.interval(score={"value": 0.8, "low": 0.75, "high": 0.85}))
    0.800 (0.750 to 0.850)
    """
    macros = vars(_macros(chapter))
    names = [name for name, macro in macros.items() if isinstance(macro, jinja2.runtime.Macro)]
    return SimpleNamespace({name: _sentence_maker(chapter, name) for name in names})


def to_record(text: Sentence | str) -> Record:
    """What a notebook's output keeps of a text."""
    return dict(vars(text)) if isinstance(text, Sentence) else text


def worded(record: Record) -> str:
    """A record's text, by today's templates."""
    return record if isinstance(record, str) else str(Sentence(**record))


def _sentence_maker(chapter: str, macro: str) -> Callable[..., Sentence]:
    def make(**facts: Any) -> Sentence:
        plain = to_jsonable_python(facts, fallback=_plain, inf_nan_mode="constants")
        return Sentence(chapter, macro, json.dumps(plain))

    return make


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_dict("records")
    if isinstance(value, pd.Series):
        return value.to_dict()
    if isinstance(value, np.ndarray | np.generic | pd.Index):
        return value.tolist()
    raise TypeError(f"A sentence cannot hold a {type(value).__name__}.")


def _inner_sentence(fields: dict[str, Any]) -> Any:
    is_sentence = fields.keys() == Sentence.__dataclass_fields__.keys()
    return str(Sentence(**fields)) if is_sentence else fields


@cache
def _macros(chapter: str) -> jinja2.environment.TemplateModule:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fabnb.report"), undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "number": words.number,
        "shorten": words.shorten,
        "listed": words.listed,
        "label": lambda name: words.LABELS.get(name, name),
        "percent": lambda share, digits=0: f"{share:.{digits}%}",
        "formatted": format,  # Python's own, as in `count | formatted(",")`.
    }
    return environment.get_template(f"{chapter}.jinja").module
