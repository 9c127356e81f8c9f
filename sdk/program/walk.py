"""The core's own state while it lowers a graph, which targets reach only through `Lowering`'s methods."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sdk.ir import TensorType, Value
from sdk.program import Block, Branch, Buffer, Device, Kernel, Step, WhileLoop

_WORTH_A_COPY = 4096  # A copy must save this many bytes of RAM.


@dataclass
class WalkState:
    """The walk over a graph keeps here what it has emitted, where it is, and which buffers are needed."""

    block: list[Step | Branch | WhileLoop] = field(default_factory=list)  # New steps go here.
    init: list[Kernel] = field(default_factory=list)

    # These describe the node that is being lowered.
    device: Device = "cpu"
    operators: tuple[int, ...] = ()
    position: int = 0

    buffers: dict[Value, Buffer] = field(default_factory=dict)
    types: dict[Buffer, TensorType] = field(default_factory=dict)  # Each was last given such a tensor.
    # These give the position of the last node that reads a value, or anything in a buffer.
    last_read: dict[Value, float] = field(default_factory=dict)
    busy_until: dict[Buffer, float] = field(default_factory=dict)
    # The model's inputs, and buffers with others inside, cannot move to the state pool.
    bound_to_scratch: set[Buffer] = field(default_factory=set)
    # Each new value of the model's state replaces the content of this buffer.
    updates: dict[Value, Buffer] = field(default_factory=dict)
    # Only one node of a loop's body reads each of these loop variables.
    read_once: set[Value] = field(default_factory=set)

    def bind(self, value: Value, buffer: Buffer) -> None:
        """Record that `buffer` holds `value`, which keeps it and those around it busy until that is read."""
        self.buffers[value], self.types[buffer] = buffer, value.type
        outer: Buffer | None = buffer
        while outer:
            self.busy_until[outer] = max(self.busy_until.get(outer, 0), self.last_read.get(value, math.inf))
            outer = outer.parent

    def is_read_later(self, buffer: Buffer) -> bool:
        """Return whether a node after the current one reads the buffer."""
        return self.busy_until[buffer] > self.position

    def is_spent(self, buffer: Buffer) -> bool:
        """Return whether neither the current node nor a later one reads the buffer."""
        return self.busy_until.get(buffer, 0) < self.position

    def copy_saves_ram(self, buffer: Buffer, parent: Buffer, offset: int) -> bool:
        """Return whether a buffer is better copied to `offset` in `parent` than computed there.

        A step may write it over the start of an input that is larger than the parent, such as a camera's
        frame. Without a copy, that input would have to lie `offset` higher.
        """
        step = self.block[-1] if self.block else None
        pairs = step.overlaps if isinstance(step, Step) else ()
        size = max((input_.size for output, input_ in pairs if output is buffer), default=0)
        return size > parent.size and offset + size - max(size, parent.size + buffer.size) >= _WORTH_A_COPY

    @contextmanager
    def nested_block(self) -> Iterator[Block]:
        """Collect the steps that are emitted meanwhile in a block of their own."""
        outer, self.block = self.block, []
        yield self.block
        self.block = outer
