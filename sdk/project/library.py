"""Write a planned Program as a C library."""

import re
from importlib import metadata

from sdk.c.syntax import c_comment, c_literal, c_type
from sdk.compiler.compiled import Compiled
from sdk.compiler.footprint import ample_stack
from sdk.host.templating import templates
from sdk.ops.control import MOST_ITERATIONS
from sdk.project.blob import Blob
from sdk.project.constant_table import ConstantTable
from sdk.project.feeding import feeding_sentences
from sdk.project.guards import Guards
from sdk.project.kernel_table import KernelTable
from sdk.project.schedule import ScheduleWriter, loop_depth
from sdk.project.self_test import SelfTest


def render_model(
    compiled: Compiled,
    title: str,
    prefix: str,
    recipe: str,
    test: SelfTest | None = None,
    blob: Blob | None = None,
) -> dict[str, str]:
    """Return the model's own files, by name. The banner gives `recipe` as the options that shaped them."""
    program, polling = compiled.program, compiled.options.polling
    guards, constants = Guards(program, prefix), ConstantTable(prefix)
    kernels = KernelTable(program, guards, prefix, polling=polling, has_blob=blob is not None)
    writer = ScheduleWriter(compiled, prefix, guards, kernels, constants, blob)

    def runs(is_fallback: bool) -> dict[str, object]:
        return {
            "run": writer.run(is_polled=False, is_fallback=is_fallback),
            "polled": writer.run(is_polled=True, is_fallback=is_fallback) if polling else None,
        }

    # The schedule is written first, since that names the constants.
    schedule = {"init": writer.init(), **runs(is_fallback=False), "reset": writer.reset()}
    fallback = runs(is_fallback=True) if guards.required else {}
    definitions = kernels.definitions(constants)
    ports = (*program.inputs, *program.outputs)
    context = {
        **schedule,
        "title": c_comment(title),
        "version": metadata.version("npu-sdk"),
        "sha256": compiled.model.sha256,
        "has_copied_constants": bool(program.copied_constants),
        "options": c_comment(recipe, len(recipe)),
        "board": compiled.board,
        "prefix": prefix,
        "PREFIX": prefix.upper(),
        "program": program,
        "feeding": list(feeding_sentences(compiled.model)),
        "filling_runs": compiled.model.filling_runs,
        "plan": compiled.plan,
        "stack_bytes": ample_stack(program),
        "guards": guards,
        "kernels": kernels,
        "definitions": definitions,
        "constants": constants,
        "hot_constants": compiled.fast_memory.constants,
        "loop_depth": loop_depth(program.body),
        "has_step_loops": writer.has_step_loops,
        "loop_limit": MOST_ITERATIONS,
        "polling": polling,
        "blob": blob,
        "test": test,
        # A kernel may round to half precision inside, which only its text shows.
        "uses_half": "sdk_half" in definitions or any(port.type.dtype == "float16" for port in ports),
        "c_type": c_type,
        "c_literal": c_literal,
        "c_comment": c_comment,
    }
    folder = templates("sdk.templates", "model")

    def render(template: str, **more: object) -> str:
        return folder.get_template(f"{template}.j2").render(context | more)

    parts = ["kernels.h", "kernels.c"]
    parts += [] if blob else ["constants.h", "constants.c"]
    parts += ["self_test.c"] if test else []
    files = {f"{prefix}.h": render("model.h"), f"{prefix}.c": render("model.c")}
    files |= {f"{prefix}_{part}": render(part) for part in parts}
    return files | ({f"{prefix}_fallback.h": render("fallback.h", **fallback)} if fallback else {})


def with_measured_stack(header: bytes, stack_bytes: int) -> bytes:
    """Return the model's header with the depth that its build has shown in place of the estimate."""
    measured = b"_STACK_BYTES %du /* measured in this build */" % stack_bytes
    return re.sub(rb"_STACK_BYTES \d+u /\* a generous estimate \*/", measured, header, count=1)
