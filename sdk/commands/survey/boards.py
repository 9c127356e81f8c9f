"""One model on one board after another, which is what each process of a survey does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import metadata

from sdk.compiler.fit import compile_to_fit
from sdk.compiler.refusals import NoRoom, TooLarge
from sdk.errors import SdkError, ToolError, UserError
from sdk.hardware.board import Board
from sdk.host.faults import explaining_machine_faults
from sdk.ir import Samples
from sdk.ir.model import Model
from sdk.program.options import Options
from sdk.registry.loading import wants_tracebacks
from sdk.registry.plugins import Plugins
from sdk.report.ports import port_reports
from sdk.report.schema import Report
from sdk.report.stages import report_plan


@dataclass(frozen=True)
class Question:
    """This is all that is asked of every board, but for the model. It can be sent to another process."""

    options: Options
    ram_limit: int | None
    no_npu: bool
    samples: Samples


def inspector(model: Model, question: Question, plugins: Plugins) -> Callable[[str], Report]:
    """Return a function that gives a board's report, as `sdk inspect` would, and survives its failure."""

    def inspect(name: str) -> Report:
        given = plugins.find_board(name)
        board = given.without_npu() if question.no_npu else given
        try:
            with explaining_machine_faults(), plugins.blaming():
                return _planned(model, board, question, plugins, npu_is_off=board.npu != given.npu)
        except SdkError as error:
            return unplanned(model, board, error)
        except Exception as error:
            if wants_tracebacks():
                raise
            words = f"{error!r}. This is a fault in the SDK: set SDK_TRACEBACK=1 to see where."
            return unplanned(model, board, ToolError(words))

    return inspect


def _planned(model: Model, board: Board, question: Question, plugins: Plugins, npu_is_off: bool) -> Report:
    try:
        compiled = compile_to_fit(
            model, board, question.options, plugins.open_targets, question.samples, question.ram_limit
        )
    except TooLarge as refusal:
        return report_plan(refusal.compiled, npu_is_off, refusal)
    return report_plan(compiled, npu_is_off)


def unplanned(model: Model, board: Board, error: SdkError) -> Report:
    """Return the report of a board for which there is no plan, and so no figures."""
    inputs, outputs = port_reports(model.graph)
    report = Report(
        board=board.name,
        npu=board.npu.config if board.npu else None,
        versions={"model_sha256": model.sha256, "sdk": metadata.version("npu-sdk"), "compiler": None},
        fits=False,
        shortfall=str(error),
        bytes_short=error.bytes_short if isinstance(error, NoRoom) else {},
        spare_flash=error.spare_flash if isinstance(error, NoRoom) else None,
        cpu_clock_hz=board.cpu.clock_hz,
        npu_cycles_estimated=None,
        arena_bytes=0,
        state_bytes=0,
        constant_bytes=0,
        cpu_constant_bytes=0,
        pool_memories={},
        board_ram_bytes=board.arena_memory.size if board.arena_memory else None,
        board_flash_bytes=board.constants_memory.size if board.constants_memory else None,
        notes=list(model.notes),
        quantization_errors=model.quantization_errors,
        inputs=inputs,
        outputs=outputs,
        operators=[],
        steps=[],
    )
    return report if isinstance(error, UserError) else replace(report, tool_error=str(error))
