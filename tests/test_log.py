"""The log's stored form: codes in place of words, and the way there from format 1."""

import json
import lzma
import re
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from studies import ROOT

import fabnb
from fabnb import InputError
from fabnb.formats import log_1
from fabnb.formats.log_file import bring_up_to_date
from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.explanations import Advice, Change, Reason, ReasonKind
from fabnb.serving import scores, wording
from fabnb.serving.log import Log, cells
from fabnb.serving.retraining import extent

STORED = ROOT / "tests" / "stored"
UNITS = pd.read_csv(STORED / "units.csv").drop(columns=["fail", "depth"])
WORDED = ["action", "basis", "doubts", "reasons", "advice"]
# Every sentence that format 1 could hold, and the doubt that it stands for.
OLD_DOUBTS = {
    "unlike the passing units in Bin": Doubt(DoubtKind.UNLIKE_PASSING_UNITS, "Bin"),
    "rows with other times and readings share its id": Doubt(DoubtKind.SHARED_ID),
    "missing time": Doubt(DoubtKind.MISSING_TIME),
    "unseen Tool: C: new": Doubt(DoubtKind.UNSEEN_CATEGORY, "Tool", "C: new"),
    "missing Tool": Doubt(DoubtKind.MISSING_CATEGORY, "Tool"),
    "unseen chamber: A/2": Doubt(DoubtKind.UNSEEN_CHAMBER, "A/2"),
    "not evaluated on domain old": Doubt(DoubtKind.UNSEEN_DOMAIN, "old"),
    "missing sensor Flow (µl)": Doubt(DoubtKind.MISSING_SENSOR, "Flow (µl)"),
    "dead sensor {Flow}": Doubt(DoubtKind.DEAD_SENSOR, "{Flow}"),
    "far from the training data in Temp": Doubt(DoubtKind.FAR_READING, "Temp"),
    "the units that ran before it are not in the log": Doubt(DoubtKind.EARLIER_UNITS_MISSING),
    "the model was not shown to beat a constant guess": Doubt(DoubtKind.UNUSABLE_MODEL),
    "some of its chamber's latest results are far from all others": Doubt(DoubtKind.GROSS_RESULTS),
    "too few results to judge CD here": Doubt(DoubtKind.TOO_FEW_RESULTS, "CD"),
    "no result from its chamber for over 7.5 days": Doubt(DoubtKind.NO_RECENT_RESULT, figure=7.5),
    "no result from its chamber for over 1e+03 days": Doubt(DoubtKind.NO_RECENT_RESULT, figure=1e3),
    "the model's data is over 365 days old": Doubt(DoubtKind.OLD_MODEL, figure=365),
    "dated before the data that the model remembers": Doubt(DoubtKind.BEFORE_MEMORY),
    "a sentence of some fork": Doubt(DoubtKind.UNRECOGNISED, "a sentence of some fork"),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "model.json"
    path.write_bytes(lzma.decompress((STORED / "model_1.json.xz").read_bytes()))
    return fabnb.load(path)


@pytest.fixture
def old_log(tmp_path):
    """It has decisions 1 to 12, on the first of `UNITS`, and no table of sites."""
    path = tmp_path / "old.sqlite"
    path.write_bytes(lzma.decompress((STORED / "log_1.sqlite.xz").read_bytes()))
    return path


def run(path, statement, *values):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement, values).fetchall()


def logged_scores(path, count=12, targets=("fail", "depth")):
    with Log(path) as log:
        return log.decisions.scores(np.arange(1, count + 1), targets)


def test_an_old_log_gives_the_same_words_back(old_log):
    query = f"""SELECT {", ".join(WORDED)} FROM decisions JOIN predictions USING (decision)
        ORDER BY target DESC, decision"""
    before = pd.DataFrame(run(old_log, query), columns=WORDED)
    assert before["reasons"].str.contains("usual").any() and (before["advice"] != "").any()
    pd.testing.assert_frame_equal(scores.in_words(logged_scores(old_log))[WORDED], before)
    assert run(old_log, "PRAGMA user_version") == [(2,)]


@pytest.mark.parametrize("sentence", OLD_DOUBTS)
def test_an_old_sentence_becomes_its_doubt(old_log, sentence):
    run(old_log, "UPDATE predictions SET doubts = ?", f"dead sensor a; {sentence}")
    found = logged_scores(old_log)
    assert found["doubts"][0] == (Doubt(DoubtKind.DEAD_SENSOR, "a"), OLD_DOUBTS[sentence])
    assert scores.in_words(found)["doubts"][0] == f"dead sensor a; {sentence}"


@pytest.mark.parametrize(
    "cell",
    [
        "missing sensor a; dead sensor b; dead sensor c; and 12 more",
        "dead sensor a; b; dead sensor c; d; missing sensor e",
        "dead sensor a; b; c; d; and 2 more",
        "unseen Note: one; and 2 more",
    ],
)
def test_counted_doubts_and_names_with_semicolons_keep_their_words(old_log, cell):
    run(old_log, "UPDATE predictions SET doubts = ?", cell)
    assert scores.in_words(logged_scores(old_log))["doubts"][0] == cell


def test_a_unit_that_an_old_log_has_without_a_time_is_still_found(model, old_log):
    run(old_log, "UPDATE decisions SET warning = 'missing time', time = 1 WHERE decision = 1")
    model.predict(UNITS[:1], log=old_log)
    assert run(old_log, "SELECT decision, current FROM decisions WHERE run = 1") == [
        (1, 0),
        (13, 1),
    ]


def test_a_migrated_log_has_the_tables_and_indexes_of_a_new_one(old_log, tmp_path):
    def schema(path):
        bring_up_to_date(path)
        tables = run(path, "SELECT name FROM sqlite_master WHERE type = 'table'")
        indexes = run(path, "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql NOT NULL")
        columns = {name: run(path, f"PRAGMA table_info({name})") for (name,) in tables}
        return columns, {" ".join(sql.split()) for (sql,) in indexes}

    assert schema(old_log) == schema(tmp_path / "new.sqlite")


def test_a_migration_that_fails_leaves_the_old_log_as_it_was(old_log, monkeypatch):
    before = old_log.read_bytes()
    monkeypatch.setattr(log_1, "STATEMENTS", [*log_1.STATEMENTS, "SELECT * FROM nowhere"])
    with pytest.raises(InputError, match="unchanged"):
        bring_up_to_date(old_log)
    assert old_log.read_bytes() == before


def test_migrating_changes_nothing_that_a_build_depends_on(model, old_log):
    decisions = run(old_log, "SELECT count(*) FROM decisions")[0][0]
    results = run(old_log, "SELECT count(*) FROM results WHERE run NOT NULL")[0][0]
    bring_up_to_date(old_log)
    migrated = old_log.read_bytes()
    assert extent(old_log, "latest") == [decisions, results]
    model.status(log=old_log)
    assert old_log.read_bytes() == migrated


def test_a_read_only_log_can_be_read_once_it_is_up_to_date(model, old_log, monkeypatch):
    connect = sqlite3.connect

    def read_only(path, **options):  # Permissions would not bind a test that runs as root.
        return connect(f"{path.as_uri()}?mode=ro", uri=True, **options)

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", read_only)
        with pytest.raises(InputError, match="earlier fabnb.* read-only.* copy the log"):
            model.status(log=old_log)
    bring_up_to_date(old_log)
    monkeypatch.setattr(sqlite3, "connect", read_only)
    assert extent(old_log, "latest")[0] == 12


def test_rewording_changes_nothing_in_the_log(model, tmp_path, monkeypatch):
    units = UNITS.assign(a=UNITS["a"].mask(UNITS.index == 3, 900))
    units["time"] = units["time"].mask(units.index == 5)

    def stored(path):
        worded = model.predict(units, log=path)
        decided = run(path, "SELECT action, basis, warning FROM decisions")
        return worded["basis"].tolist(), decided + run(path, "SELECT * FROM predictions")

    words, rows = stored(tmp_path / "english.sqlite")
    for table in (scores.ACTION_WORDS, scores.BASIS_WORDS, wording.DOUBTS, wording.REASONS):
        for code in table:
            monkeypatch.setitem(table, code, "anders")
    other_words, other_rows = stored(tmp_path / "other.sqlite")
    assert other_words != words and other_rows == rows


def test_records_are_stored_under_these_keys_and_come_back_equal():
    """Logs hold this JSON, so it may change only with a new format."""
    doubts = (Doubt(DoubtKind.UNSEEN_CATEGORY, "Tool", "C"), Doubt(DoubtKind.OLD_MODEL, figure=365))
    reasons = (Reason(ReasonKind.READING, "Temp", 401.5, 395, np.inf),)
    advice = Advice(0.1, (Change("Temp", 399.5),), 0.05)
    assert json.loads(cells.write_doubts(doubts)) == [
        {"kind": "unseen_category", "subject": "Tool", "value": "C"},
        {"kind": "old_model", "figure": 365},
    ]
    assert json.loads(cells.write_reasons(reasons)) == [
        {"kind": "reading", "name": "Temp", "value": 401.5, "low": 395, "high": "Infinity"}
    ]
    assert json.loads(cells.write_advice(advice)) == {
        "threshold": 0.1,
        "changes": {"Temp": 399.5},
        "risk_after": 0.05,
    }
    assert cells.read_doubts(cells.write_doubts(doubts)) == doubts
    assert cells.read_reasons(cells.write_reasons(reasons)) == reasons
    assert cells.read_advice(cells.write_advice(advice)) == advice


def test_a_target_that_a_decision_lacks_is_not_trusted(old_log):
    found = scores.in_words(logged_scores(old_log, count=1, targets=["width"]))
    assert found["doubts"].tolist() == ["scored before this target was added"]
    assert not found["trusted"].any() and found["predicted"].isna().all()


def test_all_sql_lives_with_the_log():
    statement = re.compile(r"\b(SELECT .+ FROM|INSERT INTO|UPDATE \w+ SET|import sqlite3)\b")
    sources = [*ROOT.glob("fabnb/**/*.py"), *ROOT.glob("notebooks/*.ipynb")]
    holders = {path for path in sources if statement.search(path.read_text(encoding="utf-8"))}
    allowed = {*ROOT.glob("fabnb/serving/log/*.py"), *ROOT.glob("fabnb/formats/log_*.py")}
    assert holders and holders <= allowed
