"""Slices, concatenations, transposes, channel shuffles and repeats, as vector copies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from sdk.api import Call, Lowering, Node, TensorType, ops
from sdk.api.kernels import (
    OTHER_OPERATOR,
    CopyAxis,
    ForLoop,
    KernelFamily,
    Routine,
    StridedCopy,
    Support,
    c_type,
    copy_overlap_offsets,
    kernel_name,
    linear,
    nest,
    strided_copies,
)

from ...assembly import Assembly
from ...target import HELIUM
from .descriptions import stem, summary
from .instructions import LARGEST_OFFSET, over_lanes, size_suffix

_FEWEST_ELEMENTS = 32
_SHORTEST_ROW = 4
_MOST_INPUTS = 32
_MOST_VECTORS_UNROLLED = 3


class MovementKernels(KernelFamily):
    extension = HELIUM

    def __init__(self) -> None:
        self._found: WeakKeyDictionary[Node, list[StridedCopy] | None] = WeakKeyDictionary()

    def refuse(self, node: Node) -> str | None:
        op = node.op
        if not isinstance(op, ops.Movement) and not (isinstance(op, Call) and op.kind == "fused"):
            return OTHER_OPERATOR
        if isinstance(op, ops.Reshape) or len(node.outputs) != 1:
            return OTHER_OPERATOR
        if isinstance(op, Call) and not all(
            isinstance(inner.op, ops.Movement) for inner in op.function.nodes
        ):
            return OTHER_OPERATOR
        result = node.output.type
        if len(node.inputs) > _MOST_INPUTS:
            return f"it copies from {len(node.inputs)} tensors, and the limit is {_MOST_INPUTS}"
        if result.itemsize > 4:
            return f"its elements have {result.itemsize} bytes, and a vector copy takes at most 4"
        if result.size < _FEWEST_ELEMENTS:
            return f"a vector copy pays from {_FEWEST_ELEMENTS} elements, and it has {result.size}"
        if node not in self._found:
            self._found[node] = strided_copies(node)
        # Whole runs of elements are better left to a plain copy, and may need no copy at all.
        is_strided = any(axis[1:] != (1, 1) for copy in self._found[node] or () for axis in copy.axes)
        return None if is_strided else OTHER_OPERATOR

    def lower(self, node: Node, lowering: Lowering) -> None:
        result = node.output.type
        copies = [_ordered(copy) for copy in strided_copies(node) or ()]
        names = {copy.source: f"input{number}" for number, copy in enumerate(copies)}
        statements: list[str] = []
        support: list[Support] = []
        for copy in copies:
            inner, rows, *others = [*copy.axes] + [CopyAxis(1, 0, 0)] * (2 - len(copy.axes))
            in_pairs = _reads_pairs(copy)
            skipped = copy.source_offset % 2 if in_pairs else 0
            routine = _copier(result, inner, rows, in_pairs, skipped)
            loops = [(ForLoop(f"i{number}", axis.size), axis) for number, axis in enumerate(others[::-1])]
            source = linear(
                *((loop.index, axis.source_stride) for loop, axis in loops),
                constant=copy.source_offset - skipped,
            )
            target = linear(*((loop.index, axis.stride) for loop, axis in loops), constant=copy.offset)
            call = routine.call(f"&{names[copy.source]}[{source}]", f"&output[{target}]")
            statements += nest([loop for loop, _ in loops], [call])
            support += routine.support
        lowering.emit(
            kernel_name(node),
            "\n".join(statements),
            {name: value for value, name in names.items()},
            {"output": node.output},
            support=support,
            overlaps=[
                (node.output, value, offset)
                for value, offset in copy_overlap_offsets(copies, result.itemsize).items()
            ],
        )


def _ordered(copy: StridedCopy) -> StridedCopy:
    """A vector runs along the first axis that is long enough to fill much of it."""
    best = next((n for n, axis in enumerate(copy.axes) if axis.size >= _SHORTEST_ROW), 0)
    return replace(copy, axes=(*copy.axes[best : best + 1], *copy.axes[:best], *copy.axes[best + 1 :]))


def _reads_pairs(copy: StridedCopy) -> bool:
    """Return whether it takes every other byte, and may load whole pairs, which is quicker than a gather."""
    type_, (inner, *_) = copy.source.type, copy.axes or [CopyAxis(1, 0, 0)]
    if type_.itemsize > 1 or inner[1:] != (2, 1) or any(axis.source_stride % 2 for axis in copy.axes):
        return False
    return bool(copy.positions()[0].max() | 1 < type_.size)


def _copier(type_: TensorType, inner: CopyAxis, rows: CopyAxis, in_pairs: bool, skipped: int) -> Routine:
    """Lanes are as narrow as their offsets allow. Offsets are unsigned, so only 32 bits can go backwards.

    With `in_pairs` each lane has two bytes of the source, of which the first is `skipped` or else stored.
    """
    asm, itemsize, strides = Assembly(), type_.itemsize, inner[1:]
    is_scattered = [strides[0] != 1 and not in_pairs, strides[1] != 1]
    bits = next(
        bits
        for bits in (8, 16, 32)
        if bits >= 8 * itemsize * (1 + in_pairs)
        and (bits == 32 or 0 <= min(strides) <= max(strides) * (128 // bits - 1) < 2**bits)
    )
    lanes = 128 // bits
    turns = math.ceil(inner.size / lanes)
    for side, stride in enumerate(strides):
        if is_scattered[side]:
            asm.set("r3", stride)
            asm.lane_offsets[f"q{side + 1}"] = [lane * stride * itemsize for lane in range(lanes)]
            asm(
                "mov r2, #0",
                f"vidup.u{bits} q{side + 1}, r2, #1",
                f"vmul.i{bits} q{side + 1}, q{side + 1}, r3",
            )

    def move(onward: Sequence[int], is_partial: bool = False) -> None:
        """Copy one vector, and move each pointer on by that many elements."""
        scaling, then = f", uxtw #{itemsize // 2}" if itemsize > 1 else "", "t" * is_partial
        is_folded = [
            not own and abs(by) <= LARGEST_OFFSET for own, by in zip(is_scattered, onward, strict=True)
        ]
        source, target = (
            (f"[r{side}, q{side + 1}{scaling}]" if is_scattered[side] else f"[r{side}]")
            + f", #{onward[side] * itemsize}" * is_folded[side]
            for side in range(2)
        )
        lines = [
            f"vldr{size_suffix(type_)}{then}.u{8 if in_pairs else bits} q0, {source}",
            *[f"vshr{then}.u16 q0, q0, #8"] * skipped,
            f"vstr{size_suffix(type_)}{then}.{bits} q0, {target}",
        ]
        asm(*[f"vps{then * len(lines)}"] * is_partial, *lines)
        for side in range(2):
            asm.add(f"r{side}", 0 if is_folded[side] else onward[side] * itemsize)

    steps = [stride * lanes for stride in strides]
    if is_unrolled := turns == 1 or (turns <= _MOST_VECTORS_UNROLLED and rows.size > 1):
        if rest := inner.size % lanes:
            asm(f"mov r2, #{rest}", f"vctp.{bits} r2")
        with asm.repeat(rows.size, "lr"):
            for _ in range(turns - 1):
                move(steps)
            move([row - step * (turns - 1) for row, step in zip(rows[1:], steps, strict=True)], bool(rest))
    else:
        with asm.repeat(rows.size, "r2"):
            with over_lanes(asm, bits, inner.size):
                move(steps)
            for side in range(2 if rows.size > 1 else 0):
                asm.add(f"r{side}", (rows[side + 1] - strides[side] * lanes * turns) * itemsize)
    kind = c_type(type_.dtype)
    roles = {
        "r0": "source",
        "r1": "destination",
        "lr" if is_unrolled else "r2, lr": "rows left" if is_unrolled else "rows and elements left",
        "q0": "data",
        "q1": "offsets in the source" * is_scattered[0],
        "q2": "offsets in the destination" * is_scattered[1],
    }
    comment = summary(f"Copies {rows.size} by {inner.size} elements.", roles)
    name = stem("strided_copy", type_.dtype, f"{rows.size}x{inner.size}")
    return asm.routine(name, [f"const {kind} *source", f"{kind} *destination"], comment)
