"""`sdk inspect`."""

from typing import Any

import click

from sdk.cli.options import JSON, DeclaredCommand
from sdk.errors import UserError


@click.command(cls=DeclaredCommand, declared="InspectOptions")
@JSON
@click.option(
    "--ir",
    is_flag=False,
    flag_value="fuse",
    metavar="[PASS]",
    help="Print the graph after a pass.  [default: the last]",
)
def inspect(as_json: bool, ir: str | None, npu: str | None, **given: Any) -> None:
    """Show whether MODEL fits, and what to change. Lists where each operator runs. Needs no toolchain."""
    from sdk.cli.summary import show_regions, show_report
    from sdk.commands.inspect import graph_after_pass, nearest_plan
    from sdk.commands.options import InspectOptions
    from sdk.registry.plugins import load_plugins

    if ir and as_json:
        raise UserError("--ir and --json contradict each other. Give one.")
    options = InspectOptions(**given, npu=npu or None)
    with load_plugins(options.plugin) as plugins:
        if ir:
            click.echo(graph_after_pass(ir, options, plugins))
            return
        compiled, report = nearest_plan(options, plugins)
    if npu is not None and not as_json:
        show_regions(compiled)
    show_report(report, as_json, every_operator=True)
    if report.shortfall:
        raise UserError(report.shortfall)
