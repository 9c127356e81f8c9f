"""Data movement as strided copies, found by running the operators on their own positions."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from sdk import ops
from sdk.ir import Array, Graph, Node, Value, evaluate
from sdk.kernels.elementwise.loops import function_of

_MOST_ELEMENTS = 2**22
_MOST_AXES = 6
# Every element type holds a number of 7 bits exactly, and these hold more.
_LEAST_DIGIT_BITS, _DIGIT_BITS = 7, {"int16": 15, "int32": 24, "float32": 24}


class CopyAxis(NamedTuple):
    """One loop of a `StridedCopy`: each of its `size` turns moves on in the source and in the output."""

    size: int
    source_stride: int
    stride: int


@dataclass(frozen=True)
class StridedCopy:
    """Nested loops, the innermost first, that copy from `source`. Offsets and strides count elements."""

    source: Value
    source_offset: int
    offset: int
    axes: tuple[CopyAxis, ...]

    def positions(self) -> tuple[Array, Array]:
        """Return the positions that are read and those that are written, in order."""
        read, written = np.array(self.source_offset), np.array(self.offset)
        for axis in self.axes:
            steps = np.arange(axis.size)
            read, written = (
                np.add.outer(steps * axis.source_stride, read),
                np.add.outer(steps * axis.stride, written),
            )
        return read.reshape(-1), written.reshape(-1)


def strided_copies(node: Node) -> list[StridedCopy] | None:
    """Return a node or fused group as one strided copy per input, or None if it is anything more."""
    function, result = function_of(node), node.output.type
    pairs = zip(function.params, node.inputs, strict=True)
    sources = {param: value for param, value in pairs if function.users[param] and value.type.size}
    starts = [0, *accumulate(value.type.size for value in sources.values())]
    if (
        not sources
        or max(starts[-1], result.size) > _MOST_ELEMENTS
        or not all(map(_only_moves, function.nodes))
    ):
        return None
    origins = _origins(function, dict(zip(sources, starts, strict=False)), starts[-1])
    copies = []
    for value, start, stop in zip(sources.values(), starts, starts[1:], strict=False):
        (written,) = np.nonzero((start <= origins) & (origins < stop))
        if len(written):
            read = origins[written] - start
            if (axes := _axes(read, written)) is None:
                return None
            copies.append(StridedCopy(value, int(read[0]), int(written[0]), axes))
    return copies


def _only_moves(node: Node) -> bool:
    if node.expansion is not None:
        return isinstance(node.op, ops.Movement) and all(map(_only_moves, node.expansion.nodes))
    if isinstance(node.op, ops.Gather):
        return node.inputs[1].is_constant and not node.inputs[0].is_constant
    is_move = isinstance(node.op, ops.Strided | ops.Concat)
    return is_move and node.output.dtype != "bool" and not any(value.is_constant for value in node.inputs)


def _origins(function: Graph, starts: dict[Value, int], total: int) -> Array:
    """Return which of all the inputs' elements each result is. Each evaluation finds one digit."""
    result = function.results[0].type
    origins, bits = np.zeros(result.size, np.int32), _DIGIT_BITS.get(result.dtype, _LEAST_DIGIT_BITS)
    numbers = [np.arange(each.type.size, dtype=np.int32) + starts.get(each, 0) for each in function.params]
    for shift in range(0, total.bit_length(), bits):
        digits = [
            (array >> shift & (1 << bits) - 1).astype(param.dtype).reshape(param.shape)
            for array, param in zip(numbers, function.params, strict=True)
        ]
        origins |= evaluate(function, digits)[0].reshape(-1).astype(np.int32) << shift
    return origins


def _axes(read: Array, written: Array) -> tuple[CopyAxis, ...] | None:
    axes = list[CopyAxis]()
    while (count := len(read)) > 1:
        read_steps, steps = np.diff(read), np.diff(written)
        (breaks,) = np.nonzero((read_steps != read_steps[0]) | (steps != steps[0]))
        size = int(np.gcd.reduce(breaks + 1, initial=count))
        if size == 1 or len(axes) == _MOST_AXES:
            return None
        axes.append(CopyAxis(size, int(read_steps[0]), int(steps[0])))
        read, written = read[::size], written[::size]
    return tuple(axes)


def copy_overlap_offsets(copies: list[StridedCopy], itemsize: int) -> dict[Value, int]:
    """Return how many bytes the output must start before each source, if the copies are made in order."""
    reached, found = -1, dict[Value, int]()
    for copy in copies:
        read, written = copy.positions()
        before = np.maximum.accumulate(np.concatenate([[reached], written]))
        offset = max(int((before[:-1] + 1 - read).max()), 0) * itemsize
        found[copy.source], reached = max(found.get(copy.source, 0), offset), int(before[-1])
    return found
