"""Stage the book's sources under `book/_build/source`, then run Jupyter Book on them."""

import contextlib
import io
import json
import os
import shutil
from pathlib import Path
from typing import Any

from fabnb._project.site import studies
from fabnb._project.site.provenance import provenance_page
from fabnb._project.site.reference import parameter_reference
from fabnb.config.params import read_params
from fabnb.errors import InputError

# Any other page in book/pages joins the methods, by name.
METHODS = ["evaluation", "hn-transformer", "conformer", "departures"]
REFERENCE = ["glossary", "parameters", "provenance"]


def build_book(root: Path) -> Path:
    """Build the book from the results that exist, and return its front page."""
    params = read_params(root)
    parts = [studies.read_part(root, name, params.studies[name]) for name in params.run]
    book = root / "book"
    source, html = book / "_build" / "source", book / "_build" / "html"
    if (book / "_build").exists():
        shutil.rmtree(book / "_build")  # Or a study taken out of `run` would still be published.
    for folder in ("pages", "_static"):
        shutil.copytree(book / folder, source / folder)

    pages = {
        "index": studies.front_page(parts),
        "pages/parameters": parameter_reference(),
        "pages/provenance": provenance_page(root, params, parts),
    }
    for part in parts:
        pages[f"{part.folder}/index"] = studies.summary_page(part)
        for chapter in part.chapters:
            pages[f"{part.folder}/{chapter.stage}"] = studies.chapter_page(part, chapter)
            for address, content in chapter.files.items():
                _write(html / part.folder / address, content)
    for name, text in pages.items():
        _write(source / f"{name}.md", text.encode())
    _write(source / "_toc.yml", json.dumps(_contents(parts, source), ensure_ascii=False).encode())
    _run_jupyter_book(source, html, book / "_config.yml")
    return html / "index.html"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _contents(parts: list[studies.Part], source: Path) -> dict[str, Any]:
    written = sorted(path.stem for path in (source / "pages").glob("*.md"))
    methods = [name for name in METHODS if name in written]
    methods += [name for name in written if name not in METHODS + REFERENCE]
    entries = {
        "Studies": [
            {
                "file": f"{part.folder}/index",
                "sections": [
                    {"file": f"{part.folder}/{chapter.stage}", "title": chapter.title}
                    for chapter in part.chapters
                ],
            }
            for part in parts
        ],
        "Methods": [{"file": f"pages/{name}"} for name in methods],
        "Reference": [{"file": f"pages/{name}"} for name in REFERENCE if name in written],
    }
    groups = [{"caption": name, "chapters": pages} for name, pages in entries.items() if pages]
    return {"format": "jb-book", "root": "index", "parts": groups}


def _run_jupyter_book(source: Path, html: Path, config: Path) -> None:
    from jupyter_book.sphinx import build_sphinx
    from sphinx.util.console import strip_colors

    problems = io.StringIO()
    with contextlib.redirect_stderr(problems):
        failed = build_sphinx(
            source,
            html,
            noconfig=True,
            path_config=config,
            confoverrides={"latex_individualpages": False},
            quiet=True,
            warningiserror=True,
            keep_going=True,
        )
    if failed:
        shutil.rmtree(html)  # Half a book must not be published by mistake.
        causes = strip_colors(problems.getvalue()).replace(f"{source}{os.sep}", "").strip()
        raise InputError(
            f"The book did not build. Paths are under book/_build/source, where pages/ comes from "
            f"book/pages and studies/ from the notebooks.\n{causes}"
        )
