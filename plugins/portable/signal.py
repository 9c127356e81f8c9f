"""Kernels for the audio front end."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul

import numpy as np

from sdk.api import Array, Buffer, Lowering, Node, TensorType, ops, templates
from sdk.api.kernels import c_type, helpers

# The type in which samples are multiplied, and a sample's fraction bits.
_FOURIER_FORMATS = {"int16": ("int32_t", 15), "int32": ("int64_t", 31), "float32": ("float", 0)}
_BINS_IN_A_BLOCK = 6


def _transform(
    op: ops.signal.Fourier, dtype: str, radices: Sequence[int]
) -> tuple[dict[str, object], dict[str, Array]]:
    """Return what the templates must know of a transform, and its tables."""
    wide, bits = _FOURIER_FORMATS[dtype]
    is_inverse = isinstance(op, ops.signal.Irfft)
    facts = {
        "t": f"fft_{dtype}",
        "sample": c_type(dtype),
        "wide": wide,
        "bits": bits,
        "is_inverse": is_inverse,
        "suffix": "_inverse" if is_inverse else "",
        "half": op.length // 2,
        "stages_run": list(zip(radices, accumulate(radices, mul, initial=1), strict=False)),
    }
    return facts, {
        "positions": op.positions(radices).astype(np.min_scalar_type(op.length // 2 - 1)),
        "twiddles": op.twiddles(dtype),
        "split_twiddles": op.split_twiddles(dtype),
    }


def _butterflies(facts: dict[str, object], radices: Sequence[int]) -> list[str]:
    template = templates(__package__).get_template("fourier_support.c.j2")
    return [template.render(facts, radix=radix).strip() for radix in dict.fromkeys([None, *radices])]


def lower_fourier(node: Node, lowering: Lowering) -> None:
    op, (x,) = node.op, node.inputs
    assert isinstance(op, ops.signal.Fourier)
    facts, tables = _transform(op, x.dtype, op.radices)
    template = templates(__package__).get_template("fourier.c.j2")
    lowering.emit(
        op.name,
        template.render(facts, width=x.shape[-1], rows=x.type.size // x.shape[-1]).strip(),
        {"input": x, **tables},
        {"output": node.output},
        support=(*helpers.STRING_H, *_butterflies(facts, op.radices)),
    )


def lower_stft(node: Node, lowering: Lowering) -> None:
    op, (x, window) = node.op, node.inputs
    assert isinstance(op, ops.signal.Stft)
    rfft = ops.signal.Rfft(op.length)
    radices = rfft.radices[::-1]  # A stage of radix 4 gains most from being first.
    facts, tables = _transform(rfft, "float32", radices)
    called = radices[radices[0] == 4 :]
    if not called:
        del tables["twiddles"]
    facts |= {
        "signals": x.type.size // x.shape[-1],
        "samples": x.shape[-1],
        "frames": node.output.shape[-2],
        "width": window.type.size,
    }
    lowering.emit(
        op.name,
        templates(__package__).get_template("stft.c.j2").render(facts, step=op.step, power=op.power).strip(),
        {"input": x, "window": window.array / 2, **tables},
        {"output": node.output, "data": Buffer.holding(TensorType((op.length,), "float32"))},
        support=_butterflies(facts, called),
    )


def lower_band_sums(node: Node, lowering: Lowering) -> None:
    """Each band is made of whole blocks of bins, so that the loop over them is unrolled."""
    x, weights = node.inputs
    (bands, bins), runs = weights.shape, list(map(ops.signal.BandSums.run_of, weights.array))
    block = min(_BINS_IN_A_BLOCK, bins)
    places, packed = [], []  # Each block has its first bin, its band and its weights.
    for band, run in enumerate(runs):
        for start in run[::block]:
            first = min(start, bins - block)
            places.append((first, band))
            packed.append(np.pad(weights.array[band, start : first + block], (start - first, 0)))
    products = " + ".join(f"at[{tap}] * taps[{tap}]" for tap in range(block))
    body = f"""\
for (int32_t row = 0; row < {x.type.size // bins}; row++, input += {bins}, output += {bands}) {{
    const float *taps = weights;
    memset(output, 0, {bands} * sizeof *output);
    for (int32_t block = 0; block < {len(places)}; block++, taps += {block}) {{
        const float *at = &input[places[2 * block]];
        output[places[2 * block + 1]] += {products};
    }}
}}"""
    tables = {"places": np.array(places, np.min_scalar_type(max(bins, bands))), "weights": np.stack(packed)}
    lowering.emit(
        node.op.name, body, {"input": x, **tables}, {"output": node.output}, support=helpers.STRING_H
    )


def lower_auto_scale(node: Node, lowering: Lowering) -> None:
    (x,), (scaled, bits) = node.inputs, node.outputs
    body = f"""\
int16_t peak = 0;
for (int32_t i = 0; i < {x.type.size}; i++) {{
    peak = input[i] > peak ? input[i] : -input[i] > peak ? (int16_t)-input[i] : peak;
}}
int32_t shift = 0;
while (peak > 0 && peak << shift < 1 << 14) {{
    shift++;
}}
for (int32_t i = 0; i < {x.type.size}; i++) {{
    output[i] = (int16_t)(input[i] * (1 << shift));
}}
bits[0] = shift;"""
    lowering.emit(
        node.op.name, body, {"input": x}, {"output": scaled, "bits": bits}, overlaps=[(scaled, x, 0)]
    )


def lower_filter_bank(node: Node, lowering: Lowering) -> None:
    op = node.op
    assert isinstance(op, ops.signal.FilterBank)
    weights = np.array([weight for _, band in op.bands for weight in band])
    runs = np.array([(start, start + len(band)) for start, band in op.bands])
    body = f"""\
for (int32_t band = 0; band < {len(op.bands)}; band++) {{
    uint64_t total = 0;
    for (uint32_t i = runs[2 * band]; i < runs[2 * band + 1]; i++) {{
        total += (uint64_t)input[i] * (uint64_t)*weights++;
    }}
    output[band] = total;
}}"""
    reads = {
        "runs": runs.astype(np.min_scalar_type(runs.max())),
        "weights": weights.astype("uint16" if weights.min() >= 0 else "int32"),
    }
    lowering.emit(op.name, body, {"input": node.inputs[0], **reads}, {"output": node.output})
