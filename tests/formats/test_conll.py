"""The CoNLL and CoNLL-U reader."""

import json
from itertools import cycle
from pathlib import Path

import pytest
from annotation_files import get_mentions
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

import polyspan
from polyspan import DataError
from polyspan.formats.readers import conll
from polyspan.formats.readers.conll import decode_tags

LAYOUTS = {
    "IOB2": "Jürgen\tB-PER\nRoth\tI-PER\nbesucht\tO\nKöln\tB-LOC\n",
    "IOB1": "Jürgen I-PER\nRoth I-PER\nbesucht O\nKöln I-LOC",
    "BIOES": "Jürgen B-PER\nRoth E-PER\nbesucht O\nKöln S-LOC\n\n\n",
    "BILOU": "Jürgen   B-PER \nRoth     L-PER\nbesucht  O\nKöln     U-LOC\n",
    "chunks": "-DOCSTART- -X- -X- O\n\nJürgen NE I-NC I-PER\nRoth NE I-NC I-PER\n"
    "besucht V I-VC O\nKöln NE I-NC I-LOC\n",
    "numbered": "# sent_id = 1\n1\tJürgen\tB-PER\t-\tx\n2\tRoth\tI-PER\t-\tx\n3\tbesucht\tO\n"
    "4\tKöln\tB-LOC\t-\tx\n",
    "two tags": "#\tsource\t[2010]\n1\tJürgen\tB-PER\tO\n2\tRoth\tI-PER\tO\n3\tbesucht\tO\tO\n"
    "4\tKöln\tB-LOC\tO\n",
}


def read_encoded(tmp_path, content, encoding="utf-8", name="a.txt"):
    (tmp_path / name).write_bytes(content.encode(encoding))
    return list(polyspan.read(tmp_path / name))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_layout_is_inferred(tmp_path, layout, encoding, newline):
    (document,) = read_encoded(tmp_path, LAYOUTS[layout].replace("\n", newline), encoding)
    assert document.text == "Jürgen Roth besucht Köln"
    assert get_mentions(document) == [("Jürgen Roth", "PER"), ("Köln", "LOC")]


def test_second_tag_column_gives_nested_entities(tmp_path):
    (document,) = read_encoded(tmp_path, "1\tFC\tB-ORG\tO\n2\tKöln\tI-ORG\tB-LOC\n3\tsiegt\tO\tO\n")
    assert get_mentions(document) == [("FC Köln", "ORG"), ("Köln", "LOC")]


def test_b_o_is_outside(tmp_path):
    assert get_mentions(read_encoded(tmp_path, "a B-O\nb I-O\nc O\n")[0]) == []


def test_latin1_needs_the_encoding_option(tmp_path):
    text = "Der Bürgermeister von Köln möchte früher über die Größe der Brücken sprechen ."
    with pytest.raises(DataError, match=r"a\.txt:2: this is not UTF-8"):
        read_encoded(tmp_path, "".join(f"{word} O\n" for word in text.split()), "latin-1")
    read_options = polyspan.ReadOptions(encoding="latin-1")
    (document,) = polyspan.read(tmp_path / "a.txt", reading=read_options)
    assert document.text == text


def test_docstart_lines_delimit_documents(tmp_path):
    assert [d.text for d in read_encoded(tmp_path, "a O\n\nb O\n")] == ["a", "b"]
    first, second = read_encoded(tmp_path, "-DOCSTART- O\na O\n\nb B-X\n-DOCSTART- O\n\nc O\n")
    assert (first.text, first.sentences, get_mentions(first)) == (
        "a\nb",
        ((0, 1), (2, 3)),
        [("b", "X")],
    )
    assert second.text == "c"


def test_text_comment_is_used_if_the_tokens_match_it(tmp_path):
    rows = "1\t在\tO\n2\t北京\tB-LOC\n"
    (document,) = read_encoded(
        tmp_path, f"# newdoc id = d\n# text = 在北京\n{rows}\n# text = other\n{rows}"
    )
    assert (document.id, document.text) == ("d", "在北京\n在北京")


def test_hash_with_a_tag_is_a_token(tmp_path):
    (document,) = read_encoded(tmp_path, "# a comment\n# O\n#oslo B-LOC\n")
    assert (document.text, get_mentions(document)) == ("# #oslo", [("#oslo", "LOC")])


@pytest.mark.parametrize("row", ["Oslo", "Oslo LOC", "Oslo 0", "B-LOC"])
def test_malformed_row_is_reported_with_its_line(tmp_path, row):
    with pytest.raises(DataError, match=r"a\.txt:3: expected a token and its tag"):
        read_encoded(tmp_path, f"a O\nb O\n{row}\nc O\n")


@pytest.mark.parametrize(
    "text", ["Jürgen besucht Köln.\r\nO ja.\r\n", "The B-52 flew.\nHe left.", ""]
)
def test_prose_is_read_as_plain_text(tmp_path, text):
    (document,) = read_encoded(tmp_path, text)
    assert (document.text, document.entities) == (text, None)


@given(st.lists(st.sampled_from(["O", *(f"{part}-{x}" for part in "BIES" for x in "XY")])))
def test_tags_decode_as_in_seqeval(tags):
    assert decode_tags(tags) == [
        (start, end + 1, label) for label, start, end in get_entities(tags)
    ]


def format_conllu(*rows, header=""):
    """Return a sentence from (ID, FORM, MISC) rows."""
    return header + "".join(f"{i}\t{form}" + "\t_" * 7 + f"\t{misc}\n" for i, form, misc in rows)


@pytest.mark.parametrize(
    "content",
    [
        "Ada B-PER\nDe Wit I-PER\nsaw O\nLa Paz B-LOC\nagain O\n",
        "Ada NNP B-PER\nDe Wit NNP I-PER\nsaw VBD O\nLa Paz NNP B-LOC\nagain RB O\n",
        "Ada _ O B-PER\nDe Wit _ O I-PER\nsaw _ O O\nLa Paz _ O B-LOC\nagain _ O O\n",
        "Ada B-PER x\nDe Wit I-PER x\nsaw O x\nLa Paz B-LOC x\nagain O x\n",
        "1 Ada B-PER\n2 De Wit I-PER\n3 saw O\n4 La Paz B-LOC\n5 again O\n",
        "Ada\tB-PER\nDe Wit\tI-PER\nsaw\tO\nLa Paz\tB-LOC\nagain\tO\n",
        "Ada I-NE B-PER\nDe I-NE I-PER\nWit I-NE I-PER\nsaw I-V O\nLa I-NE B-LOC\nPaz I-NE I-LOC\n"
        "again I-ADV O\n",
    ],
)
def test_token_with_space_and_columns_before_the_tag(tmp_path, content):
    (document,) = read_encoded(tmp_path, content)
    assert document.text == "Ada De Wit saw La Paz again"
    assert get_mentions(document) == [("Ada De Wit", "PER"), ("La Paz", "LOC")]


@pytest.mark.parametrize("columns", ["", " -X- _"])
def test_label_with_space(tmp_path, columns):
    rows = [("Bo", "B-Ship Owner"), ("Li", "I-Ship Owner"), ("of", "O"), ("La Paz", "B-Ship Port")]
    (document,) = read_encoded(
        tmp_path, "".join(f"{token}{columns} {tag}\n" for token, tag in rows)
    )
    assert get_mentions(document) == [("Bo Li", "Ship Owner"), ("La Paz", "Ship Port")]


def test_link_column_is_not_part_of_the_label(tmp_path):
    (document,) = read_encoded(tmp_path, "in O\nOslo B-LOC Q585\nnow O\n")
    assert get_mentions(document) == [("Oslo", "LOC")]


@pytest.mark.parametrize(
    ("tokens", "expected_text", "has_words"),
    [
        ("李 娜 在 1 9 9 8 年 来 。", "李娜在1998年来。", False),
        ("李娜 住 在 New York 的 郊区 。", "李娜住在New York的郊区。", True),
        ("田中 さん は パン を 買う 。", "田中さんはパンを買う。", True),
        ("สมชาย อยู่ ที่ เชียงใหม่", "สมชายอยู่ที่เชียงใหม่", True),
        ("李 is a common surname .", "李 is a common surname .", True),
        ("민수 는 서울 에 산다", "민수 는 서울 에 산다", True),
    ],
)
@pytest.mark.parametrize("format_name", ["conll", "spert"])
def test_unspaced_scripts_are_joined_without_spaces(
    tmp_path, format_name, tokens, expected_text, has_words
):
    tokens = tokens.split()
    tags = ["B-PER"] + ["O"] * (len(tokens) - 1)
    rows = "".join(f"{token} {tag}\n" for token, tag in zip(tokens, tags, strict=True))
    content = rows if format_name == "conll" else json.dumps({"tokens": tokens, "tags": tags})
    (document,) = read_encoded(tmp_path, content)
    assert (document.text, get_mentions(document)) == (expected_text, [(tokens[0], "PER")])
    assert (document.words is not None) == has_words


def test_conll_output_keeps_spaces_between_chinese_words(tmp_path):
    polyspan.convert([polyspan.Document("北京 上海", [])], tmp_path / "out.conll")
    assert [document.text for document in polyspan.read(tmp_path / "out.conll")] == ["北京 上海"]


@pytest.mark.parametrize("key", ["name=", "NER=", "NE=", "ner=", ""])
@pytest.mark.parametrize("name", ["a.conllu", "a.txt"])
def test_conllu_misc_tags_multiword_tokens_and_empty_nodes(tmp_path, key, name):
    content = format_conllu(
        ("1-2", "Ada's", "_"),
        (1, "Ada", f"{key}B-PER"),
        (2, "'s", "_"),
        ("2.1", "gone", "CopyOf=2"),
        ("3-4", "al", "_"),
        (3, "a", f"{key}O"),
        (4, "el", f"{key}B-LOC"),
        (5, "Paso", f"{key}I-LOC|SpaceAfter=No"),
        (6, ".", "_"),
    )
    (document,) = read_encoded(tmp_path, content, name=name)
    assert document.text == "Ada's al Paso."
    assert get_mentions(document) == [("Ada", "PER"), ("al Paso", "LOC")]


def test_conllu_without_tags_is_not_annotated(tmp_path):
    (document,) = read_encoded(tmp_path, format_conllu((1, "Ada", "_"), (2, "left", "_")))
    assert (document.text, document.entities) == ("Ada left", None)


def test_conllu_with_another_tag_scheme_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"a\.txt:1: .*NE=PER_1"):
        read_encoded(tmp_path, format_conllu((1, "Ada", "NE=PER_1"), (2, "left", "_")))


def test_conllu_plus_columns_are_found_by_name(tmp_path):
    content = "# global.columns = ID LEMMA FORM X:NE\n1-2\t_\tAm\t*\n1\tan\tAn\t*\n2\td\tdem\t_\n"
    (document,) = read_encoded(tmp_path, content + "3\tx\tRhein\tB-LOC\n")
    assert (document.text, get_mentions(document)) == ("Am Rhein", [("Rhein", "LOC")])


def test_first_document_is_yielded_before_the_input_ends():
    lines = enumerate(cycle(["Oslo B-LOC\n", "waits O\n", "\n"]), start=1)
    assert next(conll.parse_conll(lines, Path("a"))).text == "Oslo waits"


def test_document_past_the_token_limit_is_one_bad_record(monkeypatch):
    monkeypatch.setattr(conll, "MAX_DOCUMENT_TOKENS", 3)
    lines = ["-DOCSTART- O", *["a O", "b O", ""] * 3, "-DOCSTART- O", "c O"]
    error, document = conll.parse_conll(enumerate(lines, start=1), Path("a"))
    assert str(error).startswith("a:2: the document exceeds the limit") and document.text == "c"


def test_file_without_blank_lines_is_one_document():
    lines = ["Bo B-PER", "Li I-PER", "left O"] * 15_000
    (document,) = conll.parse_conll(enumerate(lines), Path("a"))
    assert get_mentions(document) == [("Bo Li", "PER")] * 15_000
