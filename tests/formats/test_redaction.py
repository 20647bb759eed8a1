import io
import json
import re
import unicodedata

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

import polyspan
from polyspan import Document, Entity, Unusable
from polyspan.formats.redaction import redact_text


def decompose(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("name", "label", "text", "expected"),
    [
        ("Ann", "PER", "ANN, ann, Ann's Annual Joann", "[PER], [PER], [PER]'s Annual Joann"),
        ("Müller", "PER", decompose("MÜLLER") + " Muller Müllers", "[PER] [PER] [PER]"),
        (decompose("Straße"), "LOC", "STRASSE, Ｓｔｒａßｅ", "[LOC], [LOC]"),
        ("Işık", "PER", "IŞIK", "[PER]"),
        ("New York", "LOC", "New\r\n  York, New\xa0York; York", "[LOC], [LOC]; York"),
        ("Hamburg", "LOC", "Ham-\nburg Ham\xadburg Ham\u200bburg", "[LOC] [LOC] [LOC]"),
        ("Ham-\nburg", "LOC", "Hamburg", "[LOC]"),
        ("Coca-Cola", "ORG", "Coca-\nCola, Coca Cola", "[ORG], [ORG]"),
        ("Ann", "PER", "Ann\xadual", "Ann\xadual"),
        ("Dr. Marie S. Curie", "PER", "Curie¹, Marie, Dr. S.", "[PER]¹, [PER], Dr. S."),
        ("Marie Curie", "PERSON", "marie.curie2@x.org", "[PERSON]2@x.org"),
        ("Vincent van Gogh", "PER", "Gogh's van", "[PER]'s van"),
        ("Will O'Brien", "PER", "Will will see O’Brien", "[PER] will see [PER]"),
        ("John Doe", "PER", "John Does does", "[PER] does"),
        ("US", "LOC", "The US told us", "The [LOC] told us"),
        ("will", "PER", "hi will", "hi [PER]"),
        ("C++", "MISC", "C and c++", "C and [MISC]"),
        ("1990", "DATE", "1990, 19900", "[DATE], 19900"),
        ("北京", "LOC", "他在北京大学，北\n京", "他在[LOC]大学，[LOC]"),
        ("山田太郎", "PER", "山田さんと太郎", "[PER]さんと[PER]"),
        ("Sony", "ORG", "私はSonyが", "私は[ORG]が"),
        ("김철수", "PER", decompose("김철수") + "는 철수가", "[PER]는 [PER]가"),
        ("สมชาย", "PER", "นายสมชายไป", "นาย[PER]ไป"),
        ("राम", "PER", "राम रामायण", "[PER] रामायण"),
        ("محمد", "PER", "قال مُحَمَّد ولمحمد", "قال [PER] [PER]"),
        ("القاهرة", "LOC", "للقاهرة", "[LOC]"),
        ("ירושלים", "LOC", "בירושלים", "[LOC]"),
    ],
)
def test_other_occurrences_of_a_name_are_replaced(name, label, text, expected):
    actual = redact_text(f"{name} | {text}", [Entity(0, len(name), label)])
    assert actual == f"[{label}] | {expected}"


def test_overlapping_entities_are_replaced_together_by_the_longest():
    entities = [Entity(0, 8, "LOC"), Entity(4, 20, "ORG"), Entity(20, 21, "X")]
    assert redact_text("New York Times Group! New York.", entities) == "[ORG][X] [LOC]."


def test_an_entity_keeps_its_label_where_its_name_has_another():
    entities = [Entity(0, 6, "PER"), Entity(10, 16, "LOC")]
    assert redact_text("Jordan in Jordan", entities) == "[PER] in [LOC]"


@given(st.lists(st.sampled_from(["x", "y", "xy"]), min_size=1, max_size=20), st.data())
def test_redaction_matches_a_brute_force_search(words, data):
    bounds = st.lists(st.integers(0, len(words)), min_size=2, max_size=2, unique=True).map(sorted)
    ranges = data.draw(st.lists(bounds, max_size=4))
    offsets = [sum(len(word) + 1 for word in words[:index]) for index in range(len(words) + 1)]
    entities = [Entity(offsets[start], offsets[end] - 1, "L") for start, end in ranges]
    redacted_indices = {
        index
        for start, end in ranges
        for first in range(len(words))
        if words[first : first + end - start] == words[start:end]
        for index in range(first, first + end - start)
    }
    expected = " ".join("[L]" if i in redacted_indices else w for i, w in enumerate(words))
    actual = redact_text(" ".join(words), entities)
    assert re.split(r"(?: ?\[L\])+", actual) == re.split(r"(?: ?\[L\])+", expected)


@given(toy.edge_case_texts().filter(bool), st.data())
def test_any_text_can_be_redacted(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    assert redact_text(text, [Entity(start, len(text), "X")]).endswith("[X]")


DOCUMENTS = [
    Document("Ada left.\n", [Entity(0, 3, "PER")], id="cv/Ada.txt", extra={"author": "Ada"}),
    Document("=Bo", [Entity(1, 3, "PER", extra={"kb": "Bo"})], id=7, language="Bo"),
    Document("Call 555-0199", [Entity(5, 13, "PHONE")], id="5550199"),
]
RECORDS = [{"text": "[PER] left.\n"}, {"id": 7, "text": "=[PER]"}, {"text": "Call [PHONE]"}]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.txt", "[PER] left.\n=[PER]\nCall [PHONE]\n"),
        ("a.jsonl", "".join(f"{json.dumps(record)}\n" for record in RECORDS)),
        ("a.json", "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]\n"),
        ("a.csv", '\ufeffid,text\r\n"","[PER] left.\n"\r\n7,"\'=[PER]"\r\n"","Call [PHONE]"\r\n'),
    ],
    ids=lambda value: value[:7],
)
def test_the_output_holds_only_redacted_text_and_opaque_ids(tmp_path, name, expected):
    polyspan.convert(DOCUMENTS, tmp_path / name, to="redacted")
    assert (tmp_path / name).read_bytes().decode() == expected


def test_a_stream_gets_plain_text():
    polyspan.convert(DOCUMENTS[:1], stream := io.StringIO(), to="redacted")
    assert stream.getvalue() == "[PER] left.\n"


@pytest.mark.parametrize(
    ("document", "name", "message"),
    [
        (Document("Ada"), "a.txt", "no entity annotations"),
        (Document("A", [], unusable=[Unusable("entity", "discontinuous")]), "a", "discontinuous"),
        (Document("<b>", []), "a.html", "cannot be written as .html"),
    ],
)
def test_unsafe_redaction_is_refused(tmp_path, document, name, message):
    with pytest.raises(polyspan.PolyspanError, match=message):
        polyspan.convert([document], tmp_path / name, to="redacted")
    assert not list(tmp_path.iterdir())
