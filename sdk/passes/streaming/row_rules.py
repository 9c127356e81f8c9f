"""Which rows of its inputs each row of an operator's result needs, and how to compute only some rows.

A row is a tensor's entries at one place on the axis of time, whichever axis that is.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sdk import ops
from sdk.ir import Node, Op, Shape, Value, constant
from sdk.ops.movement import reshaped
from sdk.ops.rules import resolve_axes
from sdk.ops.window import Pair
from sdk.passes.stripes import window_of

# This takes the inputs, cut to some rows, and how many of the rows wanted lie before and after those. A
# negative number says that the inputs have rows to spare at that end.
Apply: TypeAlias = Callable[[Sequence[Value], Pair], Value]


@dataclass(frozen=True)
class RowRule:
    """Row `r` on the result's `axis` reads `span` rows of each sliding input, from `r * stride - before`.

    A node that `is_view` costs nothing, so its rows are never worth keeping. One that `mirrors` makes the
    rows outside its input from as many inside.
    """

    axis: int
    apply: Apply
    stride: int = 1
    span: int = 1
    before: int = 0
    is_view: bool = False
    mirrors: bool = False

    def source(self, rows: range) -> range:
        """Return the input rows under these rows of the result. Those of padding lie outside the input."""
        first, last = (row * self.stride - self.before for row in (rows.start, rows.stop - 1))
        return range(first, last + self.span)

    def read(self, rows: range, length: int) -> range:
        """Return what these rows are computed from, in an input of `length` rows: at least one row."""
        source = self.source(rows)
        start, stop = min(source.start, length - 1), max(source.stop, 1)
        if self.mirrors:
            start, stop = min(start, 2 * length - source.stop - 1), max(stop, 1 - source.start)
        return range(max(start, 0), min(stop, length))


def row_rule(node: Node, axes: Mapping[Value, int]) -> RowRule | None:
    """Return the node's rule, or None if it treats rows unlike each other, or needs them all.

    `axes` has the axis of time of each input that slides. The others never change.
    """
    op, x = node.op, node.inputs[0]
    if len(node.outputs) != 1:
        return None
    if isinstance(op, ops.Elementwise):
        return _elementwise(node, axes)
    if isinstance(op, ops.Concat):
        found = {axes.get(value) for value in node.inputs}
        axis = found.pop()
        return None if found or axis is None or axis == op.axis % x.type.rank else _as_it_is(op, axis)
    if x not in axes or any(value in axes for value in node.inputs[1:]):
        return None
    return _windowed(node, axes[x]) or _movement(node, axes[x]) or _along_other_axes(node, axes[x])


def _as_it_is(op: Op, axis: int) -> RowRule:
    return RowRule(axis, lambda inputs, _: op(*inputs))


def _elementwise(node: Node, axes: Mapping[Value, int]) -> RowRule | None:
    from_end = {axes[value] - value.type.rank for value in node.inputs if value in axes}
    axis = from_end.pop()
    # A constant that differs from row to row, such as a positional embedding, does not slide along.
    fixed = (value for value in node.inputs if value not in axes and value.type.rank >= -axis)
    if from_end or any(value.shape[axis] > 1 for value in fixed):
        return None
    return _as_it_is(node.op, axis % node.output.type.rank)


def _windowed(node: Node, axis: int) -> RowRule | None:
    op, window = node.op, window_of(node)
    if window is None or axis == 3:
        return None
    assert isinstance(op, ops.Convolution | ops.Pool)
    if axis == 0:
        return _as_it_is(op, axis)
    time = window[axis - 1]
    if max(time.before, time.after) >= time.span:
        return None

    def apply(inputs: Sequence[Value], outside: Pair) -> Value:
        first, second = (outside if each is time else (each.before, each.after) for each in window)
        return replace(op, padding=(first, second) if any((*first, *second)) else "valid")(*inputs)

    return RowRule(axis, apply, time.stride, time.span, time.before)


def _movement(node: Node, axis: int) -> RowRule | None:
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Reshape | ops.Squeeze):
        return _regrouping(x.shape, axis, node.output.shape)
    if isinstance(op, ops.Transpose):
        return _as_it_is(op, op.permutation.index(axis))
    if isinstance(op, ops.StridedSlice):
        return _slicing(op, x.shape, axis)
    if isinstance(op, ops.Pad | ops.MirrorPad):
        return _padding(op, axis)
    if isinstance(op, ops.Gather) and node.inputs[1].is_constant:
        return _gathering(op, node.inputs[1], axis, x.type.rank)
    return None


def _gathering(op: ops.Gather, indices: Value, axis: int, rank: int) -> RowRule | None:
    """A gather along time slides if it cuts frames: each row of indices is the one before, moved on."""
    along, table = op.axis % rank, indices.array
    if axis != along:
        return _as_it_is(op, axis if axis < along else axis + table.ndim - 1)
    if table.ndim == 0 or len(table) < 2 or not table.size:
        return None
    steps, first = np.unique(np.diff(table, axis=0)), int(table[0].min())
    if len(steps) != 1 or steps[0] <= 0:
        return None
    stride, span = int(steps[0]), int(table[0].max()) - first + 1

    def apply(inputs: Sequence[Value], _: Pair) -> Value:
        return op(inputs[0], constant(table[: (inputs[0].shape[axis] - span) // stride + 1] - first))

    return RowRule(axis, apply, stride, span, -first)


def _regrouping(shape: Shape, axis: int, result: Shape) -> RowRule | None:
    """A reshape slides if each row of its result is a whole number of the input's."""
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    found = next((at for at, size in enumerate(result) if size > 1 and math.prod(result[:at]) == outer), None)
    if found is None or not inner or math.prod(result[found + 1 :]) % inner:
        return None
    merged = math.prod(result[found + 1 :]) // inner

    def apply(inputs: Sequence[Value], _: Pair) -> Value:
        return reshaped(inputs[0], (*result[:found], inputs[0].shape[axis] // merged, *result[found + 1 :]))

    return RowRule(found, apply, merged, merged, is_view=True)


def _slicing(op: ops.StridedSlice, shape: Shape, axis: int) -> RowRule | None:
    ranges = op.ranges(shape)
    first, _, step = ranges[axis]
    if any(stride < 0 for _, _, stride in ranges):
        return None
    bounds = [(start, start + (count - 1) * stride + 1, stride) for start, count, stride in ranges]
    begin, end, strides = zip(*bounds[:axis], (None, None, step), *bounds[axis + 1 :], strict=True)
    is_view = step == 1 and all(count == shape[at] for at, (_, count, _) in enumerate(ranges) if at != axis)
    cut = ops.StridedSlice(begin, end, strides)
    return RowRule(axis, lambda inputs, _: inputs[0] if is_view else cut(*inputs), step, 1, -first, is_view)


def _padding(op: ops.Pad | ops.MirrorPad, axis: int) -> RowRule:
    def apply(inputs: Sequence[Value], outside: Pair) -> Value:
        # Rows of the input that only serve to make the padding are cut off again.
        before, after = outside
        padding = (*op.padding[:axis], (max(before, 0), max(after, 0)), *op.padding[axis + 1 :])
        padded = replace(op, padding=padding)(*inputs) if any(map(any, padding)) else inputs[0]
        if min(outside) >= 0:
            return padded
        return ops.StridedSlice.along(axis, max(-before, 0), padded.shape[axis] + min(after, 0))(padded)

    return RowRule(axis, apply, before=op.padding[axis][0], mirrors=isinstance(op, ops.MirrorPad))


def _along_other_axes(node: Node, axis: int) -> RowRule | None:
    op, x = node.op, node.inputs[0]
    last = x.type.rank - 1
    if isinstance(op, ops.FullyConnected) and not op.keep_dims:
        rows = _regrouping(x.shape, axis, (node.output.shape[0], node.inputs[1].shape[1]))
        return (
            RowRule(0, lambda inputs, _: op(*inputs), rows.stride, rows.span)
            if rows and not rows.axis
            else None
        )
    if isinstance(op, ops.signal.Stft):
        frames = _as_it_is(op, axis)
        return replace(frames, stride=op.step, span=node.inputs[1].type.size) if axis == last else frames
    if isinstance(
        op, ops.signal.Fourier | ops.FullyConnected | ops.Softmax | ops.LogSoftmax | ops.L2Normalize
    ):
        return _as_it_is(op, axis) if axis != last else None
    if isinstance(op, ops.MatMul) and node.inputs[1].type.rank == 2 and not op.transpose_a:
        return _as_it_is(op, axis) if axis != last else None
    if isinstance(op, ops.BatchNorm):
        return _as_it_is(op, axis) if axis != op.axis % x.type.rank else None
    if isinstance(op, ops.Reduction | ops.Variance):
        reduced = resolve_axes(op.axes, x.type.rank)
        dropped = 0 if op.keep_dims else sum(each < axis for each in reduced)
        return _as_it_is(op, axis - dropped) if axis not in reduced else None
    return None
