"""The book builder, on small notebooks whose outputs come from the real report helpers."""

import functools
import hashlib
import http.server
import itertools
import json
import os
import re
import shutil
import threading
from pathlib import Path
from unittest import mock
from urllib.parse import unquote, urlsplit

import matplotlib.pyplot as plt
import nbformat
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from docs.write_parameters import parameter_reference, schema_keys
from fabnb import report
from fabnb._project.pipeline.stages import StageRecord
from fabnb._project.site.build import build_book
from fabnb._project.site.chapter import read_chapter
from fabnb.errors import InputError

REPOSITORY = Path(__file__).parents[1]
AWKWARD = "<script>x=1</script> $a$ {ref}`b` *c* [d](e) | 温度"
PARAMS = {
    "run": ["toy", "line"],
    "studies": {
        "toy": {
            "about": {"title": AWKWARD},
            "simulator": {"scenario": "prober_room"},
            "data": {"files": "toy.csv", "targets": {"Damage": {"fail": "Damaged"}}},
        },
        "line": {
            "data": {
                "files": "/mnt/private/metrology.csv",
                "id": "Wafer",
                "traces": {"files": "D:\\private\\trace_*.csv"},
                "targets": {AWKWARD: {}},
            }
        },
    },
}
SIDES = ("top", "right", "bottom", "left")
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def evaluation_notebook():
    outputs = [new_output("stream", name="stderr", text="NoisyWarning")]

    def record(data, metadata):
        outputs.append(new_output("display_data", data, metadata=metadata))

    with mock.patch.object(report.outputs, "publish_display_data", record), plt.rc_context():
        report.say(f"Recall is high, and recall follows Count by Lot.\n```\n{AWKWARD}")
        report.heading(AWKWARD)
        for value in ("=1+1", "second"):
            wide = pd.DataFrame({f"Column{number}": [value] for number in range(15)})
            report.table(wide, "../scores")
        counts = {word: [1] for word in ("unmeasured", "validation", *"abcdef")}
        report.table(pd.DataFrame({"chamber": ["F1-B"], "tool": ["Zebra"], **counts}), "tools")
        report.style.setup()
        figure, axis = plt.subplots(figsize=(6, 1))
        axis.set_xlabel("\U0010fff0")  # A private character, which no font has.
        report.show(figure, AWKWARD, lead=True)
        report.answer("The champion works.", **{"Transfer": AWKWARD, "Usable": "Yes"})
    return new_notebook(
        cells=[
            new_markdown_cell("# Evaluation\n\nIntroduction with $x^2$."),
            new_code_cell("default_value = 1", metadata={"tags": ["parameters"]}),
            new_code_cell("injected_value = 1", metadata={"tags": ["injected-parameters"]}),
            new_code_cell('analysis("```")', outputs=outputs),
        ]
    )


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def make_project(root):
    shutil.copytree(REPOSITORY / "book", root / "book", ignore=shutil.ignore_patterns("_build"))
    write(root / "params.yaml", json.dumps(PARAMS))
    notebook = nbformat.writes(evaluation_notebook())
    for study in PARAMS["run"]:
        write(root / f"results/{study}/evaluate/notebook.ipynb", notebook)
    write(root / "results/toy/simulate/prober_log.csv", "made up")
    write(root / "results/line/evaluate/run.json", '{"seconds": 12.5, "device": "Test GPU"}')
    exports = {f"/mnt/private/trace_{number:03d}.csv": f"{number:064x}" for number in range(300)}
    StageRecord(applies=True, exports=exports).write(root / "results/settings/line/prepare.json")
    return root


@pytest.fixture(scope="module")
def small_book(tmp_path_factory):
    root = make_project(tmp_path_factory.mktemp("project"))
    write(root / "book/_build/html/studies/withdrawn/index.html", "")
    return build_book(root).parent


@pytest.fixture(scope="module")
def book(request):
    """The book in the folder that FABNB_BOOK names, or else the small one."""
    named = os.environ.get("FABNB_BOOK")
    return Path(named).resolve() if named else request.getfixturevalue("small_book")


@functools.cache
def parsed(path):
    return BeautifulSoup(path.read_bytes(), "html.parser")


def article(book, page):
    return parsed(book / f"{page}.html").select_one("article.bd-article")


def test_a_chapter_opens_with_its_answer_and_hides_the_machinery(small_book):
    chapter = article(small_book, "studies/line/evaluate")
    assert chapter.h1.text.startswith("Evaluation · line")
    assert chapter.p.text == "The champion works."
    assert "analysis" in chapter.select_one("details:not([open]) pre").text
    assert not re.search("default_value|injected_value|NoisyWarning", chapter.text)


def test_only_simulated_studies_are_marked_simulated(small_book):
    for page in ("index", "evaluate"):
        assert "Simulated data" in article(small_book, f"studies/toy/{page}").text
        assert "Simulated" not in article(small_book, f"studies/line/{page}").text
    badges = article(small_book, "index").select(".fab-badge")
    assert [badge.text for badge in badges] == ["Simulated data", "Real data"]


def test_cards_give_the_headline_in_a_fixed_order(small_book):
    card = article(small_book, "index").select_one(".fab-card")
    assert [cell.text for cell in card.select("dt, dd")] == ["Usable", "Yes", "Transfer", AWKWARD]


def test_a_study_opens_with_its_headline_and_lead_figure_before_any_method(small_book):
    page = article(small_book, "studies/line/index")
    order = page.select(".fab-summary, img, h2")
    assert [element.name for element in order] == ["div", "img", "h2"]
    assert order[0].dd.text == "Yes" and order[2].text.startswith("Methods")
    assert (small_book / "studies/line" / order[1]["src"]).is_file()


def test_users_text_stays_text(small_book):
    chapter = article(small_book, "studies/toy/evaluate")
    for element in (chapter.h1, chapter.h2, chapter.select_one(".fab-say")):
        assert AWKWARD in element.text
    assert chapter.img["alt"] == AWKWARD
    for page in small_book.rglob("*.html"):
        assert "x=1" not in [script.text for script in parsed(page).select("script")], page


def test_tables_of_one_name_download_separately_inside_the_book(small_book):
    links = article(small_book, "studies/line/evaluate").select("a[download]")[:2]
    assert [link["href"] for link in links] == ["evaluate/scores.csv", "evaluate/scores-2.csv"]
    tables = [pd.read_csv(small_book / "studies/line" / link["href"]) for link in links]
    assert [table["Column0"][0] for table in tables] == ["'=1+1", "second"]


def test_only_the_first_use_of_a_term_links_to_the_glossary(small_book):
    links = article(small_book, "studies/line/evaluate").select("a.fab-term")
    assert [link.text for link in links] == ["champion", "Recall"]


def test_provenance_condenses_files_and_names_the_device(small_book):
    text = article(small_book, "pages/provenance").text
    for expected in ("300 files, trace_000.csv to trace_299.csv", "trace_*.csv", "Test GPU"):
        assert expected in text
    assert not re.search(r"private[/\\]", text)


def test_provenance_hashes_simulated_data(small_book):
    assert hashlib.sha256(b"made up").hexdigest() in article(small_book, "pages/provenance").text


def test_a_figure_says_when_a_character_has_no_font(small_book):
    assert "no installed font" in article(small_book, "studies/toy/evaluate").text


def test_a_withdrawn_study_leaves_the_book(small_book):
    assert not (small_book / "studies/withdrawn").exists()


def test_a_failed_build_names_each_cause_and_leaves_no_book(tmp_path):
    root = make_project(tmp_path)
    shutil.rmtree(root / "book/pages")
    write(root / "book/pages/evaluation.md", "# Broken\n\n[gone](gone.md) and $\\nonsense$")
    with pytest.raises(InputError, match=r"(?s)evaluation\.md:3.*gone.*cannot render \\nonsense"):
        build_book(root)
    assert not (root / "book/_build/html").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "line has no results"), ("{", "is damaged"), ('{"cells": []}', "# Title")],
)
def test_a_missing_or_damaged_notebook_is_named(tmp_path, content, message):
    notebook = make_project(tmp_path) / "results/line/evaluate/notebook.ipynb"
    notebook.unlink()
    if content:
        write(notebook, content)
    with pytest.raises(InputError, match=message):
        build_book(tmp_path)


def test_a_sentence_is_worded_by_todays_template_and_not_by_the_stored_notebook(tmp_path):
    outputs = []

    def record(data, metadata):
        outdated = dict.fromkeys(data, "An earlier wording")
        outputs.append(new_output("display_data", outdated, metadata=metadata))

    sentence = report.sentences("hn_transformer").one_result(target="<b>")
    with mock.patch.object(report.outputs, "publish_display_data", record):
        report.answer(sentence, Usable=sentence)
    cells = [new_markdown_cell("# Title"), new_code_cell("", outputs=outputs)]
    write(tmp_path / "study/stage/notebook.ipynb", nbformat.writes(new_notebook(cells=cells)))
    chapter = read_chapter(tmp_path / "study/stage/notebook.ipynb")
    assert "same result for &lt;b&gt;, so" in chapter.answers[0]
    assert "same result for <b>, so" in dict(chapter.headline)["Usable"]


def test_the_parameter_reference_is_current():
    written = (REPOSITORY / "docs/parameters.md").read_text(encoding="utf-8")
    assert written == parameter_reference(), "Run: python docs/write_parameters.py"
    for key, field in schema_keys():
        assert field.description in written, key


def test_the_book_ships_no_sources_or_local_paths(book):
    assert not [*book.rglob("*.ipynb"), *book.glob("_sources/**/*.*")]
    project = str(book.parents[2]).encode()
    for path in [*book.rglob("*.html"), *book.rglob("*.csv"), book / "searchindex.js"]:
        assert project not in path.read_bytes(), path


def pages(book):
    return [path for path in sorted(book.rglob("*.html")) if "_static" not in path.parts]


def test_every_link_leads_somewhere_inside_the_book(book):
    for page in pages(book):
        for href in {link["href"] for link in parsed(page).select("a[href]")}:
            url = urlsplit(href)
            if url.scheme in ("http", "https"):
                continue
            target = (page.parent / unquote(url.path)).resolve() if url.path else page
            assert target.is_file() and target.is_relative_to(book), (page, href)
            assert not url.fragment or parsed(target).find(id=unquote(url.fragment)), (page, href)


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    chromium = next(filter(None, map(shutil.which, names)), None)
    if chromium is None:
        pytest.skip("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture(params=["file", "sub-path"])
def base_url(request, book):
    if request.param == "file":
        yield f"{book.as_uri()}/"
        return
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=book.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{book.name}/"
        server.shutdown()


PAGE_FAULTS = """() => {
    const all = selector => [...document.querySelectorAll(selector)];
    const root = document.documentElement;
    const brokenWords = cell => [...cell.childNodes].flatMap(node =>
        [...(node.data ?? "").matchAll(/\\b[a-z]{2,12}\\b/gi)].filter(word => {
            const range = new Range();
            range.setStart(node, word.index);
            range.setEnd(node, word.index + word[0].length);
            return new Set([...range.getClientRects()].map(box => box.top)).size > 1;
        }));
    all(".fab-table details").forEach(fold => fold.open = true);
    return [
        ...all("img").filter(image => !image.naturalWidth).map(image => `missing ${image.src}`),
        ...all(".math").filter(math => !math.querySelector("math")?.getBoundingClientRect().width
            || /\\\\[a-z]|&/i.test(math.textContent)).map(math => `raw ${math.textContent}`),
        ...all(".fab-table, .pst-scrollable-table-container")
            .filter(table => table.scrollWidth > table.clientWidth + 1)
            .map(table => `too wide: ${table.querySelector("tr").textContent}`),
        ...all("div.math").filter(math => math.scrollWidth > math.clientWidth + 1)
            .map(math => `cut off: ${math.textContent}`),
        ...all(".fab-figure img").filter(image => image.width < 0.51 * image.naturalWidth)
            .map(image => `labels too small: ${image.src}`),
        ...all(".fab-figure img").filter(image => image.x < 0 || image.x + image.width > innerWidth)
            .map(image => `partly hidden: ${image.src}`),
        ...all("th").flatMap(brokenWords).map(word => `broken: ${word}`),
        ...(all(".secondary-toggle").some(button => button.offsetWidth)
            && !all(".bd-sidebar-secondary a").length ? ["a button that opens nothing"] : []),
        ...(root.scrollWidth > root.clientWidth ? ["wider than a phone"] : []),
    ];
}"""


@pytest.mark.slow
def test_every_page_works_offline_on_a_phone_and_search_finds_a_term(book, browser, base_url):
    faults = []
    with browser.new_context(viewport={"width": 375, "height": 700}) as context:
        tab = context.new_page()
        # Anything outside the book is stopped before it leaves, and so counts as a failed request.
        tab.route(re.compile(f"^(?!{re.escape(base_url)})"), lambda route: route.abort())
        tab.on("requestfailed", lambda request: faults.append(request.url))
        tab.on("response", lambda reply: reply.status >= 400 and faults.append(reply.url))
        tab.on("pageerror", lambda error: faults.append(error.message))
        for page in pages(book):
            tab.goto(base_url + page.relative_to(book).as_posix())
            assert faults + tab.evaluate(PAGE_FAULTS) == [], page

        tab.goto(f"{base_url}pages/evaluation.html")
        tab.locator(".secondary-toggle:visible").click(timeout=5000)
        tab.locator(".toc-entry a:visible").first.click(timeout=5000)
        tab.goto(f"{base_url}index.html")
        tab.locator(".primary-toggle:visible").click()
        tab.locator("a:visible", has_text="Parameter reference").first.click(timeout=5000)
        tab.wait_for_url("**/parameters.html")

        tab.set_viewport_size({"width": 1280, "height": 800})
        tab.goto(f"{base_url}index.html")
        tab.locator(".search-button__button:visible").click()  # Fails if there are two.
        tab.keyboard.type("overdrive\n")
        tab.locator("#search-results a[href*='glossary']").first.wait_for(timeout=10_000)
        assert faults == []


@pytest.mark.slow
def test_every_opening_page_prints_on_one_sheet(book, browser):
    with browser.new_context() as context:
        tab = context.new_page()
        for page, paper in itertools.product(book.glob("studies/*/index.html"), ("A4", "Letter")):
            tab.goto(page.as_uri())
            sheets = tab.pdf(format=paper, margin=dict.fromkeys(SIDES, "1cm"))
            assert len(re.findall(rb"/Type /Page\b", sheets)) == 1, (page, paper)


def test_search_finds_table_cells_with_an_excerpt_and_keeps_titles_text(small_book, browser):
    with browser.new_context() as context:
        tab = context.new_page()
        for query, expected in {"F1-B": "F1-B Zebra", "<script>x=1": "<script>x=1"}.items():
            tab.goto(f"{small_book.as_uri()}/search.html?q={query}")
            tab.locator("#search-results .context", has_text=expected).first.wait_for(timeout=9000)
            tab.locator("#search-results", has_text="Search finished").wait_for(timeout=9000)
            assert not tab.locator("#search-results script").count()
