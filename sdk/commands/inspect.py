"""`sdk inspect`: compile without building."""

from sdk.commands import stages
from sdk.commands.declaring import command
from sdk.commands.options import InspectOptions
from sdk.commands.preparing import prepare_model
from sdk.compiler.compiled import Compiled
from sdk.compiler.pipeline import graph_after
from sdk.compiler.refusals import TooLarge
from sdk.hardware.board import Board
from sdk.ir import Graph, Samples
from sdk.ir.model import Model
from sdk.registry.plugins import Plugins
from sdk.report.schema import Report
from sdk.report.stages import report_plan


@command(InspectOptions)
def inspect(options: InspectOptions, plugins: Plugins) -> Report:
    """Report whether a model fits, and where each operator would run, as `sdk inspect` does."""
    return nearest_plan(options, plugins)[1]


def nearest_plan(options: InspectOptions, plugins: Plugins) -> tuple[Compiled, Report]:
    """Compile the model. One that does not fit gets the nearest plan, and a report that says so."""
    model, board, samples = _read(options, plugins)
    try:
        compiled, refusal = stages.compile_model(model, board, options, plugins, samples), None
    except TooLarge as error:
        compiled, refusal = error.compiled, error
    return compiled, report_plan(compiled, stages.npu_is_off(options, plugins), refusal)


def graph_after_pass(name: str, options: InspectOptions, plugins: Plugins) -> Graph:
    model, board, samples = _read(options, plugins)
    return graph_after(
        name, model.graph, board, stages.compiler_options(options), plugins.open_targets, samples
    )


def _read(options: InspectOptions, plugins: Plugins) -> tuple[Model, Board, Samples]:
    board = stages.choose_board(options, plugins)
    model = prepare_model(options, board, plugins)
    data = stages.samples_for_compiling(model, board, options)
    return model, board, data.samples if data else []
