"""The server's page, tested in headless Chromium against the server and against a mock of it."""

import json
from importlib.resources import files
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect
from serving import serving

import polyspan
from polyspan import Document, Entity, Relation
from polyspan.rendering.html import read_asset, render_article

TEXT = "Ada was born in Oslo. Ivo works for Acme, far from Lima."
FILE_TEXT = "😀 Title\r\n\r\nAda was born in Oslo.\r\nIvo works for Acme.\r\n"
FILE = {"name": "a & b.txt", "mimeType": "text/plain", "buffer": FILE_TEXT.encode()}
LABELS = {"Ada": "PER", "Oslo": "LOC", "Ivo": "PER", "Acme": "ORG"}


def create_document(text):
    entities = [
        Entity(text.index(name), text.index(name) + len(name), label, score=0.9)
        for name, label in LABELS.items()
    ]
    relations = [Relation(0, 1, "born_in", 0.9), Relation(2, 3, "works_for", 0.8)]
    return Document(text, entities, relations)


class MockServer:
    """Answers every request of `page`. If `failure` is set, it handles /extract instead."""

    def __init__(self, page):
        self.requests, self.failure = [], None
        page.route("**/*", self.handle_route)
        page.goto("http://localhost/")

    def handle_route(self, route):
        name = urlsplit(route.request.url).path.rpartition("/")[2] or "index.html"
        if name == "extract":
            self.requests.append(route.request)
            (self.failure or self.extract)(route)
        elif name == "models":
            route.fulfill(json={"builtin": {}})
        elif name.startswith("view."):
            media_type = "text/css" if name.endswith(".css") else "text/javascript"
            route.fulfill(body=read_asset(name), content_type=f"{media_type}; charset=utf-8")
        else:
            route.fulfill(path=str(files("polyspan.server") / "static" / name))

    def extract(self, route):
        is_file = "filename=" in route.request.url
        body = route.request.post_data_buffer.decode()
        document = create_document(body if is_file else json.loads(body)["text"])
        record = polyspan.to_record(document) | {"html": render_article(document)}
        route.fulfill(json=[record] if is_file else record)


@pytest.fixture
def server(page):
    return MockServer(page)


def extract_text(page):
    page.locator("textarea").fill(TEXT)
    page.get_by_role("button", name="Extract").click()
    expect(page.locator("mark")).to_have_count(4)


def download_json(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download JSON").click()
    return json.loads(download.value.path().read_text(encoding="utf-8"))


def test_page_works_by_keyboard_and_requests_only_its_server(page, model, extractor):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with serving("-m", model, token="sesame") as running_server:
        address = f"http://127.0.0.1:{running_server.port}/"
        page.goto(address)
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type("sesame")
        for _ in range(4):
            page.keyboard.press("Shift+Tab")
        page.keyboard.type(TEXT)
        page.keyboard.press("Control+Enter")
        expect(page.locator("mark")).to_have_text(["Ada", "Oslo", "Ivo", "Acme", "Lima"])
    expect(page.locator("td.relation-label")).to_have_text(["born_in", "works_for"])
    with page.expect_download() as download:
        for key in ("Tab", "Tab", "Tab", "Enter"):
            page.keyboard.press(key)
    expected = json.loads(json.dumps(polyspan.to_record(extractor(TEXT))))
    assert json.loads(download.value.path().read_text()) == expected
    assert all(url.removeprefix("blob:").startswith(address) for url in urls)


def test_download_follows_the_filters_and_keeps_arguments(page, server):
    extract_text(page)
    page.get_by_role("button", name="works_for").click()
    page.get_by_label("PER").uncheck()
    record = download_json(page)
    assert [entity["text"] for entity in record["entities"]] == ["Oslo", "Ivo", "Acme"]
    assert record["relations"] == [{"head": 1, "tail": 2, "label": "works_for", "score": 0.8}]


def test_file_is_posted_as_bytes_and_offsets_fit_its_line_ends(page, server):
    page.locator("textarea").fill("typed text")
    page.get_by_label("Language").fill("en")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Open files").click()
    chooser.value.set_files(FILE)
    expect(page.locator("mark")).to_have_text(list(LABELS))
    (request,) = server.requests
    assert request.headers["content-type"] == "application/octet-stream"
    query = dict(parse_qsl(urlsplit(request.url).query))
    assert query == {"model": "builtin", "html": "true", "filename": FILE["name"], "language": "en"}
    entities = download_json(page)["entities"]
    assert [FILE_TEXT[entity["start"] : entity["end"]] for entity in entities] == list(LABELS)
    expect(page.locator("textarea")).to_have_value("typed text")


def test_same_file_can_be_chosen_again_after_a_failure(page, server, tmp_path):
    path = tmp_path / "a.txt"
    path.write_bytes(FILE["buffer"])
    server.failure = lambda route: route.fulfill(status=422, json={"detail": "It is scanned."})
    page.locator("#file").set_input_files(path)
    expect(page.locator("#status")).to_have_text("a.txt: It is scanned.")
    expect(page.locator("#file")).to_have_value("")
    server.failure = None
    page.locator("#file").set_input_files(path)
    expect(page.locator("#status")).to_have_text("Result for a.txt.")


def test_dropped_files_share_one_table_and_one_download(page, server):
    data_transfer = page.evaluate_handle(
        """(text) => {
          const data = new DataTransfer();
          for (const name of ["a.md", "b.md"]) data.items.add(new File([text], name));
          return data;
        }""",
        TEXT,
    )
    page.dispatch_event("body", "drop", {"dataTransfer": data_transfer})
    expect(page.locator("tbody tr")).to_have_count(4)
    assert download_json(page) == [polyspan.to_record(create_document(TEXT))] * 2


@pytest.mark.parametrize(
    ("failure", "expected_message"),
    [
        (lambda route: route.abort(), "`polyspan serve` is running"),
        (lambda route: route.fulfill(status=502, body="<h1>Bad"), "(HTTP 502). Try again"),
        (lambda route: route.fulfill(status=413, body=""), "Send less text"),
        (lambda route: route.fulfill(status=200, body="<h1>Log in"), "unexpected response"),
        (lambda route: route.fulfill(status=503, json={"detail": "Retry soon."}), "Retry soon."),
        (lambda route: route.fulfill(status=401, json={}), "requires a token"),
    ],
)
def test_failure_keeps_the_result_and_the_typed_text(page, server, failure, expected_message):
    page.set_viewport_size({"width": 390, "height": 800})
    extract_text(page)
    server.failure = failure
    page.locator("textarea").fill("new text")
    page.get_by_role("button", name="Extract").click()
    expect(page.locator("#status.failed")).to_contain_text(expected_message)
    expect(page.locator("textarea")).to_have_value("new text")
    expect(page.locator("mark")).to_have_count(4)
    assert download_json(page)["text"] == TEXT
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
