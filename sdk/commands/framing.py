"""`--front-end`: importing it, the step between its frames, and its features as data."""

import itertools
from dataclasses import replace
from pathlib import Path

from sdk.commands import stages
from sdk.commands.options import EvaluateOptions, InspectOptions
from sdk.data import DataSet, Input, sound_files
from sdk.errors import UserError
from sdk.frontends.frontend import ImportSettings
from sdk.ir import Array, Graph, Shape, run
from sdk.ir.model import InputWindow, Model
from sdk.passes.streaming.front_end import feature_window, fed_by, repeated, whole_frame
from sdk.passes.streaming.window import sliding
from sdk.registry.plugins import Plugins

SHAPE_KEY = "front_end"  # In --input-shape, this names the front end's input.


class FrontEndModel:
    """This is the user's front end, with the step between its frames as it suits `model`."""

    def __init__(
        self,
        model: Model,
        shape: Shape | None,
        hop: tuple[int, int | None] | None,
        options: InspectOptions | EvaluateOptions,
        plugins: Plugins,
    ) -> None:
        assert options.front_end is not None
        settings = ImportSettings({"input_0": shape} if shape else {})
        try:
            self._front_end = stages.import_model(options.front_end, plugins, settings)
        except UserError as error:
            problem = str(error).replace("--input-shape input_0=", f"--input-shape {SHAPE_KEY}=")
            raise UserError(f"--front-end: {problem}") from None
        self._options, self._hop, self._notes = options, hop or (None, None), list[str]()
        window, has_state = feature_window(self._front_end, model), bool(model.graph.initial_state)
        is_step_missing = not hop and not options.camera and (window or has_state)
        self._evident_step = self._step_of_recordings(window.runs) if window and is_step_missing else None
        if is_step_missing and not self._evident_step:
            self._notes.append(
                f"Without --hop, the firmware takes whole frames of {whole_frame(self._front_end).length:,} "
                "entries, and recordings are cut into frames that do not overlap. If they did in training, "
                "give the step between them as --hop N."
            )
        if window and has_state:
            self._take_frames_at_once(window, *(hop or (self._evident_step, None)))

    def _take_frames_at_once(self, window: InputWindow, step: int | None, axis: int | None) -> None:
        """A model with state remembers what it has seen, so it must see each frame only once."""
        frame = whole_frame(self._front_end)
        if step:
            frame = sliding(self._front_end, step, axis).window or replace(frame, hop=step)
        self._front_end = repeated(self._front_end, window, frame.hop, frame.axis)
        self._notes.append(f"The model has state, so each run computes all its {window.runs:,} frames anew.")
        if self._evident_step:
            self._evident_step *= window.runs
        else:
            self._hop = window.runs * frame.hop, frame.axis

    def feeding(self, model: Model) -> Model:
        both, source = fed_by(self._front_end, model, *self._hop), self._options.front_end
        file = f" {Path(source).name}" if isinstance(source, str | Path) else ""
        numbers = f"The operators from {len(model.operators)} on are the front end{file}."
        return replace(both, frame_step=self._evident_step, notes=[numbers, *self._notes, *both.notes])

    def features(self, model: Model, given: Input) -> DataSet:
        """Return what the model's input holds at the end of each of these files, and of each window in it."""
        value = model.graph.inputs[0]
        chain = self.feeding(Model(Graph([value], [value]), (), "", ()))
        data = stages.read_data(chain, given, self._options)
        starts, runs, windows = data.starts or range(len(data)), data.inputs(), list[list[Array]]()
        has_state = bool(model.graph.initial_state)  # It must then see every run, as it will on the device.
        period = chain.window.runs if chain.window and not has_state else 1
        for start, end in itertools.pairwise([*starts, len(data)]):
            heard = run(chain.graph, itertools.islice(runs, end - start))
            # A window that has only begun to fill is left out, unless the recording ends there.
            windows += heard[min(period, len(heard)) - 1 :][::-period]
        return DataSet(len(windows), lambda: iter(windows), notes=data.notes, is_sequence=has_state)

    def _step_of_recordings(self, frames: int) -> int | None:
        options, frame, step = self._options, whole_frame(self._front_end), None
        given = options.data if isinstance(options, EvaluateOptions) else options.input
        if files := sound_files(given) or sound_files(options.calibrate):
            from sdk.data.frame_steps import step_that_fills  # It loads a native library.

            is_scored = isinstance(options, EvaluateOptions)
            step = step_that_fills(files, frame.length, frames, options.sample_rate, is_scored)
        if step:
            self._notes.append(
                f"Recordings are cut into frames of {frame.length:,} samples that start {step:,} apart, as "
                f"suits a window of {frames:,} frames. If training had another step, give it as --hop N. "
                f"The firmware takes whole frames, or with --hop {step} only the new samples."
            )
        return step
