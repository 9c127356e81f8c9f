"""The fields of report.json."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sdk.ir.layer_names import short_names
from sdk.report.ports import PortReport

SCHEMA = 1


def stand_in_words(board: str, machine: str) -> str:
    """Return what every summary says of a run on a stand-in."""
    return (
        f"This ran on the simulated machine {machine}, in place of {board}. The model's library is the same, "
        f"and sizes and estimates are those of {board}, whose own image has not run."
    )


@dataclass(frozen=True)
class JsonResult:
    """What a command returns, and prints for --json, derives from this."""

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, but for `folder`, which is not saved because the folder may be moved."""
        return {key: value for key, value in asdict(self).items() if key != "folder"}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2) + "\n"


@dataclass(frozen=True)
class OperatorReport:
    index: int
    op: str
    name: str
    device: str  # "npu", "cpu", or "none" if it needs no code.
    reason: str | None
    macs: int = 0
    constant_bytes: int = 0
    output_bytes: int = 0
    kernel: str | None = None
    why_not_faster: str | None = None
    cycles_estimated: int | None = None
    latency_us_estimated: float | None = None
    error_lsbs: int = 0  # It is off by up to this much, which --tolerance has allowed.
    result: str | None = None  # This is the type and shape of its first result.
    ram_bytes: int = 0  # The arena holds at most this much while it runs.
    flash_bytes: int = 0
    is_partly_on_npu: bool = False


@dataclass(frozen=True)
class StepReport:
    device: str
    operators: list[int]
    kernel: str
    cpu_instructions: int | None = None
    npu_cycles_estimated: int | None = None
    region: str | None = None
    runs: int | None = None
    names: list[str] = field(default_factory=list)
    buffer_bytes: int = 0
    constant_bytes: int = 0
    implementation: str | None = None
    why_not_faster: str | None = None
    cpu_cycles_estimated: int | None = None
    cycles_per_instruction_estimated: float | None = None
    wait_cycles_estimated: int | None = None
    latency_us_estimated: float | None = None
    shares: list[float] = field(default_factory=list)  # These are the operators' fractions of its time.
    is_conditional: bool = False  # It lies in a branch, or in a loop of unknown length.
    state_of: list[int] = field(default_factory=list)  # It only copies the next state of these operators.


@dataclass(frozen=True)
class LiveTensor:
    name: str
    bytes: int
    operator: int | None = None  # It is this operator's result or working memory.


@dataclass(frozen=True)
class RamPeak:
    """The arena holds most at this step, while these operators run. The largest tensor comes first.

    Tensors share bytes where a layer writes over its input, so their sum may be more than `bytes`.
    """

    bytes: int
    step: int | None
    operators: list[int]
    tensors: list[LiveTensor]


@dataclass(frozen=True)
class WrongElement:
    index: list[int]
    expected: str
    actual: str


@dataclass(frozen=True)
class Difference:
    """This is the first step whose result is not the reference's for the same inputs."""

    step: int
    device: str
    region: str | None
    operators: list[int]  # In a region, those of the wrong layer if it was found.
    names: list[str]
    layer: str
    sample: int
    shape: list[int]
    differing: int
    elements: list[WrongElement]
    note: str | None

    def __str__(self) -> str:
        worst = self.elements[0]
        return (
            f"{self.layer} in step {self.step}, sample {self.sample}: {self.differing:,} elements differ; "
            f"{worst.index} is {worst.actual}, not {worst.expected}"
        )


@dataclass(frozen=True)
class TracedLayer:
    key: str  # In trace.npz.
    operator: int
    name: str
    source: str  # "firmware" for the deployed image, or "probe".
    scale: float | None
    zero_point: int | None


@dataclass(frozen=True, kw_only=True)
class Report(JsonResult):
    """docs/report.md explains these fields of report.json. A figure that was not measured is None."""

    schema: int = SCHEMA
    board: str
    npu: str | None
    options: str | None = None
    runner: str | None = None
    stand_in: str | None = None  # This simulated machine ran in place of the board.
    versions: dict[str, str | None]
    verified: bool | None = None
    samples: int = 0
    checked: str | None = None  # "steps" if they were checked as well as the outputs, or else "outputs".
    samples_followed: int = 0
    tolerance: float | None = None
    inexact: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)
    first_difference: Difference | None = None
    fits: bool = True
    shortfall: str | None = None
    bytes_short: dict[str, int] = field(default_factory=dict)  # The key is a memory, or "--ram-limit".
    spare_flash: str | None = None  # The constants do not fit, but this unused memory has room for them.
    tool_error: str | None = None  # Only a survey goes on after one.
    fit_doubt: str | None = None
    memory_bytes_estimated: dict[str, int] = field(default_factory=dict)
    ram_bytes_estimated: int | None = None
    flash_bytes_estimated: int | None = None
    over_budget: list[str] = field(default_factory=list)
    float32_error: float | None = None
    quantization_errors: list[float | None] | None = None
    latency_us_estimated: float | None = None
    cpu_cycles_estimated: int | None = None
    wait_cycles_estimated: int | None = None
    timed_as: str | None = None  # The estimates use the timing table of this core.
    is_timing_calibrated: bool = False
    cpu_clock_hz: int | None = None
    npu_clock_hz: int | None = None
    cpu_instructions: int | None = None
    npu_cycles_estimated: int | None
    timed_runs: int = 0
    cpu_cycles: int | None = None
    npu_cycles: int | None = None
    latency_cycles: int | None = None
    latency_us: float | None = None
    latency_us_min: float | None = None
    latency_us_max: float | None = None
    arena_bytes: int
    state_bytes: int
    ram_peak: RamPeak | None = None
    ram_bytes: int | None = None
    stack_bytes: int | None = None  # Until an image has been built, this is a generous estimate.
    cpu_operators: int | None = None
    constant_bytes: int
    cpu_constant_bytes: int
    hot_constant_bytes: int = 0
    hot_constants_memory: str | None = None
    code_bytes: int | None = None
    flash_bytes: int | None = None
    pool_memories: dict[str, str]
    board_ram_bytes: int | None
    board_flash_bytes: int | None
    notes: list[str]
    suggestions: list[str] = field(default_factory=list)
    quantize_commands: list[str] = field(default_factory=list)
    inputs: list[PortReport] = field(default_factory=list)
    outputs: list[PortReport] = field(default_factory=list)
    operators: list[OperatorReport]
    steps: list[StepReport]
    trace: list[TracedLayer] = field(default_factory=list)
    folder: Path | None = None

    @cached_property
    def short_names(self) -> list[str]:
        """Return the operators' names as the terminal and the page show them."""
        return short_names((each.op, each.name) for each in self.operators)

    @property
    def failed(self) -> bool:
        return self.verified is False or bool(self.over_budget)
