"""Choosing the simulated machine that runs in place of a board which nothing here can start."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from sdk.commands.option_groups import RigOptions
from sdk.errors import UserError
from sdk.hardware.board import Board
from sdk.hardware.stand_in import StandIn, moved_onto, shortcoming
from sdk.registry.plugins import Plugins
from sdk.running.runner import Runner

_ADVICE = "Give a real board's --port, or build only, with --no-run"


class NoStandIn(UserError):
    """Nothing can run in place of a board."""

    def __init__(self, board: Board, reason: str, advice: str = _ADVICE) -> None:
        super().__init__(f"Board '{board.name}' has no simulator here, and no stand-in: {reason}. {advice}.")
        self.reason = reason


def may_need_stand_in(board: Board, runners: Sequence[Runner]) -> bool:
    """Return whether the board lacks a machine of its own in the simulators that have stand-ins."""
    return not (board.is_host or any(each.has_stand_ins and each.name in board.runners for each in runners))


def choose_stand_in(
    board: Board, options: RigOptions, runners: Sequence[Runner], find: Callable[[], StandIn]
) -> StandIn | None:
    """Return what `find` gives if the board cannot run itself, and no real one was asked for."""
    if options.port or not may_need_stand_in(board, runners):
        return None
    known = {each.name: each for each in runners}
    if options.runner:
        return find() if options.runner in known and known[options.runner].has_stand_ins else None
    if options.bench or not board.runners.keys() <= known.keys():  # A missing plugin may drive a real board.
        return None
    if any(known[name].uses_port and table.get("port") for name, table in board.runners.items()):
        return None
    simulators = [known[name] for name in board.runners if not known[name].uses_port]
    if not simulators:
        return find()
    if not any(each.is_installed(board) for each in simulators):
        with suppress(NoStandIn):  # The board's own simulator then says how to install it.
            return find()
    return None


def nearest_stand_in(
    board: Board, plugins: Plugins, runner: str | None = None, whole: Sequence[str] = ()
) -> StandIn:
    """Return the first of the machines that the board's architecture names which can run its library."""
    architecture, reasons = plugins.architecture(board), []
    runners = [each for each in plugins.runners() if each.has_stand_ins and runner in (None, each.name)]
    for name in architecture.stand_ins(board):
        machine = plugins.find_board(name) if name in plugins.board_files() else None
        chosen = next((each for each in runners if machine and each.name in machine.runners), None)
        if not (machine and chosen):
            reasons.append(f"no plugin simulates {name}")
        elif lack := shortcoming(machine, board):
            reasons.append(lack)
        else:
            moved = moved_onto(machine, board, chosen.name, whole)
            return _with_npu(StandIn(chosen.machine_name(machine), chosen.name, moved), board, plugins)
    raise NoStandIn(board, "; ".join(reasons) or f"the architecture '{architecture.name}' names none")


def _with_npu(stand_in: StandIn, board: Board, plugins: Plugins) -> StandIn:
    if board.npu is None:
        return stand_in
    plugins.virtual_device(board)  # A wrong setting is refused in the terms of the user's own file.
    device = plugins.virtual_device(stand_in.board)
    if device is None:
        raise NoStandIn(board, f"no plugin models its NPU '{board.npu.config}', which --no-npu leaves out")
    macros = device.driver_macros()
    if macros is None and stand_in.board.npu != board.npu:
        raise NoStandIn(board, f"the driver of its NPU '{board.npu.config}' cannot be given another address")
    return replace(stand_in, macros=macros or {})
