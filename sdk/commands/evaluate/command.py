"""Build one image, and stream a data set through it."""

import itertools
import math
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from sdk.commands import stages
from sdk.commands.building import choose_builder
from sdk.commands.declaring import command
from sdk.commands.evaluate.scoring import Classification, Regression, choose_scoring, likelier_order
from sdk.commands.judging import Judge
from sdk.commands.options import EvaluateOptions
from sdk.commands.preparing import prepare_model
from sdk.data import DataSet
from sdk.errors import UserError
from sdk.ir import Array, Graph, TypeRuleError
from sdk.ir.evaluate import Stepper
from sdk.ir.ports import output_names
from sdk.registry.plugins import Plugins
from sdk.report.schema import JsonResult
from sdk.running.session import Session
from sdk.verify.reference import Reference

_CARRIED = "State carries over from sample to sample. If they are independent, use --reset-state."
_RESET = "State is reset before each sample. If they are one stream, use --carry-state."
_FIRST_SAMPLES = 64  # These show the compiler the ranges of floats.
_MEASURED_SAMPLES = 8  # These set the tolerances.


@dataclass(frozen=True, kw_only=True)
class Evaluation(JsonResult):
    """`sdk eval --json` prints these fields. A figure that does not apply to the task is None."""

    schema: int = 1
    board: str
    runner: str
    stand_in: str | None = None
    model_sha256: str
    output: str
    samples: int
    accuracy: float | None = None
    k: int | None = None
    top_k: float | None = None
    class_names: list[str]
    confusion: list[list[int]] | None = None
    mean_absolute_error: float | None = None
    rms_error: float | None = None
    largest_error: float | None = None
    quantization_errors: list[float | None] | None = None
    agreement: float
    first_disagreement: int | None
    verified: bool
    samples_per_second: float
    shortfalls: list[str] = field(default_factory=list)  # Each names a limit that the score has missed.
    notes: list[str]

    @property
    def failed(self) -> bool:
        return not self.verified or bool(self.shortfalls)


@command(EvaluateOptions)
def evaluate(options: EvaluateOptions, plugins: Plugins) -> Evaluation:
    """Score a model on the device with labelled data, as `sdk eval` does."""
    progress, board = options.progress, stages.choose_board(options, plugins)
    builder = choose_builder(board, options, plugins)
    rig = stages.open_rig(board, options, plugins)
    builder = builder.for_rig(rig)
    model = prepare_model(options, board, plugins)
    with progress.stage("Read"):
        data = stages.read_examples(model, options.data, options)
        output = _output_index(model.graph, options.output)
        scoring = choose_scoring(model.graph.outputs[output], data, options.top_k)
        _check_limits(scoring, options)
    builder.require_tools()
    rig.check()
    with progress.stage("Compile"):
        samples = list(itertools.islice(data.inputs(), _FIRST_SAMPLES))
        compiled = stages.compile_model(model, board, options, plugins, samples, builder.ram_beside_pools)

    has_state = bool(model.graph.initial_state)
    carries_state = data.carries_state(model.graph, options.carry_state)
    starts = data.starts or range(len(data))
    resets = starts if has_state and not carries_state else ()
    with progress.stage("Reference"):
        first = samples[: min([_MEASURED_SAMPLES, *resets[1:2]])]
        step = Stepper(model.graph)
        expected = [_expected(step, number, inputs) for number, inputs in enumerate(first)]
        expectation = Reference.of(compiled, first).expectation(expected)
    with ExitStack() as stack:
        with progress.stage(f"Build with {builder.toolchain.name}"):
            elf, interface = stack.enter_context(builder.temporary_image(compiled))

        def stream(session: Session) -> _Tally:
            with progress.stage(f"Run on {rig.runner.name}", len(data)) as advance:
                # A bench may start again on another unit, so each attempt has a judge and a tally of its own.
                judge = Judge(compiled, expectation, len(data), resets)
                return _stream(session, data, model.graph, judge, output, replace(scoring), resets, advance)

        tally = rig.talk(elf, interface, stream, progress)
        judgement = tally.judge.conclude(data.inputs, rig, elf, interface, progress, tally.can_follow)

    if judgement.objections and not (judgement.mismatches or judgement.fault):
        raise UserError(" ".join(judgement.objections))
    notes = [
        *(model.notes if options.front_end or options.camera else ()),
        *data.notes,
        *[_CARRIED if carries_state else _RESET] * has_state,
        *(likelier_order(tally.scoring, data.class_names) if options.class_names is None else ()),
    ]
    wrong_runs = (set(tally.differing) - judgement.excused) | (
        {judgement.fault.sample} if judgement.fault else set()
    )
    disagreeing = {bisect_right(starts, run) - 1 for run in wrong_runs}
    result = Evaluation(
        board=board.name,
        runner=rig.runner.name,
        stand_in=rig.stand_in_machine,
        model_sha256=model.sha256,
        output=f"output_{output}",
        samples=len(starts),
        class_names=list(data.class_names),
        agreement=(len(starts) - len(disagreeing)) / len(starts),
        quantization_errors=model.quantization_errors,
        first_disagreement=min(disagreeing, default=None),
        verified=judgement.passed,
        samples_per_second=round(len(starts) / tally.seconds, 1),
        notes=notes,
        **tally.scoring.figures(),
    )
    return replace(result, shortfalls=_shortfalls(result, options))


def _check_limits(scoring: Classification | Regression, options: EvaluateOptions) -> None:
    if isinstance(scoring, Regression) and options.min_accuracy is not None:
        raise UserError(
            "These labels are values and not classes, so they have no accuracy. Use --max-rms-error."
        )
    if isinstance(scoring, Classification) and options.max_rms_error is not None:
        raise UserError("These labels are classes, so there is no RMS error. Use --min-accuracy.")


def _shortfalls(result: Evaluation, options: EvaluateOptions) -> list[str]:
    accuracy, error = result.accuracy or 0, math.inf if result.rms_error is None else result.rms_error
    if options.min_accuracy is not None and accuracy < options.min_accuracy:
        return [f"accuracy is {accuracy:.6g} on {result.samples:,} samples, below {options.min_accuracy:g}"]
    if options.max_rms_error is not None and not error <= options.max_rms_error:
        return [f"rms_error is {error:.6g} on {result.samples:,} samples, above {options.max_rms_error:g}"]
    return []


def _output_index(graph: Graph, output: str | None) -> int:
    names, count = output_names(graph), len(graph.outputs)
    if output is None and count > 1:
        ports = zip(names.labels, graph.outputs, strict=True)
        choices = "; ".join(f"{label}, {value.type}" for label, value in ports)
        raise UserError(f"The model has {count} outputs. Say which to score with --output: {choices}.")
    return 0 if output is None else names.position(output)


@dataclass(frozen=True)
class _Tally:
    scoring: Classification | Regression
    judge: Judge
    differing: list[int]
    seconds: float
    can_follow: bool


def _expected(step: Stepper, number: int, inputs: list[Array]) -> list[Array]:
    try:
        return step(inputs)
    except TypeRuleError as error:
        raise UserError(
            f"The model cannot run on sample {number}, counting from 0 ({error}). Correct or remove it."
        ) from None


def _stream(
    session: Session,
    data: DataSet,
    graph: Graph,
    judge: Judge,
    output: int,
    scoring: Classification | Regression,
    resets: Sequence[int],
    advance: Callable[[int], None],
) -> _Tally:
    step, differing, start = Stepper(graph), [], time.monotonic()
    fresh = set(resets)
    for number, (inputs, label) in enumerate(data):
        if number in fresh:
            session.reset()
            step = Stepper(graph)
        expected, actual = _expected(step, number, inputs), session.run(inputs)
        if label is not None:
            scoring.add(actual[output], label)
        if not judge.add(number, expected, actual):
            differing.append(number)
        advance(number + 1)
    return _Tally(scoring, judge, differing, time.monotonic() - start, judge.can_follow(session))
