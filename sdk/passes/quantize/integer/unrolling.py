"""Loops and recurrent layers as straight code, since an NPU has no control flow."""

from collections.abc import Sequence

import numpy as np

from sdk import ops
from sdk.ir import Call, Graph, Node, Value, constant, rewrite
from sdk.ir.limits import MOST_OPERATORS
from sdk.ir.rewrite import Replacement, inline_rewritten
from sdk.ops.movement import reshaped
from sdk.ops.recurrent import GATES
from sdk.ops.time_steps import Recurrence
from sdk.passes.fold_constants import folded
from sdk.passes.quantize.integer.storage import reals
from sdk.passes.quantize.long_layers import is_too_long


def unrolled(graph: Graph) -> Graph:
    """Open calls, float recurrent layers, and loops whose number of turns is known, unless they are long."""
    return rewrite(graph, _opened)


def _opened(node: Node) -> Replacement:
    op = node.op
    if is_too_long(node):
        return None
    if isinstance(op, Call):
        return inline_rewritten(op.function, node.inputs, _opened)
    if isinstance(op, ops.While):
        return _turns(op, node.inputs)
    if isinstance(op, ops.If) and node.inputs[0].is_constant:
        return inline_rewritten(
            op.then if node.inputs[0].array.item() else op.otherwise, node.inputs[1:], _opened
        )
    if (
        isinstance(op, ops.Lstm)
        and node.inputs[0].type.is_float
        and all(v.is_constant for v in node.inputs[3:])
    ):
        return _lstm(op, *node.inputs)
    if isinstance(op, ops.Gru):
        return _gru(op, *node.inputs)
    if isinstance(op, ops.SetItem) and node.inputs[1].is_constant and node.expansion:
        return inline_rewritten(node.expansion, node.inputs, _opened)
    if isinstance(op, ops.DynamicSlice) and node.inputs[1].is_constant:
        start = node.inputs[1].array
        return ops.StridedSlice(tuple(start.tolist()), tuple((start + op.size).tolist()))(node.inputs[0])
    if isinstance(op, ops.DynamicUpdateSlice) and node.inputs[2].is_constant:
        x, update, corner = node.inputs
        return _updated(x, update, np.clip(corner.array, 0, np.subtract(x.shape, update.shape)).tolist())
    return folded(node)


def _turns(op: ops.While, values: Sequence[Value]) -> Sequence[Value] | None:
    for _ in range(MOST_OPERATORS // max(len(op.body.nodes), 1)):
        (flag,) = inline_rewritten(op.condition, values, _opened)
        if not flag.is_constant:
            return None
        if not flag.array.item():
            return values
        values = inline_rewritten(op.body, values, _opened)
    return None


def _updated(x: Value, update: Value, start: Sequence[int]) -> Value:
    """Replace a block of `x` by joining what lies before it, the update and what lies after it."""
    for axis, (first, size, whole) in enumerate(zip(start, update.shape, x.shape, strict=True)):
        if size != whole:
            inner = [0 if each == axis else at for each, at in enumerate(start)]
            middle = _updated(ops.StridedSlice.along(axis, first, first + size)(x), update, inner)
            return ops.Concat(axis)(*_parts(x, axis, 0, first), middle, *_parts(x, axis, first + size, whole))
    return update


def _parts(x: Value, axis: int, start: int, stop: int) -> list[Value]:
    """Return a range of an axis in pieces. A loop that fills a tensor row by row so makes only one join."""
    is_joined = x.node and isinstance(x.node.op, ops.Concat) and x.node.op.axis == axis
    pieces = []
    for part in x.node.inputs if x.node and is_joined else [x]:
        size = part.shape[axis]
        if start <= 0 and stop >= size:
            pieces.append(part)
        elif max(start, 0) < min(stop, size):
            pieces.append(ops.StridedSlice.along(axis, max(start, 0), min(stop, size))(part))
        start, stop = start - size, stop - size
    return pieces


def _over_time(layer: Recurrence, x: Value, states: Sequence[Value]) -> Sequence[Value]:
    """Return every output and the last states. One product with the input weights serves all steps."""
    (steps, batch, features), history = x.shape, []
    projected = layer.project(reshaped(x, (-1, features)))
    for row in range(0, steps * batch, batch):
        states = layer.step(ops.StridedSlice.along(0, row, row + batch)(projected), states)
        history.append(states[0])
    return reshaped(ops.Concat(0)(*history), (steps, *states[0].shape)), *states


def _gru(op: ops.Gru, x: Value, hidden: Value, *layer: Value) -> Sequence[Value]:
    if not op.reset_after:
        return _over_time(op.recurrence(layer, ops.Logistic(), ops.Tanh()), x, [hidden])
    (weights, recurrent, bias, recurrent_bias), units, dense = layer, hidden.shape[1], ops.FullyConnected()
    split = ops.Split(1, (2 * units, units))

    def step(fed: Value, states: Sequence[Value]) -> Sequence[Value]:
        """One operator computes both gates, which an NPU does far sooner than two."""
        (fed_gates, fed_rest), (kept_gates, kept_rest) = map(
            split.apply, (fed, dense(states[0], recurrent, recurrent_bias))
        )
        update, reset = ops.Split(1, (units, units)).apply(ops.Logistic()(fed_gates + kept_gates))
        candidate = ops.Tanh()(fed_rest + reset * kept_rest)
        return [candidate + update * (states[0] - candidate)]

    return _over_time(Recurrence(lambda rows: dense(rows, weights, bias), step, layer, 3), x, [hidden])


def _lstm(op: ops.Lstm, x: Value, hidden: Value, cell: Value, *layer: Value) -> Sequence[Value]:
    units, dense = hidden.shape[1], ops.FullyConnected()
    # With the three logistic gates side by side, one operator computes them all.
    order = np.arange(GATES * units).reshape(GATES, units)[[0, 1, 3, 2]].ravel()
    weights, recurrent, bias = (constant(reals(value)[order]) for value in layer)

    def step(fed: Value, states: Sequence[Value]) -> Sequence[Value]:
        gates, candidate = ops.Split(1, (3 * units, units)).apply(fed + dense(states[0], recurrent))
        entry, forget, exit_ = ops.Split(1, (units,) * 3).apply(ops.Logistic()(gates))
        cell = forget * states[1] + entry * ops.Tanh()(candidate)
        if op.cell_clip > 0:
            cell = ops.Clip(-op.cell_clip, op.cell_clip)(cell)
        return exit_ * ops.Tanh()(cell), cell

    swapped = ops.Transpose((0, 1, 2) if op.time_major else (1, 0, 2))
    recurrence = Recurrence(lambda rows: dense(rows, weights, bias), step, layer, GATES)
    outputs, *states = _over_time(recurrence, swapped(x), [hidden, cell])
    return swapped(outputs), *states
