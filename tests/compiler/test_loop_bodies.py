"""Loops whose variables are updated in place, against the same turns written out."""

import numpy as np
import pytest

from sdk import ops
from sdk.ir import Graph, Value, constant, parameter, run
from sdk.program import WhileLoop
from tests.support.compiling import compile_for
from tests.support.deploying import deploy_verified, device_outputs, side_by_side
from tests.support.graphs import weights

TURNS, SHAPE = 3, (4, 4)
ROWS = ops.StridedSlice.along
LAYERS = (
    lambda a, b: a,
    lambda a, b: a - b,
    lambda a, b: ops.Tanh()(a) * b,
    lambda a, b: ops.MatMul()(a, weights(*SHAPE)),
    lambda a, b: ops.MatMul()(a, b),
    lambda a, b: ops.Transpose((1, 0))(a),
    lambda a, b: ops.Concat(0)(ROWS(0, 1, 4)(a), ROWS(0, 0, 1)(b)),
    lambda a, b: ops.Concat(0)(ROWS(0, 3, 4)(b) * 2, ROWS(0, 0, 3)(a)),
    lambda a, b: ROWS(0, 2, 6)(ops.Concat(0)(a, b)),
    lambda a, b: a + ROWS(0, 0, 1)(b),
)


def random_turn(seed):
    """A turn maps two counters, a list and three variables to their next values."""

    def turn(first, second, items, *variables):
        rng, values = np.random.default_rng(seed), list(variables)
        for _ in range(4):
            a, b = (values[at] for at in rng.integers(len(values), size=2))
            values.append(LAYERS[rng.integers(len(LAYERS))](a, b))
        item, *updated = (values[at] for at in rng.integers(len(values), size=4))
        if seed % 3 == 0:
            updated[0] += ops.Gather()(items, first)
        return [first + 1, second + 1, ops.SetItem()(items, second, item), *updated]

    return turn


def looped(seed, is_rolled):
    inputs = [parameter("", SHAPE, "float32") for _ in range(2)]
    zero, turn = constant(0, "int32"), random_turn(seed)
    values = [zero, zero, ops.BroadcastTo((TURNS, *SHAPE))(constant(1.0)), *inputs, inputs[seed % 2] * 0.5]
    if is_rolled:
        params = [Value(value.type) for value in values]
        condition = Graph(params, [ops.Less()(params[0], constant(TURNS, "int32"))])
        values = ops.While(condition, Graph(params, turn(*params)), TURNS if seed % 4 else None).apply(
            *values
        )
    for _ in range(0 if is_rolled else TURNS):
        values = turn(*values)
    items = ROWS(0, -1, None)(values[2]) if seed % 2 else values[2]
    return Graph(inputs, [items, *values[3:]])


@pytest.mark.parametrize(
    ("seeds", "board"),
    [
        (range(8), "host"),
        pytest.param(range(8, 60), "host", marks=pytest.mark.sweep),
        pytest.param(range(60, 90), "corstone300", marks=pytest.mark.sweep),
    ],
)
def test_a_loop_gives_what_its_turns_do(seeds, board, tmp_path):
    rolled, unrolled = (side_by_side([looped(seed, each) for seed in seeds]) for each in (True, False))
    rng = np.random.default_rng(0)
    sample = [rng.uniform(-0.5, 0.5, SHAPE).astype("float32") for _ in rolled.inputs]
    (outputs,) = device_outputs(deploy_verified(rolled, tmp_path, board, [sample]))
    for got, wanted in zip(outputs, run(unrolled, [sample])[0], strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


def test_a_counted_loop_has_no_test_and_copies_nothing():
    x = parameter("x", SHAPE, "float32")
    params = count, state = Value(constant(0, "int32").type), Value(x.type)
    condition = Graph(params, [ops.Less()(count, constant(50, "int32"))])
    loop = ops.While(condition, Graph(params, [count + 1, ops.Tanh()(state)]), 50)
    program = compile_for(Graph([x], loop.apply(constant(0, "int32"), x)[1:])).program
    (lowered,) = (item for item in program.body if isinstance(item, WhileLoop))
    assert (lowered.turns, lowered.test, len(lowered.body)) == (50, [], 2)
