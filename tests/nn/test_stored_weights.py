"""The stored names of the weights are part of the model format, and are all listed here."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open

from polyspan import ModelConfig
from polyspan.core.schema import DirectedLabel, Schema
from polyspan.engines.onnx.export import export_graphs
from polyspan.nn.encoders.static import StaticEncoder
from polyspan.nn.ensemble import Ensemble
from polyspan.nn.factory import (
    TransformerEncoderFactory,
    build_model,
    restore_model,
    restore_student,
)
from polyspan.nn.stored_weights import get_stored_weights, load_weights
from polyspan.storage.backbone import pin_backbone
from polyspan.storage.manifest import LanguageSpec
from polyspan.storage.saved_model import BUILTIN_MODEL_DIRECTORY, load_saved_model

SAMPLES = Path(__file__).parents[1] / "storage"
SCHEMA = Schema(
    entity_labels=("A",),
    argument_labels=("A",),
    pair_classes=((), (DirectedLabel("r", False),), (DirectedLabel("r", True),)),
)


def list_layer_names(prefix, *layers):
    return {f"{prefix}{layer}.{name}" for layer in layers for name in ("weight", "bias")}


CRF = {"entities.transitions"} | list_layer_names("entities.", "output")
SHORTCUT = list_layer_names("", "shortcut")
CONTEXT_LAYERS = {
    "none": set(),
    "cnn": SHORTCUT | list_layer_names("context.", "linear"),
    "bilstm": SHORTCUT
    | {
        f"context.{direction}.{name}_l0"
        for direction in ("rightward", "leftward")
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    },
}
LINEAR_HEAD = {"relations.types.weight"} | list_layer_names("relations.", "output")
MLP_LAYERS = {"relations.layout.weight"} | list_layer_names("relations.", "norm", "context")
MARKER_SUBLAYERS = ("project.0", "project.1", "output.0", *(f"feed_forward.{n}" for n in (0, 1, 3)))
RELATION_HEADS = {
    "linear": LINEAR_HEAD,
    "paired": LINEAR_HEAD | MLP_LAYERS | list_layer_names("relations.", "arguments"),
    "marked": LINEAR_HEAD
    | MLP_LAYERS
    | {"relations.words.edges", "relations.words.offsets", "relations.attention.position"}
    | list_layer_names("relations.", "roles", "product", "attention.project", "attention.output")
    | list_layer_names("relations.neighbours.", "norm", "message", "update.0", "update.2")
    | list_layer_names("relations.words.", "marks", "norm")
    | list_layer_names("relations.words.layers.0.", *MARKER_SUBLAYERS)
    | list_layer_names("relations.words.layers.1.", *MARKER_SUBLAYERS),
}
ADAPTERS = list_layer_names(
    "encoder.backbone.encoder.layer.",
    *(
        f"{layer}.{site}.dropout.{projection}"
        for layer in range(2)
        for site in ("attention.output", "output")
        for projection in ("down", "up")
    ),
)


def build_static_model(**overrides):
    config = ModelConfig(lstm_width=4, cnn_width=4, pair_width=8, type_width=2, **overrides)
    return build_model(StaticEncoder(None, 6, 0), config, SCHEMA)


def read_tensor_names(path):
    with safe_open(path, framework="numpy") as file:
        names = file.keys()
    return {name.removesuffix(".planes").removesuffix(".steps") for name in names}


@pytest.mark.parametrize("context", CONTEXT_LAYERS)
@pytest.mark.parametrize("relation_head", RELATION_HEADS)
def test_stored_names_of_context_layers_and_heads(context, relation_head):
    model = build_static_model(context=context, relation_head=relation_head)
    expected = CONTEXT_LAYERS[context] | CRF | RELATION_HEADS[relation_head]
    assert set(get_stored_weights(model)) == expected


def test_stored_names_of_an_ensemble():
    model = Ensemble([build_static_model(relation_head="paired") for _ in range(2)])
    member_names = CONTEXT_LAYERS["bilstm"] | CRF | RELATION_HEADS["paired"]
    expected = {f"members.{index}.{name}" for index in range(2) for name in member_names}
    assert set(get_stored_weights(model)) == expected | {"entities.transitions"}


@pytest.mark.parametrize("tuning", ["frozen", "adapters", "generated", "full"])
def test_stored_names_of_each_tuning_mode(backbone, tuning):
    is_generated = tuning == "generated"
    config = ModelConfig(context="none", tuning=tuning, languages="x" if is_generated else None)
    languages = LanguageSpec(codes=("en",), trained_on=("en",), width=2) if is_generated else None
    encoder_factory = TransformerEncoderFactory(pin_backbone(str(backbone)))
    config = encoder_factory.resolve_config(config)
    encoder = encoder_factory.build_encoder(config, languages, [3, 4])
    backbone_names = {
        name.replace("roberta.", "encoder.backbone.")
        for name in read_tensor_names(backbone / "model.safetensors")
        if name.startswith("roberta.") and "word_embeddings" not in name
    }
    expected = {
        "frozen": set(),
        "adapters": ADAPTERS,
        "generated": ADAPTERS | {"encoder.generator.embeddings"},
        "full": backbone_names | {"encoder.changes.pieces", "encoder.changes.vectors"},
    }
    assert set(get_stored_weights(build_model(encoder, config, Schema()))) == expected[tuning]


@pytest.mark.parametrize(
    ("directory", "relation_head"),
    [
        (SAMPLES / "format-1/model", "paired"),
        (SAMPLES / "format-2", "paired"),
        (SAMPLES / "format-5/model", "marked"),
        (BUILTIN_MODEL_DIRECTORY, "marked"),
    ],
)
def test_listed_names_equal_those_of_released_models(directory, relation_head):
    names = read_tensor_names(directory / "weights.safetensors")
    expected = CONTEXT_LAYERS["bilstm"] | CRF | RELATION_HEADS[relation_head]
    assert {name for name in names if not name.startswith("encoder.backbone.")} == expected


def test_released_teacher_and_student_are_restored_with_every_stored_weight():
    saved_model = load_saved_model(SAMPLES / "format-4/model")
    backbone = pin_backbone(str(SAMPLES / "format-1/backbone"))
    teacher = restore_model(TransformerEncoderFactory(backbone), saved_model)
    np.testing.assert_equal(get_stored_weights(teacher), saved_model.load_weights())

    student = restore_student(teacher, saved_model)
    student.freeze_shared_weights()
    expected = {
        name: weight
        for name, weight in saved_model.load_weights("student.safetensors").items()
        if name != "familiarity" and not name.endswith(".range")
    }
    np.testing.assert_equal(get_stored_weights(student), expected)


@pytest.mark.parametrize(
    ("sample", "relation_head"), [("format-1", "paired"), ("format-5", "marked")]
)
def test_relation_graph_has_the_input_names_of_released_graphs(sample, relation_head):
    model = build_static_model(context="none", relation_head=relation_head)
    actual = onnx.load_model_from_string(export_graphs(model)["relations.onnx"])
    expected = onnx.load(SAMPLES / sample / "model/relations.onnx")
    assert [value.name for value in actual.graph.input] == [
        value.name for value in expected.graph.input
    ]


def test_load_weights_inverts_get_stored_weights_and_rejects_attribute_paths():
    source, target = (build_static_model(relation_head="marked") for _ in range(2))
    load_weights(target, get_stored_weights(source))
    torch.testing.assert_close(target.state_dict(), source.state_dict(), rtol=0, atol=0)
    with pytest.raises(KeyError, match="forward_lstm"):
        load_weights(target, {"context.forward_lstm.bias_ih_l0": np.zeros(16, np.float32)})
