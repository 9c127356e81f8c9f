"""`--camera`: a model that takes a camera's frame in place of its picture."""

import re
from dataclasses import replace

import numpy as np

from sdk import ops
from sdk.data import Reading
from sdk.data.images import ImageInput
from sdk.errors import UserError
from sdk.ir import Graph, constant, originating_from, parameter
from sdk.ir.model import LayerOutput, Model, SourceOperator
from sdk.ops.camera import LUMA_BYTE, PIXEL_BYTES, PixelFormat
from sdk.ops.movement import reshaped
from sdk.passes.streaming.chain import chained

_NAMES: dict[str, PixelFormat] = {
    **{name: name for name in PIXEL_BYTES},
    "rgb565le": "rgb565",
    "rgb24": "rgb888",
    "yuyv": "yuv422",
    "yuy2": "yuv422",
    "gray": "grey",
    "grayscale": "grey",
}
_LONGEST_SIDE = 4096


def with_camera(model: Model, camera: str, reading: Reading) -> Model:
    """Return the model with a first input of frames, as `camera` describes them."""
    format_, height, width = _parsed(camera)
    if not model.graph.inputs:
        raise UserError("The model has no input for --camera to fill. Leave the option out.")
    value = model.graph.inputs[0]
    image = ImageInput(value, model.graph, reading, (width, height), "Leave --camera out.")
    frame = parameter("frame", (1, height, width, PIXEL_BYTES[format_]), "uint8")
    levels = constant(image.stored(np.arange(256) / 255), value.dtype, value.type.quant)
    op = ops.CameraFrame(format_, image.size, image.channels, image.crops, image.reverses)
    with originating_from([0]):
        picture = op(frame, levels)
    arranged = ops.Transpose((0, 3, 1, 2))(picture) if image.is_planar else picture
    operator = SourceOperator(0, op.name.upper(), "camera")
    graph = Graph([frame], [reshaped(arranged, value.shape)])
    both = chained(Model(graph, [operator], "", [LayerOutput(0, 0, "camera", picture)]), model)
    taken = f"The input is a {width}x{height} {format_} frame"
    note = f"{taken}, which in operator {len(model.operators)} is {image.note}"
    return replace(both, notes=[note, *both.notes])


def _parsed(camera: str) -> tuple[PixelFormat, int, int]:
    given = re.fullmatch(r"\s*(\w+)\s*:\s*(\d{1,9})\s*[x\u00d7]\s*(\d{1,9})\s*", camera.lower())
    if not given or given[1] not in _NAMES:
        raise UserError(
            f"--camera {camera!r} is not FORMAT:WxH. Write it like rgb565:320x240, with one of the formats "
            f"{', '.join(PIXEL_BYTES)}."
        )
    format_, width, height = _NAMES[given[1]], int(given[2]), int(given[3])
    if not (0 < width <= _LONGEST_SIDE and 0 < height <= _LONGEST_SIDE):
        raise UserError(f"--camera {camera!r} has no frame's size. Give sides from 1 to {_LONGEST_SIDE:,}.")
    if format_ in LUMA_BYTE and width % 2:
        raise UserError(f"Pixels of {format_} come in pairs, so {width} is no width. Give an even one.")
    return format_, height, width
