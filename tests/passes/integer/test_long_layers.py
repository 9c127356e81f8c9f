"""A recurrent layer that is too long to write out stays a float loop."""

import numpy as np
import pytest

import sdk
from sdk import ops
from sdk.frontends.tflite import import_bytes
from sdk.ir import Graph, constant, parameter, run
from sdk.passes.quantize.integer import quantizable
from sdk.passes.quantize.long_layers import MOST_INTEGER_STEPS
from tests.frontends.tflite.test_tensor_lists import recurrent
from tests.support.graphs import weights
from tests.support.oracles import litert

STEPS = MOST_INTEGER_STEPS + 1


def classifier(kind, steps):
    x, zeros = parameter("x", (steps, 1, 4), "float32"), constant(np.zeros((1, 4), np.float32))
    if kind == "lstm":
        _, last, _ = ops.Lstm(True).apply(x, zeros, zeros, weights(16, 4), weights(16, 4), weights(16))
    elif kind == "gru":
        _, last = ops.Gru().apply(x, zeros, weights(12, 4), weights(12, 4), weights(12), weights(12))
    else:
        (outputs,) = import_bytes(recurrent(steps, True, layers=1)).graph.inline(x)
        last = ops.Reshape((1, 4))(ops.StridedSlice.along(0, -1, None)(outputs))
    return Graph([x], [ops.FullyConnected()(last, weights(3, 4))])


@pytest.mark.parametrize("kind", ["lstm", "gru", "loop"])
def test_it_is_not_unrolled(kind):
    assert len(quantizable(classifier(kind, 10_000)).nodes) < 10


@pytest.mark.parametrize(("steps", "is_advised"), [(40, True), (STEPS, False)])
def test_quantising_is_advised_only_where_it_reaches_the_layer(steps, is_advised):
    report = sdk.inspect(classifier("loop", steps), "corstone300")
    assert any("sdk quantize" in words for words in report.suggestions) == is_advised


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["lstm", "gru", "loop"])
def test_the_rest_is_quantised_and_the_file_runs(kind, tmp_path):
    graph, path = classifier(kind, STEPS), tmp_path / "long.tflite"
    data = np.random.default_rng(0).uniform(-1, 1, (8, STEPS, 1, 4)).astype(np.float32)
    report = sdk.quantize(graph, data, out=path, float_io=True)
    assert any("stays a loop" in note for note in report.notes)
    ((wanted,),), ((got,),) = run(graph, [[data[0]]]), litert(path.read_bytes(), [[data[0]]])
    np.testing.assert_allclose(got, wanted, atol=0.1 * np.abs(wanted).max())
