"""Recurrent layers. Each takes its state as inputs, and gives the new state after its other results."""

import math
from dataclasses import dataclass

import numpy as np

from sdk.ir import Array, Op, Quant, TensorType, Value, constant, require
from sdk.ops.activations import Logistic, Tanh, sigmoid_table
from sdk.ops.binary import Mul
from sdk.ops.elementwise import (
    Cast,
    Clip,
    Requantizing,
    Rescale,
    activated,
    centred,
    relabelled,
    stored_as,
)
from sdk.ops.matrix import FullyConnected
from sdk.ops.movement import Concat, Split, StridedSlice, Transpose, reshaped
from sdk.ops.quantize import Dequantize
from sdk.ops.reduce import Sum
from sdk.ops.rules import Activation, require_dtype, require_rank, require_shape
from sdk.ops.time_steps import PROJECTED_BYTES, Recurrence

GATES = 4  # The gates lie side by side, in the order input, forget, candidate, output.

_GATE_SUM = Quant.of(2**-12)
_FRACTION = Quant.of(2**-15)


def _require_operands(x: TensorType, *weights: TensorType) -> None:
    require(x.is_float or x.quant, "integer data must be quantised")
    require(x.size and all(type_.size for type_ in weights), "no size may be 0")


def _saturated_sum(a: Value, b: Value) -> Value:
    return stored_as(centred(a) + centred(b), a.type)


@dataclass(frozen=True)
class LstmCell(Op):
    """Compute one time step of an LSTM, and give the new hidden state and the new cell state.

    `first` and `second` are the two parts of the gates' sums, whose LSB is 2^-12 if they are integers. `cell`
    is the old cell state. `dtype` and `quant` are the hidden state's.
    """

    cell_clip: float = 0
    dtype: str = "float32"
    quant: Quant | None = None

    def infer(self, first: TensorType, second: TensorType, cell: TensorType) -> tuple[TensorType, ...]:
        require_rank(cell, 2, "the cell state")
        for type_ in (first, second, cell):
            require_dtype(type_, ["int16" if self.quant else self.dtype])
        for sums in (first, second):
            require_shape(sums, (cell.shape[0], GATES * cell.shape[1]), "the gates' sums")
        if self.quant:
            require(cell.zero_point == 0, "the cell state's zero point must be 0")
            require(-24 <= self.cell_power(cell) <= -1, "the cell state's scale must be 2^-24 to 2^-1")
        return TensorType(cell.shape, self.dtype, self.quant), cell

    @staticmethod
    def cell_power(cell: TensorType) -> int:
        """Return the exponent of the power of two that tanh takes an integer cell state's scale to be."""
        return round(math.log2(cell.scale))

    def cell_limit(self, cell: TensorType) -> float | None:
        """Return the largest magnitude of a stored cell value, or None if the cell is not clipped."""
        if not self.cell_clip > 0:
            return None
        return int(min(self.cell_clip / cell.scale, 2**15 - 1)) if cell.quant else self.cell_clip

    def rescales(self, cell: TensorType) -> tuple[Rescale, Rescale, Rescale]:
        """Return the scaling of three integer products: the cell's kept and added parts, and the output."""
        assert self.quant
        return Rescale.by(2**-15), Rescale.by(2**-30 / cell.scale), Rescale.by(2**-30 / self.quant.scales[0])

    @staticmethod
    def curve() -> Array:
        """Return the logistic table for integer gates to interpolate: points -255 to 255, and 255 again."""
        upper = np.pad(sigmoid_table().astype(np.int32), (0, 1), "edge")
        return np.concatenate([2**16 - upper[-2:0:-1], upper]).astype(np.uint16)

    def expand(self, first: Value, second: Value, cell: Value) -> tuple[Value, Value]:
        fraction = _FRACTION if self.quant else None
        sums = relabelled(_saturated_sum(first, second), _GATE_SUM) if self.quant else first + second
        entry, forget, candidate, exit_ = Split(1, (cell.shape[1],) * GATES).apply(sums)
        logistic, tanh, product = Logistic(quant=fraction), Tanh(quant=fraction), Mul(quant=cell.type.quant)
        kept, added = product(logistic(forget), cell), product(logistic(entry), tanh(candidate))
        cell = _saturated_sum(kept, added) if self.quant else kept + added
        if (limit := self.cell_limit(cell.type)) is not None:
            cell = Clip(-limit, limit)(cell)
        if not self.quant:
            return tanh(cell) * logistic(exit_), cell
        squashed = tanh(relabelled(cell, Quant.of(2 ** self.cell_power(cell.type))))
        hidden = TensorType(cell.shape, self.dtype, self.quant)
        lsbs = self.rescales(cell.type)[-1](centred(squashed) * centred(logistic(exit_)))
        return stored_as(lsbs, hidden), cell


@dataclass(frozen=True)
class Lstm(Op):
    """Run an LSTM over the sequence `x`, starting from the states `hidden` and `cell`.

    `x` is [batch, time, features], or [time, batch, features] if `time_major`. The input `weights`, the
    `recurrent` weights and the `bias` have the input, forget, candidate and output gates on their first axis.
    The results are the hidden state of every step, the last hidden state and the last cell state. A long
    sequence runs as a loop, unless `unrolled` is set. As many steps share one product with the input weights
    as fit in `projected_bytes`.
    """

    time_major: bool = False
    cell_clip: float = 0
    unrolled: bool = False
    projected_bytes: int = PROJECTED_BYTES

    def infer(
        self,
        x: TensorType,
        hidden: TensorType,
        cell: TensorType,
        weights: TensorType,
        recurrent: TensorType,
        bias: TensorType,
    ) -> tuple[TensorType, ...]:
        require_rank(x, 3)
        require_rank(hidden, 2, "the hidden state")
        require_dtype(x, ("float32", "int8", "int16"))
        require_dtype(hidden, [x.dtype])
        require(bool(x.quant) == bool(hidden.quant) == bool(cell.quant), "only some of it is quantised")
        _require_operands(x, weights, recurrent)
        batch, units = x.shape[1 if self.time_major else 0], hidden.shape[1]
        for state in (hidden, cell):
            require_shape(state, (batch, units), "each state")
        require_shape(weights, (GATES * units, x.shape[2]), "the input weights")
        require_shape(recurrent, (GATES * units, units), "the recurrent weights")
        sums = TensorType((batch, GATES * units), cell.dtype)
        self._cell(hidden).infer(sums, sums, cell)
        FullyConnected().infer(x, weights, bias)
        FullyConnected().infer(hidden, recurrent)
        return hidden.with_shape((*x.shape[:2], units)), hidden, cell

    @staticmethod
    def gate_sums(x: Value, weights: Value, *bias: Value) -> Value:
        """Return the part of the gates' sums that comes from `x`, which is the input or the hidden state."""
        if not x.type.quant:
            return FullyConnected()(x, weights, *bias)
        if x.dtype == "int16":  # The bias's type chooses the 64-bit accumulator.
            (wide,) = bias or (constant(np.zeros(weights.shape[0], np.int64)),)
            bias = (constant(wide.array, "int64") if wide.is_constant else Cast("int64")(wide),)
        return FullyConnected(dtype="int16", quant=_GATE_SUM)(x, weights, *bias)

    def _cell(self, hidden: TensorType) -> LstmCell:
        return LstmCell(self.cell_clip, hidden.dtype, hidden.quant)

    def expand(
        self, x: Value, hidden: Value, cell: Value, weights: Value, recurrent: Value, bias: Value
    ) -> tuple[Value, Value, Value]:
        layer = Recurrence(
            lambda rows: self.gate_sums(rows, weights, bias),
            lambda sums, old: self._cell(hidden.type).apply(sums, self.gate_sums(old[0], recurrent), old[1]),
            (weights, recurrent, bias),
            GATES,
            self.projected_bytes,
        )
        rows = reshaped(self._swapped(x), (-1, x.shape[2]))
        outputs, last, last_cell = layer.over(rows, (hidden, cell), self.unrolled)
        steps = rows.shape[0] // hidden.shape[0]
        return self._swapped(reshaped(outputs, (steps, *hidden.shape))), last, last_cell

    def _swapped(self, x: Value) -> Value:
        """Convert from the operator's own layout to time-major, or back."""
        if self.time_major:
            return x
        first, second, features = x.shape
        return reshaped(x, (second, first, features)) if 1 in (first, second) else Transpose((1, 0, 2))(x)


@dataclass(frozen=True)
class TimeFilter(Requantizing):
    """Put each of `features` at the front of its `history`, and give the filtered result and the new history.

    `features` is [batch, filters], `history` is [batch, filters, memory] and `weights` is [filters, memory].
    Each result sums `rank` filters and one element of `bias`. Quantised features are LSBs of the history,
    without its zero point, and a quantised result is int8.
    """

    rank: int = 1
    activation: Activation = "none"

    def infer(
        self, features: TensorType, history: TensorType, weights: TensorType, bias: TensorType
    ) -> tuple[TensorType, ...]:
        require_rank(history, 3, "the state")
        batch, filters, memory = history.shape
        require(self.rank > 0 and filters % self.rank == 0, f"rank {self.rank} must divide {filters} filters")
        require_dtype(history, ("int8", "int16") if history.quant else ("float32",))
        require_dtype(features, [history.dtype])
        require_dtype(weights, [history.dtype] if history.quant else ("float32", "int8"))
        require_dtype(bias, ["int32" if history.quant else "float32"])
        require(weights.is_float or (weights.scale and not weights.zero_point), "weights must be symmetric")
        require_shape(features, (batch, filters), "the features")
        require_shape(weights, (filters, memory), "the time weights")
        require_shape(bias, (filters // self.rank,), "the bias")
        dtype = "int8" if history.quant else "float32"
        return TensorType((batch, *bias.shape), dtype, self.result_quant(history)), history

    @staticmethod
    def rescale(history: TensorType, weights: TensorType, result: TensorType) -> Rescale:
        return Rescale.by(history.scale * weights.scale / result.scale)

    def expand(self, features: Value, history: Value, weights: Value, bias: Value) -> tuple[Value, Value]:
        result, state = self.infer(features.type, history.type, weights.type, bias.type)
        if state.quant:
            features = Cast(state.dtype, state.quant)(Cast("int32")(features) + state.zero_point)
        history = Concat(2)(reshaped(features, (*features.shape, 1)), StridedSlice.along(2, 0, -1)(history))
        real = centred if state.quant else Dequantize()
        total = Sum((2,))(reshaped(real(history) * real(weights), (*result.shape, -1))) + bias
        if not state.quant:
            return activated(total, self.activation), history
        return stored_as(self.rescale(state, weights.type, result)(total), result, self.activation), history


@dataclass(frozen=True)
class Svdf(Requantizing):
    """Pass `x` through a FullyConnected with `weights`, and then through a TimeFilter.

    That takes `history`, the weights `time`, and `bias`. The results are the output and the new history.
    """

    rank: int = 1
    activation: Activation = "none"

    def _filter(self) -> TimeFilter:
        return TimeFilter(self.rank, self.activation, quant=self.quant)

    def infer(
        self, x: TensorType, history: TensorType, weights: TensorType, time: TensorType, bias: TensorType
    ) -> tuple[TensorType, ...]:
        require_rank(x, 2)
        require_dtype(x, ["int8" if history.quant else "float32"])
        _require_operands(x, weights, time)
        features = FullyConnected(dtype=history.dtype).infer(x, weights)
        return self._filter().infer(features, history, time, bias)

    def expand(self, x: Value, history: Value, weights: Value, time: Value, bias: Value) -> tuple[Value, ...]:
        symmetric = Quant.of(history.type.scale) if history.type.quant else None
        features = FullyConnected(dtype=history.dtype, quant=symmetric)(x, weights)
        return self._filter().apply(features, history, time, bias)
