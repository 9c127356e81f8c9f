"""Spectra of float signals, and the complex numbers in them."""

import numpy as np

from sdk import ops
from sdk.frontends.tflite.contents import Complex
from sdk.frontends.tflite.rows import Row
from sdk.frontends.tflite.source import Source
from sdk.frontends.tflite.table.custom import integer_option, number_option
from sdk.ir import Array, Value, constant, require
from sdk.ops.movement import reshaped
from sdk.ops.rules import require_dtype, require_rank
from sdk.ops.signal.short_time import fitted, fourier_matrices, parts, spectra

_MOST_MEL_WEIGHTS = 1 << 22
_LEAST_MEL_ENERGY = 1e-12


def _read_rfft_2d(source: Source) -> list[Complex]:
    x, (height, length) = source.input(0), source.integers(1)
    require_dtype(x.type, ("float32",))
    require(x.type.rank >= 2 and min(height, length) > 0, "it needs two axes, and two positive lengths")
    x = fitted(x, x.type.rank - 2, height)
    x = fitted(x, x.type.rank - 1, min(x.shape[-1], length))
    pairs = spectra(x, constant(np.ones(x.shape[-1]), "float32"), length, x.shape[-1])
    real, imaginary = parts(reshaped(pairs, (*x.shape[:-1], -1)))
    if height == 1:
        return [Complex(real, imaginary)]
    (cosines, sines), product = map(constant, fourier_matrices(height, height, height)), ops.MatMul()
    return [
        Complex(
            product(cosines, real) - product(sines, imaginary),
            product(cosines, imaginary) + product(sines, real),
        )
    ]


def _power(real: Value, imaginary: Value) -> Value:
    return real * real + imaginary * imaginary


def _read_magnitude(source: Source) -> Value:
    z = source.complex_input(0)
    return ops.Sqrt()(_power(z.real, z.imaginary))


def _read_spectrogram(source: Source) -> Value:
    """Take frames under a periodic Hann window, and pad each to a power of two."""
    x, width, step = source.input(0), integer_option(source, "window_size"), integer_option(source, "stride")
    require_rank(x.type, 2)
    require(2 <= width <= x.shape[0], f"a window of {width} is outside 2 to {x.shape[0]} samples")
    window = constant(np.hanning(width + 1)[:-1], "float32")
    power = _power(*parts(spectra(ops.Transpose((1, 0))(x), window, 1 << (width - 1).bit_length(), step)))
    return power if integer_option(source, "magnitude_squared", 0) else ops.Sqrt()(power)


def _mel_bands(bins: int, rate: int, channels: int, low: float, high: float) -> Array:
    """Return triangles that are evenly spaced in mels. They leave out the bin nearest `low`, as HTK does."""
    spacing, numbers = rate / 2 / (bins - 1), np.arange(bins)
    first, last = int(1.5 + low / spacing), int(high / spacing)
    require(last < bins, f"the upper frequency limit, {high:g} Hz, is above half the sample rate")
    corners = np.linspace(np.log1p(low / 700), np.log1p(high / 700), channels + 2)
    mels = np.log1p(numbers * spacing / 700)
    triangles = 1 - np.abs(mels - corners[1:-1, None]) / (corners[1] - corners[0])
    return np.asarray(np.maximum(triangles, 0) * ((first <= numbers) & (numbers <= last)))


def _read_mfcc(source: Source) -> Value:
    power, rate = source.input(0), source.integer(1)
    require_rank(power.type, 3)
    require_dtype(power.type, ("float32",))
    # LiteRT's own kernel cuts the limits to whole hertz, and TensorFlow's does not.
    limit = number_option if source.operator.name.startswith("Flex") else integer_option
    low, high = (limit(source, f"{end}_frequency_limit") for end in ("lower", "upper"))
    channels, count = (
        integer_option(source, f"{of}_count") for of in ("filterbank_channel", "dct_coefficient")
    )
    bins = power.shape[2]
    require(rate > 0 and 0 <= low < high < 2**31 and bins > 1, "it needs a sample rate, a band and two bins")
    require(0 < count <= channels, f"{channels} channels cannot give {count} coefficients")
    require(channels * max(bins, count) <= _MOST_MEL_WEIGHTS, f"{channels:,} channels are far too many")
    dense = ops.FullyConnected(keep_dims=True)
    mels = dense(ops.Sqrt()(power), constant(_mel_bands(bins, rate, channels, low, high), "float32"))
    logarithms = ops.Log()(ops.Maximum()(mels, constant(_LEAST_MEL_ENERGY, "float32")))
    phases = np.outer(np.arange(count), np.arange(channels) + 0.5) * np.pi / channels
    return dense(logarithms, constant(np.sqrt(2 / channels) * np.cos(phases), "float32"))


ROWS = (
    Row("RFFT2D", read=_read_rfft_2d),
    Row("COMPLEX_ABS", read=_read_magnitude),
    Row("REAL", read=lambda source: source.complex_input(0).real),
    Row("IMAG", read=lambda source: source.complex_input(0).imaginary),
    Row("AudioSpectrogram", read=_read_spectrogram),
    Row("Mfcc", read=_read_mfcc),
    Row("FlexAudioSpectrogram", read=_read_spectrogram),
    Row("FlexMfcc", read=_read_mfcc),
)
