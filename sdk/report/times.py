"""The report's estimates of time: each step's, and from those each operator's and the whole model's."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from sdk.report.schema import Report, StepReport


def with_counts(report: Report, counts: Sequence[int | None]) -> Report:
    """Give the steps their counted instructions, and correct their estimates by those."""
    steps = [_counted(step, count) for step, count in zip(report.steps, counts, strict=True)]
    return with_totals(replace(report, steps=steps))


def _counted(step: StepReport, count: int | None) -> StepReport:
    if count is None or step.cycles_per_instruction_estimated is None:
        return replace(step, cpu_instructions=count)
    cycles = round(count * step.cycles_per_instruction_estimated)
    # The waits follow from bytes, so they change only if the step ran more often or less than was thought.
    runs = cycles / (step.cpu_cycles_estimated or 1) if step.is_conditional else 1
    waits = round((step.wait_cycles_estimated or 0) * runs)
    return replace(step, cpu_instructions=count, cpu_cycles_estimated=cycles, wait_cycles_estimated=waits)


def with_totals(report: Report) -> Report:
    """Work out the steps' times, the operators' shares and the totals from the steps' cycles."""
    steps = [replace(step, latency_us_estimated=_microseconds(step, report)) for step in report.steps]
    cycles = by_operator(steps, lambda s: (s.cpu_cycles_estimated or 0) + (s.npu_cycles_estimated or 0))
    microseconds = by_operator(steps, lambda step: step.latency_us_estimated)
    has_cycles = report.timed_as is not None
    has_time = has_cycles and None not in (report.cpu_clock_hz, *(s.latency_us_estimated for s in steps))
    unknown = {index for step in steps if step.npu_cycles_estimated is None for index in step.operators}
    operators = [
        replace(
            each,
            cycles_estimated=round(cycles[each.index]) if has_cycles and each.index not in unknown else None,
            latency_us_estimated=round(microseconds[each.index], 3) if has_time else None,
        )
        for each in report.operators
    ]
    return replace(
        report,
        cpu_cycles_estimated=sum(step.cpu_cycles_estimated or 0 for step in steps) if has_cycles else None,
        wait_cycles_estimated=sum(step.wait_cycles_estimated or 0 for step in steps) if has_cycles else None,
        latency_us_estimated=round(sum(s.latency_us_estimated or 0 for s in steps), 3) if has_time else None,
        steps=steps,
        operators=operators,
    )


def _microseconds(step: StepReport, report: Report) -> float | None:
    if step.cpu_cycles_estimated is None or step.npu_cycles_estimated is None or not report.cpu_clock_hz:
        return None
    on_cpu = (step.cpu_cycles_estimated + (step.wait_cycles_estimated or 0)) / report.cpu_clock_hz
    return round(1e6 * (on_cpu + step.npu_cycles_estimated / (report.npu_clock_hz or report.cpu_clock_hz)), 3)


def by_operator(steps: Sequence[StepReport], cost: Callable[[StepReport], float | None]) -> dict[int, float]:
    """Divide each step's cost among its operators, and sum it by their indices.

    A copy is charged to the operator whose state it is, or else to the next, or at the end to the last.
    """
    costs = defaultdict[int, float](float)
    following = next((step.operators[-1:] for step in reversed(steps) if step.operators), [])
    for step in reversed(steps):
        charged = step.operators or step.state_of or following
        for operator, share in zip(charged, step.shares or [1], strict=False):
            costs[operator] += share * (cost(step) or 0)
        following = step.operators[:1] or following
    return costs


def why_no_time(report: Report) -> str | None:
    """Return why the report has no `latency_us_estimated`, or None if it has."""
    if report.latency_us_estimated is not None:
        return None
    if not report.outputs:  # The reports of 0.1.0 list none.
        return "an earlier SDK built this folder. Deploy the model again for an estimate"
    if report.timed_as is None:
        return f"there is no timing table for the CPU of {report.board}"
    if report.cpu_clock_hz is None:
        return f"the board file of {report.board} has no cpu.clock_hz"
    return "an NPU region has no estimate"


def time_conditions(report: Report) -> str:
    """Return the clocks and the path through the model that its estimated time assumes."""
    assert report.cpu_clock_hz
    words = f"(estimated) at {report.cpu_clock_hz / 1e6:g} MHz"
    if report.npu_clock_hz and report.npu_clock_hz != report.cpu_clock_hz:
        words += f", and the NPU at {report.npu_clock_hz / 1e6:g} MHz"
    if any(step.is_conditional and step.cpu_instructions is None for step in report.steps):
        words += ", with one turn of each loop of unknown length and the mean of each branch"
    elif any(step.is_conditional for step in report.steps):
        words += ", with the loops and branches that the first sample took"
    return words


def milliseconds(microseconds: float) -> str:
    """Write a time in milliseconds with three figures, which is all that an estimate is good for."""
    rounded = float(f"{microseconds / 1000:.3g}")
    decimals = 2 - math.floor(math.log10(rounded)) if rounded else 0
    return f"{rounded:,.{max(decimals, 0)}f}"
