"""Names as people type them, and when two spellings are the same name."""

import unicodedata
from functools import lru_cache


def tidy(text: str) -> str:
    """Text without stray spaces and invisible characters."""
    if text.isascii() and text.isalnum():
        return text
    visible = text.replace("\0", "").replace("\ufeff", "").replace("\u200b", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


@lru_cache(maxsize=2**16)
def key(text: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()
