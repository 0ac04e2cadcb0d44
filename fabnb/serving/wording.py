"""The words for doubts, reasons and advice. No code reads them back, so they may change freely."""

from collections.abc import Iterable, Sequence

from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.explanations import Advice, Reason, ReasonKind

SHOWN_DOUBTS = 3
SHOWN_GROSS_RESULTS = 8

DOUBTS = {
    DoubtKind.UNLIKE_PASSING_UNITS: "unlike the passing units in {subject}",
    DoubtKind.SHARED_ID: "rows with other times and readings share its id",
    DoubtKind.MISSING_TIME: "missing time",
    DoubtKind.UNSEEN_CATEGORY: "unseen {subject}: {value}",
    DoubtKind.MISSING_CATEGORY: "missing {subject}",
    DoubtKind.UNSEEN_CHAMBER: "unseen chamber: {subject}",
    DoubtKind.UNSEEN_DOMAIN: "not evaluated on domain {subject}",
    DoubtKind.MISSING_SENSOR: "missing sensor {subject}",
    DoubtKind.DEAD_SENSOR: "dead sensor {subject}",
    DoubtKind.FAR_READING: "far from the training data in {subject}",
    DoubtKind.EARLIER_UNITS_MISSING: "the units that ran before it are not in the log",
    DoubtKind.GAP_IN_THE_LOG: "it follows a pause, in which units may be missing from the log",
    DoubtKind.UNUSABLE_MODEL: "the model was not shown to beat a constant guess",
    DoubtKind.GROSS_RESULTS: "some of its chamber's latest results are far from all others",
    DoubtKind.TOO_FEW_RESULTS: "too few results to judge {subject} here",
    DoubtKind.LEVEL_UNKNOWN: "too few results since its chamber started or last stopped",
    DoubtKind.NO_RECENT_RESULT: "no result from its chamber for over {figure:.3g} days",
    DoubtKind.OLD_MODEL: "the model's data is over {figure:.0f} days old",
    DoubtKind.BEFORE_MEMORY: "dated before the data that the model remembers",
    DoubtKind.TARGET_ADDED_LATER: "scored before this target was added",
    DoubtKind.NOT_LISTED: "and {figure:.0f} more",
    DoubtKind.UNRECOGNISED: "{subject}",
}

REASONS = {
    ReasonKind.READING: "{name} = {value:.5g} (usual {low:.5g} to {high:.5g})",
    ReasonKind.MISSING_READING: "{name} is missing",
    ReasonKind.CATEGORY: "{name}",
}


def describe_doubt(doubt: Doubt) -> str:
    return DOUBTS[doubt.kind].format(subject=doubt.subject, value=doubt.value, figure=doubt.figure)


def shown_doubts(doubts: Sequence[Doubt]) -> list[Doubt]:
    """The first few of a unit's doubts, and one of the kind `NOT_LISTED` that counts the rest."""
    listed = [doubt for doubt in doubts if doubt.kind is not DoubtKind.NOT_LISTED]
    hidden = sum(doubt.figure for doubt in doubts if doubt.kind is DoubtKind.NOT_LISTED)
    hidden += len(listed[SHOWN_DOUBTS:])
    shown = listed[:SHOWN_DOUBTS]
    if hidden:
        shown.append(Doubt(DoubtKind.NOT_LISTED, figure=hidden))
    return shown


def describe_doubts(doubts: Sequence[Doubt]) -> str:
    """One unit's cell in the `doubts` column."""
    if not doubts:
        return ""
    return "; ".join(describe_doubt(doubt) for doubt in shown_doubts(doubts))


def describe_reasons(reasons: Iterable[Reason]) -> str:
    """One unit's cell in the `reasons` column."""
    return "; ".join(
        REASONS[reason.kind].format(
            name=reason.name, value=reason.value, low=reason.usual_low, high=reason.usual_high
        )
        for reason in reasons
    )


def describe_advice(advice: Advice | None) -> str:
    """One unit's cell in the `advice` column."""
    if advice is None:
        return ""
    sentences = []
    if not advice.reaches_threshold:
        sentences.append(f"No allowed change brings the risk under {advice.threshold:.1%}.")
    if advice.risk_after is not None:
        changes = " and ".join(f"{change.setting} to {change.value:g}" for change in advice.changes)
        sentences.append(f"What-if, needs a trial: set {changes} (risk {advice.risk_after:.1%}).")
    return " ".join(sentences)


def describe_set_aside(target: str, units: Iterable[str], results: Iterable[float]) -> str:
    """Names the gross results of one target."""
    named = [f"{unit} ({result:g})" for unit, result in zip(units, results, strict=True)]
    listing = ", ".join(named[:SHOWN_GROSS_RESULTS])
    if len(named) > SHOWN_GROSS_RESULTS:
        listing += f" and {len(named) - SHOWN_GROSS_RESULTS:,} more"
    return f"Results for '{target}' set aside as far from all others: {listing}."
