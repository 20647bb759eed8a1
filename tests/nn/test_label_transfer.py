import numpy as np
import pytest

from polyspan import ModelConfig
from polyspan.core.schema import DirectedLabel, Schema
from polyspan.nn.heads import ENTITY_HEAD_CLASSES, RELATION_HEAD_CLASSES
from polyspan.nn.heads.protocol import match_label_rows

CONFIG = ModelConfig(pair_width=8, type_width=2)


def make_schema(entity_labels, relation_labels):
    pair_classes = [(DirectedLabel(label, True),) for label in relation_labels]
    return Schema(
        entity_labels=entity_labels, argument_labels=entity_labels, pair_classes=((), *pair_classes)
    )


def test_labels_match_by_mapping_or_by_name_after_the_reserved_rows():
    rows = match_label_rows(
        ("town", "new", "PER"),
        ("PER", "LOC"),
        {"town": "LOC"},
        reserved_row_count=1,
        rows_per_label=2,
    )
    assert rows.tolist() == [[0, 1, 2, 5, 6], [0, 3, 4, 1, 2]]


@pytest.mark.parametrize(
    "head_class", [*ENTITY_HEAD_CLASSES.values(), *RELATION_HEAD_CLASSES.values()]
)
def test_transfer_covers_exactly_the_weights_whose_shape_depends_on_the_labels(head_class):
    schema, source_schema = make_schema(("B",), ("s",)), make_schema(("A", "B"), ("r", "s"))
    head, source_head = head_class(4, schema, CONFIG), head_class(4, source_schema, CONFIG)
    sources = dict(zip(head.parameters(), source_head.parameters(), strict=True))
    transfers = head.plan_label_transfer(schema, source_schema, {})
    assert {transfer.weight for transfer in transfers} == {
        weight for weight, source in sources.items() if weight.shape != source.shape
    }
    for weight, index, source_index in transfers:
        actual_shape = np.empty(weight.shape)[index].shape
        assert actual_shape == np.empty(sources[weight].shape)[source_index].shape
