"""Two ways to learn which of a deploy's checks, if any, a planted fault fails."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cached_property

import numpy as np
from fault_planting import negated, node_with_fault, reads, with_fault
from sdk_plugins.ethos_u.config import configure
from sdk_plugins.ethos_u.exactness import difference

import sdk
from sdk.commands import stages
from sdk.commands.building import choose_builder
from sdk.commands.following import samples_to_follow
from sdk.commands.judging import run_and_judge
from sdk.commands.options import DeployOptions
from sdk.compiler.compiled import Compiled
from sdk.compiler.fit import compile_to_fit
from sdk.compiler.lower import lower
from sdk.hardware.board import Board
from sdk.host.progress import Progress
from sdk.ir import Array, Call, Graph, Node, Value
from sdk.ir.evaluate import evaluate_node
from sdk.ir.model import Model
from sdk.program import Computed
from sdk.program.memory.placement import choose_fast_memory
from sdk.program.memory.planner import plan_memory
from sdk.program.options import Options
from sdk.registry.plugins import Plugins
from sdk.running.runner import FirmwareError
from sdk.verify.exact_floats import rounds
from sdk.verify.intervals import Interval
from sdk.verify.layers import LayerCheck
from sdk.verify.reference import Expectation, Reference
from sdk.verify.steps import Replay, Values, array_of, replay


class Method:
    """A method compiles the right model once, as a default deploy does, and then judges faults in it."""

    def __init__(
        self, model: Model, data: stages.SampleSet, options: DeployOptions, plugins: Plugins, stack: ExitStack
    ) -> None:
        self.model, self.data, self.options, self.plugins = model, data, options, plugins
        self.board = stages.choose_board(options, plugins)

        def keep_targets(board: Board, choices: Options) -> nullcontext:
            self.targets = stack.enter_context(plugins.open_targets(board, choices))
            return nullcontext(self.targets)

        choices = stages.compiler_options(options)
        self.right = compile_to_fit(model, self.board, choices, keep_targets, data.samples)
        self.lowered = self.right.program.graph

    def run_shows_graph_fault(self, weights: Value) -> bool:
        """Return whether the run fails if the passes negate these weights of the model."""
        raise NotImplementedError

    def run_shows_image_fault(self, weights: Value) -> bool:
        """Return whether the run fails if the device gets these weights of the compiled graph negated."""
        raise NotImplementedError

    def region_check_shows(self, weights: Value) -> bool:
        """Return whether the check of some NPU region's command stream, made while compiling, fails."""
        for node in self.lowered.nodes:
            if isinstance(node.op, Call) and node.op.kind == "region" and reads(node, weights):
                held_to, compiled_from = self._sides(node.op.function, with_fault(node.op.function, weights))
                target = next(each for each in self.targets if each.name == node.op.label)
                launches = [launch.compiled for launch in target.launches(compiled_from)]
                if difference(held_to, launches, configure(self.board).accelerator):
                    return True
        return False

    def _sides(self, right: Graph, faulty: Graph) -> tuple[Graph, Graph]:
        """Return the region that a stream is held to, and the one that it is compiled from."""
        return right, faulty


class WholeDeploy(Method):
    """This builds an image with each fault, runs it, and takes the deploy's verdict."""

    def run_shows_graph_fault(self, weights: Value) -> bool:
        planted = replace(self.model, graph=with_fault(self.model.graph, weights))
        faulty = stages.compile_model(planted, self.board, self.options, self.plugins, self.data.samples)
        return not self._passes(replace(faulty, model=self.model), self._expectation)

    def run_shows_image_fault(self, weights: Value) -> bool:
        program = lower(with_fault(self.lowered, weights), self.targets, self.board, self.right.options)
        plan = plan_memory(program)
        pairs = zip(self.right.program.computed, program.computed, strict=True)
        computed = [Computed(ours.node, theirs.steps, theirs.buffers) for ours, theirs in pairs]
        faulty = replace(
            self.right,
            program=replace(program, graph=self.lowered, computed=computed),
            plan=plan,
            fast_memory=choose_fast_memory(program, plan, self.board),
        )
        return not self._passes(faulty, self._expectation)

    @cached_property
    def _expectation(self) -> Expectation:
        expectation = Reference.of(self.right, self.data.samples).expectation(self.data.outputs)
        if not self._passes(self.right, expectation):
            raise sdk.ToolError("It fails without a fault.")
        return expectation

    def _passes(self, compiled: Compiled, expectation: Expectation) -> bool:
        builder = choose_builder(self.board, self.options, self.plugins)
        rig = stages.open_rig(self.board, self.options, self.plugins)
        with builder.for_rig(rig).temporary_image(compiled) as (elf, interface):
            try:
                return run_and_judge(compiled, expectation, rig, elf, interface, Progress())[1].passed
            except FirmwareError:
                return False


class ChecksAlone(Method):
    """This builds nothing, and makes only the comparisons that a fault reaches, on the followed samples.

    The reference stands for the device. Where a comparison would need the fault compiled, it is planted on
    the other side instead: the model has the negated weights, and the compiled graph or stream has not.
    """

    def run_shows_graph_fault(self, weights: Value) -> bool:
        graph = self.model.graph
        faulty = with_fault(graph, weights)
        check = LayerCheck(faulty, self.lowered)
        # If the passes have changed no layer, nothing can excuse one that differs.
        if right := self._first_sample:
            known, reached = {param: right[param] for param in graph.params}, set[Value]()
            for node, copy in zip(graph.nodes, faulty.nodes, strict=True):
                if reads(node, weights) or reached.intersection(node.inputs):
                    reached.update(node.outputs)
                else:
                    known.update(zip(copy.outputs, map(right.get, node.outputs), strict=True))
            if any(check.wrong_layers(0, known, next(self._followed())[1])):
                return True
        for number, run in self._followed():
            check.add(number, self.data.samples[number], run)
            if right and check.first_wrong:
                break
        return check.first_wrong is not None

    def run_shows_image_fault(self, weights: Value) -> bool:
        steps = [node for node in self.lowered.nodes if reads(node, weights)]
        return any(self._is_wrong(node, weights, run.values) for _, run in self._followed() for node in steps)

    def _sides(self, right: Graph, faulty: Graph) -> tuple[Graph, Graph]:
        return faulty, right

    def _is_wrong(self, step: Node, weights: Value, values: Values) -> bool:
        changed = _changed_results([step], weights, values, {})
        device = {value: array for value, array in changed.items() if self.lowered.users[value]}
        if not (device and rounds(step)):
            return any(Interval.exactly(values[v]).errors(array) is not None for v, array in device.items())
        inputs = [value for value in dict.fromkeys(step.inputs) if not value.is_constant]
        params = {value: Value(value.type) for value in inputs}
        alone = step.with_inputs([params.get(value, value) for value in step.inputs])
        shown = {copy: device[v] for v, copy in zip(step.outputs, alone.outputs, strict=True) if v in device}
        arguments = [values[value] for value in inputs]
        return bool(replay(Graph(list(params.values()), alone.outputs), arguments, shown).wrong)

    @cached_property
    def _first_sample(self) -> dict[Value, Interval] | None:
        """Return the right model's values on the first sample, or None if some layer is not its twin."""
        graph, (_, run) = self.model.graph, next(self._followed())
        arguments = map(Interval.exactly, [*self.data.samples[0], *graph.initial_state])
        known = dict(zip(graph.params, arguments, strict=True))
        return None if any(LayerCheck(graph, self.lowered).wrong_layers(0, known, run)) else known

    @cached_property
    def _runs(self) -> list[Replay]:
        return []

    def _followed(self) -> Iterator[tuple[int, Replay]]:
        """Yield the right graph's run on each sample that a deploy follows. Each is made only once."""
        runs, graph = self._runs, self.lowered
        for number in sorted(samples_to_follow(self.right, len(self.data.samples))):
            while len(runs) <= number:
                state = (
                    [array_of(v, runs[-1].values) for _, v in graph.state] if runs else graph.initial_state
                )
                runs.append(replay(graph, [*self.data.samples[len(runs)], *state], {}))
            yield number, runs[number]


def _changed_results(
    nodes: Sequence[Node], weights: Value, values: Values, given: Mapping[Value, Array]
) -> Values:
    """Compute only those of the nodes that the fault reaches, and return the values that it changes."""
    changed = dict(given)
    for node in nodes:
        if not (reads(node, weights) or changed.keys() & node.inputs):
            continue
        arrays = [negated(v) if v is weights else changed.get(v, array_of(v, values)) for v in node.inputs]
        if isinstance(node.op, Call):
            function = node.op.function
            triples = zip(function.params, node.inputs, arrays, strict=True)
            passed = {param: array for param, v, array in triples if v is weights or v in changed}
            inner = _changed_results(function.nodes, weights, values, passed)
            results = [inner.get(value, array_of(value, values)) for value in function.results]
        else:
            results = evaluate_node(node_with_fault(node, weights) if reads(node, weights) else node, arrays)
        pairs = zip(node.outputs, results, strict=True)
        changed.update((value, array) for value, array in pairs if not np.array_equal(array, values[value]))
    return changed


METHODS = {"checks": ChecksAlone, "deploy": WholeDeploy}
