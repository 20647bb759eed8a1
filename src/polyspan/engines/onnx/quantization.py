"""Int8 quantization of the linear layers in a float ONNX graph.

Weights have a scale per output channel. Activations have a dynamic scale per piece or, if their
range is known, a static scale, which is faster. ONNX Runtime's dynamic quantization uses a single
scale for the whole batch, which would make a result depend on the other inputs in its batch.
"""

from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from polyspan.engines.protocol import FloatArray

CONTRIB_DOMAIN = "com.microsoft"
INT8_MATMUL_OP = "MatMulIntegerToFloat"
_STATIC_SMOOTHING_STRENGTH = 0.75  # SmoothQuant's migration strength
_UINT8_ZERO_POINT = 128


class LinearLayer(NamedTuple):
    """The tensor names in a linear layer, `input @ weight.T`."""

    input_name: str
    weight_name: str


def find_linear_layers(
    graph: onnx.GraphProto, weight_names: Container[str]
) -> dict[str, LinearLayer]:
    """Return the layers of `graph` that multiply by one of `weight_names`, by MatMul output name.

    A layer that directly feeds a graph output is excluded, so that it stays in float32.
    """
    output_names = {output.name for output in graph.output}
    final_input_names = {
        name for node in graph.node if node.output[0] in output_names for name in node.input
    }
    transposed = {
        node.output[0]: node.input[0]
        for node in graph.node
        if node.op_type == "Transpose" and node.input[0] in weight_names
    }
    return {
        node.output[0]: LinearLayer(node.input[0], transposed[node.input[1]])
        for node in graph.node
        if node.op_type == "MatMul"
        and node.input[1] in transposed
        and node.output[0] not in final_input_names
    }


def get_int8_weight_name(matmul_output_name: str) -> str:
    """Return the name of the int8 weight of the MatMul that outputs `matmul_output_name`."""
    return f"int8/{matmul_output_name}"


def compute_smoothing_scales(sample: FloatArray, weight: FloatArray) -> FloatArray:
    """Return SmoothQuant scales [inputs] that divide the activations and multiply the weights.

    `sample` [..., inputs] has typical activations, and `weight` is [outputs, inputs]. Without
    smoothing, a transformer's few outlier channels would consume the 8-bit range of a row.
    """
    rows = np.abs(sample.reshape(-1, sample.shape[-1]))
    rows /= np.maximum(rows.max(axis=1, keepdims=True), 1e-12)
    activation_rms = np.sqrt(np.mean(rows**2, axis=0))
    weight_rms = np.sqrt(np.mean(weight**2, axis=0))
    # Adding the means keeps a channel that is inactive in the sample from being amplified.
    ratio = (activation_rms + activation_rms.mean() + 1e-12) / (
        weight_rms + weight_rms.mean() + 1e-12
    )
    smoothing_scales: FloatArray = np.sqrt(ratio)
    return smoothing_scales


def quantize_linear_layers(
    model: onnx.ModelProto,
    layers: Mapping[str, LinearLayer],
    weights: Mapping[str, FloatArray],
    samples: Mapping[str, FloatArray],
    ranges: Mapping[str, FloatArray],
    *,
    unsigned: bool,
) -> dict[str, NDArray[Any]]:
    """Quantize `layers` of `model` in place, and return the new tensors that they require.

    `weights` has each layer's matrix [outputs, inputs]. Each layer's input name is a key of
    `ranges`, the minimum and maximum [2, inputs] of each channel, or of `samples`, typical
    activations [..., inputs]. `unsigned` stores weights as uint8, which gives the same results on
    CPUs where uint8 times int8 saturates.
    """
    graph = model.graph
    rewriter = _GraphRewriter(unsigned)
    activations: dict[str, _DynamicActivation | _StaticActivation] = {}  # Q, K and V share an input
    for node in graph.node:
        layer = layers.get(node.output[0])
        if layer is None:
            rewriter.copy_node(node, weights)
            continue
        if (input_name := layer.input_name) not in activations:
            consumers = (other for other in layers.values() if other.input_name == input_name)
            consumer_weights = np.concatenate([weights[other.weight_name] for other in consumers])
            activations[input_name] = (
                rewriter.quantize_static(input_name, ranges[input_name])
                if input_name in ranges
                else rewriter.quantize_dynamic(
                    input_name, compute_smoothing_scales(samples[input_name], consumer_weights)
                )
            )
        rewriter.add_matmul(activations[input_name], weights[layer.weight_name], node.output[0])

    required_names = {output.name for output in graph.output}
    live_nodes = []
    for node in reversed(rewriter.nodes):
        if required_names.intersection(node.output):
            required_names.update(node.input)
            live_nodes.append(node)
    graph.CopyFrom(
        helper.make_graph(
            live_nodes[::-1], graph.name, graph.input, graph.output, graph.initializer
        )
    )
    model.opset_import.append(helper.make_opsetid(CONTRIB_DOMAIN, 1))
    return rewriter.tensors


class _DynamicActivation(NamedTuple):
    """The tensor names of an activation quantized per row, and its `smoothing_scales` [inputs]."""

    quantized: str  # [rows, width]
    scales: str  # [rows, 1]
    leading_shape: str
    smoothing_scales: FloatArray


class _StaticActivation(NamedTuple):
    """The tensor names of a statically quantized activation, and `smoothing_scales` [inputs]."""

    quantized: str
    scale: str
    zero_point: str
    smoothing_scales: FloatArray


class _GraphRewriter:
    """Collects the `nodes` and `tensors` of a quantized graph, with uint8 weights if `unsigned`."""

    def __init__(self, unsigned: bool) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: dict[str, NDArray[Any]] = {}
        self._unsigned = unsigned
        self._zero_point = self._add_constant("middle", np.uint8(_UINT8_ZERO_POINT))
        self._static_matmul_inputs: dict[str, list[str]] = {}  # by output name

    def copy_node(self, node: onnx.NodeProto, weight_names: Container[str]) -> None:
        """Append `node` to the new graph.

        If it adds a bias in `weight_names` to a statically quantized MatMul, an int8 MatMul with
        that bias is appended instead.
        """
        if (
            node.op_type == "Add"
            and node.input[0] in self._static_matmul_inputs
            and node.input[1] in weight_names
        ):
            inputs = [*self._static_matmul_inputs[node.input[0]], node.input[1]]
            node = helper.make_node(INT8_MATMUL_OP, inputs, node.output, domain=CONTRIB_DOMAIN)
        self.nodes.append(node)

    def quantize_static(self, input_name: str, channel_ranges: FloatArray) -> _StaticActivation:
        """Add nodes that smooth `input_name` and quantize it to uint8 with one fixed scale.

        The scales come from `channel_ranges` [2, inputs], each channel's minimum and maximum.
        Returns the new tensors' names and the smoothing scales.
        """
        max_magnitudes = np.abs(channel_ranges).max(axis=0)
        smoothing_scales = (
            max_magnitudes + max_magnitudes.mean() / 2 + 1e-12
        ) ** _STATIC_SMOOTHING_STRENGTH
        smoothed_ranges = channel_ranges / smoothing_scales
        low, high = min(smoothed_ranges.min(), 0), max(smoothed_ranges.max(), 1e-6)
        scale = self._add_constant(f"scale/{input_name}", np.float32((high - low) / 255))
        zero_point = self._add_constant(
            f"zero/{input_name}", np.uint8(round(-255 * low / (high - low)))
        )
        quantized = self._add_node(
            "QuantizeLinear", self._add_smoothing(input_name, smoothing_scales), scale, zero_point
        )
        return _StaticActivation(quantized, scale, zero_point, smoothing_scales)

    def quantize_dynamic(self, input_name: str, smoothing_scales: FloatArray) -> _DynamicActivation:
        """Add nodes that divide `input_name` by `smoothing_scales` [inputs] and quantize to uint8.

        Each row's scale is computed at run time from its largest magnitude. Returns the new
        tensors' names.
        """
        last_axis = self._add_constant("last_axis", np.array([-1], np.int64))
        rows = self._add_node("Flatten", self._add_smoothing(input_name, smoothing_scales), axis=-1)
        # Two reductions only read the rows, whereas Abs would also write a copy.
        row_max = self._add_node("ReduceMax", rows, last_axis, keepdims=0)
        row_min = self._add_node("ReduceMin", rows, last_axis, keepdims=0)
        epsilon = self._add_constant("floor", np.float32(1e-12))
        max_magnitude = self._add_node("Max", row_max, self._add_node("Neg", row_min), epsilon)
        scales = self._add_node(
            "Mul", max_magnitude, self._add_constant("step", np.float32(1 / 127))
        )
        zero_points = self._add_node("Expand", self._zero_point, self._add_node("Shape", scales))
        return _DynamicActivation(
            self._add_node("QuantizeLinear", rows, scales, zero_points, axis=0),
            self._add_node("Unsqueeze", scales, last_axis),
            self._add_node("Shape", input_name, end=-1),
            smoothing_scales,
        )

    def add_matmul(
        self,
        activation: _DynamicActivation | _StaticActivation,
        weight: FloatArray,
        output_name: str,
    ) -> None:
        """Quantize `weight` [outputs, inputs] to 8 bits, and add its product with `activation`.

        The weight absorbs the smoothing scales, and has a scale per output channel. The float
        result is named `output_name`.
        """
        matrix = (weight * activation.smoothing_scales).T
        scales = np.maximum(np.abs(matrix).max(axis=0), 1e-12) / np.float32(127)
        quantized_weight = np.rint(matrix / scales).astype(np.int8)
        if self._unsigned:
            quantized_weight = quantized_weight.view(np.uint8) ^ _UINT8_ZERO_POINT
        inputs = [
            activation.quantized,
            self._add_constant(get_int8_weight_name(output_name), quantized_weight),
            activation.scale
            if isinstance(activation, _StaticActivation)
            else self._add_constant("one", np.float32(1)),
            self._add_constant(f"scales/{output_name}", scales),
            activation.zero_point
            if isinstance(activation, _StaticActivation)
            else self._zero_point,
            self._zero_point if self._unsigned else "",
        ]
        if isinstance(activation, _StaticActivation):
            self._static_matmul_inputs[output_name] = inputs
            self.nodes.append(
                helper.make_node(INT8_MATMUL_OP, inputs, [output_name], domain=CONTRIB_DOMAIN)
            )
            return
        product = self._add_node(INT8_MATMUL_OP, *inputs, domain=CONTRIB_DOMAIN)
        width = self._add_constant(f"width/{len(scales)}", np.array([len(scales)], np.int64))
        shape = self._add_node("Concat", activation.leading_shape, width, axis=0)
        scaled = self._add_node("Mul", product, activation.scales)
        self.nodes.append(helper.make_node("Reshape", [scaled, shape], [output_name]))

    def _add_smoothing(self, input_name: str, smoothing_scales: FloatArray) -> str:
        """Add a node that divides `input_name` by `smoothing_scales`; return its output name."""
        return self._add_node(
            "Mul", input_name, self._add_constant(f"balance/{input_name}", 1 / smoothing_scales)
        )

    def _add_node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Append an `operator` node with `inputs` and `attributes`, and return its output name."""
        output = f"int8/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def _add_constant(self, name: str, value: Any) -> str:
        """Register `value` as the tensor `name`, and return `name`."""
        self.tensors[name] = np.asarray(value)
        return name
