import json

import numpy as np
import pytest

import sdk
from sdk import ops
from sdk.ir import Graph, Quant, constant, parameter
from tests.support.deploying import command
from tests.support.shared import REPOSITORY

KERAS = REPOSITORY / "tests" / "keras_models"
X = np.random.default_rng(0).uniform(-1, 1, (50, 1, 8)).astype(np.float32)


def doubling(*ranges):
    """Three layers that double, with ReLU: in float, or quantised for 0 to each range."""
    x = y = parameter("x", (1, 8), *(("int8", Quant.of(1 / 127)) if ranges else ("float32",)))
    for index in range(3):
        weights = constant(np.eye(8) * 2, *(("int8", Quant.of(1)) if ranges else ("float32",)))
        quant = Quant.of(ranges[index] / 255, -128) if ranges else None
        y = ops.FullyConnected(activation="relu", quant=quant)(y, weights)
    return Graph([x], [y])


def test_the_layer_that_clips_is_first_and_those_after_it_are_not_blamed():
    result = sdk.compare(doubling(), doubling(2, 2, 8), input=X)
    worst, *others = result.layers
    exact = np.maximum(4 * X, 0)
    assert (worst.operator, worst.float_operator) == (1, 1)
    assert worst.saturation == pytest.approx((exact > 2).mean(), abs=0.01)
    assert worst.error == pytest.approx(
        np.linalg.norm(exact - exact.clip(0, 2)) / np.linalg.norm(exact), 0.02
    )
    assert all(layer.error < 0.01 and layer.saturation == 0 for layer in others)
    assert result.outputs[0].total_error == pytest.approx(worst.error, 0.02)
    assert result.notes == []


def test_inputs_outside_the_range_show_as_saturated():
    worst = sdk.compare(doubling(), doubling(2, 4, 8), input=X * 2).layers[0]
    assert (worst.op, worst.saturation) == ("input", pytest.approx(0.5, abs=0.06))


def test_the_quantised_models_own_integers_are_taken():
    result = sdk.compare(doubling(), doubling(2, 4, 8), input=(X * 127).astype(np.int8))
    assert [(result.samples, layer.error) for layer in result.layers if layer.op == "input"] == [(50, 0)]


@pytest.mark.parametrize("kind", ["int8_float_edges", "int16x8"])
def test_every_layer_of_a_converted_model_is_matched(kind):
    done = command("compare", KERAS / "unet.float32.tflite", KERAS / f"unet.{kind}.tflite", "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["unmatched"]) == (0, [])
    assert max(layer["total_error"] for layer in result["layers"]) < 0.1


def test_the_tutorials_two_models_lead_to_the_quantisers_own_list(tmp_path):
    digits = REPOSITORY / "examples" / "digits"
    models = digits / "digits.onnx", tmp_path / "digits.tflite"
    samples = next(iter(np.load(digits / "calibration.npz").values()))[:16]
    sdk.quantize(models[0], samples, out=models[1])
    assert "If `sdk quantize` made" in sdk.compare(*models, input=samples).notes[-1]


def test_wrong_pairs_of_models():
    with pytest.raises(sdk.UserError, match="Give the float one first"):
        sdk.compare(doubling(2, 4, 8), doubling())
    with pytest.raises(sdk.UserError, match="different inputs"):
        sdk.compare(doubling(), KERAS / "unet.int8.tflite")
