"""Turn an executed notebook into a chapter: answer first, code folded, logs dropped."""

import base64
import html
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fabnb._project.site import markup
from fabnb.errors import InputError
from fabnb.report.elements import element, text_as_html
from fabnb.report.sentences import worded

HIDDEN_TAGS = {"parameters", "injected-parameters", "remove-cell"}

type Json = dict[str, Any]


@dataclass(frozen=True)
class Output:
    """One output of a cell. The forms that it lacks are empty."""

    kind: str  # Which function of `fabnb.report` published it, if any did.
    about: Json  # What else that function noted.
    text: str
    html: str
    markdown: str
    png: str

    @classmethod
    def read(cls, output: Json) -> Self:
        def form(media_type: str) -> str:
            return "".join(output.get("data", {}).get(media_type, ""))

        about = output.get("metadata", {}).get("fabnb", {})
        kind = about.get("kind", "")
        text = form("text/plain")
        as_html = form("text/html")
        if "words" in about:  # Worded again, so that a new wording needs no new analysis.
            text = worded(about["words"])
            as_html = element(kind, text_as_html(kind, text))
        return cls(kind, about, text, as_html, form("text/markdown"), form("image/png"))


@dataclass
class Chapter:
    stage: str
    title: str
    answers: list[str] = field(default_factory=list)  # HTML.
    headline: list[tuple[str, str]] = field(default_factory=list)
    blocks: list[str] = field(default_factory=list)  # Markdown.
    leads: list[str] = field(default_factory=list)  # Those blocks that open the study too.
    files: dict[str, bytes] = field(default_factory=dict)  # By address relative to the page.

    def attach(self, name: str, suffix: str, content: bytes) -> str:
        """Add a file under a safe name that no other has, and return its address."""
        stem = re.sub(r"[^\w-]+", "-", name.removesuffix(suffix))[:60].strip("-") or "table"
        address = f"{self.stage}/{stem}{suffix}"
        copy = 1
        while address.lower() in map(str.lower, self.files):
            copy += 1
            address = f"{self.stage}/{stem}-{copy}{suffix}"
        self.files[address] = content
        return address


def read_chapter(path: Path) -> Chapter:
    title, cells = _title_and_cells(path)
    chapter = Chapter(path.parent.name, title)
    code: list[str] = []  # One fold closes each section, rather than one per cell.
    for cell in cells:
        for block in _blocks_of(cell, chapter):
            if block.startswith("## "):
                chapter.blocks.append(_fold(code))
                code = []
            chapter.blocks.append(block)
        if cell["cell_type"] == "code" and _source(cell):
            code.append(_source(cell))
        if any(output.get("ename") == "SystemExit" for output in cell.get("outputs", [])):
            break  # The notebook had nothing more to say.
    chapter.blocks.append(_fold(code))
    return chapter


def _title_and_cells(path: Path) -> tuple[str, list[Json]]:
    """The notebook's title, and the cells that the book shows, less that title."""
    where = f"The {path.parent.name} notebook of {path.parents[1].name}"
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except ValueError, KeyError:
        raise InputError(f"{where} is damaged. Run `dvc repro` to write it again.") from None
    cells = [cell for cell in cells if not HIDDEN_TAGS & set(cell["metadata"].get("tags", []))]
    if not cells or cells[0]["cell_type"] != "markdown" or not _source(cells[0]).startswith("# "):
        raise InputError(f"{where} must open with a Markdown cell that starts `# Title`.")
    title, _, introduction = _source(cells[0]).removeprefix("# ").partition("\n")
    return title.strip(), [cells[0] | {"source": introduction}, *cells[1:]]


def _source(cell: Json) -> str:
    return "".join(cell["source"]).strip()


def _blocks_of(cell: Json, chapter: Chapter) -> list[str]:
    """A cell's prose or outputs as Markdown. The chapter gains their answers, leads and files."""
    if cell["cell_type"] == "markdown":
        # A link that works from notebooks/ in JupyterLab should work in the book too.
        blocks = [_source(cell).replace("](../book/pages/", "](/pages/")]
    else:
        blocks = []
        for output in map(Output.read, cell.get("outputs", [])):
            blocks.append(_render(output, chapter))
            if output.about.get("lead"):
                chapter.leads.append(blocks[-1])
    return [block for block in blocks if block]


def _render(output: Output, chapter: Chapter) -> str:
    """An output as Markdown. Printed text, warnings and bare `repr`s give nothing."""
    if output.kind == "answer":
        chapter.answers.append(output.html)
        chapter.headline += [(label, worded(line)) for label, line in output.about["headline"]]
        return ""
    if output.kind == "heading":
        return f"## {markup.escape(output.text)}"
    if output.kind == "table":
        # Excel needs the byte-order mark to read non-Latin names.
        address = chapter.attach(output.text, ".csv", output.about["csv"].encode("utf-8-sig"))
        link = f'<div class="fab-download"><a href="{address}" download>Download CSV</a></div>'
        return markup.raw(output.html + link)
    if output.png:
        address = chapter.attach("figure", ".png", base64.b64decode(output.png))
        description = html.escape(output.text if output.kind else "Figure")
        image = f'<img src="{address}" alt="{description}">'
        return markup.raw(f'<a class="fab-figure" href="{address}">{image}</a>')
    if output.html and output.kind:
        return markup.raw(output.html)
    if output.html:  # Such as a data frame that a cell displays.
        return markup.raw(f'<div class="fab-table">{output.html}</div>')
    return output.markdown


def _fold(code: list[str]) -> str:
    if not code:
        return ""
    opening = markup.raw('<details class="fab-code"><summary>Code</summary>')
    return markup.page(opening, markup.fence("python", "\n\n".join(code)), markup.raw("</details>"))
