import csv
from dataclasses import replace

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

import polyspan
from polyspan import Document, Entity, Relation
from polyspan.text.segmentation import segment_document
from polyspan.text.words import replace_lone_surrogates


@st.composite
def draw_document(draw):
    """Draw a document whose entities may nest, repeat and split words, with relations."""
    text = "It: " + replace_lone_surrogates(draw(toy.edge_case_texts()))
    edges = st.lists(st.integers(0, len(text)), min_size=2, max_size=2, unique=True).map(sorted)
    entities = [
        Entity(*span, draw(st.sampled_from("AB"))) for span in draw(st.lists(edges, max_size=4))
    ]
    indices = st.integers(0, len(entities) - 1)
    relations = (
        st.builds(Relation, indices, indices, st.sampled_from("rs")) if entities else st.nothing()
    )
    return Document(text, entities, draw(st.lists(relations, max_size=3 * bool(entities))))


def get_content(document):
    return document.text, document.entities, sorted(map(repr, document.relations or ()))


@pytest.mark.parametrize(
    ("to", "name"),
    [(None, "a.jsonl.gz"), (None, "a.json.xz"), ("label-studio", "a.json"), ("brat", "a")],
)
@given(st.lists(draw_document(), min_size=1, max_size=3))
def test_documents_round_trip(tmp_path_factory, to, name, documents):
    path = tmp_path_factory.mktemp("out") / name
    assert not polyspan.convert(documents, path, to=to).left_out
    assert list(map(get_content, polyspan.read(path))) == list(map(get_content, documents))


@given(draw_document())
def test_conll_keeps_each_entity_or_counts_it(tmp_path_factory, document):
    def get_names(entities):
        return {(e.label, "".join(filter(str.isalnum, e.text))) for e in entities}

    path = tmp_path_factory.mktemp("out") / "a.conll"
    dropped_counts = polyspan.convert([document], path).left_out
    (actual,) = polyspan.read(path)
    assert get_names(actual.entities) <= get_names(document.entities)
    assert len(actual.entities) + dropped_counts["nested, repeated or blank entities"] == len(
        document.entities
    )
    assert dropped_counts["relations"] == len(document.relations)


def test_conll_keeps_raw_text_ids_and_given_words(tmp_path):
    source = tmp_path / "in.conll"
    source.write_text(
        "-DOCSTART-\tO\n\nU.N.\tB-ORG\n#\tO\n\n"
        "# newdoc id = b\n# text = 在北京\n在\tO\n北京\tB-LOC\n\n"
    )
    polyspan.convert(source, tmp_path / "out.conll")
    assert (tmp_path / "out.conll").read_text() == source.read_text()


def test_label_studio_keeps_ids_and_fields(tmp_path):
    document = replace(toy.make_corpus(1)[0], id="k", language="en", extra={"url": "u"})
    polyspan.convert([document], tmp_path / "a.json", to="label-studio")
    assert list(polyspan.read(tmp_path / "a.json")) == [document]


def test_an_id_cannot_escape_the_brat_directory_or_overwrite_a_file(tmp_path):
    ids = ["../../x", "a", "A", "a", "", "nul", None]
    polyspan.convert(
        [Document(f"t{n}", [], id=i) for n, i in enumerate(ids)], tmp_path / "b", to="brat"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["b"]
    assert sorted(d.text for d in polyspan.read(tmp_path / "b")) == [f"t{n}" for n in range(7)]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_tables_give_the_evidence_and_no_formula(tmp_path):
    text = "=SUM(A1) met Bo. It rained. Oslo is far."
    entities = [Entity(0, 8, "@X"), Entity(13, 15, "PER"), Entity(28, 32, "LOC")]
    document = Document(
        text,
        entities,
        [Relation(0, 1, "-met"), Relation(2, 1, "in")],
        id="+1",
        sentences=[(0, 16), (17, 27), (28, 40)],
    )
    polyspan.convert([document], tmp_path / "e.csv")
    polyspan.convert([document], tmp_path / "r.csv", to="relations-csv")
    first, _, last = read_rows(tmp_path / "e.csv")
    assert [first[name] for name in ("id", "text", "label")] == ["'+1", "'=SUM(A1)", "'@X"]
    assert (last["sentence"], last["start"]) == ("Oslo is far.", "28")
    assert [(row["label"], row["sentence"]) for row in read_rows(tmp_path / "r.csv")] == [
        ("'-met", "'=SUM(A1) met Bo."),
        ("in", "'=SUM(A1) met Bo. … Oslo is far."),
    ]


def test_evidence_from_a_run_on_sentence_is_bounded(tmp_path):
    document = Document("word " * 3000, [Entity(5000, 5004, "X")])
    assert len(list(segment_document(document))) == 1
    polyspan.convert([document], tmp_path / "e.csv")
    assert len(read_rows(tmp_path / "e.csv")[0]["sentence"]) == 1004


def test_tables_end_with_the_page_and_quote_the_given_evidence(tmp_path):
    text = "Ada slept. It rained. She was born in Oslo. " + "x " * 3000
    entities = [Entity(0, 3, "PER", extra={"page": 2}), Entity(38, 42, "LOC")]
    relations = [
        Relation(0, 1, "born_in", evidence=evidence)
        for evidence in (((22, 43),), ((0, 10), (22, 43)), ((22, len(text)),))
    ]
    document = Document(text, entities, relations)
    polyspan.convert([document], tmp_path / "e.csv")
    polyspan.convert([document], tmp_path / "r.csv", to="relations-csv")
    entity_rows, relation_rows = read_rows(tmp_path / "e.csv"), read_rows(tmp_path / "r.csv")
    assert [row["page"] for row in entity_rows + relation_rows] == ["2", "", "2", "2", "2"]
    assert list(entity_rows[0])[-2:] == list(relation_rows[0])[-2:] == ["extra", "page"]
    assert [row["sentence"] for row in relation_rows] == [
        "She was born in Oslo.",
        "Ada slept. … She was born in Oslo.",
        text[22:542],
    ]


@pytest.mark.parametrize("name", ["a.conll", "a.txt"])
def test_unannotated_text_reads_back_from_conll_as_unannotated(tmp_path, name):
    documents = [Document("# Ada met O in Oslo."), Document("在北京", id="b"), Document("Bo left")]
    assert not polyspan.convert(documents, tmp_path / name, to="conll").left_out
    assert [(d.text, d.entities, d.id) for d in polyspan.read(tmp_path / name)] == [
        (d.text, None, d.id) for d in documents
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_conll_rejects_a_mixture_of_annotated_and_unannotated_documents(tmp_path, order):
    documents = [Document("Ada left"), Document("It rained", [])][::order]
    with pytest.raises(polyspan.DataError, match=r"document 2: .*annotated, unlike"):
        polyspan.convert(documents, tmp_path / "a.conll")
    assert not list(tmp_path.iterdir())


def test_conll_with_nul_characters_can_be_read_back(tmp_path):
    polyspan.convert([Document("It: \0\0 Ada", [Entity(7, 10, "PER")])], tmp_path / "a.conll")
    assert [e.text for d in polyspan.read(tmp_path / "a.conll") for e in d.entities] == ["Ada"]


def test_conll_omits_soft_hyphens(tmp_path):
    polyspan.convert(
        [Document("In Ham\xad\xadburg.", [Entity(3, 12, "LOC")])], tmp_path / "a.conll"
    )
    assert (tmp_path / "a.conll").read_text() == (
        "-DOCSTART-\tO\n\n# text = In Hamburg.\nIn\tO\nHamburg\tB-LOC\n.\tO\n\n"
    )
