"""The page's table, with a row for each of the file's operators."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sdk.ir import Graph, Value
from sdk.report.layer_costs import LayerCosts, Ranking, costliest_layers, fullest_layers, heaviest_layers
from sdk.report.schema import OperatorReport, Report
from sdk.report.wording import device_words

_LEADERS = 3


@dataclass(frozen=True)
class LayerRow:
    """`reads` has the operators whose results it takes, unless that is just the one before it."""

    operator: OperatorReport
    name: str
    device: str
    reasons: Sequence[str]
    reads: Sequence[int]
    cost: float


@dataclass(frozen=True)
class LayerTable:
    rows: Sequence[LayerRow]
    costs: LayerCosts
    leaders: Mapping[str, Ranking]  # These few take most of "cost", "ram" and "flash".

    @property
    def cost_by_op(self) -> list[tuple[str, float]]:
        """Return the cost of each kind of operator, the highest first."""
        found = defaultdict[str, float](float)
        for operator, cost in self.costs.layers:
            found[operator.op] += cost
        return sorted(found.items(), key=lambda pair: -pair[1])


def layer_table(graph: Graph, report: Report) -> LayerTable:
    costs, sources = costliest_layers(report), operators_read(graph)
    by_index = {operator.index: cost for operator, cost in costs.layers}
    rows = [
        LayerRow(
            each,
            report.short_names[each.index] or each.name,
            device_words(each),
            _reasons(each, report),
            [] if sources[each.index] == {each.index - 1} else sorted(sources[each.index]),
            by_index.get(each.index, 0),
        )
        for each in report.operators
    ]
    rankings = {"cost": costs.layers, "ram": fullest_layers(report), "flash": heaviest_layers(report)}
    return LayerTable(rows, costs, {name: each[:_LEADERS] for name, each in rankings.items()})


def _reasons(operator: OperatorReport, report: Report) -> list[str]:
    could_be_on_npu = report.npu or "--no-npu" in (operator.reason or "")
    reasons = {
        "Not on the NPU": could_be_on_npu and operator.reason,
        "Why not a faster kernel": operator.why_not_faster,
    }
    return [f"{question}: {answer}" for question, answer in reasons.items() if answer]


def operators_read(graph: Graph) -> defaultdict[int, set[int]]:
    """Map each operator to those whose results it reads. Shape arithmetic that was folded is in neither."""
    makers: dict[Value, set[int]] = {}
    found = defaultdict[int, set[int]](set)
    for node in graph.nodes:
        sources = {index for value in node.inputs for index in makers.get(value, ())}
        if node.origin:
            own = max(node.origin)
            found[own] |= sources - {own}
            sources = {own}
        makers.update(dict.fromkeys(node.outputs, sources))
    return found
