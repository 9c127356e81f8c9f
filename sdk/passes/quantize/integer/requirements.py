"""What the types of a float graph's values should obey, for few operators and for accuracy."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdk import ops
from sdk.ir import Graph, Node, Quant, TensorType, Value
from sdk.ops.movement import unshaped
from sdk.ops.rules import activation_range
from sdk.passes.quantize.integer.curve import Curve
from sdk.passes.quantize.integer.forms import FIXED, KEEPS_TYPE
from sdk.passes.quantize.integer.precision import cell_states, repeated_layers, wide_values
from sdk.passes.quantize.integer.storage import Range, stored_type

_EVERYTHING = (-math.inf, math.inf)
# Past these, a logistic function or a tanh is within 1/2,900 of its limit.
_SATURATION = {ops.Logistic: 8.0, ops.Tanh: 4.0}
_GATE_LIMITS = [(-reach, reach) for reach in _SATURATION.values()]
_GREATEST_CELL = 32.0
_NEGLIGIBLE_SCORE = 12  # Softmax gives no weight to a score this far below another.
_DEPTH_OF_A_MASK = 8  # A term is a mask if it goes this many times lower than it need.


@dataclass(frozen=True)
class Constraints:
    """Every float32 value that is not a constant is in one of `groups`, whose members share a type.

    Only inputs that the model casts to integers are in none, and so stay float.

    `fixed` has the quantisation that an operator gives its result, for int8 and for int16. The values in
    `wide` need int16. No reader of a value in `limits` can tell apart the numbers outside that range.
    `masked` has the sums before a softmax, of which one term may be a mask. `cells` hold the
    states of LSTMs, which are saturated.
    """

    groups: Sequence[tuple[Value, ...]]
    fixed: Mapping[Value, Mapping[str, Quant]]
    wide: frozenset[Value]
    limits: Mapping[Value, Range]
    masked: Sequence[Node] = ()
    cells: frozenset[Value] = frozenset()

    def types(self, ranges: Mapping[Value, Range], wide: Collection[Value] = ()) -> dict[Value, TensorType]:
        """Return the types that hold `ranges`: int8, but for those in `wide` and those that need int16."""
        types, narrowed = {}, dict(self._without_masks(ranges))
        ranges = {**ranges, **self._saturated_cells(ranges)}
        for group in self.groups:
            dtype = "int16" if any(value in self.wide or value in wide for value in group) else "int8"
            shared = [value for value in group if value in narrowed] or group
            ends = [
                min(max(end, self.limits.get(value, _EVERYTHING)[0]), self.limits.get(value, _EVERYTHING)[1])
                for value in shared
                if value in ranges
                for end in narrowed.get(value, ranges[value])
            ]
            if ends:
                if dtype == "int16" and all(self.limits.get(value) in _GATE_LIMITS for value in group):
                    ends = [*_GATE_LIMITS[0]]  # Gates are quickest with steps of 2^-12.
                fixed = (self.fixed[value][dtype] for value in group if value in self.fixed)
                quant = next(fixed, None) or stored_type((), dtype, min(ends), max(ends)).quant
                types.update({value: TensorType(value.shape, dtype, quant) for value in group})
        return types

    def _saturated_cells(self, ranges: Mapping[Value, Range]) -> dict[Value, Range]:
        """A few cells count far past where tanh is flat, and would leave the others too coarse to decay."""
        joins = (v.node for v in self.cells if v.node and isinstance(v.node.op, ops.Concat))
        others = [ranges[v] for node in joins for v in node.inputs if v in ranges and v not in self.cells]
        most = max([_GREATEST_CELL, *(abs(end) for ends in others for end in ends)])
        return {v: (max(ranges[v][0], -most), min(ranges[v][1], most)) for v in self.cells if v in ranges}

    def _without_masks(self, ranges: Mapping[Value, Range]) -> Iterator[tuple[Value, Range]]:
        """A mask adds a huge negative number, but need only put a score well below all the others."""
        for node in self.masked:
            terms = {
                v: (v.array.min(), v.array.max()) if v.is_constant else ranges.get(v, (0, 0))
                for v in node.inputs
            }
            mask, scores = sorted(node.inputs, key=lambda value: terms[value][0])
            (low, high), (lowest, highest) = terms[scores], terms[mask]
            least = low - high - _NEGLIGIBLE_SCORE
            if lowest < _DEPTH_OF_A_MASK * least and highest > least:
                yield mask, (least, highest)
                yield node.output, (low - _NEGLIGIBLE_SCORE, high + max(highest, 0))


def constraints(graph: Graph) -> Constraints:
    """Return the constraints on the values of a graph from `quantizable`."""
    values = [value for value in graph.users if _is_stored(value)]
    fixed = {
        node.output: FIXED[type(node.op)]
        for node in graph.nodes
        if type(node.op) in FIXED and _is_stored(node.output) and not _weighs_attention(node, graph)
    }
    masked = [
        source
        for node in graph.nodes
        if isinstance(node.op, ops.Softmax)
        and (source := unshaped(node.inputs[0]).node)
        and source.op == ops.Add()
        and _is_stored(source.output)
    ]
    wide = wide_values(graph) | {node.output for node in masked}
    groups = _Groups(values)
    for node in graph.nodes:
        if isinstance(node.op, KEEPS_TYPE) and _is_stored(node.inputs[0]):
            groups.join([node.inputs[0], *filter(_is_stored, node.outputs)])
    inputs = set(graph.inputs)
    for alike in _better_alike(graph, groups, wide):
        members = [value for each in alike for value in groups.of[each]]
        # An input is int8, and a fixed type may not hold the others.
        if (
            len({any(v in wide for v in groups.of[each]) for each in alike}) == 1
            and not fixed.keys() & members
        ):
            groups.join(alike)
    for param, update in graph.state:
        if _is_stored(param) and _is_stored(update):
            groups.join([param, update])
    order = {value: index for index, value in enumerate(values)}
    distinct = {id(groups.of[value]): groups.of[value] for value in values}.values()
    stored = (group for group in distinct if not _holds_identifiers(group, graph, inputs))
    found = [tuple(sorted(group, key=order.__getitem__)) for group in stored]
    widened = (group for group in found if wide.intersection(group) and not inputs.intersection(group))
    needs_int16 = frozenset(value for group in widened for value in group)
    cells = frozenset(cell_states(graph, needs_int16))
    return Constraints(found, fixed, needs_int16, _limits(graph), masked, cells)


def _holds_identifiers(group: Sequence[Value], graph: Graph, inputs: Collection[Value]) -> bool:
    """A Keras Embedding takes its tokens as floats by default. Rounded, they would become other tokens."""
    casts = (user for value in group for user in graph.users[value] if user and isinstance(user.op, ops.Cast))
    return any(value in inputs for value in group) and any("int" in cast.output.dtype for cast in casts)


def _is_stored(value: Value) -> bool:
    return value.dtype == "float32" and not value.is_constant


class _Groups:
    def __init__(self, values: Iterable[Value]) -> None:
        self.of = {value: [value] for value in values}

    def join(self, values: Sequence[Value]) -> None:
        largest = max((self.of[value] for value in values), key=len)
        for value in values:
            if (group := self.of[value]) is not largest:
                largest += group
                self.of.update(dict.fromkeys(group, largest))


def _weighs_attention(node: Node, graph: Graph) -> bool:
    """Attention spreads over many tokens, so that 256ths are too coarse for its weights."""
    readers = list(graph.users[node.output])
    for reader in readers:
        if reader and isinstance(reader.op, ops.Strided):
            readers += graph.users[reader.output]
    return isinstance(node.op, ops.Softmax) and any(r and isinstance(r.op, ops.MatMul) for r in readers)


def _better_alike(graph: Graph, groups: _Groups, wide: set[Value]) -> Iterator[list[Value]]:
    """Yield values that save an operator, or a copy of some weights, if they have one type."""
    for node in graph.nodes:
        if isinstance(node.op, ops.Concat | ops.Minimum | ops.Maximum | ops.Select | ops.Relu | ops.Clip):
            for value in filter(_is_stored, node.inputs if _is_stored(node.output) else ()):
                # Any other reader would lose the finer scale.
                readers = (user for member in groups.of[value] for user in graph.users[member])
                is_passed_on = all(r is node or (r and isinstance(r.op, KEEPS_TYPE)) for r in readers)
                if is_passed_on:
                    yield [value, node.output]
    for steps in repeated_layers(graph):
        for step in steps:
            yield [steps[-1].output, step.output]
            if step.inputs[0] in wide and steps[-1].inputs[0] in wide:
                yield [steps[-1].inputs[0], step.inputs[0]]


def _limits(graph: Graph) -> dict[Value, Range]:
    wanted: dict[Value, list[Range]] = defaultdict(list, {value: [_EVERYTHING] for value in graph.results})

    def needed(values: Iterable[Value]) -> Range:
        ends = [end for value in values for each in wanted[value] for end in each]
        return min(ends, default=-math.inf), max(ends, default=math.inf)

    for node in reversed(graph.nodes):
        op, reach = node.op, _EVERYTHING
        if isinstance(op, ops.Logistic | ops.Tanh):
            reach = -_SATURATION[type(op)], _SATURATION[type(op)]
        elif isinstance(op, ops.Relu) and node.output.type.is_float:
            reach = activation_range(op.activation, node.output.type)
        elif isinstance(op, Curve):
            reach = _between_flat_ends(op)
        elif isinstance(op, ops.HardSwish):
            reach = -3, math.inf
        elif isinstance(op, ops.Clip):
            reach = op.low, op.high
        elif isinstance(op, ops.Movement | ops.Split | ops.MaxPool2D) and not isinstance(op, ops.OneHot):
            reach = needed(node.outputs)
        for value in node.inputs:
            wanted[value].append(reach)
    limits = {value: needed([value]) for value in graph.users if _is_stored(value)}
    return {value: reach for value, reach in limits.items() if reach != _EVERYTHING}


def _between_flat_ends(curve: Curve) -> Range:
    """Find where a function starts and stops changing, as a hard sigmoid does, if that is near zero."""
    far = np.geomspace(16, 1e6, 64)
    x = np.concatenate([-far[::-1], np.arange(-15, 15.1, 1 / 8), far])
    y = curve.of_reals(x)
    steps = np.flatnonzero(y[1:] != y[:-1])
    low, high = (x[steps[0]], x[steps[-1] + 1]) if steps.size else _EVERYTHING
    return float(low) if -16 < low < 0 else -math.inf, float(high) if 0 < high < 16 else math.inf
