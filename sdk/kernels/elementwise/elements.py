"""C that computes any one element of a value from the parameters of its function."""

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from sdk import ops
from sdk.c.index import Index
from sdk.c.nest import Nest
from sdk.ir import Array, Node, Value
from sdk.ir.dims import dense_strides
from sdk.kernels.elementwise.scalar import COMBINERS, RULES, ScalarExpression, literal
from sdk.ops.rules import resolve_axes, resolve_axis

# A long float sum is added up in blocks: one running total would lose the low bits of every term.
_LONGEST_PLAIN_SUM, _SUM_BLOCK = 256, 64

# Asks for the elements that it needs, so that a long chain takes no Python stack.
Computation: TypeAlias = Generator[tuple[Value, Index], ScalarExpression, ScalarExpression]


@dataclass(frozen=True)
class Load(ScalarExpression):
    """An element read straight from memory."""

    array: str = ""
    index: Index = Index()  # noqa: RUF009 (immutable)


class Elements:
    """Writes into a nest the statements that compute elements, and notes what they read and need."""

    def __init__(self, nest: Nest, params: Mapping[Value, Value], prefix: str = "") -> None:
        """`params` maps the function's parameters to the values that the kernel is given."""
        self.nest = nest
        self.reads: dict[str, Value | Array] = {}
        self.loads: list[tuple[Value, Index]] = []  # Of the given values.
        self.support: dict[str, None] = {}
        self.fallible = False
        self._params = params
        self._prefix = prefix  # Of the names in `reads`.
        self._names: dict[Value, str] = {}

    def get(self, value: Value, index: Index) -> ScalarExpression:
        """Write the statements for element `index` of `value`, and return its name."""
        stack = [((value, index), self._compute(value, index))]
        result: ScalarExpression | None = self.nest.known.get((value, index))
        if result:
            return result
        while stack:
            key, computation = stack[-1]
            try:
                wanted = computation.send(result) if result else next(computation)
            except StopIteration as finished:
                result = self.nest.known[key] = finished.value
                self.support.update(dict.fromkeys(finished.value.support))
                stack.pop()
            else:
                result = self.nest.known.get(wanted)
                if result is None:
                    stack.append((wanted, self._compute(*wanted)))
        assert result
        return result

    def _compute(self, value: Value, index: Index) -> Computation:
        node = value.node
        if node is None:
            return self._load(self._params.get(value, value), index)
        op = node.op
        if isinstance(op, ops.Strided):
            offset, strides = op.view(node.inputs[0].shape, value.shape)
            return (yield node.inputs[0], self.nest.strided(index, value.shape, strides) + offset)
        if isinstance(op, ops.Concat):
            return (yield from self._concat(node, resolve_axis(op.axis, value.type.rank), index))
        if isinstance(op, ops.Gather):
            return (yield from self._gather(node, resolve_axis(op.axis, node.inputs[0].type.rank), index))
        if isinstance(op, ops.Reduction):
            return (yield from self._reduce(node, op, index))
        operands = []
        for operand in node.inputs:
            _, strides = ops.BroadcastTo(value.shape).view(operand.shape, value.shape)
            at = Index() if _is_uniform(operand) else self.nest.strided(index, value.shape, strides)
            operands.append((yield operand, at))
        if isinstance(op, ops.Lookup):
            table = self._array(value, np.array(op.table, op.dtype), "table")
            result = ScalarExpression(
                f"{table}[{operands[0]}{' + 128' if node.inputs[0].dtype == 'int8' else ''}]"
            )
            if not value.type.is_float:
                result = replace(result, bounds=(int(min(op.table)), int(max(op.table))))
        else:
            result = RULES[type(op)](node, *operands)
        return replace(result, text=self.nest.temporary(value.dtype, result.text))

    def _array(self, key: Value, operand: Value | Array, stem: str) -> str:
        if key not in self._names:
            self._names[key] = self.nest.name(self._prefix + stem)
            self.reads[self._names[key]] = operand
        return self._names[key]

    def _load(self, value: Value, index: Index) -> ScalarExpression:
        if _is_uniform(value) or (value.is_constant and not index.terms):
            element = literal(value.array.flat[0 if index.terms else index.offset], value.type)
            return replace(element, text=f"({element})") if element.text[0] == "-" else element
        array = self._array(value, value, "constant" if value.is_constant else "input")
        self.loads.append((value, index))
        is_integer = value.is_constant and not value.type.is_float
        bounds = (int(value.array.min()), int(value.array.max())) if is_integer else None
        return Load(f"{array}[{index}]", bounds=bounds, array=array, index=index)

    def _concat(self, node: Node, axis: int, index: Index) -> Computation:
        shape = node.output.shape
        inner = math.prod(shape[axis + 1 :])
        outer, position = self.nest.coordinates(index, (math.prod(shape[:axis]), shape[axis] * inner))
        parts, start = [], 0
        for part in node.inputs:
            length = part.shape[axis] * inner
            if length and start <= position.high and position.low < start + length:
                parts.append((part, start, length))
            start += length
        if len(parts) == 1:
            ((part, start, length),) = parts
            return (yield part, outer * length + position + -start)
        name = self.nest.variable(node.output.dtype, self.nest.name("v"))
        for number, (part, start, length) in enumerate(parts):
            test = f"if ({position} < {start + length})" if number < len(parts) - 1 else ""
            with self.nest.scope(f"else {test}".strip() if number else test):
                element = yield part, outer * length + position + -start
                self.nest.add(f"{name} = {element};")
        return ScalarExpression(name)

    def _gather(self, node: Node, axis: int, index: Index) -> Computation:
        x, indices = node.inputs
        size, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
        outer, which, rest = self.nest.coordinates(
            index, (math.prod(x.shape[:axis]), indices.type.size, inner)
        )
        chosen = yield indices, which
        low, high = chosen.range(indices.type)
        if low < 0 or high >= size:
            self.fallible = True
            is_outside = f"(uint{max(indices.type.itemsize * 8, 32)}_t){chosen} >= {size}u"
            self.nest.fail_if(is_outside, "SDK_ERROR_INDEX_OUT_OF_RANGE")
        return (yield x, (outer * size + self.nest.counter(f"(int32_t){chosen}", size)) * inner + rest)

    def _reduce(self, node: Node, op: ops.Reduction, index: Index) -> Computation:
        (x,) = node.inputs
        axes = resolve_axes(op.axes, x.type.rank)

        def position(flat: Index, reduced: bool) -> Index:
            chosen = [axis for axis in range(x.type.rank) if (axis in axes) == reduced]
            shape, strides = (
                tuple(dims[axis] for axis in chosen) for dims in (x.shape, dense_strides(x.shape))
            )
            return self.nest.strided(flat, shape, strides)

        total = Value(replace(x.type, dims=(), dtype="float32" if x.dtype == "float16" else x.dtype))
        start = literal(op.identity(x.type), total.type)
        name = self.nest.variable(total.dtype, self.nest.name("total"), start)
        winner = self.nest.name("winner") if isinstance(op, ops.ArgReduction) else None
        if winner:
            self.nest.variable(node.output.dtype, winner, 0)
        in_blocks = isinstance(op, ops.Sum) and x.type.is_float and op.count(x.type) > _LONGEST_PLAIN_SUM
        if in_blocks:
            self.nest.variable(total.dtype, f"{name}_of_blocks", start)
        if x.type.size:
            first = position(index, False)
            counters, step = self.nest.counters(node, op.count(x.type))
            with self.nest.loops(counters):
                element = yield x, first + position(step, True)
                combiner = Node(COMBINERS[type(op)], [total, total])
                combined = RULES[type(combiner.op)](combiner, element, ScalarExpression(name))
                if winner:
                    with self.nest.scope(f"if ({combined})"):
                        self.nest.add(f"{name} = {element};", f"{winner} = {step};")
                else:
                    self.nest.add(f"{name} = {combined};")
                if in_blocks:
                    with self.nest.scope(f"if (({step}) % {_SUM_BLOCK} == {_SUM_BLOCK - 1})"):
                        self.nest.add(f"{name}_of_blocks += {name};", f"{name} = {start};")
        if in_blocks:
            self.nest.add(f"{name} += {name}_of_blocks;")
        if winner:
            return ScalarExpression(winner, start.support, (0, op.count(x.type) - 1))
        return ScalarExpression(
            name if total.dtype == x.dtype else self.nest.temporary(x.dtype, name), start.support
        )


def _is_uniform(value: Value) -> bool:
    if not value.is_constant:
        return False
    bits = np.ascontiguousarray(value.array).reshape(-1).view(f"uint{value.type.itemsize * 8}")
    return bool((bits == bits[:1]).all())
