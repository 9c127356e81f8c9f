"""`sdk export`: the model library alone, packaged for the user's own build system."""

from collections.abc import Iterator
from dataclasses import replace

from sdk.commands import stages
from sdk.commands.built_folder import REPORT
from sdk.commands.declaring import command
from sdk.commands.following import require_right_passes
from sdk.commands.options import ExportOptions
from sdk.commands.preparing import prepare_model
from sdk.commands.recipe import recipe
from sdk.commands.simulate.linking import stand_in_files
from sdk.compiler.compiled import Compiled
from sdk.compiler.fit import compile_to_fit
from sdk.errors import UserError
from sdk.hardware.architecture import Architecture
from sdk.host.templating import templates
from sdk.project.blob import Blob
from sdk.project.folder import OutputFolder
from sdk.project.library import render_model
from sdk.project.render import Library, firmware_files, render_library
from sdk.project.self_test import SelfTest
from sdk.registry.plugins import Plugins
from sdk.report.schema import Report
from sdk.report.stages import report_plan
from sdk.verify.evidence import evidence_notes
from sdk.verify.half_precision import require_near_float32
from sdk.verify.reference import Expectation, Reference

# What each format adds to the library: templates by path. PREFIX stands for --name.
_FORMATS = {
    "cmake": {"PREFIX.ld": "sections.ld"},
    "zephyr": {
        "zephyr/module.yml": "zephyr_module.yml",
        "zephyr/Kconfig": "zephyr_kconfig",
        "zephyr/CMakeLists.txt": "zephyr.cmake",
        "zephyr/PREFIX.ld": "zephyr_sections.ld",
    },
    "cmsis": {
        "PREFIX.ld": "sections.ld",
        "PREFIX.clayer.yml": "model.clayer.yml",
        "sdk_runtime.clayer.yml": "runtime.clayer.yml",
    },
}
_RTOS_HOOKS = {"freertos": "sdk_freertos.c", "cmsis-rtos2": "sdk_cmsis_rtos2.c"}
_COMPUTED_SAMPLES = 8  # These show whether the outputs move. Half precision is held to float32 on all.
_MEASURED_SAMPLES = 3  # These set the tolerances of the self-test, which usually has only the first.
_MOST_TESTED_HOPS = 64  # The self-test fills a sliding window, since its first hop tests no kept rows.


@command(ExportOptions)
def export(options: ExportOptions, plugins: Plugins) -> Report:
    """Write a model's C library for the user's own firmware, as `sdk export` does. Nothing is built."""
    board, title = stages.choose_board(options, plugins), stages.model_title(options.model, options.name)
    model = prepare_model(options, board, plugins)
    with options.progress.stage("Compile"):
        data = stages.samples_for_compiling(model, board, options)
        samples = data.samples if data else []
        choices = replace(
            stages.compiler_options(options),
            polling=options.polling,
            vendor_driver=options.vendor_driver,
            npu_irq_priority=options.npu_irq_priority,
        )
        with stages.advising_to_quantize(model):
            compiled = compile_to_fit(
                model, board, choices, plugins.open_targets, samples, stages.ram_limit(options)
            )
    if options.vendor_driver and not all(s.region.vendor_driver for s in compiled.program.steps if s.region):
        raise UserError(f"The NPU of {board.name} has only one driver. Leave out --vendor-driver.")
    with options.progress.stage("Reference"):
        data = data or stages.read_samples(model, options)
        runs = min(model.filling_runs, len(data.samples), _MOST_TESTED_HOPS)
        count = None if options.precision == "fp16" else max(runs, _COMPUTED_SAMPLES)
        reference = Reference.of(compiled, data.samples[:count])
        expectation = reference.expectation(
            data.outputs and data.outputs[:count], max(runs, _MEASURED_SAMPLES)
        )
        require_right_passes(compiled, data.samples)
        float32_error = require_near_float32(compiled, expectation)
    test = _self_test(expectation, runs)
    files = _files(options, title, compiled, test, plugins.library_architecture(board))
    files |= stand_in_files(board, plugins)
    report = report_plan(compiled, stages.npu_is_off(options, plugins))
    notes = [*data.notes, *report.notes, *_notes(options, compiled, reference)]
    notes += evidence_notes(expectation.outputs, reference.constant_outputs)
    report = replace(report, notes=notes, float32_error=float32_error)
    path = stages.output_folder(options, title, board.name, options.format)
    with OutputFolder(path) as folder:
        folder.begin(files, later=[REPORT])
        folder.add(REPORT, report.to_json().encode())
    return replace(report, folder=path)


def _self_test(expectation: Expectation, runs: int) -> SelfTest:
    """Play the first samples, though in floats only as many as have had their tolerances measured."""
    last = min(runs, len(expectation.measured) or runs) - 1
    samples, outputs = expectation.reference.samples, expectation.outputs[last]
    return SelfTest(samples[last], outputs, expectation.tolerances(last, outputs), earlier=samples[:last])


def _files(
    options: ExportOptions, title: str, compiled: Compiled, test: SelfTest, architecture: Architecture
) -> dict[str, bytes]:
    blob = Blob.holding(compiled.program) if options.blob else None
    own = render_model(compiled, title, options.name, recipe(options, compiled.board), test, blob)
    shared = {**compiled.program.sources, **(firmware_files("export") if blob else {})}
    texts = render_library(Library(options.name, own, (), 0, architecture, shared))
    uses_npu = any(step.region for step in compiled.program.steps)
    hooks = _RTOS_HOOKS[options.rtos] if options.rtos and uses_npu else None
    if hooks:
        texts[hooks] = firmware_files("rtos")[hooks]
        texts["CMakeLists.txt"] += _render("rtos.cmake", prefix=options.name, hooks=hooks)
    context = {
        "prefix": options.name,
        "PREFIX": options.name.upper(),
        "own": sorted(own),
        "shared": sorted(texts.keys() - own.keys() - {"CMakeLists.txt"}),
        "uses_half": "sdk_half" in own[f"{options.name}.h"],
        "npu_reach": [each for each in compiled.board.memories if each.npu_reachable and uses_npu],
        "npu": compiled.board.npu if uses_npu and not options.vendor_driver else None,
    }
    added = _FORMATS[options.format]
    if options.format == "zephyr" and context["npu"]:
        added = added | {"zephyr/sdk_zephyr.c": "zephyr_hooks.c"}
    for path, name in added.items():
        texts[path.replace("PREFIX", options.name)] = _render(name, **context)
    if options.format == "cmsis":
        del texts["CMakeLists.txt"]
    files = {path: text.encode() for path, text in texts.items()}
    return files | ({f"{options.name}_constants.bin": blob.data} if blob else {})


def _render(name: str, **context: object) -> str:
    return templates("sdk.templates", "export").get_template(f"{name}.j2").render(context)


def _notes(options: ExportOptions, compiled: Compiled, reference: Reference) -> Iterator[str]:
    if options.rtos and not any(step.region for step in compiled.program.steps):
        yield "This model does not use an NPU, so it needs no hooks for the RTOS, and has none."
    if reference.rounding_matters:
        yield (
            "In this model a legal rounding of floats can change the outputs. If the self-test fails where "
            "`sdk deploy` passes, export with another sample as --input."
        )
    if compiled.options.polling and any(s.region and not s.region.polled for s in compiled.program.steps):
        yield "This NPU's driver cannot be polled, so a poll waits for each of its steps."
