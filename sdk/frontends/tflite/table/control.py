"""Operators that run other subgraphs. What is known at compile time is decided here."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from sdk import ops
from sdk.errors import UserError
from sdk.frontends.tflite.contents import Content, TensorList, data_of
from sdk.frontends.tflite.frame import SubgraphRun
from sdk.frontends.tflite.rows import Row, Written
from sdk.frontends.tflite.source import Source
from sdk.frontends.tflite.table.lists import SPLICE, as_one_value, listed_tensor, without_splices
from sdk.frontends.tflite.tensors import constant_of, is_constant, open_shape
from sdk.frontends.tflite.variables import Handle, Variables
from sdk.ir import Graph, Node, TypeRuleError, Value, require
from sdk.ir.limits import MOST_OPERATORS, MOST_UNROLLED_BY_CHOICE, check_unrolled_count
from sdk.ops.control import MOST_ITERATIONS
from sdk.ops.elementwise import relabelled, scalar_like
from sdk.ops.time_steps import MOST_UNROLLED_STEPS

_LAYERS = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "BATCH_MATMUL")


def _contents(source: Source) -> list[Content]:
    return [source.frame.content(source.input_index(at)) for at in range(len(source.operator.inputs))]


def _decided(frame: SubgraphRun, flag: Content) -> bool | None:
    value = data_of(flag)
    require(value.dtype == "bool" and value.type.size == 1, f"the condition is {value.type}, not one bool")
    array = frame.constants.of(value)
    return None if array is None else bool(array.item())


def _fixed(frame: SubgraphRun, content: Content) -> Content | None:
    """Return the argument as a handle or constant, which a function need not be given, or else None."""
    if not isinstance(content, Value) or content.is_constant:
        return content if isinstance(content, Value | Handle) else None
    array = frame.constants.of(content)
    return None if array is None else Value(content.type, data=array)


class _Function:
    """A subgraph imported on its own: `fixed` has the arguments that are not parameters, else None."""

    def __init__(
        self, frame: SubgraphRun, index: int, arguments: Sequence[Content], fixed: Sequence[Content | None]
    ) -> None:
        self.variables = Variables(frame.variables)
        inputs = [known or Value(data_of(given).type) for given, known in zip(arguments, fixed, strict=True)]
        self.params = _varying(inputs, fixed)
        self.results = frame.call(index, inputs, self.variables)

    @property
    def written(self) -> list[Hashable]:
        return [
            key for key, param in self.variables.params.items() if self.variables.current[key] is not param
        ]

    def graph(
        self, results: Sequence[Value], read: dict[Hashable, Value], written: Sequence[Hashable]
    ) -> Graph:
        """Return the function as a graph, with the variables after the other parameters and results."""
        current = {key: self.variables.read(key, value.type) for key, value in read.items()}
        return Graph(
            [*self.params, *(self.variables.params[key] for key in read)],
            [*results, *(current[key] for key in written)],
        )


def _varying(contents: Sequence[Content], fixed: Sequence[Content | None]) -> list[Value]:
    return [data_of(content) for content, known in zip(contents, fixed, strict=True) if known is None]


def _variables_read(frame: SubgraphRun, *functions: _Function) -> dict[Hashable, Value]:
    return {key: frame.variables.current[key] for function in functions for key in function.variables.params}


def _store(frame: SubgraphRun, keys: Sequence[Hashable], results: Sequence[Value]) -> Sequence[Value]:
    """Give the last of an operator's results to the variables, and return the others."""
    count = len(results) - len(keys)
    for key, value in zip(keys, results[count:], strict=True):
        frame.variables.hold(key, value)
    return results[:count]


def _read_if(source: Source) -> Sequence[Content]:
    frame, flag, arguments = source.frame, source.input(0), _contents(source)[1:]
    indices = source.options["then_subgraph_index"], source.options["else_subgraph_index"]
    taken = _decided(frame, flag)
    if taken is not None:
        return frame.call(indices[0] if taken else indices[1], arguments)
    fixed = [_fixed(frame, argument) for argument in arguments]
    branches = [_Function(frame, index, arguments, fixed) for index in indices]
    read = _variables_read(frame, *branches)
    written = list(dict.fromkeys(key for branch in branches for key in branch.written))
    graphs = [
        branch.graph(
            [relabelled(data_of(result), source.quant(at)) for at, result in enumerate(branch.results)],
            read,
            written,
        )
        for branch in branches
    ]
    return _store(frame, written, ops.If(*graphs).apply(flag, *_varying(arguments, fixed), *read.values()))


class _Loop:
    def __init__(self, source: Source) -> None:
        self.frame = source.frame
        self.condition = source.options["cond_subgraph_index"]
        self.body = source.options["body_subgraph_index"]
        self.values = _contents(source)

    def unroll(self, most_operators: float) -> bool:
        """Import the body for each turn that is sure to happen, and say whether the loop has ended."""
        frame, context = self.frame, self.frame.context
        last = context.operators_read + most_operators
        while context.operators_read < last:
            before = dict(frame.variables.current)
            goes_on = _decided(frame, _only(frame.call(self.condition, self.values)))
            if goes_on is None:
                self.restore(before)
                return False
            if not goes_on:
                return True
            self.values = self._checked(frame.call(self.body, self.values))
        return False

    @property
    def _operators_per_turn(self) -> int:
        return max(sum(len(self.frame.subgraph_at(at).operators) for at in (self.condition, self.body)), 1)

    def check_length(self) -> None:
        """Refuse a counted loop that would unroll past the limit, without unrolling it."""
        read = self.frame.context.operators_read
        turns = (MOST_OPERATORS - read) // self._operators_per_turn + 1
        if self._outlasts(turns):
            check_unrolled_count(read + turns * self._operators_per_turn)

    def check_sequences(self, indices: Sequence[int]) -> None:
        """Refuse sequences that --input-shape has resized, if the file still counts their old steps."""
        turns = self._turns()
        for at, (index, value) in enumerate(zip(indices, self.values, strict=True)):
            declared = open_shape(listed_tensor(self.frame.subgraph, index))
            if (
                isinstance(value, Value)
                and value.shape
                and self._is_invariant(at)
                and declared[:1] == (turns,)
            ):
                require(
                    value.shape[0] == turns,
                    f"it always runs {turns:,} steps, and is given {value.shape[0]:,}",
                )

    def is_long(self) -> bool:
        """Integer layers are unrolled further than float ones, since an NPU takes nothing inside a loop."""
        body = self.frame.subgraph_at(self.body)
        layers = (each for each in body.operators if each.name in _LAYERS and each.outputs)
        has_integers = any(body.tensors[layer.outputs[0]].dtype != "float32" for layer in layers)
        most = MOST_UNROLLED_BY_CHOICE // self._operators_per_turn
        return self._outlasts(most if has_integers else min(most, MOST_UNROLLED_STEPS))

    def _outlasts(self, turns: int) -> bool:
        """Return whether the counters alone show that the loop has more turns than this."""
        operators = self.frame.subgraph_at(self.condition).operators
        # A condition of only these, if true on this turn and on a later one, is true on all between.
        is_plain = all(operator.name in ("LESS", "LOGICAL_AND") for operator in operators)
        return is_plain and bool(self._goes_on(turns) and self._goes_on(0))

    def _goes_on(self, turns: int) -> bool | None:
        values = [self._after(turns, position) for position in range(len(self.values))]
        return _decided(self.frame, _only(self.frame.call(self.condition, values)))

    def _turns(self) -> int | None:
        if not self._outlasts(0):
            return None
        turns = bisect_left(range(MOST_ITERATIONS), True, key=lambda turn: not self._goes_on(turn))
        return turns if self._goes_on(turns) is False else None

    def _after(self, turns: int, position: int) -> Content:
        """Return a loop variable so many turns on. It is known only if it is fixed or a counter."""
        content, body = self.values[position], self.frame.subgraph_at(self.body)
        if not isinstance(content, Value) or self._is_invariant(position):
            return content
        start = self.frame.constants.of(content) if content.dtype in ("int32", "int64") else None
        if start is None or content.type.quant:
            return Value(content.type)
        for operator in body.operators:
            others = [body.tensors[i] for i in operator.inputs if i != body.inputs[position]]
            is_sum = operator.name == "ADD" and not operator.options.get("fused_activation_function")
            updates = is_sum and operator.outputs == (body.outputs[position],)
            if updates and len(others) == 1 and len(operator.inputs) == 2 and is_constant(others[0]):
                step = constant_of(others[0]).array.astype(np.int64)
                return Value(content.type, data=np.asarray(start + turns * step))
        return Value(content.type)

    def restore(self, held: dict[Hashable, Value]) -> None:
        variables = self.frame.variables
        variables.current = {**variables.params, **held}

    def rolled(self) -> list[Content]:
        """Import the turns that are left as one While operator."""
        with self._splices_as_updates():
            return self._rolled(self._with_lists_stacked())

    @contextmanager
    def _splices_as_updates(self) -> Iterator[None]:
        context = self.frame.context
        file, rows, subgraphs = context.file, context.rows, list(context.file.subgraphs)
        subgraphs[self.body] = without_splices(self.frame.subgraph_at(self.body))
        context.file, context.rows = replace(file, subgraphs=subgraphs), {**rows, SPLICE.name: SPLICE}
        try:
            yield
        finally:
            context.file, context.rows = file, rows

    def _with_lists_stacked(self) -> list[Content]:
        """Return the variables as a While can carry them. A trial turn shows what each list will hold."""
        values = [_unfilled(value) for value in self.values]
        if any(isinstance(value, TensorList) for value in values):
            trial = self._checked(self.frame.call(self.body, values, Variables(self.frame.variables)))
            for at, (value, later) in enumerate(zip(self.values, trial, strict=True)):
                if isinstance(value, TensorList):
                    values[at] = as_one_value(value, _item_of(later))
        return values

    def _rolled(self, values: Sequence[Content]) -> list[Content]:
        frame = self.frame
        fixed = [_fixed(frame, value) if self._is_invariant(at) else None for at, value in enumerate(values)]
        condition, body = (_Function(frame, index, values, fixed) for index in (self.condition, self.body))
        require(not condition.written, "its condition assigns to a variable, which is not supported")
        if _decided(frame, _only(condition.results)):
            # This is not a TypeRuleError, because unrolling cannot help.
            raise UserError("its condition is always true")
        read = _variables_read(frame, condition, body)
        results = _varying(self._checked(body.results), fixed)
        results = [relabelled(new, old.type.quant) for new, old in zip(results, body.params, strict=True)]
        loop = ops.While(
            condition.graph([data_of(_only(condition.results))], read, []),
            body.graph(results, read, list(read)),
            self._turns(),
        )
        final = iter(_store(frame, list(read), loop.apply(*_varying(values, fixed), *read.values())))
        return [known or next(final) for known in fixed]

    def _is_invariant(self, position: int) -> bool:
        body = self.frame.subgraph_at(self.body)
        return body.inputs[position : position + 1] == body.outputs[position : position + 1]

    def _checked(self, results: list[Content]) -> list[Content]:
        require(len(results) == len(self.values), "its body must have one result for each input")
        return results


def _item_of(held: Content) -> Value | None:
    """Return a value of the type that a list holds, if that is known."""
    if isinstance(held, TensorList):
        return next(filter(None, held.items), None)
    whole = data_of(held)
    return Value(whole.type.with_shape(whole.shape[1:]))


def _unfilled(content: Content) -> Content:
    """A converter stores a list's first value in full, though it is all zeros. That would take flash."""
    if not (isinstance(content, Value) and content.is_constant and content.type.rank > 2):
        return content
    if content.array.any() or (content.type.quant and content.type.quant.per_channel):
        return content
    return ops.BroadcastTo(content.shape)(scalar_like(0, content))


def _only(results: Sequence[Content]) -> Content:
    require(len(results) == 1, "its condition must have one result")
    return results[0]


def _read_while(source: Source) -> Sequence[Content]:
    loop = _Loop(source)
    start, held = loop.values, dict(source.frame.variables.current)
    if not source.frame.context.checks_shapes and source.frame.is_main:
        loop.check_sequences(source.operator.inputs)
    if loop.is_long():
        with suppress(TypeRuleError):
            return loop.rolled()
        loop.restore(held)
    if loop.unroll(MOST_UNROLLED_BY_CHOICE):
        return loop.values
    reached, reached_held = loop.values, dict(source.frame.variables.current)
    try:
        loop.values = start
        loop.restore(held)
        return loop.rolled()
    except TypeRuleError:
        # Shapes may depend on the counter, and then only unrolling makes them static.
        if reached is start:
            raise
        loop.values = reached
        loop.restore(reached_held)
        loop.check_length()
        return loop.values if loop.unroll(float("inf")) else loop.rolled()


def _read_composite(source: Source) -> Sequence[Content]:
    require(source.operator.options_table == "StableHLOCompositeOptions", "its options are missing")
    return source.frame.call(source.options["decomposition_subgraph_index"], _contents(source))


def _write_if(row: Row, node: Node) -> Written:
    assert isinstance(node.op, ops.If)
    return Written(
        node.inputs, {"then_subgraph_index": node.op.then, "else_subgraph_index": node.op.otherwise}
    )


def _write_while(row: Row, node: Node) -> Written:
    assert isinstance(node.op, ops.While)
    return Written(
        node.inputs, {"cond_subgraph_index": node.op.condition, "body_subgraph_index": node.op.body}
    )


ROWS = (
    Row("IF", ops.If, "IfOptions", read=_read_if, write=_write_if),
    Row("WHILE", ops.While, "WhileOptions", read=_read_while, write=_write_while),
    Row("STABLEHLO_COMPOSITE", read=_read_composite),
)
