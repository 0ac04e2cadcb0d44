// Mends Sphinx's search page: titles stay text, and each result gets an excerpt.
const PAGE_TEXTS = {}; // Filled by excerpts.js, which the build writes.
let textsLoaded;

// Sphinx shows section titles as HTML without escaping them, and they hold the user's text.
function escapeTitles(index) {
  const entries = Object.entries(index.alltitles);
  const escaped = entries.map(([title, places]) => [new Option(title).innerHTML, places]);
  index.alltitles = Object.fromEntries(escaped);
}

function loadTexts() {
  const script = document.createElement("script");
  script.src = `${document.documentElement.dataset.content_root}excerpts.js`;
  document.head.append(script);
  return new Promise((resolve) => script.addEventListener("load", resolve));
}

function excerpt(page, query) {
  const text = (PAGE_TEXTS[page] ?? "").replace(/[\s#]+/g, " ");
  const places = [query, ...query.split(/\W+/)].map((word) => text.toLowerCase().indexOf(word));
  const start = Math.max(0, (places.find((place) => place >= 0) ?? 0) - 80);
  return `${start ? "…" : ""}${text.slice(start, start + 240)}…`;
}

function addExcerpts() {
  const query = (new URLSearchParams(location.search).get("q") ?? "").trim().toLowerCase();
  for (const link of document.querySelectorAll("#search-results li > a:only-child")) {
    const page = decodeURI(link.getAttribute("href")).replace(/\.html(#.*)?$/, "");
    const paragraph = document.createElement("p");
    paragraph.className = "context";
    link.after(paragraph);
    (textsLoaded ??= loadTexts()).then(() => (paragraph.textContent = excerpt(page, query)));
  }
}

document.addEventListener("DOMContentLoaded", () => {
  const results = document.getElementById("search-results");
  if (!results) return;
  escapeTitles(Search._index);
  new MutationObserver(addExcerpts).observe(results, { childList: true, subtree: true });
});
