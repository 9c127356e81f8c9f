"""STFT and DFT against ONNX Runtime."""

import numpy as np
import pytest

from sdk import UserError
from sdk.ir import run
from sdk.ir.rules import apply_rules
from sdk.passes.simplify import RULES
from tests.support.onnx_models import assert_matches_runtime, imported, make_model, node, random


@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize(("length", "step"), [(16, 4), (40, 13), (14, 7), (9, 20)])
@pytest.mark.parametrize("window", ["constant", "input", "none"])
def test_stft(length, step, onesided, window):
    inputs, constants = {"x": random(2, 70, 1)}, {"step": step, "length": length}
    {"constant": constants, "input": inputs}.get(window, {})["w"] = random(length)
    names = "x,step,,length" if window == "none" else "x,step,w,length"
    assert_matches_runtime(node("STFT", names, onesided=onesided), inputs, constants, tolerance=1e-4)


@pytest.mark.parametrize("onesided", [0, 1])
@pytest.mark.parametrize(("axis", "length"), [(1, 8), (2, 16), (-2, 7), (1, 4)])
def test_dft(axis, length, onesided):
    dft = node("DFT", "x,length,axis", onesided=onesided)
    assert_matches_runtime(dft, {"x": random(2, 6, 7, 1)}, {"length": length, "axis": axis}, tolerance=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_mel_weights(seed):
    rng = np.random.default_rng(seed)
    bands, length, rate = rng.integers((1, 8, 4000), (80, 600, 48000)).tolist()
    low, high = (0.0, rate / 2) if length % 2 == 0 else np.sort(rng.uniform(0, rate / 2, 2)).tolist()
    constants = {"bands": bands, "length": length, "rate": rate, "low": low, "high": high}
    nodes = [node("MelWeightMatrix", ",".join(constants), "weights"), node("MatMul", "x,weights")]
    assert_matches_runtime(nodes, {"x": random(2, length // 2 + 1)}, constants, tolerance=1e-4)


def test_a_long_window_is_computed_at_compile_time():
    nodes = [node("HannWindow", "length", "w"), node("STFT", "x,step,w")]
    model = assert_matches_runtime(
        nodes, {"x": random(1, 600, 1)}, {"length": 400, "step": 99}, tolerance=1e-3
    )
    assert {each.op.name for each in model.graph.nodes} == {"reshape", "stft"}


def test_a_window_outside_a_transform_is_stored_too():
    nodes = [node("HammingWindow", "length", "w"), node("Mul", "x,w")]
    graph = assert_matches_runtime(nodes, {"x": random(1, 400)}, {"length": 400}, tolerance=1e-2).graph
    assert [each.op.name for each in graph.nodes] == ["mul"]


def test_a_power_spectrum_with_the_frames_last_is_one_transform():
    nodes = [
        node("HannWindow", "length", "w"),
        node("STFT", "x,step,w", "z"),
        node("Transpose", "z", "t", perm=[0, 2, 1, 3]),
        node("Pow", "t,two", "squares"),
        node("ReduceSum", "squares,last", keepdims=0),
    ]
    x, constants = random(2, 100, 1), {"length": 32, "step": 10, "two": 2.0, "last": [-1]}
    graph = assert_matches_runtime(nodes, {"x": x}, constants, tolerance=1e-4).graph
    fused = apply_rules(graph, RULES)
    assert {each.op.name for each in fused.nodes} <= {"reshape", "stft", "transpose"}
    np.testing.assert_allclose(run(fused, [[x]])[0][0], run(graph, [[x]])[0][0], rtol=1e-5)


@pytest.mark.parametrize(("parts", "inverse", "words"), [(2, 0, "must be real"), (1, 1, "inverse")])
def test_refusals(parts, inverse, words):
    with pytest.raises(UserError, match=words):
        imported(make_model(node("DFT", "x", inverse=inverse), {"x": random(1, 8, parts)}))
