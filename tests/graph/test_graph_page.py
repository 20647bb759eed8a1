"""The graph's HTML page, tested in headless Chromium."""

import pytest
from graph_documents import parse_document
from playwright.sync_api import expect

from polyspan import build_graph, write_graph

MARKUP = '</script><!--<img src=x onerror="document.title=1">&amp;'
DOCUMENTS = [
    parse_document("😀 [Anna Röth|PER] joined [Acme|ORG].", (0, 1, "works_for", 0.9), id="a"),
    parse_document("[Acme|ORG] pays [Anna Röth|PER].", (1, 0, "works_for", 0.6), id="b"),
    parse_document("[Acme|ORG] شركة يعمل فيها [سامي حداد|PER].", (1, 0, "works_for"), id="c"),
    parse_document(f"[{MARKUP}|{'L' * 80}] [{'W' * 150}|ORG]", (0, 1, MARKUP), id=MARKUP),
    *(parse_document(f"[Town {index}|LOC]") for index in range(150)),
]


@pytest.fixture
def requested_urls(page, tmp_path):
    """Open the page, and return the list that collects the URLs that it requests."""
    write_graph(build_graph(DOCUMENTS), path := tmp_path / "graph.html")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(path.as_uri())
    return urls


def open_entity(page, query):
    page.get_by_label("Search names").fill(query)
    page.locator("nav a").first.click()
    expect(page.locator(".has-selection")).to_be_visible()


def test_search_shows_facts_with_highlighted_evidence(page, requested_urls):
    open_entity(page, "roth ANNA")
    expect(page.locator("nav a")).to_have_count(1)
    expect(page.locator("main mark:visible")).to_have_text(["Anna Röth", "Acme"])
    page.get_by_text("1 more statement").click()
    expect(page.locator("figcaption:visible")).to_have_text(["a · 0.90", "b · 0.60"])
    page.locator(".fact a").click()
    expect(page.locator("h1")).to_contain_text("Acme")
    expect(page.locator("h2")).to_have_text("… works_for Acme")
    page.go_back()
    expect(page.locator("h1")).to_contain_text("Anna Röth")
    assert len(requested_urls) == 1


def test_list_is_paged_and_filtered_by_label(page, requested_urls):
    expect(page.locator("nav a")).to_have_count(100)
    page.get_by_text("Show more (55)").click()
    expect(page.locator("nav a")).to_have_count(155)
    page.get_by_role("checkbox", name="LOC").uncheck()
    expect(page.locator("nav a")).to_have_count(5)
    page.get_by_label("Search names").fill("town")
    expect(page.get_by_role("status")).to_have_text("No entity matches.")


def test_right_to_left_evidence_may_start_with_a_latin_name(page, requested_urls):
    open_entity(page, "سامي")
    latin, arabic = (mark.bounding_box() for mark in page.locator("main mark").all())
    assert latin["x"] > arabic["x"]


def test_markup_stays_text_and_fits_a_phone(page, requested_urls):
    page.set_viewport_size({"width": 390, "height": 700})
    has_overflow = "document.documentElement.scrollWidth > innerWidth"
    assert not page.evaluate(has_overflow)
    open_entity(page, "onerror")
    for selector in ("h1 > bdi", "h2", "figcaption", "mark >> nth=0"):
        expect(page.locator(f"main {selector}")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0 and not page.evaluate(has_overflow)
    page.get_by_text("All entities").click()
    expect(page.locator("nav")).to_be_visible()
