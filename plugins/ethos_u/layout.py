"""Reads from a command stream which bytes of its block hold which tensor, and for how long."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

import numpy as np

from sdk.api import Buffer
from sdk.api.kernels import RegionLayout, RegionOperation, RegionTensor, ceil_div

from .accelerators import Accelerator
from .stream.decoder import decode
from .stream.instructions import ALIGNMENT, CONSTANTS, INPUTS, SCRATCH, AddressRange, DmaTransfer, Instruction
from .vela import CompiledRegion


@dataclass(eq=False)
class _Operation:
    """Vela cuts an operation into instructions, of which these are the `first` and the `last`."""

    operators: tuple[int, ...]
    first: int
    last: int
    constant_bytes: int = 0


@dataclass
class _Tensor:
    """`born` and `dies` count instructions."""

    start: int
    stop: int
    born: int
    dies: int
    kind: Literal["input", "result", "weights"] = "input"
    operator: int | None = None


class _Block:
    """This follows which tensor was last written to each part of the block."""

    def __init__(self, size: int) -> None:
        self.tensors: list[_Tensor] = []
        self._numbers: dict[object, int] = {}
        self._owners = np.full(ceil_div(size, ALIGNMENT), -1, np.int32)

    def write(self, key: object, part: _Tensor) -> None:
        """Parts that have the same `key` are one tensor."""
        number = self._numbers.setdefault(key, len(self.tensors))
        if number == len(self.tensors):
            self.tensors.append(part)
        whole = self.tensors[number]
        whole.start, whole.stop = min(whole.start, part.start), max(whole.stop, part.stop)
        whole.dies = part.dies
        self._owners[_units(part.start, part.stop)] = number

    def read(self, start: int, stop: int, time: int) -> None:
        found = self._owners[_units(start, stop)]
        for number in {*found[:1], *found[1:][found[1:] != found[:-1]]} - {-1}:
            self.tensors[number].dies = time


def layout_of(
    compiled: CompiledRegion,
    origins: Sequence[frozenset[int]],
    accelerator: Accelerator,
    block: Buffer,
    in_state: bool,
) -> RegionLayout:
    """With `in_state`, the stream's inputs and outputs lie outside `block`. `origins` are as for `shares`."""
    instructions = decode(compiled.commands, accelerator)
    operations = _operations(instructions, compiled, origins)
    in_order = list(dict.fromkeys(filter(None, operations))) or [_Operation((), 0, 0)]
    # Layers that are cascaded take turns, so a tensor is live in each whose first and last turn enclose it.
    firsts, reached = [each.first for each in in_order], list(accumulate((e.last for e in in_order), max))
    placed = []
    for each in _tensors(instructions, operations, compiled, block.size, in_state):
        first = min(bisect_left(reached, each.born), len(in_order) - 1)
        last = max(bisect_right(firsts, each.dies) - 1, first)
        placed.append(RegionTensor(each.start, each.stop - each.start, first, last, each.kind, each.operator))
    return RegionLayout(block, [RegionOperation(e.operators, e.constant_bytes) for e in in_order], placed)


def _operations(
    instructions: Sequence[Instruction], compiled: CompiledRegion, origins: Sequence[frozenset[int]]
) -> list[_Operation | None]:
    """Return each instruction's operation, or None if it fetches constants, which count for the next."""
    known = {offset: (number, index) for offset, number, index in compiled.sources}
    by_number: dict[int, _Operation] = {}
    found: list[_Operation | None] = []
    origin, uncharged = frozenset[int](), 0
    for time, (instruction, size) in enumerate(zip(instructions, _flash_bytes(instructions), strict=True)):
        uncharged += size
        if isinstance(instruction, DmaTransfer) and instruction.source.region == CONSTANTS:
            found.append(None)
            continue
        number, index = known.get(instruction.offset, (-1 - time, -1))
        origin = (origins[index] if 0 <= index < len(origins) else None) or origin
        operation = by_number.setdefault(number, _Operation(tuple(sorted(origin)), time, time))
        operation.last, operation.constant_bytes = time, operation.constant_bytes + uncharged
        uncharged = 0
        found.append(operation)
    return found


def _flash_bytes(instructions: Sequence[Instruction]) -> Iterator[int]:
    """Yield the size of each instruction's commands, and of the constants that it is the first to read."""
    seen, offset = set[AddressRange](), 0
    for instruction in instructions:
        new = {each.span for each in instruction.accesses() if each.span.region == CONSTANTS} - seen
        yield instruction.offset - offset + sum(span.stop - span.start for span in new)
        seen |= new
        offset = instruction.offset


def _tensors(
    instructions: Sequence[Instruction],
    operations: Sequence[_Operation | None],
    compiled: CompiledRegion,
    size: int,
    in_state: bool,
) -> list[_Tensor]:
    block, bases = _Block(size), dict(enumerate(compiled.bases, SCRATCH))
    for place in () if in_state else compiled.inputs:
        block.write(place, _Tensor(place.offset, sum(place), -1, 0))
    for time, (instruction, operation) in enumerate(zip(instructions, operations, strict=True)):
        for access in sorted(instruction.accesses(), key=lambda each: each.writes):
            region, start, stop = access.span
            if region not in bases or (in_state and region >= INPUTS):
                continue
            start, stop = bases[region] + start, bases[region] + stop
            if not access.writes:
                block.read(start, stop, time)
            elif operation:
                operator = max(operation.operators, default=None)
                block.write(operation.first, _Tensor(start, stop, time, time, "result", operator))
            else:
                block.write(time, _Tensor(start, stop, time, time, "weights"))
    for place in () if in_state else compiled.outputs:
        block.read(place.offset, sum(place), len(instructions))
    return block.tensors


def _units(start: int, stop: int) -> slice:
    return slice(start // ALIGNMENT, ceil_div(stop, ALIGNMENT))
