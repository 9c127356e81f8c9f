"""Rough figures for each way to stream a graph, which choose the few that are worth compiling."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from sdk.compiler.operation_count import node_operations
from sdk.ir import Graph, Node
from sdk.passes.context import Reuse
from sdk.passes.streaming.tracks import Tracks, plan_rows

_STEP_OPERATIONS = 300  # Starting a step takes about as long as this many multiplies.
# Moving a byte takes as long as so many multiplies. That depends on the memory, so both ends are tried.
_BYTE_COSTS_ON_CPU, _BYTE_COSTS_WITH_ACCELERATOR = (1, 4), (1, 128)
_NEARLY_AS_LITTLE = 1.2  # Within this factor of the least work, fewer steps may well be quicker.
_MOST_DEPTHS = 48  # Each takes a walk over the graph, so a deeper one has only some of its depths sketched.


@dataclass(frozen=True)
class Sketch:
    """This is one way to stream at this `hop`."""

    hop: int
    reuse: Reuse
    multiplies: float  # These include what its further steps take to start.
    state_bytes: int
    reread_bytes: int  # A layer that computes both ends of the window reads its weights twice.
    stride: int  # This is the least hop that is a whole number of rows wherever rows are kept.
    operators: frozenset[int]  # These compute only some of their rows.

    @property
    def work(self) -> float:
        return self.multiplies + self.state_bytes

    def cost(self, byte_cost: int) -> float:
        """Return the work with slower memory. Only then does reading weights add to the multiplies."""
        return self.work + (byte_cost - 1) * (self.state_bytes + self.reread_bytes)

    @property
    def phases(self) -> int:
        return self.stride // math.gcd(self.stride, self.hop)


def sketches_of(graph: Graph, tracks: Tracks) -> list[Sketch]:
    """List the ways to stream, from the shallowest, which streams nothing."""
    operations = {node: node_operations(node) for node in graph.nodes if node is not tracks.window}
    operations.update({node: 0 for node, rule in tracks.rules.items() if rule.is_view})
    # Views go with the node before them, since a slice tells that which of its rows are read.
    depths = [depth for depth, rule in enumerate(tracks.rules.values()) if not rule.is_view][1:]
    distinct: dict[tuple[float, int], Sketch] = {}
    for depth in (0, *depths[:: len(depths) // _MOST_DEPTHS + 1], len(tracks.rules)):
        for keeps_start in (False, True):
            sketch = _sketch(graph, tracks, Reuse(depth, keeps_start), operations)
            distinct.setdefault((sketch.work, sketch.state_bytes), sketch)
    return list(distinct.values())


def _sketch(graph: Graph, tracks: Tracks, reuse: Reuse, operations: Mapping[Node, int]) -> Sketch:
    work, state_bytes, reread, stride, operators = float(sum(operations.values())), 0, 0, 1, set[int]()
    for value, plan in plan_rows(graph, tracks, reuse).items():
        assert value.node
        track = tracks.of[value]
        if plan.kept:
            state_bytes += value.type.nbytes // track.length * plan.stored_rows(track)
            work += _STEP_OPERATIONS * (1 if track.phases == 1 else 2)
            stride = math.lcm(stride, tracks.stride_of(value))
        if whole := operations.get(value.node):
            work += whole * (sum(map(len, plan.computed)) / track.length - 1)
            work += _STEP_OPERATIONS * (len(plan.computed) - 1)
            weights = sum(each.type.nbytes for each in value.node.inputs if each.is_constant)
            reread += weights * (len(plan.computed) - 1)
        if plan.computed != [range(track.length)]:
            operators |= value.node.origin
    return Sketch(tracks.hop, reuse, work, state_bytes, reread, stride, frozenset(operators))


def promising(sketches: Sequence[Sketch], has_accelerator: bool) -> list[Sketch]:
    """Return those that may be the fastest, beginning with the one that streams nothing."""
    byte_costs = _BYTE_COSTS_WITH_ACCELERATOR if has_accelerator else _BYTE_COSTS_ON_CPU
    least = [min(sketches, key=partial(Sketch.cost, byte_cost=each)) for each in byte_costs]
    shallow = next(each for each in sketches if each.work <= least[0].work * _NEARLY_AS_LITTLE)
    return [sketches[0], _least_in_one_phase(sketches), shallow, *least]


def with_cheap_hop(graph: Graph, tracks: Tracks) -> Sketch | None:
    """Sketch the nearest hop that the strides divide as far as rows are worth keeping, unless this one is."""

    def at_multiple_of(stride: int) -> Sketch | None:
        aligned = tracks.hop % stride and Tracks.find(graph, max(round(tracks.hop / stride), 1) * stride)
        return _least_in_one_phase(sketches_of(graph, aligned)) if aligned else None

    # A layer can keep rows if some are left when those of one hop have gone.
    keepers = (value for value, track in tracks.of.items() if len(track.steady) > math.ceil(track.speed))
    deepest = at_multiple_of(math.lcm(*map(tracks.stride_of, keepers)))
    cheap = deepest and at_multiple_of(deepest.stride)
    return cheap if cheap and tracks.hop % cheap.stride else None


def _least_in_one_phase(sketches: Sequence[Sketch]) -> Sketch:
    return min((each for each in sketches if each.phases == 1), key=lambda each: each.work)
