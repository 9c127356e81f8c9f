"""Make shapes concrete, and remove or merge data movement."""

import math
from itertools import accumulate

import numpy as np

from sdk import ops
from sdk.ir import Array, Shape, Value
from sdk.ir.dims import dense_strides
from sdk.ir.patterns import Match, is_constant, is_op, wildcard
from sdk.ir.rewrite import Replacement
from sdk.ir.rules import rule
from sdk.ops.creation import Uniform
from sdk.ops.movement import reshaped

_LARGEST_TRACED = 1 << 22  # The positions of at most this many elements are followed one by one.


def _is_dense(strides: Shape, shape: Shape) -> bool:
    axes = zip(shape, strides, dense_strides(shape), strict=True)
    return all(size == 1 or stride == dense for size, stride, dense in axes)


_x = wildcard()
_abbreviation = is_op(ops.Like | Uniform | ops.Full | ops.Squeeze | ops.CollapseSumTo, ...)


@rule(_abbreviation)
def _make_concrete(match: Match) -> Replacement:
    """Leave the other rules one spelling: a filled tensor is a broadcast scalar, a squeeze a reshape."""
    node = match.node(_abbreviation)
    return node.op.expand(*node.inputs)


_move = is_op(ops.Strided | ops.Pad | ops.MirrorPad | ops.Tile | ops.Concat | ops.Split, _x)


@rule(_move)
def _drop_idle_move(match: Match) -> Value | None:
    """A move that keeps every element in its place is a reshape, or nothing."""
    node, x = match.node(_move), match[_x]
    result = node.outputs[0]
    if len(node.outputs) > 1 or result.type.size != x.type.size or result.type.quant != x.type.quant:
        return None
    if isinstance(node.op, ops.Reshape):
        return x if result.shape == x.shape else None
    if isinstance(node.op, ops.Strided):
        offset, strides = node.op.view(x.shape, result.shape)
        if offset or not _is_dense(strides, result.shape):
            return None
    return reshaped(x, result.shape)


_second_reshape = is_op(ops.Reshape, is_op(ops.Reshape, _x))


@rule(_second_reshape)
def _merge_reshapes(match: Match) -> Value:
    return reshaped(match[_x], match[_second_reshape].shape)


_first_transpose = is_op(ops.Transpose, _x)
_second_transpose = is_op(ops.Transpose, _first_transpose)


@rule(_second_transpose)
def _merge_transposes(match: Match) -> Value:
    first, second = (
        match.op(each, ops.Transpose).permutation for each in (_first_transpose, _second_transpose)
    )
    x, order = match[_x], tuple(first[axis] for axis in second)
    return x if list(order) == sorted(order) else ops.Transpose(order)(x)


_concat = is_op(ops.Concat, ...)


@rule(_concat)
def _drop_empty_parts(match: Match) -> Value | None:
    node = match.node(_concat)
    parts = [part for part in node.inputs if part.type.size]
    return node.op(*parts) if 0 < len(parts) < len(node.inputs) else None


_slice_of_concat = is_op(ops.StridedSlice, _concat)


@rule(_slice_of_concat)
def _slice_one_part(match: Match) -> Value | None:
    """Slice only the part of a concatenation that is read, such as an unrolled layer's last step."""
    whole, parts = match[_concat], match.node(_concat).inputs
    axis = match.op(_concat, ops.Concat).axis % whole.type.rank
    firsts, counts, strides = zip(
        *match.op(_slice_of_concat, ops.StridedSlice).ranges(whole.shape), strict=True
    )
    if set(strides) != {1}:
        return None
    for part, end in zip(parts, accumulate(part.shape[axis] for part in parts), strict=True):
        start = end - part.shape[axis]
        if start <= firsts[axis] and firsts[axis] + counts[axis] <= end:
            begin = (*firsts[:axis], firsts[axis] - start, *firsts[axis + 1 :])
            return ops.StridedSlice(begin, tuple(map(sum, zip(begin, counts, strict=True))))(part)
    return None


_indices = is_constant()
_gather = is_op(ops.Gather, _x, _indices)


@rule(_gather)
def _slice_instead_of_gathering(match: Match) -> Value | None:
    x, indices = match[_x], match[_indices].array.reshape(-1)
    axis = match.op(_gather, ops.Gather).axis % x.type.rank
    bounds = _as_range(indices)
    if bounds is None or indices[0] < 0 or indices[-1] >= x.shape[axis]:
        return None
    return reshaped(ops.StridedSlice.along(axis, *bounds)(x), match[_gather].shape)


def _as_range(indices: Array) -> tuple[int, int, int] | None:
    """Return the start, stop and step of indices that rise evenly, or None for others."""
    steps = set(np.diff(indices.astype(np.int64)).tolist()) or {1}
    if not indices.size or len(steps) > 1 or min(steps) < 1:
        return None
    return int(indices[0]), int(indices[-1]) + 1, min(steps)


_shuffled = is_op(ops.Transpose, is_op(ops.Reshape, _x)).optionally(ops.Reshape)
_slice_of_shuffle = is_op(ops.StridedSlice, _shuffled).where(lambda v: 0 < v.type.size <= _LARGEST_TRACED)


@rule(_slice_of_shuffle)
def _slice_before_shuffling(match: Match) -> Value | None:
    """A channel shuffle, of which one group is taken, is a slice with a stride."""
    x, result = match[_x], match[_slice_of_shuffle]
    if not (x.shape and result.shape) or (x.type.quant and x.type.quant.per_channel):
        return None
    positions = np.arange(result.type.size)
    for node in reversed(match.nodes):
        assert isinstance(node.op, ops.Strided)
        offset, strides = node.op.view(node.inputs[0].shape, node.output.shape)
        positions = offset + np.array(strides) @ np.unravel_index(positions, node.output.shape)
    taken = [np.unique(coordinates) for coordinates in np.unravel_index(positions, x.shape)]
    bounds = [each for each in map(_as_range, taken) if each]
    is_box = len(bounds) == len(taken) and math.prod(map(len, taken)) == positions.size
    if not is_box or (np.diff(positions) <= 0).any():
        return None
    return reshaped(ops.StridedSlice(*zip(*bounds, strict=True))(x), result.shape)


_in_heads = is_op(ops.Reshape, _x).where(lambda value: value.type.rank > 2)
_split_heads = is_op(ops.Split, _in_heads)


@rule(_split_heads)
def _split_rows_instead(match: Match) -> Replacement:
    """Attention reshapes each row into heads and splits those. The rows themselves can be split."""
    x, node, split = match[_x], match.node(_split_heads), match.op(_split_heads, ops.Split)
    *rows, heads, width = match[_in_heads].shape
    if split.axis % (len(rows) + 2) != len(rows) or x.shape != (*rows, heads * width):
        return None
    parts = ops.Split(len(rows), tuple(size * width for size in split.sizes)).apply(x)
    return [reshaped(part, result.shape) for part, result in zip(parts, node.outputs, strict=True)]


_reduction = is_op(ops.Sum | ops.Mean | ops.ReduceMax | ops.ReduceMin, _x)


@rule(_reduction)
def _drop_idle_reduction(match: Match) -> Value | None:
    x, result = match[_x], match[_reduction]
    is_idle = result.type.size == x.type.size > 0 and not x.type.quant
    return reshaped(x, result.shape) if is_idle else None


_recurrent = is_op(ops.Lstm | ops.Gru, ...)
_slice_of_steps = is_op(ops.StridedSlice, _recurrent.optionally(ops.Reshape))


@rule(_slice_of_steps)
def _take_last_state(match: Match) -> Value | None:
    """The last step of a recurrent layer is its last state, and then the others need not be kept."""
    node, result = match.node(_slice_of_steps), match[_slice_of_steps]
    steps, last, *_ = match.node(_recurrent).outputs
    offset, strides = match.op(_slice_of_steps, ops.StridedSlice).view(node.inputs[0].shape, result.shape)
    is_time_major = getattr(match.node(_recurrent).op, "time_major", True) or last.shape[0] == 1
    is_tail = result.type.size == last.type.size == steps.type.size - offset
    if match[_recurrent] is not steps or not (is_time_major and is_tail and _is_dense(strides, result.shape)):
        return None
    return reshaped(last, result.shape)


CONCRETE_RULES = (_make_concrete,)
TRANSPOSE_RULES = (_drop_idle_move, _merge_transposes, _merge_reshapes)
RULES = (
    *TRANSPOSE_RULES,
    _drop_empty_parts,
    _slice_one_part,
    _slice_instead_of_gathering,
    _slice_before_shuffling,
    _split_rows_instead,
    _drop_idle_reduction,
    _take_last_state,
)
