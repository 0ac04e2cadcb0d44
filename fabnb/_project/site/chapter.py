"""Turn an executed notebook into a chapter: answer first, code folded, logs dropped."""

import base64
import html
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fabnb._project.site import markup
from fabnb.errors import InputError
from fabnb.report.elements import element, text_as_html
from fabnb.report.sentences import worded

HIDDEN_TAGS = {"parameters", "injected-parameters", "remove-cell"}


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
        stem = re.sub(r"[^\w-]+", "-", name.removesuffix(suffix))[:60].strip("-") or "table"
        address, copy = f"{self.stage}/{stem}{suffix}", 1
        while address.lower() in map(str.lower, self.files):
            copy += 1
            address = f"{self.stage}/{stem}-{copy}{suffix}"
        self.files[address] = content
        return address


def read_chapter(path: Path) -> Chapter:
    stage = path.parent.name
    where = f"The {stage} notebook of {path.parents[1].name}"
    try:
        cells = json.loads(path.read_bytes())["cells"]
    except ValueError, KeyError:
        raise InputError(f"{where} is damaged. Run `dvc repro` to write it again.") from None
    cells = [cell for cell in cells if not HIDDEN_TAGS & set(cell["metadata"].get("tags", []))]
    opening = cells and cells[0]["cell_type"] == "markdown" and "".join(cells[0]["source"])
    if not opening or not opening.startswith("# "):
        raise InputError(f"{where} must open with a Markdown cell that starts `# Title`.")
    title, _, introduction = opening.removeprefix("# ").partition("\n")
    cells[0]["source"] = introduction

    chapter = Chapter(stage, title.strip())
    code: list[str] = []  # One fold closes each section, rather than one per cell.
    for cell in cells:
        source = "".join(cell["source"]).strip()
        if cell["cell_type"] == "markdown":
            # A link that works from notebooks/ in JupyterLab should work in the book too.
            blocks = [source.replace("](../book/pages/", "](/pages/")]
        else:
            blocks = [_render(output, chapter) for output in cell.get("outputs", [])]
            shown = zip(blocks, map(_about, cell.get("outputs", [])), strict=True)
            chapter.leads += [block for block, about in shown if about.get("lead")]
        for block in filter(None, blocks):
            if block.startswith("## "):
                chapter.blocks.append(_fold(code))
                code = []
            chapter.blocks.append(block)
        if cell["cell_type"] == "code" and source:
            code.append(source)
        if any(output.get("ename") == "SystemExit" for output in cell.get("outputs", [])):
            break  # The notebook had nothing more to say.
    chapter.blocks.append(_fold(code))
    return chapter


def _about(output: dict[str, Any]) -> dict[str, Any]:
    return output.get("metadata", {}).get("fabnb", {})


def _render(output: dict[str, Any], chapter: Chapter) -> str:
    """An output as Markdown. Printed text, warnings and bare `repr`s give nothing."""
    data = {
        kind: "".join(content)
        for kind, content in output.get("data", {}).items()
        if kind in ("text/plain", "text/html", "text/markdown", "image/png")
    }
    about = _about(output)
    kind = about.get("kind", "")
    text = data.get("text/plain", "")
    if "words" in about:  # Worded again, so that a new wording needs no new analysis.
        text = worded(about["words"])
        data["text/html"] = element(kind, text_as_html(kind, text))
    if kind == "answer":
        chapter.answers.append(data["text/html"])
        chapter.headline += [(label, worded(line)) for label, line in about["headline"]]
        return ""
    if kind == "heading":
        return f"## {markup.escape(text)}"
    if kind == "table":
        # Excel needs the byte-order mark to read non-Latin names.
        address = chapter.attach(text, ".csv", about["csv"].encode("utf-8-sig"))
        link = f'<div class="fab-download"><a href="{address}" download>Download CSV</a></div>'
        return markup.raw(data["text/html"] + link)
    if "image/png" in data:
        address = chapter.attach("figure", ".png", base64.b64decode(data["image/png"]))
        image = f'<img src="{address}" alt="{html.escape(text if kind else "Figure")}">'
        return markup.raw(f'<a class="fab-figure" href="{address}">{image}</a>')
    if "text/html" in data:
        content = data["text/html"]
        return markup.raw(content if kind else f'<div class="fab-table">{content}</div>')
    return data.get("text/markdown", "")


def _fold(code: list[str]) -> str:
    if not code:
        return ""
    opening = markup.raw('<details class="fab-code"><summary>Code</summary>')
    return markup.page(opening, markup.fence("python", "\n\n".join(code)), markup.raw("</details>"))
