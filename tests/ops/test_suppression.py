"""Non-maximum suppression against LiteRT."""

import numpy as np
import pytest

from sdk.errors import UserError
from tests.support.oracles import litert
from tests.support.single_operators import SAMPLES, Case, deployed, fixed, tensor


def suppression(boxes, count, overlap, least, sigma=None):
    rng = np.random.default_rng(boxes)
    numbers = [
        fixed(count, "int32"),
        *(fixed(n, "float32") for n in (overlap, least, sigma) if n is not None),
    ]
    outputs = [tensor((count,), "int32"), tensor((count,), "float32"), tensor((), "int32")]
    samples = [[rng.random(shape, np.float32) for shape in ((boxes, 4), boxes)] for _ in range(SAMPLES)]
    # As after a quantised network, scores are equal, and boxes are equal or empty.
    samples[::2] = [[np.round(array * 6) / 6 for array in sample] for sample in samples[::2]]
    samples[1][1] *= 0
    inputs = [tensor((boxes, 4), "float32"), tensor((boxes,), "float32"), *numbers]
    name, outputs = ("V4", outputs[::2]) if sigma is None else ("V5", outputs)
    return Case(
        f"NON_MAX_SUPPRESSION_{name}", inputs, outputs, b"", oracle=litert, tolerance=1e-6, samples=samples
    )


def with_thresholds_as_inputs(case):
    case.inputs[3:5] = [tensor((), "float32")] * 2
    rng = np.random.default_rng(0)
    for sample in case.samples:
        sample.extend(np.array(rng.uniform(0.1, 0.7), np.float32) for _ in range(2))
    return case


CASES = {
    "thresholds at run time": with_thresholds_as_inputs(suppression(30, 20, 0, 0)),
    "soft, thresholds at run time": with_thresholds_as_inputs(suppression(31, 20, 0, 0, 0.3)),
    "hard": suppression(60, 12, 0.4, 0.2),
    "more places than boxes": suppression(5, 9, 0.5, -np.inf),
    "one box": suppression(1, 1, 0.5, 0),
    "no overlap allowed": suppression(20, 4, 0, 0.1),
    "hard, with scores": suppression(41, 41, 0.3, 0.05, 0),
    "soft": suppression(50, 30, 1, 0.1, 0.25),
    "soft and hard": suppression(33, 20, 0.5, 0.3, 0.1),
}


@pytest.mark.parametrize("name", CASES)
def test_reference(name):
    CASES[name].assert_matches_oracle(CASES[name].reference())


@pytest.mark.parametrize("board", ["host", "corstone300"])
def test_device(board, tmp_path):
    report, outputs = deployed(CASES, tmp_path, board)
    assert report.verified
    for name, case in CASES.items():
        case.assert_matches_oracle(outputs[name])


def test_the_number_of_places_must_be_known():
    case = suppression(5, 3, 0.5, 0)
    case.inputs[2] = tensor((), "int32")
    with pytest.raises(UserError, match="must be known at compile time"):
        case.reference()
