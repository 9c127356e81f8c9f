"""Pools."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from sdk import ops
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.rows import OnnxRows
from sdk.frontends.onnx.table.convolution import convolved
from sdk.frontends.onnx.table.normalisation import powers, root
from sdk.frontends.onnx.table.windows import (
    UNIT_AXIS,
    as_image,
    channels_first,
    channels_last,
    fitted,
    padding_of,
    per_axis,
    permuted,
    planes,
    spatial_shape,
    under_tap,
    window,
)
from sdk.ir import Array, Value, constant, require
from sdk.ir.limits import check_type, check_unrolled_count
from sdk.ops.logic import is_negative
from sdk.ops.movement import reshaped
from sdk.ops.window import WindowAxis

ROWS = OnnxRows()

_LIMITS = (
    "The data must have one to three spatial axes. auto_pad counts the dilations, as the standard does and "
    "ONNX Runtime does not."
)
_MOST_WEIGHTS = 1 << 22  # A window that is summed by a convolution needs a weight for each tap and channel.


def _window(node: OnnxNode) -> tuple[list[WindowAxis], list[int]]:
    x = node.input(0)
    sizes = spatial_shape(x)
    require(node.attribute("kernel_shape"), "kernel_shape is empty")
    axes, afters = window(node, sizes, per_axis(node, "kernel_shape", len(sizes), 1))
    is_on_data = all(max(axis.before, axis.after) < axis.span for axis in axes)
    require(is_on_data, "the padding must be smaller than the window")
    check_type(x.type.with_shape((*x.shape[:2], *(axis.output for axis in axes))), "the result")
    return axes, afters


def _is_dilated(axes: Sequence[WindowAxis]) -> bool:
    return any(axis.span > axis.taps for axis in axes)


def _pooled(kind: Callable[..., ops.Pool], x: Value, axes: Sequence[WindowAxis]) -> Value:
    """Pool channels-last data. A volume is pooled plane by plane, and then along its depth."""
    shape = (x.shape[0], *(axis.output for axis in axes), x.shape[-1])
    if len(axes) == 3:
        pixels = axes[1].output * axes[2].output
        lines = reshaped(_pooled(kind, planes(x), axes[1:]), (*x.shape[:2], pixels, x.shape[-1]))
        return reshaped(_pooled(kind, lines, [axes[0], WindowAxis(pixels, pixels, 1, 1, 1, 0)]), shape)
    rows, columns = (UNIT_AXIS, *axes)[-2:]
    op = kind((rows.taps, columns.taps), (rows.stride, columns.stride), padding_of(rows, columns))
    return reshaped(op(as_image(x)), shape)


@ROWS.reads("MaxPool", limits=_LIMITS)
def _max_pool(node: OnnxNode) -> list[Value | None]:
    (axes, _), x = _window(node), channels_last(node.input(0))
    largest = _largest(x, axes)
    return [
        channels_first(largest),
        channels_first(_winners(node, x, largest, axes)) if node.wants(1) else None,
    ]


def _winners(node: OnnxNode, x: Value, largest: Value, axes: Sequence[WindowAxis]) -> Value:
    """Return where in the flat NCHW input each window first has its largest element."""
    check_unrolled_count(math.prod(axis.taps for axis in axes))
    batch, channels, *sizes = node.input(0).shape
    numbers = ops.Arange(0, x.type.size, 1, "int32")()
    if node.attribute("storage_order", 0):
        positions = permuted(
            reshaped(numbers, (batch, channels, *sizes[::-1])), [0, *range(x.type.rank - 1, 0, -1)]
        )
    else:
        positions = channels_last(reshaped(numbers, node.input(0).shape))
    (x, inside), (positions, _) = fitted(x, axes), fitted(positions, axes, -1)
    winners = constant(-1, "int32")
    for taps in itertools.product(*(reversed(range(axis.taps)) for axis in axes)):
        element, position = x, positions
        for index, (axis, tap) in enumerate(zip(inside, taps, strict=True), 1):
            element, position = under_tap(element, index, axis, tap), under_tap(position, index, axis, tap)
        wins = ops.LogicalAnd()(ops.Equal()(element, largest), ops.LogicalNot()(is_negative(position)))
        winners = ops.Select()(wins, position, winners)
    return ops.Cast("int64")(winners)


def _largest(x: Value, axes: Sequence[WindowAxis]) -> Value:
    if not _is_dilated(axes):
        return _pooled(ops.MaxPool2D, x, axes)
    for index, axis in enumerate(axes, 1):
        check_unrolled_count(axis.taps)
        x = _padded_with_own_taps(x, index, axis)
        x = reduce(ops.Maximum(), [under_tap(x, index, axis, tap) for tap in range(axis.taps)])
    return x


def _padded_with_own_taps(x: Value, index: int, axis: WindowAxis) -> Value:
    """Pad an axis with elements that the same windows read anyway, so that it keeps its range.

    The lowest number of the type would do for a maximum too, but could not be quantised beside the data.
    """
    step, size = axis.dilation, axis.input
    if step > size:  # A window may then miss the data altogether.
        lowest = float(np.finfo(x.dtype).min) if x.type.is_float else x.type.limits[0]
        return fitted(x, [*[UNIT_AXIS] * (index - 1), axis], lowest)[0]
    starts = [(step - min(left, step), step) for left in reversed(range(axis.before, 0, -step))]
    ends = [(size - step, size - step + min(left, step)) for left in range(axis.after, 0, -step)]
    before, after = ([ops.StridedSlice.along(index, *part)(x) for part in parts] for parts in (starts, ends))
    return ops.Concat(index)(*before, x, *after) if before or after else x


@ROWS.reads(
    "AveragePool",
    limits=f"{_LIMITS} With dilations and count_include_pad, no window may reach past the padding.",
)
def _average_pool(node: OnnxNode) -> Value:
    (axes, afters), x = _window(node), channels_last(node.input(0))
    includes_padding = node.attribute("count_include_pad", 0)
    overhangs = any(axis.after > after for axis, after in zip(axes, afters, strict=True))
    if includes_padding and overhangs and _is_dilated(axes):
        node.refuse(
            "a dilated window reaches past the padding, and ONNX and ONNX Runtime count its taps differently",
            "Set ceil_mode or count_include_pad to 0.",
        )
    counts_padding = includes_padding and any(
        axis.before or min(axis.after, after) for axis, after in zip(axes, afters, strict=True)
    )
    if not (counts_padding or _is_dilated(axes)):
        return channels_first(_pooled(ops.AveragePool2D, x, axes))
    taps = math.prod(axis.taps for axis in axes)
    means = _summed(x, axes, 1 / taps)
    for index, (axis, after) in enumerate(zip(axes, afters, strict=True), 1):
        low, high = (-axis.before, axis.input + after) if counts_padding else (0, axis.input)
        counts = _taps_between(axis, low, high)
        if (counts != axis.taps).any():
            factors = axis.taps / np.maximum(counts, 1)
            means = means * constant(factors.reshape(-1, *[1] * (x.type.rank - 1 - index)), x.dtype)
    return channels_first(means)


def _taps_between(axis: WindowAxis, low: int, high: int) -> Array:
    """Count the taps of each window that read a position from `low` up to, but without, `high`."""
    starts = np.arange(axis.output) * axis.stride - axis.before
    first, stop = (np.clip(-((starts - bound) // axis.dilation), 0, axis.taps) for bound in (low, high))
    return np.asarray(stop - first)


def _summed(x: Value, axes: Sequence[WindowAxis], factor: float) -> Value:
    """Add up each window and scale it, with a convolution, which pads with zeros at no cost."""
    shape = (x.shape[-1], 1, *(axis.taps for axis in axes))
    count = math.prod(shape)
    require(count <= _MOST_WEIGHTS, f"it needs {count:,} weights, and the limit is {_MOST_WEIGHTS:,}")
    require(x.type.is_float, f"the data must be float, and it is {x.type}")
    return convolved(x, constant(np.full(shape, factor, x.dtype)), [], axes)


@ROWS.reads("LpPool", limits=_LIMITS)
def _lp_pool(node: OnnxNode) -> Value:
    (axes, _), p = _window(node), node.attribute("p")
    return channels_first(root(_summed(powers(channels_last(node.input(0)), p), axes, 1), p))


@ROWS.reads("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(node: OnnxNode) -> Value:
    x = node.input(0)
    require(x.type.rank >= 3, f"the data must have rank 3 or more, and it is {x.type}")
    axes = tuple(range(2, x.type.rank))
    if node.op_type == "GlobalLpPool":
        return root(ops.Sum(axes, keep_dims=True)(powers(x, node.attribute("p"))), node.attribute("p"))
    return (ops.Mean if node.op_type == "GlobalAveragePool" else ops.ReduceMax)(axes, keep_dims=True)(x)
