"""The one list of passes, and the loop that runs it. docs/contributing/compiler.md describes each."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TypeAlias

from sdk.errors import UserError, unknown_name
from sdk.hardware.board import Board
from sdk.ir import Call, Graph, Node, Samples, Value, rewrite
from sdk.ir.rules import merge_composites
from sdk.passes.combine_matmuls import combine_matmuls
from sdk.passes.common_subexpressions import share_subexpressions
from sdk.passes.context import PassContext, Transformed
from sdk.passes.convert_layout import convert_layout
from sdk.passes.dead_channels import remove_dead_channels
from sdk.passes.dead_code import remove_dead_code
from sdk.passes.filter_banks import find_filter_banks
from sdk.passes.fold_constants import fold_constants
from sdk.passes.fuse import fuse
from sdk.passes.legalise import legalise
from sdk.passes.loop_variables import trim_loop_variables
from sdk.passes.mixed_precision import mix_precision
from sdk.passes.order import order_for_memory
from sdk.passes.partial_evaluation import evaluate_partially
from sdk.passes.partition import partition
from sdk.passes.share_constants import share_constants
from sdk.passes.simplify import simplify
from sdk.passes.streaming.stream import stream
from sdk.passes.tabulate import tabulate, tabulate_for_accelerators
from sdk.passes.transposes_in_place import transpose_in_place
from sdk.program.options import Options
from sdk.program.target import Target

# Called with a board and options, this gives new targets in order of priority, and closes them afterwards.
OpenTargets: TypeAlias = Callable[[Board, Options], AbstractContextManager[Sequence[Target]]]


@dataclass(frozen=True)
class Pass:
    """A pass takes a graph to the next. `sdk inspect --ir` knows it by its name."""

    name: str
    run: Callable[[Graph, PassContext], Graph | Transformed]
    cpu_only: bool = False  # It sees only the CPU's targets, since the regions are made by then.
    enters_control_flow: bool = True  # It also runs on the functions of each If and While.


def _begin(graph: Graph, context: PassContext) -> Graph:
    for target in context.targets:
        target.begin(graph)
    return graph


def _prepare(graph: Graph, context: PassContext) -> Graph:
    for target in context.targets:
        graph = target.prepare(graph)
    return graph


def _offer_composites(graph: Graph, context: PassContext) -> Graph:
    """Offer the targets' patterns as one Call each. Legalising inlines those that nobody claims."""
    for target in context.targets:
        graph = merge_composites(graph, target.composites())
    return graph


def _legalise(graph: Graph, context: PassContext) -> Transformed:
    """Why an operator was refused says more than why the pieces that it is decomposed into are."""
    best = [target for target in context.targets[:1] if target.device != "cpu"]
    refusals = {node: npu.refuse(node) for npu in best for node in graph.nodes if not context.claimant(node)}
    reasons = {index: reason or "" for node, reason in refusals.items() for index in node.origin}
    # An expansion may be a loop, with results that nothing reads.
    return Transformed(remove_dead_code(legalise(graph, context), context), reasons)


BEFORE_PARTITION = (
    Pass("import", _begin, enters_control_flow=False),
    Pass("partial-evaluation", evaluate_partially),
    Pass("loop-variables", trim_loop_variables),
    Pass("dead-code", remove_dead_code),
    Pass("fold-constants", fold_constants),
    Pass("simplify", simplify),
    Pass("convert-layout", convert_layout),
    Pass("share-constants", share_constants),
    Pass("common-subexpressions", share_subexpressions),
    Pass("dead-channels", remove_dead_channels),
    Pass("stream", stream, enters_control_flow=False),
    Pass("filter-banks", find_filter_banks),
    Pass("mixed-precision", mix_precision),
    Pass("combine-matmuls", combine_matmuls),
    Pass("tabulate-npu", tabulate_for_accelerators, enters_control_flow=False),
    Pass("prepare", _prepare),
    Pass("composites", _offer_composites),
    Pass("legalise", _legalise),
)
# The search for a small plan runs these again, with other operators kept on the CPU.
BEFORE_TILING = (
    Pass("partition", partition, enters_control_flow=False),
    Pass("legalise-cpu", legalise, cpu_only=True),
    Pass("tabulate", tabulate, cpu_only=True),
    Pass("order", order_for_memory, cpu_only=True),
    Pass("transposes-in-place", transpose_in_place, cpu_only=True),
)
# The search for a plan tries several row tilings, and runs these on each.
AFTER_TILING = (Pass("fuse", fuse, cpu_only=True),)
PIPELINE = (*BEFORE_PARTITION, *BEFORE_TILING, *AFTER_TILING)


def passes_until(name: str) -> Sequence[Pass]:
    """Return the pipeline up to and including the named pass."""
    positions = {each.name: position for position, each in enumerate(PIPELINE)}
    if name not in positions:
        raise unknown_name("pass", name, positions)
    return PIPELINE[: positions[name] + 1]


def run_passes(graph: Graph, passes: Sequence[Pass], context: PassContext) -> Transformed:
    """Run `passes` in order. Of several reasons for one operator, the first is kept."""
    for param in graph.params:
        if not param.type.is_concrete:
            raise UserError(f"The input {param.name!r} is {param.type}. Give its whole type, with `retype`.")
    on_cpu = replace(context, targets=[target for target in context.targets if target.device == "cpu"])
    reasons: dict[int, str] = {}
    for each in passes:
        result = _run_pass(each, graph, on_cpu if each.cpu_only else context)
        graph, reasons = result.graph, {**result.reasons, **reasons}
    return Transformed(graph, reasons)


def graph_after(
    name: str, graph: Graph, board: Board, options: Options, open_targets: OpenTargets, samples: Samples
) -> Graph:
    """Compile only as far as the named pass."""
    passes = passes_until(name)
    with open_targets(board, options) as targets:
        return run_passes(graph, passes, PassContext(targets, options, samples, board=board)).graph


def _run_pass(pass_: Pass, graph: Graph, context: PassContext) -> Transformed:
    def bodies(node: Node) -> dict[str, Graph]:
        return {} if isinstance(node.op, Call) else node.op.functions

    def with_bodies_passed(node: Node) -> tuple[Value, ...] | None:
        inner = replace(context, nested=True)
        passed = {name: _run_pass(pass_, body, inner).graph for name, body in bodies(node).items()}
        return replace(node.op, **passed).apply(*node.inputs) if passed else None

    returned = pass_.run(graph, context)
    result = returned if isinstance(returned, Transformed) else Transformed(returned)
    if pass_.enters_control_flow and any(map(bodies, result.graph.nodes)):
        return replace(result, graph=rewrite(result.graph, with_bodies_passed))
    return result
