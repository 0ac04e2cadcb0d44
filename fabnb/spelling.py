"""Names as people type them, and when two spellings are the same name."""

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
