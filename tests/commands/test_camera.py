"""`--camera` on the device, against the pictures that `sdk eval` reads and against Pillow's own decoders."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import sdk
from sdk import ops
from sdk.ir import Graph, Quant, constant, parameter
from sdk.ops.camera import PIXEL_BYTES
from tests.support.deploying import deploy_verified, device_inputs, device_outputs, side_by_side
from tests.support.shared import model_path


def unchanged(shape, dtype="uint8", quant=None):
    x = parameter("image", shape, dtype, quant)
    return Graph([x], [ops.Maximum()(x, x)])


def picture(tmp_path, width, height):
    """Blocks of colour, two pixels wide, so that sharing chroma loses nothing."""
    blocks = np.random.default_rng(0).integers(0, 256, (height, width // 2, 3), np.uint8)
    Image.fromarray(blocks.repeat(2, axis=1)).save(path := tmp_path / "picture.png")
    return path


@pytest.mark.parametrize(
    "board", ["host", "corstone300", pytest.param("mps2-an386", marks=pytest.mark.sweep)]
)
def test_the_kernels_have_the_reference_s_bits_for_any_sizes(board, tmp_path):
    rng, graphs = np.random.default_rng(len(board)), []
    for number, format_ in enumerate([*PIXEL_BYTES] * 7):
        height, width, *size = (int(each) for each in rng.integers(1, (70, 35, 20, 20)))
        frame = parameter(f"frame_{number}", (1, height, 2 * width, PIXEL_BYTES[format_]), "uint8")
        if number >= 24:  # The frame is only cropped, or scaled along one axis.
            width = width + 8
            size = height if number % 4 else size[0], 2 * width - 2 * int(rng.integers(3))
            frame = parameter(frame.name, (1, height, 2 * width, PIXEL_BYTES[format_]), "uint8")
        table = rng.permutation(256) if number % 5 else np.arange(256)
        levels = constant(table - 128, str(rng.choice(["int8", "int8", "int16", "float32"])))
        op = ops.CameraFrame(
            format_, tuple(size), (1, 3)[number // 6 % 2], *map(bool, rng.integers(2, size=2))
        )
        graphs.append(Graph([frame], [op(frame, levels)]))
    graph = side_by_side(graphs)
    samples = [[rng.integers(0, 256, each.shape, np.uint8) for each in graph.inputs] for _ in range(2)]
    samples.append([np.full(each.shape, 255, np.uint8) for each in graph.inputs])
    deploy_verified(graph, tmp_path, board, samples)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (unchanged((1, 9, 14, 3), "int8", Quant.of(1 / 128, 0)), {}),
        (unchanged((1, 3, 14, 9), "float32"), {"value_range": "-1..1", "resize": "crop", "colour": "bgr"}),
        (unchanged((1, 40, 50)), {"resize": "crop"}),
    ],
)
def test_a_frame_becomes_just_what_a_picture_does(model, options, tmp_path):
    path = picture(tmp_path, 44, 30)
    plain = sdk.deploy(model, input=path, out=tmp_path / "plain", no_run=True, **options)
    framed = sdk.deploy(model, input=path, out=tmp_path / "framed", camera="RGB888:44x30", **options)
    assert framed.verified
    np.testing.assert_array_equal(device_outputs(framed)[0][0], device_inputs(plain)[0][0])


@pytest.mark.parametrize("crops", [False, True])
def test_pictures_are_fitted_as_pillow_does(crops):
    rng = np.random.default_rng(0)
    for height, width, *size in rng.integers(1, 60, (50, 4)).tolist():
        image, bilinear = Image.fromarray(rng.integers(0, 256, (height, width), np.uint8)), Image.BILINEAR
        expected = ImageOps.fit(image, size[::-1], bilinear) if crops else image.resize(size[::-1], bilinear)
        # Pillow may take the columns first, and so round otherwise.
        assert np.abs(np.asarray(ops.camera.fitted(image, size, crops), int) - expected).max() <= 1


def by_pillow(frame, format_):
    _, height, width, _ = frame.shape
    pairs = frame[..., ::-1] if format_ in ("rgb565be", "uyvy") else frame
    if format_.startswith("rgb565"):
        return Image.frombytes("RGB", (width, height), pairs.tobytes(), "raw", "BGR;16")
    planes = pairs[0, ..., 0], *(pairs[0, :, at::2, 1].repeat(2, axis=1) for at in (0, 1))
    return Image.frombytes("YCbCr", (width, height), np.stack(planes, -1).tobytes()).convert("RGB")


@pytest.mark.parametrize(("format_", "loss"), [("rgb565", 4), ("rgb565be", 4), ("yuv422", 2), ("uyvy", 2)])
def test_pictures_become_frames_in_the_documented_byte_order(format_, loss, tmp_path):
    path = picture(tmp_path, 16, 10)
    report = sdk.deploy(
        unchanged((1, 10, 16, 3)), input=path, out=tmp_path / "out", camera=f"{format_}:16x10"
    )
    seen = device_outputs(report)[0][0][0].astype(int)
    assert np.abs(seen - np.asarray(by_pillow(device_inputs(report)[0][0], format_))).max() <= 1
    assert np.abs(seen - np.asarray(Image.open(path))).max() <= loss


@pytest.mark.parametrize(
    ("camera", "format_"),
    [("YUY2:6X4", "yuv422"), ("rgb565le:6\u00d74", "rgb565"), ("Grayscale: 6 x 4", "grey")],
)
def test_other_spellings(camera, format_):
    assert f"a 6x4 {format_} frame" in sdk.inspect(unchanged((1, 4, 4, 3)), camera=camera).notes[0]


def test_the_frame_is_not_copied():
    report = sdk.inspect(model_path("tflm_person_detect"), "mps2-an386", camera="rgb565:320x240")
    assert report.inputs[0].shape == [1, 240, 320, 2]
    assert report.arena_bytes < 320 * 240 * 2 + 2048
    assert "Have the camera scale or crop its frames, from 320x240" in report.suggestions[0]


def test_the_frame_shares_its_bytes_with_the_npu(tmp_path):
    x, rng = parameter("image", (1, 48, 48, 3), "int8", Quant.of(1 / 255, -128)), np.random.default_rng(0)
    weights = constant(rng.integers(-127, 128, (8, 3, 3, 3)), "int8", Quant.of(1 / 256, 0))
    model = Graph([x], [ops.Conv2D(quant=Quant.of(0.02, 0))(x, weights)])
    report = deploy_verified(model, tmp_path, "corstone300", camera="rgb565:160x120")
    assert [step.device for step in report.steps].count("npu") == 1
    assert report.arena_bytes < 160 * 120 * 2 + 4096


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"camera": "jpeg:320x240"}, "with one of the formats rgb565"),
        ({"camera": "rgb565"}, "is not FORMAT:WxH"),
        ({"camera": "grey:0x4"}, "sides from 1"),
        ({"camera": "yuv422:33x4"}, "Give an even one"),
        ({"camera": "grey:8x8", "hop": 1}, "Give one of the two"),
        ({"camera": "grey:8x8", "model": unchanged((1, 8, 8, 1), "float32")}, "--value-range"),
        ({"camera": "grey:8x8", "model": unchanged((1, 8, 8, 5))}, "Leave --camera out"),
    ],
)
def test_what_no_camera_gives_is_refused(options, words):
    with pytest.raises(sdk.UserError, match=words):
        sdk.inspect(**{"model": unchanged((1, 4, 4, 3)), **options})
