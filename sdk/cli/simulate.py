"""`sdk simulate`."""

import sys
from typing import Any

import click

import sdk
from sdk.cli.options import JSON, DeclaredCommand
from sdk.errors import ToolError


@click.command(cls=DeclaredCommand, declared="SimulateOptions")
@JSON
def simulate(as_json: bool, **options: Any) -> None:
    """Run your own firmware on QEMU. IMAGE is an ELF file, and its UART is this terminal."""
    from sdk.cli.console import printable

    stdin = sys.stdin.buffer if sys.stdin else None
    result = sdk.simulate(stdin=stdin, stdout=None if as_json else sys.stdout.buffer, **options)
    if as_json:
        click.echo(result.to_json(), nl=False)
    else:
        if result.output and not result.output.endswith("\n"):
            click.echo(err=True)
        message = result.message if result.passed else f"Error: {result.message}"
        for line in [*message.splitlines(), *(f"Note: {note}" for note in result.notes)]:
            click.echo(printable(line), err=True)
    sys.exit(0 if result.passed else ToolError.status)
