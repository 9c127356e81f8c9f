"""The commands about what is installed: `sdk boards`, `plugins`, `new-plugin` and `doctor`."""

import shlex
import sys
import warnings
from pathlib import Path

import click

from sdk.cli.options import DeclaredCommand
from sdk.errors import ToolError


@click.command(cls=DeclaredCommand, declared="CommonOptions")
@click.argument("board", required=False, metavar="[NAME|FILE]")
def boards(board: str | None, plugin: tuple[str, ...]) -> None:
    """List the boards, or print one as a complete board file."""
    from sdk.cli.listings import show_board, show_boards
    from sdk.registry.plugins import load_plugins

    with load_plugins(plugin) as loaded:
        show_boards(loaded) if board is None else show_board(board, loaded)


@click.command(cls=DeclaredCommand, declared="CommonOptions")
def plugins(plugin: tuple[str, ...]) -> None:
    """List the plugins and what each supplies."""
    from sdk.cli.listings import show_plugins
    from sdk.registry.plugins import PluginWarning, load_plugins

    warnings.filterwarnings("ignore", "Plugin ", PluginWarning)  # The listing has them.
    with load_plugins(plugin) as loaded:
        show_plugins(loaded)


@click.command()
def doctor() -> None:
    """Check for compilers and simulators. Says how to install what is missing."""
    from sdk.cli.listings import show_tools
    from sdk.registry.plugins import load_plugins

    with load_plugins() as loaded:
        sys.exit(0 if show_tools(loaded) else ToolError.status)


@click.command("new-plugin")
@click.argument("name")
@click.option("--out", metavar="DIR", help="A new or empty folder.  [default: sdk-NAME]")
def new_plugin(name: str, out: str | None) -> None:
    """Write a working plugin for an accelerator NAME, to start from."""
    from sdk.commands.new_plugin import write_plugin
    from sdk.registry.plugins import Plugins

    folder = Path(f"sdk-{name}" if out is None else out)
    write_plugin(name, folder, Plugins.load())
    path = shlex.quote(str(folder.absolute()))
    click.echo(f"Wrote {folder}. Next:\n\n    pip install -e {path}")
    click.echo(f"    sdk deploy MODEL --board {name}\n    pytest {path}")
