"""The CrossRE reader."""

import json

import pytest
import toy

import polyspan
from polyspan import DataError

RECORD = {
    "doc_key": "x-1",
    "sentence": ["Oslo", "made", "Bo", "Li", "."],
    "ner": [[0, 0, "location"], [2, 3, "person"]],
    "relations": [[2, 3, 0, 0, "origin", "", False, False], [2, 3, 0, 0, "role", "", False, True]],
}


def read_record(tmp_path, **overrides):
    (tmp_path / "a.json").write_text(json.dumps(RECORD | overrides))
    return next(polyspan.read(tmp_path / "a.json", language="en"))


def test_ends_are_inclusive_and_a_pair_may_have_two_labels(tmp_path):
    document = read_record(tmp_path)
    assert (document.id, document.language, document.text) == ("x-1", "en", "Oslo made Bo Li .")
    assert toy.get_triples(document) == {("Bo Li", "origin", "Oslo"), ("Bo Li", "role", "Oslo")}


def test_detokenized_sentence_is_the_text(tmp_path):
    assert (
        read_record(tmp_path, **{"sentence-detokenized": "Oslo made Bo Li."}).text
        == "Oslo made Bo Li."
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"ner": [[0, 5, "x"]]}, "tokens 0 to 5 of 5"),
        ({"ner": [[0, "x"]]}, "2 token indices and a label"),
        ({"sentence": ["a", 1]}, "as a string"),
    ],
)
def test_malformed_record_is_reported_with_its_line(tmp_path, overrides, message):
    with pytest.raises(DataError, match=rf"a\.json:1: .*{message}"):
        read_record(tmp_path, **overrides)
