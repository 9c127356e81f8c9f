"""`sdk survey`: which boards a model fits, and how quick it is on each."""

import gc
import math
import os
import pickle
import warnings
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from sdk.commands import stages
from sdk.commands.declaring import command
from sdk.commands.option_groups import FilePath
from sdk.commands.options import SurveyOptions
from sdk.commands.preparing import prepare_model
from sdk.commands.survey.boards import Question, inspector, unplanned
from sdk.errors import ToolError, UserError
from sdk.frontends.frontend import ImportSettings
from sdk.hardware.board import Board
from sdk.host.collector import OBJECTS_BETWEEN_COLLECTIONS
from sdk.host.workers import Workers
from sdk.ir import Graph
from sdk.ir.model import Model
from sdk.ir.pickling import pickled
from sdk.registry.plugins import Plugins
from sdk.report.schema import Report

_MOST_JOBS = 8  # Each process holds the whole model, and more would save little.


@command(SurveyOptions)
def survey(options: SurveyOptions, plugins: Plugins) -> list[Report]:
    """Return a report for each board, as `sdk survey` does: those that fit first, the quickest first.

    A board that cannot run the model, or for which a tool fails, has a report that says so.
    """
    boards, ram_limit = _boards(options, plugins), stages.ram_limit(options)
    # The model is quantised once, so --max-error can save time on only one board.
    model = prepare_model(options, max(boards.values(), key=lambda board: board.npu is not None), plugins)
    needs_samples = options.precision != "fp32" or options.input is not None
    samples = stages.read_samples(model, options).samples if needs_samples else []
    question = Question(stages.compiler_options(options), ram_limit, options.no_npu, samples)
    reports = []
    with (
        options.progress.stage("Survey", len(boards)) as advance,
        closing(_reports(model, boards, question, options, plugins)) as arriving,
    ):
        for report in arriving:
            commands = list(model.quantize_commands) if report.npu else []
            reports.append(replace(report, quantize_commands=commands))
            advance(len(reports))
    refusals = {None if each.bytes_short or each.tool_error else each.shortfall for each in reports}
    if len(refusals) == 1 and (refusal := refusals.pop()):
        raise UserError(refusal)  # No board is at fault where all give one reason.
    return sorted(reports, key=_rank)


def _boards(options: SurveyOptions, plugins: Plugins) -> dict[str, Board]:
    """Return the boards that were asked for, each by the name or the path that finds it."""
    names = [options.board] if isinstance(options.board, str | Path) else options.board
    names = names or [board.name for board in plugins.all_boards() if not board.is_host]
    boards = {str(name): plugins.find_board(name) for name in names}
    return {name: board.without_npu() if options.no_npu else board for name, board in boards.items()}


def _reports(
    model: Model, boards: Mapping[str, Board], question: Question, options: SurveyOptions, plugins: Plugins
) -> Generator[Report, None, None]:
    batches = _like_boards(boards)
    jobs = min(options.jobs or min(os.cpu_count() or 1, _MOST_JOBS), len(batches))
    is_built = isinstance(options.model, Graph) or isinstance(options.front_end, Graph)
    if jobs <= 1 or is_built:  # Another process could not rebuild a user's graph.
        yield from map(inspector(model, question, plugins), boards)
        return
    changes = options.calibrate, options.hop, options.front_end, options.camera
    is_as_imported = all(each is None for each in changes)
    source = (options.model, stages.import_settings(options)) if is_as_imported else pickled(model)
    workers = Workers[str, Report](_inspector_in_worker, source, question, options.plugin)
    with closing(workers.answers(batches, jobs)) as answers:
        for name, answer in answers:
            yield unplanned(model, boards[name], answer) if isinstance(answer, ToolError) else answer


def _like_boards(boards: Mapping[str, Board]) -> list[list[str]]:
    """Group the boards that can share compiled regions or kernels. The slowest groups come first."""
    groups = defaultdict[tuple[str, frozenset[str]], list[str]](list)
    for name, board in boards.items():
        groups[board.npu.config if board.npu else "", board.cpu.features].append(name)
    order = sorted(groups, key=lambda key: (not key[0], -len(groups[key])))
    return [groups[key] for key in order]


def _inspector_in_worker(
    source: tuple[FilePath, ImportSettings] | bytes,
    question: Question,
    plugin_files: FilePath | Sequence[FilePath],
) -> Callable[[str], Report]:
    """Prepare a worker. It imports the file again, or takes the pickle of a model that we have changed."""
    warnings.simplefilter("ignore")  # The survey's own process has shown those about plugins and boards.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    plugins = Plugins.load(plugin_files)
    if isinstance(source, bytes):
        return inspector(pickle.loads(source), question, plugins)
    return inspector(stages.import_model(source[0], plugins, source[1]), question, plugins)


def _rank(report: Report) -> tuple[bool, float, str]:
    """Rank those that fit by their time, and the others by how much they lack."""
    figure = report.latency_us_estimated if report.fits else sum(report.bytes_short.values()) or None
    return not report.fits, math.inf if figure is None else figure, report.board
