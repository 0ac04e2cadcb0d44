"""Find rare step names that are one typing slip from a usual one, such as `Haet`.

Such a name may as well be a step of its own. So in training it is mended only where the samples
prove the slip, and otherwise the user is asked. A saved model knows all its steps.
"""

import re
from collections import Counter
from difflib import get_close_matches

import pandas as pd

from fabnb.errors import InputError
from fabnb.spelling import key

RARITY = 50  # A step is rare if the commonest has so many times more units.
LEAST_SIMILARITY = 0.65


def find_misspelt_steps(
    steps: dict[int, str], visits: pd.DataFrame, known: list[str], column: str
) -> dict[int, str]:
    """The usual name for each misspelt step, by its number. `known` are a saved model's steps.

    `visits` has the `start` and `end` of each `step` and `unit`, and is indexed by those.
    """
    units_per_step = Counter(visits.index.get_level_values("step").tolist())
    number_of = {key(name): number for number, name in steps.items()}
    corrections: dict[int, str] = {}
    for number, usual in _similar_steps(steps, units_per_step, known).items():
        name = steps[number]
        is_slip = _suffixes(key(name)) == _suffixes(key(usual))
        if known:
            corrections |= {number: usual} if is_slip else {}
            continue
        rare = visits.loc[number]
        beside = visits.loc[number_of[key(usual)]].reindex(rare.index)
        is_inside = (rare["start"] >= beside["start"]) & (rare["end"] <= beside["end"])
        if is_slip and is_inside.all():
            corrections[number] = usual
        elif is_slip or (beside["start"].isna().all() and not _suffixes(key(usual))):
            raise _question(name, usual, len(rare), column)
    return corrections


def _question(name: str, usual: str, units: int, column: str) -> InputError:
    return InputError(
        f"The step '{name}' is in only {units} of the traces. Is it '{usual}'? If so, correct it, "
        f"or add `derive: {{Stage: {{source: {column}, groups: {{{usual}: [{name}]}}}}}}` and set "
        "`traces.step` to Stage. If it is a step of its own, do the same with `groups: {}`."
    )


def _similar_steps(
    steps: dict[int, str], units_per_step: Counter[int], known: list[str]
) -> dict[int, str]:
    """For each rare step that is spelt nearly as a usual one is, that one's name."""
    most_if_rare = max(1, max(units_per_step.values()) / RARITY)
    common = [name for number, name in steps.items() if units_per_step[number] > most_if_rare]
    usual = {key(name): name for name in known or common}
    similar = {}
    for number, name in steps.items():
        if key(name) in usual or not units_per_step[number]:
            continue
        closest = get_close_matches(key(name), usual, n=1, cutoff=LEAST_SIMILARITY)
        if closest and _is_one_key_away(key(name), closest[0]):
            similar[number] = usual[closest[0]]
    return similar


def _is_one_key_away(name: str, usual: str) -> bool:
    """Letters are swapped, or one is added, lost or replaced."""
    added = Counter(name) - Counter(usual)
    lost = Counter(usual) - Counter(name)
    return added.total() <= 1 and lost.total() <= 1


def _suffixes(name: str) -> list[str]:
    """Numbers and lone letters, which make `Etch 2` and `Etch B` steps of their own."""
    return re.findall(r"\d+|\b\w\b", name)
