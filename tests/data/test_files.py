import wave

import numpy as np
import pytest
import soundfile
from PIL import Image

from sdk import UserError
from sdk.data import Reading, open_data
from sdk.ir import Graph, Quant, parameter

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
BYTES = Reading(value_range="0..255")


def taking(shape, dtype="float32", quant=None):
    x = parameter("x", shape, dtype, quant)
    return Graph([x], [x])


def first(path, graph, reading=None):
    return next(iter(open_data(path, graph, reading))).inputs[0]


def save_sound(path, frames, rate=8000):
    frames = np.array(frames, "<i2")
    with wave.open(str(path), "wb") as file:
        file.setparams((frames.ndim, 2, rate, 0, "NONE", ""))
        file.writeframes(frames.tobytes())
    return path


@pytest.fixture
def picture(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a b.PNG")
    return tmp_path / "a b.PNG"


@pytest.mark.parametrize(
    ("quant", "words"),
    [(Quant.of(1 / 255, -128), "0..1"), (Quant.of(1, -128), "0..255"), (Quant.of(2 / 255, -1), "-1..1")],
)
def test_quantisation_settles_the_range(quant, words, picture):
    data = open_data(picture, taking((1, 4, 6, 3), "int8", quant))
    assert f"pixels are {words}," in data.notes[0]
    assert abs(next(iter(data)).inputs[0][0] - (PIXELS - 128.0)).max() <= (words == "-1..1")


@pytest.mark.parametrize("graph", [taking((1, 4, 6, 3)), taking((1, 4, 6, 3), "int8", Quant.of(0.02, -14))])
def test_an_unknown_range_is_asked_for(graph, picture):
    with pytest.raises(UserError, match="--value-range"):
        open_data(picture, graph)


def test_layouts_and_colours(picture):
    np.testing.assert_allclose(first(picture, taking((1, 3, 4, 6)), BYTES)[0], PIXELS.transpose(2, 0, 1))
    np.testing.assert_allclose(first(picture, taking((1, 72)), BYTES)[0], PIXELS.ravel())
    grey = PIXELS @ [0.299, 0.587, 0.114]
    np.testing.assert_allclose(first(picture, taking((1, 4, 6)), BYTES)[0], grey, atol=0.51)
    turned = first(picture, taking((1, 4, 4, 3)), Reading("-1..1", "crop", "bgr"))
    np.testing.assert_allclose(turned[0], PIXELS[:, 1:5, ::-1] / 127.5 - 1, atol=1e-6)
    with pytest.raises(UserError, match="not that of one grey or colour image"):
        open_data(picture, taking((1, 50)), BYTES)


def test_sixteen_bits_and_a_camera_on_its_side(tmp_path):
    Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[..., 0])).save(tmp_path / "turned.png", exif=exif)
    for example in open_data(tmp_path, taking((1, 4, 6, 1)), BYTES):
        np.testing.assert_allclose(example.inputs[0][0], PIXELS[..., :1])


@pytest.mark.parametrize(
    ("folders", "names", "labels"),
    [(["dog", "cat"], None, [0, 1]), (["dog", "cat"], "owl,dog,cat", [2, 1]), (["2", "10"], None, [10, 2])],
)
def test_a_folder_per_class(folders, names, labels, tmp_path):
    for folder in folders:
        (tmp_path / folder).mkdir()
        Image.fromarray(PIXELS).save(tmp_path / folder / "a.jpg")
        (tmp_path / folder / "._a.jpg").write_bytes(b"\0")
    (tmp_path / "README").touch()
    data = open_data(tmp_path, taking((1, 2, 2, 3)), Reading("0..1", class_names=names), labelled=True)
    assert [int(example.label) for example in data] == labels
    assert "left out (1): README" in data.notes[1]


def test_sounds(tmp_path):
    frames = [0, 32767, -32768, 5]
    mono = save_sound(tmp_path / "a.wav", frames)
    assert first(mono, taking((1, 4), "int16")).tolist() == [frames]
    assert (first(mono, taking((1, 4, 1))).ravel() * 32768).tolist() == frames
    stereo = save_sound(tmp_path / "b.wav", [[10, 30], [-4, 0]])
    assert first(stereo, taking((3,), "int16"), Reading(resize="crop")).tolist() == [20, -2, 0]
    with pytest.raises(UserError, match="has 4 frames, and the model takes 3"):
        open_data(mono, taking((1, 3)))
    with pytest.raises(UserError, match="spectrogram"):
        open_data(mono, taking((1, 2, 2)))
    save_sound(stereo, frames, 16000)
    with pytest.raises(UserError, match="16,000 Hz"):
        list(open_data(tmp_path, taking((1, 4))))


@pytest.mark.parametrize("rate", [8000, 11025, 16000, 44100, 48000])
def test_resampling_keeps_the_tones_that_both_rates_hold(rate, tmp_path):
    def tones(rate, *pitches):
        time = np.arange(rate // 5) / rate
        return np.sin(5 * np.pi * time) ** 2 * sum(0.3 * np.sin(2 * np.pi * f * time) for f in pitches)

    soundfile.write(tmp_path / "a.wav", tones(rate, 440, 3500, 9000 * (rate > 18000)), rate, "PCM_24")
    heard = first(tmp_path, taking((3200,)), Reading(sample_rate=16000))
    np.testing.assert_allclose(heard, tones(16000, 440, 3500), atol=1e-5)
    with pytest.raises(UserError, match="rate in Hz"):
        first(tmp_path, taking((3200,)), Reading(sample_rate=16))


@pytest.mark.parametrize("level", [-3000.0, np.nan])
def test_floats_far_past_full_scale_are_refused(level, tmp_path):
    soundfile.write(tmp_path / "a.wav", [0, 1.5, level, 0], 8000, "FLOAT")
    with pytest.raises(UserError, match="full scale is 1"):
        first(tmp_path, taking((4,), "int16"))


@pytest.mark.parametrize(
    ("names", "labels"),
    [("yes,*,no", [1, 2, 1, 0]), ("yes,*,_background_noise_", [2, 1, 1, 1, 0]), (None, [0, 1, 2, 3, 4])],
)
def test_a_data_set_with_more_words_than_the_model(names, labels, tmp_path):
    for folder in "_background_noise_", "bed", "no", "up", "yes":
        (tmp_path / folder).mkdir()
        save_sound(tmp_path / folder / "a.wav", [1, 2])
    data = open_data(tmp_path, taking((2,)), Reading(class_names=names), labelled=True)
    assert [int(example.label) for example in data] == labels


@pytest.mark.parametrize("name", ["a.png", "a.wav"])
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_bytes(b"nothing")
    with pytest.raises(UserError, match=f"Cannot read the .*{name}"):
        open_data(tmp_path, taking((1, 4)))
