"""Where a model's time goes, and where its run went wrong, as people read it."""

import math

from sdk.cli.console import console, printable, show_table
from sdk.report.layer_costs import costliest_layers, share
from sdk.report.schema import Difference, Report
from sdk.report.wording import device_words

_MOST_LAYERS = 5


def show_costliest(report: Report) -> None:
    costs = costliest_layers(report)
    if len(costs.layers) < 2:
        return
    rows = (
        (
            costs.format(cost),
            share(cost, costs.total),
            device_words(o),
            f"{o.index} {o.op}",
            report.short_names[o.index],
        )
        for o, cost in costs.layers[:_MOST_LAYERS]
    )
    console().print()
    show_table((costs.unit, "Share", "Device", "Operator", "Layer"), rows)


def show_difference(difference: Difference) -> None:
    out, where = console(), f"NPU {difference.region}" if difference.region else "the CPU"
    out.print(
        f"\nFirst wrong: {printable(difference.layer)}, in step {difference.step} on {where}",
        style="red",
        soft_wrap=True,
    )
    out.print(
        f"On sample {difference.sample} its result of shape {difference.shape} differs in "
        f"{difference.differing:,} of {math.prod(difference.shape):,} elements. The worst:"
    )
    show_table(
        ("Element", "Device", "Reference"), ((e.index, e.actual, e.expected) for e in difference.elements)
    )
    if difference.note:
        out.print(difference.note)
