"""Fourier transforms of real signals. A complex number is a last axis of size 2."""

import numpy as np
import onnx

from sdk import ops
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.rows import OnnxRows
from sdk.ir import Value, constant, require
from sdk.ops.movement import reshaped
from sdk.ops.rules import resolve_axis
from sdk.ops.signal.fourier import LONGEST
from sdk.ops.signal.short_time import fitted, spectra

ROWS = OnnxRows()

_MOST_MEL_WEIGHTS = 1 << 22


def _bins(node: OnnxNode, x: Value, window: Value, length: int, step: int) -> Value:
    """Return [..., frames, bins, 2]. The upper half of a real signal's spectrum mirrors the lower."""
    pairs = spectra(x, window, length, step)
    lower, axis = reshaped(pairs, (*pairs.shape[:-1], -1, 2)), pairs.type.rank - 1
    if node.attribute("onesided") or length <= 2:
        return lower
    upper = ops.Gather(axis)(lower, constant(np.arange((length - 1) // 2, 0, -1), "int32"))
    return ops.Concat(axis)(lower, upper * constant([1, -1], "float32"))


def _length(node: OnnxNode, position: int, default: int) -> int:
    length = int(node.number(position)) if node.has_input(position) else default
    require(0 < length <= LONGEST, f"a length of {length:,} is outside 1 to {LONGEST:,}")
    return length


@ROWS.reads(
    "STFT", limits="The signal is real float32. The frames' step and length are known at compile time."
)
def _stft(node: OnnxNode) -> Value:
    x, window = node.input(0), node.optional(2)
    # The file may compute the window, as by padding a shorter one, and the fast kernels need a constant.
    if window and (weights := node.known(2)) is not None:
        window = constant(weights)
    require(x.type.rank >= 2 and x.shape[2:] in ((), (1,)), "the signal must be real")
    length = _length(node, 3, window.type.size if window else x.shape[1])
    window = window or constant(np.ones(length), "float32")
    require(window.shape == (length,), "the window must be as long as a frame")
    return _bins(node, reshaped(x, x.shape[:2]), window, length, int(node.number(1)))


@ROWS.reads("DFT", limits="The transform is forward, of a real float32 signal, at a known length and axis.")
def _dft(node: OnnxNode) -> Value:
    x = node.input(0)
    require(not node.attribute("inverse"), "the inverse transform is not supported")
    require(x.type.rank >= 2 and x.shape[-1] == 1, "the signal must be real")
    last = x.type.rank - 2
    axis = resolve_axis(int(node.number(2)) if node.has_input(2) else node.attribute("axis", -2), x.type.rank)
    require(axis <= last, "the axis must not be the last")
    order = list(range(x.type.rank))
    order[axis], order[last] = last, axis
    swapped, length = ops.Transpose(tuple(order)), _length(node, 1, x.shape[axis])
    rows = swapped(fitted(x, axis, min(length, x.shape[axis])))
    window = constant(np.ones(rows.shape[last]), "float32")
    bins = _bins(node, reshaped(rows, rows.shape[:-1]), window, length, length)
    return swapped(reshaped(bins, (*rows.shape[:last], -1, 2)))


@ROWS.reads("MelWeightMatrix", limits="Its inputs are known at compile time, and its result is float32.")
def _mel_weights(node: OnnxNode) -> Value:
    """The triangles' corners are whole bins, and the standard spaces them to end a step below `high`."""
    bands, length, rate = map(node.integer, range(3))
    (low, high), bins = (float(node.number(position)) for position in (3, 4)), length // 2 + 1
    require(node.attribute("output_datatype") == onnx.TensorProto.FLOAT, "the result must be float32")
    require(min(bands, length, rate) > 0, "the number of bands, the length and the rate must be positive")
    require(bands * bins <= _MOST_MEL_WEIGHTS, f"{bands:,} bands over {bins:,} bins are far too many")
    require(0 <= low <= high < rate, "the edges must be in order, from 0 to the sample rate")
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    corners = np.floor((length + 1) * 700 * np.expm1(mels) / rate)
    offsets, widths = np.arange(bins)[:, None] - corners[1:-1], np.maximum(np.diff(corners), 1)
    weights = 1 - np.abs(offsets) / np.where(offsets < 0, widths[:-1], widths[1:])
    return constant(np.maximum(weights, 0), "float32")
