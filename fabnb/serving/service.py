"""SHIM: the old calls, until replay, trial and show have moved."""

from fabnb.serving import recording, scoring
from fabnb.serving.scores import in_words
from fabnb.serving.submission import Submission


def score(policy, batch, log, audit, explain=True):  # SHIM
    rows = in_words(scoring.score(policy, Submission.of(batch), log, audit, explain))
    return {name: column.to_numpy() for name, column in rows.items()}


def record(policy, batch, log, audit):  # SHIM
    recording.record(policy, Submission.of(batch), log, audit)
