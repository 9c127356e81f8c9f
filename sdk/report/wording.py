"""A report's verdict and figures in words, for the terminal and the page alike."""

from collections.abc import Iterator, Sequence

from sdk.report.layer_costs import peak_layer
from sdk.report.schema import OperatorReport, Report
from sdk.report.totals import flash_total, ram_total, time_total


def agreement(report: Report) -> str:
    samples = "1 sample" if report.samples == 1 else f"{report.samples:,} samples"
    where = f"a {report.runner} stand-in" if report.stand_in else report.runner
    return f"{samples} on {where}, {_closeness(report)}"


def notes(report: Report) -> list[str]:
    inexact = f"not exact, and used because of --tolerance: {', '.join(report.inexact)}"
    return [*report.notes, *[inexact] * bool(report.inexact)]


def verdict(report: Report) -> tuple[str, str]:
    """Return one word for the outcome, and the reason. Only a run that is right and within budget passes."""
    if not report.fits:
        return "DOES NOT FIT", str(report.shortfall)
    if report.verified is False:
        return "FAIL", _failure(report)
    if report.over_budget:
        return "FAIL", "over budget"
    if report.verified:
        return "PASS", agreement(report)
    return "NOT RUN", "the firmware is built, but its outputs are not checked"


def board_words(report: Report) -> str:
    return report.board + (f" with {report.npu}" if report.npu else "")


def device_words(operator: OperatorReport) -> str:
    if operator.is_partly_on_npu:
        return "Partly on the NPU"
    return "no code" if operator.device == "none" else operator.device.upper()


def peak_words(report: Report) -> str:
    assert report.ram_peak
    words = f"{report.ram_peak.bytes:,} bytes live"
    if layer := peak_layer(report):
        words += f" at operator {layer.index}, {layer.op} {report.short_names[layer.index]}".rstrip()
    return words


def _closeness(report: Report) -> str:
    if not report.tolerance:
        return "bit-exact with the reference"
    if report.inexact:
        return f"within {report.tolerance:g} of the reference"
    if report.tolerance == 1:  # The figure is capped there.
        return "within rounding of the reference, which leaves some elements without a useful bound"
    return f"within {report.tolerance:g} of the reference, relative to each output's largest value"


def _failure(report: Report) -> str:
    if all("proves nothing" in words for words in report.mismatches):
        return "the outputs prove nothing"
    if report.first_difference and len(report.mismatches) == 1:
        return "a step differs from the reference, though these samples' outputs do not show it"
    return "the outputs differ from the reference"


def checked(report: Report) -> str:
    if report.checked != "steps":
        return "the outputs only, not the steps"
    some = (
        "" if report.samples_followed == report.samples else f" on {report.samples_followed:,} of the samples"
    )
    return f"the outputs, and every step{some}"


def figures(report: Report) -> Iterator[tuple[str, str]]:
    """Yield the totals, each in one line, and then the details."""
    time, ram, flash = time_total(report), ram_total(report), flash_total(report)
    if report.timed_as:
        yield time.name, time.words()
    yield "Board", board_words(report)
    yield ram.name, ram.words() if report.ram_bytes is None else ram.words("arena", "state", "stack")
    yield flash.name, flash.words("code")
    if report.ram_peak and report.ram_peak.operators:
        yield "Arena's peak", peak_words(report)
    yield from details(report)


def details(report: Report) -> Iterator[tuple[str, str]]:
    if report.hot_constant_bytes:
        placed = f"{report.hot_constant_bytes:,} bytes of the constants are in {report.hot_constants_memory}"
        yield "Hot constants", placed
    if report.cpu_cycles_estimated is not None:
        rules = "" if report.is_timing_calibrated else f" by uncalibrated rules for the {report.timed_as}"
        waits = f", and {report.wait_cycles_estimated:,} more waiting for memory" * bool(
            report.wait_cycles_estimated
        )
        yield "CPU cycles", f"{report.cpu_cycles_estimated:,} (estimated{rules}){waits}"
    if report.cpu_instructions is not None:
        yield "CPU instructions", f"{report.cpu_instructions:,}"
    regions = sum(step.device == "npu" for step in report.steps)
    if regions and report.npu_cycles_estimated is not None:
        yield (
            "NPU cycles",
            f"{report.npu_cycles_estimated:,} (estimated), in {regions} region{'s' * (regions > 1)}",
        )
    yield from _timings(report)
    if report.float32_error is not None:
        yield "Error against float32", f"{report.float32_error:.2g} of the largest output"
    yield from quantization_figures(report.quantization_errors)


def quantization_figures(errors: Sequence[float | None] | None) -> Iterator[tuple[str, str]]:
    if errors is not None:
        shares = ", ".join(f"{error:.2%}" for error in errors if error is not None)
        yield "Quantisation error", f"{shares} against the float model, on samples that did not calibrate it"


def _timings(report: Report) -> Iterator[tuple[str, str]]:
    how = f"measured on {report.runner}" + f", median of {report.timed_runs}" * (report.timed_runs > 1)
    if report.cpu_cycles is not None:
        yield "CPU cycles", f"{report.cpu_cycles:,} ({how})"
    if report.npu_cycles is not None:
        yield "NPU cycles", f"{report.npu_cycles:,} ({how})"
    if report.latency_us is not None:
        spread = f"{report.latency_us_min:,.1f} to {report.latency_us_max:,.1f}"
        yield "Latency", f"{report.latency_us:,.1f} us ({how}; {spread})"
    elif report.latency_cycles is not None:
        yield "Latency", f"{report.latency_cycles:,} cycles ({how})"
    elif report.timed_runs and report.npu_cycles is None:
        yield "Cycles", "not measured: the counters read 0"
