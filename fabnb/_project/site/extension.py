"""A Sphinx extension: maths without a CDN, glossary links, and the text for search excerpts."""

import html
import json
import re
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.writers.html5 import HTML5Translator

TAG = "<[^>]*>"
NEVER_LINKED = r"<(a|code|dt|h\d|math|pre|script|span|strong|style|summary|svg|table)\b.*?</\1>"


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_html_math_renderer("mathml", (_write_math, None), (_write_math, None))
    app.connect("html-page-context", _finish_page, priority=900)  # After the theme.
    return {"parallel_read_safe": True}


def _write_math(translator: HTML5Translator, node: Any) -> None:
    block = isinstance(node, nodes.math_block)
    # latex2mathml knows `align*` but not its inner form.
    latex = node.astext().replace("{aligned}", "{align*}")
    mathml = convert(latex, display="block" if block else "inline")
    unknown = re.search(r"\\[A-Za-z]+", mathml)
    if unknown:
        logging.getLogger(__name__).warning(f"cannot render {unknown[0]}", location=node)
    tag = "div" if block else "span"
    if node.get("number"):
        mathml = f'<span class="eqno">({node["number"]})</span>{mathml}'
    translator.body.append(f"{translator.starttag(node, tag, '', CLASS='math')}{mathml}</{tag}>")
    raise nodes.SkipNode


def _finish_page(app: Sphinx, page: str, _: str, context: dict[str, Any], tree: Any) -> None:
    # The theme repeats the title for printing, unescaped, and a study's title is user text.
    context["pagetitle"] = html.escape(context.get("pagetitle", ""))
    body = context.get("body", "")
    # A page opened from a file may load scripts but fetch nothing, so the text is a script.
    with (app.outdir / "excerpts.js").open("a") as script:
        text = html.unescape(re.sub(TAG, "", body))
        print(f"PAGE_TEXTS[{json.dumps(page)}] = {json.dumps(text)};", file=script)
    addresses = {
        name: f"{context['pathto'](glossary)}#{anchor}"
        for name, _, kind, glossary, anchor, _ in app.env.get_domain("std").get_objects()
        if kind == "term" and glossary != page
    }
    context["body"] = _linked(body, addresses) if addresses else body


def _linked(body: str, addresses: dict[str, str]) -> str:
    """Link the first use of each glossary term."""
    terms = sorted(addresses, key=len, reverse=True)  # "alarm budget" before "budget".
    # A capital in mid-sentence marks a column name, such as "Count by Lot", and not the term.
    running = "|".join(re.escape(term if term.isupper() else term.lower()) for term in terms)
    opening = "|".join(map(re.escape, terms))
    in_mid_sentence = rf"(?<![\w-])(?:{running})"
    opening_a_sentence = rf"(?:(?<=>)|(?<=[.?] ))(?:{opening})"
    used = rf"(?P<term>{in_mid_sentence}|{opening_a_sentence})s?(?![\w-])"
    not_yet_linked = {term.lower(): address for term, address in addresses.items()}

    def link(found: re.Match) -> str:
        address = not_yet_linked.pop((found["term"] or "").lower(), None)
        return f'<a class="fab-term" href="{address}">{found[0]}</a>' if address else found[0]

    return re.sub(f"{NEVER_LINKED}|{TAG}|{used}", link, body, flags=re.DOTALL)
