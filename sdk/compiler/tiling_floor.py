"""What an untiled plan shows of the RAM that its tiled forms will need, which spares compiling them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from sdk import ops
from sdk.compiler.size_bounds import skipping_bytes
from sdk.ir import Graph, Node
from sdk.passes.pressure import stripe_plans
from sdk.passes.stripes import StripeSegment
from sdk.program import Program
from sdk.program.memory.lifetimes import lifetimes

Tiling: TypeAlias = tuple[StripeSegment, ...]

_NEAR_PEAK = 0.8  # Below this share of the floor, a step fits into the arena despite the gaps in it.
_QUICKLY_LOWERED = 600  # This many nodes take about a second.


@dataclass(frozen=True, order=True)
class ArenaFloor:
    """The arena holds at least `bytes` while `operators` run."""

    bytes: int = 0
    operators: tuple[int, ...] = ()


def tiling_floors(graph: Graph, untiled: Program) -> dict[Tiling, ArenaFloor]:
    """Return the ways to tile `graph`, each with its floor, and without the segments far below that."""
    times = lifetimes(untiled)
    least = times.least_bytes()
    # What a region needs depends on its budget, so only the CPU's steps count.
    steps = ((time, step) for time, step in times.steps.items() if step.device == "cpu" and step.operators)
    floors = sorted((ArenaFloor(least[time], step.operators) for time, step in steps), reverse=True)
    skips = skipping_bytes(graph, has_npu=False).most_common(1)
    of_skips = [ArenaFloor(size, tuple(sorted(node.origin))) for node, size in skips]

    def may_hold_peak(segment: StripeSegment, floor: ArenaFloor) -> bool:
        inside = _operators(graph.nodes[segment.start : segment.stop])
        sizes = (each.bytes for each in floors if not inside.isdisjoint(each.operators))
        return next(sizes, floor.bytes) >= floor.bytes * _NEAR_PEAK

    found = {}
    for segments in stripe_plans(graph):
        tiled = [node for segment in segments for node in graph.nodes[segment.start : segment.stop]]
        floor = max([_highest_untiled(floors, tiled), *of_skips])
        found[tuple(each for each in segments if may_hold_peak(each, floor))] = floor
    return found


def _highest_untiled(floors: Iterable[ArenaFloor], tiled: Sequence[Node]) -> ArenaFloor:
    """A step reads as many bytes when a concatenation that was fused into it is tiled instead."""
    joins = _operators(node for node in tiled if isinstance(node.op, ops.Concat))
    others = _operators(node for node in tiled if not isinstance(node.op, ops.Concat))
    kept = (each for each in floors if others.isdisjoint(each.operators) and each.operators[-1] not in joins)
    return next(kept, ArenaFloor())


def _operators(nodes: Iterable[Node]) -> set[int]:
    return {index for node in nodes for index in node.origin}


def is_long_search(graph: Graph, tilings: Collection[Tiling]) -> bool:
    """Return whether it would keep a user waiting to compile all of these."""
    tiles = ((each.stop - each.start) * each.stripes for tiling in tilings for each in tiling)
    return len(tilings) * len(graph.nodes) + sum(tiles) > _QUICKLY_LOWERED
