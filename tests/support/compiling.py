"""Short ways to reach the stages of the flow in tests."""

from sdk.commands import stages
from sdk.commands.inspect import nearest_plan
from sdk.commands.option_groups import RigOptions
from sdk.commands.options import InspectOptions
from sdk.compiler.pipeline import passes_until, run_passes
from sdk.registry.plugins import Plugins


def imported(model):
    return stages.import_model(model, Plugins.load())


def samples_for(model, **options):
    return stages.read_samples(imported(model), InspectOptions(model, **options)).samples


def compile_for(model, board="host", **options):
    checked = InspectOptions(model, board, **options)
    return nearest_plan(checked, Plugins.load(checked.plugin))[0]


def after_passes(graph, context, until="legalise"):
    return run_passes(graph, passes_until(until), context).graph


def rig_for(board, runner=None, **options):
    return stages.open_rig(board, RigOptions(runner=runner, **options), Plugins.load())
