import json
import re

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

import polyspan
from polyspan import DataError, Document, Entity, Relation
from polyspan.formats.jsonl import format_json_line
from polyspan.formats.utf16 import convert_offsets_from_utf16, convert_offsets_to_utf16

FORMAT_1 = """\
{"id": 7, "language": "de", "text": "Jürgen, Köln", "words": [[0, 6], [6, 7], [8, 12]], \
"sentences": [[0, 12]], "entities": [{"start": 0, "end": 6, "label": "PER", "text": "Jürgen", \
"score": 0.5, "kb": "Q1"}, {"start": 8, "end": 12, "label": "LOC", "text": "Köln"}], \
"relations": [{"head": 0, "tail": 1, "label": "in", "by": "x"}], "covers": ["LOC", "PER"], "a": [1]}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_a_record_keeps_every_field_in_any_unicode_encoding(tmp_path, encoding, name):
    (tmp_path / name).write_bytes(f"\n{FORMAT_1}\n".replace("\n", "\r\n").encode(encoding))
    (document,) = polyspan.read(tmp_path / name)
    assert toy.get_triples(document) == {("Jürgen", "in", "Köln")}
    assert format_json_line(document) == FORMAT_1


def test_integers_may_be_written_as_floats():
    record = {"text": "a", "entities": [{"start": 0.0, "end": 1.0, "label": "X"}]}
    assert polyspan.from_record(record).entities[0].text == "a"


def test_absent_annotations_differ_from_empty_ones():
    assert polyspan.from_record({"text": "a"}).entities is None
    assert polyspan.from_record({"text": "a", "entities": []}).entities == ()


@given(toy.edge_case_texts().filter(bool), st.data())
def test_a_document_round_trips_through_its_record(text, data):
    starts = data.draw(st.lists(st.integers(0, len(text) - 1), min_size=1))
    document = Document(
        text, [Entity(start, len(text), "X") for start in starts], [Relation(0, 0, "r")]
    )
    (line,) = format_json_line(document).encode().decode().splitlines()
    assert polyspan.from_record(json.loads(line)) == document


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "a"', "not JSON"),
        (b'["a"]', "not a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"text": "K\xf6ln"}', "not UTF-8"),
        (b'{"Text": "a"}', "no 'text' .it has 'Text'"),
        (b'{"text": 3}', "3 as its 'text'"),
        (b'{"text": "a", "entities": ["X"]}', "as an object"),
        (b'{"text": "a", "entities": [{"start": 0, "end": true, "label": "X"}]}', "an integer"),
        (b'{"text": "a", "entities": [{"start": 0, "end": 2, "label": "X"}]}', "past the text"),
        (b'{"text": "a", "relations": [{"head": 0, "label": "r"}]}', "relation has no 'tail'"),
        (b'{"text": "a", "words": [[0]]}', r"\[start, end\]"),
        (b'{"text": "a", "polyspan_format": 2}', "Upgrade"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_record_is_reported_with_its_line(tmp_path, line, cause):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b'{"text": "fine"}\n' + line)
    with pytest.raises(DataError, match=f"{re.escape(str(path))}:2: .*{cause}"):
        list(polyspan.read(path))


def make_record(page_spans, evidence):
    return {
        "text": "😀 Ada met Bo.",
        "page_spans": page_spans,
        "entities": [
            {"start": 2, "end": 5, "label": "PER", "text": "Ada"},
            {"start": 10, "end": 12, "label": "PER", "text": "Bo"},
        ],
        "relations": [{"head": 0, "tail": 1, "label": "met", "evidence": evidence}],
    }


def test_evidence_and_page_spans_round_trip_in_both_offset_units():
    record = make_record([[0, 1], [1, 1], [2, 13]], [[2, 13]])
    document = polyspan.from_record(record)
    assert (document.page_spans, document.extra) == (((0, 1), (1, 1), (2, 13)), {})
    assert (document.relations[0].evidence, document.relations[0].extra) == (((2, 13),), {})
    assert json.loads(format_json_line(document)) == record
    utf16_record = convert_offsets_to_utf16(polyspan.to_record(document))
    assert utf16_record["page_spans"] == [[0, 2], [2, 2], [3, 14]]
    assert utf16_record["relations"][0]["evidence"] == [[3, 14]]
    assert convert_offsets_from_utf16(utf16_record) == record


@pytest.mark.parametrize(
    "value",
    [None, "p. 3", 3, [], [1, 2], [[1]], [[1, 99]], [[5, 2]], [[1.0, 2.5]], [[0, True]], {"a": 1}],
    ids=repr,
)
def test_extra_fields_named_evidence_or_page_spans_stay_intact(value):
    record = make_record(value, value)
    document = polyspan.from_record(record)
    assert (document.page_spans, document.extra) == (None, {"page_spans": value})
    (relation,) = document.relations
    assert (relation.evidence, relation.extra) == ((), {"evidence": value})
    assert json.loads(format_json_line(document)) == record
    for converted in convert_offsets_to_utf16(record), convert_offsets_from_utf16(record):
        assert converted["page_spans"] == converted["relations"][0]["evidence"] == value


def test_an_extra_field_is_renamed_when_the_record_needs_its_name():
    relation = Relation(0, 0, "r", extra={"evidence": "p. 3"}, evidence=((0, 1),))
    (fields,) = polyspan.to_record(Document("a", [Entity(0, 1, "X")], [relation]))["relations"]
    assert (fields["evidence"], fields["input_evidence"]) == ([[0, 1]], "p. 3")


def test_unusable_annotations_have_the_stored_keys():
    fields = {"kind": "entity", "cause": "c", "label": "X", "place": "a:1", "detail": "d"}
    record = {"text": "a", "unusable": [fields | {"span": [0, 1]}, {"kind": "other", "cause": "c"}]}
    assert json.loads(format_json_line(polyspan.from_record(record))) == record
