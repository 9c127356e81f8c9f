"""`--hop` on the device, against TensorFlow Lite Micro on each whole window."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import sdk
from sdk import ops
from sdk.compiler import lower as lowering
from sdk.ir import Graph, parameter
from sdk.passes.streaming import stream
from tests.support.deploying import assert_same_outputs, deploy_verified, device_outputs
from tests.support.graphs import weights
from tests.support.oracles import tflm
from tests.support.shared import model_path
from tests.support.windows import windows_of

SWW, KWS = model_path("mlperf_sww"), model_path("mlperf_kws")
SELF_TEST_MAIN = Path(__file__).with_name("export") / "self_test_main.c"
LEVELS = np.linspace(-100, 100, 7)


def signal(count, shape, seed=0):
    """Hops whose level changes, since flat noise leaves these models at one answer."""
    rng = np.random.default_rng(seed)
    levels = np.repeat(rng.choice(LEVELS, count), 4)[:count]
    return [np.clip(rng.normal(level, 40, shape), -128, 127).astype(np.int8) for level in levels]


@pytest.mark.parametrize(
    ("model", "shape", "length", "zero", "options"),
    [
        (SWW, (1, 1, 1, 40), 30, -128, {"board": "corstone300"}),
        (KWS, (1, 4, 10, 1), 49, 83, {"board": "mps2-an386"}),
        pytest.param(KWS, (1, 3, 10, 1), 49, 83, {"board": "corstone300"}, marks=pytest.mark.sweep),
        (KWS, (1, 3, 10, 1), 49, 83, {"board": "corstone300", "no_npu": True}),
        (KWS, (1, 4, 10, 1), 49, 83, {"board": "host", "ram_limit": "24KiB"}),
        (model_path("tflm_micro_speech"), (1, 160), 1960, -128, {"board": "host"}),
    ],
)
def test_each_run_gives_the_bits_of_the_window_that_ends_there(model, shape, length, zero, options, tmp_path):
    hops = signal(length // shape[1] + 4, shape)
    report = deploy_verified(model, tmp_path, samples=[[each] for each in hops], hop=shape[1], **options)
    expected = tflm(model.read_bytes(), [[window] for window in windows_of(hops, 1, length, zero)])
    assert len({outputs[0].tobytes() for outputs in expected}) > 1
    assert_same_outputs(device_outputs(report), expected)
    assert report.inputs[0].shape == list(shape)


@pytest.mark.sweep
def test_rows_are_kept_on_the_npu_too(tmp_path):
    report = deploy_verified(model_path("mlperf_icl"), tmp_path, "corstone300", hop=4)
    whole = sdk.inspect(model_path("mlperf_icl"), "corstone300")
    assert "npu" in {step.device for step in report.steps}
    # The way with the fewest multiplies is slower than a whole window: the NPU must move all that is kept.
    assert report.latency_us_estimated < 0.88 * whole.latency_us_estimated


def test_less_is_kept_in_less_ram_and_never_at_a_loss():
    whole = sdk.inspect(KWS, "mps2-an386")
    plans = [sdk.inspect(KWS, "mps2-an386", hop=2, ram_limit=limit) for limit in (None, "28KiB", "13KiB")]
    times, sizes = ([getattr(each, key) for each in plans] for key in ("cpu_cycles_estimated", "state_bytes"))
    assert times[0] < times[1] < times[2] < 1.01 * whole.cpu_cycles_estimated
    assert sizes[0] > sizes[1] > sizes[2]


def test_a_hop_that_the_strides_do_not_divide_is_told_the_cheap_ones():
    assert any("Multiples of 2 are cheap: --hop 4" in note for note in sdk.inspect(KWS, hop=3).notes)
    notes = sdk.inspect(model_path("tflm_micro_speech"), hop=70).notes
    assert any("Multiples of 80 are cheap: --hop 80" in note for note in notes)
    assert not any("Multiples" in note for note in sdk.inspect(KWS, hop=2).notes)


def test_a_hop_of_one_frame_is_cheap_behind_a_stride_of_two():
    whole, hop = (sdk.inspect(KWS, "mps2-an386", hop=each) for each in (None, 1))
    assert hop.cpu_cycles_estimated < 0.5 * whole.cpu_cycles_estimated
    assert any("up to 2 sets of rows" in note for note in hop.notes)


@pytest.mark.parametrize("board", ["mps2-an386", pytest.param("corstone300", marks=pytest.mark.sweep)])
def test_a_window_is_shifted_by_one_copy_however_it_is_aligned_and_its_reader_pays(board):
    report = sdk.inspect(KWS, board, hop=1, ram_limit="13KiB" if board == "mps2-an386" else None)
    assert "computes the whole window" in report.notes[0]
    assert [step.state_of for step in report.steps if step.state_of] == [[0]]
    assert {step.kernel for step in report.steps if not step.operators} == {"copy"}


def test_each_layer_is_charged_for_shifting_the_rows_that_it_keeps():
    report = sdk.inspect(SWW, "mps2-an386", hop=1)
    assert [step.state_of for step in report.steps if step.state_of] == [[0], [1], [3], [5]]
    softmax = next(step for step in report.steps if step.operators == [10])
    assert report.operators[10].cycles_estimated == softmax.cpu_cycles_estimated


def test_the_header_says_what_to_feed(tmp_path):
    sdk.export(SWW, hop=4, out=tmp_path)
    header = (tmp_path / "model.h").read_text()
    assert "The 4 entries on axis 1 that have come since the last run" in header
    assert "its window of 30" in header
    assert "#define MODEL_FILLING_RUNS 8u" in header


def test_rows_that_start_wrong_fail_a_default_deploy_and_an_export(monkeypatch, tmp_path):
    right = stream._initial_rows
    monkeypatch.setattr(stream, "_initial_rows", lambda *given: [*right(*given)[:-1], ~right(*given)[-1]])
    assert not sdk.deploy(SWW, hop=1, out=tmp_path / "deploy").verified
    with pytest.raises(sdk.ToolError, match="differs from the model"):
        sdk.export(SWW, hop=1, out=tmp_path / "export")


def small_network():
    x = parameter("x", (1, 24, 1, 2), "float32")
    y = ops.MaxPool2D((2, 1), (2, 1))(ops.Conv2D()(x, weights(32, 5, 1, 2)))
    y = ops.Mean((1, 2))(ops.Conv2D()(y, weights(32, 3, 1, 32)))
    gain = parameter("gain", (1, 32), "float32")
    return Graph([x, gain], [y * gain])


def shift_nothing(monkeypatch):
    """Lower the shift of the last layer's rows so that they stay where they are."""
    right = lowering.shifted_state
    monkeypatch.setattr(lowering, "shifted_state", lambda graph: right(graph) | {graph.results[-1]: 0})


def read_another_phase(monkeypatch):
    right = stream._of_phase

    def wrong(joined, track, *rows):
        older, newer = ops.Split(track.axis, (1, joined.shape[track.axis] - 1)).apply(joined)
        return right(ops.Concat(track.axis)(newer, older), track, *rows)

    monkeypatch.setattr(stream, "_of_phase", wrong)


@pytest.mark.parametrize(("plant", "hop"), [(shift_nothing, 2), (read_another_phase, 1)])
def test_a_fault_in_the_kept_rows_fails_a_default_deploy_at_its_layer(plant, hop, monkeypatch, tmp_path):
    plant(monkeypatch)
    report = sdk.deploy(small_network(), hop=hop, out=tmp_path)
    assert not report.verified
    assert "(operator " in report.mismatches[-1]


@pytest.mark.parametrize("is_broken", [False, True])
@pytest.mark.parametrize("model", [small_network, lambda: SWW], ids=["float", "int8"])
def test_the_exported_self_test_needs_the_kept_rows_to_move(model, is_broken, monkeypatch, tmp_path):
    if is_broken:
        shift_nothing(monkeypatch)
    sdk.export(model(), hop=2, out=tmp_path)
    subprocess.run(["gcc", "-I.", SELF_TEST_MAIN, *tmp_path.glob("*.c"), "-lm"], cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path).returncode == is_broken


def test_the_report_names_the_input_that_slides_and_each_layers_own_kernel():
    report = sdk.inspect(small_network(), "corstone300", hop=1)
    assert "on axis 1 of 'x' and all of each other input" in report.notes[0]
    assert "of a whole window's time on the CPU" in report.notes[0]
    kernels = [each.kernel.split()[0] for each in report.operators[:3]]
    assert kernels == ["conv2d", "max_pool2d", "conv2d"]


def test_whole_windows_are_scored_as_without_a_hop():
    windows = np.stack([np.concatenate(signal(30, (1, 1, 1, 40), seed), 1) for seed in range(6)])
    labels = [outputs[0].argmax() for outputs in tflm(SWW.read_bytes(), [[window] for window in windows])]
    result = sdk.evaluate(SWW, {"input_0": windows, "labels": np.array(labels)}, hop=4)
    assert (result.samples, result.accuracy, result.verified) == (6, 1, True)


@pytest.mark.parametrize("axis", [1, 2])
def test_a_logged_signal_is_cut_into_hops_and_scored_once_the_window_is_full(axis, tmp_path):
    x = parameter("x", (1, 8, 3) if axis == 1 else (1, 3, 8), "float32")
    model, rows = Graph([x], [ops.Sum((axis,))(x)]), np.random.default_rng(0).integers(-9, 10, (22, 3))
    ends = range(2, 23, 4)
    sums = [rows[max(end - 8, 0) : end].sum(0) for end in ends]
    report = sdk.deploy(model, hop=f"{axis}=4", input=rows.astype("float32"), out=tmp_path / "out")
    assert_same_outputs(device_outputs(report), [[each[None]] for each in sums])

    labels = np.full(22, 0)
    labels[[end - 1 for end in ends]] = np.argmax(sums, 1)
    table = tmp_path / "log.csv"
    np.savetxt(table, np.c_[rows, labels], "%d", ",", header="x,y,z,label", comments="")
    result = sdk.evaluate(model, table, hop=f"{axis}=4")
    assert (result.samples, result.accuracy, result.verified) == (4, 1, True)


def test_data_of_another_shape_is_told_each_that_would_do():
    with pytest.raises(sdk.UserError, match=r"(?s)As hops.*\(1, 2, 1, 40\).*windows.*signal.*\(1, 40\)"):
        sdk.export(SWW, hop=2, input=np.zeros((50, 39), np.int8))


def test_a_hop_of_the_whole_window_is_said_to_keep_nothing():
    report = sdk.inspect(SWW, hop=30)
    assert (report.state_bytes, report.notes[0]) == (
        0,
        "A hop of 30 is all of axis 1, so each run takes a whole window.",
    )


@pytest.mark.parametrize("hop", [0, -1, "two", "1=", "1.5"])
def test_a_hop_that_is_no_count_is_refused(hop):
    with pytest.raises(sdk.UserError, match="--hop"):
        sdk.inspect(SWW, hop=hop)
