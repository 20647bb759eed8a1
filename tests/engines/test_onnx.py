from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import torch
import toy

import polyspan
from polyspan import Progress
from polyspan.core.schema import Mention
from polyspan.decoding.pairs import iter_pair_groups
from polyspan.engines.onnx.cache import ModelCache
from polyspan.engines.onnx.quantization import compute_smoothing_scales
from polyspan.engines.torch import Network
from polyspan.inference import loading
from polyspan.nn.factory import TransformerEncoderFactory, restore_model
from polyspan.nn.stored_weights import get_stored_weights
from polyspan.storage.saved_model import ENCODER_GRAPH_FILE, load_saved_model
from polyspan.text.batches import group_into_batches, stack_windows
from polyspan.text.segmentation import segment_document
from polyspan.text.subwords import SubwordTokenizer
from polyspan.text.windows import WindowSplitter


def build_windows(model):
    manifest = load_saved_model(model).manifest
    tokenizer = SubwordTokenizer(manifest.backbone.load_tokenizer())
    window_splitter = WindowSplitter(tokenizer, manifest.config.window_pieces)
    return [
        window
        for document in toy.make_corpus(40, seed=5)
        for sentence in segment_document(document)
        for window in window_splitter(sentence)
    ]


def load_network(model):
    saved_model = load_saved_model(model)
    joint_model = restore_model(
        TransformerEncoderFactory(saved_model.manifest.backbone), saved_model
    )
    assert saved_model.load_weights().keys() == get_stored_weights(joint_model).keys()
    return Network(joint_model, saved_model.manifest.schema, torch.device("cpu"), bfloat16=False)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 0.002), ("int8", 0.05)])
def test_onnx_engine_matches_pytorch(any_model, precision, tolerance):
    engine, network = polyspan.load(any_model, precision=precision).engine, load_network(any_model)
    batch = stack_windows(build_windows(any_model))
    is_word = np.arange(batch.pooling.shape[1]) < batch.word_counts[:, None]
    for actual, expected in zip(
        *(runtime.encode(batch, None, use_all_threads=True) for runtime in (engine, network)),
        strict=True,
    ):
        error = np.linalg.norm((actual - expected)[is_word], axis=1)
        assert error.max() < 3 * tolerance * np.linalg.norm(expected[is_word], axis=1).mean()
        assert error.mean() < tolerance * np.linalg.norm(expected[is_word], axis=1).mean()

    mentions = [
        Mention(0, 2, "PER"),
        Mention(1, 2, "new"),
        Mention(2, 3, "LOC"),
        Mention(7, 9, "ORG"),
    ]
    for group_mentions in (mentions, mentions[2:]):
        (group,) = iter_pair_groups(group_mentions, 9, network.schema)
        states = np.random.default_rng(0).normal(size=(9, 48)).astype(np.float32)
        expected = network.classify(states, group)
        error = np.abs(engine.classify(states, group) - expected).max()
        assert error < tolerance * np.abs(expected).max()


@pytest.mark.parametrize(
    ("name", "language"),
    [("fully_tuned_model", None), ("generated_model", "de"), ("generated_model", None)],
)
def test_onnx_engine_matches_pytorch_with_full_tuning_and_generated_adapters(
    request, name, language
):
    model = request.getfixturevalue(name)
    batch = stack_windows(build_windows(model)[:1])
    actual, expected = (
        engine.encode(batch, language, use_all_threads=True)[1]
        for engine in (polyspan.load(model, precision="float32").engine, load_network(model))
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)


def test_window_output_does_not_depend_on_its_batch(any_model):
    engine, windows = polyspan.load(any_model).engine, build_windows(any_model)
    shapes = [
        (len(window.ids), any_model.name == "words" and len(window.word_bounds))
        for window in windows
    ]
    for group in group_into_batches(shapes, 384):
        batched_outputs = engine.encode(
            stack_windows([windows[index] for index in group]), None, use_all_threads=False
        )
        for row, index in enumerate(group):
            single_outputs = engine.encode(
                stack_windows([windows[index]]), None, use_all_threads=True
            )
            for single, batched in zip(single_outputs, batched_outputs, strict=True):
                np.testing.assert_array_equal(single[0], batched[row, : single.shape[1]])


@pytest.mark.parametrize(
    "kind", ["word_layer_model", "generated_model", "fully_tuned_model", "fast_model", "vectors"]
)
def test_no_session_is_opened_after_warm_up(kind, request, monkeypatch):
    static_model_directory = Path(__file__).parents[1] / "storage/format-2"
    model_directory = static_model_directory if kind == "vectors" else request.getfixturevalue(kind)
    documents = [
        polyspan.Document(document.text, document.entities, language="en")
        for document in toy.make_corpus(60)
    ]
    expected = list(polyspan.load(model_directory).pipe(documents))
    extractor = polyspan.load(model_directory)
    extractor.warm_up()
    if kind != "generated_model":  # each of its languages has an encoder
        monkeypatch.delattr("polyspan.engines.onnx.engine.open_session")
    assert list(extractor.pipe(documents)) == list(map(extractor, documents)) == expected


def test_every_linear_layer_of_the_encoder_is_int8(model):
    graph_path = ModelCache(load_saved_model(model), Progress()).get_graph_path(
        ENCODER_GRAPH_FILE, "int8"
    )
    operators = [
        node.op_type for node in onnx.load(graph_path, load_external_data=False).graph.node
    ]
    assert operators.count("MatMulIntegerToFloat") == 2 * (6 + 4) + 1  # adapters, shortcut


def test_models_with_the_same_backbone_share_int8_weights(model, generated_model):
    def get_external_data(model_directory):
        graph_path = ModelCache(load_saved_model(model_directory), Progress()).get_graph_path(
            ENCODER_GRAPH_FILE, "int8"
        )
        tensors = onnx.load(graph_path, load_external_data=False).graph.initializer
        entries = ({entry.key: entry.value for entry in tensor.external_data} for tensor in tensors)
        return list(filter(None, entries))

    assert (
        get_external_data(model) == get_external_data(generated_model)
        and len(get_external_data(model)) == 2 * 6
    )
    assert len({entry["location"] for entry in get_external_data(model)}) == 1


def test_smoothing_halves_the_quantization_error_of_an_outlier_channel():
    rng = np.random.default_rng(0)
    rows, weight = rng.normal(size=(50, 256)), rng.normal(size=(30, 256))
    rows[:, 7] += 60

    def compute_error(smoothing_scales):
        def quantize_rows(matrix):
            scales = np.abs(matrix).max(axis=1, keepdims=True) / 127
            return np.rint(matrix / scales) * scales

        return np.linalg.norm(
            quantize_rows(rows / smoothing_scales) @ quantize_rows(weight * smoothing_scales).T
            - rows @ weight.T
        )

    assert compute_error(compute_smoothing_scales(rows, weight)) < compute_error(1) / 2


def get_weight_types(path):
    """Return the element types of the weights of the int8 products in the graph at `path`."""
    graph = onnx.load(path, load_external_data=False).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    return {types[node.input[1]] for node in graph.node if node.op_type == "MatMulIntegerToFloat"}


@pytest.mark.parametrize(
    ("saturates", "expected"), [(False, onnx.TensorProto.INT8), (True, onnx.TensorProto.UINT8)]
)
def test_weights_are_unsigned_only_where_signed_products_saturate(
    model, monkeypatch, saturates, expected
):
    monkeypatch.setattr(ModelCache, "detect_int8_saturation", lambda cache: saturates)
    monkeypatch.setattr(loading, "OnnxEngine", engine_class := Mock(wraps=loading.OnnxEngine))
    polyspan.load(model)
    assert get_weight_types(engine_class.call_args.kwargs["get_encoder_path"](None)) == {expected}


def test_signed_and_unsigned_weights_give_the_same_emissions(model, monkeypatch):
    if ModelCache(load_saved_model(model), Progress()).detect_int8_saturation():
        pytest.skip("signed int8 products saturate on this CPU, which has no VNNI")
    batch = stack_windows(build_windows(model))
    expected = polyspan.load(model).engine.encode(batch, None, use_all_threads=False)
    monkeypatch.setattr(ModelCache, "detect_int8_saturation", lambda cache: True)
    actual = polyspan.load(model).engine.encode(batch, None, use_all_threads=False)
    np.testing.assert_array_equal(actual[1], expected[1])
