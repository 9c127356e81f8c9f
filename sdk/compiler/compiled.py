"""A model as it has been compiled for a board."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sdk.compiler.inexact import InexactOperators
from sdk.compiler.tiling_floor import ArenaFloor
from sdk.hardware.board import Board
from sdk.ir.model import Model
from sdk.program import Program, Step
from sdk.program.memory.placement import FastMemory
from sdk.program.memory.planner import MemoryPlan
from sdk.program.options import Options


@dataclass(frozen=True)
class Compiled:
    """This is one way to run a model on a board: a program, and a place for every buffer."""

    model: Model
    board: Board
    options: Options
    program: Program
    plan: MemoryPlan
    fast_memory: FastMemory
    reasons: Mapping[int, str]  # Why an operator is not on the NPU.
    inexact: tuple[str, ...] = ()  # The targets at work that do not compute as the reference does.
    fit_doubt: str | None = None  # This says so if only a build can tell whether the plan fits.
    has_room_for_test_vector: bool = True
    is_slowed_to_fit: bool = False  # A quicker plan needs more RAM than there is.
    arena_floor: ArenaFloor | None = None  # No smaller plan was sought, as this is already too much.
    streamed: frozenset[int] = frozenset()  # These operators compute only some of their rows in a run.
    inexact_operators: InexactOperators = field(default_factory=InexactOperators)

    @property
    def tolerance(self) -> float:
        """Outputs may differ by this much: the user's --tolerance, if anything inexact is at work."""
        return self.options.tolerance if self.inexact or self.inexact_operators.targets else 0

    @property
    def step_tolerance(self) -> float:
        """Steps may differ by this much. A target that names its inexact operators excuses no others."""
        return self.options.tolerance if self.inexact else 0

    @property
    def constant_bytes(self) -> int:
        return sum(c.data.nbytes for c in {c for step in self.program.steps for c in step.constants})

    @property
    def cpu_constant_bytes(self) -> int:
        """The CPU fetches this much from flash in one run, if each step fetches its constants once."""
        steps = (step for step in self.program.steps if step.device == "cpu")
        return sum(constant.data.nbytes for step in steps for constant in step.constants)

    @property
    def npu_cycles(self) -> int | None:
        """This is an estimate, or None if some region has none."""
        cycles = [step.region.cycles_estimated for step in self.program.steps if step.region]
        return None if None in cycles else sum(filter(None, cycles))

    def describe(self, step: Step) -> str:
        if step.state_of:
            return f"the next state of {describe_operators(self.model, step.state_of)}"
        what = describe_operators(self.model, step.operators) or "a copy between buffers"
        return f"NPU {step.region.name}: {what}" if step.region else what


def describe_operators(model: Model, indices: tuple[int, ...]) -> str:
    if len(indices) > 3:
        return f"{len(indices)} operators from {indices[0]} to {indices[-1]}"
    chosen = [model.operators[index] for index in indices]
    words = " + ".join(f"{operator.op} (operator {operator.index})" for operator in chosen)
    name = model.short_names[indices[-1]] if chosen else ""
    return f"{words} '{name}'" if name else words
