"""A user's own firmware as it runs on a simulator, and the watch that is kept on it until it ends."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

Outcome: TypeAlias = Literal["text", "exit", "fault", "time limit"]
# This returns at once with the input that has come, which may be none, or with None at its end.
ReadInput: TypeAlias = Callable[[], bytes | None]

_POLL_SECONDS = 0.05
_QUIET_SECONDS = 0.25  # Start-up code may still print after `main` has returned.
_KEPT_BYTES = 16 << 20


@dataclass(frozen=True)
class Ending:
    """This says how a run ended. `words` complete the sentence "The firmware ..."."""

    outcome: Outcome
    words: str
    status: int | None = None  # An exit has one.
    calls: tuple[int, ...] = ()  # These are the core's address and then its callers', as far as is known.


class Application(ABC):
    """A user's image that is running, which `Runner.launch` provides."""

    # Set this once the firmware has stopped for good.
    ending: Ending | None = None
    # Set this when `main` returns or the like. It is the ending once the firmware has fallen silent.
    departure: Ending | None = None

    @abstractmethod
    def output(self, timeout: float) -> bytes:
        """Return what the firmware has printed, if anything, after waiting up to about `timeout` seconds."""

    @abstractmethod
    def clock(self) -> float:
        """Return the seconds that the device has had, less those that it waited for a core of the host."""

    @abstractmethod
    def whereabouts(self) -> Ending:
        """Halt the firmware at the time limit, and say what it was doing."""

    def notes(self) -> list[str]:
        """Return what else the user should know of the run."""
        return []


def watch(
    application: Application, until: bytes | None, seconds: float, show: Callable[[bytes], object]
) -> tuple[Ending, bytes]:
    """Show the output as it comes until the run ends. Return the ending, and the last of the output."""
    deadline, printed, last_sign = time.monotonic() + seconds, bytearray(), application.clock()
    while True:
        data = _next_output(application)
        searched = max(len(printed) - len(until or b""), 0)
        printed += data
        if until and (found := printed.find(until, searched)) >= 0:
            shown = len(printed) - len(data)
            _finish_line(application, printed, found + len(until) - 1)
            show(bytes(printed[shown:]))
            return Ending("text", "printed the text"), bytes(printed)
        if data:
            show(data)
            del printed[:-_KEPT_BYTES]
        elif application.ending:
            return application.ending, bytes(printed)
        if application.ending:
            continue
        if data or not application.departure:
            last_sign = application.clock()
        is_late = time.monotonic() > deadline
        if application.departure and (is_late or application.clock() - last_sign > _QUIET_SECONDS):
            return application.departure, bytes(printed)
        if is_late:
            return application.whereabouts(), bytes(printed)


def _next_output(application: Application) -> bytes:
    """The news of an ending may overtake the firmware's last words, so these are sought once more."""
    data = b"" if application.ending else application.output(_POLL_SECONDS)
    return application.output(0) if application.ending and not data else data


def _finish_line(application: Application, printed: bytearray, last: int) -> None:
    """Make `printed` end with the line that holds the index `last`, since what follows is down to luck."""
    deadline = application.clock() + _QUIET_SECONDS
    while (end := printed.find(b"\n", last)) < 0 and application.clock() < deadline:
        data = _next_output(application)
        if application.ending and not data:
            break
        printed += data
    if end >= 0:
        del printed[end + 1 :]
