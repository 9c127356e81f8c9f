"""A model's time, RAM and flash, each with its parts, for the terminal and the page alike."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sdk.report.schema import Report
from sdk.report.times import milliseconds, time_conditions, why_no_time


@dataclass(frozen=True)
class Total:
    """`amount` and `context` read as one phrase. The `parts` add up to the amount, and some may be 0."""

    name: str
    amount: str
    context: str
    parts: Mapping[str, float]
    format: Callable[[float], str] = "{:,.0f}".format

    def words(self, *parts: str) -> str:
        """Put the total into one line, with those of its `parts` that it has."""
        named = ", ".join(f"{name} {self.format(size)}" for name in parts if (size := self.parts.get(name)))
        return f"{self.amount} {self.context}".rstrip() + f"; {named}" * bool(named)


def time_total(report: Report) -> Total:
    if report.latency_us_estimated is None or not (clock := report.cpu_clock_hz):
        return Total("Time", "not estimated:", str(why_no_time(report)), {})
    seconds = {
        "NPU": (report.npu_cycles_estimated or 0) / (report.npu_clock_hz or clock),
        "CPU": (report.cpu_cycles_estimated or 0) / clock,
        "CPU waiting for memory": (report.wait_cycles_estimated or 0) / clock,
    }
    parts = {name: 1e6 * each for name, each in seconds.items()}
    amount = _in_milliseconds(report.latency_us_estimated)
    return Total("Time", amount, time_conditions(report), parts, _in_milliseconds)


def ram_total(report: Report) -> Total:
    """Only a linked image has a stack and static data that can be measured."""
    parts = {"arena": report.arena_bytes, "state": report.state_bytes}
    if report.ram_bytes is None:
        return _bytes("Arena and state", parts, report.board_ram_bytes)
    parts["stack"] = report.stack_bytes or 0
    parts["static data"] = report.ram_bytes - sum(parts.values())
    return _bytes("RAM", parts, report.board_ram_bytes)


def flash_total(report: Report) -> Total:
    parts = {"constants": report.constant_bytes}
    if report.flash_bytes is None:
        return _bytes("Constants", parts, report.board_flash_bytes)
    parts["code"] = report.code_bytes or 0
    parts["tables and padding"] = report.flash_bytes - sum(parts.values())
    return _bytes("Flash", parts, report.board_flash_bytes)


def _in_milliseconds(microseconds: float) -> str:
    return f"{milliseconds(microseconds)} ms"


def _bytes(name: str, parts: Mapping[str, int], available: int | None) -> Total:
    used = sum(parts.values())
    context = f"of {available:,} ({_percent(used / available)})" if available else ""
    return Total(name, f"{used:,} bytes", context, parts)


def _percent(share: float) -> str:
    """A small share gets the decimals that it takes not to read as 0."""
    return f"{share:.{max(1, -math.floor(math.log10(100 * share))) if share else 0}%}"
