"""A model whose input is the newest entries of a window that it keeps."""

from dataclasses import dataclass, replace

import numpy as np

from sdk import ops
from sdk.errors import UserError
from sdk.ir import Op, TensorType, Value
from sdk.ir.model import InputWindow, Model


class History(Value):
    """This state holds a window's older entries. Partitioning knows the window by it."""


@dataclass(frozen=True)
class SlidingWindow(Op):
    """Append `newest` to `history` along `axis`. The results are that window, and the next run's history."""

    axis: int

    def infer(self, history: TensorType, newest: TensorType) -> tuple[TensorType, TensorType]:
        return ops.Concat(self.axis).infer(history, newest), history

    def expand(self, history: Value, newest: Value) -> tuple[Value, Value]:
        window = ops.Concat(self.axis)(history, newest)
        return window, ops.StridedSlice.along(self.axis, newest.shape[self.axis], None)(window)


def sliding(model: Model, hop: int, axis: int | None = None) -> Model:
    """Return the model with a first input of `hop` entries along `axis`, by default its first above 1.

    Its graph still computes the whole of every window, which makes it the reference for a streamed one.
    """
    graph = model.graph
    if not graph.inputs:
        raise UserError("The model has no input for --hop to slide over. Leave the option out.")
    whole = graph.inputs[0]
    axis = window_axis(whole, hop, axis)
    if hop == whole.shape[axis]:
        return model
    newest = Value(with_length(whole.type, axis, hop), whole.name)
    history = History(with_length(whole.type, axis, whole.shape[axis] - hop), "window")
    window, next_history = SlidingWindow(axis).apply(history, newest)
    copies = {whole: window}
    for node in graph.nodes:
        node.copy_into(copies)
    slid = replace(
        graph,
        params=[newest, *graph.params[1:], history],
        results=[*(copies.get(value, value) for value in graph.results), next_history],
        initial_state=[*graph.initial_state, np.full(history.shape, whole.type.zero_point, whole.dtype)],
    )
    results = [replace(layer, value=copies.get(layer.value, layer.value)) for layer in model.results]
    return replace(
        model,
        graph=slid,
        results=results,
        reshaped=None,
        window=InputWindow(replace(model, reshaped=None), axis, hop),
    )


def with_length(tensor: TensorType, axis: int, length: int) -> TensorType:
    return tensor.with_shape((*tensor.shape[:axis], length, *tensor.shape[axis + 1 :]))


def window_axis(value: Value, hop: int, axis: int | None) -> int:
    """Return the axis along which the input slides, or refuse a hop that it cannot take."""
    long_axes = [index for index, size in enumerate(value.shape) if size > 1]
    described = f"Input {value.name!r} has shape {value.shape}"
    if not long_axes:
        raise UserError(f"{described}, which is no window. Leave --hop out.")
    if axis is None:
        axis = long_axes[0]
    if not -value.type.rank <= axis < value.type.rank:
        raise UserError(f"{described}, which has no axis {axis}. Write it like --hop {long_axes[0]}={hop}.")
    if value.shape[axis] == 1:
        raise UserError(
            f"{described}, so axis {axis} is no window. Write it like --hop {long_axes[0]}={hop}."
        )
    if hop > value.shape[axis]:
        others = [f"--hop {index}={hop}" for index in long_axes if value.shape[index] >= hop]
        advice = f", or name another axis: {' or '.join(others)}" if others else ""
        raise UserError(
            f"{described}, so a hop of {hop:,} along axis {axis} is longer than the window. "
            f"Give at most {value.shape[axis]:,}{advice}."
        )
    return axis % value.type.rank
