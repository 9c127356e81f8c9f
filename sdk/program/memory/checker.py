"""Replay a plan, and confirm that every read finds the bytes that were meant for it.

It knows nothing of lifetimes, so a fault in the planner cannot hide itself here.
"""

import numpy as np

from sdk.errors import ToolError
from sdk.program import Block, Branch, Buffer, Kernel, Program, Step
from sdk.program.memory.planner import MemoryPlan

_NOBODY = -1


def check_plan(program: Program, plan: MemoryPlan) -> None:
    replay = _Replay(program, plan)
    lasting = [*program.state, *program.copied_constants]
    for buffer in (*lasting, *(port.buffer for port in program.inputs)):
        replay.write(buffer)
    replay.block(program.body)
    for buffer in (*lasting, *(port.buffer for port in program.outputs)):
        replay.read(buffer, "the caller")


def _ancestry(buffer: Buffer) -> list[Buffer]:
    chain = [buffer]
    while chain[-1].parent:
        chain.append(chain[-1].parent)
    return chain


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ToolError(f"The memory plan is wrong: {problem}. This is a fault in the SDK or a plugin.")


class _Replay:
    """The pools lie one after another, cut into cells at every buffer's ends. Each cell has a last writer."""

    def __init__(self, program: Program, plan: MemoryPlan) -> None:
        ports = (port.buffer for port in (*program.inputs, *program.outputs))
        touched = (buffer for step in program.steps for buffer in step.buffers)
        self.buffers = list(dict.fromkeys([*program.state, *ports, *touched]))
        self.numbers = {buffer: number for number, buffer in enumerate(self.buffers)}
        bases = dict(
            zip(plan.pools, np.cumsum([0, *(pool.size for pool in plan.pools.values())]), strict=False)
        )
        self.starts = {}
        for buffer in self.buffers:
            pool, offset = plan.pool(buffer), plan.offset(buffer)
            _require(0 <= offset <= plan.pools[pool].size - buffer.size, "a buffer is outside its pool")
            is_aligned = offset % buffer.align == 0 == plan.pools[pool].align % buffer.align
            _require(is_aligned or buffer.parent is not None, "a buffer is misaligned")
            self.starts[buffer] = int(bases[pool]) + offset
        self.cuts = np.unique([start + end for b, start in self.starts.items() for end in (0, b.size)])
        self.writers = np.full(len(self.cuts), _NOBODY)
        self.written: set[Buffer] = set()
        self.loops_run: set[int] = set()

    def block(self, block: Block) -> None:
        for item in block:
            if isinstance(item, Step):
                for kernel in item.kernels:
                    self._check(kernel)
                arguments = (argument for kernel in item.kernels for argument in kernel.arguments)
                results = [a.operand for a in arguments if a.written and isinstance(a.operand, Buffer)]
                for buffer in sorted(results, key=lambda buffer: len(_ancestry(buffer))):
                    self.write(buffer)
            elif isinstance(item, Branch):
                self.read(item.flag, "a branch")
                self.block([*item.then, *item.otherwise])
            else:
                # A second turn shows what the first destroyed.
                for _ in range(1 if id(item) in self.loops_run else 2):
                    self.block(item.test)
                    if item.flag:
                        self.read(item.flag, "a loop")
                    self.block(item.body)
                self.loops_run.add(id(item))

    def write(self, buffer: Buffer) -> None:
        self.writers[self._cells(buffer)] = self.numbers[buffer]
        self.written.add(buffer)

    def read(self, buffer: Buffer, reader: str) -> None:
        for number in np.unique(self.writers[self._cells(buffer)]):
            _require(number != _NOBODY, f"{reader} reads bytes that nothing wrote")
            around = _ancestry(self.buffers[number])
            is_view = buffer not in self.written and around[-1] is buffer.locate()[0]
            _require(buffer in around or is_view, f"{reader} reads bytes that were overwritten")

    def _cells(self, buffer: Buffer) -> slice:
        return slice(*self.cuts.searchsorted([self.starts[buffer], self.starts[buffer] + buffer.size]))

    def _check(self, kernel: Kernel) -> None:
        operands = [(a.operand, a.written) for a in kernel.arguments if isinstance(a.operand, Buffer)]
        for buffer, written in operands:
            if not written:
                self.read(buffer, kernel.name)
                continue
            for other, _ in operands:
                gap = self.starts[other] - self.starts[buffer]
                apart = gap >= buffer.size or -gap >= other.size or not (buffer.size and other.size)
                permitted = gap >= kernel.overlaps.get((buffer, other), np.inf)
                _require(apart or permitted or buffer.meets(other), f"{kernel.name} writes over an operand")
