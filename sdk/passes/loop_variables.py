"""Have each loop carry less from turn to turn. Dead code then removes what nothing reads any more."""

from collections.abc import Sequence
from dataclasses import replace

from sdk import ops
from sdk.ir import Graph, Node, Value, originating_from, rewrite
from sdk.ops.control import InPlaceBody
from sdk.ops.elementwise import scalar_like
from sdk.ops.movement import reshaped, unshaped
from sdk.passes.context import PassContext


def trim_loop_variables(graph: Graph, context: PassContext) -> Graph:
    if not any(isinstance(node.op, ops.While) for node in graph.nodes):
        return graph
    return _with_short_lists(rewrite(graph, _with_one_counter))


def _counters(op: ops.While, initial: Sequence[Value]) -> list[int]:
    """Find the positions of the variables that count the turns from 0."""

    def is_number(value: Value, number: int) -> bool:
        is_plain = value.dtype in ("int32", "int64") and not value.type.quant and value.shape == ()
        return is_plain and value.is_constant and value.array == number

    return [
        position
        for position, (param, result) in enumerate(zip(op.body.params, op.body.results, strict=True))
        if (step := result.node) and step.op == ops.Add() and step.inputs[0] is param
        if is_number(initial[position], 0) and is_number(step.inputs[1], 1)
    ]


def _with_one_counter(node: Node) -> Sequence[Value] | None:
    """Read the first counter in place of the others. Keras counts the turns, and also the time steps."""
    op = node.op
    if not isinstance(op, ops.While) or len(counters := _counters(op, node.inputs)) < 2:
        return None
    twins = [at for at in counters[1:] if node.inputs[at].type == node.inputs[counters[0]].type]

    def merged(function: Graph) -> Graph:
        params = function.params
        arguments = [params[counters[0] if at in twins else at] for at in range(len(params))]
        return Graph(params, function.inline(*arguments))

    return ops.While(merged(op.condition), merged(op.body), op.turns).apply(*node.inputs)


def _with_short_lists(graph: Graph) -> Graph:
    """Keep only the last item of a list if no other is read, as after a layer without `return_sequences`."""
    copies: dict[Value, Value] = {}
    for node in graph.nodes:
        inputs = [copies.get(value, value) for value in node.inputs]
        with originating_from(node.origin):
            if isinstance(node.op, ops.While) and (lists := _read_at_the_end(node.op, node, graph)):
                results = _keeping_last_items(node.op, inputs, lists)
            elif _takes_last_item(node) and inputs[0].shape != node.inputs[0].shape:
                results = (reshaped(inputs[0], node.output.shape),)
            else:
                results = node.with_inputs(inputs).outputs
        copies.update(zip(node.outputs, results, strict=True))
    return graph.with_body(graph.params, [copies.get(value, value) for value in graph.results])


def _takes_last_item(node: Node | None) -> bool:
    if not (node and isinstance(node.op, ops.StridedSlice)):
        return False
    shape = node.inputs[0].shape
    return bool(shape) and node.op.ranges(shape) == ops.StridedSlice.along(0, -1, None).ranges(shape)


def _read_at_the_end(op: ops.While, loop: Node, graph: Graph) -> dict[int, Value]:
    """Find the lists that the loop fills in order, and of which only the last item is read.

    Each one's position is given with the item that a turn sets.
    """
    counters = [op.body.params[at] for at in _counters(op, loop.inputs)]
    return {
        at: setter.inputs[2]
        for at, setter in InPlaceBody(op.body).lists.items()
        if unshaped(setter.inputs[1]) in counters and op.turns == loop.outputs[at].shape[0]
        if all(map(_takes_last_item, graph.users[loop.outputs[at]]))
        if not op.condition.users[op.condition.params[at]]
    }


def _keeping_last_items(op: ops.While, initial: Sequence[Value], items: dict[int, Value]) -> Sequence[Value]:
    """Apply the loop with each of these items in place of its list."""

    def params(function: Graph) -> list[Value]:
        return [Value(items[at].type) if at in items else param for at, param in enumerate(function.params)]

    condition = Graph(params(op.condition), op.condition.results)
    body = Graph(params(op.body), [items.get(at, result) for at, result in enumerate(op.body.results)])
    first = [_blank(items[at]) if at in items else value for at, value in enumerate(initial)]
    return replace(op, condition=condition, body=body).apply(*first)


def _blank(like: Value) -> Value:
    return ops.BroadcastTo(like.shape)(scalar_like(0, like))
