"""What kernels for a camera's frame share: the weights of Pillow's bilinear filter, and the walk over rows.

Each row of the frame is narrowed once. A ring holds the few narrowed rows that one row of the result blends.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from sdk import ops
from sdk.c.loops import ForLoop, nest
from sdk.c.syntax import c_block, c_type
from sdk.ir import Array, Node
from sdk.ops.camera import LUMA_BYTE, kept_part
from sdk.program import Buffer
from sdk.program.lowering import Lowering
from sdk.timing.work import Support


@dataclass(frozen=True)
class _Taps:
    """Along an axis, result `i` is `weights[i]` times the frame's pixels from `starts[i]` on."""

    starts: Array
    weights: Array

    @classmethod
    def of(cls, length: int, kept: tuple[float, float], size: int) -> Self:
        first, last = map(np.float32, kept)  # Pillow holds them so.
        scale = float(last - first) / size
        centres, reach = float(first) + (np.arange(size)[:, None] + 0.5) * scale, max(scale, 1)
        places = np.maximum((centres - reach + 0.5).astype(int), 0) + np.arange(2 * int(np.ceil(reach)) + 1)
        is_inside = places < np.minimum((centres + reach + 0.5).astype(int), length)
        shares = np.maximum(1 - np.abs((places - centres + 0.5) * (1 / reach)), 0) * is_inside
        weights = (0.5 + shares / np.cumsum(shares, axis=1)[:, -1:] * 2**CameraLayer.BITS).astype(np.int32)

        # All pixels get the same number of taps, as few as hold any one's weights, and all within the frame.
        used = [(row[each > 0], each[each > 0]) for row, each in zip(places, weights, strict=True)]
        count = max(len(row) for row, _ in used)
        starts = np.array([min(row[0], length - count) for row, _ in used])
        packed = np.zeros((size, count), np.int32)
        for at, (row, each) in enumerate(used):
            packed[at, row - starts[at]] = each
        return cls(starts, packed)


class CameraLayer:
    """The geometry of a `CameraFrame` node.

    A kernel reads `columns` pixels of each row, and filters them in `channels`. It has `across` weights for
    each pixel of a narrowed row, and `down` for each row of the result, all with `BITS` fraction bits.
    """

    BITS = 22

    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, ops.CameraFrame)
        self.op, self._node = node.op, node
        _, height, width, self.depth = map(int, node.inputs[0].shape)
        kept = kept_part((height, width), self.op.size, self.op.crops)
        self._rows, self._columns = map(_Taps.of, (height, width), kept, self.op.size)
        self.down, self.across = self._rows.weights.shape[1], self._columns.weights.shape[1]
        self.luma = LUMA_BYTE.get(self.op.format)
        self.channels = 1 if self.op.format == "grey" else self.op.channels
        left, right = int(self._columns.starts[0]), int(self._columns.starts[-1]) + self.across
        if self.luma is not None:
            left, right = left - left % 2, right + right % 2
        self._left, self._row_bytes, self.columns = left, width * self.depth, right - left
        self.narrowed_bytes = self.op.size[1] * self.channels
        # If a row is only cropped, the result's pixels are those from this one on, among the `columns`.
        is_cropped = self.across == 1 and (np.diff(self._columns.starts) == 1).all()
        self.first_kept = int(self._columns.starts[0]) - left if is_cropped else None

    def emit(
        self,
        lowering: Lowering,
        narrow: Iterable[str],
        blend: Iterable[str],
        buffers: Mapping[str, Buffer],
        *,
        taps: int,
        ring_stride: int,
        support: Iterable[Support] = (),
        constants: Mapping[str, Array] | None = None,
    ) -> None:
        """Emit the step from two lists of statements, which may use `buffers` and `constants`.

        `narrow` filters the row at `from` into `narrowed`. Unless there is a `first_kept`, it has
        `first_columns`, and `column_weights` padded to `taps` each. `blend` fills the row at `result` from
        `ring` and `levels`. If the ring has several rows, it has one of `weights` for each.
        """
        (frame, levels), result, rows = self._node.inputs, self._node.output, self._rows
        height, width = self.op.size
        lasts = rows.starts + self.down - 1
        result_row = [
            *[f"const int32_t *weights = row_weights + y * {self.down};"] * (self.down > 1),
            f"{c_type(result.dtype)} *result = output + y * {width * self.op.channels};",
            *blend,
            "y++;",
        ]
        # Loops of fixed lengths can be timed. A row of the frame completes at most so many of the result.
        turns = ForLoop("turn", int(np.bincount(lasts).max()))
        frame_row = [
            f"const uint8_t *from = frame + row * {self._row_bytes} + {self._left * self.depth};",
            f"uint8_t *narrowed = ring + row % {self.down} * {ring_stride};",
            *narrow,
            *nest([turns], [c_block("if (last_rows[y] == row)", result_row)]),
        ]
        body = "int32_t y = 0; /* This row of the result is the next to be blended. */\n"
        body += c_block(f"for (int32_t row = {rows.starts[0]}; row <= {lasts[-1]}; row++)", frame_row)
        tables = {**(constants or {}), "last_rows": np.append(lasts, -1).astype(np.int16)}
        if self.down > 1:
            tables["row_weights"] = np.stack(list(map(np.roll, rows.weights, rows.starts)))
        if self.first_kept is None:
            tables["first_columns"] = (self._columns.starts - self._left).astype(np.uint16)
            tables["column_weights"] = np.pad(self._columns.weights, ((0, 0), (0, taps - self.across)))
        # A row of the result may lie over any rows of the frame that have been narrowed by then.
        written = np.arange(1, height + 1) * (result.type.nbytes // height)
        ahead = written - (lasts + 1) * self._row_bytes
        lowering.emit(
            self.op.name,
            body,
            {
                "frame": frame,
                "levels": levels,
                **{name: lowering.constant(a, name) for name, a in tables.items()},
            },
            {"output": result, "ring": Buffer(self.down * ring_stride, "uint8"), **buffers},
            support=support,
            overlaps=[(result, frame, max(int(ahead.max()), 0))],
        )

    def store(self, level: str) -> str:
        """Return the statement that stores a level as element `x` of a narrowed row."""
        places = ["x"] if self.channels == self.op.channels else ["3 * x", "3 * x + 1", "3 * x + 2"]
        return f"{' = '.join(f'result[{place}]' for place in places)} = levels[{level}];"
