import bz2
import csv
import datetime
import gzip
import io
import lzma
import re
from compression import zstd

import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

import polyspan
from polyspan import DataError, Document, ReadOptions
from polyspan.formats.offsets import RawSpan, repair_offsets

ROWS = [
    ["id", "text", "source"],
    ["1", 'Jürgen sagt: "Schön, größer; später"', "web"],
    ["2", "Zwei\nZeilen über Köln", "Büro"],
]
EXPECTED = [Document(text, id=key, extra={"source": source}) for key, text, source in ROWS[1:]]


def format_table(rows=ROWS, **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue()


def read_content(tmp_path, content, name="a.csv", errors=None, **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    on_bad_record = None if errors is None else errors.append
    return list(
        polyspan.read(tmp_path / name, reading=ReadOptions(**options), on_bad_record=on_bad_record)
    )


SAVED_VARIANTS = {
    "plain": format_table(),
    "semicolons": format_table(delimiter=";"),
    "Excel's hint": "sep=;\r\n" + format_table(delimiter=";"),
    "Excel's Unicode text": format_table(delimiter="\t").encode("utf-16"),
    "BOM": format_table().encode("utf-8-sig"),
    "bzip2": bz2.compress(format_table().encode()),
    "zstd": zstd.compress(format_table().encode()),
    "header case": format_table([[" ID", "Text ", "source"], *ROWS[1:]]),
    "title and blank rows": format_table(
        [["Export, May", "", ""], [], *ROWS[:2], ["", "", ""], ROWS[2]]
    ),
    "empty columns": format_table([[*row, "", ""] for row in ROWS]),
    "joined": format_table(ROWS[:2]) + format_table(ROWS[::2]),
    "gzip": gzip.compress(format_table().encode()),
    "xz": lzma.compress(format_table().encode("utf-16")),
}


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.txt"])
@pytest.mark.parametrize("variant", SAVED_VARIANTS)
def test_every_saved_variant_of_a_table_gives_the_same_documents(tmp_path, variant, name):
    assert read_content(tmp_path, SAVED_VARIANTS[variant], name) == EXPECTED


@given(st.lists(st.text(' a"\n,;\té').filter(str.strip), min_size=1), st.sampled_from(",;\t"))
def test_any_text_round_trips_through_a_table(tmp_path_factory, texts, delimiter):
    content = format_table([["n", "text"], *enumerate(texts)], delimiter=delimiter)
    assert [d.text for d in read_content(tmp_path_factory.mktemp("t"), content)] == texts


def test_a_single_column_keeps_its_commas(tmp_path):
    assert [d.text for d in read_content(tmp_path, 'Text\na, b; c\n"d,\ne"\n')] == [
        "a, b; c",
        "d,\ne",
    ]


def test_a_stray_quote_loses_no_row(tmp_path):
    texts = ['"Go," she said', '"Never closed', "plain", 'a "b" c']
    content = "text\tn\n" + "".join(f"{text}\t1\n" for text in texts)
    assert [document.text for document in read_content(tmp_path, content, "a.tsv")] == texts


def test_a_ragged_row_is_reported_and_later_rows_are_read(tmp_path):
    errors = []
    assert len(read_content(tmp_path, 'id,text\n1,"a\nb"\n2,c, d\n3,e\n', errors=errors)) == 2
    assert re.search(r"a\.csv:4: the row has 3 cells", str(*errors))


def test_the_text_column_can_be_named_and_no_other_is_lost(tmp_path):
    content = "Body,text,words\nAda,old,1\n"
    (document,) = read_content(tmp_path, content, text_field="body")
    assert polyspan.to_record(document) == {"text": "Ada", "input_text": "old", "input_words": "1"}
    with pytest.raises(DataError, match=r"no column is named 'text'.*Body.*--text-field"):
        read_content(tmp_path, "Body,n\nAda,1\n")


def test_prose_that_mentions_text_is_not_a_table(tmp_path):
    assert (
        len(read_content(tmp_path, "Audio, text, and video.\nThey came.\nThey left.", "a.txt")) == 1
    )


def test_an_invalid_byte_skips_only_its_line(tmp_path):
    errors = []
    content = b'{"text": "a"}\n{"text": "K\xf6ln"}\n{"text": "b"}\n'
    assert [d.text for d in read_content(tmp_path, content, "a.jsonl", errors)] == ["a", "b"]
    assert "a.jsonl:2: this is not UTF-8" in str(*errors)


def test_a_long_ascii_prefix_does_not_affect_decoding(tmp_path):
    content = "text\n" + ("a" * 999 + "\n") * 1100 + "Köln\n"
    assert read_content(tmp_path, content)[-1].text == "Köln"


def test_a_truncated_file_is_reported(tmp_path):
    with pytest.raises(DataError, match="truncated"):
        read_content(tmp_path, gzip.compress(format_table().encode())[:-9], "a.csv.gz")
    with pytest.raises(DataError, match=r"a\.json:2: this is not JSON"):
        read_content(tmp_path, '[{"text": "a"},\n', "a.json")


def test_a_directory_is_read_in_order_and_binary_files_are_reported(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    files = {"b.txt": b"B", "a.txt.gz": gzip.compress(b"A"), "sub/c": b"C", ".hidden": b"H"}
    for name, content in (files | {"image.png": b"\x89PNG\r\n\x1a\n" + bytes(range(32))}).items():
        (tmp_path / name).write_bytes(content)
    errors = []
    assert [d.text for d in polyspan.read(tmp_path, on_bad_record=errors.append)] == ["A", "B", "C"]
    assert "image.png: this is not a text file" in str(*errors)


def test_each_line_can_be_a_document(tmp_path):
    documents = read_content(tmp_path, "a\r\n\r\nb", "a.txt", format="lines")
    assert [(d.text, d.id[-7:]) for d in documents] == [("a", "a.txt:1"), ("b", "a.txt:3")]


def test_parquet_rows_are_read_as_records(tmp_path):
    import pyarrow
    import pyarrow.parquet

    columns = {"ID": [1, 2], "Text": ["Ada", None], "on": [datetime.date(2020, 1, 2)] * 2}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    errors = []
    (document,) = polyspan.read(tmp_path / "a.parquet", on_bad_record=errors.append)
    assert polyspan.to_record(document) == {"id": 1, "text": "Ada", "on": "2020-01-02"}
    assert "(row 2): the record has no 'text'" in str(*errors)


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("polyspan.formats.input_stream.MAX_LINE_CHARS", 40)
    monkeypatch.setattr("polyspan.core.document.MAX_DOCUMENT_CHARS", 10)
    errors = []
    content = "".join(f'{{"text": "{"a" * size}"}}\n' for size in (99, 11, 10))
    assert len(read_content(tmp_path, content, "a.jsonl", errors)) == 1
    assert "a.jsonl:1: the line has more than 40" in str(errors[0])
    assert "a.jsonl:2: the text has 11 characters" in str(errors[1])


@given(toy.edge_case_texts().filter(bool), st.data())
def test_utf_16_offsets_are_repaired(text, data):
    start = data.draw(st.integers(0, len(text) - 1))
    end = data.draw(st.integers(start + 1, len(text)))
    units = [
        len(text[:offset].encode("utf-16-le", "surrogatepass")) // 2 for offset in (start, end)
    ]
    ((first, last),) = repair_offsets(text, [RawSpan(*units, text[start:end])], "code points")
    assert "".join(text[first:last].split()) == "".join(text[start:end].split())


@pytest.mark.parametrize("first", ["oops", '{"text": "cut",'])
def test_a_bad_first_record_does_not_hide_the_format(tmp_path, first):
    errors = []
    content = first + '\r\n{"text": "a"}' * 2
    assert (len(read_content(tmp_path, content, "export", errors)), len(errors)) == (2, 1)


def test_an_inaccessible_file_is_not_reported_as_missing(tmp_path):
    (tmp_path / "a.txt").symlink_to("a.txt")
    with pytest.raises(polyspan.DataError, match=r"a\.txt: Too many levels of symbolic links"):
        list(polyspan.read(tmp_path / "a.txt"))
