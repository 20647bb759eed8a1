"""Export of a PyTorch model to ONNX graphs that take every weight as a named input."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from polyspan.core.filesystem import WEIGHTS_FILE
from polyspan.nn.encoders.transformer import TransformerEncoder
from polyspan.nn.ensemble import Ensemble
from polyspan.nn.model import JointModel
from polyspan.nn.stored_weights import (
    get_backbone_tensor_name,
    get_stored_names,
    get_stored_weights,
)
from polyspan.storage.manifest import Manifest
from polyspan.storage.saved_model import (
    BACKBONE_PREFIX,
    ENCODER_GRAPH_FILE,
    RELATION_GRAPH_FILE,
    TRAINED_PREFIX,
    fold_generator,
    write_saved_model,
)
from polyspan.storage.weights import pack_weights

_OPSET_VERSION = 23  # the first with an Attention operator
# Stored names. The second output holds the scores of any entity head, and is read by position.
_ENCODER_OUTPUT_NAMES = ["states", "emissions"]
_RELATION_OUTPUT_NAMES = ["logits"]


class _GraphInput(NamedTuple):
    """A sample of one input of a graph, and the axes whose sizes may differ from the sample's."""

    sample: Tensor
    dynamic_axes: list[int]


def export_model(model_directory: Path, model: JointModel | Ensemble, manifest: Manifest) -> None:
    """Create `model_directory` with `manifest` and the weights and graphs of `model`.

    `model` is modified as by `export_graphs`, and cannot be trained afterwards.
    """
    manifest, weights = fold_generator(manifest, get_stored_weights(model))
    files = {WEIGHTS_FILE: pack_weights(weights), **export_graphs(model)}
    write_saved_model(model_directory, manifest, files)


def export_graphs(model: JointModel | Ensemble) -> dict[str, bytes]:
    """Return the serialized encoder graph and any relation graph of `model`, by file name.

    This leaves `model` on the CPU in float32, with untrained adapters in place of generated ones.
    """
    if isinstance(model.encoder, TransformerEncoder) and model.encoder.generator:
        model.encoder.generator.detach_adapters()
    model = model.cpu().float().eval()
    weight_names = {
        weight: TRAINED_PREFIX + name
        if weight.requires_grad
        else BACKBONE_PREFIX + get_backbone_tensor_name(name)
        for weight, name in get_stored_names(model).items()
    }
    inputs = {
        "vectors": _GraphInput(torch.zeros(3, 7, model.encoder.input_width), [0, 1]),
        "piece_counts": _GraphInput(torch.full([3], 7), [0]),
        "pooling": _GraphInput(torch.zeros(3, 5, 7), [0, 1, 2]),
        "word_counts": _GraphInput(torch.full([3], 5), [0]),
    }
    graphs = {ENCODER_GRAPH_FILE: _export_graph(model, inputs, _ENCODER_OUTPUT_NAMES, weight_names)}
    if model.relations:
        samples = model.relations.build_export_inputs(model.width)
        inputs = {name: _GraphInput(sample, [0]) for name, sample in samples.items()}
        graphs[RELATION_GRAPH_FILE] = _export_graph(
            model.relations, inputs, _RELATION_OUTPUT_NAMES, weight_names
        )
    return graphs


def _export_graph(
    module: nn.Module,
    inputs: Mapping[str, _GraphInput],
    output_names: list[str],
    weight_names: Mapping[Tensor, str],
) -> bytes:
    """Serialize `module.forward` as an ONNX graph with the outputs `output_names`.

    The graph takes `inputs`, followed by each weight that it uses, named by `weight_names`.
    """
    with _suppress_exporter_warnings():
        program: Any = torch.onnx.export(
            module,
            tuple(sample for sample, _ in inputs.values()),
            input_names=list(inputs),
            output_names=output_names,
            dynamic_shapes=tuple(
                dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values()
            ),
            opset_version=_OPSET_VERSION,
            optimize=False,  # constant folding would embed small weights in the graph
            verbose=False,
        )
        graph = program.model.graph
        for path, weight in module.named_parameters():
            value = graph.initializers.pop(path, None)
            if value is not None and value.uses():
                value.const_value = None
                value.name = weight_names[weight]
                graph.inputs.append(value)
        onnxscript.optimizer.optimize(program.model)
    # The optimizer renames an input that is also an output, as in a model with no context layer.
    for value, name in zip(graph.inputs, inputs, strict=False):
        value.name = name
    ClearMetadataAndDocStringPass()(program.model)  # stack traces contain local paths
    node_outputs = [output for node in graph for output in node.outputs]
    for value in (*graph.inputs, *graph.initializers.values(), *node_outputs):
        value.metadata_props.clear()
    serialized: bytes = ir.to_proto(program.model).SerializeToString()
    return serialized


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """Hide the exporter's warnings about PyTorch's internals, on which no user can act."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
