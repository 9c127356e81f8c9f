"""`--front-end`, and recordings of any length, against TensorFlow Lite Micro's two models run by hand."""

import numpy as np
import onnx
import pytest
import soundfile

import sdk
from sdk import ops
from sdk.data.files import SampleFiles
from sdk.data.frame_steps import step_that_fills
from sdk.ir import Graph, Quant, constant, parameter
from sdk.passes.streaming import stream
from tests.support.deploying import assert_same_outputs, deploy_verified, device_inputs, device_outputs
from tests.support.onnx_models import make_model, node, random
from tests.support.oracles import tflm
from tests.support.shared import model_path
from tests.support.windows import windows_of

FRONT_END, SPEECH = model_path("tflm_audio_frontend"), model_path("tflm_micro_speech")


def chirp(length, seed=0):
    rng, time = np.random.default_rng(seed), np.arange(length) / 16000
    tone = (
        np.sin(2 * np.pi * rng.uniform(300, 900) * time * (1 + time)) * np.sin(rng.uniform(3, 9) * time) ** 2
    )
    return (9000 * tone + rng.normal(0, 60, length)).astype(np.int16)


def saved(path, wave, rate=16000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, rate, "PCM_16")
    return path


def summing_front_end(frame=8):
    """Two features of a frame: its sum, and its first sample."""
    x = parameter("frame", (1, frame), "float32")
    weights = constant(np.stack([np.ones(frame), np.arange(frame) == 0]), "float32")
    return Graph([x], [ops.FullyConnected()(x, weights, constant([1.0, 0.0]))])


def doubled(shape, dtype="float32", quant=None):
    x = parameter("window", shape, dtype, quant)
    return Graph([x], [x + x if dtype == "float32" else ops.Dequantize()(x) * 2])


@pytest.mark.parametrize(
    ("hop", "silence", "words"), [(None, 0, "newest 480"), (320, 320, "The 320 entries")]
)
def test_a_recording_gives_the_bits_of_both_models_run_by_hand(hop, silence, words, tmp_path):
    wave, out = chirp(16000), tmp_path / "out"
    report = sdk.deploy(SPEECH, front_end=FRONT_END, hop=hop, input=saved(tmp_path / "a.wav", wave), out=out)
    assert report.verified
    assert report.inputs[0].shape == [1, hop or 480]
    assert words in (out / "model/model.h").read_text()
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave, (silence, 0)), 480)[::320]
    features = tflm(FRONT_END.read_bytes(), [[frame[None]] for frame in frames])
    windows = windows_of([each[None] for (each,) in features], 1, 1960, -128)
    expected = tflm(SPEECH.read_bytes(), [[window] for window in windows])
    assert len({outputs[0].tobytes() for outputs in expected}) > 10
    assert_same_outputs(device_outputs(report), expected)
    assert {"SOFTMAX", "SignalRfft"} <= {each.op for each in report.operators}
    assert report.versions["model_sha256"] != sdk.inspect(SPEECH).versions["model_sha256"]


def test_rows_are_kept_behind_a_front_end_and_a_wrong_start_is_caught(monkeypatch, tmp_path):
    options = {"front_end": FRONT_END, "hop": 320}
    report = deploy_verified(model_path("mlperf_sww"), tmp_path / "right", **options)
    assert any("Rows are kept" in note for note in report.notes)
    right = stream._initial_rows
    monkeypatch.setattr(stream, "_initial_rows", lambda *given: [*right(*given)[:-1], ~right(*given)[-1]])
    with pytest.raises(sdk.ToolError, match="differs from the model"):
        sdk.export(model_path("mlperf_sww"), out=tmp_path / "wrong", **options)


def test_the_window_starts_empty_whatever_the_front_end_makes_of_zeros(tmp_path):
    x, rng = parameter("window", (1, 40, 1, 2), "float32"), np.random.default_rng(0)
    layers = [constant(rng.normal(size=shape), "float32") for shape in ((32, 3, 1, 2), (32, 3, 1, 32))]
    model = Graph([x], [ops.Mean((1, 2))(ops.Conv2D()(ops.Conv2D()(x, layers[0]), layers[1]))])
    report = deploy_verified(model, tmp_path, front_end=summing_front_end(), hop=4)
    assert any("Rows are kept" in note for note in report.notes)


def test_each_recording_is_scored_alone_on_its_last_window(tmp_path):
    """The model says whether a sum over all that it has heard since the last reset is positive."""
    x, total = parameter("window", (1, 3, 2), "float32"), parameter("total", (1, 1), "float32")
    oldest = ops.Reshape((1, 1))(ops.StridedSlice((0, 0, 1), (1, 1, 2), (1, 1, 1))(x))
    heard = total + oldest
    model = Graph([x, total], [ops.Concat(1)(heard * -1, heard), heard], [np.zeros((1, 1), np.float32)])
    for name, level, length in ("0/long", -0.9, 90), ("1/short", 0.1, 5), ("1/whole", 0.1, 16):
        saved(tmp_path / f"{name}.wav", np.full(length, level))
    saved(tmp_path / "1/stereo.wav", np.full((16, 2), (-0.1, 0.3)))
    result = sdk.evaluate(model, tmp_path, front_end=summing_front_end())
    assert (result.samples, result.accuracy, result.verified) == (4, 1, True)
    assert any("start 4 apart" in note for note in result.notes)
    assert sdk.evaluate(model, tmp_path, front_end=summing_front_end(), carry_state=True).accuracy == 0.25


@pytest.mark.parametrize(("hop", "firsts"), [(None, [0, 8, 16]), (5, [None, 0, 5, 10, 15])])
def test_a_model_of_one_frame_hears_every_frame_of_a_recording(hop, firsts, tmp_path):
    path = saved(tmp_path / "a.wav", np.arange(1, 26, dtype=np.int16))
    report = sdk.deploy(
        doubled((1, 2)), front_end=summing_front_end(), hop=hop, input=path, out=tmp_path / "out"
    )
    assert report.verified
    heard = [outputs[0][0, 1] * 16384 for outputs in device_outputs(report)]
    assert heard == [0 if first is None else first + 1 for first in firsts]


def test_a_model_with_state_sees_each_frame_once(tmp_path):
    model, hops = model_path("mww_okay_nabu"), list(chirp(480 * 30).reshape(-1, 1, 480))
    report = deploy_verified(model, tmp_path, samples=[[each] for each in hops], front_end=FRONT_END, hop=160)
    frames = windows_of(np.split(np.concatenate(hops, 1), 90, 1), 1, 480)
    features = np.stack([each[0] for each in tflm(FRONT_END.read_bytes(), [[frame] for frame in frames])])
    assert_same_outputs(
        device_outputs(report), tflm(model.read_bytes(), [[each] for each in features.reshape(-1, 1, 3, 40)])
    )


def test_the_frames_of_one_run_come_in_order(tmp_path):
    x, total = (parameter(name, (1, 3, 2), "float32") for name in ("frames", "total"))
    model = Graph([x, total], [x + total, x + total], [np.zeros((1, 3, 2), "float32")])
    hops = np.arange(1, 25, dtype="float32").reshape(2, 1, 12)
    report = deploy_verified(
        model, tmp_path, samples=[[each] for each in hops], front_end=summing_front_end(), hop=4
    )
    frames = windows_of(np.split(hops.reshape(1, -1), 6, 1), 1, 8)
    features = np.array([(frame.sum() + 1, frame[0, 0]) for frame in frames]).reshape(2, 1, 3, 2)
    np.testing.assert_array_equal([each[0] for each in device_outputs(report)], features.cumsum(0))


def test_a_waveform_model_hears_a_recording_of_any_length(tmp_path):
    wave = chirp(37)
    report = sdk.deploy(doubled((1, 16)), hop=4, input=saved(tmp_path / "a.wav", wave), out=tmp_path / "out")
    assert report.verified
    assert len(device_inputs(report)) == 10
    np.testing.assert_allclose(device_outputs(report)[-1][0][0], wave[-16:] / 16384)


@pytest.mark.parametrize(("shape", "axis"), [((1, 5, 2), 1), ((1, 1, 2, 5), 3), ((1, 10), 1)])
def test_floats_are_quantised_into_the_axis_of_time(shape, axis, tmp_path):
    model, frames = doubled(shape, "int8", Quant.of(0.25, -3)), np.arange(24, dtype="f").reshape(3, 1, 8) / 8
    report = deploy_verified(
        model, tmp_path, samples=[[each] for each in frames], front_end=summing_front_end()
    )
    window = np.moveaxis(device_outputs(report)[-1][0], axis, 0).reshape(5, 2)
    np.testing.assert_array_equal(window, [[0, 0], [0, 0], [9, 0], [25, 2], [41, 4]])
    assert any("frames that do not overlap" in note for note in report.notes)


def test_a_float_model_is_calibrated_on_the_features_of_recordings(tmp_path):
    for seed in range(24):
        saved(tmp_path / f"{seed}.wav", np.random.default_rng(seed).uniform(-0.5, 0.5, 24))
    report = sdk.inspect(doubled((1, 5, 2)), front_end=summing_front_end(), calibrate=tmp_path)
    assert any("start 4 apart" in note for note in report.notes)
    assert report.quantization_errors[0] < 0.1


def test_a_front_end_of_any_length_is_given_its_frame(tmp_path):
    front_end = make_model(node("ReduceMax", "x"), {"x": random(1, 8)})
    front_end.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "samples"
    onnx.save(front_end, path := tmp_path / "front_end.onnx")
    with pytest.raises(sdk.UserError, match=r"Give --input-shape front_end=1,\?"):
        sdk.inspect(doubled((1, 5)), front_end=path)
    report = sdk.inspect(doubled((1, 5)), front_end=path, input_shape="front_end=1,24")
    assert report.inputs[0].shape == [1, 24]


@pytest.mark.sweep
def test_a_survey_s_workers_get_both_models():
    reports = sdk.survey(SPEECH, ["qemu-m0", "mps2-an386"], front_end=FRONT_END, hop=320, jobs=2)
    assert [each.inputs[0].shape for each in reports] == [[1, 320]] * 2


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (model_path("mlperf_kws"), {}, r"shape \(40,\), which are no whole rows"),
        (doubled((1, 5, 40)), {}, "nothing says how one becomes the other"),
        (SPEECH, {"hop": 481}, "Give at most 480"),
        (SPEECH, {"front_end": "missing.tflite"}, "--front-end: .*missing.tflite"),
    ],
)
def test_models_that_do_not_suit_each_other_are_refused(model, options, words):
    with pytest.raises(sdk.UserError, match=words):
        sdk.inspect(model, **{"front_end": FRONT_END, **options})


@pytest.mark.parametrize(
    ("recordings", "words"),
    [
        ([(44100, 44100)], "one second at 16,000 Hz, but the recordings are at 44,100"),
        ([(8000, 8000)], "but the recordings are at 8,000"),
        ([(16000, 16000), (8000, 8000)], "is at 8,000 Hz"),
        ([(0, 16000)], "holds no sound"),
    ],
)
def test_recordings_that_cannot_be_framed_are_refused(recordings, words, tmp_path):
    for number, (length, rate) in enumerate(recordings):
        saved(tmp_path / "2" / f"{number}.wav", chirp(length), rate)
    with pytest.raises(sdk.UserError, match=words):
        sdk.evaluate(SPEECH, tmp_path, front_end=FRONT_END)


@pytest.mark.parametrize(
    ("frame", "frames", "lengths", "step"),
    [
        (480, 49, [16000], 320),
        (480, 49, [12000, 12000], 320),
        (480, 49, [32000, 32000], 320),
        (480, 49, [11000, 16000, 25000], 320),
        (480, 49, [19000], 320),
        (400, 148, [24000, 24000, 9000], 160),
        (400, 101, [16000, 16000], 160),
        (256, 124, [5000], 128),
        (400, 148, [9000, 30000], None),
    ],
)
def test_the_step_between_frames_follows_from_the_shapes(frame, frames, lengths, step, tmp_path):
    for number, length in enumerate(lengths):
        saved(tmp_path / f"{number}.wav", np.zeros(length))
    assert step_that_fills(SampleFiles.at(tmp_path), frame, frames, None, is_scored=False) == step


@pytest.mark.parametrize("hop", [None, 320])
def test_the_rate_must_be_given_if_the_window_suggests_another(hop, tmp_path):
    options = {"front_end": FRONT_END, "hop": hop, "input": saved(tmp_path / "a.wav", chirp(44100), 44100)}
    with pytest.raises(sdk.UserError, match="--sample-rate 16000 resamples them"):
        sdk.inspect(SPEECH, **options)
    notes = sdk.deploy(SPEECH, sample_rate=16000, out=tmp_path / "out", **options).notes
    assert any("resampled to 16,000 Hz" in note and "spans 0.99 s" in note for note in notes)


def test_a_score_that_is_poor_only_for_the_order_of_classes_says_so(tmp_path):
    for name, level in ("loud", -0.5), ("quiet", 0.5):
        saved(tmp_path / name / "a.wav", np.full(8, level))
    result = sdk.evaluate(doubled((1, 2)), tmp_path, front_end=summing_front_end())
    assert result.accuracy == 0
    assert "--class-names quiet,loud would score 100%" in result.notes[-1]
