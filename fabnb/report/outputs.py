"""What a notebook shows its reader. Text is escaped, since it holds users' column names.

Each output says in its metadata what it is, which is how the book builder finds it.
"""

import base64
import io
import warnings
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import publish_display_data
from matplotlib.figure import Figure

from fabnb.report.elements import element, text_as_html
from fabnb.report.sentences import Sentence, to_record
from fabnb.report.tables import as_html
from fabnb.serving.spreadsheet import as_csv


def say(text: Sentence | str) -> None:
    _publish_text("say", text)


def answer(text: Sentence | str, **headline: Sentence | str) -> None:
    """The chapter's answer, which the book moves to the top. `headline` goes on the front page."""
    lines = [(label, to_record(line)) for label, line in headline.items()]
    _publish_text("answer", text, headline=lines)


def heading(text: Sentence | str) -> None:
    """A section heading, for a section that only some studies have."""
    _publish_text("heading", text)


def table(frame: pd.DataFrame, name: str, index: bool = False) -> None:
    """Show a table rounded for reading. The book offers it in full as `<name>.csv`."""
    frame = frame.set_axis([_label(column) for column in frame.columns], axis=1)
    if index:
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    _publish("table", as_html(frame, name), name, csv=as_csv(frame))


def show(figure: Figure, title: Sentence | str, lead: bool = False) -> None:
    """Show and close a figure. `title` states the finding; it is text, so it wraps on a phone.

    A `lead` figure is also on the study's opening page.
    """
    image = io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as warned:
        # An opaque white ground keeps one image legible on both themes.
        figure.savefig(image, format="png", facecolor="white", metadata={"Software": None})
    plt.close(figure)
    _publish_text("caption", title, lead=lead)
    publish_display_data(
        {"image/png": base64.b64encode(image.getvalue()).decode(), "text/plain": str(title)},
        {"fabnb": {"kind": "figure", "lead": lead, "words": to_record(title)}},
    )
    if any("missing from" in str(warning.message) for warning in warned):
        say("Boxes in this figure are characters that no installed font has. Try Noto Sans CJK.")


def _publish_text(kind: str, text: Sentence | str, **about: Any) -> None:
    _publish(kind, text_as_html(kind, str(text)), str(text), words=to_record(text), **about)


def _publish(kind: str, markup: str, plain: str, **about: Any) -> None:
    publish_display_data(
        {"text/html": element(kind, markup), "text/plain": plain},
        {"fabnb": {"kind": kind, **about}},
    )


def _label(name: Any) -> str:
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
