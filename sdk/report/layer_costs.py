"""The model's layers in order of their cost, in the best unit that a report has."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

from sdk.report.schema import OperatorReport, Report
from sdk.report.times import by_operator, milliseconds

# The layer that takes most comes first, and none takes nothing.
Ranking: TypeAlias = Sequence[tuple[OperatorReport, float]]


@dataclass(frozen=True)
class LayerCosts:
    what: str
    unit: str
    layers: Ranking
    format: Callable[[float], str] = "{:,.0f}".format

    @cached_property
    def total(self) -> float:
        return sum(cost for _, cost in self.layers)


def share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if 2000 * part > whole > 0 else "<0.1%"


def costliest_layers(report: Report) -> LayerCosts:
    """Rank by time if that is estimated, or else by cycles, instructions or multiplies."""
    ranked = partial(_ranked, report.operators)
    if report.latency_us_estimated is not None:
        return LayerCosts("time", "ms (estimated)", ranked(lambda o: o.latency_us_estimated), milliseconds)
    if all(operator.cycles_estimated is not None for operator in report.operators):
        return LayerCosts("cycles", "Cycles (estimated)", ranked(lambda o: o.cycles_estimated))
    if report.cpu_instructions and all(step.device == "cpu" for step in report.steps):
        counts = by_operator(report.steps, lambda step: step.cpu_instructions)
        return LayerCosts("instructions", "Instructions", ranked(lambda o: counts[o.index]))
    return LayerCosts("multiply-accumulates", "MACs", ranked(lambda o: o.macs))


def heaviest_layers(report: Report) -> Ranking:
    return _ranked(report.operators, lambda each: each.flash_bytes)


def fullest_layers(report: Report) -> Ranking:
    """Rank the layers by RAM, from the peak's on. One that is fused into another would repeat its figure."""
    peak = peak_layer(report)
    working = (each for each in report.operators if each is not peak and each.cycles_estimated != 0)
    return _ranked([*filter(None, [peak]), *working], lambda each: each.ram_bytes)


def _ranked(operators: Iterable[OperatorReport], cost: Callable[[OperatorReport], float | None]) -> Ranking:
    return sorted(((o, c) for o in operators if (c := cost(o))), key=lambda pair: -pair[1])


def peak_layer(report: Report) -> OperatorReport | None:
    """Return the operator that does most of the work while the arena is fullest."""
    running = (report.operators[index] for index in (report.ram_peak.operators if report.ram_peak else ()))
    return max(running, key=lambda each: (each.macs, each.output_bytes, each.index), default=None)
