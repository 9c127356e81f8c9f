"""`sdk deploy`: the whole flow, from import to a verified report."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from sdk.commands import stages
from sdk.commands.building import Builder, build_stand_in, choose_builder
from sdk.commands.built_folder import (
    ARRAYS,
    DESCRIPTION,
    FIRMWARE,
    OUTPUTS,
    PAGE,
    REPORT,
    STAND_IN_FIRMWARE,
    TRACE,
    UART_LOG,
    Bundle,
    Description,
    StandInImage,
    keeping_log,
    npz,
    numbered,
)
from sdk.commands.declaring import command
from sdk.commands.following import Fault, Follower, require_right_passes
from sdk.commands.judging import run_and_judge
from sdk.commands.options import DeployOptions
from sdk.commands.preparing import prepare_model
from sdk.commands.probing import Prober
from sdk.commands.recipe import all_options
from sdk.commands.stale_reports import withdrawing_reports
from sdk.commands.stand_ins import NoStandIn, may_need_stand_in, nearest_stand_in
from sdk.commands.trace.layers import check_size, trace_layers
from sdk.commands.trace.wrong_step import first_difference
from sdk.compiler.compiled import Compiled
from sdk.compiler.refusals import TooLarge
from sdk.errors import SdkError, ToolError, UserError
from sdk.host.progress import Progress
from sdk.ir import Samples
from sdk.project.build import build
from sdk.project.folder import OutputFolder
from sdk.project.image_interface import Interface
from sdk.project.library import with_measured_stack
from sdk.project.self_test import SelfTest
from sdk.registry.plugins import Plugins
from sdk.report.budget import parse_budget, require_measured, with_budget
from sdk.report.html import render_page, render_unfinished
from sdk.report.memory_map import MemoryMap
from sdk.report.schema import Report
from sdk.report.stages import report_plan, with_image, with_result
from sdk.running.session import Session
from sdk.verify.answers import Answers
from sdk.verify.compare import Mismatch, stacked
from sdk.verify.evidence import evidence_notes
from sdk.verify.half_precision import largest_error, require_near_float32
from sdk.verify.reference import Expectation, Reference
from sdk.verify.regions import altered_regions
from sdk.verify.steps import Values


@command(DeployOptions)
def deploy(options: DeployOptions, plugins: Plugins) -> Report:
    """Compile a model, build it, run it and check its outputs, as `sdk deploy` does.

    It raises UserError or ToolError. Outputs that differ are no error: see the report's `verified`.
    """
    title, board = stages.model_title(options.model, options.name), str(options.board)
    with suppress(UserError):  # A page needs the board's name even if there is no such board.
        board = plugins.find_board(options.board).name
    path, spelled = stages.output_folder(options, title, board), all_options(options, board)

    def page_for(error: BaseException) -> bytes:
        if not isinstance(error, TooLarge):
            return render_unfinished(title, board, spelled, error)
        memory = MemoryMap.of(error.compiled)
        report = report_plan(error.compiled, stages.npu_is_off(options, plugins), error, memory)
        return render_page(error.compiled, memory, replace(report, options=spelled), title)

    with withdrawing_reports(path, page_for):
        return _deploy(options, plugins, title, path)


def _deploy(options: DeployOptions, plugins: Plugins, title: str, path: Path) -> Report:
    progress, limits = options.progress, parse_budget(options.budget)
    board = stages.choose_board(options, plugins)
    builder, rig = choose_builder(board, options, plugins, title, options.name), None
    if not options.no_run:
        rig = stages.open_rig(board, options, plugins)
        builder = builder.for_rig(rig)
    elif may_need_stand_in(board, plugins.runners()):
        with suppress(UserError):  # `sdk run` has no toolchain, so the folder brings the image for one.
            builder = replace(builder, stand_in=nearest_stand_in(board, plugins))

    model = prepare_model(options, board, plugins)
    with progress.stage("Compile"):
        data = stages.samples_for_compiling(model, board, options)
        samples = data.samples if data else []
        compiled = stages.compile_model(model, board, options, plugins, samples, builder.ram_beside_pools)
    builder.require_tools()
    if rig:
        rig.check()
    with progress.stage("Reference"):
        data = data or stages.read_samples(model, options)
        if options.trace:
            check_size(model, len(data.samples))
        expectation = Reference.of(compiled, data.samples).expectation(data.outputs)
        if not rig:
            require_right_passes(compiled, data.samples)
        float32_error = None if rig else require_near_float32(compiled, expectation)
    memory = MemoryMap.of(compiled)
    report = report_plan(compiled, stages.npu_is_off(options, plugins), memory=memory)
    notes = [
        *data.notes,
        *report.notes,
        *evidence_notes(expectation.outputs, expectation.reference.constant_outputs),
    ]
    report = replace(
        report,
        options=all_options(options, board.name),
        tolerance=expectation.reported_tolerance,
        notes=notes,
        float32_error=float32_error,
    )

    # A refusal so far leaves an earlier deploy's sources and firmware whole.
    with OutputFolder(path) as folder:
        image = _install(folder, builder, compiled, expectation, Answers.of(expectation), report, options)
        report = image.report
        if rig:
            with keeping_log(folder, rig):
                prober = Prober(compiled, plugins, builder, rig)
                report = _run_and_verify(folder, image, prober, expectation, options)
        report = with_budget(report, limits)
        require_measured(report, limits)
        folder.add(PAGE, render_page(compiled, memory, report, title))
        folder.add(REPORT, report.to_json().encode())
    return replace(report, folder=path)


@dataclass(frozen=True)
class _Installed:
    """`elf` and `interface` are those of the image to run, which may be the stand-in's."""

    elf: Path
    interface: Interface
    report: Report
    board_interface: Interface
    stand_in_image: StandInImage | None = None


def _install(
    folder: OutputFolder,
    builder: Builder,
    compiled: Compiled,
    expectation: Expectation,
    answers: Answers,
    report: Report,
    options: DeployOptions,
) -> _Installed:
    """Write the project into the folder and build it, with the first sample as its test at boot."""
    outputs, tolerances = (
        [stack[0, ...] for stack in answers.outputs],
        expectation.tolerances(0, expectation.outputs[0]),
    )
    project = builder.render(compiled, SelfTest(answers.samples[0], outputs, tolerances))
    with options.progress.stage(f"Build with {builder.toolchain.name}"):
        images = [FIRMWARE, *[STAND_IN_FIRMWARE] * bool(builder.stand_in)]
        later = [*[TRACE] * options.trace, *images, ARRAYS, DESCRIPTION, UART_LOG, OUTPUTS, PAGE, REPORT]
        folder.begin({**project.files, **compiled.program.files}, later)
        image = build(project)
    will_not_run = options.no_run or builder.stand_in
    if will_not_run and (objections := altered_regions(compiled.program, image.elf)):
        raise ToolError(objections[0])
    report = with_image(report, compiled, image)
    if image.sizes:
        header = f"model/{builder.prefix}.h"
        folder.add(header, with_measured_stack(project.files[header], image.sizes.stack_bytes))
    installed = _Installed(folder.add(FIRMWARE, image.elf), project.interface, report, project.interface)
    if stand_in := builder.stand_in:
        unless_needed = suppress(NoStandIn) if options.no_run else nullcontext()
        with unless_needed, options.progress.stage("Build the stand-in"):
            elf, interface = build_stand_in(project, stand_in)
            path, described = folder.add(STAND_IN_FIRMWARE, elf), StandInImage(stand_in, interface)
            installed = replace(installed, elf=path, interface=interface, stand_in_image=described)
    _add_bundle(folder, compiled, installed, answers)
    return installed


def _run_and_verify(
    folder: OutputFolder, image: _Installed, prober: Prober, expectation: Expectation, options: DeployOptions
) -> Report:
    compiled, rig, progress = prober.deployed, prober.rig, options.progress
    samples, exact = expectation.reference.samples, expectation.outputs
    result, judgement = run_and_judge(compiled, expectation, rig, image.elf, image.interface, progress)
    problems: list[Mismatch | str] = [*judgement.mismatches]
    if judgement.passed and not expectation.reference.is_exact:
        if judgement.excused and not image.report.tolerance:  # The outputs are discrete, but not bit-exact.
            image = replace(image, report=replace(image.report, tolerance=1.0))
        # Where the device has rounded otherwise and is right, later runs are held to what it returned.
        answers = Answers.of(expectation, result.outputs, judgement.excused)
        _add_bundle(folder, compiled, image, answers)
        if 0 in judgement.excused and not result.self_test_passed:
            image = _install(folder, prober.builder, compiled, expectation, answers, image.report, options)
            result = rig.run(image.elf, image.interface, samples, Progress())
            problems += answers.compare(result.outputs)
    folder.add(OUTPUTS, npz(numbered("output", result.outputs)))

    report = replace(image.report, notes=[*image.report.notes, *judgement.notes])
    if judgement.passed and judgement.excused:
        note = (
            f"The outputs differ from the reference on {len(judgement.excused):,} of the samples, first on "
            f"sample {min(judgement.excused)}. Every step is right there, so rounding explains it."
        )
        report = replace(report, notes=[*report.notes, note])
    if options.precision == "fp16":
        report = replace(report, float32_error=largest_error(stacked(exact), result.outputs))
    fault = judgement.fault
    if options.trace:
        report, found = _with_trace(report, folder, image, prober, samples, progress)
        fault = fault or (None if compiled.tolerance else found)
    if fault:
        report = _with_fault(report, prober, fault, options)
        problems.append(str(report.first_difference))
    problems += judgement.objections
    report = replace(report, stand_in=rig.stand_in_machine)
    return with_result(report, rig.runner.name, result, problems, len(samples), judgement.followed)


def _with_fault(report: Report, prober: Prober, fault: Fault, options: DeployOptions) -> Report:
    """A failure of the search inside a region must not hide the fault."""
    try:
        with options.progress.stage("Find the layer"), prober.plugins.blaming():
            return replace(report, first_difference=first_difference(prober, fault, options.find_layer))
    except SdkError as error:
        notes = [*report.notes, f"The wrong layer in the region was not found. {error}"]
        return replace(report, first_difference=first_difference(prober, fault, searches=False), notes=notes)


def _with_trace(
    report: Report,
    folder: OutputFolder,
    image: _Installed,
    prober: Prober,
    samples: Samples,
    progress: Progress,
) -> tuple[Report, Fault | None]:
    """Follow every sample, and save every layer's output. Also return any fault that this shows."""
    follower = Follower(prober.deployed)

    def follow_all(session: Session) -> list[Values]:
        with progress.stage("Follow steps"):
            return [
                follower.follow(session, number, sample)[0].values for number, sample in enumerate(samples)
            ]

    runs = prober.rig.talk(image.elf, image.interface, follow_all, progress)
    trace = trace_layers(prober, samples, runs, progress)
    folder.add(TRACE, npz(trace.arrays))
    return replace(report, trace=trace.layers, notes=[*report.notes, *trace.notes]), follower.fault


def _add_bundle(folder: OutputFolder, compiled: Compiled, image: _Installed, answers: Answers) -> None:
    """Add what `sdk run` needs to judge the image without the model."""
    description = Description(
        board=compiled.board,
        interface=image.board_interface,
        report=image.report,
        settled=bool(answers.settled.any()),
        runs_alone=not compiled.board.lacks_transport,
        stand_in_image=image.stand_in_image,
    )
    for name, content in Bundle(description, answers).files().items():
        folder.add(name, content)
