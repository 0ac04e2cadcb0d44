"""Markdown pieces that keep arbitrary text as text."""

import re
from collections.abc import Iterable, Sequence


def escape(text: object) -> str:
    """One line with no Markdown, MyST, HTML or maths left active in it."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str(text).split()))


def fence(kind: str, content: str) -> str:
    ticks = "`" * max(3, 1 + max(map(len, re.findall("`+", content)), default=0))
    return f"{ticks}{kind}\n{content}\n{ticks}"


def raw(html: str) -> str:
    return fence("{raw} html", html)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are Markdown."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def page(*blocks: str) -> str:
    return "\n\n".join(block for block in blocks if block) + "\n"
