"""Hold the lowered graph to the model as it was imported, layer by layer.

The steps are held to the lowered graph, which has any fault that a pass has made. This closes the chain.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from sdk import ops
from sdk.ir import Array, Graph, Node, TypeRuleError, Value
from sdk.ir.evaluate import evaluate, evaluate_node
from sdk.verify.chains import narrowed
from sdk.verify.exact_floats import rounds
from sdk.verify.intervals import Interval
from sdk.verify.rounding import SHAKEN_RUNS, FloatRounding
from sdk.verify.steps import Replay, Values, Wrong, array_of
from sdk.verify.twins import LoweredLayers, Twin, arrangements

# This is what is wrong with a twin, and what the device has for it in the model's own arrangement.
_Comparison: TypeAlias = tuple[Wrong | None, Array | None]


@dataclass(frozen=True)
class WrongLayer:
    """`wrong.value` is the model's, and `step` is the lowered graph's node that should have computed it."""

    sample: int
    wrong: Wrong
    step: Node | None


@dataclass(frozen=True)
class _Walk:
    known: Mapping[Value, Interval]
    differing: Mapping[Value, WrongLayer]  # These are in run order.


class LayerCheck:
    """This takes the replays of one lowered graph, and finds the first layer that is not the model's.

    A layer that differs is excused only if later layers undo the difference, as they do after a pass has
    moved a factor from one layer to the next. An output that merely does not show it is no excuse.
    """

    def __init__(
        self, model: Graph, lowered: Graph, half: bool = False, streamed: Set[int] = frozenset()
    ) -> None:
        """With `half`, the passes were free to convert floats to half precision.

        The `streamed` operators compute only some rows in a run, and are compared where all rows meet.
        """
        self._model, self._lowered, self._layers = model, lowered, LoweredLayers(lowered)
        self._twins = self._layers.twins(model, streamed)
        self._unsettled = self._layers.unsettled(self._twins)
        self._in_half = {
            index for node in self._layers.nodes if half and _has_half(node) for index in node.origin
        }
        self._transposes = any(isinstance(n.op, ops.Transpose) for n in (*model.nodes, *self._layers.nodes))
        self._state: Values = dict(zip((p for p, _ in model.state), model.initial_state, strict=True))
        self._channels: dict[Twin, Array] = {}  # Which of the model's channels each of a twin's may be.
        self._suspects: dict[Value, WrongLayer] = {}
        self._excused: set[Value] = set()
        self._proven: WrongLayer | None = None
        # State that a pass has replaced cannot be read from the device, so no sample may then be left out.
        self._next = None if set(lowered.params) <= set(model.params) or not model.state else 0

    @property
    def first_wrong(self) -> WrongLayer | None:
        unexcused = (found for value, found in self._suspects.items() if value not in self._excused)
        return min(unexcused, key=_position, default=self._proven)

    @property
    def is_anchored(self) -> bool:
        """Return whether every float layer was found again. Without that the bounds may be very wide."""
        parts = (part for twins in self._twins.values() for twin in twins for part in twin.parts)
        found = {index for part in parts if part.node for index in part.node.origin}
        layers = [node for node in self._model.nodes if isinstance(node.op, ops.Matrix) and rounds(node)]
        # The layers of an unrolled loop all come from one operator, of which only the result is found.
        origins = {node.origin for node in layers}
        return len(origins) == len(layers) and all(origin <= found for origin in origins)

    def pass_over(self, number: int, sample: Sequence[Array], is_reset: bool = False) -> None:
        """Keep up with a sample that has no replay, if the reference alone gives its state exactly."""
        if is_reset:
            self._reset(number)
        if number == self._next and self._state_graph:
            state = evaluate(self._state_graph, [*sample, *self._state.values()])
            self._state, self._next = dict(zip(self._state, state, strict=True)), number + 1

    def _reset(self, number: int) -> None:
        if self._next is not None:
            self._state, self._next = dict(zip(self._state, self._model.initial_state, strict=True)), number

    @cached_property
    def _state_graph(self) -> Graph | None:
        graph = Graph(self._model.params, [result for _, result in self._model.state])
        return None if any(map(rounds, graph.nodes)) else graph

    def add(self, number: int, sample: Sequence[Array], run: Replay, is_reset: bool = False) -> None:
        """Take the replay of the sample with this number. `is_reset` says that its state was new."""
        if is_reset:
            self._reset(number)
        if self._next is not None:
            if number != self._next:
                return
            self._next += 1
        state = {param: run.values.get(param, array) for param, array in self._state.items()}
        arguments = [*sample, *state.values()]
        # Shaking a loop is slow, and more runs only widen its bound, so fewer are tried first.
        for shakes in (0, 1, SHAKEN_RUNS):
            walk = self._walk(number, arguments, run, adopts=False, shakes=shakes)
            wrong_result = None if self._proven else self._wrong_result(number, walk, run)
            if not (walk.differing or wrong_result):
                break
        if walk.differing:
            for value, found in walk.differing.items():
                self._suspects.setdefault(value, found)
            # If a layer is right only while the model ignores an earlier difference, it undoes that.
            undoing = self._walk(number, arguments, run, adopts=True).differing.keys() - walk.differing.keys()
            self._excused |= self._leading_to(undoing, walk)

        self._proven = self._proven or wrong_result
        for param, result in self._model.state:
            self._state[param] = walk.known[result].value if result in walk.known else self._state[param]

    def _wrong_result(self, number: int, walk: _Walk, run: Replay) -> WrongLayer | None:
        updates = dict(self._lowered.state)
        ends = [*zip(self._model.outputs, self._lowered.outputs, strict=True)]
        ends += [(result, updates[param]) for param, result in self._model.state if param in updates]
        for value, twin in ends:
            actual = array_of(twin, run.computed)
            legal = Interval.exactly(value.array) if value.is_constant else walk.known.get(value)
            # A result with a twin has been compared, and has then become the device's own.
            is_done = legal and np.array_equal(legal.value, array_of(twin, run.values), equal_nan=True)
            if legal and not is_done:
                compare = partial(_compare_whole, value, actual=actual)
                if wrong := compare(self._bound(value, {value: legal, **walk.known}, compare))[0]:
                    return WrongLayer(number, wrong, twin.node)
        return None

    def wrong_layers(
        self,
        number: int,
        known: dict[Value, Interval],
        run: Replay,
        adopts: bool = False,
        shakes: int = SHAKEN_RUNS,
    ) -> Iterator[WrongLayer]:
        """Evaluate what `known` lacks of the model into it, and yield each layer that its twin differs from.

        The model goes on from each twin that is right, or with `adopts` from any.
        """
        has_differed = False
        for node in (node for node in self._model.nodes if node.outputs[0] not in known):
            inputs = [Interval.exactly(v.array) if v.is_constant else known[v] for v in node.inputs]
            try:
                results = self._results(node, inputs, run, shakes)
            except TypeRuleError:
                if not has_differed:  # A wrong value may well be an index out of range.
                    raise
                return
            for value, legal in zip(node.outputs, results, strict=True):
                known[value] = legal
                for twin in self._twins.get(value, ()):
                    compare = partial(self._compare, value, twin=twin, run=run)
                    wrong, shown = compare(self._bound(value, known, compare))
                    if wrong:
                        has_differed = True
                        yield WrongLayer(number, wrong, self._layers.callers[twin.parts[0].node])  # type: ignore[index]
                    if shown is not None and (adopts if wrong else twin not in self._unsettled):
                        known[value] = Interval.exactly(shown.astype(value.dtype, copy=False))

    def _walk(
        self, number: int, arguments: Sequence[Array], run: Replay, adopts: bool, shakes: int = SHAKEN_RUNS
    ) -> _Walk:
        known = dict(zip(self._model.params, map(Interval.exactly, arguments), strict=True))
        differing: dict[Value, WrongLayer] = {}
        for found in self.wrong_layers(number, known, run, adopts, shakes):
            differing.setdefault(found.wrong.value, found)
        return _Walk(known, differing)

    def _bound(
        self, value: Value, known: Mapping[Value, Interval], compare: Callable[[Interval], _Comparison]
    ) -> Interval:
        """Return what a value's twin may be. Half precision is held to float32 at the outputs instead."""
        if self._in_half or known[value].is_exact:
            return known[value]
        return narrowed(value, known, lambda bound: compare(bound)[0] is None)

    def _results(self, node: Node, inputs: Sequence[Interval], run: Replay, shakes: int) -> list[Interval]:
        """Bound the node's results, unless the lowered graph plainly has the reference's own."""
        twins = [self._twins[value][0] for value in node.outputs if value in self._twins]
        twins = [twin for twin in twins if twin not in self._unsettled]
        is_half = not self._in_half.isdisjoint(node.origin)
        if len(twins) == len(node.outputs) and all(x.is_exact for x in inputs) and not is_half:
            theirs, same = [twin.array(run.computed) for twin in twins], twins[0].parts[0].node
            assert same
            if twins[0].is_same_node and all(
                value.is_constant or np.array_equal(x.value, run.values[value])
                for x, value in zip(inputs, same.inputs, strict=True)
            ):
                return list(map(Interval.exactly, theirs))
            if rounds(node) and all(
                map(np.array_equal, evaluate_node(node, [x.value for x in inputs]), theirs)
            ):
                return list(map(Interval.exactly, theirs))
        return FloatRounding(is_half, shakes=shakes).bound(node, inputs)

    def _compare(self, value: Value, legal: Interval, twin: Twin, run: Replay) -> _Comparison:
        computed = twin.array(run.computed)
        held = Twin([self._layers.outermost.get(part, part) for part in twin.parts]).array(run.values)
        if computed.size != value.type.size:
            return self._compare_part(value, legal, twin, computed), None
        first = None
        orders = zip(arrangements(computed, value.shape), arrangements(held, value.shape), strict=True)
        for candidate, shown in orders:
            if (errors := legal.errors(candidate)) is None:
                return None, shown
            first = first or (Wrong(value, legal.value, candidate, errors), shown)
            if not self._transposes:
                break
        assert first
        has_channels = value.shape and computed.shape[-1:] == value.shape[-1:]
        if has_channels and (first[0].errors[..., self._layers.live_channels(twin.parts[0])] < 0).all():
            return None, None
        # Reshapes and transposes can merge into any order, which leaves only the same numbers to look for.
        if self._transposes and computed.shape != value.shape:
            in_order = legal.map(lambda ends: np.sort(ends, None))
            if in_order.errors(np.sort(computed, None)) is None:
                return None, None
        return first

    def _compare_part(self, value: Value, legal: Interval, twin: Twin, computed: Array) -> Wrong | None:
        """Compare a twin that lacks the rows that nothing reads, or its dead channels."""
        if computed.ndim != value.type.rank:
            return None
        if computed.ndim == 4:
            rows = self._rows_of_tiles(legal, twin, computed)
            legal = legal.map(lambda ends: ends[:, rows])
        if computed.shape == legal.value.shape:
            errors, expected = legal.errors(computed), legal.value
        elif computed.shape[:-1] == legal.value.shape[:-1] and legal.is_exact and not value.type.is_float:
            alike = _fingerprints(computed)[:, None] == _fingerprints(legal.value)
            before = self._channels.get(twin, np.ones_like(alike))
            self._channels[twin] = alike = before & alike
            if alike.any(1).all():
                return None
            expected = legal.value[..., _nearest_channels(computed, legal.value, np.where(alike, 2, before))]
            errors = Interval.exactly(expected).errors(computed)
        else:
            return None
        if errors is not None:
            errors = np.where(self._layers.live_channels(twin.parts[0]), errors, -1)
        return None if errors is None or (errors < 0).all() else Wrong(value, expected, computed, errors)

    def _rows_of_tiles(self, legal: Interval, twin: Twin, computed: Array) -> list[int]:
        """Find the model's rows that a twin holds. Tiles are left out where a later stride skips their rows.

        Each tile takes the first place that suits it. One that is misplaced still shows in the next layer.
        """
        height, live = legal.value.shape[1], self._layers.live_channels(twin.parts[0])
        if not twin.parts[1:] or computed.shape[1] >= height or computed.shape[2] != legal.value.shape[2]:
            return list(range(min(computed.shape[1], height)))

        def suits(tile: Array, start: int) -> bool:
            there = legal.map(lambda ends: ends[:, start : start + tile.shape[1]])
            if tile.shape != there.value.shape:
                return bool(np.isin(_fingerprints(tile)[live], _fingerprints(there.value)).all())
            errors = there.errors(tile)
            return errors is None or bool((errors[..., live] < 0).all())

        rows: list[int] = []
        skipped = 0
        for part in twin.parts:
            done = len(rows)
            tile, gaps = (
                computed[:, done : done + part.shape[1]],
                range(skipped, height - computed.shape[1] + 1),
            )
            skipped = next((gap for gap in gaps if suits(tile, done + gap)), skipped)
            rows += range(done + skipped, done + skipped + part.shape[1])
        return rows

    def _leading_to(self, values: Iterable[Value], walk: _Walk) -> set[Value]:
        """Find the values that feed these with no layer between that was found to be right."""
        found: set[Value] = set()
        pending = list(values)
        while pending:
            for value in node.inputs if (node := pending.pop().node) else ():
                if value not in found and (value in walk.differing or value not in self._twins):
                    found.add(value)
                    pending.append(value)
        return found


def _compare_whole(value: Value, legal: Interval, actual: Array) -> _Comparison:
    errors = legal.errors(actual)
    return None if errors is None else Wrong(value, legal.value, actual, errors), actual


def _position(found: WrongLayer) -> int:
    return found.wrong.value.node.serial if found.wrong.value.node else -1


def _has_half(node: Node) -> bool:
    inner = (each for graph in node.op.functions.values() for each in graph.nodes)
    values = (*node.inputs, *node.outputs)
    return any(value.dtype == "float16" for value in values) or any(map(_has_half, inner))


def _fingerprints(array: Array) -> Array:
    """Hash each channel of an integer tensor."""
    rows = array.reshape(-1, array.shape[-1]).astype(np.uint64)
    return np.asarray(np.random.default_rng(0).integers(2**64, size=len(rows), dtype=np.uint64) @ rows)


def _nearest_channels(part: Array, whole: Array, standing: Array) -> list[int]:
    """Match each channel of `part` with the nearest among those of `whole` that have the best standing."""
    rows = whole.reshape(-1, whole.shape[-1]).astype(np.float64)
    channels = zip(part.reshape(-1, part.shape[-1]).T, standing, strict=True)
    return [
        int(np.where(best == best.max(), np.abs(rows - channel[:, None]).sum(0), np.inf).argmin())
        for channel, best in channels
    ]
