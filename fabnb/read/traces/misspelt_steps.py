"""Take a rare step name that is one typing slip from a usual one, such as `Haet`, for that one."""

import re
from collections import Counter
from difflib import get_close_matches

from fabnb.spelling import key

RARITY = 50  # A step is rare if the commonest has so many times more units.
LEAST_SIMILARITY = 0.65


def find_misspelt_steps(
    steps: dict[int, str], units_per_step: Counter[int], known: list[str]
) -> dict[int, str]:
    """The usual name for each misspelt step, by its number. `known` are a saved model's steps."""
    most_if_rare = max(1, max(units_per_step.values()) / RARITY)
    common = [name for number, name in steps.items() if units_per_step[number] > most_if_rare]
    usual = {key(name): name for name in known or common}
    corrections = {}
    for number, name in steps.items():
        if key(name) in usual:
            continue
        closest = get_close_matches(key(name), usual, n=1, cutoff=LEAST_SIMILARITY)
        if closest and _is_a_slip(key(name), closest[0]):
            corrections[number] = usual[closest[0]]
    return corrections


def _is_a_slip(name: str, usual: str) -> bool:
    """Letters are swapped, or one is added, lost or replaced."""
    if _suffixes(name) != _suffixes(usual):
        return False
    added = Counter(name) - Counter(usual)
    lost = Counter(usual) - Counter(name)
    return added.total() <= 1 and lost.total() <= 1


def _suffixes(name: str) -> list[str]:
    """Numbers and lone letters, which make `Etch 2` and `Etch B` steps of their own."""
    return re.findall(r"\d+|\b\w\b", name)
