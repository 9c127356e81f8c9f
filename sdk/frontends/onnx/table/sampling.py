"""Operators that read or write pixels at positions which the model computes."""

import itertools
import math
from functools import reduce

from sdk import ops
from sdk.frontends.advice import require_intact
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.rows import OnnxRows
from sdk.frontends.onnx.table.indexing import overwritten
from sdk.frontends.onnx.table.movement import sliced
from sdk.frontends.onnx.table.windows import channels_first, channels_last, per_axis, spatial_shape
from sdk.ir import Value, require
from sdk.ops.movement import reshaped

ROWS = OnnxRows()


@ROWS.reads("MaxUnpool", limits="An output_shape must be the one that the window implies.")
def _max_unpool(node: OnnxNode) -> Value:
    x, indices = node.input(0), node.input(1)
    sizes = spatial_shape(x)
    taps, strides = (per_axis(node, name, len(sizes), 1) for name in ("kernel_shape", "strides"))
    pads = per_axis(node, "pads", 2 * len(sizes), 0)
    windows = zip(sizes, taps, strides, pads, pads[len(sizes) :], strict=False)
    shape = (
        *x.shape[:2],
        *((size - 1) * stride + tap - before - after for size, tap, stride, before, after in windows),
    )
    require(
        not node.has_input(2) or node.integers(2) == shape,
        f"an output_shape other than {list(shape)} is not supported",
    )
    require(indices.shape == x.shape, "the indices and the data differ in shape")
    zeros, column = ops.Zeros((math.prod(shape), 1), x.dtype)(), (x.type.size, 1)
    return reshaped(overwritten(zeros, reshaped(indices, column), reshaped(x, column)), shape)


def _coordinates(node: OnnxNode, grid: Value, size: int) -> Value:
    """Convert from -1..1 to positions on an axis of `size`, and apply the padding mode."""
    mode, on_centres = node.attribute("padding_mode"), node.attribute("align_corners")
    require_intact(mode in ("zeros", "border", "reflection"), "its padding_mode is not one of ONNX's")
    low, span = (0.0, size - 1) if on_centres else (-0.5, size)
    distance = (grid + 1) * (span / 2)
    if mode == "reflection" and span:
        distance = span - ops.Abs()(distance - ops.Floor()(distance / (2 * span)) * (2 * span) - span)
    return ops.Clip(*((-2, size + 1) if mode == "zeros" else (0, size - 1)))(distance + low)


def _neighbours(position: Value, size: int, is_nearest: bool) -> list[tuple[Value, Value]]:
    """Return the index and the weight of each pixel on one axis that a position reads."""

    def tap(at: Value, weight: Value | float) -> tuple[Value, Value]:
        inside = ops.Clip(0, size - 1)(at)
        return ops.Cast("int32")(inside), ops.Cast(at.dtype)(ops.Equal()(at, inside)) * weight

    if is_nearest:
        return [tap(ops.Round()(position), 1)]
    first = ops.Floor()(position)
    return [tap(first, 1 - (position - first)), tap(first + 1, position - first)]


@ROWS.reads("GridSample", limits="The mode must be linear or nearest.")
def _grid_sample(node: OnnxNode) -> Value:
    x, grid, mode = node.input(0), node.input(1), node.attribute("mode")
    require(mode in ("linear", "bilinear", "nearest"), "only the modes linear and nearest are supported")
    sizes, (batch, channels) = spatial_shape(x), x.shape[:2]
    fits = grid.type.rank == x.type.rank and (grid.shape[0], grid.shape[-1]) == (batch, len(sizes))
    require(fits, f"a grid of {grid.type} does not fit {x.type}")
    points = reshaped(grid, (batch, -1, len(sizes)))
    # The grid has the last axis first.
    columns = [sliced(points, 2, at, at + 1) for at in reversed(range(len(sizes)))]
    axes = [
        _neighbours(_coordinates(node, column, size), size, mode == "nearest")
        for column, size in zip(columns, sizes, strict=True)
    ]
    pixels, terms = reshaped(channels_last(x), (batch, math.prod(sizes), channels)), []
    for corner in itertools.product(*axes):
        flat = corner[0][0]
        for (index, _), size in zip(corner[1:], sizes[1:], strict=True):
            flat = flat * size + index
        values = ops.BatchGather(1, 1)(pixels, reshaped(flat, points.shape[:2]))
        terms.append(values * reduce(ops.Mul(), (weight for _, weight in corner)))
    return channels_first(reshaped(reduce(ops.Add(), terms), (*grid.shape[:-1], channels)))
