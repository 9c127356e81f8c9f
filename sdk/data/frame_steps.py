"""The step between a front end's frames. Neither model holds it, but with recordings their shapes show it."""

from collections import Counter
from collections.abc import Sequence

from sdk.data.files import SampleFiles
from sdk.data.sounds import lengths_and_rate
from sdk.errors import UserError

_NEAR = 0.03  # A step this near to whole milliseconds is taken to be those.
_MOST_OVERLAP = 16  # Recordings that would need more frames than this over each sample are mere fragments.
_SPEECH_RATE = 16_000


def step_that_fills(files: SampleFiles, frame: int, frames: int, is_scored: bool) -> int | None:
    """Return the step with which a window holds so many frames of this length, if that is evident.

    A score would mean little with any other step, so there it is an error if none is evident.
    """
    lengths, rate = lengths_and_rate(files.paths)
    commonest, count = Counter(lengths).most_common(1)[0]
    # Data sets have clips as long as the window. Most windows last a second, whatever else is played to them.
    spans = (commonest, rate) if count > 1 else (rate, commonest)
    if step := _usual_step(spans, rate, frame, frames):
        return step
    if _usual_step([_SPEECH_RATE], _SPEECH_RATE, frame, frames):
        advice = (
            f"That suits one second at {_SPEECH_RATE:,} Hz, but the recordings are at {rate:,} Hz. Resample "
            "them, or if the model was trained at their rate, give the step between frames as --hop N."
        )
    elif step := _step_of_most(lengths, rate, frame, frames):
        return step
    else:
        advice = (
            "The lengths of the recordings do not show the step between frames. "
            "Give the one that the model was trained with, in samples, as --hop N."
        )
    if is_scored:
        raise UserError(f"The model takes {frames:,} frames of {frame:,} samples. {advice}")
    return None


def _usual_step(spans: Sequence[int], rate: int, frame: int, frames: int) -> int | None:
    """Return a step of tens of milliseconds, or a power of two, that cuts a span into just so many frames."""
    tens = (milliseconds * rate // 1000 for milliseconds in range(10, 101, 10))
    usual = [*tens, *(1 << bits for bits in range(frame.bit_length()))]
    steps = [step for step in usual if step <= frame <= step * _MOST_OVERLAP]
    return next((step for span in spans for step in steps if 1 + (span - frame) // step == frames), None)


def _step_of_most(lengths: Sequence[int], rate: int, frame: int, frames: int) -> int | None:
    """Return the step with which most of the recordings give about so many frames."""
    steps = (_rounded((length - frame) / (frames - 1), rate) for length in lengths)
    votes = Counter(step for step in steps if step * _MOST_OVERLAP >= frame).most_common(2)
    is_tied = len(votes) > 1 and votes[0][1] == votes[1][1]
    return votes[0][0] if votes and not is_tied and votes[0][0] <= frame else None


def _rounded(step: float, rate: int) -> int:
    whole = round(round(step * 1000 / rate) * rate / 1000)
    return whole if abs(whole - step) <= _NEAR * step else int(step)
