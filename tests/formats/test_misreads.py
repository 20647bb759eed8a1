"""Text, table and JSON files give the right documents, or an error that names the cause."""

import csv
import io
import json
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import polyspan
from polyspan import DataError, Document, OptionError, ReadOptions
from polyspan.formats.compressors import COMPRESSORS
from polyspan.formats.readers import delimited
from polyspan.formats.readers import json as json_reader


def read_file(directory, name, content, **options):
    path, errors = directory / name, []
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    documents = polyspan.read(path, reading=ReadOptions(**options), on_bad_record=errors.append)
    return list(documents), [str(error) for error in errors]


def read_texts(directory, name, content, **options):
    documents, errors = read_file(directory, name, content, **options)
    return [document.text for document in documents], errors


@pytest.mark.parametrize("row_template", ["{index}\t{text}", "{text}\t{index}", "key\t{text}"])
def test_unquoted_tsv_keeps_its_rows_and_quotes(tmp_path, row_template):
    expected = ['"It rains, Ida said.', "Per left.", 'The pipe is 3"', '"Yes."', 'A "b" c']
    rows = [row_template.format(index=index, text=text) for index, text in enumerate(expected)]
    header = row_template.format(index="id", text="text")
    assert read_texts(tmp_path, "a.tsv", "\n".join([header, *rows])) == (expected, [])


def test_quoted_tsv_keeps_multiline_cells(tmp_path):
    expected = ["a\nb", "a\nb\tc", '"Yes."', "a, b"]
    csv.writer(buffer := io.StringIO(), "excel-tab").writerows(
        [("id", "text"), *enumerate(expected)]
    )
    assert read_texts(tmp_path, "a.tsv", buffer.getvalue()) == (expected, [])


def test_stray_csv_quotes_do_not_merge_numbered_rows(tmp_path):
    content = 'id,text\n1,"Go\n2,Per left\n3,It is 3"\n4,"Price\n5,5 euros"\n'
    expected = ['"Go', "Per left", 'It is 3"', "Price\n5,5 euros"]
    assert read_texts(tmp_path, "a.csv", content) == (expected, [])


def test_stray_quotes_take_linear_work(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(delimited, "get_line_text", lambda line: calls.append(line) or line)
    texts, _ = read_texts(tmp_path, "a.csv", "n,text\n" + 'a","b\n' * 500)
    assert texts == ['"b'] * 500
    assert len(calls) < 5 * 500


@pytest.mark.parametrize("row_count", [5, 1200])
def test_invalid_byte_skips_only_its_row(tmp_path, row_count):
    text = "Köln " * 200
    content = ("id,text\n" + f"1,{text}\n" * row_count).encode() + b'2,"a\x92\nb"\n3,end\n'
    texts, (error,) = read_texts(tmp_path, "a.csv", content)
    assert texts == [text] * row_count + ["end"]
    assert f"a.csv:{row_count + 2}: this is not UTF-8" in error and "--encoding" in error


@pytest.mark.parametrize(("codec", "text"), [("cp1252", "Köln €"), ("shift_jis", "東京の表")])
@pytest.mark.parametrize(("name", "prefix"), [("a.csv", "text\n"), ("a.txt", "")])
def test_legacy_encoding_must_be_named(tmp_path, codec, text, name, prefix):
    content = (prefix + text).encode(codec)
    assert read_texts(tmp_path, name, content, encoding=codec) == ([text], [])
    texts, (error,) = read_texts(tmp_path, name, content)
    assert not texts and "--encoding" in error


def test_undecodable_header_names_the_encoding(tmp_path):
    _, (error,) = read_texts(tmp_path, "a.csv", "Größe,text\n1,a\n".encode("cp1252"))
    assert "a.csv:1: this is not UTF-8" in error


def test_bom_and_json_override_the_encoding_option(tmp_path):
    for name, content in [("a.txt", "\ufeffKöln"), ("a.jsonl", '{"text": "Köln"}')]:
        assert read_texts(tmp_path, name, content, encoding="cp1252") == (["Köln"], [])


@pytest.mark.parametrize("encoding", ["klingon", "base64", ""])
def test_invalid_codec_is_rejected(encoding):
    with pytest.raises(OptionError, match="Invalid encoding"):
        ReadOptions(encoding=encoding)


@pytest.mark.parametrize(
    "content",
    [
        "Ida wrote a viewer.\nIt shows maps, text, and charts.\nIt is old, slow, and free.\n",
        "It shows maps, text, and\ncharts, tables, and more.\n",
        "| id | text |\n|---|---|\n| 1 | a |\n",
        "Text\n\nIda wrote a viewer.\n",
    ],
)
def test_prose_is_one_document(tmp_path, content):
    assert read_texts(tmp_path, "a.txt", content) == ([content], [])


def convert_stdin(content):
    command = [sys.executable, "-m", "polyspan", "convert", "-", "-"]
    return subprocess.run(command, input=content, capture_output=True, text=True)


@pytest.mark.parametrize(
    "content", ["text\na\nb\n", "id\ttext\n1\ta\n2\tb\n", "id, text\n1, a\n2, b"]
)
def test_piped_table_gives_a_document_per_row(content):
    records = map(json.loads, convert_stdin(content).stdout.splitlines())
    assert [record["text"] for record in records] == ["a", "b"]


def test_piped_table_without_text_column_is_rejected():
    result = convert_stdin("id,body\n1,Ida left.\n2,Per came.\n")
    assert result.returncode and not result.stdout and "--text-field" in result.stderr


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_vector_commands_honor_compression_and_encoding(run, tmp_path, suffix):
    (tmp_path / "a.vec").write_text("köln 1 0 0\nbonn 1 1 0\nulm 0 1 0\n", "utf-8")
    polyspan.write_vectors(
        polyspan.read_vectors(tmp_path / "a.vec"), path := tmp_path / f"b.vec{suffix}"
    )
    assert COMPRESSORS[suffix].magic.match(path.read_bytes())
    (tmp_path / "a.txt").write_text("köln bonn 9\nköln ulm 1\n", "cp1252")
    command = ["vectors", "evaluate", path, "--similarity", "a.txt"]
    assert "--encoding" in run(*command, fails=True)
    assert "1.000, on 2 of 2" in run(*command, "--encoding", "cp1252")


def test_non_finite_numbers_become_null(tmp_path):
    content = '{"text": "NaN", "language": NaN, "a": [1e999, -Infinity], "b": 1.5}'
    documents, _ = read_file(tmp_path, "a.jsonl", content)
    polyspan.convert(documents, output := io.StringIO())
    assert output.getvalue() == '{"text": "NaN", "a": [null, null], "b": 1.5}\n'


@given(st.lists(st.text('a"]},\né'), max_size=5), st.integers(1, 9), st.sampled_from([None, 1]))
def test_streamed_array_matches_its_records(tmp_path_factory, texts, chunk_chars, indent):
    content = json.dumps([{"text": text, "n": 10.5} for text in texts], indent=indent)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_reader, "_CHUNK_CHARS", chunk_chars)
        assert read_texts(tmp_path_factory.mktemp("json"), "a.json", content) == (texts, [])


def test_array_limit_applies_to_each_record(tmp_path, monkeypatch):
    monkeypatch.setattr(json_reader, "MAX_LINE_CHARS", 40)
    content = json.dumps([{"text": "a"}] * 20 + [{"text": "a" * 40}])
    texts, (error,) = read_texts(tmp_path, "a.json", content)
    assert texts == ["a"] * 20
    assert "at most 40 characters" in error and f"column {content.index('"aa') + 1})" in error


def test_parquet_values_outside_python_types(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet

    columns = {
        "text": ["Köln".encode(), b"K\xf6ln"],
        "time": pa.array([1, 1], pa.timestamp("ns")),
        "day": pa.array([3_000_000, 0], pa.date32()),
    }
    pyarrow.parquet.write_table(pa.table(columns), buffer := io.BytesIO())
    documents, (error,) = read_file(tmp_path, "a.parquet", buffer.getvalue())
    extra = {"time": "1970-01-01T00:00:00.000000001", "day": "10183-09-21"}
    assert documents == [Document("Köln", extra=extra)]
    assert "(row 2): column 'text' is not UTF-8" in error


def test_convert_replaces_a_file_only_with_overwrite_and_documents(tmp_path):
    (path := tmp_path / "a.jsonl").write_text("old")
    with pytest.raises(OptionError, match="--overwrite"):
        polyspan.convert([Document("a")], path)
    (tmp_path / "empty.txt").touch()
    for empty_input in ([], tmp_path / "empty.txt"):
        with pytest.raises(DataError, match="no text"):
            polyspan.convert(empty_input, path, overwrite=True)
    assert path.read_text() == "old"
    polyspan.convert([Document("a")], path, overwrite=True)
    assert path.read_text() == '{"text": "a"}\n'


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression_suffix_gets_its_format(tmp_path, suffix):
    polyspan.convert([Document("a")], path := tmp_path / f"a.jsonl{suffix}")
    assert COMPRESSORS[suffix].magic.match(path.read_bytes())
    assert list(polyspan.read(path)) == [Document("a")]


@pytest.mark.parametrize(
    ("name", "to"),
    [("a.conllu", None), ("a.md", None), ("a.yaml.gz", None), ("a.docx", "text"), ("a.7z", None)],
)
def test_unsupported_output_suffix_is_rejected(tmp_path, name, to):
    with pytest.raises(OptionError, match="writes no"):
        polyspan.convert([Document("a")], tmp_path / name, to=to)


@pytest.mark.parametrize("argument", ["notes", "missing.csv", "data/*.jsonl.gz", "-"])
def test_extract_rejects_a_path_as_text(run, tmp_path, argument):
    (tmp_path / "notes").write_text("Ida left.")
    assert "polyspan extract -i " in run("extract", argument, fails=True)
