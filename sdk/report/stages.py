"""What each stage of the flow adds to the report."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from importlib import metadata
from typing import TYPE_CHECKING

from sdk import ops
from sdk.compiler.compiled import Compiled
from sdk.compiler.footprint import ample_stack, flash_estimate, memory_uses, ram_estimate
from sdk.compiler.latency import step_times
from sdk.compiler.refusals import TooLarge
from sdk.hardware.board import Board
from sdk.hardware.core_timing import UNKNOWN_CORE
from sdk.ir import Call, Node
from sdk.program import Block, Step, WhileLoop
from sdk.report.advice import suggest
from sdk.report.memory_map import MemoryMap
from sdk.report.operator_costs import (
    OperatorCost,
    bytes_touched,
    flash_by_operator,
    fused_operators,
    operator_costs,
)
from sdk.report.ports import port_reports
from sdk.report.schema import OperatorReport, Report, StepReport
from sdk.report.times import with_counts, with_totals
from sdk.verify.compare import Mismatch

if TYPE_CHECKING:  # `sdk inspect` builds and runs nothing, and should start quickly.
    from sdk.project.build import Image
    from sdk.running.session import Result


def report_plan(
    compiled: Compiled, npu_is_off: bool, refusal: TooLarge | None = None, memory: MemoryMap | None = None
) -> Report:
    """Report on a model that has been compiled, but neither built nor run. `memory` is its map, if made."""
    board, costs = compiled.board, operator_costs(compiled.model)
    steps = _steps(compiled, costs)
    memory = memory or MemoryMap.of(compiled)
    operators = _operators(compiled, steps, costs, memory, npu_is_off)
    inputs, outputs = port_reports(compiled.model.graph)
    report = Report(
        board=board.name,
        npu=board.npu.config if board.npu else None,
        versions={
            "model_sha256": compiled.model.sha256,
            "sdk": metadata.version("npu-sdk"),
            **compiled.program.versions,
            "compiler": None,
        },
        inexact=list(dict.fromkeys([*compiled.inexact, *compiled.inexact_operators.targets])),
        timed_as=None if board.core is UNKNOWN_CORE else board.core.name,
        is_timing_calibrated=board.core.is_calibrated,
        cpu_clock_hz=board.cpu.clock_hz,
        npu_clock_hz=(board.npu.clock_hz or board.cpu.clock_hz) if board.npu else None,
        npu_cycles_estimated=compiled.npu_cycles,
        arena_bytes=compiled.plan.pools["scratch"].size,
        state_bytes=compiled.plan.pools["state"].size,
        ram_peak=memory.peak,
        stack_bytes=ample_stack(compiled.program),
        cpu_operators=sum(operator.device == "cpu" for operator in operators),
        constant_bytes=compiled.constant_bytes,
        cpu_constant_bytes=compiled.cpu_constant_bytes,
        hot_constant_bytes=sum(constant.data.nbytes for constant in compiled.fast_memory.constants),
        hot_constants_memory=board.placement.hot_constants
        if board.placement and compiled.fast_memory.constants
        else None,
        pool_memories=_pool_memories(compiled),
        board_ram_bytes=board.arena_memory.size if board.arena_memory else None,
        board_flash_bytes=board.constants_memory.size if board.constants_memory else None,
        notes=[
            *compiled.model.notes,
            *compiled.program.notes,
            *_inexact_notes(compiled),
            *_timing_notes(board),
        ],
        inputs=inputs,
        outputs=outputs,
        fits=refusal is None,
        shortfall=str(refusal) if refusal else None,
        bytes_short=refusal.bytes_short if refusal else {},
        spare_flash=refusal.spare_flash if refusal else None,
        ram_bytes_estimated=ram_estimate(compiled),
        flash_bytes_estimated=flash_estimate(compiled),
        fit_doubt=compiled.fit_doubt,
        memory_bytes_estimated={use.name: use.total.expected for use in memory_uses(compiled)},
        operators=operators,
        quantization_errors=compiled.model.quantization_errors,
        quantize_commands=list(compiled.model.quantize_commands),
        steps=steps,
    )
    report = with_totals(report)
    return replace(report, suggestions=suggest(compiled, report, refusal.short_of if refusal else None))


def with_image(report: Report, compiled: Compiled, image: "Image") -> Report:
    """Add the compiler's version, and the sizes that were measured in the linked image."""
    report = replace(report, versions=report.versions | {"compiler": image.compiler}, fit_doubt=None)
    sizes = image.sizes
    if sizes is None:
        return report
    ram = compiled.plan.total_bytes + sizes.ram_beside_pools
    return replace(
        report,
        ram_bytes=ram,
        stack_bytes=sizes.stack_bytes,
        code_bytes=sizes.code_bytes,
        flash_bytes=sizes.flash_bytes,
        notes=list(dict.fromkeys([*report.notes, *sizes.notes])),
    )


def with_result(
    report: Report,
    runner: str,
    result: "Result",
    mismatches: Sequence[Mismatch | str],
    samples: int,
    followed: int = 0,
) -> Report:
    """Add the verdict of a run, and what was counted or timed in it. `followed` samples ran step by step."""
    problems = list(map(str, mismatches))
    if not (problems or result.self_test_passed):
        problems.append("the test vector that runs at boot failed")
    counts = result.step_instructions or [None] * len(report.steps)
    return replace(
        with_counts(report, counts),
        runner=runner,
        verified=not problems,
        samples=samples,
        checked="steps" if followed else "outputs",
        samples_followed=followed,
        mismatches=problems,
        cpu_instructions=result.cpu_instructions,
        **(asdict(result.timing) if result.timing else {}),
    )


def _inexact_notes(compiled: Compiled) -> list[str]:
    errors = compiled.inexact_operators.errors
    operators = ", ".join(
        f"{compiled.model.operators[index].op} (operator {index}) by up to {error}"
        for index, error in errors.items()
    )
    return [f"--tolerance lets the NPU run operators that are off, in LSBs: {operators}."] if errors else []


def _timing_notes(board: Board) -> list[str]:
    if board.core is UNKNOWN_CORE or board.core.name == board.cpu.name.lower():
        return []
    return [
        f"No timing table is named '{board.cpu.name}', so the estimates are those of a {board.core.name}."
    ]


def _pool_memories(compiled: Compiled) -> dict[str, str]:
    placement, fast = compiled.board.placement, compiled.fast_memory.pools
    if placement is None:
        return {}
    used = (name for name, pool in compiled.plan.pools.items() if pool.size)
    return {name: placement.fast_arena if name in fast else placement.arena for name in used}


def _unconditional(block: Block) -> Iterator[Step]:
    """Yield the steps that run as often on every input."""
    for item in block:
        if isinstance(item, Step):
            yield item
        elif isinstance(item, WhileLoop) and item.turns:
            yield from _unconditional(item.body)


def _steps(compiled: Compiled, costs: Mapping[int, OperatorCost]) -> list[StepReport]:
    unconditional = set(_unconditional(compiled.program.body))
    fused = fused_operators(compiled.model)
    reports = [
        StepReport(
            step.device,
            list(step.operators),
            step.kernels[0].name,
            npu_cycles_estimated=step.region.cycles_estimated if step.region else 0,
            region=step.region.name if step.region else None,
            runs=1 if step.region else None,
            names=[compiled.model.operators[index].name for index in step.operators],
            buffer_bytes=bytes_touched(step, compiled.plan),
            constant_bytes=sum(constant.data.nbytes for constant in step.constants),
            **(vars(step.choice) if step.choice else {}),
            shares=_shares(step, costs, fused),
            is_conditional=step not in unconditional,
            state_of=list(step.state_of),
        )
        for step in compiled.program.steps
    ]
    if compiled.board.core is UNKNOWN_CORE:
        return reports
    return [
        replace(
            report,
            cpu_cycles_estimated=round(time.cycles),
            cycles_per_instruction_estimated=round(time.cycles / time.instructions, 4)
            if time.cycles
            else None,
            wait_cycles_estimated=round(time.waits),
        )
        for report, time in zip(reports, step_times(compiled), strict=True)
    ]


def _shares(step: Step, costs: Mapping[int, OperatorCost], fused: Mapping[int, int]) -> list[float]:
    """Divide a step's time among its operators as its target says, or else by multiplies and results."""
    known = Counter[int]()
    for index, cycles in step.region.shares.items() if step.region else ():
        known[fused[index] if fused.get(index) in step.operators else index] += cycles
    operators = step.operators or step.state_of
    sizes = [known[index] for index in operators]
    if not any(sizes):
        sizes = [costs[index].work + 1 for index in operators]
    total = sum(sizes)
    return [round(size / total, 6) for size in sizes]


def _operators(
    compiled: Compiled,
    steps: Sequence[StepReport],
    costs: Mapping[int, OperatorCost],
    memory: MemoryMap,
    npu_is_off: bool,
) -> list[OperatorReport]:
    # An operator that is split between the two counts as the CPU's, since that is what needs a reason.
    # Other steps of it may only move the rows that it keeps.
    moving = {at for each in compiled.program.computed if _only_moves(each.node) for at in each.steps}
    weights = [
        (step.device == "cpu", step.kernel != "copy", at not in moving, at) for at, step in enumerate(steps)
    ]
    main_steps = {index: steps[at] for *_, at in sorted(weights) for index in steps[at].operators}
    if compiled.board.npu:
        usual = "it runs inside a loop or branch, which the CPU controls"
    else:
        usual = "the NPU is switched off by --no-npu" if npu_is_off else "the board has no NPU"
    on_npu = {index for step in steps if step.device != "cpu" for index in step.operators}
    results = {layer.operator: layer.value.type for layer in reversed(compiled.model.results)}
    ram, flash = memory.bytes_by_operator, flash_by_operator(compiled.program.steps, memory.layouts, costs)
    reports = []
    for operator in compiled.model.operators:
        step = main_steps.get(operator.index)
        device, result = step.device if step else "none", results.get(operator.index)
        reports.append(
            OperatorReport(
                operator.index,
                operator.op,
                operator.name,
                device,
                compiled.reasons.get(operator.index, usual) if device == "cpu" else None,
                macs=costs[operator.index].macs,
                constant_bytes=costs[operator.index].constant_bytes,
                output_bytes=costs[operator.index].output_bytes,
                kernel=_kernel_words(step) if step else None,
                why_not_faster=step.why_not_faster if step else None,
                error_lsbs=compiled.inexact_operators.errors.get(operator.index, 0),
                result=f"{result.dtype}[{','.join(map(str, result.shape))}]" if result else None,
                ram_bytes=ram.get(operator.index, 0),
                flash_bytes=flash[operator.index],
                is_partly_on_npu=device == "cpu" and operator.index in on_npu,
            )
        )
    return reports


def _only_moves(node: Node) -> bool:
    inner = node.op.function.nodes if isinstance(node.op, Call) else [node]
    return all(isinstance(each.op, ops.Movement) for each in inner)


def _kernel_words(step: StepReport) -> str:
    return f"{step.kernel} ({step.implementation})" if step.implementation else step.kernel
