"""What a notebook shows its reader. Text is escaped, since it holds users' column names.

Each output says in its metadata what it is, which is how the book builder finds it.
"""

import base64
import html
import io
import warnings
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from IPython.display import publish_display_data
from matplotlib.figure import Figure

from fabnb._io.spreadsheet import as_csv
from fabnb.report.tables import as_html


def say(text: str) -> None:
    _publish("p", "say", html.escape(text), text)


def answer(text: str, **headline: str) -> None:
    """The chapter's answer, which the book moves to the top. `headline` goes on the front page."""
    _publish("p", "answer", html.escape(text), text, headline=list(headline.items()))


def heading(text: str) -> None:
    """A section heading, for a section that only some studies have."""
    _publish("h2", "heading", html.escape(text), text)


def table(frame: pd.DataFrame, name: str, index: bool = False) -> None:
    """Show a table rounded for reading. The book offers it in full as `<name>.csv`."""
    frame = frame.set_axis([_label(column) for column in frame.columns], axis=1)
    if index:
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(names=names, allow_duplicates=True)
    _publish("div", "table", as_html(frame, name), name, csv=as_csv(frame))


def show(figure: Figure, title: str, lead: bool = False) -> None:
    """Show and close a figure. `title` states the finding; it is text, so it wraps on a phone.

    A `lead` figure is also on the study's opening page.
    """
    image = io.BytesIO()
    with warnings.catch_warnings(record=True, action="always") as warned:
        # An opaque white ground keeps one image legible on both themes.
        figure.savefig(image, format="png", facecolor="white", metadata={"Software": None})
    plt.close(figure)
    _publish("p", "caption", f"<strong>{html.escape(title)}</strong>", title, lead=lead)
    publish_display_data(
        {"image/png": base64.b64encode(image.getvalue()).decode(), "text/plain": title},
        {"fabnb": {"kind": "figure", "lead": lead}},
    )
    if any("missing from" in str(warning.message) for warning in warned):
        say("Boxes in this figure are characters that no installed font has. Try Noto Sans CJK.")


def _publish(tag: str, kind: str, markup: str, text: str, **extra: Any) -> None:
    # JupyterLab typesets $...$ in HTML outputs unless told not to.
    element = f'<{tag} class="fab-{kind} mathjax_ignore tex2jax_ignore">{markup}</{tag}>'
    publish_display_data(
        {"text/html": element, "text/plain": text}, {"fabnb": {"kind": kind, **extra}}
    )


def _label(name: Any) -> str:
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
