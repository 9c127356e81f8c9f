"""Lower elementwise operators, data movement and reductions, alone or fused, to one C loop nest."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

from sdk import ops
from sdk.c import helpers
from sdk.c.index import Index, LoopCounter
from sdk.c.nest import LoopWasSplitError, Nest, Splits
from sdk.ir import Call, Graph, Node, Shape, Value
from sdk.ir.dims import dense_strides
from sdk.kernels.elementwise.elements import Elements, Load
from sdk.kernels.elementwise.primitives import primitives
from sdk.kernels.elementwise.scalar import ScalarExpression
from sdk.ops.rules import resolve_axis
from sdk.program import WORD
from sdk.program.byte_routines import ByteRoutines
from sdk.program.lowering import Lowering
from sdk.timing.work import Support

# Compilers turn a memcpy or a memset of this many bytes into a few moves of words, and call nothing.
_INLINED_BYTES = range(4, 17)

_Part: TypeAlias = tuple[Value, int, Shape]  # With its offset and strides in the result.


def function_of(node: Node) -> Graph:
    """Return a Call's function, or any other node as a function of its inputs."""
    if isinstance(node.op, Call):
        return node.op.function
    params = [Value(value.type) for value in node.inputs]
    inputs = [old if old.is_constant else new for old, new in zip(node.inputs, params, strict=True)]
    return Graph(params, node.with_inputs(inputs).outputs)


def kernel_name(node: Node) -> str:
    """Return a name for the kernel of a node or fused group, made of its first three kinds of operator."""
    names = dict.fromkeys(inner.op.name for inner in function_of(node).nodes)
    return "_".join(list(names)[:3])


def lower_loops(node: Node, lowering: Lowering) -> None:
    """Emit one plain C loop nest for a node that `is_loopable`, or for a fused group of such nodes."""
    function = primitives(function_of(node))
    params = dict(zip(function.params, node.inputs, strict=True))
    splits: Splits = {}
    parts = list(_parts(function.results[0]))
    # Each part settles its own splits first, or every split would write all the parts again.
    for part in parts if len(parts) > 1 else ():
        _written([part], params, splits, lowering.byte_routines)
    writer = _written(parts, params, splits, lowering.byte_routines)
    elements = writer.elements
    lowering.emit(
        kernel_name(node),
        elements.nest.text(*(["return SDK_OK;"] if elements.fallible else [])),
        elements.reads,
        {"output": node.output},
        support=[*elements.support, *writer.support],
        overlaps=[(node.output, value, offset) for value, offset in writer.overlap_offsets().items()],
        fallible=elements.fallible,
    )


def _parts(result: Value) -> Iterator[_Part]:
    """Each part of a final concatenation gets loops of its own, so that no element needs a test."""
    pending: list[_Part] = [(result, 0, dense_strides(result.shape))]
    while pending:
        value, offset, strides = pending.pop()
        node = value.node
        if node and isinstance(node.op, ops.Reshape) and strides == dense_strides(value.shape):
            pending.append((node.inputs[0], offset, dense_strides(node.inputs[0].shape)))
        elif node and isinstance(node.op, ops.Concat):
            axis = resolve_axis(node.op.axis, value.type.rank)
            offset += value.shape[axis] * strides[axis]
            for part in reversed(node.inputs):
                offset -= part.shape[axis] * strides[axis]
                pending.append((part, offset, strides))
        elif value.type.size:
            yield value, offset, strides


def _written(
    parts: Sequence[_Part], params: Mapping[Value, Value], splits: Splits, routines: ByteRoutines
) -> "_Writer":
    while True:
        writer = _Writer(Elements(Nest(splits), params), routines)
        with suppress(LoopWasSplitError):
            for part in parts:
                writer.store(*part)
            return writer


class _Writer:
    def __init__(self, elements: Elements, routines: ByteRoutines) -> None:
        self.elements, self._routines = elements, routines
        self.support: dict[Support, None] = {}
        self.nest = elements.nest
        self._stores: list[Index] = []  # In bytes. A copy or a fill needs all of its run to stay clear.

    def store(self, value: Value, offset: int, strides: Shape) -> None:
        counters, index = self.nest.counters((value, offset), value.type.size)
        with self.nest.loops(counters[:-1]):
            with self.nest.loops(counters[-1:]):
                destination = self.nest.strided(index, value.shape, strides) + offset
                element = self.elements.get(value, index)
                self.nest.add(f"output[{destination}] = {element};")
            call = self._run_of_bytes(value, counters[-1], destination, element) if counters else None
            if call and self.nest.replace_plain_loop(call[0]):
                self.support[call[1]] = None
                destination += counters[-1].extent
        self._stores.append(destination * value.type.itemsize)

    def overlap_offsets(self) -> dict[Value, int]:
        """Return how far before each input the output must start so that nothing is overwritten too early."""
        if len(self._stores) != 1:
            return {}
        (written,) = self._stores
        offsets: dict[Value, int] = {}
        for value, index in self.elements.loads:
            offsets[value] = max(offsets.get(value, 0), (written + index * -value.type.itemsize).high)
        return offsets

    def _run_of_bytes(
        self, value: Value, counter: LoopCounter, destination: Index, element: ScalarExpression
    ) -> tuple[str, Support] | None:
        """Return the innermost loop as one copy or fill, if it is one, with what that needs."""
        itemsize = value.type.itemsize
        size, start = counter.extent * itemsize, destination.without(counter)
        if size < _INLINED_BYTES.start or destination.factor(counter) != 1:
            return None
        if isinstance(element, Load):
            if element.index.factor(counter) != 1:
                return None
            source = element.index.without(counter)
            steps = (*(factor for _, factor in (*start.terms, *source.terms)), start.offset, source.offset)
            inlined, routine = "memcpy", self._routines.copy(math.gcd(*steps) * itemsize % WORD == 0)
            argument = f"&{element.array}[{source}]"
        elif itemsize == 1 or element.text in ("0", "0.0f"):
            inlined, routine = "memset", self._routines.fill()
            argument = str(element) if itemsize == 1 else "0"
        else:
            return None
        name, support = (inlined, *helpers.STRING_H) if size in _INLINED_BYTES else routine
        return f"{name}(&output[{start}], {argument}, {size});", support
