"""What a file's tensor may hold besides plain data. None of it reaches the graph."""

from dataclasses import dataclass
from typing import TypeAlias

from sdk.frontends.advice import AdvisedError
from sdk.frontends.tflite.variables import Handle
from sdk.ir import TypeRuleError, Value
from sdk.ir.ports import quoted


@dataclass(frozen=True)
class Complex:
    """A tensor of type complex64 holds this."""

    real: Value
    imaginary: Value

    def __mul__(self, other: "Complex") -> "Complex":
        return Complex(
            self.real * other.real - self.imaginary * other.imaginary,
            self.real * other.imaginary + self.imaginary * other.real,
        )


@dataclass(frozen=True)
class TensorList:
    """A list whose items have been set one by one, at known indices. An item that has not is None.

    Any other list is held as one value, with the items on its first axis.
    """

    items: tuple[Value | None, ...]


Content: TypeAlias = Value | Handle | Complex | TensorList

# These operators only move elements, so they move both parts of complex numbers alike.
MOVING = (
    "RESHAPE",
    "SQUEEZE",
    "EXPAND_DIMS",
    "TRANSPOSE",
    "STRIDED_SLICE",
    "FlexStridedSlice",
    "StridedSlice",
    "SLICE",
    "GATHER",
    "CONCATENATION",
)


def data_of(content: Content) -> Value:
    if isinstance(content, Handle):
        raise TypeRuleError(f"the handle of variable {quoted(content.name)} is used as data")
    if isinstance(content, Complex):
        raise AdvisedError(
            "complex numbers are used where only real ones are supported",
            "Take tf.abs, tf.math.real or tf.math.imag of the spectrum first, and convert the model again.",
        )
    if isinstance(content, TensorList):
        raise TypeRuleError("a tensor list is used as data")
    return content
