"""Join the framing, the window and the squared magnitude to a Fourier transform.

Converters write each as a tensor of its own, which is several times as large as the signal. They spell the
movements between them in many ways, so the rules follow where each element comes from.
"""

from dataclasses import replace

import numpy as np

from sdk import ops
from sdk.ir import Array, Node, Value, constant, originating_from
from sdk.ir.evaluate import evaluate_node
from sdk.ir.patterns import Match, is_op
from sdk.ir.rules import rule
from sdk.ops.movement import reshaped, unshaped
from sdk.ops.rules import resolve_axes
from sdk.ops.signal import Rfft, Stft

_MOVES = (ops.Reshape, ops.Squeeze, ops.StridedSlice, ops.Transpose, ops.Gather)


def _traced(value: Value) -> tuple[Value, list[Node]]:
    """Return the value whose elements have only been moved into this one, and the nodes that move them."""
    moves: list[Node] = []
    while (
        (node := value.node) and isinstance(node.op, _MOVES) and all(v.is_constant for v in node.inputs[1:])
    ):
        value, moves = node.inputs[0], [node, *moves]
    return value, moves


def _positions(value: Value) -> Array:
    """Return where each element lies in the value that it is traced to."""
    source, moves = _traced(value)
    positions = np.arange(source.type.size, dtype=np.int32).reshape(source.shape)
    for node in moves:
        moved = node.op(constant(positions), *node.inputs[1:]).node
        assert moved
        (positions,) = evaluate_node(moved, [each.array for each in moved.inputs])
    return positions


_rfft = is_op(Rfft, ...).typed("float32")


@rule(_rfft)
def _as_frames(match: Match) -> Value:
    (x,), length = match.node(_rfft).inputs, match.op(_rfft, Rfft).length
    window = constant(np.ones(x.shape[-1]), "float32")
    return reshaped(Stft(length, x.shape[-1])(x, window), match[_rfft].shape)


_stft = is_op(Stft, ...)


@rule(_stft)
def _absorb(match: Match) -> Value | None:
    """Take in what made the frames, as long as each row of the input is one frame."""
    op, (x, window) = match.op(_stft, Stft), match.node(_stft).inputs
    if x.shape[-1] != window.type.size:
        return None
    result = _without_padding(op, x, window) or _with_window(op, x, window) or _with_framing(op, x, window)
    return result and reshaped(result, match[_stft].shape)


def _without_padding(op: Stft, x: Value, window: Value) -> Value | None:
    node = unshaped(x).node
    if not (node and isinstance(node.op, ops.Pad) and node.output.shape[-1:] == x.shape[-1:]):
        return None
    *others, (before, _) = node.op.padding
    (rows,) = node.inputs
    if before or node.op.fill or any(map(any, others)) or not rows.type.size:
        return None
    return op(rows, constant(window.array[: rows.shape[-1]]))


def _with_window(op: Stft, x: Value, window: Value) -> Value | None:
    node = unshaped(x).node
    if not (node and isinstance(node.op, ops.Mul) and node.op.activation == "none"):
        return None
    rows, weights = sorted(node.inputs, key=lambda value: value.is_constant)
    is_window = weights.is_constant and weights.shape[-1:] == x.shape[-1:] == (weights.type.size,)
    if not is_window or rows.shape != node.output.shape:
        return None
    return op(rows, constant(window.array * weights.array.reshape(-1)))


def _with_framing(op: Stft, x: Value, window: Value) -> Value | None:
    source, moves = _traced(x)
    if not any(isinstance(node.op, ops.Gather) for node in moves):
        return None
    positions = _positions(x).reshape(-1, window.type.size)
    gaps = np.diff(positions[:, 0])
    step = int(gaps[0]) if gaps.size else window.type.size
    frames = 1 + int(np.argmin(np.append(gaps == step, False)))  # Another signal begins after so many.
    signals, first = len(positions) // frames, int(positions[0, 0])
    samples, reach = source.type.size // signals, (frames - 1) * step + window.type.size
    starts = first + np.add.outer(np.arange(signals) * samples, np.arange(frames) * step).reshape(-1, 1)
    fits = step > 0 and not source.type.size % signals and first + reach <= samples
    if not (fits and np.array_equal(positions, starts + np.arange(window.type.size))):
        return None
    signal = reshaped(source, (signals, samples))
    if first or samples - reach >= step:
        signal = ops.StridedSlice.along(1, first, first + reach)(signal)
    return replace(op, step=step)(signal, window)


def _squared(value: Value) -> Value | None:
    """Return what the value is the square of."""
    node = value.node
    if node is None or getattr(node.op, "activation", "none") != "none":
        return None
    if isinstance(node.op, ops.Square) or (isinstance(node.op, ops.Mul) and len(set(node.inputs)) == 1):
        return node.inputs[0]
    is_power = isinstance(node.op, ops.Pow) and node.inputs[1].is_constant
    is_square = is_power and (node.inputs[1].array == 2).all() and node.inputs[0].shape == value.shape
    return node.inputs[0] if is_square else None


_total = (is_op(ops.Add, ..., activation="none") | is_op(ops.Sum, ...)).typed("float32")


@rule(_total)
def _as_power(match: Match) -> Value | None:
    total = match[_total].node
    assert total
    roots = [root for value in total.inputs if (root := _squared(value))]
    sources = {_traced(root)[0].node for root in roots}
    transform = sources.pop() if len(roots) == len(total.inputs) and len(sources) == 1 else None
    if not (transform and isinstance(transform.op, Stft)) or transform.op.power:
        return None
    if isinstance(total.op, ops.Sum):
        if roots[0].type.size != 2 * total.output.type.size or roots[0].shape[-1] != 2:
            return None
        if tuple(resolve_axes(total.op.axes, roots[0].type.rank)) != (roots[0].type.rank - 1,):
            return None
        pairs = _positions(roots[0]).reshape(-1, 2)
    elif roots[0].shape == roots[1].shape:
        pairs = np.stack([_positions(root).reshape(-1) for root in roots], 1)
    else:
        return None
    with originating_from(transform.origin | total.origin):
        power = replace(transform.op, power=True)(*transform.inputs)
    firsts, seconds = np.sort(pairs).T
    if (firsts % 2).any() or (seconds != firsts + 1).any():
        return None
    chosen = _part_of(power, firsts // 2)
    return chosen and reshaped(chosen, total.output.shape)


def _part_of(power: Value, positions: Array) -> Value | None:
    """Return the elements at these positions, if they are a block of frames and bins in either order."""
    rank, numbers = power.type.rank, np.arange(power.type.size).reshape(power.shape)
    for axis, indices in enumerate(np.unravel_index(positions, power.shape)):
        start, stop = int(indices.min()), int(indices.max()) + 1
        if stop - start < power.shape[axis]:
            power = ops.StridedSlice.along(axis, start, stop)(power)
            numbers = numbers.take(range(start, stop), axis)
    if np.array_equal(positions, numbers.ravel()):
        return power
    if np.array_equal(positions, numbers.swapaxes(-1, -2).ravel()):  # PyTorch has the frames last.
        return ops.Transpose((*range(rank - 2), rank - 1, rank - 2))(power)
    return None


_square = (is_op(ops.Mul, ...) | is_op(ops.Square, ...) | is_op(ops.Pow, ...)).typed("float32")


@rule(_square)
def _without_root(match: Match) -> Value | None:
    """People write a power spectrum as the square of the magnitudes."""
    magnitudes = _squared(match[_square])
    root, moves = _traced(magnitudes) if magnitudes else (None, [])
    if not (root and root.node and isinstance(root.node.op, ops.Sqrt)):
        return None
    (power,) = root.node.inputs
    transform = _traced(power)[0].node
    if not (transform and isinstance(transform.op, Stft) and transform.op.power):
        return None
    for node in moves:
        power = node.op(power, *node.inputs[1:])
    return power


RULES = (_as_frames, _absorb, _as_power, _without_root)
