"""The steps on either side of a fixed-point Fourier transform."""

from dataclasses import dataclass

import numpy as np

from sdk.ir import Array, Node, Op, TensorType, Value, require
from sdk.ops.bits import shifted_right
from sdk.ops.elementwise import Cast, Clip, Elementwise
from sdk.ops.movement import Pad, StridedSlice
from sdk.ops.rules import require_dtype, require_rank


@dataclass(frozen=True)
class Window(Elementwise):
    """Multiply the last axis of the int16 `x` by `weights` with `shift` fraction bits, and saturate."""

    shift: int

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        for type_ in (x, weights):
            require_dtype(type_, ["int16"])
        require(x.rank and weights.shape == x.shape[-1:], "each element of the last axis needs one weight")
        require(0 <= self.shift < 32, f"a shift of {self.shift} is outside 0 to 31")
        return TensorType(x.shape, "int16")

    def expand(self, x: Value, weights: Value) -> Value:
        product = Cast("int32")(x) * Cast("int32")(weights)
        return Cast("int16")(Clip(*x.type.limits)(shifted_right(product, self.shift)))


@dataclass(frozen=True)
class FftAutoScale(Op):
    """Shift the int16 vector `x` left as far as its largest magnitude allows, and give it and the shift.

    The running maximum is an int16, so a sample of -32768 makes the search start again after it.
    """

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        require_rank(x, 1)
        require_dtype(x, ["int16"])
        require(x.size, "the input is empty")
        return TensorType(x.shape, "int16"), TensorType((), "int32")

    def compute(self, node: Node, x: Array) -> tuple[Array, Array]:
        peak = 0
        for sample in x.tolist():
            peak = sample if sample > peak or sample == -(2**15) else max(peak, -sample)
        bits = 15 - peak.bit_length() if peak > 0 else 0
        return x << bits, np.array(bits)


@dataclass(frozen=True)
class Energy(Op):
    """Compute the squared magnitudes of the complex pairs of `x` from `start` up to `end`.

    The other pairs give 0.
    """

    start: int
    end: int

    def infer(self, x: TensorType) -> TensorType:
        require_rank(x, 1)
        require_dtype(x, ["int16"])
        bins = x.size // 2
        require(0 <= self.start < self.end <= bins, f"{self.start} to {self.end} is not within {bins} bins")
        return TensorType((bins,), "uint32")

    def expand(self, x: Value) -> Value:
        return Pad(((self.start, x.type.size // 2 - self.end),))(self.of_band(x))

    def of_band(self, x: Value) -> Value:
        """Return the result from `start` up to `end` alone."""

        def squared(part: int) -> Value:
            wide = Cast("int32")(StridedSlice.along(0, 2 * self.start + part, 2 * self.end, 2)(x))
            return wide * wide

        return Cast("uint32")(squared(0) + squared(1))  # The greatest sum wraps, and the cast undoes that.
