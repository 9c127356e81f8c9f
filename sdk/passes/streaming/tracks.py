"""How each tensor moves when the window slides, and which of its rows a run keeps and computes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from sdk.ir import Graph, Node, Value
from sdk.ir.dims import ceil_div
from sdk.passes.context import Reuse
from sdk.passes.streaming.row_rules import RowRule, row_rule
from sdk.passes.streaming.window import SlidingWindow


@dataclass(frozen=True)
class Track:
    """A tensor has `length` rows on `axis`, which move towards its start by `speed` places in each run.

    Behind a stride that does not divide the hop, that is a fraction: the rows move `shift` places once in
    `phases` runs, and the runs between have other rows altogether.

    Only the `steady` rows move. Padding reaches the others, so they are no copies of earlier ones.
    """

    axis: int
    length: int
    speed: Fraction
    steady: range

    @property
    def shift(self) -> int:
        return self.speed.numerator

    @property
    def phases(self) -> int:
        return self.speed.denominator

    @property
    def reusable(self) -> range:
        """Return the rows that an earlier run has computed already."""
        return range(self.steady.start, self.steady.stop - self.shift)


@dataclass(frozen=True)
class Tracks:
    """`rules` has the nodes that can compute some rows alone, in run order, and `of` each result's track."""

    window: Node
    rules: Mapping[Node, RowRule]
    of: Mapping[Value, Track]

    @classmethod
    def find(cls, graph: Graph, hop: int | None = None) -> Self | None:
        """Follow the graph's last window, or return None if it has none. `hop` stands in for its own.

        An earlier window is a front end's frame, of which each run computes all.
        """
        window = next((node for node in reversed(graph.nodes) if isinstance(node.op, SlidingWindow)), None)
        if window is None:
            return None
        assert isinstance(window.op, SlidingWindow)
        axis, whole = window.op.axis, window.outputs[0]
        length, hop = whole.shape[axis], hop or window.inputs[1].shape[axis]
        tracks, varying = {whole: Track(axis, length, Fraction(hop), range(length))}, set(graph.params)
        rules = {}
        for node in graph.nodes:
            inputs = [value for value in node.inputs if value in varying]
            varying.update(node.outputs if inputs else ())
            moving = [tracks[value] for value in inputs if value in tracks and tracks[value].length > 1]
            if len(moving) < len(inputs) or len({(each.speed, each.length) for each in moving}) != 1:
                continue
            if rule := row_rule(node, {value: tracks[value].axis for value in inputs}):
                rules[node], tracks[node.output] = rule, _track_after(rule, moving, node.output)
        return cls(window, rules, tracks)

    @property
    def hop(self) -> int:
        return self.of[self.window.outputs[0]].shift

    def stride_of(self, value: Value) -> int:
        """Return how many of the window's entries lie between one of the value's rows and the next."""
        return int(self.hop / self.of[value].speed)


def _track_after(rule: RowRule, inputs: list[Track], result: Value) -> Track:
    length = result.shape[rule.axis]
    first = ceil_div(max(each.steady.start for each in inputs) + rule.before, rule.stride)
    last = (min(each.steady.stop for each in inputs) + rule.before - rule.span) // rule.stride
    steady = range(max(first, 0), min(last + 1, length))
    return Track(rule.axis, length, inputs[0].speed / rule.stride, steady)


@dataclass(frozen=True)
class RowPlan:
    """A run finds the `kept` rows of a tensor in its state, and computes the others that it needs."""

    kept: range
    computed: list[range]

    def stored_rows(self, track: Track) -> int:
        """Return how many rows the state holds. With phases, that is `shift` from each of the last runs."""
        if track.phases == 1:
            return len(self.kept)
        runs: int = ceil_div(len(self.kept), track.shift) * track.phases
        return runs * track.shift


def plan_rows(graph: Graph, tracks: Tracks, reuse: Reuse) -> dict[Value, RowPlan]:
    """Plan the window and each streamed result, from what its readers need."""
    streamed = dict(list(tracks.rules.items())[: reuse.depth])
    wanted, plans = defaultdict[Value, list[range]](list), {}

    def needed(value: Value) -> list[range]:
        is_read_whole = any(user not in streamed for user in graph.users[value])
        return [range(tracks.of[value].length)] if is_read_whole else _merged(wanted[value])

    for node, rule in reversed(streamed.items()):
        rows, track = needed(node.output), tracks.of[node.output]
        plan = RowPlan(range(0), rows) if rule.is_view else _keeping(rows, track, reuse.keeps_start)
        plans[node.output] = plan
        for value in filter(tracks.of.__contains__, node.inputs):
            wanted[value] += (rule.read(each, tracks.of[value].length) for each in plan.computed)
    # The window's old rows cannot be computed again.
    window = tracks.window.outputs[0]
    return plans | {window: _keeping(needed(window), tracks.of[window], keeps_start=True)}


def _keeping(needed: list[range], track: Track, keeps_start: bool) -> RowPlan:
    """A row can only be kept if all the later ones are, since those move into its place."""
    reusable = track.reusable
    old = [rows for rows in (needed if keeps_start else needed[-1:]) if _overlap(rows, reusable)]
    if not old:
        return RowPlan(range(0), needed)
    kept = range(max(old[0].start, reusable.start), reusable.stop)
    earlier = filter(None, (_overlap(rows, range(kept.start)) for rows in needed))
    return RowPlan(kept, [*earlier, range(kept.stop, max(needed[-1].stop, track.steady.stop))])


def _overlap(first: range, second: range) -> range:
    return range(max(first.start, second.start), min(first.stop, second.stop))


def _merged(ranges: Iterable[range]) -> list[range]:
    merged: list[range] = []
    for rows in sorted(ranges, key=lambda each: each.start):
        if merged and rows.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, rows.stop))
        else:
            merged.append(rows)
    return merged
