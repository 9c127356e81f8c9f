"""What quantising has cost: a quantised model against its float original, layer by layer."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from sdk.commands import stages
from sdk.commands.compare.likeness import pair_by_values
from sdk.commands.compare.pairing import INPUT, Pair, computing, pair_input, pair_layers, pair_ports
from sdk.commands.declaring import command
from sdk.commands.options import CompareOptions
from sdk.compiler.operation_count import count_operations
from sdk.data import open_data
from sdk.data.seeded import seeded_samples
from sdk.errors import UserError
from sdk.ir import Array, Graph, TensorType, Value
from sdk.ir.evaluate import Stepper
from sdk.ir.model import Model
from sdk.ir.ports import input_names, output_names
from sdk.ops.rules import real_array, stored_array
from sdk.registry.plugins import Plugins
from sdk.report.schema import JsonResult

_PAIRING_SAMPLES = 3
_SEEDED = (
    "The samples are seeded patterns. Give real ones with --input: errors and saturation depend on them."
)
_RESCALED = (
    "The models' inner tensors agree far less than their outputs. If `sdk quantize` made the second model, "
    "it has rescaled them, so use the list of layers that it prints and not this one."
)


@dataclass(frozen=True)
class LayerError:
    """One layer's errors are root mean squares, relative to that of the float values."""

    operator: int | None  # In the quantised file; None for an input.
    op: str
    name: str
    float_operator: int | None
    matched_by: str  # "name", "position" or "values"
    error: float  # Its own: against the float layer on the same inputs.
    total_error: float  # Against the float model, with all that earlier layers have added.
    largest_error: float  # Of `total_error`'s elements, in real units.
    saturation: float  # The share of its values that lie outside the quantised range.


@dataclass(frozen=True)
class OutputError:
    name: str
    total_error: float
    largest_error: float
    same_top_class: float | None  # The share of samples, for an output that is one row of scores.


@dataclass(frozen=True, kw_only=True)
class ComparisonReport(JsonResult):
    """These are the fields that `sdk compare --json` prints."""

    schema: int = 1
    samples: int
    layers: list[LayerError]  # Worst first.
    outputs: list[OutputError]
    unmatched: list[int]  # Operators of the quantised file that have no counterpart in the float one.
    notes: list[str]


@dataclass
class _Error:
    squares: float = 0
    reference_squares: float = 0
    largest: float = 0

    def add(self, reference: Array, actual: Array) -> None:
        finite = np.isfinite(reference) & np.isfinite(actual)  # A mask may hold infinities.
        wanted = reference[finite].astype(np.float64)
        errors = np.abs(actual[finite] - wanted)
        self.squares += float(np.square(errors).sum())
        self.reference_squares += float(np.square(wanted).sum())
        self.largest = max(self.largest, float(errors.max(initial=0)))

    @property
    def share(self) -> float:
        return math.sqrt(self.squares / (self.reference_squares or self.squares or 1))


@dataclass
class _Tally:
    own: _Error = field(default_factory=_Error)
    total: _Error = field(default_factory=_Error)
    saturated: int = 0


@command(CompareOptions)
def compare(options: CompareOptions, plugins: Plugins) -> ComparisonReport:
    """Measure what quantising has cost each layer, as `sdk compare` does. It needs no device."""
    exact, quantised = (
        stages.import_model(source, plugins, stages.import_settings(options))
        for source in (options.float_model, options.quantised_model)
    )
    _check(exact.graph, quantised.graph)
    samples, count, notes = _real_samples(quantised, options)
    first = list(islice(rest := iter(samples), _PAIRING_SAMPLES))
    comparer = _Comparer(exact, quantised, first)
    with options.progress.stage("Compare", count) as advance:
        for done, sample in enumerate(chain(first, rest), 1):
            comparer.add(sample)
            advance(done)
    return comparer.result(count, notes)


def _check(exact: Graph, quantised: Graph) -> None:
    if any(value.type.quant for value in exact.users if not value.is_constant):
        raise UserError("The first model is quantised. Give the float one first, and then the quantised one.")
    for kind, ours, theirs in (
        ("inputs", exact.inputs, quantised.inputs),
        ("outputs", exact.outputs, quantised.outputs),
    ):
        shapes = [sorted(value.shape for value in side) for side in (ours, theirs)]
        if shapes[0] != shapes[1]:
            raise UserError(
                f"The models have different {kind}: {shapes[0]} and {shapes[1]}. "
                "Give two conversions of one network."
            )


def _real_samples(
    quantised: Model, options: CompareOptions
) -> tuple[Iterable[Sequence[Array]], int, list[str]]:
    """Read the samples for the quantised model, which knows their range and alone can take its integers."""
    graph = quantised.graph

    def real(sample: Sequence[Array]) -> list[Array]:
        return [real_array(array, value.type) for array, value in zip(sample, graph.inputs, strict=True)]

    if options.input is None:
        seeded = seeded_samples(graph, count_operations(graph))
        return map(real, seeded), len(seeded), [_SEEDED]
    stored = open_data(options.input, graph, options.reading)
    floats = [Value(TensorType(v.shape, "float32"), v.name) if v.type.quant else v for v in graph.inputs]
    if stored.is_sequence or options.value_range:  # Otherwise the quantisation has set the range.
        with suppress(UserError):  # Rounding and clipping real inputs is a part of the cost.
            unrounded = open_data(options.input, Graph(floats, floats), options.reading)
            next(unrounded.inputs())
            return unrounded.inputs(), len(unrounded), list(stored.notes)
    return map(real, stored.inputs()), len(stored), list(stored.notes)


class _Comparer:
    def __init__(self, exact: Model, quantised: Model, first: Sequence[Sequence[Array]]) -> None:
        self._exact, self._quantised = exact, quantised
        graphs = exact.graph, quantised.graph
        self._inputs = pair_ports(*(list(zip(input_names(g).best, g.inputs, strict=True)) for g in graphs))
        self._outputs = pair_ports(*(list(zip(output_names(g).best, g.outputs, strict=True)) for g in graphs))
        inputs = zip(self._inputs, quantised.graph.inputs, strict=True)
        pairs = [pair_input(exact.graph.inputs[index], value, quantised) for index, value in inputs]
        self._tallies = {pair: _Tally() for pair in (*pairs, *self._pair_layers(first))}
        self._output_errors = [_Error() for _ in self._outputs]
        self._same_top = [0] * len(self._outputs)
        self._rough, self._pure, self._fed = (
            Stepper(quantised.graph),
            Stepper(exact.graph),
            Stepper(exact.graph),
        )

    def _pair_layers(self, samples: Sequence[Sequence[Array]]) -> list[Pair]:
        if not self._quantised.is_rewritten:
            return pair_layers(self._exact, self._quantised)
        steppers, runs = (Stepper(self._exact.graph), Stepper(self._quantised.graph)), []
        for pure, seen in map(self._arguments, samples):
            for step, values in zip(steppers, (pure, seen), strict=True):
                step(list(values.values()), values.setdefault)
            runs.append((pure, seen))
        return pair_by_values(self._exact, self._quantised, runs)

    def _arguments(self, real: Sequence[Array]) -> tuple[dict[Value, Array], dict[Value, Array]]:
        """Return a sample as the float model's inputs, and as the quantised one's."""
        exact = enumerate(self._exact.graph.inputs)
        quantised = zip(self._quantised.graph.inputs, real, strict=True)
        return (
            {value: real[self._inputs.index(index)].astype(value.dtype) for index, value in exact},
            {value: stored_array(x, value.type) for value, x in quantised},
        )

    def add(self, real: Sequence[Array]) -> None:
        """Run the quantised model; the float one; and each float layer on the quantised one's inputs."""
        pure, seen = self._arguments(real)
        outputs = self._rough(list(seen.values()), seen.setdefault)
        rough = {}
        for pair in self._tallies:
            value, stored = pair.exact.value, pair.quantised.value
            rough[value] = pair.as_exact(real_array(seen[stored], stored.type)).astype(value.dtype)
        exact_ports, alone = self._exact.graph.inputs, dict(pure)
        exact_outputs = self._pure(list(pure.values()), pure.setdefault)
        self._fed([rough[v] for v in exact_ports], lambda v, array: rough.get(v, alone.setdefault(v, array)))

        for pair, tally in self._tallies.items():
            value = pair.exact.value
            tally.own.add(alone[value], rough[value])
            tally.total.add(pure[value], rough[value])
            tally.saturated += _saturated(alone[value], pair.quantised.value.type)
        for index, value in enumerate(self._quantised.graph.outputs):
            wanted, actual = exact_outputs[self._outputs[index]], real_array(outputs[index], value.type)
            self._output_errors[index].add(wanted, actual)
            self._same_top[index] += bool(wanted.size and wanted.argmax() == actual.argmax())

    def result(self, samples: int, notes: list[str]) -> ComparisonReport:
        operators, graph = self._quantised.operators, self._quantised.graph
        layers = [
            LayerError(
                None if layer.operator == INPUT else layer.operator,
                "input" if layer.operator == INPUT else operators[layer.operator].op,
                layer.name,
                None if exact.operator == INPUT else exact.operator,
                matched_by,
                tally.own.share,
                tally.total.share,
                tally.total.largest,
                tally.saturated / max(samples * int(layer.value.type.size), 1),
            )
            for (exact, layer, matched_by, _), tally in self._tallies.items()
        ]
        outputs = [
            OutputError(
                f"output_{index}", error.share, error.largest, same / samples if value.type.is_row else None
            )
            for index, (value, error, same) in enumerate(
                zip(graph.outputs, self._output_errors, self._same_top, strict=True)
            )
        ]
        matched = {pair.quantised.operator for pair in self._tallies}
        return ComparisonReport(
            samples=samples,
            layers=sorted(layers, key=lambda layer: -layer.error),
            outputs=outputs,
            unmatched=sorted({layer.operator for layer in computing(self._quantised)} - matched),
            notes=[*notes, _RESCALED] if _seems_rescaled(layers, outputs) else notes,
        )


def _seems_rescaled(layers: list[LayerError], outputs: list[OutputError]) -> bool:
    """The outputs are close, although no layer was paired or one is far off."""
    worst = max((layer.error for layer in layers if layer.operator is not None), default=1)
    return worst > 0.25 and all(output.total_error < worst / 10 for output in outputs)


def _saturated(real: Array, stored: TensorType) -> int:
    """Count the values beyond the range, but not those that only lie at an end, as ReLU's zeros do."""
    if stored.quant is None or stored.quant.per_channel:
        return 0
    low, high = stored.limits
    steps = real / stored.scale + stored.zero_point
    return int(np.count_nonzero((steps < low - 1) | (steps > high + 1)))
