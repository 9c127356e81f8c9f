"""The stages of the flow as commands call them: each takes options and plugins, and returns a value."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sdk.commands.option_groups import (
    CompileOptions,
    InputValues,
    LabelOptions,
    ModelSource,
    OutOptions,
    PlanOptions,
    ReadingOptions,
    RigOptions,
    SampleOptions,
    ShapeOptions,
    Shapes,
    StateOptions,
)
from sdk.commands.options import DeployOptions, InspectOptions
from sdk.commands.recipe import offering_ranges
from sdk.compiler import fit
from sdk.compiler.compiled import Compiled
from sdk.compiler.refusals import check_early
from sdk.compiler.remedies import quantize_advice
from sdk.data import DataSet, Input, Reading, are_files, open_data, sound_files
from sdk.data.windows import entry_graph, in_hops, signal_in_hops
from sdk.errors import UserError
from sdk.frontends.frontend import ImportSettings, InputShapes
from sdk.frontends.load import load
from sdk.hardware.board import Board
from sdk.ir import Graph, Samples
from sdk.ir.model import Model
from sdk.ops.camera import camera_node
from sdk.passes.mixed_precision import GuessedSamples
from sdk.program.options import Options
from sdk.registry.plugins import Plugins
from sdk.report.budget import parse_size
from sdk.verify.samples import choose_samples
from sdk.verify.samples.windows import choose_stream

if TYPE_CHECKING:
    from sdk.hardware.stand_in import StandIn
    from sdk.running.rig import Rig


@dataclass(frozen=True)
class SampleSet:
    """A model is run on these samples. The notes say how files were read, or what seeded samples miss.

    `outputs` are the imported graph's on these samples, if choosing them has computed those already.
    """

    samples: Samples
    notes: Sequence[str] = ()
    outputs: Samples | None = None


def choose_board(options: PlanOptions, plugins: Plugins) -> Board:
    """Find the board, and give it the NPU that the options ask for."""
    board = plugins.find_board(options.board)
    if options.no_npu:
        return board.without_npu()
    return board.with_npu(options.npu.lower()) if options.npu else board


def npu_is_off(options: PlanOptions, plugins: Plugins) -> bool:
    return options.no_npu and plugins.find_board(options.board).npu is not None


def import_settings(options: ShapeOptions) -> ImportSettings:
    state = options.state if isinstance(options, StateOptions) else ()
    pairs = state if isinstance(state, Mapping) else dict(map(_state_pair, _texts(state)))
    shapes, values = _input_shapes(options.input_shape), _input_values(options.input_value)
    return ImportSettings(shapes, values, pairs, options.channels_last, options.channels_last_outputs)


def import_model(source: ModelSource, plugins: Plugins, settings: ImportSettings | None = None) -> Model:
    model = load(source, settings or ImportSettings(), plugins.frontends())
    if not model.simulates_integers:
        return model
    # The import is late because only quantised ONNX files need it.
    from sdk.passes.quantize.integer.folding import with_integer_operators

    return with_integer_operators(model)


def _open_data(given: Input, model: Model, reading: Reading, labelled: bool = False) -> DataSet:
    """Data for a sliding window may hold its hops, whole windows, one signal, or recordings."""
    if (model.window or model.frame) and not camera_node(model.graph) and (files := sound_files(given)):
        from sdk.data.recordings import read_recordings  # It loads a native library.

        return read_recordings(files, model, reading, labelled)
    read, window = partial(open_data, given, reading=reading, labelled=labelled), model.window
    if not window or model.feature_window:
        return read(model.graph)
    ways: dict[str, Callable[[], DataSet]] = {
        "hops": lambda: read(model.graph),
        "whole windows": lambda: in_hops(read(window.whole.graph), window),
    }
    if not are_files(given):
        ways["one signal"] = lambda: signal_in_hops(read(entry_graph(window)), window)
    refusals: dict[str, tuple[str, UserError]] = {}
    for name, way in ways.items():
        try:
            return way()
        except UserError as error:
            refusals.setdefault(str(error), (name, error))
    (_, first), *others = refusals.values()
    raise (
        UserError("\n".join(f"As {name}: {error}" for name, error in refusals.values())) if others else first
    )


def read_samples(model: Model, options: SampleOptions) -> SampleSet:
    """Read the user's samples, or else search for seeded ones, and refuse a deploy if none work."""
    if options.input is None:
        found = choose_stream(model) if model.window else choose_samples(model)
        flaws = [f"{found.flaw} Give real samples with --input."] if found.flaw else []
        if flaws and isinstance(options, DeployOptions):  # No other command gives a verdict on them.
            raise UserError(flaws[0])
        guessed = [GuessedSamples.NOTE] * (
            isinstance(options, CompileOptions) and options.precision == "fp16"
        )
        return SampleSet(GuessedSamples(found.samples), [*flaws, *found.notes, *guessed], found.outputs)
    data = read_data(model, options.input, options)
    return SampleSet([example.inputs for example in data], data.notes)


def samples_for_compiling(model: Model, board: Board, options: InspectOptions) -> SampleSet | None:
    """Read the samples now if they are the user's, who should hear of a fault at once, or if fp16 needs them.

    The search for default samples can otherwise wait until the model is known to fit.
    """
    if options.precision == "fp32" and options.input is None:
        return None
    check_early(model, board, compiler_options(options))
    return read_samples(model, options)


def read_data(model: Model, data: Input, options: ReadingOptions) -> DataSet:
    with offering_ranges(options):
        return _open_data(data, model, _reading(data, options))


def read_examples(model: Model, data: Input, options: LabelOptions) -> DataSet:
    reading = replace(_reading(data, options), class_names=options.class_names)
    with offering_ranges(options):
        return _open_data(data, model, reading, labelled=True)


def _reading(data: Input, options: ReadingOptions) -> Reading:
    """The options for images may be meant for only one of two sets of data, or for --camera."""
    sets = (getattr(options, name, None) for name in ("input", "data", "calibrate"))
    has_images = any(map(are_files, sets)) or getattr(options, "camera", None)
    is_for_the_other = not are_files(data) and has_images
    return Reading(label_column=options.label_column) if is_for_the_other else options.reading


def compiler_options(options: CompileOptions) -> Options:
    return Options(options.optimize, options.precision, options.tolerance)


def ram_limit(options: PlanOptions) -> int | None:
    try:
        return None if options.ram_limit is None else parse_size(str(options.ram_limit))
    except ValueError:
        raise UserError(
            f"--ram-limit {options.ram_limit!r} is no size. Write it like 48KiB or 50000."
        ) from None


def compile_model(
    model: Model,
    board: Board,
    options: CompileOptions,
    plugins: Plugins,
    samples: Samples,
    ram_beside_pools: Callable[[Compiled], int] | None = None,
) -> Compiled:
    choices, limit = compiler_options(options), ram_limit(options)
    with advising_to_quantize(model):
        return fit.compile_to_fit(
            model, board, choices, plugins.open_targets, samples, limit, ram_beside_pools
        )


@contextmanager
def advising_to_quantize(model: Model) -> Iterator[None]:
    """Add how to quantise a float model to its refusal on a board with an NPU."""
    try:
        yield
    except UserError as error:
        if model.quantize_commands:
            error.add_note(quantize_advice(model.quantize_commands))
        raise


def open_rig(
    board: Board, options: RigOptions, plugins: Plugins, find: "Callable[[], StandIn] | None" = None
) -> "Rig":
    """Choose where the board's images run. If that is on a stand-in, `find` gives it, or else the nearest."""
    # `sdk inspect` runs nothing, and should start quickly.
    from sdk.commands.stand_ins import choose_stand_in, nearest_stand_in
    from sdk.running.rig import Rig

    runners = plugins.runners()
    find = find or partial(nearest_stand_in, board, plugins, options.runner)
    stand_in = choose_stand_in(board, options, runners, find)
    return Rig(board, runners, plugins.virtual_device, options.runner, options.port, options.bench, stand_in)


def model_title(source: ModelSource, prefix: str) -> str:
    return prefix if isinstance(source, Graph) else Path(source).stem


def output_folder(options: OutOptions, *words: str) -> Path:
    """Return the folder that the user named, or else one in out/ that is named with `words`."""
    return Path("out", "-".join(words)) if options.out is None else Path(options.out)


def _texts(one_or_many: str | Sequence[object]) -> list[str]:
    return [one_or_many] if isinstance(one_or_many, str) else list(map(str, one_or_many))


def _state_pair(text: str) -> tuple[str, str]:
    output, equals, input_ = text.partition("=")
    if not equals:
        raise UserError(f"--state {text!r} is not OUT=IN. Write it like --state output_1=input_1.")
    return output, input_


def _input_values(given: InputValues) -> Mapping[str, Any]:
    if isinstance(given, Mapping):
        return given
    values = {}
    for text in _texts(given):
        name, _, numbers = text.rpartition("=")
        try:
            listed = json.loads(f"[{numbers.lower().replace('inf', 'Infinity')}]")
        except (ValueError, RecursionError):
            listed = []
        if not (name and listed):
            raise UserError(
                f"--input-value {text!r} is not NAME=NUMBERS. Write it like sr=16000 or size=2,3."
            )
        values[name] = listed if len(listed) > 1 else listed[0]
    return values


def _input_shapes(given: Shapes) -> InputShapes:
    if isinstance(given, Mapping):
        texts = [f"{name}={list(map(int, shape))}" for name, shape in given.items()]
    else:
        texts = _texts(given) if all(isinstance(item, str) for item in given) else [",".join(_texts(given))]
    shapes: dict[str | None, tuple[int, ...]] = {}
    for text in texts:
        name, equals, sizes = text.rpartition("=")
        parts = re.split(r"\s*[,xX]\s*", sizes.strip("()[], "))
        if not all(part.isdecimal() and int(part) for part in parts):
            raise UserError(
                f"--input-shape {text!r} is not a list of sizes above 0. Write it like 1,96,96,3."
            )
        shapes[name if equals else None] = tuple(map(int, parts))
    return shapes
