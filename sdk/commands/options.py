"""The options of each command, declared once for the command line, Python and suites.

A command's class inherits the groups that apply to it, in the reverse order of its arguments.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, Annotated, Literal

from pydantic import SkipValidation

from sdk.commands.declaring import Declared, Flag
from sdk.commands.option_groups import (
    LISTED,
    BoardArgument,
    BudgetOptions,
    BuildOptions,
    CarryOptions,
    CommonOptions,
    CompileOptions,
    DataArgument,
    FilePath,
    IntegerOptions,
    LabelOptions,
    LibraryOptions,
    ModelArgument,
    ModelSource,
    OutOptions,
    PlanOptions,
    RigOptions,
    SampleOptions,
    ShapeOptions,
    StateOptions,
)
from sdk.errors import UserError

_LARGEST_FLOAT = 3e38
_MOST_CLASSES = 65_536
_LOWEST_PRIORITY = 255


@dataclass(frozen=True, kw_only=True)
class InspectOptions(CommonOptions, SampleOptions, CompileOptions, ModelArgument):
    pass


@dataclass(frozen=True, kw_only=True)
class SurveyOptions(InspectOptions):
    board: Annotated[
        FilePath | Sequence[FilePath],
        Flag("Survey this board; may be repeated.  [default: all but host]", "NAME|FILE"),
        LISTED,
    ] = field(default=(), kw_only=False)  # type: ignore[assignment]
    npu: None = None  # One size of NPU does not suit several boards.
    jobs: Annotated[int | None, Flag("Processes to use.  [default: one for each core, up to 8]", "N")] = None

    def check(self) -> None:
        super().check()
        if self.jobs is not None and self.jobs < 1:
            raise UserError(f"--jobs is {self.jobs}. Give 1 or more.")


@dataclass(frozen=True, kw_only=True)
class DeployOptions(BudgetOptions, RigOptions, BuildOptions, LibraryOptions, InspectOptions):
    no_run: Annotated[bool, Flag("Build, but do not run.")] = False
    trace: Annotated[bool, Flag("Save every layer's output from the device as trace.npz.")] = False
    find_layer: bool = True  # After a mismatch, further runs look for the wrong layer.

    def check(self) -> None:
        super().check()
        for name in ("trace", "runner", "port", "bench"):
            if self.no_run and getattr(self, name):
                raise UserError(f"--{name} and --no-run contradict each other. Give one.")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(LibraryOptions, InspectOptions):
    format: Annotated[
        Literal["cmake", "zephyr", "cmsis"],
        Flag("A CMake library, a Zephyr module or a CMSIS-Toolbox layer."),
    ] = "cmake"
    polling: Annotated[bool, Flag("Add calls that start, poll and cancel a run.")] = False
    blob: Annotated[bool, Flag("Put the constants in a file that is flashed on its own.")] = False
    vendor_driver: Annotated[bool, Flag("Use the NPU vendor's driver, which you supply.")] = False
    rtos: Annotated[
        Literal["freertos", "cmsis-rtos2"] | None,
        Flag("Add hooks that share the NPU between this kernel's tasks."),
    ] = None
    npu_irq_priority: Annotated[
        int | None, Flag("The priority of the NPU's interrupt, from 0 (highest) to 255.  [default: 255]", "N")
    ] = None

    def check(self) -> None:
        super().check()
        if self.npu_irq_priority is not None and not 0 <= self.npu_irq_priority <= _LOWEST_PRIORITY:
            raise UserError(f"--npu-irq-priority is {self.npu_irq_priority}. Give 0 to {_LOWEST_PRIORITY}.")
        if self.rtos == "freertos" and self.npu_irq_priority == 0:
            raise UserError(
                "A handler at priority 0 may not call FreeRTOS. Leave out --npu-irq-priority, or give at "
                "least your configMAX_SYSCALL_INTERRUPT_PRIORITY."
            )
        given = "--rtos" if self.rtos else None if self.npu_irq_priority is None else "--npu-irq-priority"
        if given and self.vendor_driver:
            raise UserError(f"The vendor's driver has the NPU's interrupt, and waits. Leave out {given}.")
        if given and self.format == "zephyr":
            raise UserError(f"A Zephyr module has its own hooks and priority. Leave out {given}.")


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(
    CommonOptions,
    CarryOptions,
    RigOptions,
    BuildOptions,
    LabelOptions,
    CompileOptions,
    DataArgument,
    ModelArgument,
):
    output: Annotated[str | None, Flag("Which output to score, if there are several.", "NAME")] = None
    top_k: Annotated[int | None, Flag("Also count the best K scores as right.  [default: 5]", "K")] = None
    min_accuracy: Annotated[float | None, Flag("Fail below this accuracy, such as 0.9.", "SHARE")] = None
    max_rms_error: Annotated[float | None, Flag("Fail above this error of a regression.", "N")] = None

    def check(self) -> None:
        super().check()
        if self.min_accuracy is not None and not 0 <= self.min_accuracy <= 1:
            raise UserError(
                f"--min-accuracy is {self.min_accuracy:g}. Give a share from 0 to 1, such as 0.9."
            )
        if self.max_rms_error is not None and not self.max_rms_error >= 0:
            raise UserError(f"--max-rms-error is {self.max_rms_error:g}. Give a number that is not negative.")


@dataclass(frozen=True, kw_only=True)
class QuantizeOptions(
    CommonOptions, CarryOptions, LabelOptions, StateOptions, IntegerOptions, DataArgument, ModelArgument
):
    out: Annotated[FilePath | None, Flag("The file to write.  [required]", "FILE.tflite", is_path=True)] = (
        None
    )
    board: Annotated[FilePath, Flag("The board on which --max-error saves time.", "NAME|FILE")] = "host"


@dataclass(frozen=True, kw_only=True)
class TrainOptions(
    CommonOptions,
    RigOptions,
    BuildOptions,
    LibraryOptions,
    LabelOptions,
    ShapeOptions,
    PlanOptions,
    DataArgument,
    ModelArgument,
):
    layers: Annotated[int, Flag("Train the last N layers with weights.", "N")] = 1
    classes: Annotated[int | None, Flag("Start a new last layer with K classes.", "K")] = None
    epochs: Annotated[int | None, Flag("Passes over the data.  [default: about 2,000 steps]", "N")] = None
    learning_rate: Annotated[
        float | None, Flag("At first; it falls to 0.  [default: 20, or 3 for several layers]")
    ] = None

    def check(self) -> None:
        super().check()
        if self.learning_rate is not None and not 0 < self.learning_rate < _LARGEST_FLOAT:
            raise UserError(f"--learning-rate is {self.learning_rate:g}. Give a float32 above 0.")
        if self.epochs is not None and self.epochs < 1:
            raise UserError(f"--epochs is {self.epochs}. Give 1 or more.")
        if self.classes is not None and not 2 <= self.classes <= _MOST_CLASSES:
            raise UserError(f"--classes is {self.classes:,}. Give 2 to {_MOST_CLASSES:,}.")


@dataclass(frozen=True)
class CompareOptions(CommonOptions, SampleOptions, StateOptions):
    float_model: Annotated[ModelSource, Flag()]
    quantised_model: Annotated[ModelSource, Flag()]


@dataclass(frozen=True)
class FolderArguments(Declared):
    folder: Annotated[FilePath, Flag()]
    board: Annotated[
        FilePath | None, Flag("Start the board as this file says, not as when built.", "NAME|FILE")
    ] = None


@dataclass(frozen=True, kw_only=True)
class RunOptions(CommonOptions, BudgetOptions, RigOptions, OutOptions, FolderArguments):
    elf: Annotated[
        FilePath | None, Flag("Run this image, built from the folder in your own project.", "FILE")
    ] = None


@dataclass(frozen=True)
class ImageArgument(Declared):
    image: Annotated[FilePath, Flag()]


@dataclass(frozen=True, kw_only=True)
class SimulateOptions(CommonOptions, BoardArgument, ImageArgument):
    until: Annotated[str | None, Flag("Stop, with success, once the firmware prints this.", "TEXT")] = None
    seconds: Annotated[float, Flag("The time limit. `inf` is none.", "N")] = 60
    npu: Annotated[str | None, Flag("Another size of the board's NPU.", "CONFIG")] = None
    load: Annotated[
        str | Sequence[str],
        Flag("Also put this file in memory, such as a blob of constants.", "FILE@ADDRESS"),
    ] = ()
    stdin: SkipValidation[str | bytes | IO[bytes] | None] = None  # The UART receives this.
    stdout: SkipValidation[IO[bytes] | None] = None  # What the firmware prints is written here as it comes.

    def check(self) -> None:
        super().check()
        if not self.seconds > 0:
            raise UserError(f"--seconds is {self.seconds:g}. Give a number above 0.")
        if self.until == "":
            raise UserError("--until is empty. Give the text to wait for, or leave it out.")
