"""Entities and relation arguments that are given by their text."""

import json
import random
import re
from functools import partial

import pytest
from annotation_files import (
    format_lines,
    generate_corruptions,
    get_causes,
    get_mentions,
    read_content,
)

from polyspan import DataError

TEXT = "Acme grew. Bo Li joined Acme in May. Bo Li left."
ENTITIES = [{"text": "Bo Li", "label": "PER"}, {"text": "Acme", "label": "ORG"}]


def get_spans(document):
    return [(entity.start, entity.end, entity.label) for entity in document.entities]


@pytest.mark.parametrize(
    "entities",
    [
        ENTITIES,
        ENTITIES * 2,
        [{"name": "Bo Li", "type": "PER"}, {"entity": " Acme", "category": "ORG", "start": None}],
        [["Bo Li", "PER"], ["Acme", "ORG"]],
        {"PER": ["Bo Li"], "ORG": "Acme", "LOC": []},
        {"Bo Li": "PER", "Acme": "ORG"},
    ],
)
def test_every_occurrence_is_an_entity(tmp_path, entities):
    (document,) = read_content(tmp_path, {"id": 3, "text": TEXT, "entities": entities, "url": "u"})
    assert get_spans(document) == [(0, 4, "ORG"), (11, 16, "PER"), (24, 28, "ORG"), (37, 42, "PER")]
    assert (document.id, document.relations, document.extra) == (3, None, {"url": "u"})


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("Ann, Annual, Ann's, ann", "Ann", ["Ann", "Ann"]),
        ("Bo\nLi and BoLi", "Bo Li", ["Bo\nLi"]),
        ("in Ko\u0308ln", "Köln", ["Ko\u0308ln"]),
        ("O’Neil (C++)", "O'Neil", ["O’Neil"]),
        ("😀 C++ and C", "C++", ["C++"]),
        ("他在北京大学工作。", "北京大学", ["北京大学"]),
        ("東京都に住む", "京", ["京"]),
        ("서울까지만 갔다", "서울", ["서울"]),
        ("रामायण और राम", "राम", ["राम"]),
    ],
)
def test_names_match_whole_words(tmp_path, text, name, expected):
    (document,) = read_content(tmp_path, {"text": text, "entities": [[name, "X"]]})
    assert [entity.text for entity in document.entities] == expected


def test_occurrences_match_a_regular_expression_oracle(tmp_path):
    generator, words = random.Random(0), ["a", "ab", "b", "ba", "Ab"]
    texts = [" ".join(generator.choices(words, k=12)) for _ in range(200)]
    names = [" ".join(generator.choices(words, k=generator.randint(1, 2))) for _ in texts]
    records = [{"text": t, "entities": [[n, "X"]]} for t, n in zip(texts, names, strict=True)]
    for document, name in zip(read_content(tmp_path, records), names, strict=True):
        starts = [match.start() for match in re.finditer(rf"\b(?={name}\b)", document.text)]
        assert get_spans(document) == [(start, start + len(name), "X") for start in starts]
        assert len(document.unusable) == (not starts)


def test_name_inside_a_longer_name_counts_only_if_it_occurs_nowhere_else(tmp_path):
    entities = [["Bo Li", "PER"], ["Li", "PER"], ["Oslo Bank", "ORG"], ["Oslo", "LOC"]]
    record = {"text": "Bo Li runs Oslo Bank, says Li.", "entities": entities}
    assert get_spans(*read_content(tmp_path, record)) == [
        (0, 5, "PER"),
        (11, 20, "ORG"),
        (11, 15, "LOC"),
        (27, 29, "PER"),
    ]


def test_name_with_two_labels_is_read_in_order_or_reported(tmp_path):
    entities = [["Jordan", "PER"], ["Jordan", "LOC"]]
    texts = ["Jordan visited Jordan.", "Jordan visited Jordan. Jordan left."]
    ordered, ambiguous = read_content(tmp_path, [{"text": t, "entities": entities} for t in texts])
    assert get_spans(ordered) == [(0, 6, "PER"), (15, 21, "LOC")]
    assert (ambiguous.entities, get_causes(ambiguous)) == (
        (),
        [("entity", "named with several labels")] * 3,
    )


def test_name_that_is_not_in_the_text_is_reported_with_its_relation(tmp_path):
    entities = [["Bo Li", "PER"], ["Ac", "ORG"]]
    record = {"text": TEXT, "entities": entities, "relations": [["Bo Li", "works_for", "Ac"]]}
    (document,) = read_content(tmp_path, record)
    assert (get_mentions(document), document.relations) == ([("Bo Li", "PER")] * 2, ())
    assert get_causes(document) == [
        ("entity", "named but not in the text"),
        ("relation", "with an unusable or missing argument"),
    ]


@pytest.mark.parametrize(
    ("entities", "relation"),
    [
        (ENTITIES, {"head": "Bo Li", "tail": "Acme", "label": "works_for"}),
        (ENTITIES, {"subject": ENTITIES[0], "object": ENTITIES[1], "relation": "works_for"}),
        (ENTITIES, {"head": 0, "tail": 1, "label": "works_for"}),
        (ENTITIES, ["Bo Li", "works_for", "Acme"]),
        (
            [ENTITIES[0] | {"id": 1}, ENTITIES[1] | {"id": 2}],
            {"head": 0, "tail": 1, "label": "works_for"},
        ),
        (
            [ENTITIES[0] | {"id": 1}, ENTITIES[1] | {"id": 2}],
            {"source": 1, "target": 2, "type": "works_for"},
        ),
        (
            [{"start": 11, "end": 16, "label": "PER"}, {"start": 24, "end": 28, "label": "ORG"}],
            {"head": "Bo Li", "tail": "Acme", "label": "works_for"},
        ),
    ],
)
def test_relation_links_the_mentions_that_share_a_sentence(tmp_path, entities, relation):
    (document,) = read_content(
        tmp_path, {"text": TEXT, "entities": entities, "relations": [relation]}
    )
    triples = [(head.start, r.label, tail.start) for head, r, tail in document.triples()]
    assert triples == [(11, "works_for", 24)]


@pytest.mark.parametrize("offsets", [{"end": 4}, {"begin": 0}, {"start_char": 0, "end_char": 4}])
def test_entity_with_unknown_offsets_is_not_searched_for(tmp_path, offsets):
    with pytest.raises(DataError, match="no 'start'"):
        read_content(tmp_path, {"text": TEXT, "entities": [ENTITIES[1] | offsets]})


def test_corrupt_record_is_read_or_reported_and_others_are_kept(tmp_path):
    relations = [{"head": "Bo Li", "tail": 1, "label": "r"}, ["Bo Li", "r", "Acme"]]
    record = {"text": TEXT, "entities": [*ENTITIES, ["May", "DATE"]], "relations": relations}
    records, errors = [record, *generate_corruptions(record)], []
    documents = read_content(tmp_path, format_lines(records), "a.jsonl", errors.append)
    assert len(documents) + len(errors) == len(records)
    assert errors and all("a.jsonl:" in str(error) for error in errors)


@pytest.mark.parametrize("format_records", [format_lines, partial(json.dumps, indent=1)])
def test_markdown_code_fence_is_ignored(tmp_path, format_records):
    content = format_records([{"text": TEXT, "entities": ENTITIES}] * 2)
    documents = read_content(tmp_path, f"```json\n{content}\n```\n")
    assert [len(document.entities) for document in documents] == [4, 4]


def test_relation_field_named_source_is_not_an_argument(tmp_path):
    entities = [{"start": 11, "end": 16, "label": "PER"}, {"start": 0, "end": 4, "label": "ORG"}]
    relation = {"head": 0, "tail": 1, "label": "works_for", "source": "Wikipedia"}
    record = {"text": TEXT, "entities": entities, "relations": [relation]}
    assert read_content(tmp_path, record) == read_content(tmp_path, record, format="jsonl")
