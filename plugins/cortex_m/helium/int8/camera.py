"""A camera's frame as a model's input. Rows are decoded into planes, and those filtered by dot products."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from sdk.api import Buffer, Lowering, Node, Value, ops
from sdk.api.kernels import OTHER_OPERATOR, CameraLayer, KernelFamily, Routine, c_block, c_type, ceil_div

from ...assembly import Assembly
from ...target import HELIUM
from ..common.descriptions import stem, summary
from ..common.instructions import VECTOR, over_lanes

_WORDS = 4
_MOST_TAPS = 128
_PLANES = "r1", "r2", "r3"
_Call: TypeAlias = tuple[Routine, *tuple[str, ...]]  # The routine is followed by its arguments.


class CameraKernels(KernelFamily):
    extension = HELIUM

    def refuse(self, node: Node) -> str | None:
        if not isinstance(node.op, ops.CameraFrame):
            return OTHER_OPERATOR
        layer = CameraLayer(node)
        if layer.columns < VECTOR:
            return f"it reads {layer.columns} columns, and a vector holds {VECTOR}"
        if layer.across > _MOST_TAPS:
            return f"a pixel blends {layer.across} columns, and the vector kernel at most {_MOST_TAPS}"
        return None

    def lower(self, node: Node, lowering: Lowering) -> None:
        layer = CameraLayer(node)
        groups, stride = ceil_div(layer.across, _WORDS), ceil_div(layer.narrowed_bytes, VECTOR) * VECTOR
        plane = (ceil_div(layer.columns, _WORDS) + 1) * _WORDS  # Taps of no weight may lie past the end.
        is_colour = layer.op.format.startswith("rgb") or layer.channels == 3
        narrow: list[_Call] = [(_decode(layer, plane, is_colour), "from", "line")]
        if is_colour and layer.channels == 1:
            narrow.append((_to_grey(layer, plane), "line"))
        if layer.first_kept is None:
            narrow.append(
                (_narrow(layer, plane, groups), "line", "first_columns", "column_weights", "narrowed")
            )
        else:
            narrow.append((_interleave(layer, plane), f"line + {layer.first_kept}", "narrowed"))
        blend: list[_Call] = [(_blend(layer, stride), "ring", "weights", "line")] if layer.down > 1 else []
        row, stores = "line" if blend else "ring", []
        if node.output.type.itemsize == 1 and layer.channels == layer.op.channels:
            blend.append((_look_up(layer, node.inputs[1]), row, "levels", "result"))
        else:
            loop = f"for (int32_t x = 0; x < {layer.narrowed_bytes}; x++)"
            stores = [c_block(loop, [layer.store(f"{row}[x]")])]
        layer.emit(
            lowering,
            [routine.call(*arguments) for routine, *arguments in narrow],
            [*(routine.call(*arguments) for routine, *arguments in blend), *stores],
            {"line": Buffer(max(plane * (3 if is_colour else 1), stride), "uint8")},
            taps=groups * _WORDS,
            ring_stride=stride,
            support=[part for routine, *_ in (*narrow, *blend) for part in routine.support],
        )


def _decode(layer: CameraLayer, plane: int, is_colour: bool) -> Routine:
    asm, format_ = Assembly(), layer.op.format
    planes = _PLANES if is_colour else _PLANES[:1]
    for number, register in enumerate(planes[1:], 1):
        asm.add(register, number * plane, "r1")
    if format_ == "rgb888":
        pixels, vector = VECTOR, _of_triples(asm)
    elif format_.startswith("rgb565"):
        pixels, vector = VECTOR, _of_words(asm, high=int(format_ == "rgb565"))
    elif is_colour:
        pixels, vector = VECTOR // 2, _of_chroma(asm, layer)
    else:
        pixels, vector = VECTOR, _of_luma(asm, layer)
    with asm.repeat(layer.columns // pixels, "lr"):
        vector()
    if again := -layer.columns % pixels:
        asm.comment("The last vector ends with the row, and so repeats some pixels.")
        asm.add("r0", -again * layer.depth)
        for register in planes:
            asm.add(register, -again)
        vector()
    roles = {"r0": "the frame's row", ", ".join(planes): "the planes"}
    comment = summary(f"Decodes {layer.columns} pixels of {format_}.", roles)
    name = stem("decode_row", "uint8", format_, str(layer.columns))
    return asm.routine(name, ["const uint8_t *from", "uint8_t *line"], comment)


def _load_pairs(asm: Assembly) -> None:
    """Load the first byte of each pixel into q0, and the second into q1."""
    asm("vld20.8 {q0, q1}, [r0]", "vld21.8 {q0, q1}, [r0]!")


def _of_luma(asm: Assembly, layer: CameraLayer) -> Callable[[], None]:
    def vector() -> None:
        if layer.luma is None:
            asm("vldrb.8 q0, [r0], #16")
        else:
            _load_pairs(asm)
        asm(f"vstrb.8 q{layer.luma or 0}, [r1], #16")

    return vector


def _every_third_byte(asm: Assembly) -> None:
    """Put the offsets of one colour's bytes in q3."""
    asm("mov r12, #0", "vidup.u8 q3, r12, #1", "mov r12, #3", "vmul.i8 q3, q3, r12")
    asm.lane_offsets["q3"] = range(0, 3 * VECTOR, 3)


def _of_triples(asm: Assembly) -> Callable[[], None]:
    _every_third_byte(asm)

    def vector() -> None:
        for number, register in enumerate(_PLANES):
            asm(f"vldrb.8 q{number}, [r0, q3]", f"add r0, #{3 * VECTOR - 2 if number == 2 else 1}")
            asm(f"vstrb.8 q{number}, [{register}], #16")

    return vector


def _of_words(asm: Assembly, high: int) -> Callable[[], None]:
    def vector() -> None:
        _load_pairs(asm)
        asm(f"vshl.i8 q2, q{high}, #5", f"vsri.8 q2, q{1 - high}, #3", f"vshl.i8 q3, q{1 - high}, #3")
        for vector, bits, register in zip((f"q{high}", "q2", "q3"), (5, 6, 5), _PLANES, strict=True):
            asm(f"vsri.8 {vector}, {vector}, #{bits}", f"vstrb.8 {vector}, [{register}], #16")

    return vector


def _of_chroma(asm: Assembly, layer: CameraLayer) -> Callable[[], None]:
    (_, red), green, (blue, _) = ops.camera.CHROMA_WEIGHTS
    for register, number in zip(("r4", "r5", "r6", "r7", "r12"), (red, *green, blue, 128), strict=True):
        asm.set(register, number)
    luma, chroma = "tb" if layer.luma else "bt"
    products = (
        ["vmul.i32 q3, q2, r4"],
        ["vmul.i32 q3, q1, r5", "vmla.s32 q3, q2, r6"],
        ["vmul.i32 q3, q1, r7"],
    )

    def vector() -> None:
        asm(
            "vldrb.8 q0, [r0], #16",
            f"vmovl{chroma}.u8 q2, q0",
            f"vmovl{luma}.u8 q0, q0",
            "vsub.i16 q2, q2, r12",
        )
        asm("vmovlb.s16 q1, q2", "vmovlt.s16 q2, q2")
        for product, register in zip(products, _PLANES, strict=True):
            asm(*product, "vrshr.s32 q3, q3, #16", "vsli.32 q3, q3, #16", "vadd.i16 q3, q3, q0")
            asm("vqmovunb.s16 q3, q3", f"vstrb.16 q3, [{register}], #8")

    return vector


def _to_grey(layer: CameraLayer, plane: int) -> Routine:
    asm = Assembly()
    asm.add("r1", plane, "r0")
    asm.add("r2", plane, "r1")
    for register, weight in zip(("r3", "r4", "r12"), ops.camera.GREY_WEIGHTS, strict=True):
        asm.set(register, weight)
    with asm.repeat(ceil_div(layer.columns, _WORDS), "lr"):
        asm("vldrb.u32 q0, [r0]", "vmul.i32 q0, q0, r3", "vldrb.u32 q1, [r1], #4", "vmla.u32 q0, q1, r4")
        asm(
            "vldrb.u32 q2, [r2], #4", "vmla.u32 q0, q2, r12", "vrshr.u32 q0, q0, #16", "vstrb.32 q0, [r0], #4"
        )
    roles = {"r0-r2": "the planes, of which the first becomes grey", "r3, r4, r12": "their weights"}
    comment = summary(f"Turns {layer.columns} pixels grey.", roles)
    return asm.routine(stem("grey_row", "uint8", str(layer.columns)), ["uint8_t *line"], comment)


def _narrow(layer: CameraLayer, plane: int, groups: int) -> Routine:
    asm, width = Assembly(), layer.op.size[1]
    lanes = list(zip(("r4", "r5", "r6"), ("r8", "r10", "r12"), strict=True))[: layer.channels]
    with asm.repeat(width, "lr"):
        asm("ldrh r4, [r1], #2", "add r4, r0")
        for number, (pixels, _) in enumerate(lanes[1:], 1):
            asm.add(pixels, number * plane, "r4")
        for group in range(groups):
            asm("vldrw.32 q0, [r2], #16")
            for number, (pixels, total) in enumerate(lanes, 1):
                asm(
                    f"vldrb.u32 q{number}, [{pixels}], #4",
                    f"vmlav{'a' * bool(group)}.u32 {total}, q0, q{number}",
                )
        for _, total in lanes[:: -1 if layer.op.reverses else 1]:
            asm(f"urshr {total}, #{layer.BITS}", f"strb {total}, [r3], #1")
    parameters = [
        "const uint8_t *line",
        "const uint16_t *firsts",
        "const int32_t *weights",
        "uint8_t *narrowed",
    ]
    roles = {"r4-r6": "each plane's pixels", "r8, r10, r12": "their sums", "q0": "four weights"}
    comment = summary(f"Filters {layer.columns} pixels into {width}.", roles)
    return asm.routine(stem("narrow_row", "uint8", f"{width}x{layer.channels}"), parameters, comment)


def _interleave(layer: CameraLayer, plane: int) -> Routine:
    asm, width, planes = Assembly(), layer.op.size[1], ("r0", "r2", "r3")[: layer.channels]
    for number, register in enumerate(planes[1:], 1):
        asm.add(register, number * plane, "r0")
    if layer.channels == 3:
        _every_third_byte(asm)
    with over_lanes(asm, 8, width):
        for number, register in enumerate(planes[:: -1 if layer.op.reverses else 1]):
            asm(f"vldrb.8 q{number}, [{register}], #16")
            if layer.channels == 3:
                asm(f"vstrb.8 q{number}, [r1, q3]", f"add r1, #{3 * VECTOR - 2 if number == 2 else 1}")
            else:
                asm("vstrb.8 q0, [r1], #16")
    comment = summary(f"Copies {width} pixels that need no filter.", {", ".join(planes): "the planes"})
    parameters = ["const uint8_t *line", "uint8_t *narrowed"]
    return asm.routine(stem("crop_row", "uint8", f"{width}x{layer.channels}"), parameters, comment)


def _look_up(layer: CameraLayer, levels: Value) -> Routine:
    """Most inputs are quantised so that the table only adds its first entry."""
    asm, kind = Assembly(), c_type(levels.dtype)
    only_adds = levels.is_constant and (np.diff(levels.array.astype(int)) == 1).all()
    if only_adds:
        asm("ldrb r1, [r1]")
    with over_lanes(asm, 8, layer.narrowed_bytes):
        asm("vldrb.8 q0, [r0], #16", "vadd.i8 q1, q0, r1" if only_adds else "vldrb.8 q1, [r1, q0]")
        asm("vstrb.8 q1, [r2], #16")
    comment = summary(
        f"Quantises {layer.narrowed_bytes} levels.", {"q0, q1": "the levels, and their entries"}
    )
    parameters = ["const uint8_t *line", f"const {kind} *levels", f"{kind} *result"]
    return asm.routine(stem("quantise_row", levels.dtype, str(layer.narrowed_bytes)), parameters, comment)


def _blend(layer: CameraLayer, stride: int) -> Routine:
    asm = Assembly()
    with asm.repeat(stride // VECTOR, "r12"):
        asm("mov r3, r0", "mov r4, r1", *(f"vmov.i32 q{part}, #0" for part in range(_WORDS)))
        with asm.repeat(layer.down, "lr"):
            asm("ldr r5, [r4], #4")
            for part in range(_WORDS):
                asm(f"vldrb.u32 q{4 + part % 2}, [r3, #{4 * part}]", f"vmla.u32 q{part}, q{4 + part % 2}, r5")
            asm.add("r3", stride)
        for part in range(_WORDS):
            asm(f"vrshr.u32 q{part}, q{part}, #{layer.BITS}", f"vstrb.32 q{part}, [r2], #4")
        asm.add("r0", VECTOR)
    roles = {
        "r3": "a row of the ring",
        "r4, r5": "its weight's address, and that weight",
        "q0-q3": "the sums",
    }
    comment = summary(f"Blends {layer.down} rows of {stride} bytes.", roles)
    parameters = ["const uint8_t *ring", "const int32_t *weights", "uint8_t *line"]
    return asm.routine(stem("blend_rows", "uint8", f"{layer.down}x{stride}"), parameters, comment)
