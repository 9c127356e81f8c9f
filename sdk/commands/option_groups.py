"""The groups of options that several commands share.

A field that is marked with `Flag` is also a flag of the command line and a key of suites. Any other is for
Python alone.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import BeforeValidator, InstanceOf, SkipValidation

from sdk.choices import Colour, Optimize, Precision, Resize
from sdk.commands.declaring import Declared, Flag, lazy_class
from sdk.errors import UserError
from sdk.host.progress import Progress

if TYPE_CHECKING:
    from numpy import ndarray

    from sdk.data import Input, Reading
    from sdk.ir import Graph
    from sdk.running.rig import SharedBench
else:  # `--help` reads this module, and should not wait for those.
    ndarray, Input = lazy_class("numpy.ndarray"), Any
    Graph, SharedBench = lazy_class("sdk.ir.Graph"), lazy_class("sdk.running.rig.SharedBench")

FilePath: TypeAlias = str | Path
ModelSource: TypeAlias = FilePath | InstanceOf[Graph]
# A shape is "1,96,96,3", "NAME=1,96,96,3" or a list of those; or a list of sizes; or sizes by input.
Shapes: TypeAlias = str | Sequence[str] | Sequence[int] | Mapping[str, Sequence[int]]
# A value is "NAME=16000", "NAME=2,3" or a list of those; or numbers by input.
InputValues: TypeAlias = str | Sequence[str] | Mapping[str, Any]
# State is "OUT=IN", a list of those, or inputs by output.
StatePairs: TypeAlias = str | Sequence[str] | Mapping[str, str]
# A budget is "ram_bytes=64KiB", a list of those, or limits by figure.
Budget: TypeAlias = str | Sequence[str] | Mapping[str, SkipValidation[float | str]]


def _as_lists(given: object) -> object:
    """Turn numpy's arrays, in which interpreters give shapes, and iterators into lists."""
    if isinstance(given, Mapping):
        return {key: _as_lists(value) for key, value in given.items()}
    return list(given) if isinstance(given, (ndarray, Iterator, Set)) else given


LISTED = BeforeValidator(_as_lists)
_HIGHEST_RATE = 1_000_000


@dataclass(frozen=True)
class ModelArgument(Declared):
    model: Annotated[ModelSource, Flag()]


@dataclass(frozen=True)
class DataArgument(Declared):
    data: Annotated[SkipValidation[Input], Flag()]


@dataclass(frozen=True)
class BoardArgument(Declared):
    board: Annotated[FilePath, Flag("See `sdk boards`.", "NAME|FILE")] = "host"


@dataclass(frozen=True, kw_only=True)
class CommonOptions(Declared):
    plugin: Annotated[
        FilePath | Sequence[FilePath],
        Flag("Also use the plugin in this Python file.", "FILE", is_path=True),
        LISTED,
    ] = ()
    progress: InstanceOf[Progress] = field(default_factory=Progress)


@dataclass(frozen=True, kw_only=True)
class OutOptions(Declared):
    out: Annotated[
        FilePath | None, Flag("The output folder.  [default: one in out/]", "DIR", is_path=True)
    ] = None


@dataclass(frozen=True, kw_only=True)
class ShapeOptions(Declared):
    input_shape: Annotated[Shapes, Flag("Set an input's shape.", "[NAME=]1,96,96,3"), LISTED] = ()
    input_value: Annotated[InputValues, Flag("Make an input a constant.", "NAME=NUMBERS")] = ()
    channels_last: Annotated[bool, Flag("Take NHWC where the model's input is NCHW.")] = False
    channels_last_outputs: Annotated[bool, Flag("Give NHWC where the model's output is NCHW.")] = False


@dataclass(frozen=True, kw_only=True)
class StateOptions(ShapeOptions):
    state: Annotated[StatePairs, Flag("Feed an output to an input of the next run.", "OUT=IN")] = ()


@dataclass(frozen=True, kw_only=True)
class ReadingOptions(Declared):
    """These say how the user's files become numbers."""

    value_range: Annotated[str | None, Flag("What the model takes for pixels or sound.", "LOW..HIGH")] = None
    resize: Annotated[
        Resize | None, Flag("How images and sounds of another size are fitted.  [default: stretch images]")
    ] = None
    colour: Annotated[Colour | None, Flag("The order of an image's channels.  [default: rgb]")] = None
    sample_rate: Annotated[
        int | None, Flag("The model's rate, to which sounds are resampled.  [default: their own]", "HZ")
    ] = None
    label_column: Annotated[str | int | None, Flag("Where a CSV table has its labels.", "NAME|NUMBER")] = None

    @property
    def reading(self) -> "Reading":
        from sdk.data import Reading

        return Reading(self.value_range, self.resize, self.colour, self.sample_rate, self.label_column)

    def check(self) -> None:
        super().check()
        if self.sample_rate is not None and not 0 < self.sample_rate <= _HIGHEST_RATE:
            raise UserError(f"--sample-rate is {self.sample_rate:,}. Give it in Hz, like 16000.")


@dataclass(frozen=True, kw_only=True)
class SampleOptions(ReadingOptions):
    input: Annotated[
        SkipValidation[Input | None],
        Flag(
            "Samples: .npy, .npz, .bin, .csv, an image, a WAV file or a folder.  [default: seeded ones]",
            "FILE",
            is_path=True,
        ),
    ] = None

    def check(self) -> None:
        super().check()
        has_data = any(getattr(self, name, None) is not None for name in ("input", "calibrate", "camera"))
        if not has_data and self.reading != ReadingOptions().reading:
            raise UserError(
                "--value-range, --resize, --colour, --sample-rate and --label-column say how to read "
                "--input. Give it, or leave them out."
            )


@dataclass(frozen=True, kw_only=True)
class LabelOptions(ReadingOptions):
    class_names: Annotated[
        FilePath | Sequence[str] | None,
        Flag("The classes in the model's order.  [default: alphabetical]", "A,B,...|FILE"),
        LISTED,
    ] = None


@dataclass(frozen=True, kw_only=True)
class PlanOptions(BoardArgument):
    """These choose the hardware, and what the compiler aims for on it."""

    no_npu: Annotated[bool, Flag("Run everything on the CPU.")] = False
    npu: Annotated[
        str | None,
        Flag(
            "Another size of the board's NPU. Alone, `inspect` lists the NPU's operations.",
            "[CONFIG]",
            alone="",
        ),
    ] = None
    optimize: Annotated[Optimize, Flag("Take the fastest plan that fits, or the smallest.")] = "speed"
    ram_limit: Annotated[
        int | str | None, Flag("The most RAM that the model may take, such as 48KiB.", "SIZE")
    ] = None

    def check(self) -> None:
        super().check()
        if self.npu == "":
            raise UserError("--npu needs a size here. Give one, like --npu ethos-u55-64.")
        if self.no_npu and self.npu:
            raise UserError("--no-npu and --npu contradict each other. Give one.")


@dataclass(frozen=True, kw_only=True)
class IntegerOptions(Declared):
    """These say what a float model is quantised to."""

    max_error: Annotated[
        float | None,
        Flag("Use int16, and then floats, until no output's error is above this share of its spread.", "E"),
    ] = None
    float_io: Annotated[bool, Flag("Keep the quantised model's inputs and outputs float32.")] = False

    def check(self) -> None:
        super().check()
        if self.max_error is not None and not 0 < self.max_error < math.inf:
            raise UserError(f"--max-error is {self.max_error:g}. Give a share above 0, such as 0.01 for 1%.")


@dataclass(frozen=True, kw_only=True)
class CarryOptions(Declared):
    carry_state: Annotated[
        bool | None,
        Flag(
            "What happens to state between samples.  [default: reset for folders, else carried]",
            opposite="--reset-state",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class CompileOptions(IntegerOptions, PlanOptions, StateOptions):
    """These add the choices that may change a model's results."""

    hop: Annotated[
        int | str | None, Flag("Take only the newest N entries of a sliding window in each run.", "[AXIS=]N")
    ] = None
    front_end: Annotated[
        ModelSource | None,
        Flag(
            "Fill the model's window with this model's outputs. --hop then slides its frame.",
            "MODEL",
            is_path=True,
        ),
    ] = None
    camera: Annotated[
        str | None,
        Flag(
            "Take a camera's frame in rgb565, rgb888, yuv422 or grey, and fit it on the device.", "FORMAT:WxH"
        ),
    ] = None
    calibrate: Annotated[
        SkipValidation[Input | None],
        Flag(
            "Quantise a float model first, with these samples, as `sdk quantize` does.", "DATA", is_path=True
        ),
    ] = None
    precision: Annotated[Precision, Flag("How a float model is stored and computed.")] = "fp32"
    tolerance: Annotated[
        float,
        Flag("Allow inexact operators and targets, and outputs that differ by N LSBs (N, for floats).", "N"),
    ] = 0

    def check(self) -> None:
        super().check()
        if not 0 <= self.tolerance < math.inf:
            raise UserError(f"--tolerance is {self.tolerance}. Give a finite number that is not negative.")
        if self.camera is not None and self.hop is not None:
            raise UserError(
                "--camera takes a whole frame in each run, and --hop only a part of the input. "
                "Give one of the two."
            )
        if self.calibrate is None and (self.max_error is not None or self.float_io):
            raise UserError(
                "--max-error and --float-io say how to quantise. Give --calibrate, or leave them out."
            )


@dataclass(frozen=True, kw_only=True)
class LibraryOptions(OutOptions):
    name: Annotated[str, Flag("The C library's prefix.", "PREFIX")] = "model"

    def check(self) -> None:
        super().check()
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", self.name):
            raise UserError(f"--name {self.name!r} is no C name. Use a letter, then letters, digits and _.")


@dataclass(frozen=True, kw_only=True)
class BuildOptions(PlanOptions):
    toolchain: Annotated[str | None, Flag("The C compiler.  [default: gcc]", "gcc|clang")] = None


@dataclass(frozen=True, kw_only=True)
class RigOptions(Declared):
    """These say where the firmware runs."""

    runner: Annotated[str | None, Flag("What runs the firmware.  [default: the board's first]", "NAME")] = (
        None
    )
    port: Annotated[FilePath | None, Flag("Flash a real board, and talk to it over this port.", "DEVICE")] = (
        None
    )
    bench: Annotated[
        FilePath | InstanceOf[SharedBench] | None,
        Flag("Take any free board of the right kind from this bench.", "FILE", is_path=True),
    ] = None


@dataclass(frozen=True, kw_only=True)
class BudgetOptions(Declared):
    budget: Annotated[Budget, Flag("Fail above a limit, such as ram_bytes=64KiB.", "FIGURE=LIMIT")] = ()
