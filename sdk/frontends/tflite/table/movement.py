"""Operators that move elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdk import ops
from sdk.frontends.tflite.rows import ACTIVATION, QUANTISED, Operand, Option, Row, Written
from sdk.frontends.tflite.source import Source
from sdk.frontends.tflite.table.custom import integer_option
from sdk.frontends.tflite.table.indexing import slice_bounds
from sdk.frontends.tflite.table.zero_points import require_symmetric_int16
from sdk.ir import Node, Quant, Value, constant, require
from sdk.ops.elementwise import relabelled, scalar_like
from sdk.ops.fixed_point import round_half_away
from sdk.ops.movement import reshaped, stacked
from sdk.ops.rules import resolve_axes, resolve_axis


def _read_reshape(source: Source) -> Value:
    x, declared = source.input(0), source.output_tensor().shape
    if source.has_input(1) and source.input(1).type.rank == 1:
        shape = source.integers(1)
    else:
        shape = source.options["new_shape"] or declared
        if shape == (0,) and x.type.size == 1:  # This is how old converters ask for a scalar.
            shape = ()
    return ops.Reshape(shape)(x)


def _write_reshape(row: Row, node: Node) -> Written:
    return Written([node.inputs[0], constant(node.output.shape, "int32")], {"new_shape": node.output.shape})


def _read_squeeze(source: Source) -> Value:
    return ops.Squeeze(source.options["squeeze_dims"] or None)(source.input(0))


def _read_expand_dims(source: Source) -> Value:
    x = source.input(0)
    axis = resolve_axis(source.integer(1), x.type.rank + 1)
    return ops.Reshape((*x.shape[:axis], 1, *x.shape[axis:]))(x)


def _read_transpose(source: Source) -> Value:
    x = source.input(0)
    return ops.Transpose(tuple(resolve_axis(axis, x.type.rank) for axis in source.integers(1)))(x)


def _custom_masks(source: Source) -> dict[str, int]:
    masks = "begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"
    return {**{name: integer_option(source, name, 0) for name in masks}, "offset": 0}


def _read_strided_slice(source: Source) -> Value:
    x, options = source.input(0), source.options if source.row.is_builtin else _custom_masks(source)
    strides = source.integers(3)
    entries = range(len(strides))
    is_even = source.input(1).type.size == source.input(2).type.size == len(strides) <= 32
    require(is_even, "begin, end and strides must be equally long")

    def flagged(mask: str, at: int) -> bool:
        return bool(options[f"{mask}_mask"] >> at & 1)

    def has_bounds(at: int) -> bool:
        is_whole = flagged("begin", at) and flagged("end", at)
        return not (is_whole or any(flagged(mask, at) for mask in ("ellipsis", "new_axis", "shrink_axis")))

    # As in `x[:, i]`, single indices may be known only at run time, since they do not change the shape.
    is_indexed = source.known(1) is None and not any(map(has_bounds, entries))
    begins, ends = ((0,) * len(strides) if is_indexed else slice_bounds(source, at) for at in (1, 2))
    named = sum(not flagged("ellipsis", at) and not flagged("new_axis", at) for at in entries)
    require(named <= x.type.rank, "there are more bounds than axes")
    require(sum(flagged("ellipsis", at) for at in entries) <= 1, "there is more than one ellipsis")
    bounds: list[tuple[int | None, int | None, int]] = []
    kept: list[int | None] = []  # Each axis of the result has that of the input, or None if it is new.
    for at, (begin, end, stride) in enumerate(zip(begins, ends, strides, strict=True)):
        axis = len(bounds)
        if flagged("ellipsis", at):
            bounds += [(None, None, 1)] * (x.type.rank - named)
            kept += range(axis, len(bounds))
        elif flagged("new_axis", at):
            kept.append(None)
        elif flagged("shrink_axis", at) and is_indexed and not flagged("begin", at):
            index = ops.StridedSlice.along(0, at, at + 1)(reshaped(source.input(1), (-1,)))
            is_from_end = ops.Less()(index, scalar_like(0, index))
            x = ops.Gather(axis)(x, ops.Select()(is_from_end, index + x.shape[axis], index))
            bounds.append((None, None, 1))
        elif flagged("shrink_axis", at):
            first = 0 if flagged("begin", at) else begin
            require(-x.shape[axis] <= first < x.shape[axis], f"index {first} is outside axis {axis}")
            bounds.append((first, first + 1 or None, 1))
        else:
            stop = None if flagged("end", at) else end + begin if options["offset"] else end
            bounds.append((None if flagged("begin", at) else begin, stop, stride))
            kept.append(axis)
    kept += range(len(bounds), x.type.rank)
    sliced = ops.StridedSlice(*zip(*bounds, strict=True))(x) if bounds else x
    return reshaped(sliced, tuple(1 if axis is None else sliced.shape[axis] for axis in kept))


def _write_strided_slice(row: Row, node: Node) -> Written:
    assert isinstance(node.op, ops.StridedSlice)
    x = node.inputs[0]
    ranges = node.op.ranges(x.shape)
    ends = [
        first + (count - 1) * stride + (1 if stride > 0 else -1) if count else first
        for first, count, stride in ranges
    ]
    bounds = [first for first, _, _ in ranges], ends, [stride for _, _, stride in ranges]
    # An end of -1 would count from the back.
    end_mask = sum(1 << axis for axis, end in enumerate(ends) if end < 0)
    return Written([x, *(constant(numbers, "int32") for numbers in bounds)], {"end_mask": end_mask})


def _as_part(x: Value, quant: Quant | None) -> Value:
    """Give an input the quantisation of its concatenation.

    Only uint8 is rescaled, in float32; other types are copied as they are.
    """
    if x.dtype != "uint8" or x.type.quant == quant:
        return relabelled(x, quant)
    require(quant and x.type.quant, "either all of its uint8 tensors must have a scale, or none")
    result = replace(x.type, quant=quant)
    with np.errstate(all="ignore"):
        ratio = np.float32(x.type.scale) * (1 / np.float32(result.scale))
        lsbs = round_half_away(np.arange(256, dtype=np.float32) * ratio - x.type.zero_point * ratio)
    return ops.Lookup.of(np.fmin(np.fmax(lsbs + result.zero_point, 0), 255), result)(x)


def _joined_inputs(source: Source) -> list[Value]:
    require(source.inputs, "it has no inputs")
    return [_as_part(part, source.quant()) for part in source.inputs]


def _read_concatenation(source: Source) -> Value:
    require(ACTIVATION.read(source) == "none", "a fused activation is not supported")
    return ops.Concat(source.options["axis"])(*_joined_inputs(source))


def _write_concatenation(row: Row, node: Node) -> Written:
    assert isinstance(node.op, ops.Concat)
    return row.written(node, axis=resolve_axis(node.op.axis, node.output.type.rank))


def _read_pack(source: Source) -> Value:
    return stacked(_joined_inputs(source), source.options["axis"])


def _read_unpack(source: Source) -> list[Value]:
    x = source.input(0)
    axis, count = resolve_axis(source.options["axis"], x.type.rank), len(source.operator.outputs)
    parts = ops.Split(axis, (1,) * count).apply(x)
    return [ops.Reshape((*x.shape[:axis], *x.shape[axis + 1 :]))(part) for part in parts]


def _read_split(source: Source) -> Sequence[Value]:
    x, count = source.input(1), len(source.operator.outputs)
    axis = resolve_axis(source.integer(0), x.type.rank)
    require(count, "it has no outputs")
    return ops.Split(axis, (x.shape[axis] // count,) * count).apply(x)


def _read_split_v(source: Source) -> Sequence[Value]:
    x, sizes = source.input(0), source.integers(1)
    axis = resolve_axis(source.integer(2), x.type.rank)
    sizes = tuple(x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes)
    require(min(sizes, default=-1) >= 0, f"sizes {list(sizes)} do not fit axis {axis} of {x.type}")
    return ops.Split(axis, sizes).apply(x)


def _read_pad(source: Source) -> Value:
    fill = source.constant(2) if source.has_input(2) else None
    require(fill is None or fill.size == 1, "the fill value must be one number")
    if fill is not None:
        return source.row.read_op(source, fill=fill.item())(source.input(0))
    # The interpreters pad with the result's zero point, but 32 and 64 bits with a stored 0.
    x = relabelled(source.input(0), source.quant() if source.input(0).type.itemsize < 4 else None)
    require_symmetric_int16(source, x)
    return source.row.read_op(source, fill=None)(x)


def _read_space_to_batch(source: Source) -> Value:
    x, is_padded = source.input(0), any(source.integers(2))
    require(not is_padded or x.type.quant == source.quant(), "its input and result must be quantised alike")
    return source.row.read_op(source)(x)


def _write_pad(row: Row, node: Node) -> Written | None:
    assert isinstance(node.op, ops.Pad)
    x, fill = node.inputs[0], node.op.fill
    if fill is None:
        return row.written(node)
    return row.written(node, [x, scalar_like(fill, x)]) if row.name == "PADV2" else None


def _read_reverse(source: Source) -> Value:
    x = source.input(0)
    axes, open_ends = resolve_axes(source.integers(1), x.type.rank), (None,) * x.type.rank
    strides = tuple(-1 if axis in axes else 1 for axis in range(x.type.rank))
    return ops.StridedSlice(open_ends, open_ends, strides)(x)


def _resize(name: str, op: type[ops.Resize], options: str) -> Row:
    alignments = {field: Option(field) for field in ("align_corners", "half_pixel_centers")}
    return Row(name, op, options, {"size": Operand(1), **alignments}, version=3)


_AXIS = {"axis": Option("axis")}
_MIRROR = Option("mode", names={0: "reflect", 1: "symmetric"})
_PAIRS = {"padding": Operand(1, "pairs")}

ROWS = (
    Row("RESHAPE", ops.Reshape, "ReshapeOptions", read=_read_reshape, write=_write_reshape),
    Row("SQUEEZE", options="SqueezeOptions", read=_read_squeeze),
    Row("EXPAND_DIMS", read=_read_expand_dims),
    Row("TRANSPOSE", ops.Transpose, "", {"permutation": Operand(1)}, version=4, read=_read_transpose),
    Row("BROADCAST_TO", ops.BroadcastTo, "", {"shape": Operand(1)}, version=3),
    Row(
        "STRIDED_SLICE",
        ops.StridedSlice,
        "StridedSliceOptions",
        version=4,
        read=_read_strided_slice,
        write=_write_strided_slice,
    ),
    # The converter slices complex numbers with one of these, as it may use Flex or custom operators.
    Row("FlexStridedSlice", read=_read_strided_slice),
    Row("StridedSlice", read=_read_strided_slice),
    Row("REVERSE_V2", read=_read_reverse),
    Row("TILE", ops.Tile, "", {"counts": Operand(1)}),
    Row(
        "CONCATENATION",
        ops.Concat,
        "ConcatenationOptions",
        _AXIS,
        version=QUANTISED,
        read=_read_concatenation,
        write=_write_concatenation,
    ),
    Row("PACK", options="PackOptions", read=_read_pack),
    Row("UNPACK", options="UnpackOptions", read=_read_unpack),
    Row("SPLIT", options="SplitOptions", read=_read_split),
    Row("SPLIT_V", options="SplitVOptions", read=_read_split_v),
    Row("PAD", ops.Pad, "PadOptions", _PAIRS, version=QUANTISED, read=_read_pad, write=_write_pad),
    Row("PADV2", ops.Pad, "PadV2Options", _PAIRS, version=QUANTISED, read=_read_pad, write=_write_pad),
    Row("MIRROR_PAD", ops.MirrorPad, "MirrorPadOptions", {**_PAIRS, "mode": _MIRROR}, version=QUANTISED),
    Row("DEPTH_TO_SPACE", ops.DepthToSpace, "DepthToSpaceOptions", {"block": Option("block_size")}),
    Row("SPACE_TO_DEPTH", ops.SpaceToDepth, "SpaceToDepthOptions", {"block": Option("block_size")}),
    Row(
        "SPACE_TO_BATCH_ND",
        ops.SpaceToBatch,
        "",
        {"block": Operand(1), "padding": Operand(2, "pairs")},
        read=_read_space_to_batch,
    ),
    Row("BATCH_TO_SPACE_ND", ops.BatchToSpace, "", {"block": Operand(1), "crops": Operand(2, "pairs")}),
    _resize("RESIZE_BILINEAR", ops.ResizeBilinear, "ResizeBilinearOptions"),
    _resize("RESIZE_NEAREST_NEIGHBOR", ops.ResizeNearest, "ResizeNearestNeighborOptions"),
)
