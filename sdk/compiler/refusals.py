"""Refuse a model that does not fit, and say by how much and what would help."""

from typing import Self

from sdk.compiler.compiled import Compiled, describe_operators
from sdk.compiler.footprint import ByteEstimate, MemoryUse
from sdk.compiler.remedies import less_flash, less_ram, spare_flash_advice, would_help
from sdk.compiler.size_bounds import leeway, skipping_bytes, weight_bytes, whole_tensors
from sdk.errors import UserError
from sdk.hardware.board import Board, Memory
from sdk.ir.model import Model
from sdk.program.options import Options

LIMIT = "--ram-limit"
HOST_RAM = Memory(name="RAM", base=0, size=1 << 29)
# Fusion and stripes can keep a tensor from being stored, but the reference still computes it whole.
_LARGEST_TENSOR_TRIED = 1 << 26


class NoRoom(UserError):
    """The model does not fit. `bytes_short` has what each memory that is too small lacks, by its name."""

    spare_flash: str | None = None  # The constants would fit this memory, which the board leaves unused.

    def __init__(self, message: str, bytes_short: dict[str, int]) -> None:
        super().__init__(message)
        self.bytes_short = bytes_short

    def offering(self, spare: Memory | None) -> Self:
        if spare:
            self.spare_flash, self.args = spare.name, (f"{self} {spare_flash_advice(spare.name)}",)
        return self


class TooLarge(NoRoom):
    """No plan fits. `compiled` is the nearest, and `short_of` is "ram", "flash" or "code"."""

    def __init__(self, message: str, compiled: Compiled, short_of: str, bytes_short: dict[str, int]) -> None:
        super().__init__(message, bytes_short)
        self.compiled, self.short_of = compiled, short_of


def check_early(model: Model, board: Board, options: Options) -> None:
    """Refuse what no plan can fit before any work is done on it."""
    graph, ram = model.graph, largest_ram(board)

    def advice() -> str:
        return would_help([*less_ram(model), *_more_room(board)])

    for kind, values in (("inputs", graph.params), ("outputs", set(graph.outputs))):
        needed = sum(value.type.nbytes for value in values)
        if needed > ram.size:
            raise _no_room(f"The model's {kind} alone need", needed, board, ram, advice())
    for node in graph.nodes:
        needed = max(value.type.nbytes for value in node.outputs)
        if needed > max(ram.size, _LARGEST_TENSOR_TRIED):
            what = describe_operators(model, tuple(sorted(node.origin))) or node.op.name
            raise _no_room(f"The result of {what} needs", needed, board, ram, advice())
    times = leeway(graph, options.precision == "fp16")
    for node, needed in whole_tensors(graph).items():
        if needed > times * ram.size:
            what = describe_operators(model, tuple(sorted(node.origin))) or node.op.name
            raise _no_room(
                "In RAM one tensor needs", needed, board, ram, f"The peak is at {what}. {advice()}"
            )
    for node, needed in skipping_bytes(graph, board.npu is not None).most_common(1):
        if needed > times * ram.size:
            what = describe_operators(model, tuple(sorted(node.origin))) or node.op.name
            words = "In RAM the tensors of skip connections need"
            raise _no_room(words, needed, board, ram, f"The peak is at {what}. {advice()}")
    flash = None if board.npu else board.constants_memory  # An NPU's compiler compresses the weights.
    hot = board.memory_for("hot_constants")
    beside = hot.size if hot and hot != flash else 0
    if flash and (needed := weight_bytes(graph)) > times * (flash.size + beside):
        changes = would_help([*less_flash(model), *_more_room(board)])
        refusal = _no_room("The model's constants need at least", needed, board, flash, changes)
        raise refusal.offering(board.spare_flash(needed))


def too_large(compiled: Compiled, short: list[MemoryUse], is_smallest: bool) -> TooLarge:
    use = min(short, key=lambda each: each.holds_pools)
    # Where the flash is too small, no plan with less RAM has been sought.
    bytes_short = {m.name: m.total.expected - m.size for m in short if m.holds_pools == use.holds_pools}
    model, board, total = compiled.model, compiled.board, use.total
    has = f"{LIMIT} is {use.size:,}" if use.name == LIMIT else f"{board.name} has {use.size:,} in {use.name}"
    lacking = total + ByteEstimate.exactly(-use.size)
    shortfall = f"{total} bytes, and {has}: {lacking} too few"
    parts = f" That is {use.breakdown}." if len(use.parts) > 1 else ""
    changes = less_flash(model) if {"constants", "hot constants"} & use.parts.keys() else []
    room = [f"a higher {LIMIT}"] if use.name == LIMIT else _more_room(board)
    if not use.holds_pools:
        what = " and ".join(use.parts)
        advice = would_help([*changes, *["fewer layers"] * ("code" in use.parts), *room])
        short_of = "flash" if changes else "code"
        words = f"For its {what} the model needs {shortfall}.{parts} {advice}"
        constants = use.parts.get("constants", ByteEstimate.exactly(0)).expected
        spare = board.spare_flash(constants) if total.expected - constants <= use.size else None
        return TooLarge(words, compiled, short_of, bytes_short).offering(spare)
    advice = would_help([*less_ram(model), *changes, *room])
    if floor := compiled.arena_floor:
        where = f"The peak is at {describe_operators(model, floor.operators[-1:])}. {advice}"
        least = _no_room("In RAM every plan needs at least", floor.bytes, board, largest_ram(board), where)
        return TooLarge(str(least), compiled, "ram", least.bytes_short)
    peak = describe_operators(model, compiled.plan.busiest_operators) or "the inputs and outputs"
    plan = "smallest plan" if is_smallest else "plan"
    words = f"In RAM the {plan} needs {shortfall}. The peak is at {peak}.{parts} {advice}"
    return TooLarge(words, compiled, "ram", bytes_short)


def largest_ram(board: Board) -> Memory:
    memories = filter(None, map(board.memory_for, ("arena", "fast_arena")))
    return max(memories, key=lambda memory: memory.size, default=HOST_RAM)


def _more_room(board: Board) -> list[str]:
    return [] if board.is_host else ["a board with more memory"]


def _no_room(who_needs: str, needed: int, board: Board, memory: Memory, advice: str) -> NoRoom:
    available, lacking = f"{board.name} has {memory.size:,} in {memory.name}", needed - memory.size
    words = f"{who_needs} {needed:,} bytes, and {available}: {lacking:,} too few. {advice}"
    return NoRoom(words, {memory.name: lacking})
