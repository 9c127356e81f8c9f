"""Resizing, and moving pixels to and from the channels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np

from sdk import ops
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.rows import OnnxRows
from sdk.frontends.onnx.table.windows import as_image, channels_first, channels_last
from sdk.ir import Array, Value, constant, require
from sdk.ir.limits import check_type
from sdk.ir.ports import quoted
from sdk.ops.fixed_point import round_half_away
from sdk.ops.movement import reshaped
from sdk.ops.rules import require_rank, resolve_axis

ROWS = OnnxRows()

_MOST_POSITIONS = 1 << 20  # Each tap of each position of an axis is stored.
_MOST_TAPS = 256
_ALIGNMENTS = ((False, False), (False, True), (True, False), (True, True))
_TIE = 1e-6  # ONNX Runtime takes a position this near to halfway for a tie.
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at.astype(np.float64) - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(at.astype(np.float64) + 0.5 + _TIE),
}


@dataclass(frozen=True)
class _Axis:
    """An axis that is resized by `scale`. `region` is the share of it that a crop starts and ends at."""

    index: int
    old: int
    new: int
    scale: np.float32
    region: tuple[float, float]

    def sources(self, mode: str) -> Array:
        """Return where each position of the result lies in the data, in float32 as ONNX Runtime does."""
        _check_positions(self.new)
        at, (start, end) = np.arange(self.new, dtype=np.float32), np.array(self.region, np.float32)
        centres, last, intervals = (at + 0.5) / self.scale - 0.5, self.old - 1, max(self.new - 1, 1)
        cropped = at * (end - start) * last / intervals + start * last
        offset = self.old / 2 * (1 - self.new / (self.scale * self.old))
        modes = {
            "asymmetric": at / self.scale,
            "half_pixel": centres,
            "half_pixel_symmetric": (offset + (at.astype(np.float64) + 0.5) / self.scale - 0.5).astype(
                np.float32
            ),
            "pytorch_half_pixel": centres * (self.new > 1),
            "tf_half_pixel_for_nn": (at + 0.5) / self.scale,
            "align_corners": at * last / intervals,
            "tf_crop_and_resize": cropped if self.new > 1 else at + (start + end) / 2 * last,
        }
        require(mode in modes, f"coordinate_transformation_mode cannot be {quoted(mode)}")
        require(np.isfinite(modes[mode]).all(), "roi must be finite")
        return np.asarray(modes[mode])


def _check_positions(count: int) -> None:
    require(count <= _MOST_POSITIONS, f"it lists {count:,} positions, and the limit is {_MOST_POSITIONS:,}")


def _numbers(node: OnnxNode, position: int) -> list[float]:
    """Return a list among the inputs. Files give an empty one in place of none."""
    if not node.has_input(position) or not node.input(position).type.size:
        return []
    require(node.input(position).type.size <= 2 * node.input(0).type.rank, f"input {position} is too long")
    return list(node.constant(position).reshape(-1).tolist())


def _axes(node: OnnxNode, x: Value, is_cropped: bool) -> list[_Axis]:
    """Return the axes that change."""
    indices = [resolve_axis(axis, x.type.rank) for axis in node.attribute("axes", ()) or range(x.type.rank)]
    require(len(set(indices)) == len(indices), "an axis is named twice")
    is_old, count = node.opset < 11, len(indices)
    sizes = _numbers(node, 3)
    scales = [] if sizes else node.attribute("scales", ()) or _numbers(node, 1 if is_old else 2)
    require(len(sizes or scales) == count, f"it needs {count} scales or sizes")
    require(all(0 < each < math.inf for each in sizes or scales), "the scales or sizes must be positive")
    old, policy = (
        np.array([x.shape[axis] for axis in indices], np.float32),
        node.attribute("keep_aspect_ratio_policy", "stretch"),
    )
    factors = np.array(sizes, np.float32) / old if sizes else np.array(scales, np.float32)
    if not sizes:
        sizes = np.minimum(old.astype(np.float64) * factors, 2**31).astype(np.float32).tolist()
    elif policy != "stretch":
        require(
            policy in ("not_larger", "not_smaller"), f"keep_aspect_ratio_policy cannot be {quoted(policy)}"
        )
        factors[:] = factors.min() if policy == "not_larger" else factors.max()
        sizes = round_half_away(old * factors).tolist()
    region = (_numbers(node, 1) if is_cropped else []) or [0.0] * count + [1.0] * count
    require(len(region) == 2 * count, f"roi must have {2 * count} elements")
    axes = [
        _Axis(axis, x.shape[axis], int(sizes[n]), factors[n], (region[n], region[count + n]))
        for n, axis in enumerate(indices)
    ]
    require(all(axis.new for axis in axes), "the result is empty")
    new = {axis.index: axis.new for axis in axes}
    check_type(x.type.with_shape(tuple(new.get(*each) for each in enumerate(x.shape))), "the result")
    return [axis for axis in axes if axis.scale != 1 or axis.region != (0, 1)]


@ROWS.reads(
    "Resize",
    "Upsample",
    limits="The scales, sizes and roi must be constants. Integers can be resized only in the mode "
    "nearest, or with 8 bits also linear, which rounds where ONNX Runtime truncates.",
)
def _resize(node: OnnxNode) -> Value:
    x, mode = node.input(0), node.attribute("mode")
    coordinates = node.attribute("coordinate_transformation_mode", "asymmetric")
    require(x.type.size, f"the data, {x.type}, is empty")
    require(mode in ("nearest", "linear", "bilinear", "cubic"), f"mode cannot be {quoted(mode)}")
    is_cropped = coordinates == "tf_crop_and_resize"
    axes = _axes(node, x, is_cropped)
    if not is_cropped and all(axis.old == axis.new for axis in axes):
        return x
    sources = {axis: axis.sources(coordinates) for axis in axes}
    result = _nearest(node, x, sources) if mode == "nearest" else _interpolated(node, x, sources)
    for axis, at in sources.items() if is_cropped else ():
        is_outside = _along(x, axis, (at < 0) | (at > axis.old - 1))
        if is_outside.array.any():
            fill = constant(np.array(node.attribute("extrapolation_value")).astype(x.dtype))
            result = ops.Select()(is_outside, fill, result)
    return result


def _along(x: Value, axis: _Axis, array: Array) -> Value:
    return constant(array.reshape(-1, *[1] * (x.type.rank - 1 - axis.index)))


def _gathered(x: Value, axis: _Axis, positions: Array) -> Value:
    return ops.Gather(axis.index)(x, constant(np.clip(positions, 0, axis.old - 1), "int32"))


def _by_kernel(kind: type[ops.Resize], x: Value, sources: dict[_Axis, Array]) -> Value | None:
    """Resize the height and the width with one of our operators, if one reads the data at `sources`."""
    rank, indices = x.type.rank, {axis.index for axis in sources}
    is_last = rank == 4 and indices <= {1, 2} and 1 in indices  # Some converters leave a resize in NHWC.
    if not is_last and (rank not in (3, 4) or not indices <= {2, 3}):
        return None
    data = x if is_last else channels_last(x)
    shape = list(data.shape)
    for axis in sources:
        shape[axis.index - (not is_last)] = axis.new
    for corners, halves in _ALIGNMENTS[: 4 if kind is ops.ResizeNearest else 3]:
        op = kind((1, shape[1]) if rank == 3 else (shape[1], shape[2]), corners, halves)
        kept = [
            (size, size, np.arange(size))
            for size, new in zip(data.shape[1:-1], shape[1:], strict=False)
            if size == new
        ]
        wanted = [*kept, *((axis.old, axis.new, at) for axis, at in sources.items())]
        if all(
            np.allclose(op.sources(old, new), np.clip(at, 0, old - 1), 3e-7, 1e-6) for old, new, at in wanted
        ):
            result = reshaped(op(as_image(data)), tuple(shape))
            return result if is_last else channels_first(result)
    return None


def _nearest(node: OnnxNode, x: Value, sources: dict[_Axis, Array]) -> Value:
    positions = {}
    for axis, at in sources.items():
        rounding = node.attribute("nearest_mode", "ceil" if axis.scale < 1 else "floor")
        require(rounding in _ROUNDINGS, f"nearest_mode cannot be {quoted(rounding)}")
        positions[axis] = _ROUNDINGS[rounding](at)
    if result := _by_kernel(ops.ResizeNearest, x, positions):
        return result
    for axis, at in positions.items():
        x = _gathered(x, axis, at)
    return x


def _interpolated(node: OnnxNode, x: Value, sources: dict[_Axis, Array]) -> Value:
    is_cubic, smooths = node.attribute("mode") == "cubic", node.attribute("antialias", 0)
    is_plain = not is_cubic and not (smooths and any(axis.scale < 1 for axis in sources))
    has_kernel = is_plain and (x.type.is_float or x.dtype in ("int8", "uint8"))
    if has_kernel and (result := _by_kernel(ops.ResizeBilinear, x, sources)):
        return result
    require(x.type.is_float, f"{x.dtype} cannot be interpolated in this way")
    for axis, at in sources.items():
        # Smoothing stretches the filter over as many pixels as become one.
        stretch = 1 / min(float(axis.scale), 1) if smooths else 1
        reach = math.ceil((2 if is_cubic else 1) * stretch)
        taps = 2 * reach
        require(taps <= _MOST_TAPS, f"each result reads {taps:,} positions, and the limit is {_MOST_TAPS}")
        _check_positions(taps * axis.new)
        positions = np.floor(at.astype(np.float64)) + np.arange(1 - reach, reach + 1)[:, None]
        distances = np.abs(positions - at) / stretch
        weights = (
            _cubic(distances, node.attribute("cubic_coeff_a")) if is_cubic else np.maximum(1 - distances, 0)
        )
        if node.attribute("exclude_outside", 0):
            weights *= (positions >= 0) & (positions < axis.old)
        totals = weights.sum(0)
        weights = (weights / np.where(totals, totals, 1)).astype(x.dtype)
        used = [tap for tap in range(taps) if weights[tap].any()] or [0]
        x = reduce(add, [_gathered(x, axis, positions[tap]) * _along(x, axis, weights[tap]) for tap in used])
    return x


def _cubic(distances: Array, a: float) -> Array:
    """Return the weights of Keys's cubic convolution."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), a * np.polyval([1, -5, 8, -4], distances)
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))


@ROWS.reads("DepthToSpace", "SpaceToDepth")
def _pixel_shuffle(node: OnnxNode) -> Value:
    require_rank(node.input(0).type, 4)
    x, block, mode = channels_last(node.input(0)), node.attribute("blocksize"), node.attribute("mode", "DCR")
    require(mode in ("DCR", "CRD"), f"mode cannot be {quoted(mode)}")
    if node.op_type == "SpaceToDepth":
        result = ops.SpaceToDepth(block)(x)
        return channels_first(_dealt(result, block**2, x.shape[3]) if mode == "CRD" else result)
    channels = ops.DepthToSpace(block).infer(x.type).shape[3]
    return channels_first(ops.DepthToSpace(block)(_dealt(x, channels, block**2) if mode == "CRD" else x))


def _dealt(x: Value, rows: int, columns: int) -> Value:
    """Transpose the channels of each pixel as a matrix. The convolution beside it can do that for nothing."""
    return reshaped(ops.Transpose((0, 1, 2, 4, 3))(reshaped(x, (*x.shape[:3], rows, columns))), x.shape)
