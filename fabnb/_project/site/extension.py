"""A Sphinx extension: maths without a CDN, glossary links, and the text for search excerpts."""

import html
import json
import re
from typing import Any

from bs4 import BeautifulSoup, Tag
from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

NEVER_LINKED = ["a", "code", "math", "table", "strong"]


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (_write_math, None), (_write_math, None))
    app.connect("html-page-context", _finish_page, priority=900)  # After the theme.
    return {"parallel_read_safe": True}


def _write_math(translator: HTML5Translator, node: Any) -> None:
    block = isinstance(node, nodes.math_block)
    # latex2mathml knows `align*` but not its inner form.
    latex = node.astext().replace("{aligned}", "{align*}")
    mathml = convert(latex, display="block" if block else "inline")
    if unknown := re.search(r"\\[A-Za-z]+", mathml):
        logging.getLogger(__name__).warning(f"cannot render {unknown[0]}", location=node)
    tag = "div" if block else "span"
    if node.get("number"):
        mathml = f'<span class="eqno">({node["number"]})</span>{mathml}'
    translator.body.append(f"{translator.starttag(node, tag, '', CLASS='math')}{mathml}</{tag}>")
    raise nodes.SkipNode


def _finish_page(app: Sphinx, page: str, _: str, context: dict[str, Any], tree: Any) -> None:
    # The theme repeats the title for printing, unescaped, and a study's title is user text.
    context["pagetitle"] = html.escape(context.get("pagetitle", ""))
    body = BeautifulSoup(context.get("body", ""), "html.parser")
    # A page opened from a file may load scripts but fetch nothing, so the text is a script.
    with (app.outdir / "excerpts.js").open("a") as script:
        print(f"PAGE_TEXTS[{json.dumps(page)}] = {json.dumps(body.text)};", file=script)

    terms = {
        name: f"{context['pathto'](glossary)}#{anchor}"
        for name, _, kind, glossary, anchor, _ in app.env.get_domain("std").get_objects()
        if kind == "term" and glossary != page
    }
    prose = [tag for tag in body.select("p, .fab-card dd") if not tag.find_parent(NEVER_LINKED)]
    for term in sorted(terms, key=len, reverse=True):  # "alarm budget" before "budget".
        _link_first(prose, term, body.new_tag("a", href=terms[term], attrs={"class": "fab-term"}))
    context["body"] = str(body)


def _link_first(prose: list[Tag], term: str, link: Tag) -> None:
    """Link the first use of a glossary term."""
    # A capital in mid-sentence marks a column name, such as "Count by Lot", and not the term.
    running = re.escape(term if term.isupper() else term.lower())
    pattern = re.compile(rf"((?<![\w-]){running}|(^|(?<=[.?] )){re.escape(term)})s?(?![\w-])")
    for text in (text for paragraph in prose for text in paragraph.strings):
        found = pattern.search(text)
        if found and not text.find_parent(NEVER_LINKED):
            link.string = found[0]
            text.replace_with(text[: found.start()], link, text[found.end() :])
            return
