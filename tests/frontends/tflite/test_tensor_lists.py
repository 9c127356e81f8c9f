"""Recurrent layers as the converter writes them, with tensor lists or with splices in their place."""

from dataclasses import replace

import numpy as np
import pytest

import sdk
from sdk import UserError, ops
from sdk.frontends.tflite import import_bytes
from sdk.frontends.tflite.reader import parse
from sdk.frontends.tflite.table import control
from sdk.frontends.tflite.writer import write_file
from sdk.ir import run
from tests.frontends.tflite.compare import assert_matches, assert_same
from tests.frontends.tflite.files import Sub, file_of, scaled
from tests.support.deploying import as_input, device_outputs
from tests.support.oracles import litert, random_samples

UNITS = 4


def variables(sub, steps, has_lists):
    def sequence():
        return sub.input([], "variant") if has_lists else sub.input([steps, 1, UNITS])

    return sub.input([], "int32"), sequence(), sequence(), sub.input([1, UNITS])


def spliced(sub, whole, index, after, item):
    def joined(first, rest):
        first = sub.op("RESHAPE", [first, sub.constant([1], "int32")], sub.tensor([1], "int32"))
        parts = [first, sub.constant([rest] * 2, "int32")]
        return sub.op("CONCATENATION", parts, sub.tensor([3], "int32"), "ConcatenationOptions")

    head, tail = (sub.like(whole, signature=(-1, -1, -1)) for _ in range(2))
    sub.op("SLICE", [whole, sub.constant([0] * 3, "int32"), joined(index, -1)], head)
    sub.op("SLICE", [whole, joined(after, 0), sub.constant([-1] * 3, "int32")], tail)
    item = sub.op(
        "RESHAPE", [item, sub.constant([1, 1, UNITS], "int32")], sub.like(item, shape=(1, 1, UNITS))
    )
    return sub.op("CONCATENATION", [head, item, tail], sub.like(whole), "ConcatenationOptions")


def recurrent(steps, has_lists, layers=2, replaced=1):
    """Stacked plain RNNs that give every step's output. LiteRT runs only the form without lists."""
    main, condition, body = Sub(), Sub(), Sub()
    counter, *_ = variables(condition, steps, has_lists)
    goes_on = condition.less(counter, condition.constant(steps, "int32"))

    counter, xs, ys, state = variables(body, steps, has_lists)
    following = body.op("ADD", [counter, body.constant(1, "int32")])
    if has_lists:
        x = body.op(
            "FlexTensorListGetItem", [xs, counter, body.constant([-1, UNITS], "int32")], body.like(state)
        )
    else:
        x = body.op("GATHER", [xs, counter], body.like(state), "GatherOptions")
    weights = body.constant(np.random.default_rng(0).normal(0, 0.3, (UNITS, UNITS)))
    kept = body.op("FULLY_CONNECTED", [state, weights, -1], None, "FullyConnectedOptions")
    state = body.op("TANH", [body.op("ADD", [x, kept])])
    if has_lists:
        ys = body.op("FlexTensorListSetItem", [ys, counter, state])
    else:
        ys = spliced(body, ys, counter, body.op("ADD", [counter, body.constant(replaced, "int32")]), state)

    y, shape = main.input([steps, 1, UNITS]), main.constant([-1, UNITS], "int32")
    for _ in range(layers):
        lists = [y, main.constant(np.zeros((steps, 1, UNITS)))]
        if has_lists:
            makers = {"FromTensor": [y, shape], "Reserve": [shape, main.constant(steps, "int32")]}
            lists = [main.op(f"FlexTensorList{n}", v, main.tensor([], "variant")) for n, v in makers.items()]
        filled = main.loop([main.constant(0, "int32"), *lists, main.constant(np.zeros((1, UNITS)))], 1, 2)[2]
        y = main.op("FlexTensorListStack", [filled, shape], main.like(y)) if has_lists else filled
    return file_of(main.returning(y), condition.returning(goes_on), body.returning(following, xs, ys, state))


@pytest.mark.parametrize("has_lists", [False, True])
@pytest.mark.parametrize("steps", [1, 5, 32, 33, 300])
def test_a_long_layer_stays_a_loop(steps, has_lists):
    source, graph = recurrent(steps, False), import_bytes(recurrent(steps, has_lists)).graph
    samples = random_samples(source, 2)
    assert_same(run(graph, samples), litert(source, samples))
    turns = [node.op.turns for node in graph.nodes if isinstance(node.op, ops.While)]
    assert turns == ([steps] * 2 if steps > 32 else [])


@pytest.mark.parametrize("has_lists", [False, True])
def test_the_graph_does_not_grow_with_the_steps(has_lists):
    short, long = (import_bytes(recurrent(steps, has_lists)).graph for steps in (40, 100_000))
    assert len(short.nodes) == len(long.nodes)
    assert max(value.type.size for value in long.users if value.is_constant) <= UNITS


@pytest.mark.parametrize("has_lists", [False, True])
@pytest.mark.parametrize(("steps", "given"), [(5, 8), (40, 32), (40, 64)])
def test_a_loop_of_fixed_length_takes_no_other(steps, given, has_lists):
    data = recurrent(steps, has_lists, layers=1)
    with pytest.raises(UserError, match=f"always runs {steps} steps, and is given {given}.*--input-shape"):
        import_bytes(data, input_shapes={None: (given, 1, UNITS)})
    assert import_bytes(data).smaller_input_shapes() is None


def with_integers(data):
    """Make every float tensor int8, in the one scale that TANH must have."""
    file = parse(data)
    for tensors in (subgraph.tensors for subgraph in file.subgraphs):
        for at, tensor in enumerate(tensors):
            if tensor.dtype == "float32":
                stored = np.clip(np.frombuffer(tensor.data, "float32") * 128, -127, 127).astype("int8")
                tensors[at] = replace(
                    tensor, dtype="int8", quantization=scaled(1 / 128), data=stored.tobytes()
                )
    return write_file(file)


@pytest.mark.parametrize(("steps", "is_loop"), [(40, False), (1000, True)])
def test_an_integer_layer_is_unrolled_further_for_the_npu(steps, is_loop, monkeypatch):
    data = with_integers(recurrent(steps, False, layers=1))
    graph, samples = import_bytes(data).graph, random_samples(data, 1)
    assert any(isinstance(node.op, ops.While) for node in graph.nodes) == is_loop
    assert_same(run(graph, samples), litert(data, samples), 1)  # LiteRT rounds a dense layer differently.
    monkeypatch.setattr(control, "MOST_UNROLLED_BY_CHOICE", 1)
    assert_same(run(import_bytes(data).graph, samples), run(graph, samples))


def test_a_splice_that_drops_items_is_not_taken_for_an_update():
    with pytest.raises(UserError, match="SLICE"):
        import_bytes(recurrent(40, False, replaced=2))


def test_a_splice_that_adds_items_is_unrolled():
    data = recurrent(40, False, layers=1, replaced=0)
    with pytest.raises(UserError, match=r"shape \[80, 1, 4\]"):
        assert_matches(litert, data)


@pytest.mark.parametrize("board", ["host", pytest.param("corstone300", marks=pytest.mark.sweep)])
def test_a_loop_over_lists_deploys(board, tmp_path):
    source, path = recurrent(40, False), tmp_path / "lists.tflite"
    path.write_bytes(recurrent(40, True))
    samples = random_samples(source, 2)
    report = sdk.deploy(path, board=board, out=tmp_path / "out", input=as_input(samples))
    assert report.verified
    assert_same(device_outputs(report), litert(source, samples))


@pytest.mark.parametrize(
    ("count", "index", "words"), [(3, 3, "outside a list of 3"), (-1, 0, "outside 1 to")]
)
def test_a_bad_size_or_index(count, index, words):
    sub = Sub()
    numbers = [sub.constant(number, "int32") for number in (-1, count)]
    items = sub.op("FlexTensorListReserve", numbers, sub.tensor([], "variant"))
    items = sub.op("FlexTensorListSetItem", [items, sub.constant(index, "int32"), sub.input([2])])
    with pytest.raises(UserError, match=words):
        import_bytes(file_of(sub.returning(sub.op("FlexTensorListStack", [items], sub.tensor([3, 2])))))
