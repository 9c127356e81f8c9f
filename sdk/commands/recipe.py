"""Options as the command line takes them, for a library's banner and for advice."""

import os
import shlex
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sdk.commands.declaring import Declared, declarations
from sdk.commands.option_groups import PlanOptions
from sdk.data.dataset import UnknownRange
from sdk.errors import UserError
from sdk.hardware.board import Board

# These leave the generated code alone, or hold paths of the machine that it was generated on.
_LEFT_OUT = {
    "model",
    "data",
    "board",
    "port",
    "class_names",
    "sample_rate",
    "runner",
    "toolchain",
    "budget",
    "trace",
    "no_run",
}


def recipe(options: PlanOptions, board: Board) -> str:
    """Spell the options that shaped a library."""
    paths = {each.name for each in declarations(type(options)) if each.option and each.option.is_path}
    return shlex.join(["--board", board.name, *spelled(options, type(options), _LEFT_OUT | paths)])


def all_options(options: PlanOptions, board: str) -> str:
    """Spell the options behind a report."""
    return shell_line(["--board", board, *spelled(options, type(options), {"board", "out"})])


def command_line(options: Declared, *added: str, left_out: Collection[str] = ()) -> str | None:
    """Spell the command behind `options` with more words, or return None if an argument is no file."""
    kind = type(options)
    arguments = [getattr(options, each.name) for each in declarations(kind) if each.is_argument]
    if not all(isinstance(each, str | Path) for each in arguments):
        return None
    name = kind.__name__.removesuffix("Options").lower().replace("evaluate", "eval")
    return shell_line(["sdk", name, *map(as_argument, arguments), *spelled(options, kind, left_out), *added])


def as_argument(path: str | Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


@contextmanager
def offering_ranges(options: Declared) -> Iterator[None]:
    """If --value-range turns out to be needed, give the whole command again with each likely one."""
    try:
        yield
    except UnknownRange as error:
        lines = filter(None, (command_line(options, "--value-range", each) for each in error.likely))
        raise UserError("\n  ".join([str(error), *lines])) from None


def spelled(options: Declared, kind: type[Declared], left_out: Collection[str]) -> list[str]:
    """Return the words for the flags of `kind` that `options` has at other values than their defaults."""
    words = []
    for each in declarations(kind):
        value = getattr(options, each.name, each.default)
        if not each.option or each.is_argument or each.name in left_out or value is each.default:
            continue
        if isinstance(value, bool):
            words += [each.flag if value else each.option.opposite or ""] * (value != each.default)
        elif isinstance(value, str | Path | list | tuple) if each.option.is_path else value != each.default:
            words += [word for text in _texts(value) for word in (each.flag, text)]
    return words


def shell_line(words: Sequence[str]) -> str:
    """Quote a command for this machine's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _texts(value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={text}" for key, item in value.items() for text in _texts(item)]
    if not isinstance(value, list | tuple):
        return [str(value)]
    texts = list(map(str, value))
    return texts if all(isinstance(item, str | Path) for item in value) else [",".join(texts)]
