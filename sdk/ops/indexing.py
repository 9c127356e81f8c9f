"""Operators whose positions come from a tensor."""

import math
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from sdk.ir import Array, Node, Op, Shape, TensorType, Value, constant, require
from sdk.ir.dims import dense_strides, shapes_differ
from sdk.ops.elementwise import Cast, Select
from sdk.ops.logic import Equal
from sdk.ops.movement import INDEX_TYPES, Gather, Movement, Pad, StridedSlice, reshaped
from sdk.ops.rules import common_dtype, require_dtype, resolve_axis


def _widened(indices: Value) -> Value:
    return Cast("int32" if indices.dtype == "int16" else indices.dtype)(indices)


def _coordinate(indices: Value, axis: int) -> Value:
    """Return element `axis` of the last axis of `indices`, without that axis."""
    return reshaped(StridedSlice.along(indices.type.rank - 1, axis, axis + 1)(indices), indices.shape[:-1])


def _require_coordinates(indices: TensorType, shape: Shape) -> None:
    require_dtype(indices, INDEX_TYPES)
    require(indices.rank and 1 <= indices.shape[-1] <= len(shape), "each index needs 1 to rank coordinates")


@dataclass(frozen=True)
class GatherNd(Movement):
    """Take the slices of `x` at the coordinates on the last axis of `indices`.

    A coordinate outside `x` is an error.
    """

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        _require_coordinates(indices, x.shape)
        return x.with_shape((*indices.shape[:-1], *x.shape[indices.shape[-1] :]))

    def expand(self, x: Value, indices: Value) -> Value:
        depth = indices.shape[-1]
        strides = dense_strides(x.shape[:depth])
        if indices.is_constant:
            inside = (indices.array >= 0) & (indices.array < x.shape[:depth])
            require(inside.all(), f"gather_nd: an index is outside {x.type}")
            flat = constant(indices.array @ np.array(strides), "int32")
        else:
            terms = (_coordinate(_widened(indices), axis) * stride for axis, stride in enumerate(strides))
            flat = reduce(add, terms)
        return Gather()(reshaped(x, (math.prod(x.shape[:depth]), *x.shape[depth:])), flat)


@dataclass(frozen=True)
class BatchGather(Movement):
    """Gather along `axis` for each position on the first `batch_dims` axes, which `x` and `indices` share."""

    axis: int
    batch_dims: int

    def infer(self, x: TensorType, indices: TensorType) -> TensorType:
        require_dtype(indices, INDEX_TYPES)
        axis, shared = resolve_axis(self.axis, x.rank), self.batch_dims
        require(0 <= shared <= min(axis, indices.rank), f"{shared} batch axes do not fit before axis {axis}")
        require(
            not shapes_differ(x.shape[:shared], indices.shape[:shared]), "the batch axes must be the same"
        )
        return x.with_shape((*x.shape[:axis], *indices.shape[shared:], *x.shape[axis + 1 :]))

    def expand(self, x: Value, indices: Value) -> Value:
        axis, wide = resolve_axis(self.axis, x.type.rank), _widened(indices)
        batches, rows = math.prod(x.shape[: self.batch_dims]), math.prod(x.shape[self.batch_dims : axis])
        starts = constant(np.arange(batches * rows).reshape(batches, rows, 1) * x.shape[axis], wide.dtype)
        flat = reshaped(wide, (batches, 1, math.prod(indices.shape[self.batch_dims :]))) + starts
        gathered = Gather()(reshaped(x, (batches * rows * x.shape[axis], *x.shape[axis + 1 :])), flat)
        return reshaped(gathered, self.infer(x.type, indices.type).shape)


def _require_start(start: TensorType, x: TensorType, size: Shape) -> None:
    require_dtype(start, INDEX_TYPES)
    require(start.shape == (x.rank,), "the start needs one index for each axis")
    fits = len(size) == x.rank and all(0 <= part <= whole for part, whole in zip(size, x.shape, strict=True))
    require(fits, f"a slice of {list(size)} does not fit")


@dataclass(frozen=True)
class DynamicSlice(Movement):
    """Take the block of `x` that has the shape `size` and begins at `start`, which has one index per axis.

    A block that leaves `x` is an error.
    """

    size: Shape

    def infer(self, x: TensorType, start: TensorType) -> TensorType:
        _require_start(start, x, self.size)
        return x.with_shape(self.size)

    def expand(self, x: Value, start: Value) -> Value:
        wide = _widened(start)
        for axis, size in enumerate(self.size):
            if size != x.shape[axis]:
                x = Gather(axis)(x, _coordinate(wide, axis) + constant(np.arange(size), wide.dtype))
        return x


@dataclass(frozen=True)
class DynamicUpdateSlice(Op):
    """Replace the block of `x` that begins at `start` with `update`.

    The start is moved so that the block fits.
    """

    def infer(self, x: TensorType, update: TensorType, start: TensorType) -> TensorType:
        common_dtype(x, update)
        _require_start(start, x, update.shape)
        return x

    def compute(self, node: Node, x: Array, update: Array, start: Array) -> Array:
        firsts = np.clip(start, 0, np.subtract(x.shape, update.shape))
        result = x.copy()
        result[tuple(map(slice, firsts, firsts + update.shape))] = update
        return result


@dataclass(frozen=True)
class SetItem(Op):
    """Replace `x[index]` with `item`, as a loop fills a list. An index outside `x` moves to its end."""

    def infer(self, x: TensorType, index: TensorType, item: TensorType) -> TensorType:
        common_dtype(x, item)
        require_dtype(index, INDEX_TYPES)
        require(index.size == 1, "the index must be one number")
        require(x.rank and x.shape[0] and item.shape == x.shape[1:], f"the list does not hold {item}")
        return x

    def expand(self, x: Value, index: Value, item: Value) -> Value:
        corner = Pad(((0, item.type.rank),))(reshaped(index, (1,)))
        return DynamicUpdateSlice()(x, reshaped(item, (1, *item.shape)), corner)


@dataclass(frozen=True)
class ScatterNd(Op):
    """Add each of `updates` into zeros of `shape`, at its coordinates on the last axis of `indices`.

    A coordinate outside the shape is an error.
    """

    shape: Shape

    def infer(self, indices: TensorType, updates: TensorType) -> TensorType:
        _require_coordinates(indices, self.shape)
        expected = (*indices.shape[:-1], *self.shape[indices.shape[-1] :])
        require(not shapes_differ(updates.shape, expected), f"the updates must have shape {list(expected)}")
        return updates.with_shape(self.shape)

    def compute(self, node: Node, indices: Array, updates: Array) -> Array:
        inside = (indices >= 0) & (indices < self.shape[: indices.shape[-1]])
        require(inside.all(), f"scatter_nd: an index is outside {list(self.shape)}")
        result = np.zeros(self.shape, updates.dtype)
        np.add.at(result, tuple(np.moveaxis(indices, -1, 0)), updates)
        return result


@dataclass(frozen=True)
class OneHot(Movement):
    """Give `indices` a new `axis` of size `depth`, which holds `on` at each index and `off` elsewhere."""

    depth: int
    axis: int = -1

    def infer(self, indices: TensorType, on: TensorType, off: TensorType) -> TensorType:
        require_dtype(indices, INDEX_TYPES)
        require(on.size == off.size == 1, "the values for on and off must be one number each")
        axis = resolve_axis(self.axis, indices.rank + 1)
        shape = (*indices.shape[:axis], self.depth, *indices.shape[axis:])
        return TensorType(shape, common_dtype(on, off), on.quant)

    def expand(self, indices: Value, on: Value, off: Value) -> Value:
        axis, wide = resolve_axis(self.axis, indices.type.rank + 1), _widened(indices)
        before, after = indices.shape[:axis], indices.shape[axis:]
        positions = constant(np.arange(self.depth).reshape(self.depth, *[1] * len(after)), wide.dtype)
        is_on = Equal()(reshaped(wide, (*before, 1, *after)), positions)
        return Select()(is_on, reshaped(on, ()), reshaped(off, ()))
