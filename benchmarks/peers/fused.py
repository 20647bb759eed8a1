"""Builds an XLM-R tagger from ONNX Runtime's fused operators.

ONNX Runtime's optimizer fuses only the graphs of some exporters, so the graph is built directly.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

_FIRST_POSITION_ID = 2
_STANDARD_OPERATORS = ("MatMul", "Add", "Gelu", "LayerNormalization")


def build_fused_model(directory: Path) -> onnx.ModelProto:
    """Return the transformers tagger in `directory` as a float32 ONNX model.

    Its inputs are "ids" and "mask", both [batch, pieces], and its output is [batch, pieces, tags].
    """
    config = json.loads((directory / "config.json").read_text())
    checkpoint = load_file(directory / "model.safetensors")
    weights = {name.removeprefix("roberta."): tensor for name, tensor in checkpoint.items()}
    epsilon = config["layer_norm_eps"]
    nodes: list[onnx.NodeProto] = []
    initializers: list[TensorProto] = []

    def add_node(operator: str, *inputs: Any, output_count: int = 1, **attributes: Any) -> Any:
        """Append an `operator` node, and return its output name, or a list of `output_count`.

        Each of `inputs` is a tensor name, or an array that becomes an initializer.
        """
        input_names = [
            value if isinstance(value, str) else f"c{len(initializers)}-{index}"
            for index, value in enumerate(inputs)
        ]
        initializers.extend(
            numpy_helper.from_array(np.ascontiguousarray(value), name)
            for value, name in zip(inputs, input_names, strict=True)
            if not isinstance(value, str)
        )
        outputs = [f"n{len(nodes)}-{index}" for index in range(output_count)]
        domain = "" if operator in _STANDARD_OPERATORS else "com.microsoft"
        nodes.append(helper.make_node(operator, input_names, outputs, domain=domain, **attributes))
        return outputs[0] if output_count == 1 else outputs

    def add_linear(input_name: str, prefix: str) -> str:
        """Apply the linear layer `prefix` to the tensor `input_name`. Return the output name."""
        product = add_node("MatMul", input_name, weights[f"{prefix}.weight"].T)
        return add_node("Add", product, weights[f"{prefix}.bias"])

    def add_residual_norm(input_name: str, residual_name: str, prefix: str) -> str:
        """Project `input_name`, add `residual_name` and normalize, with the weights of `prefix`."""
        norm = weights[f"{prefix}.LayerNorm.weight"], weights[f"{prefix}.LayerNorm.bias"]
        # SkipLayerNormalization is slower than these two operators.
        total = add_node("Add", add_linear(input_name, f"{prefix}.dense"), residual_name)
        return add_node("LayerNormalization", total, *norm, epsilon=epsilon)

    positions = weights["embeddings.position_embeddings.weight"][_FIRST_POSITION_ID:]
    states, lengths = add_node(
        "EmbedLayerNormalization",
        *("ids", "", weights["embeddings.word_embeddings.weight"]),
        *(positions + weights["embeddings.token_type_embeddings.weight"], ""),
        *(weights["embeddings.LayerNorm.weight"], weights["embeddings.LayerNorm.bias"], "mask"),
        output_count=2,
        epsilon=epsilon,
    )
    for layer_index in range(config["num_hidden_layers"]):
        layer = f"encoder.layer.{layer_index}"
        weight, bias = (
            np.concatenate(
                [
                    weights[f"{layer}.attention.self.{projection}.{parameter}"]
                    for projection in ("query", "key", "value")
                ]
            )
            for parameter in ("weight", "bias")
        )
        head_count = config["num_attention_heads"]
        attended = add_node("Attention", states, weight.T, bias, lengths, num_heads=head_count)
        states = add_residual_norm(attended, states, f"{layer}.attention.output")
        intermediate = add_node("Gelu", add_linear(states, f"{layer}.intermediate.dense"))
        states = add_residual_norm(intermediate, states, f"{layer}.output")
    logits = add_linear(states, "classifier")
    graph = helper.make_graph(
        nodes,
        "tagger",
        [
            helper.make_tensor_value_info(name, TensorProto.INT32, ["b", "p"])
            for name in ("ids", "mask")
        ],
        [helper.make_tensor_value_info(logits, TensorProto.FLOAT, ["b", "p", "t"])],
        initializers,
    )
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)
