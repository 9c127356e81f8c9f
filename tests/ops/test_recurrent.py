"""LSTM and SVDF against the interpreters, over sequences of runs."""

from dataclasses import replace

import numpy as np
import pytest

from sdk.errors import UserError
from sdk.frontends.tflite import import_bytes
from sdk.ir import evaluate
from tests.support.oracles import litert, tflm
from tests.support.single_operators import Case, deployed, fixed, model_of, tensor

rng = np.random.default_rng(4)


def weights(shape, dtype, scale):
    limit = np.iinfo(dtype).max
    return fixed(rng.integers(-limit, limit, shape, endpoint=True), dtype, scale)


def as_float(given):
    """Dynamic-range weights as the real numbers that they stand for."""
    if given is None or not given.quantization:
        return given
    return fixed(np.frombuffer(given.data, "i1").reshape(given.shape) * given.quantization.scales, "float32")


def with_weights(case, kind):
    floats = replace(case, inputs=list(map(as_float, case.inputs)))
    return floats if kind == "float32" else replace(case, oracle_case=floats)


def lstm(kind, shape, units, *, time_major=False, clip=0.0, cell_scale=2**-11, gain=1.0):
    dtype = "float32" if kind == "hybrid" else kind
    batch = shape[1 if time_major else 0]
    x_quant = {"int8": (0.023, -7), "int16": (1e-4,)}.get(kind, ())
    hidden_quant = {"int8": (0.0071, 5), "int16": (2.9e-5,)}.get(kind, ())
    scales = gain * rng.uniform(0.002, 0.01, 8)
    matrices = [weights((units, shape[2] if i < 4 else units), "int8", s) for i, s in enumerate(scales)]
    if x_quant:
        wide = "int32" if kind == "int8" else "int64"
        biases = [
            fixed(rng.normal(0.5, 1, units) / (s * x_quant[0]), wide, s * x_quant[0]) for s in scales[:4]
        ]
        cell = tensor((batch, units), "int16", cell_scale, is_variable=True)
    else:
        biases = [fixed(rng.normal(0.5, 1, units), dtype) for _ in range(4)]
        cell = tensor((batch, units), dtype, is_variable=True)
    hidden = tensor((batch, units), dtype, *hidden_quant, is_variable=True)
    x = tensor(shape, dtype, *x_quant)
    case = Case(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *matrices, *[None] * 3, *biases, None, None, hidden, cell, *[None] * 4],
        [tensor((*shape[:2], units), dtype, *hidden_quant)],
        {"fused_activation_function": 4, "cell_clip": clip, "time_major": time_major},
        "UnidirectionalSequenceLSTMOptions",
    )
    return case if x_quant else with_weights(case, kind)


def svdf(kind, batch, depth, units, rank, memory, *, zero_point=0, activation=0, gain=1):
    filters = units * rank
    options = {"rank": rank, "fused_activation_function": activation}
    if kind in ("float32", "hybrid"):
        inputs = [
            tensor((batch, depth), "float32"),
            weights((filters, depth), "int8", 0.01),
            weights((filters, memory), "int8", 0.007),
            fixed(rng.normal(0, 1, units), "float32"),
            tensor((batch, filters * memory), "float32", is_variable=True),
        ]
        output = tensor((batch, units), "float32")
        return with_weights(Case("SVDF", inputs, [output], options, "SVDFOptions"), kind)
    state_scale, time_scale = (0.11, 0.007) if kind == "int8" else (4.3e-4, 3.1e-5)
    inputs = [
        tensor((batch, depth), "int8", 0.02, 9),
        weights((filters, depth), "int8", 0.01 * gain),
        weights((filters, memory), kind, time_scale),
        fixed(rng.normal(0, 1, units) / (state_scale * time_scale), "int32", state_scale * time_scale),
        tensor((batch, filters * memory), kind, state_scale, zero_point, is_variable=True),
    ]
    return Case("SVDF", inputs, [tensor((batch, units), "int8", 0.09, -20)], options, "SVDFOptions")


CASES = {
    **{
        f"lstm {kind} {name}": case
        for kind in ("float32", "hybrid", "int8", "int16")
        for name, case in {
            "batch-major": lstm(kind, (2, 3, 5), 7, clip=0.8),
            "time-major": lstm(kind, (4, 3, 17), 20, time_major=True),
        }.items()
    },
    "lstm float32 saturated": lstm("float32", (1, 1, 9), 8, gain=30, clip=10.0),
    "lstm int8 saturated": lstm("int8", (1, 5, 16), 16, gain=20, clip=10.0, cell_scale=2**-14),
    "lstm int8 one unit": lstm("int8", (1, 1, 1), 1),
    "lstm int8 wide": lstm("int8", (1, 2, 4), 131, clip=10.0),
    "lstm int8 long": lstm("int8", (1, 33, 3), 4),
    "lstm float32 long": lstm("float32", (2, 37, 3), 5),
    "lstm int16 odd cell scale": lstm("int16", (1, 2, 4), 8, cell_scale=3.1e-4),
    **{
        f"lstm int16 cell scale 2^{power}": lstm("int16", (1, 2, 4), 8, cell_scale=2.0**power)
        for power in (-24, -19, -16, -15, -13, -12, -7, -3)
    },
    "svdf float32": svdf("float32", 2, 5, 3, 2, 4, activation=1),
    "svdf float32 no memory": svdf("float32", 1, 5, 1, 1, 1),
    "svdf hybrid": svdf("hybrid", 1, 7, 4, 3, 5, activation=3),
    "svdf int16 state": svdf("int16", 1, 20, 8, 1, 8, activation=1),
    "svdf int16 state, saturated": svdf("int16", 2, 9, 4, 2, 19, gain=4),
    "svdf int16 state, rank 2": svdf("int16", 2, 9, 3, 2, 16, gain=3),
    "svdf int16 state, odd": svdf("int16", 3, 6, 5, 3, 3),
    "svdf int8 state": svdf("int8", 2, 16, 12, 1, 32),
    "svdf int8 state with a zero point": svdf("int8", 1, 7, 4, 2, 7, zero_point=-11, gain=3),
}


# The boards have kernels of their own for the integer steps. The loop around them is the host's.
STEP_CASES = {name: case for name, case in CASES.items() if "int" in name and "long" not in name}


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    return deployed(CASES, tmp_path_factory.mktemp("recurrent"))


@pytest.mark.parametrize("name", CASES)
def test_reference(name):
    CASES[name].assert_matches_oracle(CASES[name].reference())


@pytest.mark.parametrize("name", CASES)
def test_device(name, device):
    report, outputs = device
    CASES[name].assert_matches_oracle(outputs[name])
    assert report.verified


@pytest.mark.parametrize(
    ("board", "toolchain", "instructions"),
    [("corstone300", "gcc", ["vrhadd", "vshlc"]), ("mps2-an386", "clang", ["smlabb", "pkhbt r7, r6"])],
)
def test_cortex_m(board, toolchain, instructions, tmp_path):
    report, outputs = deployed(STEP_CASES, tmp_path, board, no_npu=True, toolchain=toolchain)
    for name, case in STEP_CASES.items():
        case.assert_matches_oracle(outputs[name])
    source = "".join(path.read_text() for path in (report.folder / "model").glob("*.c"))
    assert [instruction for instruction in instructions if instruction not in source] == []


@pytest.mark.parametrize("case", [lstm("int8", (900, 1, 30), 64), svdf("int16", 2000, 20, 128, 1, 1)])
def test_the_state_is_exact_where_a_float32_factor_would_round_otherwise(case):
    position = sum(given is not None for given in case.inputs) - 1
    (wanted,) = tflm(model := model_of([case]), case.samples[:1], tensors=[position])
    graph = import_bytes(model).graph
    state = evaluate(graph, [*case.samples[0], *graph.initial_state])[-1]
    np.testing.assert_array_equal(state.reshape(-1), wanted[-1].reshape(-1))


def test_dynamic_range_is_near_the_interpreter_that_quantises_the_data():
    case = replace(CASES["lstm hybrid time-major"], oracle=litert, oracle_case=None, tolerance=0.05)
    case.assert_matches_oracle(case.reference())


def test_svdf_without_a_bias():
    case = CASES["svdf float32"]
    case = replace(case, inputs=[*case.inputs[:3], None, case.inputs[4]], oracle=litert)
    case.assert_matches_oracle(case.reference())


@pytest.mark.parametrize(
    ("position", "given", "message"),
    [
        (1, None, "coupled input and forget gates"),
        (10, fixed(np.ones(7), "float32"), "peepholes"),
        (16, fixed(np.ones((7, 7)), "float32"), "a projection"),
        (21, fixed(np.ones(7), "float32"), "layer normalisation"),
        (6, fixed(np.ones((7, 6)), "float32"), "same shapes"),
        (18, tensor((3, 7), "float32", is_variable=True), r"must have shape \[2, 7\]"),
    ],
)
def test_other_kinds_of_lstm_are_refused_by_name(position, given, message):
    case = CASES["lstm float32 batch-major"]
    inputs = [*case.inputs[:position], given, *case.inputs[position + 1 :]]
    with pytest.raises(UserError, match=message):
        replace(case, inputs=inputs).reference()
