"""Operators that run subgraphs. What is known at compile time is decided here."""

from collections.abc import Sequence
from contextlib import suppress

from sdk import ops
from sdk.errors import UserError
from sdk.frontends.advice import require_intact
from sdk.frontends.inputs import advice_to_fix
from sdk.frontends.onnx.file import StoredGraph
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.rows import Content, OnnxRows, TensorSequence
from sdk.frontends.onnx.scope import GraphScope, tensor_of
from sdk.frontends.onnx.table.movement import sliced
from sdk.frontends.onnx.table.windows import permuted
from sdk.ir import Graph, TensorType, TypeRuleError, Value, constant, require
from sdk.ir.limits import MOST_UNROLLED_BY_CHOICE, check_unrolled_count
from sdk.ops.movement import reshaped, stacked
from sdk.ops.rules import resolve_axis
from sdk.ops.time_steps import MOST_UNROLLED_STEPS

ROWS = OnnxRows()

_TRUE = constant(True)
_ENDLESS = 2**31 - 1  # Exporters give a while loop a trip count of at least this.


class _Closure:
    """What subgraphs read from around them, as further parameters, since our functions see nothing else."""

    def __init__(self, scope: GraphScope, *graphs: StoredGraph) -> None:
        self._scope = scope
        self._params: dict[Value, Value] = {}
        names = (name for graph in graphs for name in graph.captured if scope.is_given(name))
        self._inside = {name: self.inside(scope.content(name)) for name in names}

    @property
    def arguments(self) -> list[Value]:
        return list(self._params)

    @property
    def params(self) -> list[Value]:
        return list(self._params.values())

    def inside(self, content: Content) -> Content:
        """Return what stands for `content` inside the function: a constant or a parameter."""
        if isinstance(content, TensorSequence):
            return TensorSequence(tuple(tensor_of(self.inside(item)) for item in content.items))
        if content.is_constant:
            return content
        array = self._scope.constants.of(content)
        if array is not None:
            return Value(content.type, data=array)
        return self._params.setdefault(content, Value(content.type))

    def call(self, graph: StoredGraph, inputs: Sequence[Value]) -> list[Value]:
        return list(map(tensor_of, self._scope.call(graph, inputs, self._inside)))


def _decided(scope: GraphScope, flag: Content) -> bool | None:
    value = tensor_of(flag)
    require(value.dtype == "bool" and value.type.size == 1, f"the condition is {value.type}, not one bool")
    array = scope.constants.of(value)
    return None if array is None else bool(array.item())


@ROWS.reads(
    "If", folds=False, limits="If the condition depends on the inputs, both branches give the same shapes."
)
def _if(node: OnnxNode) -> Sequence[Content]:
    flag, branches = node.input(0), [node.attribute("then_branch"), node.attribute("else_branch")]
    taken = _decided(node.scope, flag)
    if taken is not None:
        return node.scope.call(branches[0] if taken else branches[1], [])
    try:
        closures = [_Closure(node.scope, *branches) for _ in branches]
        graphs = [
            Graph(each.params, each.call(graph, [])) for each, graph in zip(closures, branches, strict=True)
        ]
        return ops.If(*graphs).apply(flag, *closures[0].arguments)
    except TypeRuleError as problem:
        # With a value for the condition, only one branch would have to work.
        if advice := advice_to_fix(flag):
            node.refuse(str(problem), advice)
        raise


class _Loop:
    """A body that runs `count` times at most, or without a count for as long as its condition holds."""

    def __init__(
        self, node: OnnxNode, count: Value | None, flag: Value | None, start: Sequence[Content]
    ) -> None:
        self.scope, self.body = node.scope, node.attribute("body")
        self.count, self.flag, self.start = count, flag, list(start)
        known = None if count is None else self.scope.constants.of(count)
        self.turns = _ENDLESS if known is None else max(min(int(known.item()), _ENDLESS), 0)
        self.has_fixed_count = count is None or known is not None

    def arguments(self, turn: Value, carried: Sequence[Content], closure: _Closure | None) -> list[Content]:
        return [turn, _TRUE, *carried]

    def parts(self, results: Sequence[Content]) -> tuple[Content, list[Content], list[Value]]:
        """Split the body's results into its condition, what it carries, and what is stacked."""
        count = len(self.start) + 1
        require_intact(len(results) >= count, "its body has too few results")
        return results[0], list(results[1:count]), list(map(tensor_of, results[count:]))

    def results(self) -> Sequence[Content]:
        """Unroll a short loop, so that its layers are like any others. A long one stays a loop if it can."""
        if MOST_UNROLLED_STEPS < self.turns < _ENDLESS:
            with suppress(TypeRuleError):
                return self._rolled()
        if unrolled := self._unrolled(MOST_UNROLLED_BY_CHOICE):
            return unrolled
        try:
            return self._rolled()
        except TypeRuleError:
            # Shapes may depend on the counter, and then only unrolling makes them static.
            if self.turns < _ENDLESS:
                check_unrolled_count(self.turns * len(self.body.live_nodes))
            with suppress(TypeRuleError):
                if unrolled := self._unrolled(float("inf")):
                    return unrolled
            raise

    def _unrolled(self, most_nodes: float) -> Sequence[Content] | None:
        context, flag, carried = self.scope.context, self.flag or _TRUE, self.start
        last, stacks = context.nodes_read + most_nodes, list[list[Value]]()
        while len(stacks) < self.turns and (goes_on := _decided(self.scope, flag)) is not False:
            if goes_on is None or not self.has_fixed_count or context.nodes_read > last:
                return None
            arguments = self.arguments(constant(len(stacks), "int64"), carried, None)
            next_flag, carried, items = self.parts(self.scope.call(self.body, arguments))
            flag = tensor_of(next_flag)
            stacks.append(items)
        return [*carried, *(stacked(column, 0) for column in zip(*stacks, strict=True))]

    def _rolled(self) -> Sequence[Value]:
        start, closure = list(map(tensor_of, self.start)), _Closure(self.scope, self.body)
        turn, flag = Value(TensorType((), "int64")), Value(TensorType((), "bool"))
        carried = [Value(value.type) for value in start]
        arguments = list(map(tensor_of, self.arguments(turn, carried, closure)))
        next_flag, updated, items = self.parts(closure.call(self.body, arguments))
        always = _decided(self.scope, next_flag) and _decided(self.scope, self.flag or _TRUE)
        is_counted = self.turns < _ENDLESS
        if always and self.has_fixed_count and not is_counted:
            raise UserError("it never ends")  # This is not a TypeRuleError, because unrolling cannot help.
        require(
            not items or (always and is_counted), "the length of its scan outputs is known only at run time"
        )
        stacks = [Value(item.type.with_shape((self.turns, *item.shape))) for item in items]
        filled = [ops.SetItem()(stack, turn, item) for stack, item in zip(stacks, items, strict=True)]
        count = constant(self.turns, "int64") if self.has_fixed_count else self.count
        assert count
        limit = reshaped(tensor_of(closure.inside(count)), ())
        params = [turn, flag, *carried, *stacks, *closure.params]
        results = [turn + 1, reshaped(tensor_of(next_flag), ()), *map(tensor_of, updated), *filled]
        copies = [Value(param.type) for param in params]
        condition = Graph(params, [ops.LogicalAnd()(ops.Less()(turn, limit), flag)]).inline(*copies)
        turns = self.turns if always and is_counted else None
        loop = ops.While(Graph(copies, condition), Graph(params, [*results, *closure.params]), turns)
        empty = [ops.Zeros(stack.shape, stack.dtype)() for stack in stacks]
        first = [constant(0, "int64"), reshaped(self.flag or _TRUE, ()), *start, *empty]
        return loop.apply(*first, *closure.arguments)[2 : len(first)]


@ROWS.reads(
    "Loop",
    folds=False,
    limits="With scan outputs, sequences or shapes that change, the count is known at compile time.",
)
def _loop(node: OnnxNode) -> Sequence[Content]:
    start = [node.content(at) for at in range(2, len(node.stored.inputs))]
    return _Loop(node, node.optional(0), node.optional(1), start).results()


class _Scan(_Loop):
    """A loop over the first axis of each of `rows`, whose body has no counter and no condition."""

    def __init__(self, node: OnnxNode, start: Sequence[Value], rows: Sequence[Value]) -> None:
        require(len({each.shape[0] for each in rows}) == 1, "its scan inputs differ in length")
        super().__init__(node, constant(rows[0].shape[0], "int64"), None, start)
        self._rows = rows

    def arguments(self, turn: Value, carried: Sequence[Content], closure: _Closure | None) -> list[Content]:
        if closure:
            return [*carried, *(ops.Gather()(tensor_of(closure.inside(each)), turn) for each in self._rows)]
        at = int(turn.array)
        return [*carried, *(reshaped(sliced(each, 0, at, at + 1), each.shape[1:]) for each in self._rows)]

    def parts(self, results: Sequence[Content]) -> tuple[Content, list[Content], list[Value]]:
        return super().parts([_TRUE, *results])


@ROWS.reads("Scan", folds=False, limits="In opset 8 it has a batch of 1, and no lengths.")
def _scan(node: OnnxNode) -> Sequence[Content]:
    if node.opset > 8:
        return _scanned(node, node.inputs)
    require(not node.has_input(0), "lengths of sequences are not supported")
    require(all(each.shape[:1] == (1,) for each in node.inputs), "a batch other than 1 is not supported")
    results = _scanned(node, [reshaped(each, each.shape[1:]) for each in node.inputs])
    return [reshaped(each, (1, *each.shape)) for each in results]


def _scanned(node: OnnxNode, inputs: Sequence[Value]) -> list[Value]:
    count = node.attribute("num_scan_inputs")
    require_intact(0 < count <= len(inputs), f"it does not have {count} scan inputs")
    start = inputs[:-count]

    def layout(kind: str, values: Sequence[Value]) -> list[tuple[Value, list[int], bool]]:
        """Give each value, the order that brings its scanned axis first, and whether it runs backwards."""
        axes, flips = (
            node.attribute(f"scan_{kind}_{name}", [0] * len(values)) for name in ("axes", "directions")
        )
        flips = node.attribute("directions", flips) if kind == "input" else flips  # This is opset 8's name.
        firsts = [resolve_axis(axis, value.type.rank) for axis, value in zip(axes, values, strict=True)]
        return [
            (value, [first, *(axis for axis in range(value.type.rank) if axis != first)], bool(flip))
            for value, first, flip in zip(values, firsts, flips, strict=True)
        ]

    def flipped(value: Value, flips: bool) -> Value:
        return ops.StridedSlice.along(0, None, None, -1)(value) if flips else value

    rows = [
        flipped(permuted(value, order), flips) for value, order, flips in layout("input", inputs[-count:])
    ]
    results = list(map(tensor_of, _Scan(node, start, rows).results()))
    return results[: len(start)] + [
        permuted(flipped(value, flips), [order.index(axis) for axis in range(len(order))])
        for value, order, flips in layout("output", results[len(start) :])
    ]
