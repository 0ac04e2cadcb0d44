"""Doubts, reasons and advice as the JSON that the log holds. These keys never change."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json, to_json

from fabnb.policy.doubts import Doubt, DoubtKind
from fabnb.policy.explanations import Advice, Change, Reason, ReasonKind

type Json = dict[str, Any]


def write_warning(warning: Doubt | None) -> str | None:
    return _dumped(_doubt_as_json(warning)) if warning else None


def read_warning(cell: str | None) -> Doubt | None:
    return _doubt_from_json(from_json(cell)) if cell else None


def write_doubts(doubts: Iterable[Doubt]) -> str:
    return _dumped([_doubt_as_json(doubt) for doubt in doubts])


def read_doubts(cell: str | None) -> tuple[Doubt, ...]:
    """There is no cell where a decision has no prediction for a target."""
    if cell is None:
        return (Doubt(DoubtKind.TARGET_ADDED_LATER),)
    return tuple(_doubt_from_json(doubt) for doubt in from_json(cell))


def write_reasons(reasons: Iterable[Reason]) -> str:
    stored = [
        {
            "kind": reason.kind.value,
            "name": reason.name,
            "value": float(reason.value),
            "low": float(reason.usual_low),
            "high": float(reason.usual_high),
        }
        for reason in reasons
    ]
    return _dumped(stored)


def read_reasons(cell: str | None) -> tuple[Reason, ...] | str:
    stored = from_json(cell) if cell else []
    if isinstance(stored, str):
        return stored
    return tuple(
        Reason(
            kind=ReasonKind(reason["kind"]),
            name=reason["name"],
            value=float(reason["value"]),
            usual_low=float(reason["low"]),
            usual_high=float(reason["high"]),
        )
        for reason in stored
    )


def write_advice(advice: Advice | None) -> str:
    if advice is None:
        return _dumped(None)
    stored = {
        "threshold": float(advice.threshold),
        "changes": {change.setting: float(change.value) for change in advice.changes},
        "risk_after": None if advice.risk_after is None else float(advice.risk_after),
    }
    return _dumped(stored)


def read_advice(cell: str | None) -> Advice | str | None:
    stored = from_json(cell) if cell else None
    if not isinstance(stored, dict):
        return stored
    changes = tuple(Change(setting, value) for setting, value in stored["changes"].items())
    return Advice(stored["threshold"], changes, stored["risk_after"])


def _doubt_as_json(doubt: Doubt) -> Json:
    details = {"subject": doubt.subject, "value": doubt.value, "figure": float(doubt.figure)}
    return {"kind": doubt.kind.value} | {name: held for name, held in details.items() if held}


def _doubt_from_json(stored: Json) -> Doubt:
    return Doubt(
        kind=DoubtKind(stored["kind"]),
        subject=stored.get("subject", ""),
        value=stored.get("value", ""),
        figure=stored.get("figure", 0.0),
    )


def _dumped(stored: Any) -> str:
    """JSON has no NaN or infinity, so they become text that `float` reads."""
    return to_json(stored, inf_nan_mode="strings").decode()
