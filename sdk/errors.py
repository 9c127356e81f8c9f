"""The two ways a command fails. Each message names the cause and the next step."""

import difflib
from collections.abc import Mapping


class SdkError(Exception):
    """A failure that the user sees as one message, with `status` as the exit status."""

    status: int


class UserError(SdkError):
    """The user's input is wrong or unsupported. The command prints the message and exits with status 2.

    The message names the cause and the next step.
    """

    status = 2


class ToolError(SdkError):
    """A tool, the build or the device failed. The command prints the message and exits with status 3.

    The message names the cause and the next step.
    """

    status = 3


def full_message(error: BaseException) -> str:
    """Return an error's message, and a line for each note that was added to it."""
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


def unknown_name(kind: str, name: str, known: Mapping[str, object]) -> UserError:
    """Return the error to raise for a `name` that is not in `known`, which suggests the nearest that is.

    `kind` says what was to be named, such as "board".
    """
    completions = sorted((other for other in known if name and other.startswith(name.lower())), key=len)
    nearest = completions or difflib.get_close_matches(name.lower(), known, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return UserError(f"There is no {kind} '{name}'.{hint} Choose from: {', '.join(sorted(known))}.")
