"""The ways to run a model, from the fastest to the smallest."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

from sdk.compiler.compiled import Compiled
from sdk.compiler.inexact import InexactOperators
from sdk.compiler.latency import total_cycles
from sdk.compiler.lower import lower
from sdk.compiler.pipeline import (
    AFTER_TILING,
    BEFORE_PARTITION,
    BEFORE_TILING,
    OpenTargets,
    graph_after,
    run_passes,
)
from sdk.compiler.refusals import largest_ram
from sdk.compiler.size_bounds import weight_bytes
from sdk.compiler.smaller_on_cpu import cpu_targets, is_inflated, swollen_nodes, with_reasons
from sdk.compiler.spare_ram import with_spare_ram_used
from sdk.compiler.streaming import streamed_plans
from sdk.compiler.tiling_floor import ArenaFloor, Tiling, is_long_search, tiling_floors
from sdk.errors import UserError
from sdk.hardware.board import Board
from sdk.ir import Call, Graph, Node, Samples
from sdk.ir.model import Model
from sdk.passes.context import PassContext, Reuse, Transformed
from sdk.passes.pressure import bytes_between
from sdk.passes.stripes import stripe
from sdk.program.memory.checker import check_plan
from sdk.program.memory.placement import choose_fast_memory
from sdk.program.memory.planner import plan_memory
from sdk.program.options import Options
from sdk.program.target import Target

_WORTHWHILE = 0.97  # More row tiles cost time and flash, so they must bring the RAM down to this fraction.


def candidate_plans(
    model: Model,
    board: Board,
    options: Options,
    open_targets: OpenTargets,
    samples: Samples,
    room: Callable[[Compiled], int] | None = None,
) -> Generator[Compiled, None, None]:
    """Yield ever smaller plans. Each is compiled only when it is asked for.

    With `--optimize ram`, those that cannot be the smallest are left out. `samples` show half precision
    which tensors it cannot hold. `room` gives the bytes of RAM that a plan leaves, for the fastest to use.
    """
    plans = partial(_plans, model, board, options, open_targets, samples, room)
    if model.window is None:
        return plans(Reuse())
    simplified = graph_after("dead-channels", model.graph, board, options, open_targets, samples)
    return streamed_plans(model, simplified, plans)


def _plans(
    model: Model,
    board: Board,
    options: Options,
    open_targets: OpenTargets,
    samples: Samples,
    room: Callable[[Compiled], int] | None,
    reuse: Reuse,
) -> Generator[Compiled, None, None]:
    with ExitStack() as stack:

        @cache
        def partitioned(options: Options) -> _Partitioned:
            targets = stack.enter_context(open_targets(board, options))
            return _Partitioned.of(
                model, board, PassContext(targets, options, samples, board=board, reuse=reuse)
            )

        thrifty = replace(options, optimize="ram")
        # The thrifty plan comes first where it may show that no other is worth compiling.
        is_hopeless = _is_short_of_ram_alone(model.graph, board) and partitioned(thrifty).is_hopeless
        if options.optimize == "speed" and not is_hopeless:
            yield from partitioned(options).fastest(room)

        source = partitioned(thrifty)
        for smallest in source.ever_smaller(options.optimize == "ram"):
            yield smallest
        graph, as_claimed = source.prepared.graph, smallest
        while swollen := swollen_nodes(graph, source.context, smallest.plan.total_bytes):
            source = source.with_on_cpu(swollen)
            for moved in source.ever_smaller(options.optimize == "ram"):
                if moved.plan.total_bytes < smallest.plan.total_bytes * _WORTHWHILE:
                    yield (smallest := moved)

    # Otherwise the CPU alone is far slower for a modest saving, and is the last resort of `compile_to_fit`.
    if options.optimize == "ram" and is_inflated(as_claimed, graph):
        with suppress(UserError):  # Only the accelerator can run a file that was compiled for it.
            for alone in _plans(model, board, options, cpu_targets(open_targets), samples, None, reuse):
                if alone.plan.total_bytes < smallest.plan.total_bytes:
                    yield with_reasons(alone, smallest)


@dataclass(frozen=True, eq=False)
class _Partitioned:
    """This is a model just before row tiling, which is where its plans begin to differ."""

    model: Model
    board: Board
    context: PassContext
    prepared: Transformed  # This is the model just before it is partitioned.

    @classmethod
    def of(cls, model: Model, board: Board, context: PassContext) -> "_Partitioned":
        return cls(model, board, context, run_passes(model.graph, BEFORE_PARTITION, context))

    def with_on_cpu(self, nodes: Mapping[Node, str]) -> "_Partitioned":
        return replace(self, context=replace(self.context, kept_on_cpu={**self.context.kept_on_cpu, **nodes}))

    @cached_property
    def transformed(self) -> Transformed:
        result = run_passes(self.prepared.graph, BEFORE_TILING, self.context)
        return replace(result, reasons={**result.reasons, **self.prepared.reasons})

    @property
    def graph(self) -> Graph:
        return self.transformed.graph

    def fastest(self, room: Callable[[Compiled], int] | None) -> Iterator[Compiled]:
        usual = self._using(room)
        # An operator that swells on the accelerator may be slow there too.
        swollen = room and swollen_nodes(self.prepared.graph, self.context, usual.plan.pools["scratch"].size)
        if swollen and total_cycles(moved := self.with_on_cpu(swollen)._using(room)) < total_cycles(usual):
            yield moved
        yield usual

    def _using(self, room: Callable[[Compiled], int] | None) -> Compiled:
        """Return the fastest plan, in which the regions trade any room that is left for time."""
        usual = self.plan(self.graph, None)
        if not room or room(usual) <= 0:
            return usual
        trades = {
            each: target.ram_trades(each) for each, target in _regions(self.graph, self.context.targets)
        }
        return with_spare_ram_used(usual, trades, partial(self.plan, self.graph, None), room)

    def ever_smaller(self, only_smallest: bool) -> Iterator[Compiled]:
        """Yield plans with less RAM for the regions, and then with more row tiles."""
        budgets = self._budgets
        if budgets and only_smallest:
            bound = self._untiled(budgets[-1]).plan.total_bytes
            budgets = [budget for budget in budgets[:-1] if budget <= bound] + budgets[-1:]

        region_ram = budgets[0] if budgets else None
        yield (smallest := self._untiled(region_ram))
        for budget in budgets[1:]:
            if self._untiled(budget).plan.total_bytes < smallest.plan.total_bytes:
                region_ram = budget
                yield (smallest := self._untiled(budget))
        for segments, floor in self._tilings.items():
            is_tried = segments and segments not in self._hopeless_tilings
            if is_tried and floor.bytes < smallest.plan.total_bytes * _WORTHWHILE:
                tiled = self.plan(stripe(self.graph, segments), region_ram)
                if tiled.plan.total_bytes < smallest.plan.total_bytes * _WORTHWHILE:
                    yield (smallest := tiled)
        lowest = min(self._hopeless_tilings.values(), default=None)
        if lowest and lowest.bytes <= smallest.plan.total_bytes:
            yield replace(smallest, arena_floor=lowest)

    @property
    def is_hopeless(self) -> bool:
        return 0 < len(self._hopeless_tilings) == len(self._tilings)

    @cached_property
    def _hopeless_tilings(self) -> dict[Tiling, ArenaFloor]:
        """Find the tilings whose floor is more than the board has, if it would take long to try them all."""
        # A window's other plans keep other rows, so the floor would not hold for them.
        if self.model.window or not is_long_search(self.graph, self._tilings):
            return {}
        ram = largest_ram(self.board).size
        return {segments: floor for segments, floor in self._tilings.items() if floor.bytes > ram}

    @cached_property
    def _budgets(self) -> list[int]:
        return _region_budgets(self.graph, self.context.targets)

    @cached_property
    def _untiled(self) -> Callable[[int | None], Compiled]:
        return cache(partial(self.plan, self.graph))

    @cached_property
    def _tilings(self) -> dict[Tiling, ArenaFloor]:
        return tiling_floors(self.graph, self._untiled(min(self._budgets, default=None)).program)

    def plan(
        self, graph: Graph, region_ram: int | None, spare_ram: Mapping[Graph, int] | None = None
    ) -> Compiled:
        """Lower `graph`, which may be a tiled form of the model's, and place its buffers."""
        targets, options = self.context.targets, self.context.options
        fused = run_passes(graph, AFTER_TILING, self.context).graph
        program = lower(fused, targets, self.board, options, region_ram, spare_ram)
        plan = plan_memory(program, thorough=options.optimize == "ram")
        check_plan(program, plan)
        fast_memory = choose_fast_memory(program, plan, self.board)
        inexact = tuple(target.name for target in targets if not target.exact)
        return Compiled(
            self.model,
            self.board,
            options,
            program,
            plan,
            fast_memory,
            self.transformed.reasons,
            inexact,
            inexact_operators=InexactOperators.of(program.graph, targets),
        )


def _is_short_of_ram_alone(graph: Graph, board: Board) -> bool:
    """Guess whether work that no NPU will take needs more RAM than the board has, while the weights fit."""
    results = (value.type for node in graph.nodes for value in node.outputs)
    largest = max(results, key=lambda each: each.nbytes, default=None)
    on_cpu = board.npu is None or (largest is not None and largest.is_float)
    if not on_cpu or max(bytes_between(graph)) <= largest_ram(board).size:
        return False
    return board.constants_memory is None or weight_bytes(graph) <= board.constants_memory.size


def _regions(graph: Graph, targets: Sequence[Target]) -> Iterator[tuple[Graph, Target]]:
    by_name = {target.name: target for target in targets}
    for node in graph.nodes:
        if isinstance(node.op, Call) and node.op.kind == "region":
            yield node.op.function, by_name[node.op.label]


def _region_budgets(graph: Graph, targets: Sequence[Target]) -> list[int]:
    """List the amounts of RAM to allow the regions, down to the least with which all of them can run."""
    choices = [sizes for region, target in _regions(graph, targets) if (sizes := target.ram_choices(region))]
    budgets = [max(map(min, choices))] if choices else []
    for size in sorted(size for sizes in choices for size in sizes):
        if size * _WORTHWHILE > budgets[-1]:
            budgets.append(size)
    return budgets[::-1]
