"""The audio front end's operators against TensorFlow Lite Micro, over sequences of runs."""

from dataclasses import replace

import numpy as np
import pytest
from tflite import TensorType

from sdk import ops
from sdk.errors import UserError
from sdk.ir import Graph, constant, parameter, run
from sdk.ir.rules import apply_rules
from sdk.passes.simplify import RULES
from tests.support.single_operators import SAMPLES, Case, deployed, fixed, noise, tensor

rng = np.random.default_rng(6)
FLAG = tensor((), "bool")


def int16(*shape):
    return tensor(shape, "int16")


def uint32(*shape):
    return tensor(shape, "uint32")


def when_valid(outputs):
    return outputs if outputs[1] else outputs[1:]


def type_option(dtype):
    return {"T": getattr(TensorType, dtype.upper())}


def fourier(name, dtype, length, width, rows=()):
    result = length + 2 if name == "Rfft" else length
    x, options = tensor((*rows, width), dtype), {**type_option(dtype), "fft_length": length}
    case = Case(f"Signal{name}", [x], [tensor((*rows, result), dtype)], options)
    if dtype == "int16":  # Full-scale complex numbers overflow inside the transform.
        case.samples[-1] = [rng.choice(np.array([-32768, 32767], dtype), x.shape)]
    return case


def auto_scale():
    case = Case("SignalFftAutoScale", [int16(6)], [int16(6), tensor((), "int32")], {})
    edges = [
        [0] * 6,
        [1, 0, -1, 0, 0, 0],
        [5, -16384, 0, 0, 0, 0],
        [9, 0, 0, 0, 1, -32768],
        [900, -32768, -7, 3, 2, 1],
    ]
    case.samples[: len(edges)] = [[np.array(edge, np.int16)] for edge in edges]
    return case


def energy():
    options = {"start_index": 2, "end_index": 19}
    case = Case("SignalEnergy", [int16(40)], [uint32(20)], options, defined=lambda o: [o[0][2:19]])
    case.samples[0][0][8:12] = -32768
    return case


def filter_bank(least_weight):
    widths = np.array([3, 0, 5, 8, 1, 4])
    slopes = [fixed(rng.integers(least_weight, 32768, widths.sum()), "int16") for _ in range(2)]
    tables = [fixed(table, "int16") for table in ([1, 4, 3, 9, 17, 20], np.cumsum(widths) - widths, widths)]
    return Case(
        "SignalFilterBank", [uint32(24), *slopes, *tables], [tensor((5,), "uint64")], {"num_channels": 5}
    )


def square_root():
    x = tensor((64,), "uint64")
    samples = [[array, np.array(index % 4 * 5, np.int32)] for index, array in enumerate(noise(rng, x))]
    samples[0][0][:9] = [0, 1, 2, 3, 2**32 - 1, 2**32, 2**64 - 1, 70000 * 70001, 70000 * 70001 + 1]
    for x_of_sample, _ in samples[1:4]:  # These lie beside a square, or beside half-way between two.
        roots = of_all_sizes(64).astype(np.uint64) + 1
        x_of_sample[:] = (
            roots * (roots + rng.integers(0, 2, 64, np.uint64)) + rng.integers(0, 3, 64, np.uint64) - 1
        )
    return Case("SignalFilterBankSquareRoot", [x, tensor((), "int32")], [uint32(64)], {}, samples=samples)


def subtraction(clamping, bits):
    options = {
        "num_channels": 9,
        "smoothing": 409,
        "one_minus_smoothing": 15975,
        "alternate_smoothing": 9830,
        "alternate_one_minus_smoothing": 6554,
        "smoothing_bits": bits,
        "min_signal_remaining": 819,
        "clamping": clamping,
        "spectral_subtraction_bits": 14,
    }
    return Case("SignalFilterBankSpectralSubtraction", [uint32(9)], [uint32(9), uint32(9)], options)


def of_all_sizes(count):
    return rng.integers(0, 2**32, count, np.uint32) >> rng.integers(0, 32, count, np.uint32)


def pcan(shift):
    gains = fixed(rng.integers(-2000, 32768, 125), "int16")
    samples = [[of_all_sizes(300), of_all_sizes(300)] for _ in range(SAMPLES)]
    return Case(
        "SignalPCAN", [uint32(300), uint32(300), gains], [uint32(300)], {"snr_shift": shift}, samples=samples
    )


def logarithm(scale, bits):
    options = {"output_scale": scale, "input_correction_bits": bits}
    samples = [[of_all_sizes(500)] for _ in range(SAMPLES)]
    return Case("SignalFilterBankLog", [uint32(500)], [int16(500)], options, samples=samples)


def framer(rows, count, size, step, prefill):
    options = {"frame_size": size, "frame_step": step, "prefill": prefill}
    outputs = [int16(*rows, count, size), FLAG]
    return Case("SignalFramer", [int16(*rows, count * step)], outputs, options, defined=when_valid)


def stacker(left, right, step):
    options = {
        "num_channels": 3,
        "stacker_left_context": left,
        "stacker_right_context": right,
        "stacker_step": step,
    }
    return Case(
        "SignalStacker", [int16(3)], [int16(3 * (left + 1 + right)), FLAG], options, defined=when_valid
    )


def overlap_add(dtype, rows, count, size, step):
    x, output = tensor((*rows, count, size), dtype), tensor((*rows, count * step), dtype)
    return Case("SignalOverlapAdd", [x], [output], {**type_option(dtype), "frame_step": step})


def circular_buffer(slots, options):
    x, output = (
        tensor((1, 1, 2, 3), "int8", 0.5, -9),
        tensor((1, slots, 2, 3), "int8", 0.5, -9, is_variable=True),
    )
    return Case("CIRCULAR_BUFFER", [x], [output], options)


CASES = {
    **{
        f"{name} {dtype} {length}": fourier(name, dtype, length, width or length + 2, rows)
        for dtype in ("int16", "int32", "float32")
        for name, length, width, rows in [
            ("Rfft", 4, 4, ()),
            ("Rfft", 256, 201, ()),
            ("Rfft", 240, 240, (2,)),
            ("Rfft", 450, 400, ()),
            ("Irfft", 64, None, (3,)),
            ("Irfft", 600, None, ()),
        ]
    },
    **{
        f"window {shift}": Case(
            "SignalWindow",
            [int16(2, 9), fixed(rng.integers(-32768, 32768, 9), "int16")],
            [int16(2, 9)],
            {"shift": shift},
        )
        for shift in (0, 12)
    },
    "auto scale": auto_scale(),
    "energy": energy(),
    "filter bank": filter_bank(0),
    "filter bank, negative weights": filter_bank(-32768),
    "square root": square_root(),
    "subtraction": subtraction(False, 10),
    "subtraction, clamped": subtraction(True, 0),
    "pcan": pcan(6),
    "pcan, quiet": pcan(21),
    "log": logarithm(64, 3),
    "log, fine": logarithm(2900, 0),
    **{
        f"delay {n}": Case("SignalDelay", [int16(2, 5)], [int16(2, 5)], {"delay_length": n})
        for n in (0, 3, 12)
    },
    "framer": framer((), 1, 10, 3, False),
    "framer, several frames": framer((2,), 2, 12, 2, False),
    "framer, prefilled": framer((2,), 3, 7, 2, True),
    "framer, no overlap": framer((), 2, 4, 4, False),
    "stacker": stacker(2, 3, 2),
    "stacker, every run": stacker(1, 0, 1),
    "stacker, no overlap": stacker(0, 2, 3),
    "stacker, no context": stacker(0, 0, 1),
    "overlap-add": overlap_add("int16", (2,), 3, 7, 2),
    "overlap-add, float": overlap_add("float32", (), 1, 8, 5),
    "overlap-add, no overlap": overlap_add("int16", (), 2, 3, 3),
    "circular buffer": circular_buffer(4, {"cycles_max": 1}),
    "circular buffer, no options": circular_buffer(5, b""),
}


@pytest.fixture(scope="module")
def device(tmp_path_factory):
    return deployed(CASES, tmp_path_factory.mktemp("signal"))


@pytest.mark.parametrize("name", CASES)
def test_reference(name):
    CASES[name].assert_matches_oracle(CASES[name].reference())


@pytest.mark.parametrize("name", CASES)
def test_device(name, device):
    report, outputs = device
    CASES[name].assert_matches_oracle(outputs[name])
    assert report.verified


@pytest.mark.parametrize(("board", "feature"), [("corstone300", "mve"), ("mps2-an386", "dsp")])
def test_assembly_has_the_same_bits(board, feature, tmp_path):
    sizes = (64, 64, (3,)), (128, 101, ()), (256, 200, (2,)), (512, 480, ()), (1024, 1024, ())
    cases = {str(length): fourier("Rfft", "int16", length, width, rows) for length, width, rows in sizes}
    for case, period in zip(cases.values(), (2, 4, 8, 3, 16), strict=True):
        (x,) = case.samples[0]
        x[:] = np.where(np.arange(x.shape[-1]) % period < period / 2, -32768, 32767)
    if feature == "mve":
        cases |= {"auto scale": auto_scale(), "filter bank": filter_bank(0)}
    else:
        cases |= {str(length): fourier("Rfft", "int16", length, length - 1) for length in (16, 32, 2048)}
    report, outputs = deployed(cases, tmp_path, board)
    for name, case in cases.items():
        case.assert_matches_oracle(outputs[name])
    assert all(feature in each.kernel for each in report.operators)


@pytest.mark.parametrize(("cleared", "is_skipped"), [(3, True), (5, False)])
def test_a_filter_bank_skips_the_clearing_of_bins_that_it_does_not_read(cleared, is_skipped):
    x = parameter("x", (40,), "int16")
    kept = ops.StridedSlice.along(0, cleared, 16)(ops.Cast("int32")(ops.signal.Energy(2, 18)(x)))
    bins = ops.Concat(0)(constant([0] * cleared, "int32"), ops.Pad(((0, 4),))(kept))
    bank = ops.signal.FilterBank(((4, (1, 2, 3)), (0, ()), (9, (7,) * 7)))
    graph, samples = (
        Graph([x], [bank(ops.Cast("uint32")(bins))]),
        [[rng.integers(-32768, 32768, 40, "int16")]],
    )
    simple = apply_rules(graph, RULES)
    np.testing.assert_array_equal(run(simple, samples), run(graph, samples))
    assert (simple.results[0].node.inputs[0].shape == (16,)) == is_skipped


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Rfft int16 240", {"fft_length": 252}, "no prime factor above 5"),
        ("Rfft int16 240", {"fft_length": 128}, "longer than 128"),
        ("energy", {"end_index": 21}, "not within 20 bins"),
        ("filter bank", {"num_channels": 6}, "no tables for 6 channels"),
        ("framer", {"frame_step": 0}, "step of 0"),
        ("delay 3", {"delay_length": 2**30}, "limit for one tensor"),
        ("window 0", {"shift": 40}, "shift of 40"),
        ("circular buffer", {"cycles_max": 3}, "3 steps per run"),
    ],
)
def test_wrong_options_are_named(name, options, message):
    case = CASES[name]
    with pytest.raises(UserError, match=message):
        replace(case, options=case.options | options).reference()
