"""Have each layer keep the rows that later windows share, and compute only the others."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from sdk import ops
from sdk.ir import Array, Graph, Node, Value, originating_from
from sdk.ir.dims import ceil_div
from sdk.ir.evaluate import evaluate
from sdk.ir.rewrite import rewrite
from sdk.ops.movement import reshaped
from sdk.passes.context import PassContext
from sdk.passes.streaming.tracks import RowPlan, Track, Tracks, plan_rows
from sdk.passes.streaming.window import History, SlidingWindow, with_length

# This holds some consecutive rows, and gives those from a start to a stop, counted from its own first.
_Piece: TypeAlias = Callable[[int, int], Value]


def stream(graph: Graph, context: PassContext) -> Graph:
    graph = with_single_results(graph)
    tracks = Tracks.find(graph)
    if tracks is None:
        return graph
    plans = plan_rows(graph, tracks, context.reuse)
    streamer = _Streamer(tracks, plans)
    for node in graph.nodes:
        streamer.add(node)
    results = [streamer.whole(value) for value in graph.results if value is not tracks.window.outputs[1]]
    others = [at for at, (param, _) in enumerate(graph.state) if param is not tracks.window.inputs[0]]
    return replace(
        graph,
        params=[*graph.inputs, *(graph.state[at][0] for at in others), *streamer.updates],
        results=[*results, *streamer.updates.values()],
        initial_state=[*(graph.initial_state[at] for at in others), *_initial_rows(graph, tracks, plans)],
    )


def with_single_results(graph: Graph) -> Graph:
    """Write each split as slices if the graph has a window, so that its parts slide on their own."""

    def slices(node: Node) -> Sequence[Value] | None:
        return node.op.expand(*node.inputs) if isinstance(node.op, ops.Split) else None

    kinds = {type(node.op) for node in graph.nodes}
    return rewrite(graph, slices) if {SlidingWindow, ops.Split} <= kinds else graph


def _initial_rows(graph: Graph, tracks: Tracks, plans: Mapping[Value, RowPlan]) -> list[Array]:
    """Return what each layer would have kept of a window of zeros, where all its steady rows are alike."""
    keepers = {value: track for value, track in tracks.of.items() if value in plans and plans[value].kept}
    zeros = [np.full(value.shape, value.type.zero_point, value.dtype) for value in graph.inputs]

    def emptied(value: Value, array: Array) -> Array:  # A front end may make something of zeros.
        return np.full_like(array, value.type.zero_point) if value is tracks.window.outputs[0] else array

    arrays = evaluate(Graph(graph.params, list(keepers)), [*zeros, *graph.initial_state], emptied)
    return [
        np.take(array, [track.steady.start] * plans[value].stored_rows(track), track.axis)
        for (value, track), array in zip(keepers.items(), arrays, strict=True)
    ]


@dataclass
class _Rows:
    """A run has these rows of a tensor. Each piece is keyed by the rows that it holds, in their order."""

    axis: int
    pieces: dict[range, _Piece] = field(default_factory=dict)
    taken: dict[range, Value] = field(default_factory=dict)

    def hold(self, first: int, value: Value) -> None:
        self.pieces[range(first, first + value.shape[self.axis])] = partial(_cut, value, self.axis)

    def take(self, rows: range) -> Value:
        if rows not in self.taken:
            parts = [
                piece(max(rows.start - held.start, 0), min(rows.stop, held.stop) - held.start)
                for held, piece in self.pieces.items()
                if held.start < rows.stop and rows.start < held.stop
            ]
            self.taken[rows] = ops.Concat(self.axis)(*parts) if parts[1:] else parts[0]
        return self.taken[rows]


class _Streamer:
    """This copies a graph node by node, and computes each planned result only in part."""

    def __init__(self, tracks: Tracks, plans: Mapping[Value, RowPlan]) -> None:
        self.updates: dict[Value, Value] = {}  # Each new state parameter becomes this.
        self._tracks, self._plans = tracks, plans
        self._rows: dict[Value, _Rows] = {}
        self._copies: dict[Value, Value] = {}

    def whole(self, value: Value) -> Value:
        if value not in self._rows:
            return self._copies.get(value, value)
        return self._take(value, range(self._tracks.of[value].length))

    def add(self, node: Node) -> None:
        value = node.outputs[0]
        if value not in self._plans:
            copy = node.with_inputs(list(map(self.whole, node.inputs)))
            self._copies.update(zip(node.outputs, copy.outputs, strict=True))
            return
        plan, track = self._plans[value], self._tracks.of[value]
        self._rows[value] = rows = _Rows(track.axis)
        with originating_from(node.origin):
            if node is self._tracks.window:
                computed = {track.reusable.stop: self.whole(node.inputs[1])}
            else:
                computed = {each.start: self._compute(node, each) for each in plan.computed}
            new = computed.pop(plan.kept.stop) if plan.kept else None
            for first, part in computed.items():
                rows.hold(first, part)
            if new:
                stored = with_length(new.type, track.axis, plan.stored_rows(track))
                state = (
                    History(stored, "window") if node is self._tracks.window else Value(stored, "kept_rows")
                )
                keep = _keep if track.phases == 1 else _keep_phases
                self.updates[state] = keep(rows, track, state, plan.kept, new)

    def _take(self, value: Value, rows: range) -> Value:
        with originating_from(value.node.origin if value.node else ()):
            return self._rows[value].take(rows)

    def _compute(self, node: Node, rows: range) -> Value:
        rule = self._tracks.rules[node]
        length = next(self._tracks.of[value].length for value in node.inputs if value in self._rows)
        wanted, read = rule.source(rows), rule.read(rows, length)
        inputs = [self._take(v, read) if v in self._rows else self.whole(v) for v in node.inputs]
        return rule.apply(inputs, (read.start - wanted.start, wanted.stop - read.stop))


def _keep(rows: _Rows, track: Track, state: Value, kept: range, new: Value) -> Value:
    """Hold the `kept` rows, which are the state, and the `new` ones after them. Return the next state.

    Lowering keeps such a pair in one buffer, and shifts it there.
    """
    rows.hold(kept.start, ops.Concat(track.axis)(state, new))
    return rows.take(range(kept.start + track.shift, kept.stop + track.shift))


def _keep_phases(rows: _Rows, track: Track, state: Value, kept: range, new: Value) -> Value:
    """This is like `_keep`, but the state has the new rows of every run, and a run reads its phase's."""
    axis, stored = track.axis, state.shape[track.axis]
    joined = ops.Concat(axis)(state, new)
    spare = stored // track.phases - len(kept)  # Some of the oldest run's rows are not needed any more.
    rows.pieces[kept] = lambda start, stop: _of_phase(joined, track, spare + start, spare + stop)
    newest = range(kept.stop, kept.stop + new.shape[axis])
    rows.pieces[newest] = lambda start, stop: _cut(joined, axis, stored + start, stored + stop)
    return _cut(joined, axis, track.shift, stored + track.shift)


def _of_phase(joined: Value, track: Track, start: int, stop: int) -> Value:
    """Cut from the rows of one phase, which are the first `shift` of every `shift * phases`."""
    axis, shift, cycle = track.axis, track.shift, track.shift * track.phases
    if shift == 1:
        return ops.StridedSlice.along(axis, start * cycle, (stop - 1) * cycle + 1, cycle)(joined)
    first, last = start // shift, ceil_div(stop, shift)
    outer, inner = joined.shape[:axis], joined.shape[axis + 1 :]
    cycles = _cut(joined, axis, first * cycle, last * cycle)
    own = _cut(reshaped(cycles, (math.prod(outer), last - first, cycle, math.prod(inner))), 2, 0, shift)
    in_a_row = reshaped(own, (*outer, (last - first) * shift, *inner))
    return _cut(in_a_row, axis, start - first * shift, stop - first * shift)


def _cut(value: Value, axis: int, start: int, stop: int) -> Value:
    is_whole = (start, stop) == (0, value.shape[axis])
    return value if is_whole else ops.StridedSlice.along(axis, start, stop)(value)
