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
import seaborn as sns
from IPython.display import publish_display_data
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, LogFormatterSciNotation

from fabnb.report.spreadsheet import as_csv
from fabnb.report.tables import as_html

# Okabe and Ito's colour-blind-safe set, with its faint yellow replaced and two more added.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#332288", "#8C6D31"]
COLORS += ["#222222", "#882255"]
PASS, FAIL, MUTED = COLORS[0], COLORS[3], "#8A8F98"
CJK_FONTS = ["Noto Sans CJK JP", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "PingFang SC"]


def setup() -> None:
    """Apply the book's one figure style."""
    installed = set(font_manager.get_font_names())
    sns.set_theme(
        style="whitegrid",
        palette=COLORS,
        rc={
            "figure.figsize": (7, 3.6),
            "figure.constrained_layout.use": True,
            "savefig.dpi": 120,
            "font.family": ["DejaVu Sans", *(font for font in CJK_FONTS if font in installed)],
            "text.parse_math": False,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.labelsize": 11,
            "axes.titlesize": 11,
            "grid.color": "#E6E8EB",
            "legend.fontsize": 10,
            "legend.title_fontsize": 10,
            "image.cmap": "viridis",
            "date.converter": "concise",
        },
    )
    # With parse_math off, a log axis would print its "$10^{2}$" labels literally.
    LogFormatterSciNotation.__call__ = _plain_log_label  # type: ignore[method-assign,assignment]
    warnings.filterwarnings("ignore", message=r"Glyph \d+ .* missing from")


def _plain_log_label(formatter: Any, x: float, pos: int | None = None) -> str:
    return f"{x:g}" if LogFormatter.__call__(formatter, abs(x), pos) else ""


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


def show(figure: Figure, title: str) -> None:
    """Show and close a figure. `title` states the finding; it is text, so it wraps on a phone."""
    image = io.BytesIO()
    # An opaque white ground keeps one image legible on both themes.
    figure.savefig(image, format="png", facecolor="white", metadata={"Software": None})
    plt.close(figure)
    _publish("p", "caption", f"<strong>{html.escape(title)}</strong>", title)
    publish_display_data(
        {"image/png": base64.b64encode(image.getvalue()).decode(), "text/plain": title},
        {"fabnb": {"kind": "figure"}},
    )


def _publish(tag: str, kind: str, markup: str, text: str, **extra: Any) -> None:
    # JupyterLab typesets $...$ in HTML outputs unless told not to.
    element = f'<{tag} class="fab-{kind} mathjax_ignore tex2jax_ignore">{markup}</{tag}>'
    publish_display_data(
        {"text/html": element, "text/plain": text}, {"fabnb": {"kind": kind, **extra}}
    )


def _label(name: Any) -> str:
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)
