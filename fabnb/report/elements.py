"""The HTML elements that carry a notebook's outputs, in JupyterLab and in the book alike."""

import html

TAGS = {"heading": "h2", "table": "div"}


def element(kind: str, markup: str) -> str:
    """An output of this kind around `markup`, which is HTML already."""
    tag = TAGS.get(kind, "p")
    # JupyterLab typesets $...$ in HTML outputs unless told not to.
    return f'<{tag} class="fab-{kind} mathjax_ignore tex2jax_ignore">{markup}</{tag}>'


def text_as_html(kind: str, text: str) -> str:
    """Text is escaped, since it holds users' column names."""
    escaped = html.escape(text)
    return f"<strong>{escaped}</strong>" if kind == "caption" else escaped
