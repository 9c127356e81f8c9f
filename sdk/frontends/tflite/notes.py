"""What the user should be told about a file that imports well."""

from sdk import ops
from sdk.frontends.tflite.file import ABSENT, Operator, Subgraph
from sdk.ir import Graph
from sdk.ir.ports import input_names, output_names

# LiteRT has a dynamic-range kernel for each. These are the positions of its data and its first weights.
_DYNAMIC_RANGE = {
    "CONV_2D": (0, 1),
    "DEPTHWISE_CONV_2D": (0, 1),
    "TRANSPOSE_CONV": (2, 1),
    "FULLY_CONNECTED": (0, 1),
    "BATCH_MATMUL": (0, 1),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (0, 1),
    "SVDF": (0, 1),
}


def dynamic_range_notes(subgraphs: list[Subgraph]) -> list[str]:
    count = sum(_is_dynamic_range(operator, each) for each in subgraphs for operator in each.operators)
    layers = "1 layer has" if count == 1 else f"{count} layers have"
    note = (
        f"{layers} integer weights and float activations (dynamic-range, or hybrid, quantisation). Such a "
        "layer is computed in float, which is not LiteRT's arithmetic: that rounds the activations to 8 bits "
        "first, so its outputs differ. To match an interpreter exactly, quantise the model fully to int8."
    )
    return [note] if count else []


def numbering_notes(graph: Graph) -> list[str]:
    """Keras numbers its signature's names too, and the converter may then list them in another order."""
    moved = ", ".join(
        f"its {name} is {number} here"
        for names in (input_names(graph), output_names(graph))
        for name, number in zip(names.in_signature, names.numbered, strict=True)
        if name != number and name in names.numbered
    )
    return [f"The signature does not number in the file's order: {moved}."] if moved else []


def suppression_notes(graph: Graph) -> list[str]:
    """TensorFlow cuts the results to the boxes found, and its converter silently leaves that out."""
    layers = (node for node in graph.nodes if isinstance(node.op, ops.NonMaxSuppression))
    note = (
        "Non-maximum suppression fills its spare places with box 0, as in LiteRT, and nothing here says "
        "how many boxes it found. To tell them apart, return the scores too, which are 0 there, or the count "
        "from tf.raw_ops.NonMaxSuppressionV4."
    )
    return [note] if any(not any(graph.users[each] for each in node.outputs[1:]) for node in layers) else []


def _is_dynamic_range(operator: Operator, subgraph: Subgraph) -> bool:
    positions = _DYNAMIC_RANGE.get(operator.name)
    if not positions or max(positions) >= len(operator.inputs):
        return False
    data, weights = (operator.inputs[position] for position in positions)
    return (
        ABSENT not in (data, weights)
        and subgraph.tensors[data].dtype == "float32"
        and subgraph.tensors[weights].dtype in ("int4", "int8", "uint8")
    )
