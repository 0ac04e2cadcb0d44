"""The pages about studies: the front page's cards, each study's summary, and its chapters."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

from fabnb._project.pipeline.stages import STAGES
from fabnb._project.site import markup
from fabnb._project.site.chapter import Chapter, read_chapter
from fabnb.config.settings import Settings
from fabnb.errors import InputError

HEADLINE_ORDER = ["Usable", "At the budget", "Top causes", "Transfer"]
SIMULATED = (
    '<div class="fab-notice"><span class="fab-badge simulated">Simulated data</span> '
    "These results show how the method behaves, not how a real fab does.</div>"
)
FULL_WIDTH = "---\nhtml_theme.sidebar_secondary.remove: true\n---"


@dataclass(frozen=True)
class Part:
    """One study's part of the book."""

    name: str
    title: str
    simulated: bool
    chapters: list[Chapter]

    @property
    def folder(self) -> str:
        return f"studies/{self.name}"


def read_part(root: Path, name: str, settings: Settings) -> Part:
    paths = [root / "results" / name / stage / "notebook.ipynb" for stage in STAGES]
    chapters = [read_chapter(path) for path in paths if path.exists()]
    if not chapters:
        raise InputError(f"Study {name} has no results yet. Run `dvc repro` first.")
    return Part(name, settings.about.title or name, settings.simulator is not None, chapters)


def front_page(parts: list[Part]) -> str:
    cards = "".join(_card(part) for part in parts)
    return markup.page(
        FULL_WIDTH,
        "# Wafer quality at a glance",
        markup.raw(f'<div class="fab-cards">{cards}</div>'),
        "See [how models are judged](pages/evaluation.md) and "
        "[where these results come from](pages/provenance.md).",
    )


def summary_page(part: Part) -> str:
    sections = [
        f"## [{chapter.title}]({chapter.stage}.md)\n\n{_answers(chapter)}"
        for chapter in part.chapters
    ]
    return markup.page(FULL_WIDTH, f"# {markup.escape(part.title)}", _notice(part), *sections)


def chapter_page(part: Part, chapter: Chapter) -> str:
    title = f"# {chapter.title} · {markup.escape(part.title)}"
    return markup.page(title, _notice(part), _answers(chapter), *chapter.blocks)


def _notice(part: Part) -> str:
    return markup.raw(SIMULATED) if part.simulated else ""


def _answers(chapter: Chapter) -> str:
    return markup.raw("".join(chapter.answers)) if chapter.answers else ""


def _card(part: Part) -> str:
    headline: dict[str, list[str]] = {label: [] for label in HEADLINE_ORDER}
    for chapter in part.chapters:
        for label, text in chapter.headline:
            headline.setdefault(label, []).append(text)
    links = {
        label: f"{part.folder}/{chapter.stage}.html"
        for chapter in reversed(part.chapters)  # The first chapter to give a label is linked.
        for label, _ in chapter.headline
    }
    rows = "".join(
        f'<dt><a href="{links[label]}">{escape(label)}</a></dt><dd>{escape(" ".join(texts))}</dd>'
        for label, texts in headline.items()
        if texts
    )
    origin = "simulated" if part.simulated else "real"
    return (
        f'<article class="fab-card"><h2><a href="{part.folder}/index.html">{escape(part.title)}</a>'
        f' <span class="fab-badge {origin}">{origin.title()} data</span></h2><dl>{rows}</dl>'
        f'<a href="{part.folder}/index.html">All {len(part.chapters)} chapters</a></article>'
    )
