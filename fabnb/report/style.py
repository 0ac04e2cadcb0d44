"""The book's one figure style."""

import re
from typing import Any

import seaborn as sns
from matplotlib import font_manager
from matplotlib.ticker import LogFormatter, LogFormatterSciNotation

# Okabe and Ito's colour-blind-safe set, with its faint yellow replaced and two more added.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#332288", "#8C6D31"]
COLORS += ["#222222", "#882255"]
PASS, FAIL, MUTED = COLORS[0], COLORS[3], "#8A8F98"
CJK_FONTS = re.compile(r"Sans CJK|Han Sans|WenQuanYi|YaHei|Yu Gothic|Malgun|PingFang|Hiragino Sans")


def setup() -> None:
    """Apply the book's one figure style."""
    fallbacks = sorted(filter(CJK_FONTS.search, font_manager.get_font_names()))
    sns.set_theme(
        style="whitegrid",
        palette=COLORS,
        rc={
            "figure.figsize": (6, 3.4),  # Any wider, and its labels are too small on a phone.
            "figure.constrained_layout.use": True,
            "savefig.dpi": 120,
            "font.family": ["DejaVu Sans", *fallbacks],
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


def _plain_log_label(formatter: Any, x: float, pos: int | None = None) -> str:
    return f"{x:g}" if LogFormatter.__call__(formatter, abs(x), pos) else ""
