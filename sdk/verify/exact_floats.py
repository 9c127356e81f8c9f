"""The float results that no device rounds. Masks such as `mask * 1e9 - 1e9` are made of them."""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from sdk import ops
from sdk.ir import Array, Node, Value
from sdk.verify.intervals import Interval

HALF_UNIT = 2.0**-11  # This is the greatest relative error of a rounding to half precision.

_HALF = np.finfo(np.float16)
_ABSORBING_MARGIN = 4  # A score may be added in pieces.
_NEVER_ROUND = (
    *(ops.Movement, ops.DynamicUpdateSlice, ops.Dequantize, ops.Quantize, ops.Rounded, ops.Lookup),
    *(ops.Clip, ops.Select, ops.Minimum, ops.Maximum, ops.Abs, ops.Floor, ops.Ceil, ops.Round),
    *(ops.ReduceMax, ops.ReduceMin, ops.MaxPool2D, ops.TopK, ops.Remainder),
)

_rounding_nodes = WeakKeyDictionary[Node, bool]()


def inner_nodes(node: Node) -> Iterator[Node]:
    graphs = node.op.functions.values() or ([node.expansion] if node.expansion else [])
    return (inner for graph in graphs for inner in graph.nodes)


def rounds(node: Node) -> bool:
    """Return whether a right device may differ from the reference in this node, given the same inputs."""
    if node not in _rounding_nodes:
        has_floats = any(value.type.is_float for value in (*node.inputs, *node.outputs))
        if isinstance(node.op, _NEVER_ROUND) or not (has_floats or node.op.functions):
            answer = False
        elif node.op.functions or node.expansion:
            answer = any(map(rounds, inner_nodes(node)))
        elif isinstance(node.op, ops.Cast):  # A C compiler may keep more precision than half has.
            answer = node.op.dtype == "float16"
        else:
            answer = any(value.type.is_float for value in node.outputs)
        _rounding_nodes[node] = answer
    return _rounding_nodes[node]


def are_flags(array: Array) -> Array:
    return np.asarray((array == 0) | (np.abs(array) == 1))


def are_unrounded(
    node: Node, value: Array, operands: Sequence[Array], certain: Sequence[Array], reaches: Sequence[Array]
) -> Array:
    """Find the elements of an elementwise node's `value` that every device gets, with or without an FMA.

    An operand is `certain` where every device has the same number, and its magnitude is at most its reach.
    """
    op, zeros = node.op, np.zeros(value.shape, bool)
    if not any(each.any() for each in certain):
        return zeros
    if isinstance(op, ops.Cast):
        found = zeros | (certain[0] & (operands[0] == value))
    elif isinstance(op, ops.Additive | ops.Mul):
        both = certain[0] & certain[1]
        found = zeros | (both & _is_representable(op, value, *operands) if both.any() else False)
    else:
        return zeros
    if isinstance(op, ops.Additive):  # A mask swallows a score, whatever the score's last bits are.
        for mask, score in ((0, 1), (1, 0)):
            if not _may_become_a_bias(node.inputs[mask]) and certain[mask].any():
                wide = np.promote_types(value.dtype, np.float32)  # A C compiler may add halves in float32.
                size = np.abs(operands[mask], dtype=wide)
                found |= certain[mask] & (size - _ABSORBING_MARGIN * reaches[score].astype(wide) == size)
    return np.asarray(found & _is_normal(value, value.dtype)) if found.any() else zeros


def counts_flags(node: Node, inputs: Sequence[Interval]) -> bool:
    """Return whether the node only adds up zeros and ones, which any order of summing does exactly."""
    return (
        isinstance(node.op, ops.Sum | ops.CumSum | ops.MatMul)
        and node.output.dtype == "float32"
        and not any(value.type.quant for value in node.inputs)
        and all(x.is_exact and x.value.size < 2**24 and are_flags(x.value).all() for x in inputs)
    )


def are_kept_by_half(array: Array) -> Array:
    """Find the numbers that a model in half precision has unchanged: it holds them exactly, or not at all."""
    is_held = (array.astype(np.float16) == array) & _is_normal(array, _HALF.dtype)
    return np.asarray(is_held | (np.abs(array) > _HALF.max))


def _may_become_a_bias(value: Value) -> bool:
    """A pass may add such a constant to a layer's bias, and so round that."""
    return value.is_constant and value.type.size in (1, *value.shape[-1:])


def _is_representable(op: ops.Arithmetic, value: Array, a: Array, b: Array) -> Array:
    if isinstance(op, ops.Mul):
        if value.dtype == np.float64:
            return are_flags(a) | are_flags(b)
        return np.asarray(a.astype(np.float64) * b == value)
    # Taking away the larger term is always exact, and so shows any error.
    b = -b if isinstance(op, ops.Sub) else b
    return np.asarray((value - a == b) & (value - b == a))


def _is_normal(array: Array, dtype: np.dtype[np.floating]) -> Array:
    """A vector unit may flush smaller numbers to zero."""
    return np.asarray((array == 0) | (np.abs(array) >= np.finfo(dtype).smallest_normal))
