"""Arithmetic, comparisons, logic and casts."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from sdk import ops
from sdk.frontends.advice import require_intact
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.reader import element_name
from sdk.frontends.onnx.rows import OnnxRows
from sdk.frontends.onnx.scope import widened
from sdk.ir import Value, constant, require
from sdk.ir.types import DTYPES
from sdk.ops.elementwise import scalar_like
from sdk.ops.logic import is_negative

ROWS = OnnxRows()

_SERIES_BELOW = 2**-5  # Nearer to 0 than this, 1 + x loses too many bits of x.


def cast(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else ops.Cast(dtype)(x)


def inverted(x: Value) -> Value:
    """Flip every bit of an integer, which reverses the order of its values."""
    return ops.BitwiseXor()(x, constant(~np.zeros((), x.dtype)))


def _expm1(x: Value) -> Value:
    return ops.Tanh()(x * 0.5) * (ops.Exp()(x) + 1)


def _log1p(x: Value) -> Value:
    series = x * (1 - x * (1 / 2 - x * (1 / 3 - x * (1 / 4 - x / 5))))
    return ops.Select()(ops.Less()(ops.Abs()(x), scalar_like(_SERIES_BELOW, x)), series, ops.Log()(x + 1))


def _asinh(x: Value) -> Value:
    size = ops.Abs()(x)
    return ops.Sign()(x) * _log1p(size + size / (1 / size + ops.Sqrt()(1 / (x * x) + 1)))


def _other_leg(x: Value) -> Value:
    return ops.Sqrt()((1 - x) * (1 + x))


def _is_unsigned(x: Value) -> bool:
    return x.dtype.startswith("uint")


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "Add": ops.Add(),
    "Sub": ops.Sub(),
    "Mul": ops.Mul(),
    "Div": ops.Div(),
    "Neg": ops.Neg(),
    "Abs": lambda x: x if _is_unsigned(x) else ops.Abs()(x),
    "Sign": lambda x: ops.Clip(0, 1)(x) if _is_unsigned(x) else ops.Sign()(x),
    "Reciprocal": lambda x: 1 / x,
    "Sqrt": ops.Sqrt(),
    "Exp": ops.Exp(),
    "Expm1": _expm1,
    "Log": ops.Log(),
    "Log1p": _log1p,
    "Erf": lambda x: 1 - ops.Erfc()(x),
    "Erfc": ops.Erfc(),  # The standard lacks it, but tf2onnx writes it for GELU.
    "Floor": ops.Floor(),
    "Ceil": ops.Ceil(),
    "Round": ops.Round(),
    "Sin": ops.Sin(),
    "Cos": ops.Cos(),
    "Tan": lambda x: ops.Sin()(x) / ops.Cos()(x),
    "Asin": lambda x: ops.Atan2()(x, _other_leg(x)),
    "Acos": lambda x: ops.Atan2()(_other_leg(x), x),
    "Atan": lambda x: ops.Atan2()(x, scalar_like(1, x)),
    "Sinh": lambda x: (_expm1(x) - _expm1(x * -1)) * 0.5,
    "Cosh": lambda x: (ops.Exp()(x) + ops.Exp()(x * -1)) * 0.5,
    "Asinh": _asinh,
    "Acosh": lambda x: ops.Log()(x + ops.Sqrt()(x - 1) * ops.Sqrt()(x + 1)),
    "Atanh": lambda x: (_log1p(x) - _log1p(x * -1)) * 0.5,
    "Sum": lambda *terms: reduce(ops.Add(), terms),
    "Mean": lambda *terms: reduce(ops.Add(), terms) / len(terms),
    "Equal": ops.Equal(),
    "Less": ops.Less(),
    "LessOrEqual": ops.LessEqual(),
    "Greater": ops.Greater(),
    "GreaterOrEqual": ops.GreaterEqual(),
    "IsNaN": lambda x: ops.NotEqual()(x, x),
    "Not": ops.LogicalNot(),
    "And": ops.LogicalAnd(),
    "Or": ops.LogicalOr(),
    "Xor": ops.NotEqual(),
    "Where": ops.Select(),
    "BitwiseNot": inverted,
    "BitwiseAnd": ops.BitwiseAnd(),
    "BitwiseOr": lambda a, b: inverted(ops.BitwiseAnd()(inverted(a), inverted(b))),
    "BitwiseXor": ops.BitwiseXor(),
}


@ROWS.reads(*_FUNCTIONS)
def _function(node: OnnxNode) -> Value:
    return _FUNCTIONS[node.op_type](*node.inputs)


@ROWS.reads("Min", "Max")
def _extreme(node: OnnxNode) -> Value:
    # Our operators give their second input if either is NaN.
    operands = sorted(node.inputs, key=lambda value: not value.is_constant)
    return reduce(ops.Minimum() if node.op_type == "Min" else ops.Maximum(), operands)


@ROWS.reads("Pow")
def _power(node: OnnxNode) -> Value:
    base, exponent = node.input(0), node.input(1)
    known = node.known(1) if exponent.type.size == 1 and exponent.type.rank <= base.type.rank else None
    power = None if known is None else known.item()
    if power == 1:
        return base
    if power in (2, 3, 4):
        return reduce(ops.Mul(), [base] * int(power))
    if not base.type.is_float:
        return cast(ops.Pow()(cast(base, "float64"), cast(exponent, "float64")), base.dtype)
    if power in (0.5, -0.5):
        return ops.Sqrt()(base) if power > 0 else ops.Rsqrt()(base)
    return 1 / base if power == -1 else ops.Pow()(base, cast(exponent, base.dtype))


@ROWS.reads("Mod")
def _modulo(node: OnnxNode) -> Value:
    return (ops.Remainder() if node.attribute("fmod", 0) else ops.FloorMod())(*node.inputs)


@ROWS.reads("IsInf")
def _is_infinite(node: OnnxNode) -> Value:
    x, ends = node.input(0), {"detect_positive": math.inf, "detect_negative": -math.inf}
    found = [ops.Equal()(x, scalar_like(end, x)) for name, end in ends.items() if node.attribute(name)]
    return reduce(ops.LogicalOr(), found) if found else ops.Zeros(x.shape, "bool")()


@ROWS.reads("BitShift")
def _shift(node: OnnxNode) -> Value:
    x, bits, direction = node.input(0), node.input(1), node.attribute("direction")
    require_intact(direction in ("LEFT", "RIGHT"), "the direction is neither LEFT nor RIGHT")
    shift, width = ops.ShiftLeft() if direction == "LEFT" else ops.ShiftRight(), 8 * x.type.itemsize
    is_beyond = ops.LogicalOr()(is_negative(bits), ops.GreaterEqual()(bits, scalar_like(width, bits)))
    return ops.Select()(is_beyond, shift.by(shift.by(x, width - 1), 1), shift(x, bits))


@ROWS.reads("Cast", limits="The result must be bool, an integer of 8 to 64 bits, or float16, 32 or 64.")
def _cast(node: OnnxNode) -> Value:
    dtype = element_name(node.attribute("to"))
    require(dtype in DTYPES, f"a cast to {dtype or 'no type'} is not supported")
    return widened(cast(node.input(0), dtype))


@ROWS.reads("CastLike")
def _cast_like(node: OnnxNode) -> Value:
    return cast(node.input(0), node.input(1).dtype)
