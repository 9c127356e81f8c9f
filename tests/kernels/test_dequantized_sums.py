"""DEQUANTIZE is a product, which a C compiler would fuse with a later sum, and so leave unrounded."""

import numpy as np
import pytest

from sdk import ops
from sdk.ir import Graph, Quant, constant, parameter
from tests.support.deploying import deploy_verified, device_outputs

SCALE = np.float32(1 / 255)
STORED = np.arange(256, dtype=np.int16).reshape(128, 2)
REAL = STORED * SCALE
ADDED = np.random.default_rng(0).normal(size=REAL.shape).astype(np.float32)

SUMS = {
    "sum": (lambda x: x + constant(ADDED), REAL + ADDED),
    "mask": (lambda x: (1 - x) * -(2.0**30), (1 - REAL) * -(2.0**30)),
    "negated": (lambda x: ops.Neg()(x) + constant(ADDED), ADDED - REAL),
    "transposed": (lambda x: ops.Transpose((1, 0))(x) - constant(ADDED.T), (REAL - ADDED).T),
    "squared": (lambda x: ops.SquaredDifference()(x, constant(ADDED)), (REAL - ADDED) ** 2),
    "reduced": (lambda x: ops.Sum((1,))(x), REAL.sum(1)),
}


INPUTS = {  # With 8 bits and one scale, some of the sums would become a table.
    "int16": Quant((float(SCALE),), (0,)),
    "uint8": Quant((float(SCALE),) * 2, (0, 0), axis=1),
}


@pytest.mark.parametrize(("name", "dtype"), [*((name, "int16") for name in SUMS), ("mask", "uint8")])
def test_a_core_with_a_fused_multiply_add_sums_the_rounded_numbers(name, dtype, tmp_path):
    build, expected = SUMS[name]
    x = parameter("x", STORED.shape, dtype, INPUTS[dtype])
    graph = Graph([x], [build(ops.Dequantize()(x))])
    report = deploy_verified(graph, tmp_path, "mps2-an386", samples=[[STORED.astype(dtype)]])
    np.testing.assert_array_equal(device_outputs(report)[0][0], expected)
