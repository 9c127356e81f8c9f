"""How far legal rounding can move each element of a result: a running error bound through the primitives."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np

from sdk import ops
from sdk.ir import Array, Node, TypeRuleError, Value
from sdk.ir.evaluate import evaluate_node
from sdk.ops.rules import dequantize_array
from sdk.verify.compare import largest_magnitude
from sdk.verify.exact_floats import (
    HALF_UNIT,
    are_kept_by_half,
    are_unrounded,
    counts_flags,
    inner_nodes,
    rounds,
)
from sdk.verify.intervals import TINY, Interval
from sdk.verify.shaking import Shaker, walk_graph
from sdk.verify.spans import KEEP_ORDER, contenders, elementwise_span, indices_are_exact

SHAKEN_RUNS = 4
SHAKEN_MARGIN = 8  # A device may be this many times as far from the reference as the furthest shaken run.
FALLBACK_TOLERANCE = 1e-4  # For an operator with no rule here, as a share of its largest result.

_PLAINLY_NEAR = 2.0**-17  # One shaken tanh is allowed as much.
_HALF_UNDERFLOW = 2.0**-24
_HALF_RUN = 17  # A kernel may sum this many products in half precision before it widens the sum.
_WORST = 16  # A bound allows this many times the error that a long sum or a function typically has.


_layer_counts = WeakKeyDictionary[Node, int]()


def _layers(node: Node) -> int:
    """Count the float matrix products that may follow each other in the node. A loop counts as many."""
    if node not in _layer_counts:
        own = 99 if isinstance(node.op, ops.While) else isinstance(node.op, ops.Matrix)
        _layer_counts[node] = own + sum(map(_layers, inner_nodes(node))) if rounds(node) else 0
    return _layer_counts[node]


@dataclass(frozen=True)
class FloatRounding:
    """This models a device's float arithmetic. With `half`, any float32 tensor may be held in float16.

    A loop's bound is measured on `shakes` runs. `shown` has the device's own results, where a
    node's bounds serve only to check those.
    """

    half: bool = False
    slack: float = _WORST
    shakes: int = SHAKEN_RUNS
    shown: Mapping[Value, Array] = field(default_factory=dict)

    def bound(self, node: Node, inputs: Sequence[Interval]) -> list[Interval]:
        """Return what each result of the node may be, given what its inputs may be."""
        if all(x.is_exact for x in inputs) and not (self.half or rounds(node)):
            return list(map(Interval.exactly, evaluate_node(node, [x.value for x in inputs])))
        with np.errstate(all="ignore"):
            if not self.half:
                return self._bound(node, inputs)
            return list(map(_halved, self._bound(node, list(map(_halved, inputs)))))

    def _bound(self, node: Node, inputs: Sequence[Interval]) -> list[Interval]:
        op = node.op
        if isinstance(op, ops.If | ops.While) or _layers(node) > 2:
            return self._by_shaking(node, inputs)
        if node.expansion:
            inner = self._bound_inner if self.half else self.bound
            return walk_graph(node.expansion, inputs, Interval.exactly, inner)
        if isinstance(op, ops.Elementwise):
            return [self._elementwise(node, inputs)]
        values = evaluate_node(node, [x.value for x in inputs])
        if not indices_are_exact(node, inputs):
            return [Interval.exactly(value).opened() for value in values]
        if counts_flags(node, inputs):
            return [Interval.exactly(values[0])]
        if isinstance(op, KEEP_ORDER):
            return [self._ordered(node, inputs, values[0])]
        if isinstance(op, ops.ArgReduction):
            return [contenders(op, inputs[0], values[0])]
        if isinstance(op, ops.Matrix) and node.output.type.is_float:
            return [self._matrix(node, op, inputs, values[0])]
        if isinstance(op, ops.Softmax) and node.output.type.is_float and values[0].size:
            return [self._softmax(node, op, inputs[0], values[0])]
        return self._unknown(node, inputs, values)

    def _bound_inner(self, node: Node, inputs: Sequence[Interval]) -> list[Interval]:
        return self.bound(node, inputs) if rounds(node) else FloatRounding().bound(node, inputs)

    def _unit(self, node: Node) -> float:
        """Return the greatest relative error of one rounding."""
        if self.half:
            return HALF_UNIT
        return float(np.finfo(next(value.dtype for value in node.outputs if value.type.is_float)).eps) / 2

    def _underflow(self, node: Node) -> float:
        return _HALF_UNDERFLOW if self._unit(node) == HALF_UNIT else TINY

    def _rounded(self, node: Node, result: Interval, error: Array | float) -> Interval:
        return result.widened(error + 2 * self._unit(node) * result.magnitude, self._underflow(node))

    @property
    def _function_error(self) -> float:
        """A function such as exp may be a polynomial or a library's, with this relative error."""
        return 16 * self.slack * 2.0**-24

    def _sum_error(self, count: int, magnitudes: Array, total: Array, unit: float = 2.0**-24) -> Array:
        """Bound the error of `count` terms summed in any order.

        Errors mostly cancel, and so grow as the root of the count. Those of like terms add up instead.
        """
        walk = min(count + 4, self.slack * (4 + math.sqrt(count) / 2))
        return np.asarray(unit * (walk * magnitudes + count / 2 * np.abs(total.astype(np.float64))))

    def _elementwise(self, node: Node, inputs: Sequence[Interval]) -> Interval:
        op, given = node.op, inputs
        (value,) = evaluate_node(node, [x.value for x in inputs])
        is_function = rounds(node) and not isinstance(op, ops.Arithmetic | ops.Cast)
        if is_function and isinstance(op, ops.Unary):  # Reducing the argument rounds it.
            inputs = [x.widened(4 * self._unit(node) * x.magnitude) for x in inputs]
        result = elementwise_span(node, inputs, value)
        if not rounds(node):
            return result
        error: Array | float = 0
        sizes = [x.magnitude for x in given]
        if isinstance(op, ops.Additive):  # A kernel may add in another order, or fuse a product into the sum.
            error = self._unit(node) * sum(np.nan_to_num(size, posinf=0) for size in sizes)
        elif isinstance(op, ops.Sin | ops.Cos):
            error = self._function_error + inputs[0].radius ** 2
        elif is_function:
            error = self._function_error * result.magnitude
        elif isinstance(op, ops.Div):  # It may be a product with a reciprocal.
            error = 4 * self._unit(node) * result.magnitude
        certain = [x.low == x.high for x in given]
        unrounded = are_unrounded(node, value, [x.value for x in given], certain, sizes)
        return result.where(unrounded, self._rounded(node, result, error))

    def _ordered(self, node: Node, inputs: Sequence[Interval], value: Array) -> Interval:
        op, result = node.op, Interval.exactly(value)
        if not all(x.is_exact for x in inputs):
            sides = ([x.low for x in inputs], [x.high for x in inputs])
            result = Interval.spanning(value, [evaluate_node(node, side)[0] for side in sides])
        if not rounds(node):
            return result
        plain = Node(replace(op, activation="none"), node.inputs) if isinstance(op, ops.Pool) else node
        terms = [x.magnitude if x.value.dtype.kind == "f" else x.value for x in inputs]
        magnitudes = np.reshape(plain.op.compute(plain, *terms), value.shape)
        if isinstance(op, ops.Pool):
            count = math.prod(op.size)
        elif isinstance(op, ops.CumSum):
            count = value.shape[op.axis]
        else:
            count = inputs[-1].value.size // (max(value.size, 1) if isinstance(op, ops.Sum) else 1)
        return self._rounded(node, result, self._sum_error(count, magnitudes, value, self._unit(node)))

    def _matrix(self, node: Node, op: ops.Matrix, inputs: Sequence[Interval], value: Array) -> Interval:
        x, weights, *bias = inputs
        if node.inputs[1].type.quant:
            weights = weights.map(lambda stored: dequantize_array(stored, node.inputs[1].type))
        sizes, gains = x.magnitude, weights.magnitude
        products = op.products(node, sizes, gains)
        count = max(op.multiply_accumulates(node) // max(value.size, 1), 1)
        if isinstance(op, ops.TransposeConv2D):
            count = math.prod(gains.shape[1:])
        # What the activation cut off is needed, since rounding may bring it back.
        is_cut = op.activation != "none" or (
            op.saturate and largest_magnitude(value) == np.finfo(value.dtype).max
        )
        total = value
        if is_cut:
            plain = Node(replace(op, activation="none", saturate=False, dtype="float64"), node.inputs)
            (total,) = evaluate_node(plain, [each.value for each in inputs])
        error = self._sum_error(count, products + sum(b.magnitude.reshape(-1) for b in bias), total)
        if self.half or node.inputs[0].dtype == "float16":
            error += HALF_UNIT * max(min(count, _HALF_RUN) * self.slack / _WORST / 2, 1) * products
            largest = largest_magnitude(gains) * (1 + largest_magnitude(sizes))
            error += _HALF_UNDERFLOW * 2 * _HALF_RUN * math.sqrt(count) * largest * self.slack / _WORST
        if not x.is_exact:
            error += op.products(node, x.radius, gains)
        if not weights.is_exact:
            error += op.products(node, sizes, weights.radius)
        error += sum(b.radius.reshape(-1) for b in bias if not b.is_exact)
        result = self._rounded(node, Interval.exactly(total), error)
        if not (x.is_exact and weights.is_exact):
            result = result.opened(~np.isfinite(error))
        limits = op.result_range(node.output.type)
        clamped = result.map(lambda ends: np.clip(ends, *limits).astype(value.dtype))
        return replace(clamped, value=value).opened(result.unbounded)

    def _softmax(self, node: Node, op: ops.Softmax, x: Interval, value: Array) -> Interval:
        logits = (x.value.astype(np.float64) - x.value.max(-1, keepdims=True)) * op.beta
        doubt = abs(op.beta) * x.radius + 8 * self._unit(node) * np.nan_to_num(np.abs(logits), posinf=0)
        least, most = np.exp(logits - doubt), np.exp(logits + doubt)
        ends = least / most.sum(-1, keepdims=True), np.minimum(most / least.sum(-1, keepdims=True), 1)
        result = Interval.spanning(value, [end.astype(value.dtype) for end in ends])
        share = self._function_error + value.shape[-1] * self._unit(node)
        return self._rounded(node, result, share * result.magnitude)

    def _unknown(self, node: Node, inputs: Sequence[Interval], values: Sequence[Array]) -> list[Interval]:
        results = list(map(Interval.exactly, values))
        if not all(x.is_exact for x in inputs):
            sides = [
                evaluate_node(node, side) for side in ([x.low for x in inputs], [x.high for x in inputs])
            ]
            results = [Interval.spanning(value, ends) for value, *ends in zip(values, *sides, strict=True)]
        if not rounds(node):
            return results
        if isinstance(node.op, ops.ReduceProd):
            sizes = np.abs(inputs[0].value.astype(np.float64))
            least, most = (node.op.compute(node, each) for each in (sizes, sizes + inputs[0].radius))
            error = most - least + node.op.count(node.inputs[0].type) * self._unit(node) * most
            return [self._rounded(node, results[0], error.reshape(values[0].shape))]
        if isinstance(node.op, ops.signal.Fourier):  # Each result is a sum over its whole row.
            stages = 2 * math.log2(node.op.length) * self.slack / _WORST + 2
            errors = stages * self._unit(node) * inputs[0].magnitude + inputs[0].radius
            return [self._rounded(node, results[0], 2 * errors.sum(-1, keepdims=True))]
        share = FALLBACK_TOLERANCE * self.slack / _WORST
        return [
            self._rounded(node, each, share * largest_magnitude(each.value))
            if each.value.dtype.kind == "f"
            else each
            for each in results
        ]

    def _by_shaking(self, node: Node, inputs: Sequence[Interval]) -> list[Interval]:
        """Measure the bound, since one that is carried through layer after layer soon allows anything."""
        values = evaluate_node(node, [x.value for x in inputs])
        runs: list[list[Array]] = []
        bounds = list(map(_plainly_near, values))
        for shaker in shakers(self.half)[: self.shakes]:
            # Runs are slow, so a bound that holds the device's results already is enough.
            shown = [(x, self.shown[v]) for x, v in zip(bounds, node.outputs, strict=True) if v in self.shown]
            if shown and all(bound.errors(array) is None for bound, array in shown):
                break
            with suppress(TypeRuleError):
                runs.append(shaker.results(node, inputs))
            bounds = list(map(_measured, values, *runs))
        return bounds


def _plainly_near(value: Array) -> Interval:
    """Return a bound so narrow that what lies inside needs no measuring. A few huge masks do not widen it."""
    if value.dtype.kind != "f" or not value.size:
        return Interval.exactly(value)
    sizes = np.nan_to_num(np.abs(value), posinf=0)
    return Interval.exactly(value).widened(_PLAINLY_NEAR * (sizes + np.median(sizes)), TINY)


def _measured(value: Array, *shaken: Array) -> Interval:
    seen = Interval.spanning(value, shaken)
    if value.dtype.kind != "f":
        return seen
    # Four runs may all fall near the reference in a few elements of many.
    usual = min(np.median(seen.radius) if value.size else 0, FALLBACK_TOLERANCE)
    return seen.widened(SHAKEN_MARGIN * np.nan_to_num(seen.radius + usual, nan=0), TINY)


def shakers(half: bool = False) -> list[Shaker]:
    """The first two mirror each other, so that a value at the edge of a clamp is seen to go both ways."""
    typical = FloatRounding(half, slack=1).bound
    return [Shaker(max(number, 1), number == 0, half, typical) for number in range(SHAKEN_RUNS)]


def _halved(x: Interval) -> Interval:
    if x.value.dtype.kind != "f":
        return x
    is_kept = (x.low == x.high) & are_kept_by_half(x.value)
    return x.where(is_kept, x.widened(2 * HALF_UNIT * x.magnitude, _HALF_UNDERFLOW))
