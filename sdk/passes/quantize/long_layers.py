"""The recurrent layers that stay float loops. In integers each step has code and scales of its own."""

from sdk import ops
from sdk.ir import Node

MOST_INTEGER_STEPS = 256


def is_too_long(node: Node) -> bool:
    """Return whether the node is a float layer or loop with too many steps to be written out."""
    op, steps = node.op, 0
    if isinstance(op, ops.While):
        steps = op.turns or 0
    elif isinstance(op, ops.Lstm | ops.Gru):
        steps = node.inputs[0].shape[isinstance(op, ops.Lstm) and not op.time_major]
    return steps > MOST_INTEGER_STEPS and any(value.type.is_float for value in node.outputs)
