"""The kernels for the DSP extension and the scalar FPU against the numpy reference, on QEMU."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sdk_plugins.cortex_m import dsp, fpu
from sdk_plugins.cortex_m.dsp import arithmetic
from sdk_plugins.cortex_m.dsp.thresholds import fit_lines
from sdk_plugins.cortex_m.target import CortexM

import sdk
from sdk import ops
from sdk.api.kernels import OTHER_OPERATOR, MatrixLayer, Product, subconvolutions
from sdk.ir import Quant, constant
from sdk.kernels.elementwise.linear_sum import linear_sum
from tests.support import layer_cases as cases
from tests.support import layers as formats
from tests.support.layers import FLOAT32, INT8, INT16, UINT8, Layers
from tests.support.placing import deploy_overlapping, deploy_watched
from tests.support.tracing import trace

BOARD = "mps2-an386"


def built(format_, *builders, seed=0):
    layers = Layers(format_, seed)
    for builder in builders:
        builder(layers)
    return layers


def long_windows(layers):
    """Around the sizes at which a pointer no longer reaches, and at which im2col is given up."""
    for rows, depth, channels in ((7, 510, 260), (5, 512, 260), (1, 768, 3), (2, 769, 4), (3, 1002, 5)):
        layers.dense(rows, depth, channels)
    layers.dense(1, 4003, 3)
    layers.dense(4, 2, 2100)
    layers.depthwise((1, 2, 9, 700), padding="same")
    layers.depthwise((1, 2, 15, 4), (2, 11), padding="same")


def block_shapes(layers):
    """Add each shape of block with and without a loop, and windows that share columns at each stride."""
    for rows, depth, channels in (
        (1, 96, 47),
        (1, 30, 36),
        (1, 203, 12),
        (1, 11, 7),
        (2, 150, 32),
        (8, 60, 23),
    ):
        layers.dense(rows, depth, channels, activation="relu")
    for taps, stride, depth in ((2, 1, 40), (4, 2, 5), (5, 3, 6), (5, 2, 12), (24, 1, 2), (3, 1, 230)):
        layers.conv((1, 2, taps + 6 * stride, depth), 8, (2, taps), stride=(1, stride))
    layers.dense(3, 2100, 4)
    layers.dense(6, 110, 5, activation="relu")


def large_depthwise_windows(layers):
    for taps, stride in (((7, 7), 1), ((6, 5), 2), ((5, 10), 1), ((1, 45), 1), ((3, 21), 3)):
        layers.depthwise((1, taps[0], taps[1] + 9 * stride, 3), taps, stride=(1, stride))
    layers.depthwise((1, 7, 11, 150), (7, 7))


def a_few_of_each(layers):
    for rows, depth, channels in ((1, 21, 6), (5, 7, 9), (7, 132, 3), (2, 14, 2)):
        layers.dense(rows, depth, channels, activation="relu6" if rows == 5 else "none")
    layers.conv((1, 4, 7, 3), 5, (3, 3), padding="same", activation="relu")
    layers.conv((1, 3, 3, 8), 8, groups=2)
    layers.depthwise((1, 3, 9, 6), padding="same")


def one_of_each(layers):
    layers.conv((1, 12, 12, 3), 8, (3, 3), stride=(2, 2), padding="same", activation="relu")
    layers.conv((1, 6, 6, 32), 32, (3, 3), padding="same")
    layers.conv((1, 5, 5, 64), 64, activation="relu")
    layers.depthwise((1, 6, 6, 32), padding="same", activation="relu")
    layers.dense(1, 128, 64, activation="relu")
    layers.matmul((2, 9, 20), (2, 20, 9))
    layers.add(ops.Add(), layers.input((1024,)), layers.input((1024,)))
    layers.add(ops.MaxPool2D((2, 2), (2, 2)), layers.input((1, 8, 8, 16)))
    layers.add(ops.Mean((1, 2)), layers.input((1, 7, 7, 32)))
    for layers.format in (INT16, FLOAT32):
        layers.conv((1, 4, 4, 16), 16, (3, 3), padding="same", activation="relu")


def test_int8_matrix_kernels_stay_inside_their_buffers(tmp_path):
    deploy_watched(built(INT8, *cases.MATRIX_CASES, long_windows), BOARD, tmp_path)


def test_each_shape_of_block_and_loop_is_right_at_the_extremes(tmp_path):
    layers = built(INT8, block_shapes, large_depthwise_windows)
    layers.format = INT16
    layers.conv((1, 2, 9, 6), 8, (2, 3))
    layers.conv((1, 1, 9, 6), 8, (1, 3))
    layers.dense(2, 2100, 4)
    for samples in layers.samples.values():
        limits = np.iinfo(samples.dtype)
        samples[0] = np.where(samples[0] < 0, limits.min, limits.max)
    report = deploy_watched(layers, BOARD, tmp_path)
    source = "".join(path.read_text() for path in (report.folder / "model").glob("*.c"))
    assert set(re.findall(r"matmul_s8_dsp_(\dx\d)", source)) >= {"1x2", "1x4", "1x6", "2x4", "3x2"}


def test_the_other_int8_kernels_stay_inside_their_buffers(tmp_path):
    deploy_watched(built(INT8, cases.pools, cases.reductions, cases.arithmetic), BOARD, tmp_path)


def test_outputs_may_overlap_inputs_as_declared(tmp_path):
    layers = built(INT8, cases.random_windows, cases.pools)
    for layers.format in (INT16, FLOAT32):
        a_few_of_each(layers)
        layers.conv((1, 1, 9, 300), 310, (1, 2))
    deploy_overlapping(layers, BOARD, tmp_path)


def test_the_other_formats_with_clang(tmp_path):
    layers = built(UINT8, cases.products, cases.pools, seed=1)
    integers = UINT8, INT16, formats.INT16_NARROW, formats.INT8_TO_INT16
    for layers.format in (*integers, FLOAT32, formats.HALF_WEIGHTS, formats.HYBRID):
        a_few_of_each(layers)
    deploy_watched(layers, BOARD, tmp_path, toolchain="clang")


def test_every_form_of_rescaling_rounds_as_the_reference_does(tmp_path):
    """Each channel's sums are consecutive numbers around a result's step, where one unit shows."""
    layers = Layers(INT8)
    x = layers.input((1, 16, 16, 1))
    layers.samples[x][:] = np.arange(-128, 128).reshape(x.shape)
    spread = ops.Concat(3)(*[x] * 6)
    exponents = [(-3, -2), (-9, -4), (-2, 2), (-16, -6), (-28, -3)]
    clamps = [(-128, "none"), (5, "none"), (-20, "relu6"), (0, "relu")]
    for (least, most), (zero, activation) in product(exponents, clamps):
        factors = 2.0 ** layers.rng.uniform(least, most, 6)
        factors[0] = 2.0**least  # Its ties are exact.
        steps = layers.rng.integers(-100, 100, 6) + 0.5
        bias = constant(np.clip(steps / factors, -(2**29), 2**29).astype(np.int32))
        attributes = {"quant": Quant.of(0.06, zero), "activation": activation}
        scales = factors * np.float32(0.06) / x.type.scale
        for op, source, axis in ((ops.Conv2D, x, 0), (ops.DepthwiseConv2D, spread, 3)):
            ones = np.moveaxis(np.int8([1, -1, 1, 1, 0, -1]).reshape(6, 1, 1, 1), 0, axis)
            layers.add(op(**attributes), source, constant(ones, quant=Quant(scales, (0,) * 6, axis)), bias)
    report = layers.deploy(BOARD, tmp_path)
    assert (report.folder / "model" / "model_kernels.c").read_text().count("smmla") > 100


def test_sums_of_products_at_the_limit_of_24_bits(tmp_path):
    layers = Layers(INT8)
    for depth, weight in product((256, 518, 519), (127, -128)):
        x = layers.input((3, depth))
        layers.samples[x][0], layers.samples[x][1] = -128, 127
        weights = constant(np.full((2, depth), weight, np.int8), quant=Quant.of(0.01))
        layers.add(ops.FullyConnected(quant=Quant.of(x.type.scale * depth * 2.6)), x, weights)
    layers.deploy(BOARD, tmp_path)


def test_arithmetic_matches_on_every_pair_with_and_without_the_short_form(tmp_path, monkeypatch):
    layers = Layers(INT8)
    a, b = layers.input((256, 1)), layers.input((256,))
    layers.samples[a][:], layers.samples[b][:] = np.arange(-128, 128)[:, None], np.arange(-128, 128)
    layers.add(ops.Mul(), a, b)
    for op, activation in product((ops.Add, ops.Sub), ("none", "relu")):
        layers.add(op(activation=activation), a, b)
        layers.add(op(activation=activation), b, a)
    assert any(linear_sum(result.node) for result in layers.results[1:])
    monkeypatch.setattr(
        arithmetic, "linear_sum", lambda node: node.inputs[0].type.rank == 2 and linear_sum(node)
    )
    layers.deploy(BOARD, tmp_path)


@pytest.mark.parametrize(
    ("toolchain", "flags"),
    [
        ("gcc", "-O0"),
        ("gcc", "-Os -flto -fno-omit-frame-pointer -mfloat-abi=softfp"),
        ("clang", "-O0 -fno-omit-frame-pointer -mfloat-abi=softfp"),
    ],
)
def test_any_flags_keep_the_kernels_right_and_in_use(tmp_path, monkeypatch, toolchain, flags):
    monkeypatch.setenv("CFLAGS", f"{flags} -Wall -Wextra -Werror")
    assert built(INT8, one_of_each).deploy(BOARD, tmp_path, toolchain=toolchain).cpu_instructions < 700_000


def test_a_build_without_unaligned_loads_or_an_fpu_gets_portable_kernels(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "CFLAGS", "-mfloat-abi=soft -mno-unaligned-access -DSDK_ALLOW_PORTABLE -Wall -Wextra -Werror"
    )
    assert built(INT8, one_of_each).deploy(BOARD, tmp_path).cpu_instructions > 2_000_000


def test_cycles_do_not_regress_and_loops_fit_a_code_cache_of_one_kib(tmp_path):
    layers = built(INT8, one_of_each)
    layers.format = formats.HYBRID
    layers.depthwise((1, 3, 8, 96))
    layers.format = INT8
    layers.depthwise((1, 7, 12, 64), (7, 7))
    steps = sorted(trace(layers.deploy(BOARD, tmp_path).folder), key=lambda step: step.cycles)
    recorded = [1320, 1975, 7320, 10095, 12841, 13330, 23985, 34199, 45085, 70471, 104725, 128257, 352504]
    # A twentieth leaves room for another compiler's C around the routines.
    assert [
        (now.cycles, was) for now, was in zip(steps, recorded, strict=True) if now.cycles > was * 1.05
    ] == []
    assert max(step.missed_share for step in steps if step.cycles > 20_000) < 0.05


def test_stripes_with_tiles_of_different_sizes_share_their_weights():
    layers = Layers(INT8)
    whole = layers.conv((1, 8, 16, 80), 80, (3, 3), stride=(2, 2), padding="same")
    (subconv,) = subconvolutions(MatrixLayer.of(whole.node))
    subconv = replace(subconv, saves_ram=True)
    products = (Product(subconv, 480, counts, uses_im2col=True) for counts in ((1,), (2,), (3, 2), (8,)))
    assert len({DENSE.isa.multiply(each).weights.tobytes() for each in products}) == 1


@pytest.mark.parametrize("raised", [0, 8])
def test_a_fitted_line_gives_the_reference_results_on_every_sum(raised):
    rng, fitted = np.random.default_rng(raised), 0
    for zero_point, high, origin in [(-128, 127, 0), (-20, 80, -20), (0, 255, 0)] * 10:
        multipliers = np.array([2**30, 2**31 - 1, *rng.integers(2**30, 2**31, 4)])
        shifts = -rng.integers(1, 8) - rng.integers(0, 3, 6)
        scaling = ops.Requantization(multipliers, shifts, zero_point, zero_point, high, wide=False)
        if lines := fit_lines(scaling, origin, raised):
            sums = np.arange(-1000, 600 << -shifts.min())[:, None]
            words = ((sums << raised) + lines.nudges) * lines.multipliers >> 32
            results = np.clip((words + lines.offsets >> lines.right) + origin, zero_point, high)
            assert np.array_equal(results, scaling.apply(np.repeat(sums, 6, 1)))
            fitted += 1
    assert fitted > 25


def test_routines_are_named_for_what_they_do_and_say_what_their_registers_hold(tmp_path):
    sdk.export(built(INT8, one_of_each).graph, BOARD, out=tmp_path)
    source = "".join(path.read_text() for path in sorted(tmp_path.glob("*.c")))
    routines = re.findall(r"/\*((?:(?!/\*).)*?)\*/\nSDK_CODE\((\w+)\) SDK_NAKED", source, re.DOTALL)
    assert len(routines) == source.count("sdk_frame_of_")
    assert {stem for _, stem in routines} >= {
        *(
            "conv_s8_dsp_3x2_k64",
            "conv_s16_dsp_2x4_k144",
            "depthwise_s8_dsp_6x1_k9",
            "matmul_s8_dsp_1x4_k128",
        ),
        *("add_s8_dsp_1x1024", "max_pool2d_s8_dsp_2x2", "conv_f32_fpu_4x4_k144", "im2col_widen_s8_dsp_n64"),
    }
    for comment, stem in routines:
        assert "Registers:" in comment
        assert ("The packed weights hold" in comment) == stem.startswith(("conv", "depthwise", "matmul"))


def with_zero_points(layers, zero_points):
    weights = constant(np.ones((2, 8), np.int8), quant=Quant((0.01, 0.01), zero_points, 0))
    return layers.add(ops.FullyConnected(), layers.input((1, 8)), weights)


def scaled_up(layers):
    weights = constant(np.full((2, 4000), 127, np.int8), quant=Quant.of(1.0))
    return layers.add(ops.FullyConnected(quant=Quant.of(1e-4)), layers.input((1, 4000)), weights)


def sum_of(first, second):
    return lambda layers: layers.add(ops.Add(), layers.input(first), layers.input(second))


LSTM, SVDF, RUNTIME_WEIGHTS, DENSE, DEPTHWISE, POOLS, ARITHMETIC, _ = dsp.KERNELS
(FPU,) = fpu.KERNELS


@pytest.mark.parametrize(
    ("family", "format_", "layer", "reason"),
    [
        *(
            (each, FLOAT32, sum_of((64,), (64,)), OTHER_OPERATOR)
            for each in (LSTM, SVDF, RUNTIME_WEIGHTS, ARITHMETIC)
        ),
        *(
            (each, INT8, lambda layers: layers.dense(2, 8, 4), OTHER_OPERATOR)
            for each in (RUNTIME_WEIGHTS, DEPTHWISE, FPU)
        ),
        (DENSE, FLOAT32, lambda layers: layers.dense(2, 8, 4), OTHER_OPERATOR),
        (DENSE, INT8, lambda layers: layers.depthwise((1, 3, 3, 2)), OTHER_OPERATOR),
        (ARITHMETIC, INT8, sum_of((63,), (63,)), "it has 63 elements, and a kernel pays only from 64"),
        (ARITHMETIC, INT16, sum_of((64,), (64,)), "its result is int16"),
        (ARITHMETIC, INT8, sum_of((40, 3), (3,)), r"\[40, 3\] and \[3\]"),
        (DEPTHWISE, INT8, lambda layers: layers.depthwise((1, 23, 23, 2), (23, 23)), "529 taps.* 512"),
        (RUNTIME_WEIGHTS, INT8, lambda layers: layers.matmul((1, 8), (8, 4)), "its first operand is 1x8"),
        (DENSE, INT8, scaled_up, r"its sums can reach [\d,]{10,}, and rescaling them by \d+"),
        (FPU, FLOAT32, lambda layers: with_zero_points(layers, (3, 3)), "a zero point of 3"),
        (FPU, formats.FLOAT16, lambda layers: layers.dense(1, 8, 4), "its input is float16"),
        (
            POOLS,
            INT8,
            lambda layers: layers.add(ops.AveragePool2D((60, 60)), layers.input((1, 60, 60, 4))),
            "3600 taps, and the limit is 2900",
        ),
    ],
)
def test_a_refusal_names_what_is_in_the_way(family, format_, layer, reason):
    assert re.search(reason, family.refuse(layer(Layers(format_)).node))


def test_the_target_gives_the_first_reason_of_a_family_that_is_meant_for_the_node():
    layers = Layers(INT16)
    varying, fixed = layers.matmul((4, 8), (8, 4)).node, layers.dense(4, 8, 4).node
    assert "int16 by int16 at run time" in CortexM(dsp.KERNELS).refuse(varying)
    assert CortexM(dsp.KERNELS).refuse(fixed) is None
    assert CortexM([LSTM, ARITHMETIC]).refuse(fixed) == OTHER_OPERATOR
