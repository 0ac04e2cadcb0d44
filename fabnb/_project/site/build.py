"""Stage the book's sources under `book/_build/source`, then run Jupyter Book on them."""

import contextlib
import io
import os
import shutil
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jupyter_book.sphinx import build_sphinx
from sphinx.util.console import strip_colors

from fabnb._project import PARAMETER_REFERENCE
from fabnb._project.site import markup
from fabnb._project.site.facts import StudyFacts, build_facts
from fabnb.config.params import read_params
from fabnb.errors import InputError
from fabnb.serving.versions import Versions


def build_and_announce(root: Path) -> str:
    """Build the book, and say where it is and which builds are not in service."""
    front_page = build_book(root)
    waiting = [Versions(root, study).waiting() for study in read_params(root).run]
    return "\n".join([f"The book is ready: {front_page.as_uri()}", *filter(None, waiting)])


def build_book(root: Path) -> Path:
    """Build the book from the results that exist, and return its front page."""
    params = read_params(root)
    studies = [StudyFacts(root, name, params.studies[name]) for name in params.run]
    book = root / "book"
    source = book / "_build" / "source"
    html = book / "_build" / "html"
    if (book / "_build").exists():
        shutil.rmtree(book / "_build")  # Or a study taken out of `run` would still be published.
    for folder in ("pages", "_static"):
        shutil.copytree(book / folder, source / folder)
    shutil.copyfile(PARAMETER_REFERENCE, source / "pages" / "parameters.md")

    _write_pages(book / "templates", source, studies, build_facts(root, params))
    for study in studies:
        for chapter in study.chapters:
            for address, content in chapter.files.items():
                _write(html / "studies" / study.name / address, content)
    _run_jupyter_book(source, html, book / "_config.yml")
    return html / "index.html"


def _write_pages(
    template_folder: Path, source: Path, studies: list[StudyFacts], build: list[tuple[str, Any]]
) -> None:
    loader = FileSystemLoader(template_folder)
    templates = Environment(loader=loader, trim_blocks=True, undefined=StrictUndefined)
    templates.filters |= {"text": markup.escape, "raw": markup.raw}

    def render(template: str, page: str, **facts: Any) -> None:
        text = templates.get_template(template).render(studies=studies, **facts)
        _write(source / page, text.encode())

    render("index.md", "index.md")
    render("provenance.md", "pages/provenance.md", build=build)
    render("toc.yml", "_toc.yml", written=sorted(path.stem for path in source.glob("pages/*.md")))
    for study in studies:
        folder = f"studies/{study.name}"
        render("study.md", f"{folder}/index.md", study=study)
        for chapter in study.chapters:
            render("chapter.md", f"{folder}/{chapter.stage}.md", study=study, chapter=chapter)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _run_jupyter_book(source: Path, html: Path, config: Path) -> None:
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
