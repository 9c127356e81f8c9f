"""The model's layers in order of their cost, in the best unit that a report has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sdk.report.schema import OperatorReport, Report
from sdk.report.times import by_operator, milliseconds


@dataclass(frozen=True)
class LayerCosts:
    what: str
    unit: str
    layers: Sequence[tuple[OperatorReport, float]]  # The costliest comes first, and none is free.
    format: Callable[[float], str] = "{:,.0f}".format

    @property
    def total(self) -> float:
        return sum(cost for _, cost in self.layers)


def costliest_layers(report: Report) -> LayerCosts:
    """Rank by time if that is estimated, or else by cycles, instructions or multiplies."""

    def ranked(cost: Callable[[OperatorReport], float | None]) -> list[tuple[OperatorReport, float]]:
        return sorted(((o, c) for o in report.operators if (c := cost(o))), key=lambda pair: -pair[1])

    if report.latency_us_estimated is not None:
        return LayerCosts("time", "ms (estimated)", ranked(lambda o: o.latency_us_estimated), milliseconds)
    if all(operator.cycles_estimated is not None for operator in report.operators):
        return LayerCosts("cycles", "Cycles (estimated)", ranked(lambda o: o.cycles_estimated))
    if report.cpu_instructions and all(step.device == "cpu" for step in report.steps):
        counts = by_operator(report.steps, lambda step: step.cpu_instructions)
        return LayerCosts("instructions", "Instructions", ranked(lambda o: counts[o.index]))
    return LayerCosts("multiply-accumulates", "MACs", ranked(lambda o: o.macs))


def peak_layer(report: Report) -> OperatorReport | None:
    """Return the operator that does most of the work while the arena is fullest."""
    running = (report.operators[index] for index in (report.ram_peak.operators if report.ram_peak else ()))
    return max(running, key=lambda each: (each.macs, each.output_bytes, each.index), default=None)
