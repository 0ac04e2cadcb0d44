"""The book's one figure style."""

import re
from typing import Any

import seaborn as sns
from matplotlib import font_manager
from matplotlib.ticker import LogFormatter, LogFormatterSciNotation

# Okabe and Ito's colour-blind-safe set, with its faint yellow replaced and two more added.
COLORS = [
    "#0072B2",  # Blue.
    "#E69F00",  # Orange.
    "#009E73",  # Green.
    "#D55E00",  # Vermilion.
    "#CC79A7",  # Pink.
    "#56B4E9",  # Sky blue.
    "#332288",  # Indigo.
    "#8C6D31",  # Brown.
    "#222222",  # Black.
    "#882255",  # Wine.
]
PASS = COLORS[0]
FAIL = COLORS[3]
MUTED = "#8A8F98"
WIDTH = 6  # Inches. Any wider, and a figure's labels are too small on a phone.
CJK_FONTS = re.compile(r"Sans CJK|Han Sans|WenQuanYi|YaHei|Yu Gothic|Malgun|PingFang|Hiragino Sans")


def setup() -> None:
    """Apply the book's one figure style."""
    cjk_fonts = sorted(filter(CJK_FONTS.search, font_manager.get_font_names()))
    sns.set_theme(
        style="whitegrid",
        palette=COLORS,
        rc={
            "figure.figsize": (WIDTH, 3.4),
            "figure.constrained_layout.use": True,
            "savefig.dpi": 120,
            "font.family": ["DejaVu Sans", *cjk_fonts],
            "text.parse_math": False,  # A column's name may hold dollar signs.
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
    is_labelled = LogFormatter.__call__(formatter, abs(x), pos) != ""
    return f"{x:g}" if is_labelled else ""
