"""Quantising an imported model, for `sdk quantize` and for `--calibrate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from sdk import ops
from sdk.commands.options import EvaluateOptions, InspectOptions, QuantizeOptions
from sdk.commands.quantize import checks, scale
from sdk.compiler.fit import compile_to_fit
from sdk.compiler.refusals import TooLarge
from sdk.data import DataSet
from sdk.errors import UserError
from sdk.hardware.board import Board
from sdk.hardware.core_timing import UNKNOWN_CORE
from sdk.ir import Graph, Node, TypeRuleError
from sdk.ir.model import Model
from sdk.passes.quantize.distance import ErrorMeter
from sdk.passes.quantize.integer.folding import with_graph
from sdk.passes.quantize.integer.storage import real_range
from sdk.passes.quantize.layers import layers_of
from sdk.passes.quantize.long_layers import MOST_INTEGER_STEPS, is_too_long
from sdk.passes.quantize.mixing import quickest_mix
from sdk.passes.quantize.samples import SampleSplit
from sdk.passes.quantize.search import IntegerTrial, TrialSearch
from sdk.program.options import Options
from sdk.registry.plugins import Plugins
from sdk.report.stages import report_plan

_LARGE_ERROR = 0.1
_TOO_LONG = (
    f"A recurrent layer or loop of more than {MOST_INTEGER_STEPS} steps stays a loop, in float. To have it "
    "in integers, export it for fewer steps with its states as inputs and outputs, and give --state."
)


@dataclass(frozen=True)
class QuantizedModel:
    """`model` has the integer graph, and still names the file's own operators."""

    model: Model
    trial: IntegerTrial
    split: SampleSplit
    notes: Sequence[str]


def quantize_model(
    model: Model,
    data: DataSet,
    board: Board,
    options: QuantizeOptions | InspectOptions | EvaluateOptions,
    plugins: Plugins,
) -> QuantizedModel:
    graph, carry_state = model.graph, getattr(options, "carry_state", None)
    notes = [*data.notes, *checks.check_variety(data, graph)]
    checks.check_outliers(data, graph)
    split = SampleSplit.of(partial(checks.finite_inputs, data, graph), len(data), graph)
    # BLAS sums in another order with more threads, and the file must not depend on that.
    with threadpool_limits(1), np.errstate(all="ignore"):
        try:
            with options.progress.stage("Run in floats"):
                meter = ErrorMeter(graph, split, data.carries_state(graph, carry_state))
            scale.check_outputs(meter)
            search = TrialSearch(split, meter, options.progress, options.float_io)
            calibration, channels = search.calibrate(graph, data.pixel_range)
        except TypeRuleError as error:
            raise UserError(f"The model cannot run on the data ({error}). Correct the samples.") from None
        notes += scale.check_scale(calibration)
        trial, plain = search.best_int8(calibration, channels)
        if options.max_error is not None:
            trial = quickest_mix(
                search, trial, plain, options.max_error, partial(_times, model, board, plugins)
            )
    if options.max_error is None and trial.worst_error > _LARGE_ERROR:
        notes.append(_about_a_large_error(trial))
    notes += _about_floats(model, trial)
    if any(map(is_too_long, graph.nodes)):
        notes.append(_TOO_LONG)
    errors = [None if distance.is_state else distance.error for distance in trial.distances]
    integer = replace(with_graph(model, trial.graph), notes=(), reshaped=None, quantization_errors=errors)
    return QuantizedModel(integer, trial, split, notes)


def arithmetic_of(node: Node) -> str | None:
    """Return the type in which a node computes, or None if it only moves or converts numbers."""
    if isinstance(node.op, ops.Movement | ops.Split | ops.Quantize | ops.Dequantize):
        return None
    types = [
        v.type
        for v in (*node.inputs, *node.outputs)
        if (v.type.quant or v.type.is_float) and not v.is_constant
    ]
    return max(types, key=lambda each: each.itemsize).dtype if types else None


def _about_floats(model: Model, trial: IntegerTrial) -> list[str]:
    layers = layers_of(trial.calibration.graph)
    if floats := trial.mix.floats.intersection(layers):
        return [
            f"Integers alone cannot meet --max-error, so {len(floats):,} of the {len(layers):,} layers with "
            "weights stay float. No NPU runs those."
        ]
    nodes = (node for node in trial.graph.nodes if node.origin and arithmetic_of(node) == "float32")
    kinds = sorted({model.operators[model.main_operator(node)].op for node in nodes})
    return [f"These stay in float, which no NPU runs: {', '.join(kinds)}."] if kinds else []


def _about_a_large_error(trial: IntegerTrial) -> str:
    pairs = zip(trial.graph.outputs, trial.distances, strict=True)
    large = [(v.type, each) for v, each in pairs if each.error > _LARGE_ERROR and not each.is_state]
    if all(t.quant and real_range(t)[1] <= 1 and each.largest <= 2 * t.scale for t, each in large):
        return (
            "The error is large only because an output hardly moves on this data, as a probability does that "
            "is never high. Add samples that move it, or ask for finer steps with --max-error."
        )
    return "The error is large. --max-error lowers it, with int16 where that helps most."


def _times(model: Model, board: Board, plugins: Plugins, graph: Graph) -> Mapping[int, float] | None:
    """Estimate each of the model's operators on the board, if that has timing rules and room for it."""
    if board.core is UNKNOWN_CORE:
        return None
    try:
        compiled = compile_to_fit(with_graph(model, graph), board, Options(), plugins.open_targets, [])
    except TooLarge as error:
        compiled = error.compiled
    except UserError:
        return None
    return {each.index: each.cycles_estimated or 0 for each in report_plan(compiled, False).operators}
