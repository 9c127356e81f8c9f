"""Custom operators in common use: detection, MediaPipe's transposed convolution and the Signal library."""

import struct
from collections.abc import Callable, Sequence

import numpy as np

from sdk import ops
from sdk.frontends.tflite.flatbuffer import numbering
from sdk.frontends.tflite.rows import Row, Written
from sdk.frontends.tflite.source import Source
from sdk.ir import Node, Op, Value, require
from sdk.ir.dims import ceil_div
from sdk.ir.limits import check_type
from sdk.ops import signal
from sdk.ops.rules import require_rank

_MOST_BANK_WEIGHTS = 1 << 22


def number_option(source: Source, name: str, default: float | None = None) -> float:
    value = source.options.get(name, default)
    require(isinstance(value, int | float), f"option {name} must be a number")
    return float(value)


def integer_option(source: Source, name: str, default: int | None = None) -> int:
    value = number_option(source, name, default)
    require(abs(value) < 2**31, f"option {name} must fit 32 bits")
    return int(value)


def _from_integers(op: Callable[..., Op], *names: str) -> Callable[[Source], Sequence[Value]]:
    """Return a function that reads an operator whose attributes are these options, in order."""
    return lambda source: _applied(source, op(*(integer_option(source, name) for name in names)))


def _applied(source: Source, op: Op) -> Sequence[Value]:
    """Apply an operator, and make the state that an interpreter would hide in it variables of the model."""
    if not isinstance(op, signal.Streaming):
        return op.apply(*source.inputs)
    x, variables = source.input(0), source.frame.variables
    require(x.type.rank and x.type.size, "the input must have an axis, and elements")
    count, types = len(op.output_types(x.type)), op.state_types(x.type)
    for type_ in types:
        check_type(type_, "its state")
    keys = [(source.frame.path[-1], source.operator.outputs, part) for part in range(len(types))]
    name = f"{source.output_tensor().name}/state"
    results = op.apply(x, *(variables.read(key, type_, name) for key, type_ in zip(keys, types, strict=True)))
    for key, value in zip(keys, results[count:], strict=True):
        variables.write(key, value)
    return results[:count]


def _before_dequantize(x: Value) -> Value:
    """Return the stored values behind a float copy, which is four times as large."""
    stored = x.node.inputs[0] if x.node and isinstance(x.node.op, ops.Dequantize) else x
    return stored if stored.type.quant and not stored.type.quant.per_channel else x


def _read_detection(source: Source) -> Sequence[Value]:
    y, x, height, width = (float(np.float32(number_option(source, f"{part}_scale"))) for part in "yxhw")
    is_per_class = integer_option(source, "use_regular_nms", 0)
    op = ops.DetectionPostProcess(
        classes=integer_option(source, "num_classes"),
        detections=integer_option(source, "max_detections"),
        score_threshold=number_option(source, "nms_score_threshold"),
        overlap_threshold=number_option(source, "nms_iou_threshold"),
        scales=(y, x, height, width),
        classes_per_detection=integer_option(source, "max_classes_per_detection"),
        detections_per_class=integer_option(source, "detections_per_class", 100) if is_per_class else None,
    )
    return op.apply(*map(_before_dequantize, source.inputs))


def _read_transpose_conv_bias(source: Source) -> Value:
    packed = bytes(source.operator.custom_options[:12])
    require(len(packed) == 12, "its options must be three integers")
    padding, *stride = struct.unpack("<3i", packed)
    require(padding in (1, 2) and min(stride) > 0, "its options are not a padding and two strides")
    x, weights = source.input(0), source.input(1)
    require_rank(x.type, 4)
    require_rank(weights.type, 4, "the weights")
    declared = source.output_tensor().shape

    def size(axis: int) -> int:
        step = stride[-axis]  # The width's stride comes first.
        if padding == 2:
            return int((x.shape[axis] - 1) * step + weights.shape[axis])
        # Several sizes are the same as the input's under a stride, and the file says which is meant.
        fits = len(declared) == 4 and ceil_div(declared[axis], step) == x.shape[axis]
        return int(declared[axis] if fits else x.shape[axis] * step)

    op = ops.TransposeConv2D((size(1), size(2)), (stride[1], stride[0]), "same" if padding == 1 else "valid")
    return op(*source.inputs)


def _read_circular_buffer(source: Source) -> Sequence[Value]:
    shape = source.output_tensor().shape
    require(len(shape) == 4, "the output must have rank 4")
    # Where a file names no period, the interpreter guesses it from the size.
    period = max(integer_option(source, "cycles_max", 0), 0) or (1 if shape[1] in (5, 13, 25) else 2)
    require(
        period == 1,
        f"it would cut short all but one in {period} runs, and only cycles_max=1 is supported: "
        f"convert the model to take {period} steps per run",
    )
    return _applied(source, signal.CircularBuffer(shape[1]))


def _read_filter_bank(source: Source) -> Value:
    """Make each band from the file's slopes: it rises over one interval, and falls over the next."""
    falling, rising, starts, offsets, widths = (source.integers(position) for position in range(1, 6))
    count = integer_option(source, "num_channels")
    require(0 < count < min(map(len, (starts, offsets, widths))), f"there are no tables for {count} channels")
    size = source.input(0).type.size
    require(count * size <= _MOST_BANK_WEIGHTS, f"{count:,} channels over {size:,} bins are far too many")
    bands = []
    for channel in range(count):
        weights = np.zeros(size, np.int32)
        for interval, slopes in ((channel, rising), (channel + 1, falling)):
            start, offset, width = starts[interval], offsets[interval], widths[interval]
            require(min(start, width) >= 0 <= offset <= len(slopes) - width, "a slope is outside its table")
            slope = np.trim_zeros(np.array(slopes[offset : offset + width], np.int32), "b")
            require(start + len(slope) <= size, f"channel {channel} runs outside the input")
            weights[start : start + len(slope)] += slope
        bands.append((int(np.argmax(weights != 0)), tuple(np.trim_zeros(weights).tolist())))
    return signal.FilterBank(tuple(bands))(source.input(0))


def _read_spectral_subtraction(source: Source) -> Sequence[Value]:
    def even_and_odd(name: str) -> tuple[int, int]:
        return integer_option(source, name), integer_option(source, f"alternate_{name}")

    require(
        integer_option(source, "num_channels") == source.input(0).type.size, "num_channels is not the input's"
    )
    op = signal.SpectralSubtraction(
        gains=even_and_odd("smoothing"),
        decays=even_and_odd("one_minus_smoothing"),
        floor=integer_option(source, "min_signal_remaining"),
        estimate_bits=integer_option(source, "smoothing_bits"),
        weight_bits=integer_option(source, "spectral_subtraction_bits"),
        clamping=bool(integer_option(source, "clamping")),
    )
    return _applied(source, op)


def _read_pcan(source: Source) -> Value:
    require(source.input(2).dtype == "int16", "the table of gains must be int16")
    return signal.Pcan(source.integers(2), integer_option(source, "snr_shift"))(
        source.input(0), source.input(1)
    )


def _write_rfft(row: Row, node: Node) -> Written:
    assert isinstance(node.op, signal.Rfft)
    element = numbering("TensorType")[node.output.dtype.upper()]
    return Written(node.inputs, {"T": element, "fft_length": node.op.length})


_READERS: dict[str, Callable[[Source], Value | Sequence[Value]]] = {
    "TFLite_Detection_PostProcess": _read_detection,
    "Convolution2DTransposeBias": _read_transpose_conv_bias,
    "CIRCULAR_BUFFER": _read_circular_buffer,
    "SignalDelay": _from_integers(signal.Delay, "delay_length"),
    "SignalEnergy": _from_integers(signal.Energy, "start_index", "end_index"),
    "SignalFftAutoScale": _from_integers(signal.FftAutoScale),
    "SignalFilterBank": _read_filter_bank,
    "SignalFilterBankLog": _from_integers(signal.FilterBankLog, "output_scale", "input_correction_bits"),
    "SignalFilterBankSpectralSubtraction": _read_spectral_subtraction,
    "SignalFilterBankSquareRoot": _from_integers(signal.FilterBankSquareRoot),
    "SignalFramer": _from_integers(signal.Framer, "frame_size", "frame_step", "prefill"),
    "SignalIrfft": _from_integers(signal.Irfft, "fft_length"),
    "SignalOverlapAdd": _from_integers(signal.OverlapAdd, "frame_step"),
    "SignalPCAN": _read_pcan,
    "SignalStacker": _from_integers(
        signal.Stacker, "stacker_left_context", "stacker_right_context", "stacker_step"
    ),
    "SignalWindow": _from_integers(signal.Window, "shift"),
}

ROWS = (
    *(Row(name, read=read) for name, read in _READERS.items()),
    Row("SignalRfft", signal.Rfft, read=_from_integers(signal.Rfft, "fft_length"), write=_write_rfft),
)
