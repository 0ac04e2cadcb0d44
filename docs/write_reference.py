"""Writes the Python reference, `api.md` and `reference/`, from the public names' docstrings."""

import annotationlib
import importlib
import inspect
import pkgutil
import re
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from numpydoc.docscrape import NumpyDocString

import fabnb

DOCS = Path(__file__).parent
INTRODUCTION = """# Python reference

These are all of fabnb's public names. The notebooks, the benchmarks and this manual use no
others, and anything else in the package may change without notice. Each name loads on first use,
so `import fabnb` is instant. [fabnb in Python](python.md) shows how they fit together, and
[Parameters](parameters.md) lists the members of `settings`.

The examples run as tests. In them, `wafers` is a made-up table with the columns Wafer, Lot,
Time, Tool, Temp, Pressure, Flow, Thick and Result, and `analysis` is `fabnb.analyse` of it.
`predictions` and `trial` are what `analysis.evaluate()` gives, and `model` is `trial.model`.
`die_study` has the same wafers, die by die.

These pages are written by `python docs/write_reference.py`, from the docstrings."""
NEED_A_BACKEND = ("fabnb.networks.", "fabnb.models.adapted.conversion")
LISTS = ("Parameters", "Returns", "Yields", "Raises", "Attributes")


def public_modules(package: Any = fabnb) -> list[Any]:
    offered = [getattr(package, name) for name in package.__all__]
    inner = [public_modules(module) for module in offered if inspect.ismodule(module)]
    return [package, *(module for modules in inner for module in modules)]


def offered_by(module: Any) -> dict[str, Any]:
    """A module's public names, less the public modules, which have pages of their own."""
    offered = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    return {name: thing for name, thing in offered.items() if not inspect.ismodule(thing)}


def docstring(thing: Any) -> NumpyDocString:
    return NumpyDocString(inspect.getdoc(thing) or "")


def listed_in(thing: type, section: str) -> list[str]:
    """The names under a section of a class's docstring. One entry may hold several."""
    entries = [entry.name or entry.type for entry in docstring(thing)[section]]
    return [name.strip() for entry in entries for name in entry.partition("(")[0].split(",")]


def members_of(thing: type) -> list[str]:
    return [*listed_in(thing, "Attributes"), *listed_in(thing, "Methods")]


@cache
def package_classes() -> list[type]:
    names = [found.name for found in pkgutil.walk_packages(fabnb.__path__, "fabnb.")]
    modules = [importlib.import_module(name) for name in names if _can_be_imported(name)]
    return [
        thing
        for module in modules
        for thing in vars(module).values()
        if inspect.isclass(thing) and thing.__module__ == module.__name__
    ]


def _can_be_imported(name: str) -> bool:
    return name != "fabnb.__main__" and not name.startswith(NEED_A_BACKEND)


@cache
def returned_classes() -> list[type]:
    """The documented classes that public calls give, which need not be imported by name."""
    offered = [thing for module in public_modules() for thing in offered_by(module).values()]
    documented = {thing.__name__: thing for thing in package_classes() if members_of(thing)}
    found: list[type] = []
    unread = [thing for thing in offered if callable(thing)]
    while unread:
        for name in _types_named_by(unread.pop()) & set(documented):
            if documented[name] not in (*offered, *found):
                found.append(documented[name])
                unread.append(documented[name])
    return sorted(found, key=lambda thing: thing.__name__)


def _types_named_by(thing: Any) -> set[str]:
    parts = [thing]
    names = set()
    if inspect.isclass(thing):
        parts += [getattr(thing, name) for name in listed_in(thing, "Methods")]
        names = {base.__name__ for base in thing.__mro__[1:]}
    entries = [entry for part in parts for section in LISTS for entry in docstring(part)[section]]
    return names | {word for entry in entries for word in re.findall(r"\w+", entry.type)}


def pages() -> dict[Path, str]:
    """A page for each module and one for the returned classes, and an index of them all."""
    index = [INTRODUCTION]
    written = {}
    sections = {module.__name__: offered_by(module) for module in public_modules()}
    sections["returned"] = {thing.__name__: thing for thing in returned_classes()}
    summaries = {module.__name__: _summary(module) for module in public_modules()}
    for section, things in sections.items():
        title = f"`{section}`" if section in summaries else "What those calls return"
        summary = summaries.get(section, "These classes need not be imported by name.")
        address = f"reference/{section}.md"
        index += [f"## [{title}]({address})", summary, _table(things)]
        blocks = [f"# {title}", f"{summary} This page is part of [the reference](../api.md)."]
        for name, thing in things.items():
            blocks += _entry(name, thing) if callable(thing) else []
        written[DOCS / address] = _page(blocks)
    return written | {DOCS / "api.md": _page(index)}


def _page(blocks: list[str]) -> str:
    return "\n\n".join(filter(None, blocks)) + "\n"


def _summary(thing: Any) -> str:
    return " ".join(_prose(docstring(thing)["Summary"]).split())


def _table(things: dict[str, Any]) -> str:
    rows = ["| Name | Meaning |", "|---|---|"]
    rows += [
        f"| `{name}` | {_summary(thing)} |" for name, thing in things.items() if callable(thing)
    ]
    constants = [f"`{name}`" for name, thing in things.items() if not callable(thing)]
    if constants:
        rows.append(f"| {', '.join(constants)} | Constants |")
    return "\n".join(rows)


def _entry(name: str, thing: Any, level: str = "##") -> Iterator[str]:
    text = docstring(thing)
    yield f"{level} `{name}{'' if inspect.isclass(thing) else _signature(thing)}`"
    yield _prose(text["Summary"])
    yield _prose(text["Extended Summary"])
    for section in LISTS:
        if text[section]:
            yield f"{section}:"
            yield "\n".join(map(_list_item, text[section]))
    yield _prose(text["Notes"])
    yield _prose(text["References"])
    if text["Examples"]:
        yield from _examples(text["Examples"])
    for method in listed_in(thing, "Methods") if inspect.isclass(thing) else []:
        owner = next(base for base in thing.__mro__ if method in vars(base))
        if not owner.__module__.startswith("fabnb"):
            yield f"`{method}` is scikit-learn's own."
        elif owner is not thing and owner in returned_classes() and method in members_of(owner):
            yield f"`{method}` is as for `{owner.__name__}`."
        else:
            yield from _entry(f"{thing.__name__}.{method}", getattr(thing, method), "###")


def _examples(lines: list[str]) -> Iterator[str]:
    for paragraph in "\n".join(lines).split("\n\n"):
        is_code = paragraph.startswith(">>>")
        yield f"```pycon\n{paragraph}\n```" if is_code else _prose([paragraph])


def _signature(function: Any) -> str:
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)
    plain = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(plain))


def _list_item(entry: Any) -> str:
    name = f"`{entry.name or entry.type}`"
    if entry.name and entry.type:
        name += f" ({entry.type})"
    description = " ".join(_prose(entry.desc).split())
    return f"- {name}: {description}" if description else f"- {name}"


def _prose(lines: list[str]) -> str:
    return "\n".join(lines).replace("``", "`").strip()


if __name__ == "__main__":
    shutil.rmtree(DOCS / "reference", ignore_errors=True)
    (DOCS / "reference").mkdir()
    for path, content in pages().items():
        path.write_text(content, encoding="utf-8", newline="\n")
