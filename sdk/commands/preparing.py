"""The model as commands compile it: imported, then quantised, fed and slid as the options say."""

import re
from dataclasses import replace
from pathlib import Path

from sdk.commands import stages
from sdk.commands.framing import SHAPE_KEY, FrontEndModel
from sdk.commands.options import EvaluateOptions, InspectOptions, QuantizeOptions
from sdk.commands.recipe import as_argument, command_line, offering_ranges, shell_line, spelled
from sdk.compiler.remedies import gains_from_integers
from sdk.data import are_files
from sdk.errors import UserError
from sdk.frontends.channels_last import channel_axes
from sdk.hardware.board import Board
from sdk.ir.model import Model
from sdk.passes.streaming.window import sliding, window_axis
from sdk.registry.plugins import Plugins


def prepare_model(options: InspectOptions | EvaluateOptions, board: Board, plugins: Plugins) -> Model:
    hop = None if options.hop is None else _hop(options.hop)
    settings = stages.import_settings(options)
    shapes = dict(settings.shapes)
    frame = None if options.front_end is None else shapes.pop(SHAPE_KEY, None)
    with options.progress.stage("Import"):
        model = stages.import_model(options.model, plugins, replace(settings, shapes=shapes))
        front_end = None if options.front_end is None else FrontEndModel(model, frame, hop, options, plugins)
    model = _calibrated(model, front_end, options, board, plugins)
    if front_end:
        model = front_end.feeding(model)
    elif hop:
        model = _slid(model, *hop)
    if options.camera is None:
        return model
    from sdk.commands.camera import with_camera  # It loads a native library.

    with offering_ranges(options):
        return with_camera(model, options.camera, options.reading)


def _slid(model: Model, hop: int, axis: int | None) -> Model:
    """In PyTorch's layout the first long axis, which is the default, holds the channels and not the time."""
    slid, x = sliding(model, hop, axis), model.graph.inputs[0]
    taken, notes = window_axis(x, hop, axis), list(model.notes)
    if not slid.window:
        notes.append(f"A hop of {hop:,} is all of axis {taken}, so each run takes a whole window.")
    later = [index for index, size in enumerate(x.shape) if index > taken and size > hop]
    if axis is None and later and channel_axes(model.graph).get(x) == taken:
        options = " or ".join(f"--hop {index}={hop}" for index in later)
        notes.append(
            f"--hop slides along axis {taken}, which holds the input's channels. For time, give {options}."
        )
    return replace(slid, notes=notes)


def _hop(text: int | str) -> tuple[int, int | None]:
    """Return the number of entries, and the axis if one is named."""
    given = re.fullmatch(r"\s*(?:(-?\d{1,9})\s*=\s*)?(\d{1,9})\s*", str(text))
    if not given or not int(given[2]):
        raise UserError(f"--hop {text!r} is no number of entries above 0. Write it like 2, or 1=2.")
    return int(given[2]), int(given[1]) if given[1] else None


def _calibrated(
    model: Model,
    front_end: FrontEndModel | None,
    options: InspectOptions | EvaluateOptions,
    board: Board,
    plugins: Plugins,
) -> Model:
    if options.calibrate is None:
        is_wasted = board.npu is not None and gains_from_integers(model)
        return replace(model, quantize_commands=_commands(options)) if is_wasted else model
    # Most runs quantise nothing, and should not wait for this.
    from sdk.commands.quantize.checks import require_float
    from sdk.commands.quantize.model import quantize_model

    require_float(model)
    if front_end and are_files(options.calibrate):
        data = front_end.features(model, options.calibrate)
    else:
        data = stages.read_data(model, options.calibrate, options)
    quantized = quantize_model(model, data, board, options, plugins)
    return replace(quantized.model, notes=[*quantized.model.notes, *quantized.notes])


def _commands(options: InspectOptions | EvaluateOptions) -> list[str]:
    """Spell the user's command with --calibrate, and the `sdk quantize` that keeps the integer model."""
    scored = getattr(options, "data", None)
    data = as_argument(scored) if isinstance(scored, str | Path) else "DATA"
    again = command_line(options, "--calibrate", data, left_out={"precision"})
    if not (again and isinstance(options.model, str | Path)):
        return []
    shared, path = spelled(options, QuantizeOptions, {"out", "board"}), Path(options.model)
    out = as_argument(path.parent / f"{path.stem}.int8.tflite")
    inputs = "FEATURES" if options.front_end else data  # `sdk quantize` takes no front end.
    return [again, shell_line(["sdk", "quantize", as_argument(options.model), inputs, *shared, "--out", out])]
