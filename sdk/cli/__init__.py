"""The `sdk` command. Each subcommand imports what it needs, so that `--help` answers at once."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from functools import cache

import click

from sdk.cli.compare import compare
from sdk.cli.deploy import deploy
from sdk.cli.evaluate import evaluate
from sdk.cli.export import export
from sdk.cli.inspect import inspect
from sdk.cli.installed import boards, doctor, new_plugin, plugins
from sdk.cli.quantize import quantize
from sdk.cli.run import run
from sdk.cli.simulate import simulate
from sdk.cli.survey import survey
from sdk.cli.train import train
from sdk.errors import SdkError, ToolError, full_message
from sdk.host.collector import collecting_seldom
from sdk.host.faults import machine_fault


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="npu-sdk")
def cli() -> None:
    """Turn a TensorFlow Lite or ONNX model into verified C firmware for Cortex-M and Ethos-U."""


for each in (
    deploy,
    inspect,
    survey,
    quantize,
    compare,
    evaluate,
    train,
    run,
    export,
    simulate,
    boards,
    plugins,
    new_plugin,
    doctor,
):
    cli.add_command(each)


@cache  # Each is shown once.
def _warn(text: str) -> None:
    click.echo(f"Warning: {text}", err=True)


@collecting_seldom()
def main() -> None:
    # BLAS threads spin between our small matrices, which halves the speed on a busy machine.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Leave through the `with` blocks, which stop child processes and remove temporary folders.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    atexit.register(gc.freeze)  # Python would spend a tenth of a short command on collecting at its end.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A Windows code page may lack a tensor's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: _warn(str(message))
    try:
        cli.main(standalone_mode=False)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        if os.environ.get("SDK_TRACEBACK"):
            raise
        error = machine_fault(error) or error
        if not isinstance(error, SdkError):
            error = ToolError(
                f"{error!r}. This is a fault in the SDK or a plugin: set SDK_TRACEBACK=1 to see where."
            )
        click.echo(f"Error: {full_message(error)}", err=True)
        sys.exit(error.status)
