"""The fixed-point Fourier transform of an audio front end, and the scaling before it.

A vector holds four complex points. The first stage of radix 4 reads them in their own order and scatters its
results, so that the later ones work in place.
"""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from sdk.api import Array, Lowering, Node, ops
from sdk.api.kernels import OTHER_OPERATOR, KernelFamily, Routine

from ...assembly import Assembly
from ...descriptions import describe
from ...fixed_spectra import HALF, POINT, QUARTER, FixedSpectrumKernels
from ...target import HELIUM
from ..common.instructions import VECTOR, over_lanes
from ..common.vector_code import Level, Vector, VectorCode

_POINTS = VECTOR // POINT
_LEGS = ("r4", "r5", "r6", "r7")
_NEXT_ENTRY = f"vldrh.16 {{0}}, [r2], #{VECTOR}"
_ADD, _SUBTRACT = (f"v{name}.i16 {{0}}, {{1}}, {{2}}" for name in ("add", "sub"))


class FixedSpectra(FixedSpectrumKernels):
    extension = HELIUM
    shortest, longest = 64, 1 << 14  # The offsets in the table have 16 bits.
    registers: ClassVar[dict[str, str]] = {"r1": "the complex points", "r4 to r7": "the legs of a butterfly"}

    def transform(self, asm: Assembly, op: ops.signal.Rfft) -> list[Array]:
        radices = op.radices
        halved = radices[0] == 2
        if halved:
            _halving_stage(asm, op.length // 2)
        tables = [*_scattering_stage(asm, op, 1 + halved)]
        tables += (_stage(asm, op, math.prod(radices[:done])) for done in range(1 + halved, len(radices)))
        return [*tables, *_untangling(asm, op)]


def _write_loop(asm: Assembly, code: VectorCode, turns: int) -> None:
    listing = code.allocated()
    listing.set_scalars(asm)
    with asm.repeat(turns, "lr"):
        asm(*listing.lines[Level.ELEMENT])


def _scaled(code: VectorCode, z: Vector, factor: int) -> Vector:
    return code.emit("vqrdmulh.s16 {0}, {1}, {2}", z, code.scalar(factor))


def _halving_stage(asm: Assembly, points: int) -> None:
    """A first stage of radix 2 leaves the points in their own order."""
    code = VectorCode(16, general=["r12"])
    asm("mov r4, r0")
    asm.add("r5", points // 2 * POINT, "r0")
    legs = [_scaled(code, code.load(f"vldrh.16 {{0}}, [{leg}]"), HALF) for leg in _LEGS[:2]]
    for leg, text in zip(_LEGS, (_ADD, _SUBTRACT), strict=False):
        code.effect(f"vstrh.16 {{1}}, [{leg}], #{VECTOR}", code.emit(text, *legs))
    _write_loop(asm, code, points // (2 * _POINTS))


def _butterfly(
    code: VectorCode, loads: Sequence[str], twiddles: Sequence[str]
) -> Iterator[tuple[int, Vector]]:
    """Yield each result of a transform of four points with its index. Quartered points cannot saturate."""

    def leg(number: int) -> Vector:
        z = _scaled(code, code.load(loads[number]), QUARTER)
        if not (number and twiddles):
            return z
        product = "vqrdmlsdh.s16 {0}, {1}, {2}\nvqrdmladhx.s16 {0}, {1}, {2}"
        return code.emit(product, z, code.load(twiddles[number - 1]), apart=True)

    z = list(map(leg, range(4)))
    outer, turn, total, gap = (code.emit(op, z[at], z[at + 2]) for at in (1, 0) for op in (_ADD, _SUBTRACT))
    yield 0, code.emit(_ADD, total, outer)
    yield 2, code.emit(_SUBTRACT, total, outer)
    for index, angle in (1, 270), (3, 90):
        yield index, code.emit(f"vcadd.i16 {{0}}, {{1}}, {{2}}, #{angle}", gap, turn, apart=True)


def _scattering_stage(asm: Assembly, op: ops.signal.Rfft, span: int) -> Iterator[Array]:
    """Join four transforms of `span` points, which is 1 or 2. Each lane works on a transform of its own."""
    points, targets = op.length // 2, ("r8", "r9", "r10", "r11")
    transforms = points // (4 * span)
    offsets = op.positions(op.radices)[:transforms] * POINT
    for point in range(span):
        code = VectorCode(16, general=["r12"])
        for leg, target in enumerate(targets):
            asm.add(_LEGS[leg], (4 * point + leg) * transforms * POINT, "r0")
            asm.add(target, (point + leg * span) * POINT, "r1")
        if point:  # Those of the first point are 1, which leaves a quartered point as it is.
            yield np.tile(op.twiddles("int16")[np.arange(1, 4) * transforms], _POINTS)
            asm("mov r3, r2", f"add r2, #{3 * VECTOR}")
        yield offsets
        twiddles = [f"vldrh.16 {{0}}, [r3, #{VECTOR * leg}]" for leg in range(3 * point)]
        places = code.load("vldrh.u32 {0}, [r2], #8")
        loads = [f"vldrh.16 {{0}}, [{leg}], #{VECTOR}" for leg in _LEGS]
        for leg, result in _butterfly(code, loads, twiddles):
            code.effect(f"vstrw.32 {{1}}, [{targets[leg]}, {{2}}]", result, places)
        _write_loop(asm, code, transforms // _POINTS)


def _stage(asm: Assembly, op: ops.signal.Rfft, span: int) -> Array:
    """Join each four neighbouring transforms of `span` points into one."""
    code, groups = VectorCode(16, general=["r12"]), op.length // (8 * span)
    for leg, result in _butterfly(code, [f"vldrh.16 {{0}}, [{leg}]" for leg in _LEGS], [_NEXT_ENTRY] * 3):
        code.effect(f"vstrh.16 {{1}}, [{_LEGS[leg]}], #{VECTOR}", result)
    phases = np.arange(span).reshape(-1, 1, _POINTS) * np.arange(1, 4)[:, None]
    twiddles = op.twiddles("int16")[phases * groups]
    for leg, pointer in enumerate(_LEGS):
        asm.add(pointer, leg * span * POINT, "r1")
    with asm.repeat(groups, "r3"):
        _write_loop(asm, code, span // _POINTS)
        if groups > 1:
            for pointer in _LEGS:
                asm.add(pointer, 3 * span * POINT)
            asm.add("r2", -twiddles.nbytes)
    asm.add("r2", twiddles.nbytes if groups > 1 else 0)
    return np.asarray(twiddles)


def _untangling(asm: Assembly, op: ops.signal.Rfft) -> list[Array]:
    """Make four bins from each end at a time. q5 and q6 reverse the order of points, and q7 conjugates."""
    points, code = op.length // 2, VectorCode(16, [f"q{number}" for number in range(5)], ["r12"])
    asm.set("r12", HALF)
    asm("ldrsh r4, [r1]", "ldrsh r5, [r1, #2]")
    for part in "r4", "r5":
        asm(f"mul {part}, r12", f"srshr {part}, #15")
    asm.add("r7", (points - _POINTS) * POINT, "r0")
    asm("add r3, r4, r5", "sub r4, r5", "mov r5, #0", "strh r3, [r0], #2", "strh r5, [r0], #2")
    asm(f"strh r4, [r7, #{VECTOR}]", f"strh r5, [r7, #{VECTOR + 2}]")
    asm.add("r6", (points - _POINTS) * POINT, "r1")
    asm("add r1, #4", "vldrh.u32 q5, [r2], #8", "vldrh.16 q6, [r2], #16", "vldrh.16 q7, [r2], #16")
    words = np.arange(_POINTS)[::-1] * POINT
    halves = np.add.outer(words, [0, 2]).ravel()
    asm.lane_offsets |= {"q5": words.tolist(), "q6": halves.tolist()}

    def emit(text: str, *operands: Vector) -> Vector:
        return code.emit(text, *operands, level=Level.ELEMENT)

    low = _scaled(code, emit(f"vldrh.16 {{0}}, [r1], #{VECTOR}"), HALF)
    high = _scaled(code, emit("vmul.i16 {0}, {1}, q7", emit("vldrw.32 {0}, [r6, q5]")), HALF)
    even, gap = emit(_ADD, low, high), emit(_SUBTRACT, low, high)
    parts = []  # These products may overflow, and must then wrap.
    for name in "sub", "add":
        twiddle = emit(_NEXT_ENTRY)
        products = [emit(f"vmull{half}.s16 {{0}}, {{1}}, {{2}}", gap, twiddle) for half in "bt"]
        parts.append(emit(f"v{name}.i32 {{0}}, {{1}}, {{2}}", *products))
    odd = code.emit("vrshrnb.i32 {0}, {0}, #15\nvrshrnt.i32 {0}, {2}, #15", *parts, in_place=True)
    code.effect(f"vstrh.16 {{1}}, [r0], #{VECTOR}", emit("vhadd.s16 {0}, {1}, {2}", even, odd))
    imaginary, real = (emit("vhsub.s16 {0}, {1}, {2}", *pair) for pair in ((odd, even), (even, odd)))
    mirrored = code.emit("vmovnb.i32 {0}, {2}", imaginary, real, in_place=True)
    code.effect(f"vstrh.16 {{1}}, [r7, q6]\nsub r6, #{VECTOR}\nsub r7, #{VECTOR}", mirrored)
    _write_loop(asm, code, points // (2 * _POINTS))
    twiddles = op.split_twiddles("int16").reshape(-1, _POINTS, 2)
    return [words, halves, np.tile([1, -1], _POINTS), np.stack([twiddles, twiddles[..., ::-1]], 1)]


class AutoScale(KernelFamily):
    extension = HELIUM

    def refuse(self, node: Node) -> str | None:
        return None if isinstance(node.op, ops.signal.FftAutoScale) else OTHER_OPERATOR

    def lower(self, node: Node, lowering: Lowering) -> None:
        (x,), (scaled, bits) = node.inputs, node.outputs
        routine = _scaling_routine(int(x.type.size))
        lowering.emit(
            node.op.name,
            routine.call("input", "output", "bits"),
            {"input": x},
            {"output": scaled, "bits": bits},
            support=routine.support,
            overlaps=[(scaled, x, 0)],
        )


def _scaling_routine(count: int) -> Routine:
    asm = Assembly()
    asm("mov r3, #0", "mov r4, r0", "vmov.i16 q1, #0")
    with over_lanes(asm, 16, count):
        asm("vldrh.16 q0, [r4], #16", "vmaxa.s16 q1, q0")
    asm("vmaxv.u16 r3, q1", "cmp r3, #32768")
    with asm.skippable(share=0) as end:
        asm(f"bne {end}")
        asm.comment("The interpreter's search starts again after a sample of -32768, so follow it.")
        asm("mov r3, #0", "mov r4, r0")
        with asm.repeat(count, "lr"):
            asm("ldrsh r5, [r4], #2", "cmp r5, r3", "it le", "rsble r5, r5, #0")
            asm("cmp r5, r3", "it gt", "sxthgt r3, r5")
    asm("cmp r3, #0", "clz r3, r3", "ite gt", "subgt r3, r3, #17", "movle r3, #0", "str r3, [r2]")
    with over_lanes(asm, 16, count):
        asm("vldrh.16 q0, [r0], #16", "vshl.s16 q0, r3", "vstrh.16 q0, [r1], #16")
    return asm.routine(
        f"auto_scale_s16_{HELIUM.feature}_n{count}",
        ["const int16_t *input", "int16_t *output", "int32_t *bits"],
        describe(f"Shifts {count} samples left as far as they fit.", {"r3": "the peak, then the shift"}),
    )
