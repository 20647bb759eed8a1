"""Compilation of a model's ONNX graphs with their weights. Imported only on a cache miss."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from polyspan.core.errors import ModelError
from polyspan.engines.onnx.engine import open_session
from polyspan.engines.onnx.packing import pack_windows
from polyspan.engines.onnx.quantization import (
    LinearLayer,
    find_linear_layers,
    get_int8_weight_name,
    quantize_linear_layers,
)
from polyspan.engines.onnx.weight_sharing import StoreFile, build_shared_initializers
from polyspan.engines.protocol import FloatArray
from polyspan.storage.saved_model import (
    ACTIVATION_RANGE_SUFFIX,
    BACKBONE_PREFIX,
    STUDENT_GRAPH_FILE,
    TRAINED_PREFIX,
)

Tensors = Mapping[str, NDArray[Any]]


def compile_graph(
    path: Path,
    trained_weights: Tensors,
    backbone_weights: Tensors,
    store_file: StoreFile,
    *,
    int8_sample: Tensors | None = None,
    unsigned: bool = False,
    half_vectors: bool = False,
) -> bytes:
    """Return the serialized graph at `path` with `trained_weights` and `backbone_weights` embedded.

    If `int8_sample`, a calibration input, is given, linear layers are quantized to int8, or to
    uint8 if `unsigned`. The quantized backbone weights then go to a shared file through
    `store_file`. `half_vectors` makes the graph's "vectors" input float16. A student's graph is
    rewritten to run without padding. Raise ModelError if the graph has external data or custom
    operators.
    """
    model = onnx.load_model_from_string(path.read_bytes())
    if not _is_self_contained(model):
        raise ModelError(
            f"{path}: the ONNX graph uses external data or a custom operator domain. Expected a "
            "self-contained graph with standard operators. Do not use this model."
        )
    tensors: dict[str, NDArray[Any]] = {
        value.name: weights[value.name.removeprefix(prefix)].astype(np.float32, copy=False)
        for value in model.graph.input
        for prefix, weights in (
            (TRAINED_PREFIX, trained_weights),
            (BACKBONE_PREFIX, backbone_weights),
        )
        if value.name.startswith(prefix)
    }
    if int8_sample is not None:
        layers = find_linear_layers(model.graph, tensors)
        ranges = {
            layer.input_name: trained_weights[name]
            for layer in layers.values()
            if (name := layer.weight_name.removeprefix(TRAINED_PREFIX) + ACTIVATION_RANGE_SUFFIX)
            in trained_weights
        }
        dynamic_inputs = {layer.input_name for layer in layers.values()} - set(ranges)
        frozen_layers = _list_frozen_layers(layers)
        frozen_inputs = {layers[name].input_name for name in frozen_layers}
        # With zeroed adapters, all models on a backbone get identical int8 weights for it.
        zeroed_weights = {
            name: 0 * tensor for name, tensor in tensors.items() if name.startswith(TRAINED_PREFIX)
        }
        samples = _capture_activations(
            model, {**tensors, **zeroed_weights, **int8_sample}, frozen_inputs
        )
        samples |= _capture_activations(
            model, {**tensors, **int8_sample}, dynamic_inputs - frozen_inputs
        )
        tensors |= quantize_linear_layers(
            model, layers, tensors, samples, ranges, unsigned=unsigned
        )
        if shared_weights := {
            name: tensors.pop(name) for name in map(get_int8_weight_name, frozen_layers)
        }:
            model.graph.initializer.extend(build_shared_initializers(shared_weights, store_file))
    if path.name == STUDENT_GRAPH_FILE:
        pack_windows(model.graph)
    _embed_initializers(model.graph, tensors)
    if half_vectors:
        _convert_input_to_float16(model.graph, "vectors")
    serialized: bytes = model.SerializeToString()
    return serialized


def compile_probe(width: int) -> bytes:
    """Return a serialized graph that multiplies uint8 [`width`, `width`] by int8 weights of 127."""
    shape, types = [width] * 2, onnx.TensorProto
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["rows", "columns"], ["products"])],
        "probe",
        [helper.make_tensor_value_info("rows", types.UINT8, shape)],
        [helper.make_tensor_value_info("products", types.INT32, shape)],
        [onnx.numpy_helper.from_array(np.full(shape, 127, np.int8), "columns")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    serialized: bytes = model.SerializeToString()
    return serialized


def _is_self_contained(message: Any) -> bool:
    """Return whether the protobuf `message` nests no external data or custom operator."""
    if isinstance(message, onnx.TensorProto):
        return not message.external_data and message.data_location == message.DEFAULT
    if isinstance(message, onnx.NodeProto) and message.domain:
        return False
    return all(
        _is_self_contained(child)
        for field, value in message.ListFields()
        if field.message_type
        for child in ([value] if hasattr(value, "ListFields") else value)
    )


def _list_frozen_layers(layers: Mapping[str, LinearLayer]) -> list[str]:
    """Return the keys of the `layers` whose weight is the backbone's, sorted by weight name."""
    names = (
        name for name, layer in layers.items() if layer.weight_name.startswith(BACKBONE_PREFIX)
    )
    return sorted(names, key=lambda name: layers[name].weight_name)


def _capture_activations(
    model: onnx.ModelProto, inputs: Tensors, names: Collection[str]
) -> dict[str, FloatArray]:
    """Run the float `model` on `inputs`, and return the intermediate tensors called `names`."""
    if not names:
        return {}
    instrumented_model = onnx.ModelProto()
    instrumented_model.CopyFrom(model)
    instrumented_model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = open_session(instrumented_model.SerializeToString(), threads=1)
    return dict(zip(names, session.run(list(names), dict(inputs)), strict=True))


def _convert_input_to_float16(graph: onnx.GraphProto, name: str) -> None:
    """Make the input `name` of `graph` float16, and insert a Cast to float32 before its uses.

    ONNX Runtime casts much faster than numpy.
    """
    (value,) = (value for value in graph.input if value.name == name)
    value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for node in graph.node:
        node.input[:] = [
            f"wide/{name}" if input_name == name else input_name for input_name in node.input
        ]
    cast_node = helper.make_node("Cast", [name], [f"wide/{name}"], to=onnx.TensorProto.FLOAT)
    graph.node.insert(0, cast_node)


def _embed_initializers(graph: onnx.GraphProto, tensors: Tensors) -> None:
    """Remove the inputs of `graph` that are in `tensors`, and add the used ones as initializers."""
    used_names = {name for node in graph.node for name in node.input}
    remaining_inputs = [value for value in graph.input if value.name not in tensors]
    del graph.input[:]
    graph.input.extend(remaining_inputs)
    for name in sorted(used_names.intersection(tensors)):
        tensor = np.asarray(tensors[name], order="C")
        graph.initializer.append(onnx.numpy_helper.from_array(tensor, name))
