"""`sdk run`: run a folder that was built earlier, perhaps on another machine."""

from dataclasses import replace
from pathlib import Path

from sdk.commands import stages
from sdk.commands.built_folder import (
    DESCRIPTION,
    FIRMWARE,
    OUTPUTS,
    REPORT,
    STAND_IN_FIRMWARE,
    UART_LOG,
    Bundle,
    Description,
    keeping_log,
    npz,
    numbered,
)
from sdk.commands.declaring import command
from sdk.commands.options import RunOptions
from sdk.commands.stale_reports import withdrawing_reports
from sdk.commands.stand_ins import NoStandIn
from sdk.errors import UserError
from sdk.hardware.architecture import Architecture
from sdk.hardware.board import Board
from sdk.hardware.image_check import check_image
from sdk.hardware.stand_in import StandIn
from sdk.project.folder import OutputFolder
from sdk.registry.plugins import Plugins
from sdk.report.budget import parse_budget, require_measured, with_budget
from sdk.report.schema import Report
from sdk.report.stages import with_result
from sdk.verify.compare import Mismatch
from sdk.verify.evidence import FLAT_NOTE
from sdk.verify.half_precision import largest_error

_FLAT = (
    "Every sample gave the same outputs, which proves nothing without the model to check the steps with. "
    "Build the folder with --input on which the outputs differ, or check it with `sdk deploy`."
)


@command(RunOptions)
def run(options: RunOptions, plugins: Plugins) -> Report:
    """Run a built folder and check its outputs, as `sdk run` does. The folder is only read."""
    out = stages.output_folder(options, Path(options.folder).resolve().name, "run")
    if (out / DESCRIPTION).exists():
        raise UserError(f"{out} holds a build, which the results would replace. Choose another --out.")
    with withdrawing_reports(out):
        return _run(options, plugins, out)


def _run(options: RunOptions, plugins: Plugins, out: Path) -> Report:
    folder, elf, limits = Path(options.folder), options.elf, parse_budget(options.budget)
    bundle = Bundle.load(folder)
    built, answers = bundle.description, bundle.answers
    board = (
        built.board
        if options.board is None
        else _started_like(built.board, plugins.find_board(options.board))
    )
    rig = stages.open_rig(board, options, plugins, lambda: _stored_stand_in(built, board, options))
    rig.check()
    name, interface = FIRMWARE, built.interface
    if rig.stand_in and built.stand_in_image:
        name, interface = STAND_IN_FIRMWARE, built.stand_in_image.interface
    elif elf is None and not built.runs_alone:
        raise UserError(f"The image in {folder} has no UART driver. Give your own project's with --elf.")
    path, advice = (folder / name, "Copy the whole folder") if elf is None else (Path(elf), "Check --elf")
    try:
        image = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}. {advice}.") from None
    check_image(path, _architecture(board, plugins), not rig.runner.uses_port, advice)
    with OutputFolder(out) as results:
        results.begin({name: image}, later=[UART_LOG, OUTPUTS, REPORT])
        with keeping_log(results, rig):
            result = rig.run(out / name, interface, answers.samples, options.progress)
        results.add(OUTPUTS, npz(numbered("output", result.outputs)))
        mismatches = answers.compare(result.outputs)
        is_sure = any(answers.settled[each.sample] for each in mismatches)
        if not is_sure and (mismatches or not (answers.settled[0] or result.self_test_passed)):
            raise UserError(
                "The outputs differ, but in this model a legal rounding of floats can do that, and only the "
                "model can tell. Build the folder with a run on a simulator, without --no-run."
            )
        evidence = answers.evidence(result.outputs)
        problems: list[Mismatch | str] = [*mismatches, *evidence.objections]
        notes = [note for note in built.report.notes if note != FLAT_NOTE]
        if evidence.is_flat and not problems:
            # Format 1 does not say whether any input could change the outputs.
            notes += [FLAT_NOTE] * (built.format == 1)
            problems += [_FLAT] * (built.format != 1)
        drift = largest_error(answers.float32, result.outputs) if answers.float32 else None
        report = replace(built.report, notes=notes, float32_error=drift, stand_in=rig.stand_in_machine)
        report = with_budget(
            with_result(report, rig.runner.name, result, problems, len(answers.samples)), limits
        )
        require_measured(report, limits)
        results.add(REPORT, report.to_json().encode())
    return replace(report, folder=out)


def _stored_stand_in(built: Description, board: Board, options: RunOptions) -> StandIn:
    if options.elf is not None:
        raise NoStandIn(board, "the image of --elf is for the board itself", "Give a real board's --port")
    stand_in = built.stand_in_image.stand_in if built.stand_in_image else None
    if stand_in is None or options.runner not in (None, stand_in.runner):
        advice = "Give a real board's --port, or deploy again without one"
        raise NoStandIn(board, "the folder has no image for one", advice)
    return replace(stand_in, board=stand_in.board.model_copy(update={"folder": board.folder}))


def _architecture(board: Board, plugins: Plugins) -> Architecture:
    """A folder runs without the plugin that built it, and an image for any CPU is then accepted."""
    try:
        return plugins.architecture(board)
    except UserError:
        return Architecture()


def _started_like(built: Board, board: Board) -> Board:
    """The image fixes all of a board but how it is started."""
    if board.name != built.name:
        raise UserError(f"The folder was built for '{built.name}', not '{board.name}'. Leave out --board.")
    return built.model_copy(update={"runners": board.runners, "folder": board.folder})
