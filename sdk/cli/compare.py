"""`sdk compare`."""

from typing import TYPE_CHECKING, Any

import click

import sdk
from sdk.cli.options import JSON, DeclaredCommand

if TYPE_CHECKING:
    from sdk.commands.compare.command import ComparisonReport

_MOST_LAYERS = 15


@click.command(cls=DeclaredCommand, declared="CompareOptions")
@JSON
@click.option("--all", "every_layer", is_flag=True, help=f"List every layer, not the worst {_MOST_LAYERS}.")
def compare(as_json: bool, every_layer: bool, **options: Any) -> None:
    """Show what quantising has cost each layer, worst first. Needs no toolchain."""
    from sdk.cli.progress import TerminalProgress

    result = sdk.compare(progress=TerminalProgress(), **options)
    if as_json:
        click.echo(result.to_json(), nl=False)
    else:
        _show(result, None if every_layer else _MOST_LAYERS)


def _show(result: "ComparisonReport", most: int | None) -> None:
    from sdk.cli.console import console, printable, show_table
    from sdk.ir.layer_names import short_name

    out, shown = console(), result.layers[:most]
    rows = (
        (
            "" if layer.operator is None else layer.operator,
            layer.op,
            short_name(layer.name),
            f"{layer.error:.2%}",
            f"{layer.total_error:.2%}",
            f"{layer.saturation:.2%}",
        )
        for layer in shown
    )
    out.print()
    show_table(("#", "Operator", "Layer", "Own error", "Total error", "Saturated"), rows)
    if len(shown) < len(result.layers):
        out.print(f"{len(result.layers) - len(shown):,} more: see --all")
    out.print()
    for output in result.outputs:
        top = output.same_top_class
        out.print(
            f"{output.name}: error {output.total_error:.2%}, at most {output.largest_error:.3g}"
            + ("" if top is None else f"; the same top class on {top:.1%} of {result.samples:,} samples")
        )
    if result.unmatched:
        out.print(f"Note: operators {result.unmatched} have no counterpart in the float model.")
    for note in result.notes:
        out.print(f"Note: {printable(note)}")
