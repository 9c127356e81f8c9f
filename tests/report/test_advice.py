import json

import numpy as np

import sdk
from sdk import ops
from sdk.ir import Graph, Quant, constant, parameter
from tests.support.deploying import command
from tests.support.shared import REPOSITORY

DIGITS = REPOSITORY / "examples" / "digits" / "digits.tflite"


def test_costs_go_by_the_models_own_names():
    report = sdk.inspect(DIGITS)
    pointwise = report.operators[2]
    assert (pointwise.macs, pointwise.output_bytes) == (8 * 8 * 16 * 32, 8 * 8 * 32)
    assert pointwise.constant_bytes == 16 * 32 + 4 * 32
    (step,) = (step for step in report.steps if 2 in step.operators)
    assert "digits/pointwise" in step.names[0]
    assert pointwise.output_bytes <= step.buffer_bytes <= report.arena_bytes
    assert report.fits
    assert not any(words in each for each in report.suggestions for words in ("fewer channels", "--optimize"))


def test_a_model_that_does_not_fit_still_gets_an_answer():
    done = command("inspect", DIGITS, "--ram-limit", "100", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["fits"]) == (2, False)
    assert report["shortfall"] in done.stderr
    assert report["suggestions"][0].startswith("Shrink the tensors around")


def test_a_float_model_is_told_to_quantise_first():
    x = parameter("x", (1, 64), "float32")
    graph = Graph([x], ops.FullyConnected()(x, constant(np.ones((8, 64)), "float32")))
    first = sdk.inspect(graph, "corstone300").suggestions[0]
    assert first.startswith("Quantise the model to int8 with `sdk quantize`: 100%")
    assert f"{8 * 64 * 3:,} bytes less" in first


def test_what_keeps_work_off_the_npu_comes_first():
    x = parameter("x", (1, 32, 32, 8), "int16", Quant.of(2**-12))
    layer, weights = ops.Conv2D(padding="same"), constant(np.ones((8, 3, 3, 8)), "int8", Quant.of(0.01))
    graph = Graph([x], layer(ops.Tanh(quant=Quant.of(2**-15))(layer(x, weights)), weights))
    report = sdk.inspect(graph, "corstone300")
    tanh = report.operators[1]
    assert report.suggestions[0] == (
        "Change or replace TANH (operator 1). "
        f"That is {tanh.latency_us_estimated / report.latency_us_estimated:.1%} of the time, "
        f"and splits the NPU's work into regions. Why not on the NPU: {tanh.reason}."
    )
