"""The outputs that the device should return, and how far rounding may move each of their elements."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from sdk.compiler.compiled import Compiled
from sdk.compiler.operation_count import count_operations
from sdk.ir import Array, Graph, Node, Samples, TypeRuleError, Value, run
from sdk.ir.evaluate import Observer
from sdk.passes.mixed_precision import HalfTolerance, unsuitable_input
from sdk.verify.compare import Mismatch, largest_magnitude, mismatch_in
from sdk.verify.constant_outputs import constant_outputs
from sdk.verify.exact_floats import rounds
from sdk.verify.intervals import TINY, Interval
from sdk.verify.rounding import FALLBACK_TOLERANCE, SHAKEN_MARGIN, shakers
from sdk.verify.samples.cost import estimated_seconds

_MOST_SHAKEN = 8
_SHAKING_OPERATIONS = 100_000_000  # Larger models have fewer samples shaken.
_SHAKING_SECONDS = 0.5  # So have those of many small steps, by the estimated time of their plain runs.


@dataclass(frozen=True)
class Reference:
    """The device's outputs are held to the numpy evaluation of this graph, on these samples."""

    graph: Graph
    samples: Samples
    allowed: float = 0  # The user's tolerance for a target that is not exact, in each output's own units.
    half: bool = False  # The device computes in float16, and must stay near this graph's float32.

    @classmethod
    def of(cls, compiled: Compiled, samples: Samples) -> Self:
        """Return the reference for a compiled model, which is its graph as it was imported."""
        return cls(compiled.model.graph, samples, compiled.tolerance, compiled.options.precision == "fp16")

    @cached_property
    def is_exact(self) -> bool:
        """A right device has every bit of the reference, unless the model computes in floats."""
        return not (self.half or any(map(rounds, self.graph.nodes)))

    @cached_property
    def discrete_outputs(self) -> set[int]:
        """Find the outputs that follow a discrete step on computed floats, which rounding can change."""
        graph, after = self.graph, set[Value]()
        if not self.is_exact:
            after = {value for node in graph.nodes if _decides_on_floats(node) for value in node.outputs}
        pending, states = list(after), {result: param for param, result in graph.state}
        while pending:
            value = pending.pop()
            reached = {result for user in graph.users[value] if user for result in user.outputs}
            pending += (new := (reached | {states.get(value, value)}) - after)
            after |= new
        return {index for index, value in enumerate(graph.outputs) if value in after}

    @cached_property
    def constant_outputs(self) -> frozenset[int]:
        return constant_outputs(self.graph)

    @property
    def rounding_matters(self) -> bool:
        return bool(self.discrete_outputs)

    def outputs(self, observer: Observer | None = None) -> Samples:
        try:
            return run(self.graph, self.samples, observer)
        except TypeRuleError as error:
            raise unsuitable_input(error) from None

    def expectation(self, expected: Samples | None = None, most: int = _MOST_SHAKEN) -> "Expectation":
        """Measure the tolerances on up to `most` samples. `expected` saves computing the outputs again."""
        expected = self.outputs() if expected is None else expected
        in_time = int(_SHAKING_SECONDS / estimated_seconds(self.graph))
        affordable = min(_SHAKING_OPERATIONS // max(count_operations(self.graph), 1), in_time)
        count = min(max(affordable, 2 if in_time else 1), most)
        return Expectation(self, expected, [] if self.is_exact else self._measured(expected[:count]))

    def _measured(self, expected: Samples) -> Samples:
        seen: list[list[list[Array]]] = [[[] for _ in outputs] for outputs in expected]
        for shaker in shakers():
            with suppress(TypeRuleError):  # Shaking has moved an index out of range.
                for outputs, results in zip(seen, shaker.outputs(self.graph, self.samples), strict=False):
                    for runs, result in zip(outputs, results, strict=True):
                        runs.append(result)
        with np.errstate(invalid="ignore"):
            return [list(map(_tolerance, *pair)) for pair in zip(expected, seen, strict=True)]


def _tolerance(value: Array, shaken: Sequence[Array]) -> Array:
    radius = np.nan_to_num(Interval.spanning(value, shaken).radius, nan=0, posinf=np.inf)
    if value.dtype.kind == "f" and radius.any():
        # In a few elements of many, two layers' moves cancel in every run, though the device still rounds.
        radius = np.maximum(radius, np.nan_to_num(np.abs(value), posinf=0) * (np.finfo(value.dtype).eps / 2))
    return np.asarray(SHAKEN_MARGIN * radius + TINY if value.dtype.kind == "f" else radius)


@dataclass(frozen=True)
class Expectation:
    """This has the reference's outputs, and for the first samples each element's `measured` tolerance."""

    reference: Reference
    outputs: Samples
    measured: Samples

    def tolerances(self, number: int, outputs: Sequence[Array]) -> list[Array]:
        """Return how far a right device may be from each element of `outputs`, the reference's for a sample.

        Past the measured samples this is an estimate. An infinite tolerance means that rounding decides all.
        """
        reference, found = self.reference, []
        for index, output in enumerate(outputs):
            tolerance = np.asarray(reference.allowed, np.float64)
            if number < len(self.measured):
                tolerance = np.maximum(tolerance, self.measured[number][index])
            if self.measured and output.dtype.kind == "f":
                tolerance = np.maximum(tolerance, self._usual[index])
                magnitudes = np.nan_to_num(np.abs(output.astype(np.float64)), posinf=0)
                if number >= len(self.measured):
                    tolerance = tolerance + FALLBACK_TOLERANCE * magnitudes
                if reference.half:
                    tolerance = np.maximum(tolerance, self._half_tolerance(index, output))
            found.append(np.asarray(tolerance))
        return found

    def plain_tolerances(self, number: int, outputs: Sequence[Array]) -> list[Array]:
        """Return the tolerances within which outputs need no further look, however much rounding matters."""
        reference, found = self.reference, []
        for index, tolerance in enumerate(self.tolerances(number, outputs)):
            most = np.asarray(max(reference.allowed, FALLBACK_TOLERANCE * self.peaks[index]))
            if reference.half and outputs[index].dtype.kind == "f":
                most = np.maximum(most, self._half_tolerance(index, outputs[index]))
            found.append(np.asarray(np.minimum(tolerance, most)))
        return found

    def useful_tolerances(self, number: int, outputs: Sequence[Array], noise: float = 0) -> list[Array]:
        """Return the tolerances, cut to where they would still catch a fault, though never below `noise`."""
        found = self.plain_tolerances(number, outputs)
        for index, tolerance in enumerate(self.tolerances(number, outputs)):
            if (
                self.measured
                and outputs[index].dtype.kind == "f"
                and index not in self.reference.discrete_outputs
            ):
                widest = np.maximum(self._half_tolerance(index, outputs[index]), max(noise, TINY))
                found[index] = np.maximum(found[index], np.minimum(tolerance, widest))
        return found

    def beyond_rounding(
        self, number: int, expected: Sequence[Array], actual: Sequence[Array], times: float = 1
    ) -> list[Mismatch]:
        """Compare the outputs that follow no discrete step, with `times` their tolerances."""
        tolerances = [
            np.inf if index in self.reference.discrete_outputs else tolerance * times
            for index, tolerance in enumerate(self.tolerances(number, expected))
        ]
        return compare_outputs(number, expected, actual, tolerances)

    @cached_property
    def peaks(self) -> list[float]:
        """Return each output's largest magnitude in any sample, since an empty mask sets no scale."""
        return [max(map(largest_magnitude, arrays)) for arrays in zip(*self.outputs, strict=True)]

    @property
    def reported_tolerance(self) -> float:
        """Return the user's tolerance if one is in use, and else the widest, relative to its output's peak.

        Where an output's elements differ by orders of magnitude, most have a far smaller one. It is 0 if all
        outputs are discrete, as classes are.
        """
        if self.reference.allowed or self.reference.is_exact:
            return self.reference.allowed
        shares, least = [0.0], float(np.finfo(np.float32).eps)
        for number, outputs in enumerate(self.outputs[: len(self.measured)]):
            pairs = zip(self.tolerances(number, outputs), self.plain_tolerances(number, outputs), strict=True)
            for index, (tolerance, plain) in enumerate(pairs):
                # The other outcome of a discrete step is no matter of degree.
                is_discrete = index in self.reference.discrete_outputs
                widest = float((plain if is_discrete else tolerance).max(initial=0))
                if outputs[index].dtype.kind != "f":
                    continue
                if widest > TINY:
                    shares += [least, widest / self.peaks[index] if widest < self.peaks[index] else 1.0]
                elif not is_discrete:
                    shares.append(least)
        return float(f"{max(shares):.2g}")

    @cached_property
    def _usual(self) -> list[Array]:
        """A few shaken runs may all fall near an element, but hardly in most of the samples."""
        by_output = (np.sort(np.stack(arrays), 0) for arrays in zip(*self.measured, strict=True))
        medians = (stack[(len(stack) - 1) // 2] for stack in by_output)
        return [np.where(np.isfinite(median), median, 0) for median in medians]

    def _half_tolerance(self, index: int, output: Array) -> Array:
        return np.maximum(self._half[index].around(output), HalfTolerance.of([output]).around(output))

    @cached_property
    def _half(self) -> list[HalfTolerance]:
        return list(map(HalfTolerance.of, zip(*self.outputs, strict=True)))


def compare_outputs(
    number: int, expected: Sequence[Array], actual: Sequence[Array], tolerances: Sequence[Array | float]
) -> list[Mismatch]:
    """Compare the outputs for the sample with this number."""
    triples = enumerate(zip(expected, actual, tolerances, strict=True))
    return list(filter(None, (mismatch_in(f"output_{index}", number, *each) for index, each in triples)))


def _decides_on_floats(node: Node, is_nested: bool = False) -> bool:
    if node.op.functions:
        inner = (each for graph in node.op.functions.values() for each in graph.nodes)
        return any(_decides_on_floats(each, True) for each in inner)
    is_discrete = getattr(node.op, "is_discrete", False) or not all(v.type.is_float for v in node.outputs)
    return is_discrete and any(v.type.is_float and (v.node or is_nested) for v in node.inputs)
