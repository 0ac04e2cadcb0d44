"""`decide` by itself: a pure function of a policy, a batch and a history."""

import copy
import dataclasses
import sys
from collections.abc import Mapping
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel
from studies import RESULT, THICK, wafers

import fabnb
from fabnb.policy.batch import History
from fabnb.policy.decide import decide
from fabnb.policy.decisions import Action, Basis
from fabnb.policy.doubts import DoubtKind
from fabnb.serving import scoring
from fabnb.serving.scores import BASIS_WORDS

ROLES = {"id": "Wafer", "time": "Time", "lot": "Lot", "chamber": "Tool"}
NEW = wafers(80, seed=9, day=50)
NEW["Thick"] += 1  # A shift, for recalibration to act on.
NEW.loc[70, "Flow"] = 900
NEW.loc[65, "Thick"] = 999


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    """What scoring gives `decide` on a second day, with results in the log and in the batch."""
    analysis = fabnb.analyse(
        wafers(400),
        **ROLES,
        targets=THICK | RESULT,
        delay_hours=4,
        plan={"budget": 0.3, "batch_hours": 240, "skip_unproven": True},
        advice={"adjustable": {"Temp": [390, 410]}},
        split={"folds": 1},
    )
    recipes = {name: analysis.baselines()[name] for name in ("constant", "linear")}
    fitted = {name: analysis.fit_forward(recipe) for name, recipe in recipes.items()}
    table = pd.concat(analysis.predict_forward(name, models) for name, models in fitted.items())
    choice = analysis.choose_champion(table, {name: each[-1] for name, each in fitted.items()})
    model = analysis.run_trial(choice).model

    log = tmp_path_factory.mktemp("decide") / "log.sqlite"
    model.predict(NEW[:40], log=log)
    calls = []

    def spy(*given, **options):
        calls.append(copy.deepcopy(given))
        return decide(*given, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "decide", spy)
        model.predict(NEW[40:], log=log)
    return calls[0]


def parts_of(value):
    """What a record or container holds, by name. Cached properties are not among them."""
    if isinstance(value, BaseModel):
        return dict(iter(value))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return None


def contents(value):
    """A snapshot that compares by value, in which NaN equals NaN."""
    if isinstance(value, pd.DataFrame):
        return {name: contents(column.to_numpy()) for name, column in value.items()}
    if isinstance(value, np.ndarray):
        return value.shape, repr(value.tolist())
    if isinstance(value, BaseModel):
        return value.model_dump_json()
    parts = parts_of(value)
    return repr(value) if parts is None else {name: contents(part) for name, part in parts.items()}


def lock_arrays(value):
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    for part in (parts_of(value) or {}).values():
        lock_arrays(part)


def test_the_example_reaches_every_part_of_decide(arguments):
    policy, batch, history = arguments
    decisions = decide(policy, batch, history)
    thick = decisions.predictions["Thick"]
    assert len(history.results) == 40 and history.preceding_units and history.ledger.priorities
    assert set(decisions.action) == set(Action)
    assert any(thick.advice) and any(thick.reasons) and thick.set_aside.sum() == 1
    assert [doubt.kind for doubt in thick.doubts[30]] == [DoubtKind.FAR_READING]
    alone = decide(policy, batch, History()).predictions["Thick"]
    assert thick.predicted[0] > alone.predicted[0] + 0.3


def test_decide_changes_nothing_that_it_is_given(arguments):
    policy, batch, history = copy.deepcopy(arguments)
    ledger = dataclasses.replace(history.ledger, skips=MappingProxyType(history.ledger.skips))
    given = policy, batch, dataclasses.replace(history, ledger=ledger)
    before = contents(given)
    lock_arrays(given)  # So a change that is put back afterwards fails too.
    assert not batch.study.values.flags.writeable and not policy.recent.raw.flags.writeable

    first = decide(*given)
    assert contents(given) == before
    assert contents(decide(*given)) == contents(first)


def test_decide_opens_no_file_and_no_database(arguments):
    decide(*arguments)  # The first call may import what it needs.
    watching = [True]
    opened = []

    def note(event, details):
        if watching and event in ("open", "sqlite3.connect"):
            opened.append(details[0])

    sys.addaudithook(note)  # A hook cannot be removed, only silenced.
    try:
        decide(*arguments)
    finally:
        watching.clear()
    assert not opened


def test_explaining_changes_no_decision(arguments):
    explained = decide(*arguments)
    plain = decide(*arguments, explain=False)
    without_explanations = {
        target: dataclasses.replace(found, reasons=[()] * 40, advice=[None] * 40)
        for target, found in explained.predictions.items()
    }
    expected = dataclasses.replace(explained, predictions=without_explanations)
    assert contents(plain) == contents(expected)


def test_every_basis_has_words_of_its_own():
    assert len({BASIS_WORDS[basis] for basis in Basis}) == len(Basis)
