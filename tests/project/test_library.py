"""The generated C as a firmware engineer meets it: to read, to place, and to build with other flags."""

import hashlib
import re
import subprocess
from importlib import metadata

import numpy as np
import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile
from sdk_plugins.cortex_m.target import CortexM

import sdk
from sdk import ops
from sdk.c.names import unique_name, with_final_names
from sdk.compiler.compiled import describe_operators
from sdk.errors import ToolError
from sdk.ir import Graph, constant, parameter
from sdk.ir.model import Model, SourceOperator
from sdk.ops.control import MOST_ITERATIONS
from sdk.project.render import firmware_files
from tests.plugins.cortex_m.test_helium import one_of_each
from tests.plugins.ethos_u.support import DIGITS
from tests.support.layers import FLOAT32, INT8, INT16, Layers
from tests.support.shared import REPOSITORY

M4 = "-mcpu=cortex-m4 -mfloat-abi=hard"
M55 = "-mcpu=cortex-m55 -mfloat-abi=hard"
STRICT = "-std=c99 -Wall -Wextra -Werror -fno-strict-aliasing"
KERAS = REPOSITORY / "tests/keras_models"


def compile_c(folder, flags, *names, compiler="arm-none-eabi-gcc"):
    sources = names or [path.name for path in folder.glob("*.c")]
    command = [compiler, *STRICT.split(), *sources, *flags.split()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def dense(*formats):
    layers = Layers()
    for layers.format in formats:
        layers.dense(3, 24, 8)
    return layers


def test_the_schedule_has_one_described_call_for_each_step(tmp_path):
    report = sdk.export(DIGITS, "mps2-an386", out=tmp_path, name="digits")
    schedule = (tmp_path / "digits.c").read_text()
    steps = re.findall(
        r"/\* Step (\d+): (\w+).*?\n +\* int8\[[\d,]+\] -> int8\[[\d,]+\].*?\*/\n +SDK_STEP\(\1\);\n"
        r" +digits_kernel_\w+\(\n((?: [^\n]+ bytes[^\n]*\*/\n)+)\n",
        schedule,
        re.DOTALL,
    )
    assert [int(number) for number, *_ in steps] == list(range(len(report.steps)))
    assert steps[0][1] == "CONV_2D"
    assert "/* input, 64 bytes */" in steps[0][2]
    assert schedule.count("#if") == 1
    assert "__asm__" not in schedule
    banner = schedule.partition("*/")[0]
    for fact in (
        metadata.version("npu-sdk"),
        hashlib.sha256(DIGITS.read_bytes()).hexdigest(),
        "--board mps2-an386",
    ):
        assert fact in banner
    assert "/" not in banner.removeprefix("/*")


def test_an_overlap_is_pointed_out_just_where_the_addresses_show_one(tmp_path):
    sdk.export(KERAS / "mobilenet_v3.int8.tflite", "mps2-an386", out=tmp_path)
    operand = r"SCRATCH\((\d+)\)\S* +/\* {}, ([\d,]+) bytes?(.*?)\*/"
    calls = re.findall(
        f"{operand.format('input')}.*?{operand.format('output')}",
        (tmp_path / "model.c").read_text(),
        re.DOTALL,
    )
    seen = set()
    for *numbers, note in ((*call[:2], *call[3:]) for call in calls):
        input_, input_bytes, output, output_bytes = (int(each.replace(",", "")) for each in numbers)
        seen.add(meets := input_ < output + output_bytes and output < input_ + input_bytes)
        assert ("overlaps input on purpose" in note) == meets
    assert seen == {True, False}


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("dense/MatMul;dense/BiasAdd", " 'dense/MatMul'"),
        (
            "net/activation_4/Relu;net/batch_normalization_4/FusedBatchNormV3",
            " 'net/activation_4/Relu'",
        ),
        (
            "a_model_with_a_long_name/a_block_with_a_long_name/conv/Relu",
            " '.../a_block_with_a_long_name/conv/Relu'",
        ),
        ("x" * 60, f" '{'x' * 60}'"),
        ("x" * 5000, ""),
    ],
    ids=["short", "fused", "deep", "one word", "endless"],
)
def test_a_layers_name_is_never_cut_in_a_word(name, shown):
    model = Model(Graph([], []), [SourceOperator(0, "ADD", name)], "", [])
    assert describe_operators(model, (0,)) == f"ADD (operator 0){shown}"


def test_final_names_are_the_stems_and_stay_distinct():
    names = [unique_name(*each) for each in (("f", "a"), ("f_v2", "b"), ("f", "c"), ("f", "a"))]
    assert with_final_names(f"{' '.join(names)} size_of_{names[2]}") == "f f_v2 f_v3 f size_of_f_v3"


def test_an_npu_step_is_passed_only_what_it_uses(tmp_path):
    sdk.export(DIGITS, "corstone300", out=tmp_path, polling=True)
    assert "(void)" not in (tmp_path / "model_kernels.c").read_text()
    assert re.search(r"input_0: 64 bytes at SCRATCH\(\d+\)", (tmp_path / "model.c").read_text())


def test_a_helium_kernel_is_not_said_to_have_missed_a_faster_one(tmp_path):
    layers = Layers(INT8)
    layers.add(ops.Mean(axes=(1, 2)), layers.input((1, 5, 5, 16)))
    sdk.export(layers.graph, "corstone300", out=tmp_path, no_npu=True)
    schedule = (tmp_path / "model.c").read_text()
    assert "_mve(" in schedule
    assert "No faster kernel" not in schedule


def test_equal_kernels_share_a_function_and_each_gets_its_own_weights(tmp_path):
    report = dense(FLOAT32, FLOAT32).deploy("host", tmp_path)
    calls = re.findall(r"model_kernel_\w+", (report.folder / "model/model.c").read_text())
    assert len(calls) == 2
    assert len(set(calls)) == 1


@pytest.mark.parametrize(
    ("board", "flags"), [("mps2-an386", M4), ("corstone300", M55), ("mps2-an386", "-mcpu=cortex-m3")]
)
def test_every_function_of_two_models_is_in_its_own_models_code_section(board, flags, tmp_path):
    """At -O0 no helper is inlined."""
    one_of_each(layers := Layers(INT8))
    layers.format = INT16
    layers.dense(2, 600, 4)
    models = {"first": layers.graph, "second": KERAS / "gru_loop.float32.tflite"}
    objects = {}
    for name, model in models.items():
        sdk.export(model, board, out=tmp_path / name, name=name, no_npu=True, polling=True)
        sources = [f"{name}{part}.c" for part in ("", "_kernels", "_constants")]
        done = compile_c(tmp_path / name, f"{flags} -O0 -DSDK_ALLOW_PORTABLE -c", *sources)
        assert done.returncode == 0, done.stderr
        objects[name] = sorted((tmp_path / name).glob("*.o"))
    regions = "".join(
        f'REGION_ALIAS("SDK_{use}", ALL);' for use in ("CODE", "CONSTANTS", "HOT_CONSTANTS", "POOLS")
    )
    (tmp_path / "link.ld").write_text(
        f"MEMORY {{ ALL : ORIGIN = 0, LENGTH = 16M }} {regions}"
        "SECTIONS { INCLUDE first/first.ld INCLUDE second/second.ld .text : { *(.text*) } > ALL }"
    )
    link = f"{flags} -nostartfiles -Tlink.ld -lm -o both.elf"
    done = compile_c(tmp_path, link, *objects["first"], *objects["second"])
    assert done.returncode == 0, done.stderr

    linked = functions(tmp_path / "both.elf")
    for name in models:
        own = [each for path in objects[name] for each in functions(path)]
        # The header's inline functions belong to whichever file includes it.
        own = [(function, section) for function, section in own if function != "sdk_is_unfinished"]
        assert len(own) > 10
        assert {(function, f".{name}.code") for function, _ in own} <= set(linked)
        for function, section in own:
            assert function.endswith(section.removeprefix(f".text.sdk_code.{name}."))
            assert not re.search("[0-9a-f]{8}", function)


def functions(path):
    with path.open("rb") as file:
        elf = ELFFile(file)
        symbols = elf.get_section_by_name(".symtab").iter_symbols()
        defined = (each for each in symbols if each["st_info"]["type"] == "STT_FUNC" and each["st_size"])
        return [(each.name, elf.get_section(each["st_shndx"]).name) for each in defined]


@pytest.mark.parametrize(
    ("board", "formats", "flags", "named"),
    [
        ("corstone300", [INT8], "-mcpu=cortex-m55 -mfloat-abi=soft", "-mfloat-abi=soft"),
        ("corstone300", [INT8], "-mcpu=cortex-m55 -mfloat-abi=soft", "CONFIG_FPU"),
        ("corstone300", [INT8], M4, "-mcpu"),
        ("corstone300", [INT8, FLOAT32], f"{M55} -mcpu=cortex-m55+nomve.fp", "+nomve.fp"),
        ("corstone300", [INT8], f"{M55} -mcpu=cortex-m55+nomve.fp", None),
        ("mps2-an386", [INT8, FLOAT32], f"{M4} -mno-unaligned-access", "-mno-unaligned-access"),
        ("mps2-an386", [FLOAT32], f"{M4} -mno-unaligned-access", None),
        ("mps2-an386", [INT8], "-mcpu=cortex-m4 -mfloat-abi=soft", None),
        ("mps2-an386", [INT8], f"{M4} -mbig-endian", "little-endian"),
    ],
)
def test_a_build_stops_only_if_it_loses_a_kernel_that_the_model_uses(board, formats, flags, named, tmp_path):
    sdk.export(dense(*formats).graph, board, out=tmp_path, no_npu=True)
    errors = re.findall("error: (.*)", compile_c(tmp_path, f"{flags} -c").stderr)
    assert len(errors) == bool(named), errors
    if named:
        assert named in errors[0]
        assert "define SDK_ALLOW_PORTABLE" in errors[0]
        assert compile_c(tmp_path, f"{flags} -c -DSDK_ALLOW_PORTABLE").stderr == ""


def test_a_deploy_shows_why_its_flags_are_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("CFLAGS", "-mfloat-abi=soft")
    with pytest.raises(ToolError, match=r"loses the fast MVE kernels.*-mfloat-abi=soft.*SDK_ALLOW_PORTABLE"):
        dense(INT8).deploy("corstone300", tmp_path, no_npu=True)


def test_a_guard_may_be_a_bare_test(tmp_path, monkeypatch):
    monkeypatch.setattr(CortexM, "guard", lambda self, node: "defined(ACME) || 0 > '\"'")
    with pytest.raises(
        ToolError, match=r"fast cortex-m kernels. They need defined\(ACME\).*SDK_ALLOW_PORTABLE"
    ):
        dense(INT8).deploy("mps2-an386", tmp_path)
    counts = []
    for define in ("ACME", "SDK_ALLOW_PORTABLE"):
        monkeypatch.setenv("CFLAGS", f"-D{define}")
        counts.append(dense(INT8).deploy("mps2-an386", tmp_path / define).cpu_instructions)
    assert 2 * counts[0] < counts[1]


def test_a_blob_cannot_serve_portable_kernels(tmp_path):
    sdk.export(dense(INT8).graph, "mps2-an386", out=tmp_path, blob=True, polling=True)
    assert compile_c(tmp_path, f"{M4} -c").stderr == ""
    assert "The blob has no weights" in compile_c(tmp_path, "-mcpu=cortex-m3 -c -DSDK_ALLOW_PORTABLE").stderr


def test_a_compiler_without_gnu_assembly_loses_kernels_and_an_unknown_one_is_refused(tmp_path):
    (tmp_path / "sdk_compiler.h").write_text(firmware_files("runtime")["sdk_compiler.h"])
    (tmp_path / "a.c").write_text('#include "sdk_compiler.h"\nassembly SDK_HAS_GNU_ASSEMBLY\n')
    assert "Add it to sdk_compiler.h" in compile_c(tmp_path, "-E -U__GNUC__").stderr
    done = compile_c(tmp_path, "-E -U__GNUC__ -D__IAR_SYSTEMS_ICC__")
    assert (done.stderr, done.stdout.split()[-2:]) == ("", ["assembly", "0"])


@pytest.mark.parametrize(
    ("toolchain", "flags"),
    [
        ("gcc", ""),
        ("gcc", "-flto"),
        ("clang", ""),
        ("clang", "-g0 -funwind-tables"),
        ("clang", "-g0 -fexceptions -flto"),
    ],
)
def test_a_built_image_can_unwind_its_routines(toolchain, flags, tmp_path, monkeypatch):
    # The image has no unwinder for -funwind-tables to refer to.
    monkeypatch.setenv("LDFLAGS", " ".join(f"-Wl,--defsym=__aeabi_unwind_cpp_pr{n}=0" for n in range(2)))
    monkeypatch.setenv("CFLAGS", flags)
    report = dense(INT8).deploy("mps2-an386", tmp_path, toolchain=toolchain)
    with (report.folder / "firmware.elf").open("rb") as file:
        elf = ELFFile(file)
        symbols = {each.name: each["st_value"] for each in elf.get_section_by_name(".symtab").iter_symbols()}
        entries = (each for each in elf.get_dwarf_info(False).CFI_entries() if isinstance(each, FDE))
        tables = {each["initial_location"] & ~1: each.get_decoded().table for each in entries}
    (routine,) = (name for name in symbols if name.startswith("matmul_s8_dsp"))
    depth = max(row["cfa"].offset for row in tables[symbols[routine] & ~1])
    assert depth == symbols[f"sdk_frame_of_{routine}"] > 0


LOOP_CHECK = """
#include <stdio.h>
#include <stdlib.h>
#include "model.h"

static uint8_t scratch[MODEL_SCRATCH_BYTES] SDK_ALIGNED(MODEL_SCRATCH_ALIGN);

int main(int count, char **arguments)
{
    model_t model;
    model_init(&model, scratch, NULL);
    for (int polled = 0; polled < 2; polled++) {
        *model_input_0(&model) = atoi(arguments[count - 1]);
        sdk_status status = polled ? model_start(&model) : model_run(&model);
        while (sdk_is_unfinished(status)) {
            status = model_poll(&model);
        }
        puts(sdk_status_text(status));
    }
    return 0;
}
"""
ENDED, ENDLESS = ["success"] * 2, ["a loop in the model did not end"] * 2


def counting_down(inner=None):
    """Return a loop that takes 2 from a number until it is 0, which an odd one never is."""
    a, b = (parameter(name, (1,), "int32") for name in "ab")
    two = constant(np.int32([2]))
    step = two if inner is None else two + ops.While(*inner)(b)
    return Graph([a], ops.NotEqual()(a, constant(np.int32([0])))), Graph([b], b - step)


def loop_statuses(folder, loop, flags):
    x = parameter("x", (1,), "int32")
    sdk.export(Graph([x], ops.While(*loop)(x)), out=folder, polling=True, input=np.int32([[4]]))
    (folder / "main.c").write_text(LOOP_CHECK)
    done = compile_c(folder, f"-O1 {flags} -o check", compiler="gcc")
    assert done.returncode == 0, done.stderr
    return lambda start: subprocess.check_output([folder / "check", str(start)], text=True).splitlines()


def test_a_loop_ends_at_the_references_bound(tmp_path):
    statuses = loop_statuses(tmp_path, counting_down(), "")
    assert statuses(1) == ENDLESS
    assert statuses(2 * MOST_ITERATIONS) == ENDED
    assert statuses(2 * MOST_ITERATIONS + 2) == ENDLESS


def test_a_define_sets_the_bound_of_each_of_two_nested_loops(tmp_path):
    statuses = loop_statuses(tmp_path, counting_down(inner=counting_down()), "-DSDK_LOOP_LIMIT=5")
    assert (statuses(10), statuses(12)) == (ENDED, ENDLESS)
