"""Elementwise operators, alone or fused and with any broadcasting, as one vector loop."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias
from weakref import WeakKeyDictionary

from sdk.api import Call, Lowering, Node, Operand, Value, ops
from sdk.api.kernels import (
    OTHER_OPERATOR,
    Extension,
    ForLoop,
    KernelFamily,
    dense_strides,
    function_of,
    kernel_name,
    linear,
    nest,
)

from ...assembly import Assembly
from ...target import HELIUM, HELIUM_FLOAT
from .descriptions import stem, summary
from .elementwise_rules import RULES, Condition, GatherTable, LaneSum, gathered, narrowed, widened
from .instructions import load_instruction, over_lanes, size_suffix
from .unrolling import UnrolledCode
from .vector_code import Level, UnsupportedError

_INTEGERS = "int8", "uint8", "int16", "uint16", "int32"
_HALF_OPERATORS = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Neg, ops.Abs, ops.Maximum, ops.Minimum, ops.Clip, ops.Reshape),
    *(ops.Relu, ops.Relu0To1, ops.LeakyRelu, ops.Prelu, ops.HardSwish),
)
_SHORTEST_ROW = 3
_FEWEST_ELEMENTS = 8
# Each way to unroll has its vectors per turn, the fewest vectors that repay its flash, and its longest loop.
_UNROLLINGS = (4, 256, 40), (2, 12, 120)
_FLOAT_DISCOUNT = (
    20  # All float arithmetic shares one pipe, so it gains little and must run that much longer.
)

# How a value is read. For each run of the result's axes, from the innermost: the elements up to its end,
# and whether the value moves along it.
Access: TypeAlias = tuple[tuple[int, bool], ...]


@dataclass(frozen=True)
class _Array:
    """An array that is read or written has a stride in each loop, from the outermost."""

    value: Value
    strides: tuple[int, ...]


class _Loops:
    """The node becomes loops of `sizes`. The last two are a routine's rows and elements; others are in C."""

    def __init__(self, node: Node, dtypes: tuple[str, ...], ways: int = 1) -> None:
        function = function_of(node)
        self.outer = dict(zip(function.params, node.inputs, strict=True))
        self.size, self.dtypes = node.output.type.size, dtypes
        self.accesses: dict[tuple[Node, int], Access] = {}
        for inner in function.nodes:
            self._find_accesses(inner)
        ends = sorted({1, self.size, *(end for access in self.accesses.values() for end, _ in access)})
        if any(outer % inner for inner, outer in pairwise(ends)):
            raise UnsupportedError(
                f"its operands repeat after {ends[1:-1]} elements, which do not divide each other"
            )
        self.ends = [*ends, self.size] if len(ends) == 2 else ends
        self.sizes = [outer // inner for inner, outer in pairwise(self.ends)][::-1]
        if self.sizes[-1] < _SHORTEST_ROW:
            raise UnsupportedError(
                f"broadcasting leaves rows of {self.sizes[-1]}, and a vector loop needs {_SHORTEST_ROW}"
            )

        is_bytes = all(n.expansion is None and _keeps_bytes(n) for n in function.nodes)
        is_halves = all(map(_keeps_halves, function.nodes))
        # Pointers take r0 upwards. With several rows, r12 counts them.
        general = [f"r{number}" for number in reversed(range(12 if self.sizes[-2] > 1 else 13))]
        self.code = UnrolledCode(ways, 8 if is_bytes else 16 if is_halves else 32, general=general)
        self._loaded: dict[_Array, LaneSum] = {}
        whole = ((self.size, True),)
        known: dict[Value, LaneSum] = {}
        for inner in function.nodes:
            operands = [
                known.get(value) or self._load(value, self.accesses.get((inner, position), whole))
                for position, value in enumerate(inner.inputs)
            ]
            known[inner.output] = self._apply(inner, operands)
        result, bits = node.output, self.code.bits
        self._require_dtype(result)
        pointer = self.code.pointer(_Array(result, self._strides(whole)))
        step = 128 // bits * result.type.itemsize
        store = f"vstr{size_suffix(result.type)}.{bits} {{1}}, [{pointer}], #{step}"
        self.code.effect(
            store, narrowed(self.code, known[function.results[0]].register(self.code), result.type)
        )
        self.listing = self.code.allocated()

    def _find_accesses(self, node: Node) -> None:
        if not isinstance(node.op, ops.Elementwise | ops.Reshape):
            raise UnsupportedError(f"it is fused with {node.op.name}, which is not elementwise")
        if (size := node.output.type.size) != self.size:
            raise UnsupportedError(f"it is fused with {node.op.name} of {size} elements, and has {self.size}")
        shape = node.output.shape
        for position, value in enumerate(node.inputs):
            if value.type.size != self.size and not _is_uniform(self.outer.get(value, value)):
                _, strides = ops.BroadcastTo(shape).view(value.shape, shape)
                axes = zip(shape, dense_strides(shape), strides, strict=True)
                runs = [(size * inner, stride > 0) for size, inner, stride in axes if size > 1][::-1]
                following = [*(moves for _, moves in runs[1:]), None]
                merged = (run for run, moves in zip(runs, following, strict=True) if run[1] != moves)
                self.accesses[node, position] = tuple(merged)

    def _strides(self, access: Access) -> tuple[int, ...]:
        strides, stride = [], 1
        for inner, outer in pairwise(self.ends):
            moves = next(moves for end, moves in access if end >= outer)
            strides.append(stride * moves)
            stride *= outer // inner if moves else 1
        return tuple(strides[::-1])

    def _load(self, value: Value, access: Access) -> LaneSum:
        value = self.outer.get(value, value)
        self._require_dtype(value)
        if _is_uniform(value):
            return LaneSum.constant(value.array.flat[0])
        array, code, type_ = _Array(value, self._strides(access)), self.code, value.type
        if array not in self._loaded:
            pointer = code.pointer(array)
            if array.strides[-1]:
                step = 128 // code.bits * type_.itemsize
                text, level = (
                    f"{load_instruction(type_, code.bits)} {{0}}, [{pointer}], #{step}",
                    Level.ELEMENT,
                )
            else:
                narrow = f"{'s' * type_.dtype.startswith('int')}{size_suffix(type_)}" * (type_.itemsize < 4)
                text, level = f"ldr{narrow} lr, [{pointer}]\nvdup.{code.bits} {{0}}, lr", Level.ROW
            register = widened(code, code.emit(text, level=level), type_)
            self._loaded[array] = (
                LaneSum.of(register) if type_.is_float else LaneSum.of(register, type_.limits)
            )
        return self._loaded[array]

    def _apply(self, node: Node, operands: list[LaneSum]) -> LaneSum:
        if not isinstance(node.op, ops.Less | ops.Greater):
            self._require_dtype(node.output)
        if any(isinstance(x, Condition) for x in operands[isinstance(node.op, ops.Select) :]):
            raise UnsupportedError(
                f"{node.op.name} reads a comparison, which in vector code only a select can"
            )
        if isinstance(node.op, ops.Reshape):
            return operands[0]
        rule = RULES.get(type(node.op))
        if rule and (result := rule(self.code, node, *operands)):
            return result
        if node.expansion is None or not isinstance(node.op, ops.Elementwise):
            raise UnsupportedError(f"there is no vector form of {node.op.name} for {node.inputs[0].dtype}")
        known = dict(zip(node.expansion.params, operands, strict=True))
        known |= {
            value: operand for value, operand in zip(node.inputs, operands, strict=True) if value.is_constant
        }
        for inner in node.expansion.nodes:
            table = inner.inputs[0]
            if isinstance(inner.op, ops.Gather) and table.is_constant and table.type.rank == 1:
                known[inner.output] = gathered(self.code, table.array, table.type, known[inner.inputs[1]])
                continue
            if any(value not in known and not _is_uniform(value) for value in inner.inputs):
                raise UnsupportedError(
                    f"{node.op.name} needs an array of constants that vector code cannot index"
                )
            known[inner.output] = self._apply(
                inner, [known.get(v) or self._load(v, ()) for v in inner.inputs]
            )
        return known[node.expansion.results[0]]

    def _require_dtype(self, value: Value) -> None:
        if value.type.is_float and "float32" not in self.dtypes:
            raise UnsupportedError(OTHER_OPERATOR)
        if value.dtype not in self.dtypes:
            raise UnsupportedError(f"it computes in {value.dtype}, for which there is no vector code")


def _is_uniform(value: Value) -> bool:
    return value.is_constant and bool((value.array == value.array.flat[0]).all())


def _is_slow_in_c(node: Node) -> bool:
    """Return whether plain C would call the library for each element."""
    is_function = isinstance(node.op, ops.Exp | ops.Log | ops.Logistic | ops.Tanh | ops.Erfc | ops.Gelu)
    return is_function and node.output.type.is_float


def _keeps_bytes(node: Node) -> bool:
    is_simple = isinstance(
        node.op, ops.Lookup | ops.Maximum | ops.Minimum | ops.Clip | ops.Cast | ops.Reshape
    )
    return is_simple and all(value.type.itemsize == 1 for value in (*node.inputs, node.output))


def _keeps_halves(node: Node) -> bool:
    is_simple = isinstance(node.op, _HALF_OPERATORS)
    return is_simple and all(value.dtype == "float16" for value in (*node.inputs, node.output))


class ElementwiseKernels(KernelFamily):
    def __init__(self, extension: Extension, dtypes: tuple[str, ...]) -> None:
        self.extension, self._dtypes = extension, dtypes
        # Each node has its refusal here, or else the elements in a row and in a vector.
        self._found: WeakKeyDictionary[Node, str | tuple[int, int]] = WeakKeyDictionary()

    def refuse(self, node: Node) -> str | None:
        is_fused = isinstance(node.op, Call) and node.op.kind == "fused"
        is_fused = is_fused and not all(isinstance(n.op, ops.Movement) for n in function_of(node).nodes)
        is_idle = isinstance(node.op, ops.Cast) and node.op.dtype == node.inputs[0].dtype
        if is_idle or not (is_fused or isinstance(node.op, ops.Elementwise)):
            return OTHER_OPERATOR
        fewest = _SHORTEST_ROW if any(map(_is_slow_in_c, function_of(node).nodes)) else _FEWEST_ELEMENTS
        if node.output.type.size < fewest:
            return f"a vector loop pays from {fewest} elements, and it has {node.output.type.size}"
        if node not in self._found:
            try:
                loops = _Loops(node, self._dtypes)
                self._found[node] = loops.sizes[-1], 128 // loops.code.bits
            except UnsupportedError as reason:
                self._found[node] = str(reason)
        return found if isinstance(found := self._found[node], str) else None

    def _unrolled(self, node: Node) -> _Loops:
        """Give the scheduler several independent chains, where a row is a whole number of such turns."""
        self.refuse(node)
        found = self._found[node]
        assert not isinstance(found, str)
        length, lanes = found
        vectors = node.output.type.size // lanes
        if any(value.type.is_float for value in (*node.inputs, node.output)):
            vectors //= _FLOAT_DISCOUNT
        for ways, fewest, longest in _UNROLLINGS:
            if length % (ways * lanes) == 0 and vectors >= fewest:
                with suppress(UnsupportedError):  # It may run out of registers.
                    loops = _Loops(node, self._dtypes, ways)
                    if len(loops.listing.lines[Level.ELEMENT]) <= longest:
                        return loops
        return _Loops(node, self._dtypes)

    def lower(self, node: Node, lowering: Lowering) -> None:
        loops, result = self._unrolled(node), node.output
        counters = [ForLoop(f"i{number}", size) for number, size in enumerate(loops.sizes[:-2])]
        reads: dict[str, Operand] = {}
        arguments, overlaps = [], []
        for number, target in enumerate(loops.code.pointers):
            if isinstance(target, GatherTable):
                reads[f"table{number}"] = target.entries
                arguments.append(f"&table{number}[{target.origin}]")
                continue
            assert isinstance(target, _Array)
            name = "output" if target.value is result else f"input{number}"
            arguments.append(
                f"&{name}[{linear(*zip((c.index for c in counters), target.strides, strict=False))}]"
            )
            if target.value is not result:
                reads[name] = target.value
            if target.value is not result and target.value.type.size == loops.size:
                overlaps.append((result, target.value, max(result.type.nbytes - target.value.type.nbytes, 0)))

        name, asm = kernel_name(node), Assembly()
        asm.loads_pass_stores = True
        parameters = [f"const void *array{number}" for number in range(len(arguments) - 1)] + ["void *output"]
        if len(arguments) > 4:
            asm(f"ldm r0, {{{', '.join(f'r{number}' for number in range(len(arguments)))}}}")
            parameters, arguments = (
                ["const void *const *arrays"],
                [f"(const void *[]){{{', '.join(arguments)}}}"],
            )
        _write_rows(asm, loops)
        rows, length = loops.sizes[-2:]
        routine = asm.routine(stem(name, result.dtype, f"{rows}x{length}"), parameters, _summary(loops))
        body = "\n".join(nest(counters, [routine.call(*arguments)]))
        lowering.emit(name, body, reads, {"output": result}, support=routine.support, overlaps=overlaps)


def _summary(loops: _Loops) -> str:
    (rows, length), (*inputs, _) = loops.sizes[-2:], loops.code.pointers
    roles = {f"r{n}": "an input" if isinstance(x, _Array) else "a table" for n, x in enumerate(inputs)}
    roles |= {f"r{len(inputs)}": "output", ", ".join(loops.listing.scalars.values()): "constants"}
    roles |= {"r12": "rows left"} if rows > 1 else {}
    purpose = f"Computes {rows} by {length} elements, in lanes of {loops.code.bits} bits."
    left = "elements" if loops.code.ways == 1 else f"turns of {loops.code.ways} vectors"
    return summary(purpose, {**roles, "lr": f"{left} left in the row"})


def _write_rows(asm: Assembly, loops: _Loops) -> None:
    code, (rows, length) = loops.code, loops.sizes[-2:]
    turns = math.ceil(length * code.bits / 128)
    loops.listing.set_scalars(asm)
    asm(*loops.listing.lines[Level.ONCE])
    with asm.repeat(rows, "r12"):
        asm(*loops.listing.lines[Level.ROW])
        with over_lanes(asm, code.bits, length) if code.ways == 1 else asm.repeat(turns // code.ways, "lr"):
            asm(*loops.listing.lines[Level.ELEMENT])
        for number, array in enumerate(code.pointers if rows > 1 else ()):
            if isinstance(array, _Array):
                passed = array.strides[-1] * turns * 128 // code.bits
                asm.add(f"r{number}", (array.strides[-2] - passed) * array.value.type.itemsize)


KERNELS = (
    ElementwiseKernels(HELIUM, _INTEGERS),
    ElementwiseKernels(HELIUM_FLOAT, (*_INTEGERS, "float16", "float32")),
)
