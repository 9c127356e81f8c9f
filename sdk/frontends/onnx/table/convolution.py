"""Convolutions."""

from collections.abc import Sequence
from dataclasses import replace

from sdk import ops
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.rows import OnnxRows
from sdk.frontends.onnx.table.movement import joined, sliced
from sdk.frontends.onnx.table.windows import (
    UNIT_AXIS,
    applied,
    as_image,
    auto_pad,
    channels_first,
    channels_last,
    fitted,
    padding_of,
    per_axis,
    permuted,
    planes,
    shaped,
    spatial_shape,
    under_tap,
    window,
)
from sdk.ir import Shape, Value, require
from sdk.ir.dims import ceil_div
from sdk.ir.limits import check_type, check_unrolled_count
from sdk.ops.movement import reshaped, spread
from sdk.ops.window import WindowAxis

ROWS = OnnxRows()

_LIMITS = "The data must have one to three spatial axes."
_MOST_TRANSPOSED_GROUPS = 8  # Each becomes a layer of its own.


def _taps(node: OnnxNode, x: Value, weights: Value) -> Shape:
    require(weights.type.rank == x.type.rank, f"the weights, {weights.type}, do not fit data of {x.type}")
    require(weights.type.size, "the weights are empty")
    taps = weights.shape[2:]
    require((node.attribute("kernel_shape", ()) or taps) == taps, "kernel_shape is not that of the weights")
    return taps


@ROWS.reads("Conv", limits=_LIMITS)
def _conv(node: OnnxNode) -> Value:
    return convolution(node, node.input(0), node.input(1), node.optional(2))


def convolution(node: OnnxNode, x: Value, weights: Value, bias: Value | None) -> Value:
    """Convolve channels-first data, as the attributes of a Conv node say."""
    axes, _ = window(node, spatial_shape(x), _taps(node, x, weights))
    groups = node.attribute("group", 1)
    require(
        groups * weights.shape[1] == x.shape[1],
        f"{groups} groups of {weights.shape[1]} channels do not fit data with {x.shape[1]}",
    )
    return channels_first(convolved(channels_last(x), weights, [bias] if bias else [], axes))


def convolved(x: Value, weights: Value, bias: Sequence[Value], axes: Sequence[WindowAxis]) -> Value:
    """Convolve channels-last data with weights of [outputs, inputs, *window], and add any bias."""
    shape = (x.shape[0], *(axis.output for axis in axes), weights.shape[0])
    if len(axes) == 3:
        return reshaped(_convolved_volume(x, weights, bias, axes), shape)
    if any(max(axis.before, axis.after) >= axis.span for axis in axes):  # Kernels need a tap on the data.
        x, axes = fitted(x, axes)
    rows, columns = (UNIT_AXIS, *axes)[-2:]
    is_depthwise = weights.shape[1] == 1 < x.shape[-1]
    weights = shaped(weights, (*weights.shape[:2], rows.taps, columns.taps))
    op = (ops.DepthwiseConv2D if is_depthwise else ops.Conv2D)(
        (rows.stride, columns.stride), (rows.dilation, columns.dilation), padding_of(rows, columns)
    )
    filters = permuted(weights, (1, 2, 3, 0) if is_depthwise else (0, 2, 3, 1))
    return reshaped(op(as_image(x), filters, *bias), shape)


def _convolved_volume(x: Value, weights: Value, bias: Sequence[Value], axes: Sequence[WindowAxis]) -> Value:
    """Add up one convolution of images for each tap along the depth."""
    check_unrolled_count(axes[0].taps)
    x, (depth,) = fitted(x, axes[:1])
    total = None
    for tap in range(depth.taps):
        layer = applied(ops.StridedSlice.along(2, tap, tap + 1), weights)
        layer = shaped(layer, (*weights.shape[:2], *weights.shape[3:]))
        part = convolved(planes(under_tap(x, 1, depth, tap)), layer, [] if tap else bias, axes[1:])
        total = total + part if total else part
    assert total
    return total


@ROWS.reads("ConvTranspose", limits=_LIMITS)
def _conv_transpose(node: OnnxNode) -> Value:
    x, weights, *bias = node.inputs
    axes, groups = (
        _transposed_window(node, spatial_shape(x), _taps(node, x, weights)),
        node.attribute("group"),
    )
    inputs, outputs, *taps = weights.shape
    require(inputs == x.shape[1], f"weights for {inputs} channels do not fit data with {x.shape[1]}")
    require(groups > 0 and inputs % groups == 0, f"{groups} groups do not fit {inputs} channels")
    check_type(x.type.with_shape((x.shape[0], outputs * groups, *(a.input for a in axes))), "the result")
    # Give the weights the form of a Conv's.
    grouped = shaped(weights, (groups, inputs // groups, outputs, *taps)) if groups > 1 else weights
    first = int(groups > 1)
    order = (*range(first), first + 1, first, *range(first + 2, grouped.type.rank))
    weights = shaped(permuted(grouped, order), (groups * outputs, inputs // groups, *taps))
    has_kernel = len(axes) < 3 and groups <= _MOST_TRANSPOSED_GROUPS
    build = _scattered if has_kernel and any(axis.stride > 1 for axis in axes) else _gathered
    if len(axes) == groups == axes[0].dilation == 1 and 2 < axes[0].stride <= axes[0].taps:
        build = _by_phases
    return channels_first(build(channels_last(x), weights, bias, axes))


def _transposed_window(node: OnnxNode, sizes: Shape, taps: Shape) -> list[WindowAxis]:
    """Return the windows of the convolution that the node reverses, whose `input` is the node's result."""
    count, mode = len(sizes), auto_pad(node)
    strides, dilations = (per_axis(node, name, count, 1) for name in ("strides", "dilations"))
    pads = per_axis(node, "pads", 2 * count, 0) if mode == "NOTSET" else (0,) * (2 * count)
    extra, wanted = per_axis(node, "output_padding", count, 0), node.attribute("output_shape", ())
    require(len(wanted) in (0, count, count + 2), f"output_shape must have {count} elements")
    axes = []
    for index, size in enumerate(sizes):
        axis = WindowAxis(0, size, taps[index], strides[index], dilations[index], pads[index])
        reach = (size - 1) * axis.stride + axis.span + extra[index]
        result = reach - pads[index] - pads[count + index]
        if wanted or mode.startswith("SAME"):
            result = wanted[index - count] if wanted else min(size * axis.stride, reach)
            axis = replace(axis, before=(max(reach - result, 0) + (mode != "SAME_UPPER")) // 2)
        require(result > 0, "the padding leaves no result")
        axes.append(replace(axis, input=result))
    return axes


def _scattered(x: Value, weights: Value, bias: Sequence[Value], axes: Sequence[WindowAxis]) -> Value:
    """Reverse a convolution with one TransposeConv2D for each group. A dilation is zeros in the weights."""
    for index, axis in enumerate(axes, 2):
        weights = spread(weights, index, 0, axis.dilation, axis.span)
    check_type(weights.type, "the dilated weights")
    rows, columns = (UNIT_AXIS, *axes)[-2:]
    filters = channels_last(shaped(weights, (*weights.shape[:2], rows.span, columns.span)))
    op = ops.TransposeConv2D(
        (rows.input, columns.input), (rows.stride, columns.stride), padding_of(rows, columns)
    )
    if [axis.before for axis in op.window(as_image(x).type, filters.type)] != [rows.before, columns.before]:
        op = replace(op, padding=((rows.before, rows.after), (columns.before, columns.after)))
    groups = x.shape[-1] // weights.shape[1]

    def share(value: Value, axis: int, group: int) -> Value:
        size = value.shape[axis] // groups
        return (
            value
            if groups == 1
            else applied(ops.StridedSlice.along(axis, group * size, (group + 1) * size), value)
        )

    parts = [
        op(share(as_image(x), 3, group), *(share(value, 0, group) for value in (filters, *bias)))
        for group in range(groups)
    ]
    return reshaped(joined(parts, 3), (x.shape[0], *(axis.input for axis in axes), weights.shape[0]))


def _by_phases(x: Value, weights: Value, bias: Sequence[Value], axes: Sequence[WindowAxis]) -> Value:
    """Reverse a 1-D convolution with one whose channels are the results of a whole stride, in their order.

    An audio decoder has a long stride and one channel, which would leave a kernel's vectors nearly empty.
    """
    (axis,), (outputs, inputs, _) = axes, weights.shape
    stride, taps = axis.stride, ceil_div(axis.taps, axis.stride)
    if short := taps * stride - axis.taps:
        weights = applied(ops.Pad(((0, 0), (0, 0), (0, short))), weights)
    mirrored = applied(
        ops.StridedSlice.along(2, None, None, -1), shaped(weights, (outputs, inputs, taps, stride))
    )
    filters = shaped(permuted(mirrored, (3, 0, 1, 2)), (stride * outputs, inputs, taps))
    first = min(axis.before // stride, taps - 1)
    count = max(ceil_div(axis.before + axis.input, stride), axis.output) - first
    along = WindowAxis(axis.output, count, taps, 1, 1, taps - 1 - first)
    frames = convolved(x, filters, [applied(ops.Tile((stride,)), each) for each in bias], [along])
    start = axis.before - first * stride
    return sliced(reshaped(frames, (x.shape[0], count * stride, outputs)), 1, start, start + axis.input)


def _gathered(x: Value, weights: Value, bias: Sequence[Value], axes: Sequence[WindowAxis]) -> Value:
    """Reverse a convolution with another, of mirrored weights, over data with zeros between its elements."""
    forward = []
    for index, axis in enumerate(axes, 1):
        before, size = axis.span - 1 - axis.before, (axis.output - 1) * axis.stride + 1
        skipped = max(-before, 0)
        size = max(min(size - skipped, axis.input + axis.span - 1 - max(before, 0)), 1)
        x = spread(x, index, -skipped, axis.stride, size)
        check_type(x.type, "the data with its zeros")
        forward.append(WindowAxis(size, axis.input, axis.taps, 1, axis.dilation, max(before, 0)))
    ends = (None,) * weights.type.rank
    mirrored = applied(ops.StridedSlice(ends, ends, (1, 1, *[-1] * len(axes))), weights)
    return convolved(x, mirrored, bias, forward)
