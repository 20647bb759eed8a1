"""Sequence packing: rewrites the student's graph to encode windows without padding.

All pieces of a batch form a single row, so that each weight matrix is read once. Attention loops
over windows of unequal lengths, so a window's output does not depend on its batch.
"""

import onnx
import onnx.parser

# Templates in ONNX text syntax. Uppercase names are placeholders. The other names are part of the
# compiled graphs, so changing them requires a new cache layout version.
_PACK_TEMPLATE = """pack () => () {
    zero = Constant <value = int64 {0}> ()
    one = Constant <value = int64 {1}> ()
    first_axis = Constant <value = int64[1] {0}> ()
    second_axis = Constant <value = int64[1] {1}> ()
    padded_shape = Shape (PADDED)
    longest = Gather (padded_shape, one)
    n_windows = Gather (padded_shape, zero)
    places = Range (zero, longest, one)
    count_column = Unsqueeze (piece_counts, second_axis)
    is_present = Less (places, count_column)
    present_by_axis = NonZero (is_present)
    present = Transpose (present_by_axis)
    present_row = Unsqueeze (present, first_axis)
    packed = GatherND (PADDED, present_row)
    ends = CumSum (count_column, zero)
    starts = Sub (ends, count_column)
    shortest = ReduceMin <keepdims = 0> (piece_counts)
    is_even = Equal (shortest, longest)
    leading_shape = Shape <end = 2> (PADDED)
    any_width = Constant <value = int64[1] {-1}> ()
    stack_shape = Concat <axis = 0> (leading_shape, any_width)
}"""
_ATTENTION_TEMPLATE = """attend () => () {
    ATTENDED = If (is_even) <
        then_branch = together () => (float[1, ?, ?] all) {
            query = Reshape (QUERY, stack_shape)
            key = Reshape (KEY, stack_shape)
            value = Reshape (VALUE, stack_shape)
            stack = ATTENTION (query, key, value)
            row_shape = Shape (QUERY)
            all = Reshape (stack, row_shape)
        },
        else_branch = apart () => (float[1, ?, ?] all) {
            no_parts = SequenceEmpty ()
            parts = Loop (n_windows, , no_parts) <body = each (
                int64 window, bool goes_on, seq(float[1, ?, ?]) before
            ) => (bool more, seq(float[1, ?, ?]) after) {
                more = Identity (goes_on)
                start = Gather (starts, window)
                end = Gather (ends, window)
                query = Slice (QUERY, start, end, second_axis)
                key = Slice (KEY, start, end, second_axis)
                value = Slice (VALUE, start, end, second_axis)
                part = ATTENTION (query, key, value)
                after = SequenceInsert (before, part)
            }>
            all = ConcatFromSequence <axis = 1> (parts)
        }
    >
}"""
_UNPACK_TEMPLATE = """unpack () => () {
    rows = Squeeze (PACKED, first_axis)
    unbounded = Add (starts, places)
    sources = Where (is_present, unbounded, zero)
    unpacked = Gather (rows, sources)
}"""


def pack_windows(graph: onnx.GraphProto) -> None:
    """Rewrite `graph` in place to run on all windows' pieces in one row, without padding.

    Attention still runs within each window, and the graph's inputs and outputs remain padded.
    """
    nodes: list[onnx.NodeProto] = []
    is_packed = False
    for node in graph.node:
        if node.op_type == "Attention":
            names = dict(zip(("QUERY", "KEY", "VALUE"), node.input, strict=False))
            nodes += _instantiate_template(
                _ATTENTION_TEMPLATE, node, ATTENDED=node.output[0], **names
            )
            continue
        if node.op_type == "LayerNormalization" and not is_packed:
            nodes += _instantiate_template(_PACK_TEMPLATE, node, PADDED=node.input[0])
            node.input[0], is_packed = "packed", True
        if node.op_type == "MatMul" and node.input[0] == "pooling":
            nodes += _instantiate_template(_UNPACK_TEMPLATE, node, PACKED=node.input[1])
            node.input[1] = "unpacked"
        nodes.append(node)
    graph.CopyFrom(
        onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
    )


def _instantiate_template(
    template: str, original_node: onnx.NodeProto, **names: str
) -> list[onnx.NodeProto]:
    """Return the nodes of `template`, with its placeholders replaced by `names`.

    An ATTENTION node takes the operator and attributes of `original_node`. Names are substituted
    after parsing, because they may come from an untrusted model.
    """

    def substitute_names(graph: onnx.GraphProto) -> None:
        """Replace placeholder names and ATTENTION nodes in `graph` and its subgraphs."""
        for node in graph.node:
            for values in (node.input, node.output):
                values[:] = [names.get(name, name) for name in values]
            for attribute in node.attribute:
                substitute_names(attribute.g)
            if node.op_type == "ATTENTION":
                node.op_type = original_node.op_type
                node.attribute.extend(original_node.attribute)

    substitute_names(parsed := onnx.parser.parse_graph(template))
    return list(parsed.node)
