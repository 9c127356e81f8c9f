"""Limits on the figures of a report."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_type_hints

from pydantic import ByteSize, TypeAdapter

from sdk.errors import UserError, unknown_name
from sdk.report.schema import Report
from sdk.report.times import why_no_time

_NOT_COSTS = (
    *("schema", "samples", "samples_followed", "tolerance", "timed_runs"),
    *("board_ram_bytes", "board_flash_bytes", "cpu_clock_hz", "npu_clock_hz"),
)
_ESTIMATES = {"latency_us_estimated", "cpu_cycles_estimated", "wait_cycles_estimated"}
FIGURES = [
    name
    for name, kind in get_type_hints(Report).items()
    if kind in (int, int | None, float, float | None) and name not in _NOT_COSTS
]


def figures_of(report: Report) -> dict[str, float]:
    """Return the figures that were measured."""
    return {name: value for name in FIGURES if (value := getattr(report, name)) is not None}


def parse_budget(budget: str | Sequence[str] | Mapping[str, float | str]) -> dict[str, float]:
    if not isinstance(budget, Mapping):
        budget = dict(text.partition("=")[::2] for text in ([budget] if isinstance(budget, str) else budget))
    return {name: _limit(name, value) for name, value in budget.items()}


def _limit(name: str, value: float | str) -> float:
    if name not in FIGURES:
        raise unknown_name("figure", name, dict.fromkeys(FIGURES))
    is_size = name.endswith("_bytes")
    try:
        text = str(value)
        limit = float(text) if not (is_size and text[-1:].isalpha()) else parse_size(text)
    except ValueError:
        limit = math.nan
    if not 0 <= limit < math.inf:
        raise UserError(
            f"The budget {value!r} for {name} is no {'size' if is_size else 'number'}. "
            f"Write it like {'64KiB or 65536' if is_size else '2000000'}."
        )
    return int(limit) if limit == int(limit) else limit


def parse_size(text: str) -> int:
    """Read a size such as 48KiB, or raise ValueError."""
    if not re.fullmatch(r"\s*\d*\.?\d+\s*[A-Za-z]*\s*", text):  # pydantic would read "1,024KiB" as 1
        raise ValueError(text)
    return int(TypeAdapter(ByteSize).validate_python(text))


def with_budget(report: Report, limits: Mapping[str, float]) -> Report:
    figures = figures_of(report)
    over = [
        f"{name} is {figures[name]:,}, over its budget of {limit:,}"
        for name, limit in limits.items()
        if figures.get(name, 0) > limit
    ]
    advice = []
    limit = limits.get("ram_bytes", math.inf)
    if (report.ram_bytes or 0) > limit:
        advice.append(f"Deploy with --ram-limit {limit:.0f}, which seeks the fastest plan within the budget.")
    return replace(report, over_budget=over, suggestions=[*advice, *report.suggestions])


def require_measured(report: Report, limits: Mapping[str, float]) -> None:
    """A budget on a null figure is an error, unless it would hide a failure."""
    missing = [name for name in limits if getattr(report, name) is None]
    if not missing or report.failed:
        return
    if reason := why_no_time(report) if set(missing) <= _ESTIMATES else None:
        raise UserError(f"There is a budget on {' and '.join(missing)}, but {reason}.")
    where = f"runner '{report.runner}'" if report.runner else "a build that is not run"
    raise UserError(
        f"There is a budget on {' and '.join(missing)}, which {where} does not measure on "
        f"{report.board}. Remove that budget, or use another board or runner."
    )
