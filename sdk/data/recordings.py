"""Sound files of any length, cut into the hops in which a device would hear them."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from sdk.data.dataset import DataSet, Reading
from sdk.data.files import SampleFiles, require_one_input
from sdk.data.frame_steps import check_rate
from sdk.data.sounds import Waveform, lengths_and_rate, rate_note, read_wave
from sdk.data.windows import spread_labels
from sdk.ir import Array
from sdk.ir.model import InputWindow, Model


@dataclass(frozen=True)
class _Framing:
    """Each run is given `width` samples, which start `step` after the last run's.

    `frame` is the length of a front end's frame, and `span` that of all that one answer depends on.
    """

    width: int
    step: int
    frame: int | None
    span: int

    @classmethod
    def of(cls, model: Model, taken: InputWindow) -> Self:
        step = model.frame_step or taken.hop
        span = taken.length + (model.filling_runs - taken.runs) * step
        return cls(taken.hop, step, model.frame.length if model.frame else None, span)

    def cut(self, length: int) -> tuple[int, int]:
        """Return how much silence comes before a recording, and how many samples are then read from it.

        A front end's first full frame is the recording's start. Without one, the last hop is its end.
        """
        if self.frame is None:
            return -length % self.step, length
        full_frames = max(length - (length - self.frame) % self.step, self.frame)
        return (self.width - self.frame) % self.step, full_frames

    def runs(self, length: int) -> int:
        return 1 + (sum(self.cut(length)) - self.width) // self.step

    def pieces(self, path: Path, length: int, rate: int) -> Array:
        silence, samples = self.cut(length)
        wave = np.pad(read_wave(path, samples, rate), (silence, 0))
        return np.lib.stride_tricks.sliding_window_view(wave, self.width)[:: self.step]


def read_recordings(files: SampleFiles, model: Model, reading: Reading, labelled: bool) -> DataSet:
    """Play each recording to a window or a front end. Only the last run of each has its label."""
    require_one_input(model.graph)
    taken, newest = model.frame or model.window, model.graph.inputs[0]
    assert taken
    waveform, framing = Waveform(taken.whole.graph, reading), _Framing.of(model, taken)
    files = files.of_classes(reading)
    lengths, rate = lengths_and_rate(files.paths, reading.sample_rate)
    span, step, crops = framing.span, framing.step, reading.resize == "crop"
    if not reading.sample_rate:
        check_rate(span, lengths, rate)
    played = [span if crops else max(length, span) if labelled else length for length in lengths]
    runs = list(map(framing.runs, played))

    def inputs() -> Iterator[list[Array]]:
        for path, length in zip(files.paths, played, strict=True):
            yield from ([waveform.stored(piece, newest)] for piece in framing.pieces(path, length, rate))

    notes = [
        f"{rate_note(rate, reading)}, and played in steps of {step:,} "
        f"samples ({1000 * step / rate:.3g} ms). The window spans {span / rate:.3g} s. {waveform.note}",
        *files.notes,
    ]
    longer = sum(length >= span + step for length in lengths)
    if labelled and (shorter := sum(length < span for length in lengths)):
        notes.append(f"Recordings that are shorter than the window ({shorter:,}) are followed by silence.")
    if labelled and longer and not crops:
        notes.append(
            f"Recordings that are longer than the window ({longer:,}) are scored on their end. "
            "--resize crop scores their start."
        )
    starts = list(itertools.accumulate(runs[:-1], initial=0))
    data = DataSet(sum(runs), inputs, notes=notes, is_sequence=False, starts=starts)
    if not labelled:
        return data
    data = files.labelled(data, reading)
    return replace(data, labels=spread_labels(data, runs))
