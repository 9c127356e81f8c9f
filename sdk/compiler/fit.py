"""Find a plan that fits the board and the user's limit."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from sdk.compiler.compiled import Compiled
from sdk.compiler.cpu_or_npu import cpu_may_be_quicker, is_poor_trade, note_on_moved_work, note_on_quicker_cpu
from sdk.compiler.footprint import ByteEstimate, MemoryUse, memory_uses, ram_parts
from sdk.compiler.latency import total_cycles
from sdk.compiler.pipeline import OpenTargets
from sdk.compiler.plans import candidate_plans
from sdk.compiler.refusals import HOST_RAM, LIMIT, TooLarge, check_early, too_large
from sdk.compiler.smaller_on_cpu import cpu_targets, uses_accelerator, with_reasons
from sdk.compiler.spare_ram import advice_on_more_ram
from sdk.errors import UserError
from sdk.hardware.board import Board
from sdk.ir import Samples
from sdk.ir.model import Model
from sdk.passes.quickest_split import QUICKER_ON_CPU
from sdk.program.memory.placement import misses_fast_memory
from sdk.program.options import Options

_LEFT_FOR_FIRMWARE = 32 << 10  # A plan that takes RAM only to be quicker leaves this much of the memory.
_TOO_LITTLE_RAM = "In so little RAM", "the NPU has too little RAM"
_TOO_FEW_ROWS = "For one hop", "a hop has too little work for the NPU"


def compile_to_fit(
    model: Model,
    board: Board,
    options: Options,
    open_targets: OpenTargets,
    samples: Samples,
    ram_limit: int | None = None,
    ram_beside_pools: Callable[[Compiled], int] | None = None,
    may_trade_ram: bool = True,
) -> Compiled:
    """Return the fastest plan that fits, or with --optimize ram the smallest.

    The choice rests on estimates alone, so every command makes the same one. A plan must fit whatever their
    error; if none does, the nearest is taken. `ram_beside_pools` then measures that plan's stack and statics,
    and has the last word on `ram_limit`, as the linker has on the board's memories. With
    `may_trade_ram`, what is left of that limit is used to save time. If no plan with an accelerator fits the
    RAM, the CPU alone is tried.
    """
    check_early(model, board, options)
    choose = partial(_chosen, model, board, options, samples, ram_limit, ram_beside_pools, may_trade_ram)
    try:
        chosen = choose(open_targets)
    except TooLarge as error:
        if error.short_of != "ram" or not uses_accelerator(error.compiled):
            raise
        refusal, with_npu = error, error.compiled
    else:
        may_compare = may_trade_ram and options.optimize == "speed"
        return _against_cpu(chosen, partial(choose, cpu_targets(open_targets))) if may_compare else chosen
    try:
        return with_reasons(choose(cpu_targets(open_targets), with_npu), with_npu)
    except TooLarge as error:
        if error.short_of == "ram" and error.compiled.plan.total_bytes < with_npu.plan.total_bytes:
            floor, parts = error.compiled.arena_floor, ram_parts(error.compiled).values()
            needed = f"at least {floor.bytes:,}" if floor else sum(parts, ByteEstimate.exactly(0))
            words = f"{refusal} The CPU alone would need {needed} bytes."
            refusal = TooLarge(words, with_npu, "ram", refusal.bytes_short)
    except UserError:  # Only the accelerator can run a file that was compiled for it.
        pass
    raise refusal


def _against_cpu(chosen: Compiled, on_cpu: Callable[[], Compiled]) -> Compiled:
    """Take the CPU alone if it beats a plan that was slowed to fit. If it beats the usual one, say so.

    It is also taken for a sliding window, whose few new rows may not repay an accelerator's wait for weights.
    """
    is_slowed, slides = chosen.is_slowed_to_fit, chosen.model.window is not None
    if not (uses_accelerator(chosen) if slides else cpu_may_be_quicker(chosen, by_much=not is_slowed)):
        return chosen
    try:
        alone = on_cpu()
    except UserError:
        return chosen
    fraction = total_cycles(alone) / total_cycles(chosen)
    if (is_slowed or slides) and not alone.fit_doubt and fraction < 1:
        case, why = _TOO_LITTLE_RAM if is_slowed else _TOO_FEW_ROWS
        note = f"{case} the CPU alone takes an estimated {fraction:.0%} of the time with the NPU."
        reasons = {each.index: f"{QUICKER_ON_CPU}: {why}" for each in alone.model.operators}
        return _noted(replace(alone, reasons=reasons), note)
    return _noted(chosen, note_on_quicker_cpu(alone, chosen))


def _chosen(
    model: Model,
    board: Board,
    options: Options,
    samples: Samples,
    ram_limit: int | None,
    ram_beside_pools: Callable[[Compiled], int] | None,
    may_trade_ram: bool,
    open_targets: OpenTargets,
    with_npu: Compiled | None = None,
) -> Compiled:
    """Choose among the plans for these targets. Those for the CPU alone are compared `with_npu`."""
    tried: list[_Trial] = []
    is_smallest = False
    room = (lambda plan: _Trial.of(plan, ram_limit).room) if may_trade_ram and ram_limit is not None else None
    with closing(candidate_plans(model, board, options, open_targets, samples, room)) as plans:
        for compiled in plans:
            tried.append(trial := _Trial.of(compiled, ram_limit))
            is_hopeless = any(use.total.low > use.size and not use.holds_pools for use in trial.uses)
            if is_hopeless and len(tried) == 1:
                break
            fits = not any(use.holds_pools for use in trial.doubtful)
            # A smaller plan is the quicker one if its arena reaches a faster memory.
            may_gain = misses_fast_memory(compiled.program, compiled.plan, board)
            if options.optimize == "speed" and fits and not may_gain:
                break
        else:
            is_smallest = True
    others = [each.compiled for each in tried]
    if options.optimize == "ram":
        tried.reverse()  # Of two plans of one size, the later was made to be small.
        tried.sort(key=lambda each: (is_poor_trade(each.compiled, others), each.compiled.plan.total_bytes))
    elif len(tried) > 1:
        tried.sort(key=lambda each: total_cycles(each.compiled))
    chosen = min(tried, key=lambda each: each.excess)

    if ram_limit is not None and ram_beside_pools and not chosen.short(on_board=True):
        chosen = chosen.measured(ram_beside_pools(chosen.compiled))
    if short := chosen.short():
        raise too_large(_with_floor(chosen.compiled, others), short, is_smallest)
    compiled = _with_harness_noted(replace(chosen.compiled, fit_doubt=_doubt(chosen.doubtful)), chosen.uses)
    if with_npu:
        return _with_cost_noted(compiled, with_npu, "With the NPU the smallest plan", "The CPU alone")
    if options.optimize == "ram":
        return _noted(compiled, note_on_moved_work(compiled, others))
    if chosen.compiled.program is not tried[0].compiled.program:
        slowed = replace(compiled, is_slowed_to_fit=True)
        return _with_cost_noted(slowed, tried[0].compiled, "The fastest plan", "This smaller one")
    is_default = may_trade_ram and ram_limit is None
    return _noted(compiled, advice_on_more_ram(compiled, chosen.room)) if is_default else compiled


@dataclass(frozen=True)
class _Trial:
    """This is a plan, with what it takes of each memory and of the user's limit."""

    compiled: Compiled
    uses: list[MemoryUse]

    @classmethod
    def of(cls, compiled: Compiled, ram_limit: int | None) -> "_Trial":
        uses = memory_uses(compiled) or [MemoryUse(HOST_RAM.name, HOST_RAM.size, ram_parts(compiled))]
        limits = [] if ram_limit is None else [MemoryUse(LIMIT, ram_limit, ram_parts(compiled))]
        return cls(compiled, uses + limits)

    @property
    def doubtful(self) -> list[MemoryUse]:
        return [use for use in self.uses if use.total.high > use.size]

    @property
    def room(self) -> int:
        """Return how many more bytes the pools could surely take, or less than 0 if the plan may not fit."""
        left = {use.name: use.size - use.total.high for use in self.uses}
        memory = self.compiled.board.arena_memory or HOST_RAM
        for_pools = left.get(memory.name, memory.size) - _LEFT_FOR_FIRMWARE
        return min(for_pools, left.get(LIMIT, for_pools), *(each for each in left.values() if each < 0))

    def short(self, on_board: bool = False) -> list[MemoryUse]:
        """List what is too small whatever the estimates' error. `on_board` leaves out the user's limit."""
        return [use for use in self.uses if use.total.low > use.size and not (on_board and use.name == LIMIT)]

    @property
    def excess(self) -> tuple[int, ...]:
        """Rank the plan by the bytes that it surely lacks, then probably, then perhaps."""
        over = [(use.total.low, use.total.expected, use.total.high, use.size) for use in self.doubtful]
        return tuple(sum(max(each[rank] - each[-1], 0) for each in over) for rank in range(3))

    def measured(self, stack: int) -> "_Trial":
        known = {"statics and stack": ByteEstimate.exactly(stack)}
        uses = [replace(use, parts=use.parts | known) if use.name == LIMIT else use for use in self.uses]
        return replace(self, uses=uses)


def _with_floor(nearest: Compiled, tried: list[Compiled]) -> Compiled:
    """Where a search was cut short, a plan that was not tried may be smaller than `nearest`."""
    floors = (each.arena_floor for each in tried if each.arena_floor)
    lower = (floor for floor in floors if floor.bytes <= nearest.plan.pools["scratch"].size)
    return replace(nearest, arena_floor=min(lower, default=None))


def _doubt(uses: list[MemoryUse]) -> str | None:
    words = [
        f"{use.name} has room for {use.size:,} bytes, and the model takes an estimated "
        f"{use.total.expected:,} ({use.total.low:,} to {use.total.high:,})"
        for use in uses
    ]
    return (
        f"It is too close to call: {'; '.join(words)}. `sdk deploy --no-run` measures it." if uses else None
    )


def _with_harness_noted(compiled: Compiled, uses: list[MemoryUse]) -> Compiled:
    """Do without the test at boot, which only `deploy` adds, if the model may leave no room for it."""
    program, memory = compiled.program, compiled.board.constants_memory
    # An output with a tolerance is stored as its lowest value and its spread.
    vector = sum(port.type.nbytes for port in (*program.inputs, *program.outputs, *program.outputs))
    if (
        memory is None
        or vector + sum(use.total.high for use in uses if use.name == memory.name) <= memory.size
    ):
        return compiled
    note = (
        f"The model leaves too little of {memory.name} for a test vector of up to {vector:,} bytes, so the "
        "image of `sdk deploy` checks nothing at boot. Its samples are verified as usual."
    )
    return _noted(replace(compiled, has_room_for_test_vector=False), note)


def _noted(compiled: Compiled, note: str | None) -> Compiled:
    notes = compiled.program.notes
    return replace(compiled, program=replace(compiled.program, notes=[*notes, note])) if note else compiled


def _with_cost_noted(chosen: Compiled, larger: Compiled, that: str, this: str) -> Compiled:
    slowing = total_cycles(chosen) / total_cycles(larger)
    note = (
        f"{that} needs {larger.plan.total_bytes:,} bytes of RAM, which leaves too little room. "
        f"{this} takes an estimated {slowing:.2f} times as long."
    )
    return _noted(chosen, note)
