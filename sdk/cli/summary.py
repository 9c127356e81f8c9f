"""A report as people read it."""

from collections import Counter
from collections.abc import Iterator

import click

from sdk.cli.console import console, printable, show_table
from sdk.cli.costs import show_costliest, show_difference
from sdk.compiler.compiled import Compiled
from sdk.compiler.remedies import quantize_advice
from sdk.report.schema import Report, stand_in_words
from sdk.report.times import milliseconds
from sdk.report.wording import agreement, checked, device_words, figures, notes, verdict

_MOST_REASONS = 8


def show_report(report: Report, as_json: bool, every_operator: bool = False) -> None:
    if as_json:
        click.echo(report.to_json(), nl=False)
        return
    out = console()
    out.print()
    if every_operator:  # The list is long, so the figures go where they stay in view.
        _show_operators(report)
        out.print()
    show_table(("", ""), figures(report))
    if not every_operator:
        out.print()
        show_table(("Device", "Operators", "Why not on the NPU" if report.npu else ""), _placement(report))
    if slower := list(_slower_kernels(report)):
        out.print()
        show_table(("Kernel", "Operators", "Why not a faster one"), slower)
    show_costliest(report)
    if report.suggestions:
        out.print("\nWhat would help most")
        show_table(("", ""), ((f"{rank}.", words) for rank, words in enumerate(report.suggestions, 1)))
    if all_notes := notes(report):
        out.print()
    for note in all_notes:
        out.print(f"Note: {printable(note)}")
    if report.verified:
        # A run over its budget has one verdict, which comes last.
        word, style = ("Verified", None) if report.failed else ("PASS", "green")
        out.print(f"\n{word}: {agreement(report)}", style=style)
        out.print(f"Checked: {checked(report)}")
    elif report.verified is False:
        out.print("\n" + ": ".join(verdict(report)), *report.mismatches, sep="\n  ", style="red")
    elif report.versions["compiler"]:
        out.print("\nBuilt, not run")
    show_stand_in(report.board, report.stand_in)
    if report.first_difference:
        show_difference(report.first_difference)
    if report.trace:
        held = sum(layer.source == "firmware" for layer in report.trace)
        out.print(
            f"trace.npz has {len(report.trace):,} layers: {held:,} from this image, the rest from probes"
        )
    if every_operator:
        _show_fit(report)
    if report.fit_doubt:
        out.print(f"\nMAY NOT FIT. {report.fit_doubt}", style="yellow")
    if report.over_budget:
        out.print("FAIL: over budget", *report.over_budget, sep="\n  ", style="red")
    if report.quantize_commands:
        out.print(f"\n{quantize_advice(list(map(printable, report.quantize_commands)))}\n", soft_wrap=True)
    if report.folder:
        out.print(f"Files: {printable(str(report.folder))}", soft_wrap=True)


def show_stand_in(board: str, machine: str | None) -> None:
    if machine:
        console().print(f"Stand-in: {printable(stand_in_words(board, machine))}", style="yellow")


def _show_operators(report: Report) -> None:
    has_time = report.latency_us_estimated is not None
    rows = (
        (
            *(o.index, o.op, report.short_names[o.index], device_words(o), o.kernel or ""),
            milliseconds(o.latency_us_estimated) if o.latency_us_estimated else "",
            o.reason if report.npu and o.reason else "",
        )
        for o in report.operators
    )
    time, why = "ms (est.)" * has_time, "Why not on the NPU" if report.npu else ""
    show_table(("#", "Operator", "Layer", "Device", "Kernel", time, why), rows)


def _show_fit(report: Report) -> None:
    out = console()
    if not report.fits:
        out.print("\nDOES NOT FIT", style="red")
    elif report.memory_bytes_estimated and not report.fit_doubt:
        uses = ", ".join(
            f"{count:,} bytes of {name}" for name, count in report.memory_bytes_estimated.items()
        )
        out.print(f"\nFITS {printable(report.board)}, with an estimated {uses}.", style="green")


def show_regions(compiled: Compiled) -> None:
    for step in compiled.program.steps:
        if step.region:
            click.echo(f"{printable(compiled.describe(step))}\n{step.region.listing}")


def _placement(report: Report) -> Iterator[tuple[str, str, str]]:
    groups: dict[tuple[str, str], Counter[str]] = {}
    for operator in sorted(
        report.operators, key=lambda operator: ("npu", "cpu", "none").index(operator.device)
    ):
        reason = (operator.reason or "") if report.npu else ""
        if (device_words(operator), reason) not in groups and len(groups) > _MOST_REASONS and reason:
            reason = "other reasons: see `sdk inspect`"
        groups.setdefault((device_words(operator), reason), Counter())[operator.op] += 1
    for (device, reason), counts in groups.items():
        yield device, ", ".join(f"{count} {op}" for op, count in counts.items()), reason


def _slower_kernels(report: Report) -> Iterator[tuple[str, str, str]]:
    """List the layers that missed a faster kernel, those with the most work first."""
    groups: dict[tuple[str, str], Counter[str]] = {}
    for operator in sorted(report.operators, key=lambda operator: -operator.macs - operator.output_bytes):
        if operator.kernel and operator.why_not_faster:
            groups.setdefault((operator.kernel, operator.why_not_faster), Counter())[operator.op] += 1
    for (kernel, reason), counts in list(groups.items())[:_MOST_REASONS]:
        yield kernel, ", ".join(f"{count} {op}" for op, count in counts.items()), reason
