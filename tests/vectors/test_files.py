import gzip
import json
import lzma
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toy_vectors
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import polyspan
from polyspan import DataError
from polyspan.storage.embedding_space import EmbeddingSpace
from polyspan.vectors.float_text import format_rows, parse_rows
from polyspan.vectors.mapping.dictionary import build_dictionary, read_word_pairs
from polyspan.vectors.table import Vectors

ROWS = "the 0.5 -1 2e-1\nKöln 1.25 0 -3.5E+1\n"
FILE_CONTENTS = {
    "word2vec": f"2 3\n{ROWS}".encode(),
    "fastText": f"2 3\n{ROWS}".replace("1\n", "1 \n").encode(),
    "GloVe": ROWS.rstrip().encode(),
    "tabs": ROWS.replace(" ", "\t").encode(),
    "Windows": f"2 3\n{ROWS}\n".replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": f"2 3\n{ROWS}".replace("\n", "\r").encode(),
    "UTF-16": f"2 3\n{ROWS}".encode("utf-16"),
    "decomposed": ROWS.replace("ö", "o\u0308").encode(),
    # As gensim 4.4 saves these rows. Its binary has no line end after a row.
    "gensim": "2 3\nthe 0.5 -1.0 0.2\nKöln 1.25 0.0 -35.0\n".encode(),
    "gensim binary": (
        b"2 3\nthe \0\0\0?\0\0\x80\xbf\xcd\xccL>K\xc3\xb6ln \0\0\xa0?\0\0\0\0\0\0\x0c\xc2"
    ),
    "gzip": gzip.compress(ROWS.encode()),
    "xz": lzma.compress(ROWS.encode()),
}


class MessageLog(polyspan.Progress, list):
    note = list.append


@pytest.mark.parametrize("variant", FILE_CONTENTS)
def test_all_file_variants_give_the_same_vectors(tmp_path, variant):
    (tmp_path / "a").write_bytes(FILE_CONTENTS[variant])
    vectors = polyspan.read_vectors(tmp_path / "a", progress=(messages := MessageLog()))
    assert (vectors.words, messages) == (["the", "Köln"], [])
    np.testing.assert_allclose(vectors.matrix, [[0.5, -1, 0.2], [1.25, 0, -35]])


def test_irregular_rows_are_counted_and_logged(tmp_path):
    irregular_rows = (
        ". . . 1 2 3\na\xa0b 1 2 3\nthe 9 9 9\nshort 1 2\nlong 0.1 2 3 4\nnan nan 1 1\nx 1 y 3\n"
    )
    (tmp_path / "a").write_text(f"20 3\n{ROWS}{irregular_rows}")
    vectors = polyspan.read_vectors(tmp_path / "a", progress=(messages := MessageLog()))
    assert (vectors.words, vectors["the"][0]) == (["the", "Köln", ". . .", "a\xa0b"], 0.5)
    assert [message.partition(": ")[2] for message in messages] == [
        "read 9 of 20 rows. It may be truncated.",
        "words that contain whitespace, kept: 2, the first on line 4.",
        "duplicate words, skipped: 1, the first on line 6.",
        "rows that are not a word and 3 numbers, skipped: 4, the first on line 7.",
    ]


@pytest.mark.parametrize("content", ["", "just some prose\nand more", "2 99999999\n", "5 3\n"])
def test_file_without_vectors_is_rejected(tmp_path, content):
    (tmp_path / "a").write_text(content)
    with pytest.raises(DataError, match="a word and its numbers"):
        polyspan.read_vectors(tmp_path / "a")


@given(
    st.lists(
        st.floats(-1e15, 1e15).map(repr) | st.text("0123456789.-e+x", min_size=1, max_size=22),
        min_size=1,
        max_size=4,
    )
)
def test_float_parser_matches_python_or_rejects_the_line(cells):
    matrix, end_offsets = np.zeros((1, len(cells)), np.float32), np.zeros((1, 2), np.int64)
    parse_rows(np.frombuffer(f"w {' '.join(cells)}\n".encode(), np.uint8), matrix, end_offsets)
    if end_offsets[0, 0] > 0:
        np.testing.assert_allclose(matrix[0], list(map(float, cells)), rtol=2e-7, atol=1e-37)
    else:
        assert not all(len(cell) < 9 and cell.replace(".", "", 1).isdigit() for cell in cells)


@given(arrays(np.float32, (2, 5), elements=st.floats(-(2.0**60), 2.0**60, width=32)))
def test_formatted_floats_keep_six_significant_digits(matrix):
    for row, text in zip(matrix, format_rows(matrix), strict=True):
        actual = list(map(float, text.split()))
        np.testing.assert_allclose(actual, row, rtol=0, atol=1e-5 * np.abs(row).max() + 1e-17)


@pytest.mark.parametrize("name", ["a.vec", "a.bin", "a.vec.gz", "a.bin.xz", "a.vectors"])
def test_vectors_round_trip_in_each_format(tmp_path, name):
    source, target, _ = toy_vectors.make_bilingual_vectors()
    polyspan.write_vectors(replace(target, belongs_to=source.space), path := tmp_path / name)
    actual = polyspan.read_vectors(path, limit=500)
    assert (actual.words, actual.space) == (target.words[:500], source.space)
    np.testing.assert_allclose(actual.matrix, target.matrix[:500], atol=1e-4)
    if name != "a.vectors":
        words, matrix = toy_vectors.read_word2vec(path)
        assert words == target.words
        np.testing.assert_allclose(matrix, target.matrix, atol=1e-4)


def test_stale_sidecar_is_ignored(tmp_path):
    source, target, _ = toy_vectors.make_bilingual_vectors()
    polyspan.write_vectors(replace(source, belongs_to=target.space), tmp_path / "a.vec")
    polyspan.write_vectors(target, tmp_path / "a.vec")
    assert polyspan.read_vectors(tmp_path / "a.vec").belongs_to is None


SPACE_RECORD = {"name": "en.vec", "width": 2, "sketch": [0.5, -1.0], "normalised": True}
MAPPED_VECTORS = Vectors(
    ["a", "ö"], np.zeros((2, 2), np.float32), "xx.vec", EmbeddingSpace.from_json(SPACE_RECORD)
)


def test_table_header_keys_are_pinned(tmp_path):
    polyspan.write_vectors(MAPPED_VECTORS, path := tmp_path / "a.vectors")
    header_line, content = path.read_bytes().split(b"\n", 1)
    assert json.loads(header_line.removeprefix(b"polyspan vectors")) == {
        "format": 1,
        "name": "xx.vec",
        "shape": [2, 2],
        "dtype": "<f4",
        "word_bytes": 4,
        "belongs_to": SPACE_RECORD,
    }
    assert content == bytes(16) + "a\nö".encode()


def test_sidecar_keys_are_pinned(tmp_path):
    polyspan.write_vectors(MAPPED_VECTORS, tmp_path / "a.vec")
    assert json.loads((tmp_path / "a.vec.space.json").read_bytes()) == {
        "format": 1,
        "vectors": {"name": "xx.vec", "width": 2, "sketch": [0] * 8, "normalised": False},
        "belongs_to": SPACE_RECORD,
    }


def test_truncated_table_is_rejected(tmp_path):
    polyspan.write_vectors(toy_vectors.make_bilingual_vectors()[0], path := tmp_path / "a.vectors")
    for size in (-3, 5000, 30):
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(DataError, match="damaged"):
            polyspan.read_vectors(path)


def test_table_stored_in_format_1_opens():
    path = Path(__file__).parents[1] / "storage/format-2/vectors/xx.vectors"
    table = polyspan.read_vectors(path)
    assert (table.width, table.space.name, toy_vectors.translate_word("born") in table) == (
        24,
        "en.vec",
        True,
    )


ENGLISH = Vectors(["the", "house", "home", "go", "New_York", "Haus"], np.eye(6))
GERMAN = Vectors(["das", "Haus", "haus", "gehen", "Neuyork", "the", "house"], np.eye(7))
DICTIONARIES = {
    "spaces": "das the\nhaus house\nhaus home\ngehen go\nneuyork new_york\nneuyork new york\n",
    "tabs": "das\tthe\r\nHAUS\tHouse; home\r\n\r\ngehen\tto go\r\nNeuyork\tNew York\r\nx y\tz\r\n",
    "CSV": 'German,English\ndas,the\nHaus,"house, home"\ngehen,go\nNeuyork,New York\nx,y\n',
    "semicolons": "das;the;0,9\nHaus;house;home\ngehen;go;\nNeuyork;New York;1\ndas;the;\n",
    "tagged": "My list\nde,en,pos\ndas,the,go\nHaus,house/home,go\n"
    "gehen,go,go\nNeuyork,New York\nx,y\n",
    "swapped": "the das\nhouse haus\nhome haus\ngo gehen\nnew_york neuyork\nx y\n",
}


@pytest.mark.parametrize("dictionary_variant", DICTIONARIES)
def test_all_dictionary_variants_give_the_same_pairs(tmp_path, dictionary_variant):
    (tmp_path / "d").write_bytes(DICTIONARIES[dictionary_variant].encode("utf-8-sig"))
    dictionary = build_dictionary(read_word_pairs(tmp_path / "d"), ENGLISH, GERMAN)
    assert dictionary.pairs.tolist() == [[0, 0], [1, 1], [1, 2], [3, 3], [4, 4]]
    assert dictionary.format_summary().startswith("5 of 6 pairs are usable, for 4 target words; 1 ")
    assert dictionary.was_swapped == (dictionary_variant == "swapped")
