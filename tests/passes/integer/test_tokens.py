"""Tokens that a model takes as floats must keep their values."""

import numpy as np
import pytest

import sdk
from sdk import ops
from sdk.ir import Graph, constant, parameter, run
from tests.support.graphs import weights
from tests.support.oracles import litert


@pytest.mark.parametrize("max_error", [None, 0.002])
def test_an_input_that_is_cast_to_indices_stays_float(max_error, tmp_path):
    tokens = parameter("tokens", (1, 6), "float32")
    rows = ops.Gather()(weights(1000, 4), ops.Cast("int32")(ops.Reshape((6,))(tokens)))
    mask = ops.Cast("float32")(ops.NotEqual()(ops.Reshape((6, 1))(tokens), constant(0.0)))
    graph = Graph([tokens], [ops.FullyConnected()(ops.Reshape((1, 24))(rows * mask), weights(8, 24))])
    data, path = (
        np.random.default_rng(0).integers(0, 1000, (32, 1, 6)).astype("float32"),
        tmp_path / "q.tflite",
    )
    report = sdk.quantize(graph, data, out=path, max_error=max_error, float_io=bool(max_error))
    assert report.inputs[0].dtype == "float32"
    assert report.errors[0].error < (max_error or 0.1)
    if max_error:
        ((got,),), ((wanted,),) = litert(path.read_bytes(), [[data[0]]]), run(graph, [[data[0]]])
        np.testing.assert_allclose(got, wanted, atol=0.02 * np.abs(wanted).max())
