"""Tell a text file's encoding from its first bytes."""

import re
from functools import lru_cache
from itertools import islice
from pathlib import Path

import chardet

from fabnb.errors import InputError

UNICODE = ["utf-8", "utf-16", "utf-16-le", "utf-16-be"]
WINDOWS = ["cp1252", "cp932", "gb18030", "big5hkscs", "cp949"]
MARGIN = 2  # How many times likelier than the next an encoding must be.
SNIFFED_BYTES = 1024
MOST_WORDS = 500
LOOKS_LIKE_UTF_16 = rb"^\xff\xfe|^\xfe\xff|\0[^\0]\0[^\0]\0[^\0]\0"
CONTROL_CHARACTER = rb"[\x01-\x08\x0e-\x19]"
# From a byte outside ASCII to the end of its cell. One at the very end may be cut in half.
FOREIGN_WORD = rb"[\x80-\xff][^,;\t\r\n]*+(?!\Z)"


def is_unicode(encoding: str) -> bool:
    return "utf" in encoding


def detect_encoding(head: bytes, usual: str | None, path: Path) -> str:
    """`usual` is the encoding of the study's earlier files, which settles a doubt."""
    sample = head[: min(len(head) // 2 * 2, SNIFFED_BYTES)]
    if not re.search(LOOKS_LIKE_UTF_16, sample):
        if re.search(CONTROL_CHARACTER, sample):
            raise InputError(f"{path} is a binary file. Export it as text, Excel or Parquet.")
        if head.isascii():
            return "utf-8"
        # Only the foreign words are judged, since rows of digits would drown them.
        words = dict.fromkeys(re.findall(FOREIGN_WORD, head))
        sample = b" ".join(islice(words, MOST_WORDS))

    likely = _likely_encodings(sample)
    if is_unicode(likely[0]):
        return likely[0]
    if usual in likely:
        return usual
    is_western = "1252" in likely[0]
    if len(likely) > 1 and not is_western:
        readings = " or ".join(
            f"'{sample[:20].decode(name, 'ignore')}' ({name})" for name in likely
        )
        raise InputError(f"{path} may read {readings}. Set `format.encoding` (--encoding).")
    return likely[0]


@lru_cache  # A study may have thousands of files with the same header.
def _likely_encodings(sample: bytes) -> list[str]:
    """The likeliest encoding, and any that come near it."""
    guesses = chardet.detect_all(sample, ignore_threshold=True, include_encodings=UNICODE + WINDOWS)
    near = [guess for guess in guesses if MARGIN * guess["confidence"] > guesses[0]["confidence"]]
    return [(guess["encoding"] or "utf-8").lower() for guess in near or guesses]
