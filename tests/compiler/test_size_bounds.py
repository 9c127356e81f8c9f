import numpy as np
import pytest

import sdk
from sdk import ops
from sdk.compiler import fit, size_bounds
from sdk.ir import Graph, constant, parameter


def ones(*shape):
    return constant(np.ones(shape, np.float32))


def test_equal_weights_and_zeros_do_not_count():
    x = parameter("x", (1, 8), "float32")
    weights = ones(4, 8), ones(4, 8), constant(np.eye(8, dtype=np.float32))
    assert size_bounds.weight_bytes(Graph([x], [ops.FullyConnected()(x, w) for w in weights])) == 4 * (32 + 8)


def test_only_a_reader_of_all_rows_needs_a_whole_tensor():
    x = parameter("x", (1, 6, 6, 1), "float32")
    y = ops.Cast("float16")(ops.Conv2D()(x, ones(5, 1, 1, 1)))
    pooled = ops.ReduceMax((1, 2))(y)
    assert size_bounds.whole_tensors(Graph([x], [pooled, ops.ReduceMax((3,))(y)])) == {pooled.node: 2 * 180}


@pytest.mark.parametrize(
    ("shape", "layers", "words"),
    [
        ((1, 2048), lambda x: ops.FullyConnected()(x, ones(2049, 2048)), "at least 16,785,408 bytes"),
        (
            (1, 256, 256, 1),
            lambda x: ops.Mean((1, 2))(ops.Conv2D()(x, ones(32, 1, 1, 1))),
            "4,194,304 too few. The peak is at MEAN",
        ),
    ],
)
def test_a_hopeless_model_is_refused_without_compiling(shape, layers, words, monkeypatch):
    monkeypatch.delattr(fit, "candidate_plans")
    x = parameter("x", shape, "float32")
    with pytest.raises(sdk.UserError, match=words):
        sdk.inspect(Graph([x], [layers(x)]), "mps2-an386")


def skip_connection(x, around):
    skip = ops.Conv2D()(x, ones(32, 1, 1, 1))
    return ops.Add()(skip, around(skip))


def halved_and_doubled(x):
    return ops.ResizeNearest(x.shape[1:3])(ops.MaxPool2D((2, 2), (2, 2))(x))


def test_a_skip_connection_counts_only_where_row_tiles_cannot_follow_it():
    x = parameter("x", (1, 6, 6, 1), "float32")
    tiled = skip_connection(x, lambda y: ops.Conv2D(padding="same")(y, ones(32, 3, 3, 32)))
    assert not size_bounds.skipping_bytes(Graph([x], [tiled]), False)
    whole = skip_connection(x, halved_and_doubled)
    assert size_bounds.skipping_bytes(Graph([x], [whole]), False) == {whole.node.inputs[1].node: 36 * 32 * 4}


def test_a_hopeless_u_net_is_refused_without_compiling(monkeypatch):
    monkeypatch.delattr(fit, "candidate_plans")
    x = parameter("x", (1, 256, 256, 1), "float32")
    mask = ops.Conv2D()(skip_connection(x, halved_and_doubled), ones(1, 1, 1, 32))
    with pytest.raises(sdk.UserError, match=r"skip connections need 8,388,608 bytes.*RESIZE"):
        sdk.inspect(Graph([x], [mask]), "corstone300")


@pytest.mark.parametrize(
    ("reader", "tensors"), [(lambda y: ops.Conv2D()(y, ones(1, 1, 1, 64)), 2), (ops.ReduceMax((3,)), 1)]
)
def test_an_upsampled_tensor_counts_where_the_cpu_must_store_it(reader, tensors):
    x = parameter("x", (1, 6, 6, 1), "float32")
    skip = ops.Conv2D()(x, ones(32, 1, 1, 1))
    graph = Graph([x], [reader(ops.Concat(3)(skip, halved_and_doubled(skip)))])
    (bound,) = size_bounds.skipping_bytes(graph, True).values()
    assert bound == tensors * 36 * 32 * 4 <= sdk.inspect(graph, optimize="ram").arena_bytes
