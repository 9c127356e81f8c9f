"""What every reader of data returns, and the options that they take."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sdk.choices import Colour, Resize
from sdk.data.ranges import RANGE_SLACK, as_floats
from sdk.data.seeded import quantised_range
from sdk.errors import UserError
from sdk.ir import Array, Graph, Value
from sdk.ops.rules import quantize_array


class Example(NamedTuple):
    inputs: list[Array]  # One per input of the model, in its shape and type.
    label: Array | None  # A class's number, or whatever numbers the data gives as the target.


@dataclass(frozen=True)
class DataSet:
    """Examples in a fixed order. Each iteration reads them anew, one at a time."""

    size: int
    inputs: Callable[[], Iterator[list[Array]]]
    labels: Callable[[], Iterator[Array | None]] | None = None  # A run without a label is not scored.
    notes: Sequence[str] = ()  # How the files were turned into numbers, for the user.
    class_names: Sequence[str] = ()  # By number, if the data or the user names them.
    is_sequence: bool = True  # False if each example is a file of its own.
    pixel_range: tuple[float, float] | None = None  # What black and white are, if the samples are images.
    starts: Sequence[int] = ()  # If an example takes several runs, this has the number of each one's first.

    def __len__(self) -> int:
        return self.size

    def carries_state(self, graph: Graph, wanted: bool | None) -> bool:
        """Return whether the graph's state passes from one sample to the next, unless the user has said."""
        return bool(graph.initial_state) and (self.is_sequence if wanted is None else wanted)

    def __iter__(self) -> Iterator[Example]:
        return map(Example, self.inputs(), self.labels() if self.labels else itertools.repeat(None))


class UnknownRange(UserError):
    """Neither the model nor --value-range says how to scale images or sounds. `likely` has usual ranges."""

    def __init__(self, problem: str, likely: Sequence[tuple[int, int]] = ()) -> None:
        super().__init__(problem)
        self.likely = [f"{low}..{high}" for low, high in likely]


@dataclass(frozen=True)
class Reading:
    """This says how files become numbers. Each field is the command's option of the same name."""

    value_range: str | None = None
    resize: Resize | None = None
    colour: Colour | None = None
    sample_rate: int | None = None
    label_column: str | int | None = None
    class_names: str | Path | Sequence[str] | None = None

    def range_for(
        self, value: Value, graph: Graph, usual: Sequence[tuple[int, int]]
    ) -> tuple[float, float, str] | None:
        """Return the range that the input expects and who says so, or None if nobody does."""
        covered, source = quantised_range(value, graph), "as the input's quantisation shows"
        if covered is None and not value.type.is_float and value.dtype != "bool":
            covered, source = value.type.limits, "as the input's type shows"
        if self.value_range is not None:
            try:
                low, high = map(float, self.value_range.split(".."))
            except ValueError:
                low = high = math.nan
            if not -math.inf < low < high < math.inf:
                raise UserError(f"--value-range {self.value_range!r} is no range. Write it like -1..1.")
            if covered and min(high, covered[1]) - max(low, covered[0]) < RANGE_SLACK * (high - low):
                raise UserError(
                    f"Nearly all of --value-range {self.value_range} is out of range for input "
                    f"{value.name!r}, which takes {covered[0]:.5g}..{covered[1]:.5g}. "
                    "Give the range that it was trained with."
                )
            return low, high, "as --value-range says"
        for low, high in usual:
            if covered and np.allclose(covered, (low, high), rtol=0, atol=RANGE_SLACK * (high - low)):
                return low, high, source
        return None


def from_real(numbers: Array, value: Value) -> Array:
    """Convert real numbers to one sample of the input."""
    type_, numbers = value.type, numbers.reshape(value.shape)
    if type_.quant:
        return quantize_array(numbers, type_)
    if type_.is_float:
        return as_floats(numbers, value)
    if type_.dtype != "bool":
        numbers = np.clip(np.round(numbers), *type_.limits)
    return np.asarray(numbers, type_.dtype)


def unreadable(path: Path, error: OSError) -> UserError:
    return UserError(f"Cannot read {path}: {error.strerror or error}. Check the path.")
