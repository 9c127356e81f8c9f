"""Spectra against LiteRT, in the reference and on each kind of CPU."""

from dataclasses import replace

import numpy as np
import pytest
from flatbuffers import flexbuffers

import sdk
from sdk import UserError, ops
from sdk.frontends.tflite import export_model, import_bytes
from sdk.ir import Graph, constant, parameter, run
from sdk.ir.rules import apply_rules
from sdk.passes.context import PassContext, Reuse
from sdk.passes.simplify import RULES
from sdk.passes.streaming.stream import stream
from sdk.passes.streaming.tracks import Tracks
from sdk.passes.streaming.window import sliding
from sdk.verify.intervals import Interval
from sdk.verify.rounding import FloatRounding
from tests.frontends.tflite.compare import assert_matches, assert_same
from tests.frontends.tflite.files import Sub, file_of
from tests.support.compiling import imported
from tests.support.deploying import as_input, device_outputs
from tests.support.oracles import litert, random_samples, tflm
from tests.support.single_operators import Case, deployed, fixed, tensor
from tests.support.windows import windows_of


def reshape(sub, x, shape):
    return sub.op("RESHAPE", [x, sub.constant(shape, "int32")], sub.like(x, shape=tuple(shape)))


def pad_end(sub, x, count):
    *others, last = sub.tensors[x].shape
    padding = sub.constant([*[(0, 0)] * len(others), (0, count)], "int32")
    return sub.op("PAD", [x, padding], sub.tensor([*others, last + count]))


def parts_of(sub, z, *names):
    return [sub.op(name, [z], sub.like(z, dtype="float32")) for name in names]


def stft(batch, frames, width, step, length, *results, padding=0):
    """A file like those that tf.signal.stft becomes: blocks of samples are gathered into frames."""
    sub, block, samples = Sub(), int(np.gcd(width, step)), (frames - 1) * step + width
    x = sub.input([batch, samples - padding])
    x = reshape(sub, pad_end(sub, x, padding) if padding else x, [batch, samples // block, block])
    indices = np.add.outer(np.arange(frames) * step // block, np.arange(width // block))
    gathered = sub.tensor([batch, *indices.shape, block])
    sub.op("GATHER", [x, sub.constant(indices, "int32")], gathered, "GatherOptions", axis=1)
    x = sub.op("MUL", [reshape(sub, gathered, [batch, frames, width]), sub.constant(np.hamming(width))])
    x = reshape(sub, pad_end(sub, x, length - width), [batch, frames, 1, length])
    z = sub.tensor([batch, frames, 1, length // 2 + 1], "complex64")
    sub.op("RFFT2D", [x, sub.constant([1, length], "int32")], z)
    return file_of(sub.returning(*parts_of(sub, reshape(sub, z, [batch, frames, length // 2 + 1]), *results)))


def simplified(graph):
    return apply_rules(graph, RULES)


@pytest.mark.parametrize("seed", range(16))
def test_framing_window_and_magnitude_become_one_operator(seed):
    rng = np.random.default_rng(seed)
    length = 2 ** int(rng.integers(3, 8))
    width, step = (int(rng.integers(low, length + 1)) for low in (length // 2, 1))
    batch, frames = int(rng.integers(1, 4)), int(rng.integers(2, 7))
    data = stft(batch, frames, width, step, length, "COMPLEX_ABS", padding=seed % 3)
    graph, samples = simplified(assert_matches(litert, data)), random_samples(data, 2)
    assert_same(run(graph, samples), litert(data, samples), 1e-6)
    assert {node.op.name for node in graph.nodes} <= {"pad", "reshape", "stft", "sqrt"}
    assert [node.op.power for node in graph.nodes if node.op.name == "stft"] == [True]


@pytest.mark.parametrize("starts", [[0, 2, 5], [4, 2, 0], [1, 3, 9, 11], [3, 3], [2, 5, 8], [7]])
def test_only_evenly_spaced_rows_are_taken_for_frames(starts):
    x = parameter("x", (16,), "float32")
    rows = ops.Gather()(x, constant(np.add.outer(starts, np.arange(4)), "int32"))
    graph, samples = Graph([x], [ops.signal.Rfft(8)(rows)]), [[np.arange(16, dtype="float32") ** 2]]
    assert_same(run(simplified(graph), samples), run(graph, samples), 1e-6)


@pytest.mark.parametrize(
    ("shape", "lengths"), [((2, 3, 6), (4, 8)), ((5, 9), (2, 4)), ((1, 2), (1, 2)), ((3, 20), (1, 16))]
)
def test_a_transform_of_two_axes_cuts_or_pads_each(shape, lengths):
    sub = Sub()
    z = sub.tensor([*shape[:-2], lengths[0], lengths[1] // 2 + 1], "complex64")
    sub.op("RFFT2D", [sub.input(shape), sub.constant(lengths, "int32")], z)
    graph = import_bytes(file_of(sub.returning(*parts_of(sub, z, "REAL", "IMAG")))).graph
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    wanted = np.fft.rfft2(x, lengths).astype("complex64")
    np.testing.assert_allclose(run(graph, [[x]])[0], [wanted.real, wanted.imag], atol=1e-5)


def as_node_def(options):
    """Return a Flex operator's options, whose attributes are protobuf's map entries."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    def attr_value(value):
        if isinstance(value, float):
            return b"\x25" + np.float32(value).tobytes()
        varint = [value] if value < 128 else [value & 127 | 128, value >> 7]
        return bytes([0x28 if isinstance(value, bool) else 0x18, *varint])

    entries = (field(1, name.encode()) + field(2, attr_value(value)) for name, value in options.items())
    node_def = field(2, b"Op") + b"".join(field(5, entry) for entry in entries)
    # A FlexBuffer's string can be made only of text, so the bytes are put in afterwards.
    filler = "#" * len(node_def)
    return bytes(flexbuffers.Dumps(["Op", filler])).replace(filler.encode(), node_def)


@pytest.mark.parametrize("name", ["FlexStridedSlice", "StridedSlice"])
def test_a_spectrum_is_sliced_and_turned_as_in_a_cosine_transform(name):
    sub, turns = Sub(), np.exp(-1j * np.arange(5)).astype("complex64")
    z = sub.op(
        "RFFT2D", [sub.input([1, 10]), sub.constant([1, 10], "int32")], sub.tensor([1, 6], "complex64")
    )
    bounds = [sub.constant(numbers, "int32") for numbers in ([0, 0], [0, 5], [1, 1])]
    z = sub.op(name, [z, *bounds], sub.like(z, shape=(1, 5)))
    masks = {"begin_mask": 2, "end_mask": 0, "ellipsis_mask": 1, "new_axis_mask": 0, "shrink_axis_mask": 0}
    options = as_node_def(masks) if "Flex" in name else bytes(flexbuffers.Dumps(masks))
    sub.operators[-1] = replace(sub.operators[-1], custom_options=options)
    z = sub.op("MUL", [z, sub.constant(turns, "complex64")])
    graph = import_bytes(file_of(sub.returning(*parts_of(sub, z, "REAL", "IMAG")))).graph
    x = np.random.default_rng(0).normal(size=(1, 10)).astype("float32")
    wanted = np.fft.rfft(x)[:, :5] * turns
    np.testing.assert_allclose(run(graph, [[x]])[0], [wanted.real, wanted.imag], atol=1e-5)


def test_a_log_mel_front_end_is_quantised_to_a_file_that_the_interpreter_runs(tmp_path):
    rng, spectra = np.random.default_rng(0), import_bytes(stft(1, 5, 24, 16, 32, "COMPLEX_ABS")).graph
    bands = constant(rng.uniform(size=(4, 17)), "float32"), constant([1e-6] * 4, "float32")
    graph = Graph(spectra.params, [ops.Log()(ops.FullyConnected()(*spectra.results, *bands))])
    source, result = tmp_path / "float.tflite", tmp_path / "integer.tflite"
    source.write_bytes(export_model(graph))
    data = rng.normal(size=(16, 1, 88)).astype("float32")
    sdk.quantize(source, data, out=result, float_io=True)
    assert_same(tflm(result.read_bytes(), [[data[0]]]), run(graph, [[data[0]]]), 0.03)


def test_the_transform_is_charged_most_of_the_step_that_it_shares(tmp_path):
    (path := tmp_path / "stft.tflite").write_bytes(stft(1, 2, 256, 128, 256, "COMPLEX_ABS"))
    operators = sdk.inspect(path, "mps2-an386").operators
    assert max(operators, key=lambda each: each.cycles_estimated or 0).op == "RFFT2D"


def test_a_complex_output_is_refused_with_advice():
    sub = Sub()
    z = sub.op("RFFT2D", [sub.input([1, 8]), sub.constant([1, 8], "int32")], sub.tensor([1, 5], "complex64"))
    with pytest.raises(UserError, match=r"tf\.abs"):
        import_bytes(file_of(sub.returning(z)))


def spectrogram(samples, channels, width, step, is_squared):
    result = tensor(
        (channels, (samples - width) // step + 1, 2 ** (width - 1).bit_length() // 2 + 1), "float32"
    )
    options = {"window_size": width, "stride": step, "magnitude_squared": is_squared}
    return Case(
        "AudioSpectrogram", [tensor((samples, channels), "float32")], [result], options, oracle=litert
    )


def mfcc(bins, rate, channels, count, low, high):
    options = {"lower_frequency_limit": low, "upper_frequency_limit": high}
    options |= {"filterbank_channel_count": channels, "dct_coefficient_count": count}
    inputs = [tensor((2, 3, bins), "float32"), fixed([rate], "int32")]
    case = Case("Mfcc", inputs, [tensor((2, 3, count), "float32")], options, oracle=litert)
    return replace(case, samples=[[x**2 * bool(at)] for at, (x,) in enumerate(case.samples)])


CASES = {
    "spectrogram": spectrogram(700, 1, 200, 77, True),
    "stereo magnitudes": spectrogram(100, 2, 32, 40, False),
    "odd window": spectrogram(20, 1, 7, 1, True),
    "least window": spectrogram(9, 1, 2, 3, True),
    "mfcc": mfcc(257, 16000, 40, 13, 20.0, 4000.0),
    "empty bands": mfcc(17, 8000, 20, 20, 125.5, 4000.0),
}


@pytest.mark.parametrize("name", CASES)
def test_audio_operators(name):
    CASES[name].assert_matches_oracle(CASES[name].reference())


def test_audio_operators_deploy(tmp_path):
    report, outputs = deployed(CASES, tmp_path, "corstone300")
    assert report.verified
    for name, case in CASES.items():
        case.assert_matches_oracle(outputs[name])


def test_flex_audio_operators_are_the_custom_ones():
    def features(prefix, pack):
        sub, limits = Sub(), {"lower_frequency_limit": 60.0, "upper_frequency_limit": 3800.0}
        framing = {"window_size": 200, "stride": 150, "magnitude_squared": True}
        counts = {"filterbank_channel_count": 20, "dct_coefficient_count": 7}
        power = sub.op(f"{prefix}AudioSpectrogram", [sub.input([500, 1])], sub.tensor([1, 3, 129]))
        result = sub.op(f"{prefix}Mfcc", [power, sub.constant([8000], "int32")], sub.tensor([1, 3, 7]))
        for at, options in enumerate((framing, limits | counts)):
            sub.operators[at] = replace(sub.operators[at], custom_options=bytes(pack(options)))
        return file_of(sub.returning(result))

    custom, flex = features("", flexbuffers.Dumps), features("Flex", as_node_def)
    samples = random_samples(custom, 1)
    assert_same(run(import_bytes(flex).graph, samples), litert(custom, samples), 1e-5)
    with pytest.raises(UserError, match="not a NodeDef"):
        import_bytes(features("Flex", flexbuffers.Dumps))


def test_a_band_past_half_the_sample_rate_is_refused():
    with pytest.raises(UserError, match="above half the sample rate"):
        mfcc(17, 8000, 4, 4, 20.0, 5000.0).reference()


@pytest.mark.parametrize(
    "board", ["host", "corstone300", pytest.param("mps2-an386", marks=pytest.mark.sweep)]
)
def test_kernels_of_every_radix(board, tmp_path):
    rng, x = np.random.default_rng(0), parameter("x", (2, 530), "float32")
    sizes = [
        (4, 3, 200),
        (16, 16, 170),
        (30, 29, 300),
        (48, 33, 99),
        (400, 400, 65),
        (480, 255, 131),
        (512, 401, 64),
    ]
    windows, results, wanted = [rng.uniform(size=width).astype("float32") for _, width, _ in sizes], [], []
    signal = rng.normal(size=x.shape).astype("float32")
    for (length, width, step), window in zip(sizes, windows, strict=True):
        z = np.fft.rfft(
            np.lib.stride_tricks.sliding_window_view(signal, width, 1)[:, ::step] * window, length
        )
        results += [ops.signal.Stft(length, step, power)(x, constant(window)) for power in (False, True)]
        wanted += [np.ascontiguousarray(z, "complex64").view("float32"), np.abs(z).astype("float32") ** 2]
    report = sdk.deploy(Graph([x], results), board=board, out=tmp_path, input=as_input([[signal], [-signal]]))
    assert report.verified
    assert_same(device_outputs(report)[:1], [wanted], 2e-6)


@pytest.mark.parametrize("board", ["host", "corstone300"])
def test_a_filter_bank_s_zeros_are_skipped(board, tmp_path):
    rng, x = np.random.default_rng(0), parameter("x", (2, 300), "float32")
    power, results = ops.signal.Stft(256, 20, True)(x, constant(np.hanning(250), "float32")), []
    for bands, activation, bias in (3, "none", []), (22, "relu", [rng.normal(size=22)]), (40, "relu6", []):
        starts = np.append(np.sort(rng.integers(0, 129, bands - 1)), 122)[:, None]
        is_used = (starts <= np.arange(129)) & (np.arange(129) < starts + rng.integers(0, 14, (bands, 1)))
        layer = (constant(each, "float32") for each in (rng.normal(size=is_used.shape) * is_used, *bias))
        results.append(ops.FullyConnected(activation=activation, keep_dims=not bias)(power, *layer))
    graph, samples = Graph([x], results), [[rng.normal(size=x.shape).astype("float32")]]
    report = sdk.deploy(graph, board=board, out=tmp_path, input=as_input(samples))
    assert report.verified
    assert_same(device_outputs(report), run(graph, samples), 1e-5)
    assert "fully_connected" not in (tmp_path / "model/model.c").read_text()


@pytest.mark.parametrize("has_frames_last", [False, True])
def test_the_squared_magnitudes_of_some_frames_and_bins_take_no_root(has_frames_last):
    x = parameter("x", (1, 64), "float32")
    pairs = ops.Reshape((7, 9, 2))(ops.signal.Stft(16, 8)(x, constant(np.hanning(16), "float32")))
    part = ops.StridedSlice((0, 1, 0), (6, 8, 2), (1, 1, 1))(pairs)
    part = ops.Transpose((1, 0, 2))(part) if has_frames_last else part
    magnitudes = ops.Sqrt()(ops.Sum((2,))(part * part))
    graph, samples = Graph([x], [magnitudes * magnitudes]), [[np.sin(np.arange(64, dtype="f") ** 2)[None]]]
    assert_same(run(simplified(graph), samples), run(graph, samples), 1e-6)
    assert not {"sqrt", "mul"} & {node.op.name for node in simplified(graph).nodes}


@pytest.mark.parametrize("power", [False, True])
def test_the_bound_fails_a_transform_that_is_slightly_wrong(power):
    rng, window = np.random.default_rng(0), np.hanning(400).astype("float32")
    x = rng.normal(size=560).astype("float32")
    node = ops.signal.Stft(512, 160, power)(constant(x), constant(window)).node
    (bound,) = FloatRounding().bound(node, [Interval.exactly(x), Interval.exactly(window)])
    window = window.copy()
    window[200] *= 1.01
    ((wrong,),) = run(Graph([], [node.op(constant(x), constant(window))]), [[]])
    assert bound.errors(wrong) is not None


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize(("width", "step", "hop"), [(24, 16, 16), (31, 8, 24), (8, 12, 12)])
def test_a_hop_transforms_only_its_new_frames(width, step, hop, is_fused):
    whole = import_bytes(stft(1, 9, width, step, 32, "COMPLEX_ABS")).graph
    whole, rng = simplified(whole) if is_fused else whole, np.random.default_rng(0)
    graph = sliding(imported(whole), hop, 1).graph
    graph = stream(graph, PassContext([], reuse=Reuse(len(Tracks.find(graph).rules))))
    hops = [rng.normal(size=(1, hop)).astype("float32") for _ in range(14)]
    windows = windows_of(hops, 1, whole.inputs[0].shape[1])
    assert_same(run(graph, [[each] for each in hops]), run(whole, [[each] for each in windows]), 1e-6)
    (transform,) = (node for node in simplified(graph).nodes if node.op.name == "stft")
    assert transform.output.type.size == hop // step * 17
