"""A model's sample rate, and the step between its frames. No file holds them, but the shapes hint at them."""

from collections import Counter
from collections.abc import Sequence

from sdk.data.files import SampleFiles
from sdk.data.sounds import lengths_and_rate
from sdk.errors import UserError

_NEAR = 0.03  # A step this near to whole milliseconds is taken to be those.
_MOST_OVERLAP = 16  # Recordings that would need more frames than this over each sample are mere fragments.
_SPEECH_RATE = 16_000


def step_that_fills(
    files: SampleFiles, frame: int, frames: int, given_rate: int | None, is_scored: bool
) -> int | None:
    """Return the step with which a window holds so many frames of this length, if that is evident.

    A score would mean little with any other step, so there it is an error if none is evident.
    """
    lengths, rate = lengths_and_rate(files.paths, given_rate)
    commonest, count = Counter(lengths).most_common(1)[0]
    # Data sets have clips as long as the window. Most windows last a second, whatever else is played to them.
    spans = (commonest, rate) if count > 1 else (rate, commonest)
    if step := _usual_step(spans, rate, frame, frames):
        return step
    if not given_rate and _usual_step([_SPEECH_RATE], _SPEECH_RATE, frame, frames):
        raise _other_rate(f"{frames:,} frames of {frame:,} samples", rate)
    step = _step_of_most(lengths, rate, frame, frames)
    if is_scored and not step:
        raise UserError(
            f"The model takes {frames:,} frames of {frame:,} samples. The lengths of the recordings do not "
            "show the step between frames. Give the one of its training, in samples, as --hop N."
        )
    return step


def check_rate(span: int, lengths: Sequence[int], rate: int) -> None:
    """Refuse recordings at another rate than a window of `span` samples suggests, unless most are as long."""
    if rate == _SPEECH_RATE or abs(span - _SPEECH_RATE) > _NEAR * _SPEECH_RATE:
        return
    if 2 * sum(abs(length - span) <= _NEAR * span for length in lengths) <= len(lengths):
        raise _other_rate(f"{span:,} samples", rate)


def _other_rate(window: str, rate: int) -> UserError:
    return UserError(
        f"The model takes {window}. That suits one second at {_SPEECH_RATE:,} Hz, but the recordings are at "
        f"{rate:,} Hz. Give the rate that it was trained with: --sample-rate {_SPEECH_RATE} resamples them, "
        f"and --sample-rate {rate} plays them as they are."
    )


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
