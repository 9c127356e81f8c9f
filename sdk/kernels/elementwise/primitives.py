"""Reduce a fused function to the primitives for which a loop has C."""

from collections.abc import Sequence

from sdk import ops
from sdk.ir import Graph, Node, Value, rewrite
from sdk.kernels.elementwise.linear_sum import linear_sum
from sdk.kernels.elementwise.scalar import COMBINERS, RULES


def is_loopable(node: Node) -> bool:
    """Return whether any element of the node's result can be computed on its own, in a loop."""
    op = node.op
    if not isinstance(op, ops.Elementwise | ops.Movement | ops.Reduction | ops.Resize):
        return False
    if node.expansion is not None:
        return all(map(is_loopable, node.expansion.nodes))
    return type(op) in RULES | COMBINERS or isinstance(op, ops.Strided | ops.Concat | ops.Gather | ops.Lookup)


def primitives(function: Graph) -> Graph:
    """Return the same function with every loopable operator expanded."""
    expanded = _expanded(function)
    return _with_scaling_expanded(expanded) if any(map(_scales, expanded.nodes)) else expanded


def _scales(node: Node) -> bool:
    return isinstance(node.op, ops.Dequantize) and node.inputs[0].type.quant is not None


def _expanded(function: Graph) -> Graph:
    def expand(node: Node) -> Sequence[Value] | None:
        if node.expansion is None or not is_loopable(node) or _scales(node):
            return None
        if isinstance(node.op, ops.Additive) and (line := linear_sum(node)):
            return (line.of(node.inputs[0], node.inputs[1], node.output.type),)
        return _expanded(node.expansion).inline(*node.inputs)

    return rewrite(function, expand)


def _with_scaling_expanded(function: Graph) -> Graph:
    """Expand each Dequantize, and round its product before any sum.

    In a fused multiply-add, 1 - 255 * (1 / 255) is not 0, so a quantised mask would not cancel.
    """
    products: set[Value] = set()

    def expand(node: Node) -> Sequence[Value] | None:
        if node.expansion and _scales(node):
            products.update(results := _expanded(node.expansion).inline(*node.inputs))
            return results
        if products.isdisjoint(node.inputs):
            return None
        if isinstance(node.op, ops.Additive | ops.Sum):
            return node.op.apply(*(ops.Rounded()(x) if x in products else x for x in node.inputs))
        if node.output.dtype == "float32":  # A C compiler finds the product through a move or a negation.
            products.add(node.output)
        return None

    return rewrite(function, expand)
