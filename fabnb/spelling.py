"""Names as people type them, and when two spellings are the same name."""

import re
import unicodedata
from functools import lru_cache


def tidy(text: str) -> str:
    """The text without stray spaces and invisible characters."""
    if text.isascii() and text.isalnum():  # As most ids are, and there may be millions.
        return text
    visible = text.replace("\0", "").replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


@lru_cache(maxsize=2**16)
def key(text: str) -> str:
    """The form in which names are compared. Letter case, spacing and character width are lost."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def without_leading_zeros(unit: str, separator: str = "/") -> str:
    """An id as a spreadsheet leaves it: each piece that is all digits loses its leading zeros."""
    return _leading_zeros(separator).sub(r"\1", unit)


@lru_cache
def _leading_zeros(separator: str) -> re.Pattern[str]:
    return re.compile(rf"(^|{separator})0+(?=\d+(?:$|{separator}))")
