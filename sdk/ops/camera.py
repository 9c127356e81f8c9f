"""A camera's frame as a model's input. `sdk eval` fits pictures with the same function."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

import numpy as np

from sdk.ir import Array, Graph, Node, Op, TensorType, require
from sdk.ops.window import Pair

if TYPE_CHECKING:
    from PIL.Image import Image

PixelFormat: TypeAlias = Literal["rgb565", "rgb565be", "rgb888", "yuv422", "uyvy", "grey"]
PIXEL_BYTES: dict[PixelFormat, int] = {
    "rgb565": 2,
    "rgb565be": 2,
    "rgb888": 3,
    "yuv422": 2,
    "uyvy": 2,
    "grey": 1,
}
PIXEL_LAYOUTS: dict[PixelFormat, str] = {
    "rgb565": "a 16-bit word with red in its top bits, low byte first",
    "rgb565be": "a 16-bit word with red in its top bits, high byte first",
    "rgb888": "the bytes R, G, B",
    "yuv422": "the bytes Y, U, Y, V for two pixels, in full-range BT.601",
    "uyvy": "the bytes U, Y, V, Y for two pixels, in full-range BT.601",
    "grey": "one byte, from 0 for black to 255 for white",
}
# These formats share colour between two pixels. The number is the byte of each pixel that has its luma.
LUMA_BYTE: dict[PixelFormat, int] = {"yuv422": 0, "uyvy": 1}
GREY_WEIGHTS = 19595, 38470, 7471  # Pillow makes grey of these 65536ths of red, green and blue.
# JPEG's full-range BT.601, in 65536ths: what U and V add to the luma for red, green and blue.
CHROMA_WEIGHTS = ((0, 91881), (-22554, -46802), (116130, 0))


@dataclass(frozen=True)
class CameraFrame(Op):
    """Fit a `frame` of bytes to `size`, and give each 8-bit level as its entry in `levels`.

    The result has one grey channel, or three in the order RGB, or BGR with `reverses`. With `crops` the
    middle of the frame keeps its proportions. The filter is bilinear, and smooths when it shrinks.
    """

    format: PixelFormat
    size: Pair
    channels: int
    crops: bool = False
    reverses: bool = False

    def infer(self, frame: TensorType, levels: TensorType) -> TensorType:
        depth = PIXEL_BYTES[self.format]
        is_frame = frame.dtype == "uint8" and frame.rank == 4 and frame.shape[::3] == (1, depth)
        require(is_frame, f"the frame must be uint8 of shape [1, height, width, {depth}]")
        require(self.format not in LUMA_BYTE or frame.shape[2] % 2 == 0, "the frame's width must be even")
        require(
            levels.shape == (256,) and self.channels in (1, 3), "it needs 256 levels, and 1 or 3 channels"
        )
        return levels.with_shape((1, *self.size, self.channels))

    def compute(self, node: Node, frame: Array, levels: Array) -> Array:
        from PIL import Image  # Few models need it.

        is_grey = self.channels == 1
        picture = Image.fromarray(decoded(frame[0], self.format, is_grey)).convert("L" if is_grey else "RGB")
        pixels = np.atleast_3d(np.asarray(fitted(picture, self.size, self.crops)))
        return np.asarray(levels[pixels[..., ::-1] if self.reverses else pixels])


def camera_node(graph: Graph) -> Node | None:
    """Return the node that reads the first input as a camera's frame, if one does."""
    readers = (node for value in graph.inputs[:1] for node in graph.users[value])
    return next((node for node in readers if node and isinstance(node.op, CameraFrame)), None)


def fitted(picture: "Image", size: Pair, crops: bool) -> "Image":
    """Return the picture with this height and width."""
    from PIL.Image import Resampling

    (top, bottom), (left, right) = kept_part((picture.height, picture.width), size, crops)
    # Each pass rounds, so their order must be the device's. In one call it would depend on Pillow's version.
    narrowed = picture.resize(
        (size[1], picture.height), Resampling.BILINEAR, (left, 0, right, picture.height)
    )
    return narrowed.resize((size[1], size[0]), Resampling.BILINEAR, (0, top, size[1], bottom))


def kept_part(source: Pair, size: Pair, crops: bool) -> list[tuple[float, float]]:
    """Return where the part of a picture that is used starts and ends, downwards and then across."""
    (height, width), ratio = source, size[1] / size[0]
    kept: tuple[float, float] = height, width
    if crops and width / height != ratio:
        kept = (height, ratio * height) if width / height > ratio else (width / ratio, width)
    return [((whole - part) / 2, (whole - part) / 2 + part) for whole, part in zip(source, kept, strict=True)]


def decoded(frame: Array, format_: PixelFormat, wants_grey: bool) -> Array:
    """Return RGB pixels, or grey ones if the frame has no others or has those that are wanted."""
    if format_ in ("rgb888", "grey"):
        return frame if format_ == "rgb888" else frame[..., 0]
    wide = frame.astype(np.int32)
    if format_ in LUMA_BYTE:
        luma, chroma = wide[..., LUMA_BYTE[format_]], wide[..., 1 - LUMA_BYTE[format_]]
        if wants_grey:
            return luma.astype(np.uint8)
        pairs = np.repeat(chroma.reshape(len(frame), -1, 2) - 128, 2, axis=1)
        added = (pairs @ np.transpose(CHROMA_WEIGHTS) + 0x8000) >> 16
        return np.asarray(np.clip(luma[..., None] + added, 0, 255), np.uint8)
    words = wide @ ((256, 1) if format_ == "rgb565be" else (1, 256))
    red, green, blue = words >> 11, words >> 5 & 63, words & 31
    # The top bits are repeated below, so that white stays white.
    channels = red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2
    return np.stack(channels, -1).astype(np.uint8)
