"""State that is extended and shifted where it is kept, as a streaming layer's is, with no second buffer."""

import math

from sdk import ops
from sdk.ir import Graph, Value


def extended_state(graph: Graph) -> dict[Value, Value]:
    """Find the state that only heads a concatenation, and so can lie inside that. Map each to that result."""
    found = {}
    for param, _ in graph.state:
        user, *others = graph.users[param] or [None]
        if user and not others and isinstance(user.op, ops.Concat) and user.inputs[0] is param:
            whole = user.output
            # The state pool is never shared, so it should hold little else.
            if whole.type.size <= 2 * param.type.size and math.prod(whole.shape[: user.op.axis]) == 1:
                found[param] = whole
    return found


def shifted_state(graph: Graph) -> dict[Value, int]:
    """Find the next states that are a run of bytes in their own extended state, and where each starts."""
    extended, found = extended_state(graph), {}
    for param, result in graph.state:
        node = result.node
        if node and isinstance(node.op, ops.StridedSlice) and node.inputs[0] is extended.get(param):
            (whole,) = node.inputs
            if len(graph.users[result]) == 1 and set(node.op.strides or [1]) == {1}:
                found[result] = node.op.view(whole.shape, result.shape)[0] * whole.type.itemsize
    return found
