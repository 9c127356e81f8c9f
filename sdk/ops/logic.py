"""Comparisons, and operators on truth values."""

from dataclasses import dataclass

import numpy as np

from sdk.ir import Array, Node, TensorType, Value, constant
from sdk.ir.types import DTYPES
from sdk.ops.binary import Binary
from sdk.ops.elementwise import Elementwise, Rescale, centred
from sdk.ops.rules import require_dtype, require_quantised_alike

_SCALED = ("int8", "uint8", "int16")  # Wider integers are compared as they are stored.


@dataclass(frozen=True)
class Comparison(Binary):
    """A binary operator that compares its inputs and gives bool.

    Quantised values are compared as real numbers. Those of 8 bits are rounded to 1/256 first, and those of 16
    bits to 1/8192 of the larger scale.
    """

    dtypes = DTYPES

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        if a.dtype in _SCALED:
            require_quantised_alike(a, b)
        return TensorType(super().infer(a, b).dims, "bool")

    def expand(self, a: Value, b: Value) -> Value | None:
        if not a.type.quant or a.dtype not in _SCALED:
            return None
        if a.dtype != "int16":
            return self(*(Rescale.by(x.type.scale)(centred(x) * 256) for x in (a, b)))
        if a.type.quant == b.type.quant:
            return None
        common = 2 * max(a.type.scale, b.type.scale)
        return self(*(Rescale.by(x.type.scale / common)(centred(x) * 2**14) for x in (a, b)))


@dataclass(frozen=True)
class Equal(Comparison):
    """Test whether `a` equals `b`."""

    function = np.equal
    commutative = True


@dataclass(frozen=True)
class NotEqual(Comparison):
    """Test whether `a` differs from `b`."""

    function = np.not_equal
    commutative = True


@dataclass(frozen=True)
class Less(Comparison):
    """Test whether `a` is less than `b`."""

    function = np.less


@dataclass(frozen=True)
class LessEqual(Comparison):
    """Test whether `a` is at most `b`."""

    function = np.less_equal


@dataclass(frozen=True)
class Greater(Comparison):
    """Test whether `a` is greater than `b`."""

    function = np.greater


@dataclass(frozen=True)
class GreaterEqual(Comparison):
    """Test whether `a` is at least `b`."""

    function = np.greater_equal


@dataclass(frozen=True)
class LogicalAnd(Binary):
    """Test whether both of the bools `a` and `b` are true."""

    function = np.logical_and
    commutative = True
    dtypes = ("bool",)


@dataclass(frozen=True)
class LogicalOr(Binary):
    """Test whether either of the bools `a` and `b` is true."""

    function = np.logical_or
    commutative = True
    dtypes = ("bool",)


@dataclass(frozen=True)
class LogicalNot(Elementwise):
    """Negate the bool `x`."""

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, ("bool",))
        return x

    def compute(self, node: Node, x: Array) -> Array:
        return np.asarray(np.logical_not(x))


def is_negative(x: Value) -> Value:
    """Return whether each element of `x`, which is not quantised, is below zero."""
    return Less()(x, constant(0, x.dtype))
