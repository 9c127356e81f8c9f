"""The test vector that the harness runs at boot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdk.c.syntax import c_string_lines


@dataclass(frozen=True)
class SelfTest:
    """The test runs one sample from the initial state, after any `earlier` ones, whose outputs it ignores.

    A tolerance is absolute, for all of an output's elements or for each: 0 is exact and inf accepts anything.
    """

    inputs: Sequence[NDArray[Any]]
    outputs: Sequence[NDArray[Any]]
    tolerances: Sequence[float | NDArray[Any]]
    is_stored: bool = True  # Otherwise the image runs zeros at boot, and accepts any output.
    earlier: Sequence[Sequence[NDArray[Any]]] = ()  # Only an exported test has these.

    @property
    def input_strings(self) -> list[list[str]]:
        by_input = zip(*self.earlier, self.inputs, strict=True)
        return [c_string_lines(b"".join(values.tobytes() for values in runs)) for runs in by_input]

    @property
    def ranges(self) -> list["Expected"]:
        return [expected(*output) for output in zip(self.outputs, self.tolerances, strict=True)]


@dataclass(frozen=True)
class Expected:
    """This is the firmware's `sdk_expected`. It holds ranges of integers, so the harness needs no floats."""

    lowest: list[str]
    spread: list[str] | None
    element_bytes: int
    is_float: bool


def expected(values: NDArray[Any], tolerance: float | NDArray[Any]) -> Expected:
    values, tolerance = np.ravel(values), np.ravel(np.broadcast_to(tolerance, np.shape(values)))
    unsigned = np.dtype(f"u{values.itemsize}")
    is_float = values.dtype.kind == "f"
    low, high = (_float_range if is_float else _integer_range)(values, tolerance)
    spread = high.view(unsigned) - low.view(unsigned)
    return Expected(
        c_string_lines(low.tobytes()),
        c_string_lines(spread.tobytes()) if spread.any() else None,
        values.itemsize,
        is_float,
    )


def _integer_range(values: NDArray[Any], tolerance: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    if values.dtype == bool:
        values = values.view(np.uint8)
    if (tolerance < 1).all():
        return values, values
    limits = np.iinfo(values.dtype)
    lsbs = np.array([int(min(each, limits.max - limits.min)) for each in tolerance.tolist()], object)
    exact = values.astype(object)
    low, high = np.maximum(exact - lsbs, limits.min), np.minimum(exact + lsbs, limits.max)
    return low.astype(values.dtype), high.astype(values.dtype)


def _float_range(values: NDArray[Any], tolerance: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    with np.errstate(over="ignore", invalid="ignore"):
        low = (values.astype(np.float64) - tolerance).astype(values.dtype)
        high = (values.astype(np.float64) + tolerance).astype(values.dtype)
    low[low == 0], high[high == 0] = -0.0, 0.0  # The two zeros are equal, but their keys are not.
    anything = np.isnan(values) | np.isinf(tolerance)  # A NaN may have any bits.
    low, high = _ordered(low), _ordered(high)
    low[anything], high[anything] = 0, np.iinfo(high.dtype).max
    return low, high


def _ordered(values: NDArray[Any]) -> NDArray[Any]:
    """Return unsigned integers in the same order as the floats."""
    bits = values.view(f"u{values.itemsize}")
    return np.where(np.signbit(values), ~bits, bits | 1 << (8 * values.itemsize - 1))
