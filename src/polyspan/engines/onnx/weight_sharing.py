"""Storage of a backbone's int8 weights in a file that sessions memory-map and therefore share.

ONNX Runtime prepacks such weights for the CPU in each session's private memory, unless the file
contains the prepacked layout too. A layout from another CPU or version is ignored and recomputed.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper

from polyspan.engines.onnx.quantization import CONTRIB_DOMAIN, INT8_MATMUL_OP

StoreFile = Callable[[Path], str]
"""Moves a file into the directory of the compiled graphs, and returns its new name."""


def build_shared_initializers(
    weights: Mapping[str, NDArray[Any]], store_file: StoreFile
) -> list[TensorProto]:
    """Pass a file of the prepacked `weights` to `store_file`; return initializers that refer to it.

    Equal weights in the same order produce the same file, regardless of their names.
    """
    with TemporaryDirectory() as directory:
        graph_path, data_path = Path(directory, "products.onnx"), Path(directory, "weights")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.optimized_model_filepath = str(graph_path)
        for key, value in {
            "optimized_model_external_initializers_file_name": data_path.name,
            "optimized_model_external_initializers_min_size_in_bytes": "1",
            "save_external_prepacked_constant_initializers": "1",
        }.items():
            options.add_session_config_entry(f"session.{key}", value)
        matmul_model = _build_matmul_model(list(weights.values()))
        onnxruntime.InferenceSession(matmul_model, options, providers=["CPUExecutionProvider"])
        initializers = list(onnx.load(graph_path, load_external_data=False).graph.initializer)
        location = store_file(data_path)
    names = list(weights)
    for initializer in initializers:
        initializer.name = names[int(initializer.name)]
        (entry,) = (entry for entry in initializer.external_data if entry.key == "location")
        entry.value = location
    return initializers


def _build_matmul_model(weights: list[NDArray[Any]]) -> bytes:
    """Return a serialized model with an int8 MatMul for each of `weights` [inputs, outputs]."""
    names = list(map(str, range(len(weights))))
    nodes = [
        helper.make_node(
            INT8_MATMUL_OP, ["rows", name, "scale", "scale"], [f"{name}'"], domain=CONTRIB_DOMAIN
        )
        for name in names
    ]
    graph = helper.make_graph(
        nodes,
        "products",
        [
            helper.make_tensor_value_info("rows", TensorProto.UINT8, None),
            helper.make_tensor_value_info("scale", TensorProto.FLOAT, []),
        ],
        [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes],
        list(map(onnx.numpy_helper.from_array, weights, names, strict=True)),
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(CONTRIB_DOMAIN, 1)]
    model: bytes = helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    return model
