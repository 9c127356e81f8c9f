"""Streamed graphs against the model on each whole window."""

import numpy as np
import pytest

from sdk import UserError, ops
from sdk.ir import Graph, constant, parameter, run
from sdk.passes.context import PassContext, Reuse
from sdk.passes.streaming.stream import stream, with_single_results
from sdk.passes.streaming.tracks import Tracks
from sdk.passes.streaming.window import sliding
from tests.support.compiling import imported
from tests.support.deploying import deploy_verified
from tests.support.graphs import weights
from tests.support.windows import windows_of


def random_layer(x, axis, rng):
    """One layer on an NHWC tensor whose time runs along `axis`. Some of them cannot be streamed."""
    length, channels = x.shape[axis], x.shape[3]

    def on_time(value, other=1):
        return (value, other) if axis == 1 else (other, value)

    def numbers(*shape):
        return constant(rng.normal(size=shape) / np.sqrt(np.prod(shape[1:])), "float32")

    taps, stride, dilation = (int(rng.choice(each)) for each in ((1, 2, 3, 5), (1, 1, 1, 2, 3), (1, 1, 2)))
    span = (taps - 1) * dilation + 1
    padding = ("valid", "same", on_time((span - 1, 0), (0, 0)))[rng.integers(3)]
    if length < span + 4:
        return ops.Tanh()(x)
    kernel, pads = on_time(taps), [(0, 0)] * 4
    pads[axis] = tuple(rng.integers(0, 4, 2).tolist())
    layers = [
        lambda: ops.Conv2D(on_time(stride), on_time(dilation), padding)(
            x, numbers(4, *kernel, channels), numbers(4)
        ),
        lambda: ops.DepthwiseConv2D(on_time(stride), on_time(dilation), padding)(
            x, numbers(1, *kernel, channels)
        ),
        lambda: ops.Conv2D(padding="same")(x, numbers(channels, 3, 3, channels), numbers(channels)) + x,
        lambda: ops.MaxPool2D(kernel, on_time(stride), "same")(x),
        lambda: ops.AveragePool2D(kernel, on_time(stride), "same")(x),
        lambda: ops.Pad(tuple(pads))(x),
        lambda: ops.MirrorPad(tuple(pads), ("reflect", "symmetric")[taps % 2])(x),
        lambda: ops.StridedSlice.along(axis, -taps, None)(x),
        lambda: ops.StridedSlice.along(axis, taps - 1, length - dilation + 1, stride)(x),
        lambda: ops.StridedSlice.along(axis, 2, None)(x) * ops.StridedSlice.along(axis, None, -2)(x),
        lambda: ops.Concat(3)(ops.Logistic()(x), x),
        lambda: ops.Concat(3)(*ops.Split(3, (1, channels - 1)).apply(x)[::-1]),
        lambda: x - ops.Mean((3,), keep_dims=True)(x),
        lambda: ops.Softmax()(ops.FullyConnected(keep_dims=True)(x, numbers(3, channels))),
        lambda: ops.Transpose((0, 2, 1, 3))(ops.Tanh()(ops.Transpose((0, 2, 1, 3))(x))),
        lambda: ops.Reshape(x.shape)(ops.Tanh()(ops.Reshape((x.shape[1], -1))(x))),
        lambda: x + numbers(*(x.shape if rng.random() < 0.3 else (channels,))),
        lambda: x - ops.Mean((axis if rng.random() < 0.3 else 3 - axis,), keep_dims=True)(x),
    ]
    return layers[rng.choice(len(layers), p=np.array([6, 4, 3, *[1] * 15]) / 28)]()


@pytest.mark.parametrize("seed", range(100))
def test_every_way_to_stream_gives_what_the_model_does_on_each_window(seed):
    rng = np.random.default_rng(seed)
    axis, length, hop = (
        int(rng.integers(1, 3)),
        int(rng.integers(20, 40)),
        int(rng.choice((1, 2, 3, 4, 4, 8))),
    )
    x = y = parameter("x", (1, length, 2, 3) if axis == 1 else (1, 2, length, 3), "float32")
    layers = [y := random_layer(y, axis, rng) for _ in range(rng.integers(2, 7))]
    whole = Graph([x], [y, layers[0]] if seed % 5 == 0 else [y])
    graph = sliding(imported(whole), hop, axis).graph
    hops = [rng.normal(size=graph.inputs[0].shape).astype("float32") for _ in range(length // hop + 3)]
    expected = run(whole, [[window] for window in windows_of(hops, axis, length)])

    deepest = len(Tracks.find(with_single_results(graph)).rules)
    for reuse in (
        Reuse(None, True),
        Reuse(None, False),
        Reuse(int(rng.integers(deepest + 1)), seed % 2 == 0),
    ):
        actual = run(stream(graph, PassContext(reuse=reuse)), [[each] for each in hops])
        for got, wanted in zip(actual, expected, strict=True):
            for a, b in zip(got, wanted, strict=True):
                np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(12))
def test_quantised_rows_of_any_alignment_are_kept_and_shifted_on_each_core(seed, tmp_path):
    rng = np.random.default_rng(seed)
    axis, hop = int(rng.integers(1, 3)), int(rng.integers(1, 8))
    x = y = parameter("x", (1, 60, 3, 3) if axis == 1 else (1, 3, 60, 3), "float32")
    for _ in range(4):
        y = random_layer(y, axis, rng)
    board, data = ("pico", "mps2-an386", "corstone300")[seed % 3], rng.normal(size=(32, *x.shape))
    deploy_verified(Graph([x], [y]), tmp_path, board, hop=f"{axis}={hop}", calibrate=data)


def rows_computed(graph):
    return [node.output.shape[1] for node in graph.nodes if isinstance(node.op, ops.Conv2D)]


def three_layers(padding):
    x = y = parameter("x", (1, 40, 1, 2), "float32")
    for seed in range(3):
        y = ops.Conv2D(padding=padding)(y, weights(2, 3, 1, 2, seed=seed))
    return sliding(imported(Graph([x], [y])), 2).graph


def test_without_padding_only_the_new_rows_are_computed_and_only_the_overlap_is_kept():
    graph = stream(three_layers("valid"), PassContext())
    assert rows_computed(graph) == [2, 2, 2]
    assert [param.shape[1] for param, _ in graph.state] == [2, 2, 2, 32]


def test_the_rows_that_padding_reaches_are_computed_again():
    graph = three_layers("same")
    assert rows_computed(stream(graph, PassContext())) == [1, 3, 2, 4, 3, 5]
    thrifty = stream(graph, PassContext(reuse=Reuse(keeps_start=False)))
    assert rows_computed(thrifty) == [5, 3, 4, 4, 3, 5]
    assert [param.shape[1] for param, _ in thrifty.state] == [38, 2, 2, 32]


def test_a_causal_network_that_is_read_at_its_last_step_computes_and_keeps_no_more_than_that_needs():
    x = y = parameter("x", (1, 40, 1, 2), "float32")
    for seed, dilation in enumerate((1, 2, 4)):
        causal = ops.Conv2D(dilation=(dilation, 1), padding=((2 * dilation, 0), (0, 0)))
        y = causal(y, weights(2, 3, 1, 2, seed=seed))
    graph = stream(
        sliding(imported(Graph([x], [ops.StridedSlice.along(1, -1, None)(y)])), 1).graph, PassContext()
    )
    assert rows_computed(graph) == [1, 1, 1]
    assert [param.shape[1] for param, _ in graph.state] == [2, 4, 8]


@pytest.mark.parametrize(("hop", "computed", "stored"), [(1, [1, 1], [2, 4, 32]), (3, [3, 3], [4, 6, 30])])
def test_behind_a_stride_that_does_not_divide_the_hop_rows_are_kept_for_each_phase(hop, computed, stored):
    x = parameter("x", (1, 39, 1, 2), "float32")
    y = ops.Conv2D()(ops.Conv2D((2, 1))(x, weights(2, 3, 1, 2)), weights(2, 3, 1, 2, seed=1))
    graph = stream(sliding(imported(Graph([x], [y])), hop).graph, PassContext())
    assert rows_computed(graph) == computed
    assert [param.shape[1] for param, _ in graph.state] == stored


def test_a_models_own_state_and_other_inputs_carry_on():
    x, gain, total = (parameter(*each, "float32") for each in (("x", (1, 9, 1, 2)), ("g", (2,)), ("t", (2,))))
    y = ops.Sum((0, 1, 2))(ops.Conv2D()(x, weights(2, 3, 1, 2)) * gain) + total
    whole = Graph([x, gain, total], [y, y], [np.ones(2, "float32")])
    rng = np.random.default_rng(0)
    hops, gains = (rng.normal(size=(6, *shape)).astype("float32") for shape in ((1, 3, 1, 2), (2,)))
    graph = stream(sliding(imported(whole), 3).graph, PassContext())
    assert rows_computed(graph) == [3]
    expected = run(whole, list(zip(windows_of(hops, 1, 9), gains, strict=True)))
    np.testing.assert_allclose(run(graph, list(zip(hops, gains, strict=True))), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "hop", "axis", "words"),
    [
        ((1, 3, 100), 10, None, "Give at most 3, or name another axis: --hop 2=10"),
        ((1, 30), 2, 2, "has no axis 2"),
        ((1, 30), 1, 0, "axis 0 is no window. Write it like --hop 1=1"),
        ((1, 1), 1, None, "is no window"),
    ],
)
def test_a_hop_that_suits_no_window_is_refused(shape, hop, axis, words):
    x = parameter("x", shape, "float32")
    with pytest.raises(UserError, match=words):
        sliding(imported(Graph([x], [ops.Tanh()(x)])), hop, axis)
