"""WebAnno TSV 3."""

import pytest
import toy
from annotation_files import get_causes, get_mentions, read_content

from polyspan import DataError

NAMED_ENTITY = "de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity"
POS = "de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS"


def format_file(layers, body):
    """Return a file with the header lines `layers`. Spaces in the rows of `body` become tabs."""
    lines = [line.strip() for line in body.strip().splitlines()]
    rows = [line if line[:1] in ("", "#") else line.replace(" ", "\t") + "\t" for line in lines]
    return "\n".join(["#FORMAT=WebAnno TSV 3.3", *layers, "", "", *rows, ""])


EXPORT = format_file(
    [
        f"#T_SP={POS}|PosValue",
        f"#T_SP={NAMED_ENTITY}|identifier|value",
        "#T_CH=webanno.custom.Coreference|referenceType|referenceRelation",
        f"#T_RL=webanno.custom.Link|note|label|BT_{NAMED_ENTITY}",
    ],
    r"""
    #Sentence.id=s1
    #Text=😀 Bo Li joined
    #Text=Oslo Bank.
    1-1 0-2 😀 _ _ _ _ _ _ _ _
    1-2 3-5 Bo NNP Q1[1] PER[1] *[1] *->1-1 _ _ _
    1-3 6-8 Li NNP Q1[1] PER[1] *[1] *->1-1 _ _ _
    1-4 9-15 joined VBD _ _ _ _ _ _ _
    1-5 16-20 Oslo NNP *[2]|*[3] ORG[2]|LOC[3] _ _ *|* works\_for|in\|near 1-2[1_2]|1-5[2_3]
    1-6 21-25 Bank NNP *[2] ORG[2] _ _ _ _ _
    1-7 25-26 . _ _ _ _ _ _ _ _

    #Text=Romes\ta\\b
    2-1 28-33 Romes _ _ _ _ _ _ _ _
    2-1.1 28-32 Rome _ * LOC _ _ * visited 1-2[1_0]
    2-2 34-37 a\b _ * * _ _ _ _ _
    """,
)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_spans_relations_escapes_and_utf16_offsets(tmp_path, line_end):
    (document,) = read_content(tmp_path, EXPORT.replace("\n", line_end), "a.tsv")
    assert document.text == "😀 Bo Li joined\nOslo Bank.\n\nRomes\ta\\b"
    assert get_mentions(document) == [
        ("Bo Li", "PER"),
        ("Oslo Bank", "ORG"),
        ("Oslo", "LOC"),
        ("Rome", "LOC"),
    ]
    assert toy.get_triples(document) == {
        ("Bo Li", "works_for", "Oslo Bank"),
        ("Oslo Bank", "in|near", "Oslo"),
        ("Bo Li", "visited", "Rome"),
    }
    assert document.entities[0].extra == {"identifier": "Q1"}
    assert (document.id, len(document.words), document.sentences) == ("a", 9, ((0, 25), (27, 36)))
    assert get_causes(document) == [
        *[("other", "linguistic, chain or slot layers")] * 2,
        ("other", "spans with no label"),
    ]


@pytest.mark.parametrize(
    ("layers", "cells", "expected"),
    [
        ([], "", None),
        ([f"#T_SP={POS}|PosValue"], " NNP", None),
        ([f"#T_SP={NAMED_ENTITY}|value"], " _", []),
        (["#T_SP=webanno.custom.Person|"], " *", [("Bo", "Person")]),
        (["#T_SP=custom.Person|comment|negated"], " * false", [("Bo", "Person")]),
        (["#T_SP=custom.Span|comment|entityType"], r" ok a\[1\]", [("Bo", "a[1]")]),
        (["#T_SP=custom.Span|ROLE_custom.Span:a_b|custom.Span|kind"], " x 1-1 A", [("Bo", "A")]),
    ],
)
def test_header_decides_what_is_annotated(tmp_path, layers, cells, expected):
    (document,) = read_content(tmp_path, format_file(layers, f"#Text=Bo\n1-1 0-2 Bo{cells}"), "a")
    mentions = None if document.entities is None else get_mentions(document)
    assert (mentions, document.relations) == (expected, None)


def test_concatenated_files_and_offsets_in_code_points(tmp_path):
    content = format_file(
        [f"#T_SP={NAMED_ENTITY}|value"], "#Text=😀 Bo\n1-1 0-1 😀 _\n1-2 2-4 Bo PER"
    )
    documents = read_content(tmp_path, content * 2, "a.tsv")
    assert list(map(get_mentions, documents)) == [[("Bo", "PER")]] * 2


def test_sentences_merged_from_several_documents_reuse_ids(tmp_path):
    body = "".join(
        f"#Text=Bo left \n1-1 {start}-{start + 2} Bo PER[1]\n1-2 {start + 3}-{start + 7} left _\n\n"
        for start in (0, 90_000, 0)
    )
    content = format_file([f"#T_SP={NAMED_ENTITY}|value"], body).replace("left\n", "left \n")
    first, second = read_content(tmp_path, content, "a.tsv")
    assert (first.text, get_mentions(first)) == ("Bo left\n\nBo left", [("Bo", "PER")] * 2)
    assert (second.text, get_mentions(second)) == ("Bo left", [("Bo", "PER")])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\tjoined\tVBD", "\tjoined", "a.tsv:14: expected 8 annotation columns"),
        ("\tjoined\t", "\tleft\t", "a.tsv:14: the token 'left' is not in"),
        ("1-2[1_0]", "x", "a.tsv:21: expected a relation's source"),
        (EXPORT[: EXPORT.index("#Text")], "", "a.tsv:1: expected the header"),
    ],
)
def test_malformed_file_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(DataError, match=message):
        read_content(tmp_path, EXPORT.replace(old, new), "a.tsv")
