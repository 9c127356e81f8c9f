"""The fixed-point Fourier transform of an audio front end, with a complex point in each register.

The first stage reads the points in their own order and scatters its results. The later ones work in place.
"""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from sdk.api import Array, ops

from ..assembly import Assembly
from ..fixed_spectra import HALF, POINT, QUARTER, FixedSpectrumKernels
from ..target import DSP

_LEGS = "r4", "r5", "r6", "r7"


class DspFixedSpectra(FixedSpectrumKernels):
    extension = DSP
    shortest, longest = 16, 2048  # A load must reach from a butterfly's first leg to its last.
    registers: ClassVar[dict[str, str]] = {
        "r1": "the complex points",
        "r3": "twice the factor that scales them",
        "r4 to r7": "the legs of a butterfly",
        "r12, lr": "the halves that round a product, and a doubled one",
    }

    def transform(self, asm: Assembly, op: ops.signal.Rfft) -> list[Array]:
        asm("mov r12, #16384", "mov lr, #32768")
        radices = op.radices
        tables = [_scattering_stage(asm, op, radices[0])]
        asm.set("r3", 2 * QUARTER)
        tables += (_stage(asm, op, math.prod(radices[:done])) for done in range(1, len(radices)))
        return [*tables, _untangling(asm, op)]


def _scale(asm: Assembly, z: str) -> None:
    asm(f"smlabb r8, {z}, r3, lr", f"smlatb {z}, {z}, r3, lr", f"pkhtb {z}, {z}, r8, asr #16")


def _rotate(asm: Assembly, z: str) -> None:
    """Multiply by the table's next twiddle. A product that overflows wraps, as it does in KissFFT."""
    asm("ldr r9, [r2], #4", f"smlsd r8, {z}, r9, r12", f"smladx {z}, {z}, r9, r12")
    asm(f"lsl {z}, {z}, #1", f"pkhtb {z}, {z}, r8, asr #15")


def _load_scaled(asm: Assembly, pointer: str, offsets: Sequence[int]) -> None:
    asm(*(f"ldr {z}, [{pointer}, #{offset}]" for z, offset in zip(_LEGS, offsets, strict=False)))
    for z in _LEGS[: len(offsets)]:
        _scale(asm, z)


def _butterfly(asm: Assembly, radix: int) -> Sequence[str]:
    """Transform the legs, and return the registers of the results in order."""
    if radix == 2:
        asm("sadd16 r8, r4, r5", "ssub16 r4, r4, r5")
        return "r8", "r4"
    asm("sadd16 r8, r5, r7", "ssub16 r5, r5, r7", "sadd16 r7, r4, r6", "ssub16 r4, r4, r6")
    asm("sadd16 r6, r7, r8", "ssub16 r7, r7, r8", "ssax r8, r4, r5", "sasx r4, r4, r5")
    return "r6", "r8", "r7", "r4"


def _scattering_stage(asm: Assembly, op: ops.signal.Rfft, radix: int) -> Array:
    """Its twiddles are all 1, which leaves a scaled point as it is."""
    transforms = op.length // (2 * radix)
    asm.set("r3", 2 * (HALF if radix == 2 else QUARTER))
    with asm.repeat(transforms, "r10"):
        asm("ldrh r9, [r2], #2")
        _load_scaled(asm, "r0", range(0, radix * transforms * POINT, transforms * POINT))
        asm("add r0, #4", "add r9, r1")
        asm(*(f"str {z}, [r9, #{leg * POINT}]" for leg, z in enumerate(_butterfly(asm, radix))))
    asm.add("r0", -transforms * POINT)
    return op.positions(op.radices)[:transforms] * POINT


def _stage(asm: Assembly, op: ops.signal.Rfft, span: int) -> Array:
    """Join each four neighbouring transforms of `span` points into one."""
    groups, offsets = op.length // (8 * span), range(0, 4 * span * POINT, span * POINT)
    twiddles = op.twiddles("int16")[np.outer(np.arange(span), np.arange(1, 4)) * groups]
    with asm.repeat(groups, "r11"):
        with asm.repeat(span, "r10"):
            _load_scaled(asm, "r1", offsets)
            for z in _LEGS[1:]:
                _rotate(asm, z)
            first, *rest = _butterfly(asm, 4)
            asm(*(f"str {z}, [r1, #{offset}]" for z, offset in zip(rest, offsets[1:], strict=True)))
            asm(f"str {first}, [r1], #4")
        asm.add("r1", 3 * span * POINT)
        asm.add("r2", -twiddles.nbytes)
    asm.add("r1", -op.length // 2 * POINT)
    asm.add("r2", twiddles.nbytes)
    return np.asarray(twiddles)


def _untangling(asm: Assembly, op: ops.signal.Rfft) -> Array:
    """Make a bin from each end at a time. r6 reads the falling points, and r7 writes the falling bins."""
    points = op.length // 2
    asm.set("r3", 2 * HALF)
    asm.add("r6", points * POINT, "r1")
    asm.add("r7", points * POINT, "r0")
    asm("ldr r4, [r1], #4")
    _scale(asm, "r4")
    asm("add r5, r4, r4, lsr #16", "sub r4, r4, r4, lsr #16", "uxth r5, r5", "uxth r4, r4")
    asm("str r5, [r0], #4", "str r4, [r7]")
    with asm.repeat(points // 2, "r10"):
        asm("ldr r4, [r1], #4", "ldr r5, [r6, #-4]!", "mvn r8, r5", "pkhbt r5, r5, r8", "add r5, r5, #65536")
        _scale(asm, "r4")
        _scale(asm, "r5")
        asm("sadd16 r11, r4, r5", "ssub16 r4, r4, r5")
        _rotate(asm, "r4")
        asm("shadd16 r5, r11, r4", "shsub16 r8, r11, r4", "shsub16 r4, r4, r11", "pkhbt r4, r8, r4")
        asm("str r5, [r0], #4", "str r4, [r7, #-4]!")
    return op.split_twiddles("int16")
