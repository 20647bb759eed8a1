"""Resolution of the defaults that depend on the backbone and on the data."""

from dataclasses import replace

import pytest

from polyspan import ModelConfig, OptionError
from polyspan.config import BackboneDescription, DataDescription, resolve_model_config

BACKBONE = BackboneDescription(layer_count=12, max_pieces=8192, supports_word_layers=True)
DOCUMENTS = DataDescription(has_capitalized_entities=True, has_multi_sentence_documents=True)
FIELDS = (
    *("depth", "first_adapted_layer", "word_layer", "window_pieces", "passage_words"),
    *("restore_capitals", "entity_markers", "relation_head"),
)
NO_ENTITIES = DataDescription(has_entity_labels=False)
EXPLICIT = (8, 0, 0, 64, 0, False, False, "linear")


@pytest.mark.parametrize(
    ("settings", "backbone", "data", "expected"),
    [
        ({}, BACKBONE, DOCUMENTS, (12, 3, 12, 512, 100, True, False, "marked")),
        ({"depth": 8}, BACKBONE, NO_ENTITIES, (8, 2, 8, 512, 0, False, True, "marked")),
        ({"vectors": "en.vec"}, None, DOCUMENTS, (0, 0, 0, 256, 0, False, False, "paired")),
        ({"vectors": "en.vec"}, None, NO_ENTITIES, (0, 0, 0, 256, 0, False, False, "paired")),
        (dict(zip(FIELDS, EXPLICIT, strict=True)), BACKBONE, DOCUMENTS, EXPLICIT),
    ],
)
def test_resolution_replaces_only_none(settings, backbone, data, expected):
    config = resolve_model_config(ModelConfig(**settings), backbone, data)
    assert tuple(getattr(config, name) for name in FIELDS) == expected
    assert resolve_model_config(config, backbone, data) == config


@pytest.mark.parametrize(
    "settings",
    [{"depth": 13}, {"window_pieces": 8193}, {"word_layer": 4}, {"entity_markers": True}],
)
def test_unsupported_value_is_rejected_by_name(settings):
    backbone = replace(BACKBONE, supports_word_layers=False)
    with pytest.raises(OptionError, match=next(iter(settings))):
        resolve_model_config(ModelConfig(**settings), backbone, DOCUMENTS)
