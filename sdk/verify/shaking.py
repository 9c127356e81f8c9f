"""Measure how much rounding matters, by running a graph with random errors of that size."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from sdk import ops
from sdk.ir import Array, Graph, Node, Samples, Value, evaluate
from sdk.ir.evaluate import evaluate_node
from sdk.ops.control import InPlaceBody
from sdk.verify.exact_floats import HALF_UNIT, are_flags, are_kept_by_half, are_unrounded, rounds
from sdk.verify.intervals import Interval

T = TypeVar("T")
Bound: TypeAlias = Callable[[Node, Sequence[Interval]], list[Interval]]

_PICKING = (ops.Movement, ops.Clip, ops.Select, ops.ReduceMax)  # Each result is one of their input elements.


class _Shaken(NamedTuple):
    array: Array
    is_certain: Array = np.array(True)  # No rounding has touched these elements. It is broadcast.


class Shaker:
    """A shaker evaluates a graph with each result moved, up or down at random, by a typical rounding error.

    How far the outputs then move shows how much rounding matters to each, through any number of layers.
    """

    def __init__(self, seed: int, is_mirrored: bool, half: bool, typical_bound: Bound) -> None:
        self._random, self._is_mirrored = np.random.default_rng(seed), is_mirrored
        self._half, self._typical_bound = half, typical_bound

    def outputs(self, graph: Graph, samples: Samples) -> Iterator[list[Array]]:
        """Yield the outputs for each sample in turn, with the state carried over."""
        state, count = list(map(_Shaken, graph.initial_state)), len(graph.outputs)
        for sample in samples:
            with np.errstate(all="ignore"):
                results = self._graph(graph, [*map(_Shaken, sample), *state])
            state = results[count:]
            yield [each.array for each in results[:count]]

    def results(self, node: Node, inputs: Sequence[Interval]) -> list[Array]:
        """Evaluate the node with each element of its inputs at one end of its interval."""
        return [each.array for each in self._node(node, list(map(self._pick, inputs)))]

    def _graph(self, graph: Graph, arguments: Sequence[_Shaken]) -> list[_Shaken]:
        return walk_graph(graph, arguments, _Shaken, self._node)

    def _pick(self, interval: Interval) -> _Shaken:
        if interval.is_exact:
            return _Shaken(interval.value)
        ends = np.where(np.signbit(self._noise(interval.value)), interval.low, interval.high)
        return _Shaken(ends, np.array(False))

    def _node(self, node: Node, inputs: Sequence[_Shaken]) -> list[_Shaken]:
        op, arrays = node.op, [x.array for x in inputs]
        if not rounds(node):
            return _unshaken(node, inputs)
        if isinstance(op, ops.If):
            return self._graph(op.then if arrays[0].item() else op.otherwise, inputs[1:])
        if isinstance(op, ops.While):
            return self._counted_loop(op, op.turns, inputs) if op.turns else self._loop(op, inputs)
        if node.expansion:
            return self._graph(node.expansion, inputs)
        if isinstance(op, ops.Arithmetic | ops.Exp | ops.Tanh | ops.Sqrt):
            return [self._arithmetic(node, inputs)]
        return list(map(self._pick, self._typical_bound(node, list(map(Interval.exactly, arrays)))))

    def _arithmetic(self, node: Node, inputs: Sequence[_Shaken]) -> _Shaken:
        """Two terms that were moved alike would cancel exactly, so only certain ones give an exact result."""
        op, arrays, half = node.op, [x.array for x in inputs], self._half
        (value,) = evaluate_node(node, arrays)
        unit = HALF_UNIT if half else float(np.finfo(value.dtype).eps) / 2
        share = max(2 * unit, 2.0**-20 * isinstance(op, ops.Unary))
        terms = [np.abs(array) for array in arrays]
        kept = are_unrounded(node, value, arrays, [x.is_certain for x in inputs], terms)
        if half:
            kept = kept & are_kept_by_half(value)
        sizes = terms[0] + terms[1] if isinstance(op, ops.Additive) else np.abs(value)
        noise = self._noise(value)
        factors = (noise / 2 + np.copysign(np.float32(0.75), noise)) * share
        moves = np.where(np.isfinite(sizes) & ~kept, sizes, 0) * factors
        return _Shaken(np.asarray(value + moves, value.dtype), kept)

    def _noise(self, like: Array) -> Array:
        """Draw a number from -1 to 1 for each element."""
        noise = np.asarray(2 * self._random.random(like.shape, np.float32) - 1)
        return -noise if self._is_mirrored else noise

    def _counted_loop(self, op: ops.While, turns: int, inputs: Sequence[_Shaken]) -> list[_Shaken]:
        body = InPlaceBody(op.body)
        values = [
            _Shaken(x.array.copy(), np.array(x.array.dtype.kind != "f")) if at in body.lists else x
            for at, x in enumerate(inputs)
        ]
        for _ in range(turns):
            results = self._graph(body.graph, values)
            body.set_items([each.array for each in results])
            values = results[: len(values)]
        return values

    def _loop(self, op: ops.While, inputs: Sequence[_Shaken]) -> list[_Shaken]:
        """A loop that waits to converge may never end when shaken, so it ends soon after the plain one."""
        shaken, plain, spare = list(inputs), [x.array for x in inputs], 16
        for iteration in itertools.count():
            if not (spare and self._graph(op.condition, shaken)[0].array.item()):
                break
            shaken = self._graph(op.body, shaken)
            if iteration >= 256 and evaluate(op.condition, plain)[0].item():
                plain = evaluate(op.body, plain)
            elif iteration >= 256:
                spare -= 1
        return shaken


def _unshaken(node: Node, inputs: Sequence[_Shaken]) -> list[_Shaken]:
    """Evaluate a node that does not round, and find which elements of its results are still certain."""
    results = evaluate_node(node, [x.array for x in inputs])
    doubts = [x.is_certain for x in inputs if not x.is_certain.all()]
    stops_at_one = isinstance(node.op, ops.Relu0To1) or (isinstance(node.op, ops.Clip) and node.op.high == 1)
    if doubts and (stops_at_one or isinstance(node.op, ops.Minimum)):  # This may make a mask.
        return [_Shaken(results[0], are_flags(results[0]))]
    if isinstance(node.op, _PICKING) and node.output.type.is_float and any(each.any() for each in doubts):
        holed = [
            x.array if x.is_certain.all() else np.where(x.is_certain, x.array, np.nan).astype(x.array.dtype)
            for x in inputs
        ]
        return [_Shaken(results[0], np.asarray(evaluate_node(node, holed)[0] == results[0]))]
    is_certain = not doubts or getattr(node.op, "is_discrete", False)
    return [_Shaken(each, np.array(is_certain or each.dtype.kind != "f")) for each in results]


def walk_graph(
    graph: Graph,
    arguments: Sequence[T],
    of_constant: Callable[[Array], T],
    of_node: Callable[[Node, Sequence[T]], Sequence[T]],
) -> list[T]:
    known = dict(zip(graph.params, arguments, strict=True))

    def read(value: Value) -> T:
        return of_constant(value.array) if value.is_constant else known[value]

    for node in graph.nodes:
        known.update(zip(node.outputs, of_node(node, list(map(read, node.inputs))), strict=True))
    return list(map(read, graph.results))
