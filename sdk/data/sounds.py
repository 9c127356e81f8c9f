"""A sound file as a sample."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from sdk.data.dataset import Reading, UnknownRange, from_real
from sdk.errors import UserError
from sdk.ir import Array, Graph, Value

_USUAL_RANGES = ((-1, 1), (-32768, 32768))
_LOUDEST = 16  # Mixing and filtering may take a file of floats past full scale, but not this far.
_MOST_STRETCH = 64
_MARGIN = (
    256  # After so many samples of the lower rate, a resampled sound's end no longer rings in its start.
)
_FEATURES = (
    "If the model takes features such as a spectrogram, compute them and give them as .npz, "
    "or give a model that does as --front-end."
)


class Waveform:
    """This says what numbers a graph's input takes for sound. `note` tells the user."""

    def __init__(self, graph: Graph, reading: Reading) -> None:
        (value,) = graph.inputs
        if value.type.size not in value.shape:
            raise UserError(
                f"Input {value.name!r} has shape {value.shape}, which is no waveform. {_FEATURES}"
            )
        if reading.resize == "stretch":
            raise UserError("Sounds cannot be stretched. Use --resize crop.")
        found = reading.range_for(value, graph, _USUAL_RANGES)
        if found is None and value.type.is_float:
            found = -1, 1, "as in a sound file of floats"
        if found is None:
            raise UnknownRange(
                "The model does not say what numbers it takes for full scale. "
                "Give the range that it was trained with: --value-range -1..1 or -32768..32768.",
                _USUAL_RANGES,
            )
        self._low, self._high, source = found
        self.note = f"Full scale is {self._low:g}..{self._high:g}, {source}."

    def stored(self, wave: Array, value: Value) -> Array:
        return from_real(self._low + (wave + 1) / 2 * (self._high - self._low), value)


class SoundReader:
    """A callable that turns a sound file into a sample. `note` tells the user how it does so."""

    def __init__(self, first: Path, graph: Graph, reading: Reading) -> None:
        self._waveform, (self._input,) = Waveform(graph, reading), graph.inputs
        self._frames, self._crops, self._first = int(self._input.type.size), reading.resize == "crop", first
        self._rate = reading.sample_rate
        length = "cut or padded with silence to" if self._crops else "of"
        self.note = (
            f"{rate_note(self._checked_rate(first), reading)} {length} {self._frames:,} frames. "
            f"{self._waveform.note}"
        )

    def __call__(self, path: Path) -> Array:
        return self._waveform.stored(read_wave(path, self._frames, self._checked_rate(path)), self._input)

    def _checked_rate(self, path: Path) -> int:
        (_, frames), rate = lengths_and_rate([self._first, path], self._rate, may_be_empty=True)
        if frames != self._frames and not self._crops:
            raise UserError(
                f"{path} has {frames:,} frames, and the model takes {self._frames:,}. "
                f"--resize crop cuts the end off, or pads it with silence. {_FEATURES}"
            )
        return rate


def rate_note(rate: int, reading: Reading) -> str:
    how = "resampled to" if reading.sample_rate else "read at their own"
    return f"Sounds are {how} {rate:,} Hz, as one channel"


def lengths_and_rate(
    paths: Sequence[Path], wanted: int | None, may_be_empty: bool = False
) -> tuple[list[int], int]:
    """Return each file's length in samples at the `wanted` rate, or else at one that they must all share."""
    lengths, rate = [], wanted or 0
    for path in paths:
        with _opened(path) as file:
            if file.samplerate != (rate := rate or file.samplerate) and not wanted:
                raise UserError(
                    f"{path} is at {file.samplerate:,} Hz, and {paths[0]} at {rate:,}. "
                    "Give the rate that the model was trained with as --sample-rate HZ."
                )
            if not file.samplerate / _MOST_STRETCH <= rate <= file.samplerate * _MOST_STRETCH:
                raise UserError(
                    f"{path} is at {file.samplerate:,} Hz, over {_MOST_STRETCH} times from --sample-rate "
                    f"{rate}. Give the model's rate in Hz, like 16000."
                )
            if not (file.frames or may_be_empty):
                raise UserError(f"{path} holds no sound. Replace or remove it.")
            lengths.append(math.ceil(file.frames * rate / file.samplerate))
    return lengths, rate


def read_wave(path: Path, length: int, rate: int) -> Array:
    """Return the mean of the file's channels in -1..1, at this rate, and cut or padded to this length."""
    with _opened(path) as file:
        own_rate = file.samplerate
        channels = file.read(math.ceil((length + _MARGIN) * own_rate / rate), always_2d=True)
    if not (peak := np.abs(channels).max(initial=0)) <= _LOUDEST:
        raise UserError(
            f"{path} has a sample of {peak:g}, and full scale is 1 in a file of floats. "
            "Scale it to -1..1, or save it with integers."
        )
    wave = channels.mean(axis=1)
    wave = (wave if own_rate == rate else _resampled(wave, own_rate, rate))[:length]
    return np.pad(wave, (0, length - len(wave)))


def _resampled(wave: Array, own_rate: int, rate: int) -> Array:
    """Keep the frequencies that both rates can hold. The transforms span whole samples of both."""
    shared = math.gcd(own_rate, rate)
    periods = math.ceil(shared * (len(wave) / own_rate + _MARGIN / min(own_rate, rate)))
    spectrum = np.fft.rfft(wave, periods * own_rate // shared, norm="forward")
    result = np.fft.irfft(spectrum, periods * rate // shared, norm="forward")
    return result[: math.ceil(len(wave) * rate / own_rate)]


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            yield file
    except (OSError, soundfile.LibsndfileError) as error:
        cause = error.strerror if isinstance(error, OSError) else error.error_string.rstrip(".")
        raise UserError(f"Cannot read the sound {path}: {cause}. Replace or remove it.") from None
