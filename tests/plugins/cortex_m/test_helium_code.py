"""The order and the registers of Helium code, the routines' descriptions, and the reasons for refusals."""

import re

import numpy as np
import pytest
from sdk_plugins.cortex_m import helium
from sdk_plugins.cortex_m.helium.common.vector_code import Level, UnsupportedError, VectorCode

import sdk
from sdk import ops
from sdk.api.kernels import OTHER_OPERATOR
from sdk.ir import Quant, constant
from tests.support.layers import FLOAT16, FLOAT32, INT8, INT16, Layers


def exported(layers, folder):
    sdk.export(layers.graph, board="corstone300", no_npu=True, out=folder)
    return "\n".join(path.read_text() for path in sorted(folder.glob("*.c")))


def test_loads_run_ahead_into_idle_registers():
    code = VectorCode(vectors=["q0", "q1"])
    for _ in range(3):
        weights = code.load("load {0}")
        code.effect("first {1}", weights)
        code.effect("second {1}", weights)
    assert code.allocated().lines[Level.ELEMENT] == [
        *("load q0", "first q0", "load q1", "second q0"),
        *("load q0", "first q1", "second q1", "first q0", "second q0"),
    ]


def test_invariants_leave_the_loop_and_keep_their_registers():
    code = VectorCode()
    x = code.emit("load {0}", level=Level.ELEMENT)
    total = code.emit("add {0}, {2}", code.emit("invariant {0}"), x, in_place=True)
    code.effect("store {1}", total)
    lines = code.allocated().lines
    assert lines[Level.ONCE] == ["invariant q0"]
    assert lines[Level.ELEMENT] == ["load q1", "vmov q2, q0", "add q2, q1", "store q2"]


def test_scalars_without_a_register_take_turns_in_the_last():
    code = VectorCode(general=["r4", "r5"])
    for value in (1, 2, 2, 3, 1, 1):
        code.effect("use {1}", code.scalar(value))
    listing = code.allocated()
    assert listing.scalars == {1: "r4"}
    assert listing.lines[Level.ELEMENT] == [
        *("use r4", "mov r5, #2", "use r5", "use r5"),
        *("mov r5, #3", "use r5", "use r4", "use r4"),
    ]


def test_a_ninth_live_value_is_refused():
    code = VectorCode()
    with pytest.raises(UnsupportedError, match="more than 8 vector registers"):
        code.allocated(*(code.emit("make {0}") for _ in range(9)))


@pytest.mark.parametrize(
    ("format_", "depth", "lanes", "busy"),
    [
        (INT8, 64, 16, 0.72),
        (INT8, 144, 16, 0.85),
        (INT8, 576, 16, 0.94),
        (INT16, 64, 8, 0.85),
        (FLOAT32, 32, 4, 0.6),
    ],
)
def test_the_multiplier_is_kept_busy(format_, depth, lanes, busy):
    """A vector multiply takes two cycles, which is the least that a layer can take for so many lanes."""
    (layers := Layers(format_)).dense(48, depth, 32)
    cycles = sdk.inspect(layers.graph, "corstone300", no_npu=True).cpu_cycles_estimated
    assert busy < 2 * 48 * depth * 32 / lanes / cycles < 1


def test_ties_go_away_from_zero_in_lanes_of_every_shift(tmp_path):
    layers, values = Layers(INT8), np.arange(-128, 128)
    for factors in ([1 / 4, 1 / 8, 1 / 16, 1 / 64], [1 / 8] * 4, [1 / 8, 1 / 2, 1, 2], [1 / 2, 1, 2, 4]):
        for rows in (256, 1):
            x = layers.input((rows, 1))
            layers.samples[x][:] = values[:, None] if rows > 1 else -12
            weights = constant(np.ones((4, 1), "int8"), quant=Quant(np.array(factors), (0,) * 4, 0))
            layers.add(ops.FullyConnected(quant=Quant.of(1)), ops.Cast("int8", Quant.of(1))(x), weights)
    report = layers.deploy("corstone300", tmp_path, no_npu=True)
    with np.load(report.folder / "outputs.npz") as outputs:
        eighths = outputs["output_4"][0, :, 0]
    assert [eighths[128 + x] for x in (-20, -12, -4, 4, 12, 20)] == [-3, -2, -1, 1, 2, 3]


def test_a_routine_is_named_for_its_work_and_describes_its_registers_and_weights(tmp_path):
    layers = Layers(INT8)
    layers.conv((1, 4, 4, 40), 8)
    text = exported(layers, tmp_path)
    assert re.search(r"\bconv_s8_mve_4x2_k40\(", text)
    assert re.search(r"r3 +packed weights", text) and "int8 weights[12][16]" in text


@pytest.mark.parametrize(
    ("format_", "build", "reason"),
    [
        (INT8, lambda x: x.depthwise((1, 17, 9, 4), (17, 5)), "window of 17x5 is too large"),
        (INT8, lambda x: x.matmul((7, 5), (7, 3), transpose_a=True), "lie 5 elements apart"),
        (INT8, lambda x: x.add(ops.Add(), x.input((7,)), x.input((7,))), "and it has 7"),
        (INT8, lambda x: x.add(ops.Add(), x.input((9, 2)), x.input((2,))), "rows of 2"),
        (INT8, lambda x: x.add(ops.Transpose((1, 0)), x.input((3, 5))), "and it has 15"),
        (INT8, lambda x: x.add(ops.ResizeBilinear((4, 4)), x.input((1, 2, 2, 2))), "2 channels"),
        (INT8, lambda x: x.add(ops.Softmax(quant=Quant.of(2**-8, -128)), x.input((9, 3))), "have 3 elements"),
        (INT16, lambda x: x.add(ops.Mean((1,)), x.input((1, 9000, 2))), "9000 taps"),
        (FLOAT16, lambda x: x.dense(1, 20, 6), "6 results"),
        (FLOAT32, lambda x: x.matmul((2, 1025), (1025, 3)), "1025 terms"),
        (FLOAT32, lambda x: x.add(ops.Sum((1,)), x.input((5, 7))), "7 elements"),
        (FLOAT32, lambda x: x.add(ops.Softmax(beta=1e-35), x.input((4, 9))), "beta is 1e-35"),
    ],
)
def test_a_refusal_names_the_number_and_other_families_stand_aside(format_, build, reason):
    node = build(Layers(format_)).node
    answers = {family: family.refuse(node) for family in helium.KERNELS}
    assert None not in answers.values()
    assert any(reason in answer for answer in answers.values())
    own = [
        answer for family, answer in answers.items() if family.refuse.__module__.startswith(helium.__name__)
    ]
    assert all(answer == OTHER_OPERATOR or reason in answer for answer in own)


def test_weights_that_overflow_the_cache_are_read_for_more_pixels_at_once(tmp_path):
    (layers := Layers(FLOAT32)).dense(12, 576, 64)
    assert re.search(r"\bmatmul_f32_mve_\d+x3_k576\(", exported(layers, tmp_path))
