"""What a target uses to turn a node into steps."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, TypeAlias

import numpy as np

from sdk.hardware.board import Board
from sdk.ir import Array, Call, Graph, Node, Value
from sdk.program import WORD, Argument, Buffer, Constant, Device, Kernel, PoolName, Region, Step, steps_in
from sdk.program.byte_routines import ByteRoutines
from sdk.program.options import Options
from sdk.program.walk import WalkState
from sdk.timing.work import AssemblyFunction, Support

Tensor: TypeAlias = Value | Buffer
# An array becomes a constant. A number is passed by value, as int32 or float32.
Operand: TypeAlias = Value | Buffer | Constant | Array | int | float


@dataclass(slots=True, weakref_slot=True, eq=False)
class Lowering:
    """A target adds its steps to the program through this object.

    Each variable value has a buffer that holds it densely, in row-major order.
    """

    board: Board
    options: Options
    region_ram: int | None = None  # A region runs in the fastest way within this, or else in its smallest.
    _walk: WalkState = field(default_factory=WalkState)
    byte_routines: ByteRoutines = field(default_factory=ByteRoutines)  # Kernels copy and fill with these.
    # The function of a region may take this many more bytes to be quicker. See `Target.ram_trades`.
    spare_ram: Mapping[Graph, int] = field(default_factory=dict)

    sources: dict[str, str] = field(default_factory=dict)  # These C files go in model/, once for all models.
    files: dict[str, bytes] = field(default_factory=dict)  # The keys are paths in the output folder.
    notes: list[str] = field(default_factory=list)  # The report shows these.
    versions: dict[str, str] = field(default_factory=dict)  # The report lists these tools and versions.

    _constants: dict[tuple[str, bytes], Constant] = field(default_factory=dict)
    _copies: dict[Constant, Buffer] = field(default_factory=dict)

    def emit(
        self,
        name: str,
        body: str,
        reads: Mapping[str, Operand],
        writes: Mapping[str, Tensor],
        *,
        support: Iterable[Support] = (),
        overlaps: Iterable[tuple[Tensor, Tensor, int]] = (),
        dependencies: Collection[str] = (),
        fallible: bool = False,
        region: Region | None = None,
        operators: Iterable[int] | None = None,
        device: Device | None = None,
        called_sources: Iterable[str] = (),
    ) -> None:
        """Add a step that runs the C statements `body`.

        `reads` and `writes` name its parameters, which are typed pointers. `support` is what must stand
        before it in the file: includes, macros and static inline functions. An overlap (output, input,
        offset) lets the two share bytes if the output starts at least `offset` bytes earlier; 0 allows in
        place. `dependencies` names buffers among the reads and writes that the body reaches some other way,
        and that need not be parameters. A fallible body returns an sdk_status. `called_sources` is the C
        of functions that the body calls in other files, from which their time is estimated.

        The step is reported under the node's `operators` of the model, and on the target's `device`,
        unless those are given.
        """
        arguments = [self.argument(key, operand, False) for key, operand in reads.items()]
        arguments += [self.argument(key, tensor, True) for key, tensor in writes.items()]
        arguments = [
            replace(each, passed=False)
            if each.name in dependencies and isinstance(each.operand, Buffer)
            else each
            for each in arguments
        ]
        offsets: dict[tuple[Buffer, Buffer], int] = {}
        for output, input_, offset in overlaps:
            if isinstance(input_, Buffer) or not input_.is_constant:
                buffer = self.buffer(input_)
                # The offset is worked out for one way of reading the input.
                if sum(argument.operand is buffer for argument in arguments) == 1:
                    offsets[self.buffer(output), buffer] = offset
        kernel = _kernel(name, body, arguments, support, offsets, fallible)
        if called := tuple(called_sources):
            kernel = replace(kernel, called_sources=called)
        computed = self._walk.operators if operators is None else tuple(operators)
        self._walk.block.append(Step(device or self._walk.device, computed, (kernel,), region))

    def members(self, region: Node) -> Iterator[Node]:
        """Yield the nodes of a region in run order, for a target that emits steps for each."""
        assert isinstance(region.op, Call)
        function = region.op.function
        inner, outer = (*function.params, *function.results), (*region.inputs, *region.outputs)
        self._walk.buffers.update(zip(inner, map(self.buffer, outer), strict=True))
        for node in function.nodes:
            self._walk.operators = tuple(sorted(node.origin))
            yield node

    def collect_kernels(
        self, node: Node, results: Sequence[Value], lower: Callable[[Node, Self], None]
    ) -> list[Kernel]:
        """Have `lower` compute `node` into the buffers of `results`, and return the kernels that it emits.

        They do not become steps, so that the caller can call several from one step of its own.
        """
        for value, result in zip(node.outputs, results, strict=True):
            self._walk.last_read[value] = self._walk.last_read[result]
            self.bind(value, self.buffer(result))
        with self._walk.nested_block() as block:
            lower(node, self)
        return [step.kernels[0] for step in steps_in(block)]

    def on_init(
        self,
        name: str,
        body: str,
        support: Iterable[str] = (),
        reads: Mapping[str, Constant] | None = None,
        pools: Iterable[PoolName] = ("scratch", "state"),
    ) -> None:
        """Have init run `body`, which returns an sdk_status. It sees each of `pools`, and its size."""
        arguments = tuple(self.argument(key, constant, False) for key, constant in (reads or {}).items())
        kernel = Kernel(name, body, arguments, tuple(support), fallible=True, pools=tuple(pools))
        if kernel not in self._walk.init:
            self._walk.init.append(kernel)

    def constant(self, data: Array, name: str = "constant", align: int = WORD) -> Constant:
        """Store an array among the model's constants. Equal arrays are stored once."""
        flat = np.ascontiguousarray(data).reshape(-1)
        stored = self._constants.setdefault((flat.dtype.name, flat.tobytes()), Constant(flat, name))
        stored.align = max(stored.align, align, flat.itemsize)
        return stored

    def copy_in_ram(self, constant: Constant) -> Buffer:
        """Return a buffer in the state pool that init fills with the constant. Steps may only read it.

        The copy is cleaned from the data cache, and outlasts a reset.
        """
        copy = Buffer(
            constant.data.nbytes, constant.data.dtype.name, constant.align, "state", copy_of=constant
        )
        return self._copies.setdefault(constant, copy)

    def buffer(self, tensor: Tensor) -> Buffer:
        """Return the buffer of a variable value, which gets a new one if it has none yet."""
        if isinstance(tensor, Buffer):
            return tensor
        if tensor not in self._walk.buffers:
            self.bind(tensor, Buffer.holding(tensor.type))
        return self._walk.buffers[tensor]

    def bind(self, value: Value, buffer: Buffer) -> None:
        """Say that `buffer` holds `value`. Binding a result to an input's buffer makes a step needless."""
        self._walk.bind(value, buffer)

    def update_in_place(self, result: Value, value: Value) -> None:
        """Give `result` the buffer of `value`, if nothing later reads that. State then needs no copy."""
        walk = self._walk
        if value.is_constant or result in walk.buffers:
            return
        buffer = self.buffer(value)
        if buffer.parent is None and (value in walk.read_once or not walk.is_read_later(buffer)):
            self.bind(result, buffer)

    def replaced_state(self, result: Value) -> Value | None:
        """Return the node's input that is the state which `result` replaces, if nothing later reads it.

        The node may then write over that state, wherever `place_state` puts it.
        """
        assert result.node
        walk = self._walk
        buffer = walk.updates.get(result)
        if buffer is None or buffer.parent or walk.is_read_later(buffer):
            return None
        holders = [value for value in result.node.inputs if walk.buffers.get(value) is buffer]
        return holders[0] if len(holders) == 1 and buffer not in walk.bound_to_scratch else None

    def place_state(self, result: Value, parent: Buffer, offset: int) -> Buffer:
        """Keep the `replaced_state` of `result` at `offset` in `parent`, and have `result` written over it.

        `parent` is in the state pool. The step names it, and both reads and writes the returned buffer.
        """
        state = self.replaced_state(result)
        if state is None or parent.pool != "state":
            raise ValueError("place_state needs a result that replaces state, and a parent in the state pool")
        buffer = self.buffer(state)
        buffer.parent, buffer.offset = parent, offset
        self.bind(result, buffer)
        return buffer

    def place_result(self, value: Value, parent: Buffer, offset: int) -> Buffer:
        """Say that `value` is found at `offset` in `parent`. A step that puts it there names both."""
        buffer = Buffer(value.type.nbytes, value.dtype, pool=parent.pool, parent=parent, offset=offset)
        self.bind(value, buffer)
        self._walk.bound_to_scratch.add(parent)
        return buffer

    def place_input(
        self, value: Value, parent: Buffer, offset: int, *, device: Device | None = None
    ) -> Buffer:
        """Get `value` to `offset` in `parent`, where the next step may destroy it. Name both in that step.

        It is computed there if nothing else needs it, and otherwise copied. If that step will be emitted
        with a `device`, give it here too: a copy for an NPU is not reported as the operator's own work.
        """
        walk = self._walk
        walk.bound_to_scratch.add(parent)
        if not value.is_constant:
            buffer = self.buffer(value)
            walk.types[buffer] = value.type
            if buffer.parent is parent and buffer.offset == offset:
                return buffer
            may_move = buffer.pool == "scratch" and buffer not in walk.bound_to_scratch
            is_free = buffer.parent is None and (buffer.pool == parent.pool == "scratch" or may_move)
            fits = offset % buffer.align == 0 and buffer.size == value.type.nbytes
            is_last = buffer is not parent.locate()[0] and not walk.is_read_later(buffer)
            if is_free and fits and is_last and not walk.copy_saves_ram(buffer, parent, offset):
                buffer.parent, buffer.offset, buffer.pool = parent, offset, parent.pool
                parent.align = max(parent.align, buffer.align)
                return buffer
        copy = Buffer(value.type.nbytes, value.dtype, pool=parent.pool, parent=parent, offset=offset)
        walk.types[copy] = value.type
        self.copy(value, copy, walk.operators if (device or walk.device) == "cpu" else ())
        return copy

    def copy(self, source: Tensor, destination: Buffer, operators: tuple[int, ...] = ()) -> None:
        """Add a step that copies on the CPU, and that is reported under these operators of the model."""
        size = source.size if isinstance(source, Buffer) else source.type.nbytes
        if not size:
            return
        read = self.argument("source", source, False)
        stored = read.operand
        arguments = (
            replace(read, dtype="uint8"),
            Argument("size", "int32", size),
            Argument("destination", "uint8", destination, written=True, type=read.type),
        )
        buffers = [each for each in (destination, stored) if isinstance(each, Buffer)]
        to, *from_ = offsets = [each.locate()[1] for each in buffers]
        if from_ and to > from_[0] and destination.meets(buffers[1]):
            routine = self.byte_routines.copy_backward()
        else:
            routine = self.byte_routines.copy(all(offset % WORD == 0 for offset in offsets))
        overlaps = {(destination, each): 0 for each in buffers[1:] if not each.meets(destination)}
        body = f"{routine.name}(destination, source, size);"
        kernel = _kernel("copy", body, arguments, [routine.support], overlaps)
        self._walk.block.append(Step("cpu", operators, (kernel,)))

    def argument(self, name: str, operand: Operand, written: bool) -> Argument:
        """Return the parameter by which a step would be passed `operand`."""
        if isinstance(operand, int | float):
            return Argument(name, "int32" if isinstance(operand, int) else "float32", operand)
        if isinstance(operand, Value) and operand.is_constant:
            operand = operand.array
        if isinstance(operand, np.ndarray):
            operand = self.constant(operand, name)
        if isinstance(operand, Constant):
            return Argument(name, operand.data.dtype.name, operand)
        type_ = self._walk.types.get(operand) if isinstance(operand, Buffer) else operand.type
        return Argument(name, operand.dtype, self.buffer(operand), written, type_)


def _kernel(
    name: str,
    body: str,
    arguments: Iterable[Argument],
    support: Iterable[Support],
    overlaps: Mapping[tuple[Buffer, Buffer], int],
    fallible: bool = False,
) -> Kernel:
    needs = tuple(support)
    assembly = tuple(each for each in needs if isinstance(each, AssemblyFunction))
    return Kernel(name, body, tuple(arguments), tuple(map(str, needs)), fallible, overlaps, assembly=assembly)
