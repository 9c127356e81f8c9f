"""`sdk survey`."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import sdk
from sdk.cli.options import DeclaredCommand

if TYPE_CHECKING:
    from sdk.report.schema import Report

_HEADINGS = ("Board", "Fits", "ms (est.)", "RAM", "Flash", "On the NPU")


@click.command(cls=DeclaredCommand, declared="SurveyOptions")
@click.option("--json", "as_json", is_flag=True, help="Print a list of reports as JSON, and nothing else.")
def survey(as_json: bool, **options: Any) -> None:
    """Compare the time, RAM and flash of MODEL on each board. Needs no toolchain."""
    from sdk.cli.progress import TerminalProgress

    reports = sdk.survey(progress=TerminalProgress(), **options)
    if as_json:
        click.echo(json.dumps([report.to_dict() for report in reports], indent=2))
    else:
        _show(reports)
    if failed := [report for report in reports if report.tool_error]:
        names = ", ".join(report.board for report in failed)
        raise sdk.ToolError(f"The survey failed for {names}. {failed[0].tool_error}")


def _show(reports: Sequence["Report"]) -> None:
    from sdk.cli.console import console, printable, show_table
    from sdk.compiler.remedies import quantize_advice
    from sdk.report.wording import quantization_figures

    out = console()
    out.print()
    show_table(_HEADINGS, map(_row, reports), right_aligned=("ms (est.)", "RAM", "Flash"))
    out.print("\nAll figures are estimates for one inference, and none was measured on hardware.")
    out.print("RAM and flash are the model's alone. `sdk inspect MODEL --board NAME` gives the details.")
    for figure, words in quantization_figures(reports[0].quantization_errors):
        out.print(f"{figure}: {words}")
    if commands := next((each.quantize_commands for each in reports if each.quantize_commands), None):
        out.print(f"\n{quantize_advice(list(map(printable, commands)))}", soft_wrap=True)
    reasons = defaultdict[str, list[str]](list)
    for report in reports:
        if reason := _remark(report):
            reasons[reason].append(report.board)
    for reason, boards in reasons.items():
        out.print("", printable(f"{', '.join(boards)}: {reason}"), sep="\n")


def _remark(report: "Report") -> str | None:
    """Return what the board's row cannot say."""
    from sdk.compiler.remedies import spare_flash_advice

    if report.spare_flash:
        return spare_flash_advice(report.spare_flash)
    return report.fit_doubt or (None if report.bytes_short else report.shortfall)


def _row(report: "Report") -> tuple[str, ...]:
    from sdk.report.times import milliseconds

    time = report.latency_us_estimated
    return (
        report.board,
        _verdict(report),
        milliseconds(time) if time is not None and report.fits else "-",
        _size(report.ram_bytes_estimated),
        _size(report.flash_bytes_estimated),
        _share(report),
    )


def _verdict(report: "Report") -> str:
    if report.fits:
        return "perhaps" if report.fit_doubt else "yes"
    if not report.bytes_short:
        return "failed" if report.tool_error else "cannot run it"
    # With no plan, the figure is only a bound.
    by = "by" if report.ram_bytes_estimated else "by at least"
    return "no: " + ", ".join(f"{name} short {by} {_size(n)}" for name, n in report.bytes_short.items())


def _size(count: int | None) -> str:
    if count is None:
        return "-"
    if count < 1 << 10:
        return f"{count} B"
    return f"{count / (1 << 10):.1f} KiB" if count < 1000 << 10 else f"{count / (1 << 20):,.2f} MiB"


def _share(report: "Report") -> str:
    """Give the share of the operators that need any work."""
    devices = [each.device for each in report.operators if each.device != "none"]
    if not (report.npu and devices):
        return "-"
    on_npu = devices.count("npu")
    return f"{100 * on_npu // len(devices)}% ({on_npu} of {len(devices)})"
