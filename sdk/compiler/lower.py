"""From a partitioned graph to a Program."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from sdk import ops
from sdk.c.aliases import c_aliases
from sdk.compiler.loop_bodies import update_variables_in_place, with_counters_last
from sdk.errors import UserError
from sdk.hardware.board import Board
from sdk.ir import Array, Call, Graph, Node, Value
from sdk.ir.ports import PortNames, input_names, output_names
from sdk.passes.state_in_place import extended_state, shifted_state
from sdk.passes.stripes import KeptRows, Rows
from sdk.program import (
    WORD,
    Block,
    Branch,
    Buffer,
    Computed,
    Constant,
    Guard,
    Kernel,
    KernelChoice,
    Port,
    Program,
    Step,
    WhileLoop,
    steps_in,
)
from sdk.program.lowering import Lowering, Tensor
from sdk.program.options import Options
from sdk.program.target import Target, byte_routines_of, claimant
from sdk.program.walk import WalkState

_WORTH_REPEATING = 64  # A loop that repeats a row takes about this many bytes of code.


def lower(
    graph: Graph,
    targets: Sequence[Target],
    board: Board,
    options: Options,
    region_ram: int | None = None,
    spare_ram: Mapping[Graph, int] | None = None,
) -> Program:
    """Have the targets emit the steps of a partitioned graph.

    Each region runs in the fastest way that needs at most `region_ram` bytes, or else in its smallest. Its
    function may take `spare_ram` more to be quicker.
    """
    walk = WalkState()
    lowering = Lowering(board, options, region_ram, walk, byte_routines_of(targets), spare_ram or {})
    walker = _Walker(targets, lowering, walk)
    state = walker.state_buffers(graph)
    walk.updates = {_unshaped(result): buffer for (_, result), buffer in zip(graph.state, state, strict=True)}
    inputs = [Buffer.holding(param.type) for param in graph.inputs]
    walk.bound_to_scratch.update(inputs)
    walker.function(graph, [*inputs, *state])
    outputs = [_in_scratch(value, lowering) for value in graph.outputs]
    _update_state(graph, state, walk.block, lowering)
    return Program(
        body=walk.block,
        inputs=_ports(input_names(graph), graph.inputs, inputs),
        outputs=_ports(output_names(graph), graph.outputs, outputs),
        state={
            buffer: _first_content(array, lowering)
            for buffer, array in zip(state, graph.initial_state, strict=True)
        },
        init=walk.init,
        sources=lowering.sources,
        files=lowering.files,
        notes=lowering.notes,
        versions=lowering.versions,
        graph=graph,
        computed=list(_computed(walker.ends, walk.block, lowering)),
        allows_step_loops=options.optimize == "ram",
    )


def _ports(names: PortNames, values: Sequence[Value], buffers: Sequence[Buffer]) -> list[Port]:
    aliases = c_aliases(names.in_signature)
    return [
        Port(
            names.of_tensors[at] or names.numbered[at],
            value.type,
            buffer,
            names.in_signature[at],
            aliases[at],
        )
        for at, (value, buffer) in enumerate(zip(values, buffers, strict=True))
    ]


def _computed(ends: Mapping[Node, int], body: Block, lowering: Lowering) -> Iterator[Computed]:
    start, steps = 0, range(0)
    for node, end in ends.items():
        steps = range(steps.stop, steps.stop + sum(1 for _ in steps_in(body[start:end])))
        yield Computed(node, steps, [lowering.buffer(value) for value in node.outputs])
        start = end


def _unshaped(value: Value) -> Value:
    while value.node and isinstance(value.node.op, ops.Reshape):
        value = value.node.inputs[0]
    return value


def _update_state(
    graph: Graph, state: Sequence[Buffer], block: list[Step | Branch | WhileLoop], lowering: Lowering
) -> None:
    """Copy each next state that is not yet in its place, and name the layer that it is for."""
    first = len(block)
    _copy_all([result for _, result in graph.state], state, lowering)
    params = {buffer: param for buffer, (param, _) in zip(state, graph.state, strict=True)}
    for position, step in enumerate(steps_in(block[first:]), first):
        if param := params.get(step.buffers[-1]):
            block[position] = replace(step, state_of=tuple(sorted(_first_reader(graph, param))))


def _first_reader(graph: Graph, value: Value) -> frozenset[int]:
    """Return the origin of the first node that has one and has code, of those that the value goes through."""
    for node in filter(None, graph.users[value]):
        origin = own = frozenset() if isinstance(node.op, ops.Reshape | ops.Squeeze) else node.origin
        if isinstance(node.op, Call):
            origin = _first_reader(node.op.function, node.op.function.params[node.inputs.index(value)])
        if origin := origin or own or _first_reader(graph, node.outputs[0]):
            return origin
    return frozenset()


def _in_scratch(value: Value, lowering: Lowering) -> Buffer:
    if not value.is_constant and lowering.buffer(value).pool == "scratch":
        return lowering.buffer(value)
    buffer = Buffer.holding(value.type)
    lowering.copy(value, buffer)
    return buffer


def _copy_all(sources: Sequence[Value], destinations: Sequence[Buffer], lowering: Lowering) -> None:
    """Copy as if all at once: a source may be, or lie in, one of the destinations."""
    pending: list[tuple[Tensor, Buffer]] = []
    buffers = [None if source.is_constant else lowering.buffer(source) for source in sources]
    moves = [
        (source, buffer, destination)
        for source, buffer, destination in zip(sources, buffers, destinations, strict=True)
        if not (buffer and (buffer is destination or (buffer.parent is destination and not buffer.offset)))
    ]
    overwritten = {destination.locate()[0] for _, _, destination in moves}
    for source, buffer, destination in moves:
        if buffer and (root := buffer.locate()[0]) in overwritten and root is not destination.locate()[0]:
            saved = Buffer.holding(source.type)
            lowering.copy(source, saved)
            pending.append((saved, destination))
        else:
            pending.append((source, destination))
    for tensor, destination in pending:
        lowering.copy(tensor, destination)


def _first_content(array: Array, lowering: Lowering) -> Constant | int:
    distinct = np.unique(np.frombuffer(array.tobytes(), np.uint8))
    if len(distinct) <= 1:
        return int(distinct.sum())
    while (
        array.ndim > 1
        and array.nbytes > _WORTH_REPEATING
        and array.tobytes() == array[0].tobytes() * len(array)
    ):
        array = array[0]
    return lowering.constant(array, "initial_state")


def _copied_rows(node: Node) -> int | None:
    """Return the first byte of a stripe's rows if they are copied: kernels need their operands aligned."""
    if not isinstance(node.op, Rows) or (x := node.inputs[0]).is_constant:
        return None
    start = node.op.view(x.shape, node.output.shape)[0] * x.type.itemsize
    return start if start % WORD or isinstance(node.op, KeptRows) else None


class _Walker:
    def __init__(self, targets: Sequence[Target], lowering: Lowering, walk: WalkState) -> None:
        self.by_name = {target.name: target for target in targets}
        self.cpu_targets = [target for target in targets if target.device == "cpu"]
        self.lowering = lowering
        self.walk = walk
        self.homes: dict[Value, Buffer] = {}  # These values are computed in the state pool.
        self.shifted: dict[Value, int] = {}  # These next states start at this byte of their home.
        self.ends: dict[Node, int] = {}  # The outermost block has this length after each node.

    def state_buffers(self, graph: Graph) -> list[Buffer]:
        """Return a buffer for each of the model's state. One that is extended lies inside the whole."""
        buffers = {param: Buffer.holding(param.type, "state") for param, _ in graph.state}
        for param, whole in extended_state(graph).items():
            buffers[param].parent = self.homes[whole] = Buffer.holding(whole.type, "state")
        self.shifted = shifted_state(graph)
        return list(buffers.values())

    def function(self, graph: Graph, arguments: Sequence[Buffer], caller: Node | None = None) -> None:
        """Lower a graph whose parameters are in `arguments`; `caller` is the control flow around it."""
        walk = self.walk
        positions = {node: position for position, node in enumerate(graph.nodes)}
        for value, users in graph.users.items():
            # Nothing in a nested function is given up early: its steps may run again.
            reads = (math.inf if user is None or caller else positions[user] for user in users)
            walk.last_read[value] = max(reads, default=0)
        for param, buffer in zip(graph.params, arguments, strict=True):
            walk.bind(param, buffer)
        for node, position in positions.items():
            walk.position, walk.operators = position, tuple(sorted((caller or node).origin))
            for value in node.outputs:
                update = walk.updates.get(value)
                if value in self.homes:
                    walk.bind(value, self.homes[value])
                elif update and not update.parent and walk.is_spent(update):
                    walk.bind(value, update)
            if isinstance(node.op, ops.If):
                self._branch(node, node.op, caller or node)
            elif isinstance(node.op, ops.While):
                self._loop(node, node.op, caller or node)
            elif (start := self.shifted.get(node.outputs[0])) is not None:
                # Only a copy reads this view, so unlike a kernel's operand it need not be aligned.
                self.lowering.place_result(node.output, self.lowering.buffer(node.inputs[0]), start)
            elif (start := _copied_rows(node)) is not None:
                self._copy_rows(node, start)
            elif any(value.type.size for value in node.outputs):
                self._compute(node)
            if caller is None:
                self.ends[node] = len(walk.block)

    def _compute(self, node: Node) -> None:
        block, start = self.walk.block, len(self.walk.block)
        if isinstance(node.op, Call) and node.op.kind == "region":
            target, passed_over = self.by_name[node.op.label], []
        else:
            target = self._claimant(node, self.cpu_targets)
            passed_over = self.cpu_targets[: self.cpu_targets.index(target)]
        self.walk.device = target.device
        if target.device == "cpu" and target.guard(node) is not None:
            self._lower_guarded(node)
        else:
            target.lower(node, self.lowering)
        choice = target.explain(node)
        if passed_over:
            best = passed_over[0]
            choice = KernelChoice(choice.implementation, f"{best.name}: {best.refuse(node)}")
        block[start:] = [
            replace(step, choice=choice) if isinstance(step, Step) and step.device == target.device else step
            for step in block[start:]
        ]

    def _copy_rows(self, node: Node, start: int) -> None:
        """Copy from a view, so that one function serves every stripe and the other rows can be given up."""
        rows = Value(node.output.type)
        self.walk.last_read[rows] = self.walk.position
        self.lowering.place_result(rows, self.lowering.buffer(node.inputs[0]), start)
        self.lowering.copy(rows, self.lowering.buffer(node.output))

    def _lower_guarded(self, node: Node) -> None:
        """Make one step of the kernels of all targets that take the node, down to one that needs no guard."""
        kernels: list[Kernel] = []
        remaining = self.cpu_targets
        while True:
            target = self._claimant(node, remaining)
            guard = target.guard(node)
            with self.walk.nested_block() as steps:
                target.lower(node, self.lowering)
            (step,) = steps
            assert isinstance(step, Step)
            named = Guard(target.name, guard) if isinstance(guard, str) else guard
            kernels.append(replace(step.kernels[0], guard=named))
            if guard is None:
                break
            remaining = remaining[remaining.index(target) + 1 :]
        self.walk.block.append(replace(step, kernels=tuple(kernels)))

    def _claimant(self, node: Node, targets: Sequence[Target]) -> Target:
        target = claimant(node, targets)
        if target is None:
            reasons = "; ".join(f"{target.name}: {target.refuse(node)}" for target in targets)
            raise UserError(
                f"No target can run {node} ({reasons}). Remove it from the model, or add a plugin."
            )
        return target

    def _held(self, value: Value) -> Buffer:
        return _in_scratch(value, self.lowering) if value.is_constant else self.lowering.buffer(value)

    def _branch(self, node: Node, op: ops.If, caller: Node) -> None:
        flag, *arguments = map(self._held, node.inputs)
        homes = [buffer.locate()[0] for buffer in arguments]
        passed = dict(zip(op.otherwise.params, node.inputs[1:], strict=True))
        for result, inner in zip(node.outputs, op.otherwise.results, strict=True):
            # What one branch only passes on stays where it is.
            if (
                inner in passed
                and not passed[inner].is_constant
                and homes.count(self._held(passed[inner])) == 1
            ):
                self.lowering.update_in_place(result, passed[inner])
        results = [self.lowering.buffer(value) for value in node.outputs]
        blocks = []
        for function in (op.then, op.otherwise):
            with self.walk.nested_block() as block:
                _copy_all(self._inlined(function, arguments, caller), results, self.lowering)
            blocks.append(block)
        self.walk.block.append(Branch(flag, *blocks))

    def _loop(self, node: Node, op: ops.While, caller: Node) -> None:
        homes = [self.lowering.buffer(value).locate()[0] for value in node.inputs if not value.is_constant]
        for variable, initial in zip(node.outputs, node.inputs, strict=True):
            if not initial.is_constant and homes.count(self.lowering.buffer(initial)) == 1:
                self.lowering.update_in_place(variable, initial)
        variables = [self.lowering.buffer(value) for value in node.outputs]
        _copy_all(node.inputs, variables, self.lowering)
        with self.walk.nested_block() as test:
            flag = None if op.turns else self._flag(op.condition, variables, caller)
        with self.walk.nested_block() as body:
            results = self._inlined(with_counters_last(op.body), variables, caller, is_body=True)
            update_variables_in_place(body, results, variables, self.walk)
            _copy_all(results, variables, self.lowering)
        self.walk.block.append(WhileLoop(test, flag, body, op.turns))

    def _flag(self, condition: Graph, variables: Sequence[Buffer], caller: Node) -> Buffer:
        (result,) = self._inlined(condition, variables, caller)
        if result.is_constant or self.lowering.buffer(result).parent:
            self.lowering.copy(result, flag := Buffer.holding(result.type))
            return flag
        return self.lowering.buffer(result)

    def _inlined(
        self, function: Graph, arguments: Sequence[Buffer], caller: Node, is_body: bool = False
    ) -> Sequence[Value]:
        """Lower a function of control flow, and return its results."""
        # A copy has values of its own, so one function can be lowered in several places.
        params = [Value(param.type) for param in function.params]
        copy = Graph(params, function.inline(*params))
        if is_body:  # A loop's body replaces its parameters anyway.
            self.walk.read_once |= {param for param in params if len(copy.users[param]) == 1}
        self.function(copy, arguments, caller)
        return copy.results
