"""The HTML view of documents, in files and notebooks, tested in headless Chromium."""

import random
import re
from html.parser import HTMLParser

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from playwright.sync_api import expect

import polyspan
from polyspan import Document, Entity, Relation
from polyspan.rendering.html import render_article

MARKUP = '<img src=x onerror="document.title=1"></div></script>&amp;'
EVIDENCE_SCRIPT = "[...CSS.highlights.get('polyspan-evidence')].map(String)"
# Returns the texts that overlap another text or a connector, and the horizontal overflow.
LAYOUT_FAULTS_SCRIPT = """() => {
  const faults = [];
  const findBoxes = (root) => {
    const boxes = [], walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) {
      const range = new Range(), text = walker.currentNode.data.trim();
      range.selectNode(walker.currentNode);
      const clippingCell = walker.currentNode.parentElement.closest("td.source");
      if (text) for (const box of (clippingCell ?? range).getClientRects()) boxes.push([text, box]);
    }
    return boxes;
  };
  const overlaps = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
  const documents = document.querySelector(".documents");
  const textBoxes = findBoxes(documents);
  // A mark's box includes its label, which is generated content.
  const markBoxes = [...documents.querySelectorAll("mark")].flatMap((mark) =>
    [...mark.getClientRects()].map((box) => [mark.textContent, box]));
  const groups = [".filters", ".relations"].map((name) => findBoxes(document.querySelector(name)));
  for (const boxes of [textBoxes, markBoxes, ...groups]) {
    boxes.forEach(([text, box], index) => {
      if (boxes.slice(0, index).some(([, other]) => overlaps(box, other))) faults.push(text);
    });
  }
  for (const path of document.querySelectorAll(".connector")) {
    const origin = path.ownerSVGElement.getBoundingClientRect();
    for (let length = 0; length < path.getTotalLength(); length += 4) {
      const point = path.getPointAtLength(length);
      const [x, y] = [point.x + origin.left, point.y + origin.top];
      const hit = textBoxes.find(([, box]) =>
        box.left < x && x < box.right && box.top + 2 < y && y < box.bottom - 2);
      if (hit) faults.push(`connector over ${hit[0]}`);
    }
  }
  for (const element of [document.documentElement, document.querySelector(".scroller")]) {
    if (element.scrollWidth > element.clientWidth) faults.push(`${element.tagName} overflows`);
  }
  return faults;
}"""


def annotate(markup, relations=(), **fields):
    """Return the document whose entities `markup` writes as [name|LABEL]."""
    text, entities = "", []
    for prefix, name, label in re.findall(r"([^[]*)(?:\[(.*?)\|(\w+)\])?", markup, re.DOTALL):
        text += prefix + name
        if name:
            entities.append(Entity(len(text) - len(name), len(text), label, score=0.9))
    return Document(text, entities, relations, **fields)


ADA = annotate(
    "[Ada|PER] was born in [Oslo|LOC]. It rained. She joined [Acme|ORG].",
    [Relation(0, 1, "born_in", 0.95), Relation(0, 2, "works_for", 0.6)],
    id="ada.txt",
)
IVO = annotate("[Ivo|PER] was born in [Lima|LOC].", [Relation(0, 1, "born_in", 0.8)])


@pytest.fixture
def open_view(page, tmp_path):
    def open_documents(*documents, width=1280):
        polyspan.convert(documents, tmp_path / "view.html")
        page.set_viewport_size({"width": width, "height": 800})
        page.goto((tmp_path / "view.html").as_uri())

    return open_documents


def get_rows(page):
    return [" ".join(text.split()) for text in page.locator("tbody tr").all_inner_texts()]


def create_dense_biography():
    rng = random.Random(0)
    names = ["[Bo|PER]", "[Maria Ivanova Vishnyakova Tarkovskaya|PER]", "[上海|LOC]", "[1867|DATE]"]
    words = [*names, "[القاهرة|LOC]", "was", "born in", "and", "later married", "moved on.\n"]
    markup = " ".join(rng.choices(words, k=90)) + f" [{'W' * 70}|{'LONG' * 15}] {'x' * 200}"
    entity_count = markup.count("[")
    labels = ["born_in", "headquartered_in", "spouse_of", "long" * 20]
    relations = [
        Relation(rng.randrange(4), tail, rng.choice(labels), 0.7) for tail in range(entity_count)
    ]
    return annotate(markup, [*relations, Relation(entity_count - 1, 0, "x")], id="name" * 40)


@pytest.mark.parametrize("width", [320, 390, 768, 920, 1440])
def test_no_text_overlaps_and_nothing_scrolls_horizontally(page, open_view, width):
    biography = create_dense_biography()
    open_view(biography, IVO, width=width)
    assert page.evaluate(LAYOUT_FAULTS_SCRIPT) == []
    for index in range(4):
        page.locator("mark").nth(index).focus()
        count = sum(index in (relation.head, relation.tail) for relation in biography.relations)
        expect(page.locator(".connector")).to_have_count(count)
        assert page.evaluate(LAYOUT_FAULTS_SCRIPT) == []


def test_layout_check_detects_overlapping_text(page, open_view):
    open_view(create_dense_biography())
    page.add_style_tag(content="polyspan-view .text { line-height: .5 }")
    assert page.evaluate(LAYOUT_FAULTS_SCRIPT)


def test_connectors_follow_a_resize(page, open_view):
    open_view(create_dense_biography())
    page.locator("mark").first.click()
    page.set_viewport_size({"width": 500, "height": 800})
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    assert page.locator(".connector").count()
    assert page.evaluate(LAYOUT_FAULTS_SCRIPT) == []


def test_one_click_shows_a_relation_label_across_documents(page, open_view):
    open_view(ADA, IVO)
    page.get_by_role("button", name="born_in 2").click()
    assert get_rows(page) == ["Ada born_in Oslo 0.95 ada.txt", "Ivo born_in Lima 0.80 #2"]
    expect(page.locator(".counts")).to_have_text("Entities: 5. Relations: 2 of 3.")
    page.get_by_role("button", name="works_for 1").click()
    assert get_rows(page) == ["Ada works_for Acme 0.60 ada.txt"]
    page.get_by_role("button", name="born_in 2").click(modifiers=["Shift"])
    assert len(get_rows(page)) == 3
    page.get_by_label("Minimum score").fill("0.8")
    expect(page.locator("button.chip[aria-pressed]")).to_have_text(
        ["All 2", "born_in 2", "works_for 0"]
    )


def test_hiding_an_entity_label_keeps_its_relations(page, open_view):
    open_view(ADA, IVO)
    page.get_by_label("LOC").uncheck()
    expect(page.locator("mark.excluded")).to_have_text(["Oslo", "Lima"])
    expect(page.locator(".counts")).to_have_text("Entities: 3 of 5. Relations: 3.")
    assert len(get_rows(page)) == 3


def test_evidence_defaults_to_the_sentences_of_the_arguments(page, open_view):
    open_view(ADA)
    page.locator("tbody tr").last.click()
    assert page.evaluate(EVIDENCE_SCRIPT) == ["Ada was born in Oslo.", "She joined Acme."]


@pytest.mark.parametrize("width", [390, 1280])
def test_row_scrolls_to_distant_evidence(page, open_view, width):
    source = annotate(
        "😀 [Ada|PER] wrote.\r\n" + "Filler 😀.\r\n" * 200 + "She saw [Oslo|LOC]. End."
    )
    start = source.text.index("She")
    relation = Relation(0, 1, "visited", evidence=((start, start + 13),))
    pages = [(0, start - 2), (start, len(source.text))]
    open_view(Document(source.text, source.entities, [relation], page_spans=pages), width=width)
    page.locator("tbody tr").click()
    assert page.evaluate(EVIDENCE_SCRIPT) == ["She saw Oslo."]
    assert page.locator("mark").last.evaluate(
        """(mark) => {
          const { x, y } = mark.getBoundingClientRect();
          return document.elementFromPoint(x + 5, y + 5) === mark;
        }"""
    )
    expect(page.locator("td.source")).to_have_text("p. 2")
    expect(page.locator(".text [data-page='2']")).to_have_text("She saw Oslo. End.")


def test_keyboard_moves_between_entities_and_relations(page, open_view):
    open_view(ADA, IVO)
    page.get_by_label("Minimum score").focus()
    focused = page.locator(":focus")
    for key, expected_text in [
        ("Tab", "Ada"),
        ("Enter", "born_in"),
        ("ArrowDown", "works_for"),
        ("Enter", "Ada"),
        ("ArrowRight", "Oslo"),
        ("Tab", "Relations of Oslo (1)"),
        ("Tab", "born_in"),
        ("Escape", "Relations (3)"),
    ]:
        page.keyboard.press(key)
        expect(focused).to_contain_text(expected_text)
    expect(page.locator(".connector")).to_have_count(0)


def test_large_table_is_rendered_in_batches(page, open_view):
    open_view(*[IVO] * 250)
    expect(page.locator("tbody tr")).to_have_count(200)
    page.get_by_role("button", name="Show more (50 remaining)").click()
    expect(page.locator("tbody tr")).to_have_count(250)
    page.locator("tbody tr").last.click()
    expect(page.locator("mark").last).to_be_in_viewport()


@pytest.mark.parametrize(
    ("markup", "is_rtl"),
    [
        ("[Steve Jobs|PER] ولد في [سان فرانسيسكو|LOC].", True),
        ("[Sun Microsystems Inc|ORG] في [Santa Clara|LOC].", True),
        ("[Intel|ORG], [Apple|ORG] הן חברות.", True),
        ("[نجيب محفوظ|PER] left [القاهرة|LOC].", False),
        ("This is a rather long English line.\n[IBM|ORG] هي في [Armonk|LOC].", True),
        ("This is a long English sentence here. [IBM|ORG] هي في [Armonk|LOC].", True),
    ],
)
def test_sentence_direction_ignores_the_script_of_names(page, open_view, markup, is_rtl):
    open_view(annotate(markup))
    first, second = (mark.bounding_box() for mark in page.locator("mark").all())
    assert (first["x"] > second["x"]) == is_rtl


def test_markup_in_a_document_stays_text(page, open_view):
    entities = [Entity(0, len(MARKUP), MARKUP), Entity(0, 4, "X")]
    open_view(Document(MARKUP, entities, [Relation(0, 1, MARKUP)], id=MARKUP, language=MARKUP), IVO)
    page.locator("mark").first.focus()
    expect(page.locator(".text").first).to_have_text(MARKUP)
    expect(page.locator("td.relation-label")).to_have_text([MARKUP])
    assert page.title() == "polyspan" and not page.locator("img").count()


def test_notebook_cells_are_independent(page):
    for document in (ADA, IVO, Document("No annotations.")):
        page.evaluate(
            "html => document.body.append(document.createRange().createContextualFragment(html))",
            document._repr_html_(),
        )
    page.get_by_role("button", name="works_for").click()
    assert get_rows(page) == ["Ada works_for Acme 0.60", "Ivo born_in Lima 0.80"]


class ArticleParser(HTMLParser):
    """Collects the displayed text, and the offset at which each mark starts."""

    def __init__(self, html):
        super().__init__()
        self.text, self.mark_starts, self.open_tags = "", {}, []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.open_tags.append(tag)
        if tag == "mark":
            self.mark_starts[int(dict(attributes)["data-index"])] = len(self.text)

    def handle_endtag(self, tag):
        assert self.open_tags.pop() == tag

    def handle_data(self, data):
        if "div" in self.open_tags:
            self.text += data


@given(
    st.text("aA.<&' 😀א\r\n", min_size=14),
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 5))),
    st.integers(1, 13),
)
@example("a\r\nא\r\n" * 3, [(0, 2), (2, 3)], 2)
def test_overlapping_entities_preserve_the_text_and_their_starts(text, spans, page_break):
    entities = [Entity(start, start + length, "X") for start, length in spans]
    pages = [(0, page_break), (page_break, len(text))]
    parser = ArticleParser(render_article(Document(text, entities, page_spans=pages)))
    assert parser.text == re.sub("\r\n?", "\n", text) and not parser.open_tags
    assert parser.mark_starts == {
        index: start - text[: start + 1].count("\r\n") for index, (start, _) in enumerate(spans)
    }
