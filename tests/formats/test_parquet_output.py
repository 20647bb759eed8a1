import io
from dataclasses import replace

import pyarrow.parquet
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st

import polyspan
from polyspan import Document, Entity, ReadOptions, Relation, Unusable
from polyspan.formats.jsonl import format_json_line
from polyspan.formats.reader import DocumentReader

FULL_DOCUMENT = Document(
    "Ada\u2028met Bo.",
    [Entity(0, 3, "PER", score=0.5, extra={"page": 1, "extra": None}), Entity(8, 10, "PER")],
    [Relation(0, 1, "met", 0.25, evidence=((0, 11),)), Relation(1, 0, "r", extra={"evidence": 3})],
    id=10**30,
    language="en",
    words=[(0, 3)],
    sentences=[(0, 11)],
    covers=frozenset({"PER"}),
    extra={"extra": [1, {"a": None}], "id_is_integer": "no", "empty": None},
    arguments_only=True,
    unusable=[Unusable("entity", "outside the text", "X", "a:1", "d", (5, 10**30))],
    page_spans=((0, 3), (4, 11)),
)
DOCUMENTS = [
    FULL_DOCUMENT,
    Document("unannotated", id="007", extra={"page_spans": "3-4"}),
    Document("", [], [], covers=frozenset()),
]


@pytest.mark.parametrize(
    ("name", "to"), [("a.parquet", None), ("a.parquet.gz", None), ("a", "parquet")]
)
def test_every_field_round_trips(tmp_path, name, to):
    assert not polyspan.convert(DOCUMENTS, tmp_path / name, to=to).left_out
    actual = list(polyspan.read(tmp_path / name))
    assert actual == DOCUMENTS
    assert list(map(format_json_line, actual)) == list(map(format_json_line, DOCUMENTS))


def test_the_schema_does_not_depend_on_the_documents(tmp_path):
    polyspan.convert(DOCUMENTS, tmp_path / "a.parquet")
    polyspan.convert([], tmp_path / "b.parquet")
    table, empty_table = (pyarrow.parquet.read_table(tmp_path / f"{n}.parquet") for n in "ab")
    assert table.schema == empty_table.schema and not empty_table.num_rows
    assert table["entities"][0][0]["text"].as_py() == "Ada"


def test_a_file_that_pandas_rewrote_is_still_read(tmp_path):
    polyspan.convert(DOCUMENTS, tmp_path / "a.parquet")
    frame = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pandas()
    frame.loc[1, "extra"] = "not JSON"
    frame.to_parquet(tmp_path / "b.parquet")
    errors = []
    assert (
        list(polyspan.read(tmp_path / "b.parquet", on_bad_record=errors.append)) == DOCUMENTS[::2]
    )
    assert "(row 2): the row does not have polyspan's Parquet schema" in str(errors[0])


def test_lone_surrogates_are_replaced(tmp_path):
    polyspan.convert([Document("a\ud800", [Entity(0, 2, "X")])], tmp_path / "a.parquet")
    assert next(polyspan.read(tmp_path / "a.parquet")).entities[0].text == "a\ufffd"


def test_parquet_needs_a_path_and_its_suffix_allows_no_other_format(tmp_path):
    with pytest.raises(polyspan.OptionError, match="Name the output path"):
        polyspan.convert(DOCUMENTS, io.StringIO(), to="parquet")
    with pytest.raises(polyspan.OptionError, match="cannot have the format 'jsonl'"):
        polyspan.convert(DOCUMENTS, tmp_path / "a.parquet", to="jsonl")


@pytest.fixture(scope="module")
def grouped_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("parquet") / "a.parquet"
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("polyspan.formats.writers.parquet._ROW_GROUP_CHARS", 100_000)
        polyspan.convert([replace(d, id=i) for i, d in enumerate(toy.make_corpus(900))], path)
    assert pyarrow.parquet.read_metadata(path).num_row_groups > 2
    return path


@given(st.lists(st.integers(0, 900), min_size=2, max_size=2, unique=True).map(sorted))
def test_a_row_range_yields_exactly_its_rows(grouped_path, bounds):
    documents = list(DocumentReader(ReadOptions()).read_row_range(grouped_path, range(*bounds)))
    assert [document.id for document in documents] == list(range(*bounds))
    assert documents[0].place.endswith(f"(row {bounds[0] + 1})")
