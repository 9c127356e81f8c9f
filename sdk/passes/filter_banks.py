"""Skip the zeros of a filter bank, which converters write as a dense matrix though a bin is in two bands."""

from sdk import ops
from sdk.ir import Graph, Node, Value, constant, rewrite
from sdk.ops.movement import reshaped
from sdk.ops.signal import BandSums, Stft
from sdk.passes.context import PassContext

_MOST_USED = 0.2  # With a larger share of the weights in use, a dense product is as quick.
_BEFORE_BANDS = (ops.Elementwise, ops.Reshape, ops.StridedSlice, ops.Transpose, ops.Concat, ops.Sum)


def find_filter_banks(graph: Graph, context: PassContext) -> Graph:
    """Other layers keep their zeros, since a zero times an infinite input is NaN."""
    has_spectra = any(isinstance(node.op, Stft) for node in graph.nodes)
    return rewrite(graph, _as_bands) if has_spectra else graph


def _as_bands(node: Node) -> Value | None:
    if not isinstance(node.op, ops.FullyConnected):
        return None
    x, weights, *bias = node.inputs
    is_float = x.dtype == weights.dtype == node.output.dtype == "float32"
    if not (is_float and weights.is_constant and _is_spectrum(x)):
        return None
    if sum(len(BandSums.run_of(row)) for row in weights.array) > _MOST_USED * weights.type.size:
        return None
    sums = BandSums()(reshaped(x, (*node.output.shape[:-1], weights.shape[1])), weights)
    if not bias and node.op.activation == "none":
        return sums
    offsets = reshaped(bias[0], weights.shape[:1]) if bias else constant(0, "float32")
    return ops.Add(activation=node.op.activation, saturate=node.op.saturate)(sums, offsets)


def _is_spectrum(value: Value) -> bool:
    while value.node and isinstance(value.node.op, _BEFORE_BANDS):
        value = min(value.node.inputs, key=lambda each: each.is_constant)
    return bool(value.node and isinstance(value.node.op, Stft))
