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
from fabnb.report.sentences import Sentence, sentences, to_record
from fabnb.report.tables import as_html
from fabnb.serving.spreadsheet import as_csv

MISSING_GLYPH_WARNING = "missing from"  # Matplotlib gives this warning no class of its own.


def say(text: Sentence | str) -> None:
    """Show a sentence that was computed from the results.

    The book leaves out printed text, so this is how a cell speaks to its reader.

    Parameters
    ----------
    text : Sentence or str
        The sentence. It is shown as it is, and never read as Markdown or HTML.

    Examples
    --------
    >>> fabnb.report.say(f"The export has {len(wafers)} wafers.")
    The export has 240 wafers.
    """
    _publish_text("say", text)


def answer(text: Sentence | str, **headline: Sentence | str) -> None:
    """Give the chapter's answer, which the book moves to its top.

    Parameters
    ----------
    text : Sentence or str
        The answer to the question that the chapter opens with.
    **headline : Sentence or str
        Lines for the book's front page and the study's opening page, by their labels.

    Examples
    --------
    >>> fabnb.report.answer("Tool B runs thicker than tool A.", Tools="B runs thick.")
    Tool B runs thicker than tool A.
    """
    lines = [(label, to_record(line)) for label, line in headline.items()]
    _publish_text("answer", text, headline=lines)


def heading(text: Sentence | str) -> None:
    """Show the heading of a section that only some studies have.

    Parameters
    ----------
    text : Sentence or str
        The heading.

    Examples
    --------
    >>> if wafers["Tool"].nunique() > 1:
    ...     fabnb.report.heading("Tool by tool")
    Tool by tool
    """
    _publish_text("heading", text)


def table(frame: pd.DataFrame, name: str, index: bool = False) -> None:
    """Show a table, rounded for reading. The book also offers it in full as CSV.

    A table of more than 20 rows is folded, and a text column with nothing in it is left out.

    Parameters
    ----------
    frame : pandas.DataFrame
        The table. Several rows of column names are joined into one.
    name : str
        Names the CSV file, and stands for the table where HTML cannot be shown.
    index : bool, default False
        Whether to show the index, as the first columns.

    Examples
    --------
    >>> by_tool = wafers.groupby("Tool")[["Thick"]].mean()
    >>> fabnb.report.table(by_tool, "thickness by tool", index=True)
    thickness by tool
    """
    frame = frame.set_axis([_column_label(column) for column in frame.columns], axis=1)
    if index:
        index_names = [level or "" for level in frame.index.names]
        frame = frame.reset_index(names=index_names, allow_duplicates=True)
    _publish("table", as_html(frame, name), name, csv=as_csv(frame))


def show(figure: Figure, title: Sentence | str, lead: bool = False) -> None:
    """Show a figure under a title that states its finding, and close it.

    Parameters
    ----------
    figure : matplotlib.figure.Figure
        The figure. Keep it 6 inches wide, so that its labels can be read on a phone.
    title : Sentence or str
        The finding. It is shown as text above the image, so it wraps.
    lead : bool, default False
        Whether the figure is also on the study's opening page.

    Examples
    --------
    The title is shown twice here, since it also stands for the image where none can be shown.

    >>> axis = wafers.plot.scatter(x="Temp", y="Thick")
    >>> fabnb.report.show(axis.figure, "Hotter wafers are thicker")
    Hotter wafers are thicker
    Hotter wafers are thicker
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
    if any(MISSING_GLYPH_WARNING in str(warning.message) for warning in warned):
        say(sentences("common").missing_font())


def _publish_text(kind: str, text: Sentence | str, **about: Any) -> None:
    plain = str(text)
    _publish(kind, text_as_html(kind, plain), plain, words=to_record(text), **about)


def _publish(kind: str, markup: str, plain: str, **about: Any) -> None:
    publish_display_data(
        {"text/html": element(kind, markup), "text/plain": plain},
        {"fabnb": {"kind": kind, **about}},
    )


def _column_label(name: Any) -> str:
    if isinstance(name, tuple):
        return " ".join(map(str, name)).strip()
    return str(name)
