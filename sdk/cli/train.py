"""`sdk train`."""

import sys
from typing import Any

import click

import sdk
from sdk.cli.options import JSON, DeclaredCommand


@click.command(cls=DeclaredCommand, declared="TrainOptions")
@JSON
def train(as_json: bool, **options: Any) -> None:
    """Fine-tune the classifier MODEL on the device. DATA has labelled samples, as for `eval`."""
    from sdk.cli.console import console, printable, show_table
    from sdk.cli.progress import TerminalProgress
    from sdk.cli.summary import show_stand_in
    from sdk.commands.train.loop import VERIFIED_STEPS
    from sdk.project.folder import TRAINED

    result = sdk.train(progress=TerminalProgress(), **options)
    if as_json:
        click.echo(result.to_json(), nl=False)
    else:
        figures = {
            "Trained weights": result.trained_weights,
            "Instructions per step": result.step_instructions,
            "Instructions per prediction": result.predict_instructions,
            "NPU cycles (estimated)": result.npu_cycles_estimated,
            "RAM bytes": result.ram_bytes,
            "Steps skipped as not finite": result.skipped_steps,
        }
        accuracy = f"{result.accuracy_before:.1%} -> {result.accuracy:.1%} on {result.held_out:,} examples"
        rows = [(title, f"{figure:,}") for title, figure in figures.items() if figure]
        show_table(("", ""), [("Held-out accuracy", accuracy), *rows])
        out = console()
        for note in result.notes:
            out.print(f"Note: {printable(note)}")
        if result.verified:
            out.print(f"\nPASS: the first {VERIFIED_STEPS} steps match the reference", style="green")
        else:
            out.print("\nFAIL: steps differ from the reference", *result.mismatches, sep="\n  ", style="red")
        show_stand_in(result.board, result.stand_in)
        out.print(f"Model: {printable(str(result.folder / TRAINED))}", soft_wrap=True)
    sys.exit(int(not result.verified))
