"""Operators that reshape, join, cut and repeat tensors, at positions that are known at compile time."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from sdk import ops
from sdk.frontends.advice import require_intact
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.rows import Content, OnnxRows, Results
from sdk.frontends.onnx.table.windows import permuted
from sdk.ir import Array, Value, constant, require
from sdk.ir.limits import check_rank
from sdk.ops.movement import reshaped
from sdk.ops.rules import broadcast_shapes, resolve_axis

ROWS = OnnxRows()

MOST_POSITIONS = 1 << 24  # No table of positions is made that is longer than this.
_MOST_RUNS = 8  # Positions in more runs than this are gathered, not sliced.
_OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def joined(parts: Sequence[Value], axis: int) -> Value:
    """Concatenate the parts that have elements. Exporters give the empty ones any shape."""
    parts = [part for part in parts if part.type.size] or parts
    axis = resolve_axis(axis, parts[0].type.rank)
    return parts[0] if len(parts) == 1 else ops.Concat(axis)(*parts)


def sliced(x: Value, axis: int, start: int, stop: int) -> Value:
    return x if (start, stop) == (0, x.shape[axis]) else ops.StridedSlice.along(axis, start, stop)(x)


def picked(x: Value, axis: int, positions: Array) -> Value:
    """Take `positions`, a vector, along `axis`. A few runs of neighbours are slices, which need no table."""
    breaks = np.flatnonzero(np.diff(positions) != 1) + 1
    if len(breaks) >= _MOST_RUNS or not positions.size:
        return ops.Gather(axis)(x, constant(positions, "int32"))
    runs = np.split(positions, breaks)
    return joined([sliced(x, axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis)


def on_last_axis(x: Value, axis: int, function: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """Apply a function that works on the last axis to `axis`."""
    axis = resolve_axis(axis, x.type.rank)
    order = [*(other for other in range(x.type.rank) if other != axis), axis]
    return [permuted(result, np.argsort(order).tolist()) for result in function(permuted(x, order))]


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    resolved = [resolve_axis(axis, rank) for axis in axes]
    require(len(set(resolved)) == len(resolved), f"an axis is in {list(axes)} twice")
    return resolved


@ROWS.reads("Identity")
def _identity(node: OnnxNode) -> Results:
    # A quantised weight of 4 bits may pass through here, which is no Value.
    return node.initializer(0) or node.content(0)


@ROWS.reads("Dropout", limits="Training mode is refused.")
def _dropout(node: OnnxNode) -> list[Content]:
    x, is_training = node.input(0), node.has_input(2) and node.number(2)
    if is_training and not (node.has_input(1) and node.number(1) == 0):
        node.refuse("it is in training mode", "Call model.eval() before exporting.")
    return [x, ops.Ones(x.shape, "bool" if node.opset >= 10 else x.dtype)()]


@ROWS.reads("Reshape", limits="The shape is known at compile time.")
def _reshape(node: OnnxNode) -> Value:
    x, sizes, keeps_zero = node.input(0), node.integers(1), node.attribute("allowzero", 0)
    check_rank(len(sizes), "the result")
    require(keeps_zero or 0 not in sizes[x.type.rank :], f"a 0 in {list(sizes)} has no axis to copy")
    return reshaped(x, tuple(size if size or keeps_zero else x.shape[at] for at, size in enumerate(sizes)))


@ROWS.reads("Flatten")
def _flatten(node: OnnxNode) -> Value:
    x, axis = node.input(0), node.attribute("axis")
    require(abs(axis) <= x.type.rank, f"axis {axis} is outside rank {x.type.rank}")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@ROWS.reads("Squeeze")
def _squeeze(node: OnnxNode) -> Value:
    x = node.input(0)
    return reshaped(x, ops.Squeeze(node.moved("axes", 1) or None)(x).shape)


@ROWS.reads("Unsqueeze")
def _unsqueeze(node: OnnxNode) -> Value:
    x, axes = node.input(0), node.moved("axes", 1)
    require_intact(axes is not None, "its axes are missing")
    rank, sizes = x.type.rank + len(axes or ()), iter(x.shape)
    check_rank(rank, "the result")
    added = distinct_axes(axes or (), rank)
    return reshaped(x, tuple(1 if axis in added else next(sizes) for axis in range(rank)))


@ROWS.reads("Transpose")
def _transpose(node: OnnxNode) -> Value:
    x = node.input(0)
    return permuted(x, node.attribute("perm", range(x.type.rank)[::-1]))


@ROWS.reads("Concat")
def _concat(node: OnnxNode) -> Value:
    return joined(node.inputs, node.attribute("axis"))


def parts_of(x: Value, axis: int, sizes: Sequence[int]) -> tuple[Value, ...]:
    require(min(sizes, default=-1) >= 0, f"it cannot be split into sizes {list(sizes[:16])}")
    return ops.Split(axis, tuple(sizes)).apply(x)


def even_sizes(length: int, size: int, count: int) -> list[int]:
    """Return `count` sizes that add up to `length`, of which only the last may be less than `size`."""
    return [end - start for start, end in pairwise(min(part * size, length) for part in range(count + 1))]


@ROWS.reads("Split", limits="The sizes are known at compile time.")
def _split(node: OnnxNode) -> Sequence[Value]:
    x, count = node.input(0), len(node.stored.outputs)
    axis = resolve_axis(node.attribute("axis"), x.type.rank)
    sizes = node.moved("split", 1) or even_sizes(x.shape[axis], -(-x.shape[axis] // count), count)
    require_intact(
        len(sizes) == count == node.attribute("num_outputs", count), "it lacks a part for each output"
    )
    return parts_of(x, axis, sizes)


@ROWS.reads("Slice", limits="The bounds are known at compile time.")
def _slice(node: OnnxNode) -> Value:
    x, starts, ends = node.input(0), node.moved("starts", 1) or (), node.moved("ends", 2) or ()
    axes = distinct_axes(node.moved("axes", 3) or range(len(starts)), x.type.rank)
    steps = node.moved("steps", 4) or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists of bounds differ in length")
    bounds: list[tuple[int | None, int | None, int]] = [(None, None, 1)] * x.type.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        require(step, "a step is 0")
        size = x.shape[axis]
        # Going backwards, ONNX clamps a start that Python leaves outside, and the greatest end means none.
        taken = range(size)[max(start, -size) : None if end in _OPEN_ENDS else end : step]
        if taken != range(size):
            stride = step if len(taken) > 1 else 1
            stop = taken[-1] + (1 if stride > 0 else -1) if taken else 0
            bounds[axis] = (taken[0] if taken else 0, None if stop < 0 else stop, stride)
    is_whole = all(bound == (None, None, 1) for bound in bounds)
    return x if is_whole else ops.StridedSlice(*zip(*bounds, strict=True))(x)


@ROWS.reads("Pad", limits="The pads and the value are known at compile time.")
def _pad(node: OnnxNode) -> Value:
    x, pads, mode = node.input(0), node.moved("pads", 1) or (), node.attribute("mode")
    axes = distinct_axes(node.integers(3), x.type.rank) if node.has_input(3) else range(x.type.rank)
    require(len(pads) == 2 * len(axes), f"{len(axes)} axes need {2 * len(axes)} pads, not {len(pads)}")
    require_intact(mode in ("constant", "reflect", "edge", "wrap"), "its mode is not one of ONNX's")
    padding = [(0, 0)] * x.type.rank
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        size = x.shape[axis]
        require(size + before + after >= 0, f"its negative pads take more than axis {axis} has")
        start = min(max(-before, 0), size)
        stop = max(size + min(after, 0), start)
        # What one end takes beyond the data, it takes from the other end's padding.
        added = size + before + after - (stop - start)
        x, padding[axis] = (
            sliced(x, axis, start, stop),
            (added, 0) if after < 0 else (max(before, 0), added - max(before, 0)),
        )
    if not any(map(any, padding)):
        return x
    if mode == "constant":
        fill = node.number(2) if node.has_input(2) and node.input(2).type.size else node.attribute("value", 0)
        return ops.Pad(tuple(padding), fill or None)(x)
    if mode == "reflect" and all(max(pair) < size for pair, size in zip(padding, x.shape, strict=True)):
        return ops.MirrorPad(tuple(padding))(x)
    for axis, pair in enumerate(padding):
        if any(pair):
            require(x.shape[axis] + sum(pair) <= MOST_POSITIONS, f"axis {axis} is too long for mode {mode}")
            x = picked(x, axis, np.pad(np.arange(x.shape[axis]), pair, mode))
    return x


@ROWS.reads("Tile", limits="The repeats are known at compile time.")
def _tile(node: OnnxNode) -> Value:
    x, counts = node.input(0), node.integers(1)
    return x if counts == (1,) * x.type.rank else ops.Tile(counts)(x)


@ROWS.reads("Expand", limits="The shape is known at compile time.")
def _expand(node: OnnxNode) -> Value:
    x = node.input(0)
    shape = broadcast_shapes(x.shape, node.integers(1)) or ()
    return reshaped(x, shape) if math.prod(shape) == x.type.size != 0 else ops.BroadcastTo(shape)(x)


@ROWS.reads("Trilu", limits="The diagonal is known at compile time.")
def _triangle(node: OnnxNode) -> Value:
    diagonal = node.integer(1) if node.has_input(1) else 0
    return (ops.Triu if node.attribute("upper") else ops.Tril)(diagonal)(node.input(0))


@ROWS.reads("ReverseSequence", limits="The lengths are known at compile time.")
def _reverse_sequence(node: OnnxNode) -> Value:
    x, lengths = node.input(0), node.integers(1)
    batch, time = distinct_axes([node.attribute("batch_axis"), node.attribute("time_axis")], x.type.rank)
    fits = len(lengths) == x.shape[batch] and all(0 <= length <= x.shape[time] for length in lengths)
    require(fits, f"its lengths do not fit {x.type}")

    def flipped(rows: Value, length: int) -> Value:
        head = ops.StridedSlice.along(time, None, None, -1)(sliced(rows, time, 0, length))
        return joined([head, sliced(rows, time, length, x.shape[time])], time)

    if len(set(lengths)) == 1:
        return flipped(x, lengths[0])
    return joined([flipped(sliced(x, batch, at, at + 1), length) for at, length in enumerate(lengths)], batch)
