"""PubTator and BioC."""

import json

import pytest
import toy
from annotation_files import (
    format_lines,
    generate_corruptions,
    get_causes,
    get_mentions,
    read_content,
)

from polyspan import DataError
from polyspan.formats import xml_elements

TITLE, ABSTRACT = "Rash after β-blockers.", "Zolex is new. Zolex caused rash & fever."
TEXT = f"{TITLE}\n{ABSTRACT}"
ANNOTATIONS = [
    (0, "Rash", "Disease", "D1"),
    (23, "Zolex", "Chemical", "C1"),
    (37, "Zolex", "Chemical", "C1"),
    (50, "rash & fever", "Disease", "D1|D2"),
]
MENTIONS = [(name, label) for _, name, label, _ in ANNOTATIONS]
PUBTATOR_TEXT = f"7|t|{TITLE}\n7|a|{ABSTRACT}\n"
PUBTATOR = PUBTATOR_TEXT + "".join(
    f"7\t{start}\t{start + len(name)}\t{name}\t{label}\t{concept}\n"
    for start, name, label, concept in ANNOTATIONS
)
CONCEPT_RELATION = {"infons": {"relation": "CID", "Chemical": "C1", "Disease": "D1"}}


def build_bioc_document(relations=(), byte_shift=0):
    """Return a BioC document. `byte_shift` is added to the offsets in the abstract."""
    annotations = [
        {
            "id": f"T{index}",
            "infons": {"type": label, "identifier": concept},
            "text": name,
            "locations": [{"offset": start + byte_shift * (start > 0), "length": len(name)}],
        }
        for index, (start, name, label, concept) in enumerate(ANNOTATIONS)
    ]
    passages = [
        {"offset": 0, "text": TITLE, "annotations": annotations[:1]},
        {"offset": 23 + byte_shift, "text": ABSTRACT, "annotations": annotations[1:]},
    ]
    return {"id": "7", "passages": passages, "relations": list(relations)}


def format_xml(tag, value):
    """Return `value`, in the layout of BioC JSON, as the XML element `tag`."""
    attribute_names = {"location": ("offset", "length"), "node": ("refid", "role")}.get(tag, ())
    attribute_names += ("id",) * (tag == "annotation")
    attributes = children = ""
    for name, item in value.items():
        if name in attribute_names:
            attributes += f' {name}="{item}"'
        elif name == "infons":
            children += "".join(f'<infon key="{key}">{text}</infon>' for key, text in item.items())
        elif isinstance(item, list):
            children += "".join(format_xml(name.removesuffix("s"), child) for child in item)
        else:
            children += f"<{name}>{str(item).replace('&', '&amp;')}</{name}>"
    return f"<{tag}{attributes}>{children}</{tag}>\n"


def format_xml_collection(documents):
    prolog = '<?xml version="1.0"?>\n<!DOCTYPE collection SYSTEM "BioC.dtd">\n'
    return prolog + format_xml("collection", {"source": "s", "documents": documents})


BIOC_LAYOUTS = {
    "xml": format_xml_collection,
    "json": lambda documents: json.dumps({"source": "s", "documents": documents, "key": ""}),
    "sorted json": lambda documents: json.dumps(
        {"date": "", "documents": documents}, sort_keys=True, indent=1
    ),
    "pubtator3": lambda documents: json.dumps({"PubTator3": documents}),
    "lines": format_lines,
}


def get_relation_starts(document):
    return [(head.start, relation.label, tail.start) for head, relation, tail in document.triples()]


@pytest.mark.parametrize("separator", ["", "\n"])
def test_pubtator_links_concepts_within_a_sentence(tmp_path, separator):
    content = f"{PUBTATOR}7\tCID\tC1\tD1\n7\tCID\tC1\tD9\nnote\n{separator}8|t|Empty.\n8|a|\n"
    first, second = read_content(tmp_path, content, "a.txt")
    assert (first.id, first.text, get_mentions(first)) == ("7", TEXT, MENTIONS)
    assert get_relation_starts(first) == [(37, "CID", 50)]
    assert [kind for kind, _ in get_causes(first)] == ["other", "relation"]
    assert (second.text, second.entities, second.relations) == ("Empty.", (), ())


def test_pubtator_trailing_spaces_count_only_if_the_offsets_include_them(tmp_path):
    added = PUBTATOR.replace("\n", " \n")
    counted = PUBTATOR.replace("blockers.", "blockers ")
    documents = read_content(tmp_path, added + counted, "a.txt")
    assert list(map(get_mentions, documents)) == [MENTIONS] * 2


def test_file_without_annotations_of_a_kind_does_not_state_that_there_are_none(tmp_path):
    bare_document = {"id": "7", "passages": [{"offset": 0, "text": TITLE, "annotations": []}]}
    for content in (PUBTATOR_TEXT, format_xml_collection([bare_document]), bare_document):
        (document,) = read_content(tmp_path, content, "a")
        assert (document.entities, document.relations) == (None, None)
    (document,) = read_content(tmp_path, PUBTATOR, "a")
    assert (get_mentions(document), document.relations) == (MENTIONS, None)


@pytest.mark.parametrize("byte_shift", [0, 1])
@pytest.mark.parametrize("layout", BIOC_LAYOUTS)
def test_bioc_layouts(tmp_path, layout, byte_shift):
    content = BIOC_LAYOUTS[layout]([build_bioc_document([CONCEPT_RELATION], byte_shift)] * 2)
    first, second = read_content(tmp_path, content, "export")
    assert (first.id, get_mentions(first), first.unusable) == ("7", MENTIONS, ())
    assert first.text == TITLE + "\n" * (1 + byte_shift) + ABSTRACT
    assert toy.get_triples(first) == {("Zolex", "CID", "rash & fever")}
    assert first == second


@pytest.mark.parametrize(
    "relation",
    [
        {"infons": {"type": "CID", "entity1": "C1", "entity2": "D2"}},
        {"infons": {"type": "CID", "role1": "Chemical|MESH:C1", "role2": "Disease|MESH:D1"}},
        {"infons": {"type": "CID", "role1": {"identifier": "C1"}, "role2": {"identifier": "D1"}}},
        {"infons": {"type": "CID"}, "nodes": [{"refid": "T3", "role": "Arg2"}, {"refid": "T2"}]},
    ],
)
def test_bioc_relation_styles(tmp_path, relation):
    (document,) = read_content(tmp_path, build_bioc_document([relation]))
    assert get_relation_starts(document) == [(37, "CID", 50)]


def test_bioc_sentences_byte_offsets_and_unusable_annotations(tmp_path):
    def build_annotation(text, *fragments):
        locations = [{"offset": offset, "length": length} for offset, length in fragments]
        return {"infons": {"type": "X"}, "text": text, "locations": locations}

    passage = {
        "offset": 0,
        "sentences": [{"offset": 0, "text": "One."}, {"offset": 5, "text": "ßß red or pink eye"}],
        "annotations": [
            build_annotation("red", (10, 3)),
            build_annotation("red eye", (8, 3), (20, 3)),
            build_annotation("blue", (8, 4)),
            build_annotation("topic"),
        ],
        "relations": [{"nodes": [{"refid": "a"}] * 3}],
    }
    (document,) = read_content(tmp_path, format_xml_collection([{"passages": [passage]}]), "a.xml")
    assert [(entity.start, entity.text) for entity in document.entities] == [(8, "red")]
    assert sorted(get_causes(document)) == [
        ("entity", "discontinuous"),
        ("entity", "not matching the text"),
        ("other", "annotations with no location"),
        ("relation", "without two arguments"),
    ]


def test_corrupt_bioc_document_is_read_or_reported_and_others_are_kept(tmp_path):
    document = build_bioc_document([CONCEPT_RELATION, {"nodes": [{"refid": "T2"}] * 2}])
    records, errors = [document, *generate_corruptions(document)], []
    documents = read_content(tmp_path, format_lines(records), "a.jsonl", errors.append)
    assert len(documents) + len(errors) == len(records)
    assert errors and all("a.jsonl:" in str(error) for error in errors)


@pytest.mark.parametrize("layout", ["xml", "json"])
def test_truncated_collection_keeps_its_complete_documents(tmp_path, layout):
    content, errors = BIOC_LAYOUTS[layout]([build_bioc_document()] * 3)[:-100], []
    assert len(read_content(tmp_path, content, "export", errors.append)) == 2
    assert [f"not {layout.upper()}" in str(error) for error in errors] == [True]


@pytest.mark.parametrize(
    "declaration", ['[<!ENTITY e "text">]', '[<!ENTITY e SYSTEM "e.txt">]', 'SYSTEM "BioC.dtd"']
)
def test_xml_entities_are_not_expanded(tmp_path, declaration):
    (tmp_path / "e.txt").write_text("text")
    body = "<document><passage><offset>0</offset><text>&e;</text></passage></document>"
    content = f"<!DOCTYPE collection {declaration}><collection>{body}</collection>"
    with pytest.raises(DataError, match=r"a\.xml:1: the file uses the XML entity 'e'"):
        read_content(tmp_path, content, "a.xml")


def test_size_limit_applies_to_a_document_and_not_to_the_collection(tmp_path, monkeypatch):
    monkeypatch.setattr(xml_elements, "MAX_ELEMENT_BYTES", 100_000)
    document = {"passages": [{"offset": 0, "text": "a" * 30_000}]}
    assert len(read_content(tmp_path, format_xml_collection([document] * 10), "a.xml")) == 10
    document["passages"] *= 10
    with pytest.raises(DataError, match="more than 100,000 bytes"):
        read_content(tmp_path, format_xml_collection([document]), "a.xml")
