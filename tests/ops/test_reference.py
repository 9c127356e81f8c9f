"""The numpy references against the interpreters. SDK_TEST_SEEDS=200 makes it a long run."""

import os

import numpy as np
import pytest

from sdk import ops
from sdk.frontends.tflite import export_model, import_bytes
from sdk.frontends.tflite.table import creation, elementwise, indexing, matrix, movement, reductions
from sdk.ir import Graph, Quant, constant, run
from tests.ops.cases import KINDS
from tests.ops.cases.case import Draw, without_zeros
from tests.ops.cases.elementwise import SIGMOID_RESULTS

SEEDS = int(os.environ.get("SDK_TEST_SEEDS", 4))
BY_NAME = {str(kind): kind for kind in KINDS}


def test_every_row_has_cases():
    families = creation, elementwise, indexing, matrix, movement, reductions
    # These are only imported, and have their cases in test_spectra.py and test_suppression.py.
    elsewhere = {"FlexStridedSlice", "StridedSlice", "NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"}
    assert {row.name for family in families for row in family.ROWS} == {
        kind.name for kind in KINDS
    } | elsewhere


@pytest.mark.parametrize("name", sorted({kind.name for kind in KINDS}))
def test_reference_matches_the_interpreter_before_and_after_export(name):
    for kind in (kind for kind in KINDS if kind.name == name):
        for seed in range(SEEDS):
            case = kind.case(seed)
            case.check(run(case.graph, case.samples))
        case.check(run(import_bytes(export_model(case.graph)).graph, case.samples))


@pytest.mark.parametrize("scale", [2**-12, 2**-11, 2**-12 * 1.0005, 2**-13, 1e-7, 3.3e-4, 0.01, 16.9])
@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
def test_int16_sigmoids_match_on_every_input(name, scale):
    draw = Draw(BY_NAME[f"{name}-int16"], 0)
    x = draw.input((2**14,), Quant.of(scale))
    x.samples[:] = np.arange(-(2**15), 2**15).reshape(x.samples.shape)
    case = draw.case([x], SIGMOID_RESULTS[name]["int16"])
    case.check(run(case.graph, case.samples))


@pytest.mark.parametrize("kind", ["ADD-int16", "SUB-int8", "SUB-int16", "MUL-int16", "DIV-int8", "DIV-uint8"])
def test_binary_multipliers_are_right_to_the_last_bit(kind):
    """A multiplier worked out in float32 changes about one result in ten thousand."""
    for seed in range(1, 12, 2):
        draw = Draw(BY_NAME[kind], seed)
        a, b = draw.input((8000,)), without_zeros(draw.input((8000,)))
        result = Quant.of(a.type.scale / b.type.scale / 100) if draw.name == "DIV" else draw.quant((8, 64))
        case = draw.case([a, b], result)
        case.check(run(case.graph, case.samples))


@pytest.mark.parametrize("name", ["FULLY_CONNECTED", "BATCH_MATMUL"])
def test_matrix_multipliers_are_right_to_the_last_bit(name):
    for seed in range(12):
        draw = Draw(BY_NAME[f"{name}-int8"], seed)
        first, second, result = (Quant.of(draw.rng.uniform(0.01, 0.02) * factor) for factor in (1, 1, 2))
        x, weights = draw.input((300, 4), first), draw.input((300, 4), second, within=(-127, 127)).fixed()
        if name == "BATCH_MATMUL":
            case = draw.case([x, weights], result, adj_y=True)
        else:
            case = draw.case([x, weights, None], result)
        case.check(run(case.graph, case.samples))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
def test_a_product_saturates_when_its_scale_is_tiny(dtype):
    a, b = constant([0, 1, 2, 1], dtype, Quant.of(0.1, 1)), constant([1, 1, 1, 0], dtype, Quant.of(0.1))
    product = ops.Mul(quant=Quant.of(3e-35, 5))(a, b)
    low, high = product.type.limits
    assert run(Graph([], [product]), [[]])[0][0].tolist() == [low, 5, high, 5]


def test_a_huge_pooling_window_takes_no_longer_than_its_input():
    x = constant(np.arange(4, dtype=np.float32).reshape(1, 2, 2, 1))
    pooled = ops.MaxPool2D((2**30, 2**30), padding="same")(x)
    assert run(Graph([], [pooled]), [[]])[0][0].ravel().tolist() == [3] * 4


@pytest.mark.parametrize("name", ["EQUAL", "LESS"])
@pytest.mark.parametrize("scales", [(1.234e-4, 2.3456e-4), (2.0001e-4, 2e-4), (3.1, 2.7), (2e-4, 2e-4)])
def test_int16_comparisons_match_at_near_ties(name, scales):
    draw = Draw(BY_NAME[f"{name}-int16"], 0)
    a, b = (draw.input((5000,), Quant.of(scale)) for scale in scales)
    a.samples[:] = np.arange(-10_000, 10_000).reshape(a.samples.shape)
    b.samples[:] = np.round(a.samples * scales[0] / scales[1])
    case = draw.case([a, b], "bool")
    case.check(run(case.graph, case.samples))
