import pytest

from polyspan import DataError, Document, Entity, Relation


def test_document_fills_in_entity_text():
    document = Document(
        "Ada in Oslo", [Entity(0, 3, "PER"), Entity(7, 11, "LOC")], [Relation(1, 0, "r")]
    )
    ((head, relation, tail),) = document.triples()
    assert (head.text, relation.label, tail.text) == ("Oslo", "r", "Ada")


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: Entity(2, 2, "PER"), "empty"),
        (lambda: Entity(-1, 2, "PER"), "negative"),
        (lambda: Entity(0, 2, ""), "no label"),
        (lambda: Document("Ada", [Entity(0, 4, "PER")]), "past the text"),
        (lambda: Document("Ada", [Entity(0, 2, "PER", "Ada")]), "the text there is 'Ad'"),
        (lambda: Document("Ada", [Entity(0, 3, "PER")], [Relation(0, 1, "r")]), "1 entities"),
        (lambda: Document("Ada", [Entity(0, 3, "PER")], [Relation(0, -1, "r")]), "1 entities"),
        (lambda: Document("Ada", None, [Relation(0, 0, "r")]), "0 entities"),
        (lambda: Document("Ada Bo", words=[(0, 3), (2, 6)]), "'words'"),
        (lambda: Document("Ada", sentences=[(0, 4)]), "'sentences'"),
    ],
)
def test_invalid_values_raise_data_error(construct, message):
    with pytest.raises(DataError, match=message):
        construct()


def test_notebook_rendering_highlights_entities_and_escapes_text():
    html = Document("Ada <b>", [Entity(0, 3, "PER")])._repr_html_()
    assert "<mark" in html and "&lt;b&gt;" in html
