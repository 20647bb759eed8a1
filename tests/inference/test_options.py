import pickle
import re
import unicodedata

import numpy as np
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

from polyspan import DataError, Document, Entity, OptionError
from polyspan.inference.gazetteer import Gazetteer

TEXT = "Ada works for Acme, far from Rome. Bo Li was born and lives in Oslo."


def get_names(document):
    return [(entity.text, entity.label) for entity in document.entities]


def find_names(labels_by_name, text):
    return get_names(Document(text, Gazetteer(labels_by_name).find_entities(text)))


def test_labels_select_entities_and_keep_relation_indices_valid(extractor):
    document = extractor(TEXT, labels=["PER", "LOC"])
    assert [entity.text for entity in document.entities] == ["Ada", "Rome", "Bo Li", "Oslo"]
    assert toy.get_triples(document) == {
        ("Bo Li", "born_in", "Oslo"),
        ("Bo Li", "lives_in", "Oslo"),
    }


def test_relation_labels_select_relations(extractor):
    document = extractor(TEXT, relation_labels="works_for")
    assert toy.get_triples(document) == {("Ada", "works_for", "Acme")}
    assert document.entities == extractor(TEXT).entities
    assert extractor(TEXT, relation_labels=[]).relations == ()


def test_threshold_is_the_lowest_returned_score(extractor):
    default = extractor(TEXT)
    threshold = sorted(entity.score for entity in default.entities)[1]
    document = extractor(TEXT, threshold=threshold)
    assert list(document.entities) == [e for e in default.entities if e.score >= threshold]
    assert len(document.entities) < len(default.entities)
    assert toy.get_triples(document) == {
        (head.text, relation.label, tail.text)
        for head, relation, tail in default.triples()
        if min(head.score, relation.score, tail.score) >= threshold
    }


def test_a_low_threshold_returns_more_relations(extractor, monkeypatch):
    def classify(states, group):
        logits = np.zeros((len(group.pair_indices), len(extractor.schema.pair_classes)))
        logits[:, 0] = 4  # "no relation"
        return logits

    monkeypatch.setattr(extractor.engine, "classify", classify)
    assert extractor("Ada never saw Oslo.").relations == ()
    (relation,) = extractor("Ada never saw Oslo.", threshold=0.01).relations
    assert 0.01 <= relation.score < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["per"]}, "'per' in labels.*LOC, ORG, PER"),
        ({"relation_labels": ["born"]}, "'born' in relation_labels.*born_in, lives_in, works_for"),
        ({"threshold": 80}, "threshold=80"),
        ({"threshold": float("nan")}, "threshold=nan"),
        ({"gazetteer": ["Oslo"]}, "mapping from name to label"),
        ({"gazetteer": {"Oslo": ""}}, "non-empty"),
        ({"gazetteer": {"Oslo": "LOC"}, "given_entities": True}, "entities are given"),
    ],
)
def test_invalid_options_are_refused_before_any_text_is_read(extractor, options, message):
    with pytest.raises(OptionError, match=message):
        extractor.pipe([], **options)


def test_a_configured_extractor_pickles_and_leaves_the_original_unchanged(extractor):
    configured = extractor.configure(labels=["DAY"], gazetteer={"quiet day": "DAY"})
    restored = pickle.loads(pickle.dumps(configured))
    assert get_names(restored("It was a quiet day. Ada never saw Rome.")) == [("quiet day", "DAY")]
    assert restored.identity == configured.identity != extractor.identity
    assert len(extractor(TEXT).entities) == 5


def test_every_relation_has_its_sentence_as_evidence(extractor):
    predicted = extractor(TEXT)
    for document in (predicted, extractor(predicted, given_entities=True)):
        evidence = [TEXT[slice(*span)] for r in document.relations for span in r.evidence]
        assert evidence == [TEXT[:34], TEXT[35:], TEXT[35:]]


def test_entities_get_their_page(extractor):
    document = extractor(Document(TEXT, page_spans=[(0, 34), (35, 35), (35, len(TEXT))]))
    assert [entity.extra["page"] for entity in document.entities] == [1, 1, 1, 3, 3]


def test_gazetteer_names_join_the_entities_and_take_part_in_relations(extractor):
    text = "Ada was born in the day."
    assert "the day" not in dict(get_names(extractor(text)))
    document = extractor(text, gazetteer={"the day": "LOC"})
    assert document.entities[-1] == Entity(16, 23, "LOC", "the day", 1.0)
    assert toy.get_triples(document) == {("Ada", "born_in", "the day")}


def test_a_gazetteer_relabels_a_name_but_does_not_split_a_longer_one(extractor):
    document = extractor("Ada was born in New York.", gazetteer={"Ada": "STAFF", "York": "CITY"})
    assert get_names(document) == [("Ada", "STAFF"), ("New York", "LOC")]
    assert toy.get_triples(document) == {("Ada", "born_in", "New York")}


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("Ann", "Annual Ann, JoAnn and ann. ANN's", ["Ann", "ANN"]),
        ("aspirin", "Aspirin or aspirin", ["Aspirin", "aspirin"]),
        ("New York", "a  New\r\n York b New\tYork New\n\nYork", ["New\r\n York"]),
        ("Washington", "in Wash-\nington", ["Wash-\nington"]),
        ("O'Neil", "😀 O’Neil", ["O’Neil"]),
        ("René", unicodedata.normalize("NFD", "René"), [unicodedata.normalize("NFD", "René")]),
        ("Rene", unicodedata.normalize("NFD", "René"), []),
        ("北京", "他在北京工作", ["北京"]),
        ("서울", "서울에서", ["서울"]),
    ],
)
def test_names_match_as_whole_words(name, text, expected):
    assert [match for match, _ in find_names({name: "X"}, text)] == expected


@given(
    st.lists(st.lists(st.sampled_from(["ab", "abc", "b"]), min_size=1, max_size=3), min_size=1),
    st.lists(st.sampled_from(["ab", "abc", "b", " ", " ", "  ", ", "]), max_size=30).map("".join),
)
def test_matches_equal_those_of_a_regular_expression(names, text):
    pattern = "|".join(" +".join(words) for words in sorted(names, key=len, reverse=True))
    expected = [(match, "X") for match in re.findall(rf"\b(?:{pattern})\b", text)]
    assert find_names({" ".join(words): "X" for words in names}, text) == expected


@pytest.mark.parametrize(
    "content",
    [
        'name,label\n"Acme, Inc.",ORG\nOslo,LOC\n',
        "\ufeffLabel;Notes;Name\r\nORG;;Acme, Inc.\r\n\r\nLOC;x;Oslo\r\n",
        "Acme, Inc.\tORG\nOslo\tLOC",
        '"Acme, Inc.", ORG\nOslo , LOC,\n',
    ],
)
def test_gazetteer_files_as_people_save_them(tmp_path, content):
    (tmp_path / "names.csv").write_bytes(content.encode())
    expected = Gazetteer({"Acme, Inc.": "ORG", "Oslo": "LOC"})
    assert Gazetteer.from_file(tmp_path / "names.csv").digest == expected.digest


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Oslo,LOC\nLima\n", "names.csv:2: expected a name and a label"),
        ("Oslo,LOC\nAcme, Inc.,ORG\n", "names.csv:2: .*quote a name"),
        ("Oslo,LOC\nOslo,ORG\n", "names.csv:2: 'Oslo' has the labels"),
        ("name,label\n", "no names"),
    ],
)
def test_bad_gazetteer_rows_are_located(tmp_path, content, message):
    (tmp_path / "names.csv").write_text(content)
    with pytest.raises(DataError, match=message):
        Gazetteer.from_file(tmp_path / "names.csv")
