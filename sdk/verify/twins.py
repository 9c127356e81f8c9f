"""Find what the passes have made of each layer's result, by the operators that nodes come from."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache

import numpy as np

from sdk import ops
from sdk.ir import Array, Call, Graph, Node, Value
from sdk.passes.stripes import Adjoin, Rows


@dataclass(frozen=True, eq=False)
class Twin:
    """These values of the lowered graph should hold a layer's result. Several are its row tiles."""

    parts: Sequence[Value]
    is_same_node: bool = False  # The node and its constants are the model's own, unchanged.

    def array(self, values: Mapping[Value, Array]) -> Array:
        arrays = [values[part] for part in self.parts]
        return np.concatenate(arrays, 1) if arrays[1:] else arrays[0]


class LoweredLayers:
    """This views a lowered graph as if its fused groups, composites and regions were inlined."""

    def __init__(self, graph: Graph) -> None:
        self.nodes: list[Node] = []
        self.outermost: dict[Value, Value] = {}  # Each result of a called function is also its caller's.
        self.callers: dict[Node, Node] = {}  # Each node maps to the graph's own node that it runs in.
        self._sources: dict[Value, Value] = {}
        self._users = defaultdict[Value, list[Node | None]](list)
        self._live: dict[Value, Array] = {}
        for node in graph.nodes:
            self._enter(node, node)
        for result in graph.outputs:
            self._users[self._source(result)].append(None)
        self._for_state_alone: set[Node] = set()
        for node in reversed(self.nodes):
            if all(user in self._for_state_alone for v in node.outputs for user in self._users[v]):
                self._for_state_alone.add(node)

    def _source(self, value: Value) -> Value:
        return self._sources.get(value, value)

    def _enter(self, node: Node, caller: Node) -> None:
        if not isinstance(node.op, Call):
            self.nodes.append(node)
            self.callers[node] = caller
            for value in node.inputs:
                self._users[self._source(value)].append(node)
            return
        function = node.op.function
        self._sources.update(zip(function.params, map(self._source, node.inputs), strict=True))
        for member in function.nodes:
            self._enter(member, caller)
        for outer, inner in zip(node.outputs, function.results, strict=True):
            self._sources[outer] = self._source(inner)
            if self.callers.get(self._source(inner).node) is caller:  # type: ignore[arg-type]
                self.outermost[self._source(inner)] = outer

    def twins(self, model: Graph, streamed: Set[int] = frozenset()) -> dict[Value, list[Twin]]:
        """Pair each value that leaves some of the model's operators with those that leave their nodes.

        Only a whole tensor stands for the result of one of the `streamed` operators.
        """
        results = defaultdict[int, list[Value]](list)
        for node in model.nodes:
            for operator in node.origin:
                results[operator] += node.outputs
        found = defaultdict[Value, dict[object, list[Value]]](dict)
        is_tiled = any(isinstance(node.op, Rows | Adjoin) for node in self.nodes)
        last_values = cache(lambda operators: _last_values(model, operators, results))
        for node in itertools.filterfalse(self._changes_precision, self.nodes):
            read = [twin for twin in node.outputs if self._users[twin]]
            for twin in read:
                value = _counterpart(twin, last_values(node.origin), read)
                if value and value.node and self._leaves(twin, value.node.origin):
                    if twin.type.size < value.type.size and node.origin & streamed:
                        continue
                    is_tile = is_tiled and _is_tile(value, twin)
                    key = (type(node.op), twin.dtype, twin.shape[2:]) if is_tile else twin
                    found[value].setdefault(key, []).append(twin)
        return {
            value: [Twin(parts, not parts[1:] and _is_same(value, parts[0])) for parts in groups.values()]
            for value, groups in found.items()
        }

    def unsettled(self, twins: Mapping[Value, Sequence[Twin]]) -> set[Twin]:
        """Find the float twins inside a step whose own result is no twin, but a part of an operator's work.

        The device does not show them, and its rounding of them is first seen in a later step.
        """
        every = [twin for each in twins.values() for twin in each]
        shown = {self.outermost.get(part, part) for twin in every for part in twin.parts}

        def is_hidden(part: Value) -> bool:
            assert part.node
            results = self.callers[part.node].outputs
            is_inner = part.type.is_float and self.outermost.get(part, part) not in results
            return is_inner and any(each.type.is_float and each not in shown for each in results)

        return {twin for twin in every if any(map(is_hidden, twin.parts))}

    def _leaves(self, value: Value, operators: frozenset[int]) -> bool:
        """Return whether the value is read by other operators, and is not a part of these ones' own work."""
        readers = list(self._readers(value))
        inside = [user for user in readers if user and operators & user.origin]
        return len(inside) < len(readers) and self._for_state_alone.issuperset(inside)

    def _changes_precision(self, node: Node) -> bool:
        """Return whether the node only converts its own operator's result to or from half precision."""
        if not isinstance(node.op, ops.Cast) or {node.inputs[0].dtype, node.op.dtype} != {
            "float16",
            "float32",
        }:
            return False
        maker = self._source(node.inputs[0]).node
        return maker is not None and maker.origin == node.origin

    def _readers(self, value: Value) -> Iterator[Node | None]:
        """Yield the value's users, looking past the moves and casts that the compiler has added."""
        for user in self._users[value]:
            if user is None or (user.origin and not self._changes_precision(user)):
                yield user
            else:
                yield from (reader for result in user.outputs for reader in self._readers(result))

    def live_channels(self, value: Value) -> Array:
        """Find the channels that some later layer reads. A pass may leave anything in the others."""
        if not self._live:
            for node in reversed(self.nodes):
                self._live.update({v: self._read_channels(v) for v in node.outputs if v.shape})
        return self._live[value]

    def _read_channels(self, value: Value) -> Array:
        live = np.zeros(value.shape[-1], bool)
        for user in self._users[value]:
            if user is None or user.outputs[1:] or not user.output.shape:
                return np.ones_like(live)
            op, later = user.op, self._live[user.output]
            weights = (
                self._source(user.inputs[1]) if isinstance(op, ops.Conv2D | ops.FullyConnected) else None
            )
            if weights and weights.is_constant and weights.shape[-1] == len(live) and _is_symmetric(weights):
                live |= weights.array[later].reshape(-1, len(live)).any(0)
            elif len(later) == len(live) and _keeps_channels(user):
                live |= later
            else:
                return np.ones_like(live)
        return live


def arrangements(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """Yield the array in `shape`: first as it lies, and then with its axes in each other order that fits."""
    yield array.reshape(shape)
    squeezed, sizes = array.squeeze(), tuple(size for size in shape if size != 1)
    for order in itertools.islice(itertools.permutations(range(squeezed.ndim)), 1, 720):
        if tuple(squeezed.shape[axis] for axis in order) == sizes:
            yield squeezed.transpose(order).reshape(shape)


def _last_values(
    model: Graph, operators: frozenset[int], results: Mapping[int, Sequence[Value]]
) -> list[Value]:
    """Find the values that these operators of the model end in. State is paired by its parameter instead."""

    def is_last(value: Value) -> bool:
        assert value.node
        others = [user.origin for user in model.users[value] if user and user.origin != value.node.origin]
        is_inside = any(origin and origin <= operators for origin in others)
        return not is_inside and (bool(others) or value in model.outputs)

    return list(filter(is_last, dict.fromkeys(value for index in operators for value in results[index])))


def _counterpart(twin: Value, candidates: Sequence[Value], read: Sequence[Value]) -> Value | None:
    """Return the one candidate that `twin` can stand for, or None if that is in doubt.

    `read` has the results of its node that something reads.
    """
    node = twin.node
    assert node
    alike = [v for v in candidates if v.node and type(v.node.op) is type(node.op)]
    if isinstance(node.op, ops.If | ops.While) and alike:
        # Passes drop some of their results, so the others keep only their order.
        candidates = [alike[read.index(twin)]] if len(alike) == len(read) else []
    elif node.outputs[1:] and alike:
        port = node.outputs.index(twin)
        candidates = [v for v in alike if v.node and v.node.outputs[port : port + 1] == (v,)]
    if candidates[1:]:
        candidates = [value for value in candidates if value.type.size == twin.type.size]
    candidates = [value for value in candidates if _is_comparable(value, twin)]
    return candidates[0] if len(candidates) == 1 else None


def _is_comparable(value: Value, twin: Value) -> bool:
    is_alike = (value.type.is_float and twin.type.is_float) or twin.type.with_shape(value.shape) == value.type
    return is_alike and bool(0 < twin.type.size <= value.type.size)


def _is_tile(value: Value, twin: Value) -> bool:
    if twin.type.rank != 4 or twin.type.size == value.type.size:
        return False
    return bool(value.type.rank != 4 or twin.shape[1:3] != value.shape[1:3])


def _is_same(value: Value, twin: Value) -> bool:
    ours, theirs = value.node, twin.node
    assert ours
    assert theirs
    if ours.op != theirs.op or [v.type for v in ours.inputs] != [v.type for v in theirs.inputs]:
        return False
    return all(
        a.is_constant == b.is_constant and (a.data is b.data or np.array_equal(a.array, b.array))
        for a, b in zip(ours.inputs, theirs.inputs, strict=True)
    )


def _is_symmetric(weights: Value) -> bool:
    return not (weights.type.quant and any(weights.type.quant.zero_points))


def _keeps_channels(node: Node) -> bool:
    op = node.op
    if isinstance(op, ops.Reduction):
        return op.axes is not None and not {-1, node.inputs[0].type.rank - 1} & set(op.axes)
    return isinstance(
        op, ops.Elementwise | ops.Pool | ops.DepthwiseConv2D | ops.Reshape | ops.Pad | Rows | Adjoin
    )
