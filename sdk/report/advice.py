"""The changes to a model that would help most, from its plan alone."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from sdk import ops
from sdk.compiler.compiled import Compiled, describe_operators
from sdk.compiler.remedies import gains_from_integers
from sdk.compiler.smaller_on_cpu import SMALLER_ON_CPU
from sdk.ir import Node
from sdk.passes.quickest_split import QUICKER_ON_CPU
from sdk.report.layer_costs import LayerCosts, costliest_layers, fullest_layers, heaviest_layers, share
from sdk.report.operator_costs import multiply_accumulates
from sdk.report.schema import Report

# How much it matters, and the words. 1 is a change to all of the time, or a memory that is full.
Advice: TypeAlias = tuple[float, str]

_MOST, _LEAST_WORTH = 5, 0.05
_TO_FIT = 2.0
_WASTEFUL_FRAME = 2  # A camera's frame with this many times the model's pixels is worth shrinking.


def suggest(compiled: Compiled, report: Report, short_of: str | None) -> list[str]:
    """Suggest changes from the figures of `report`, the best first. `short_of` is that of TooLarge."""
    floats = _float_layers(compiled) if gains_from_integers(compiled.model) else []
    edges = _float_edges(compiled)
    cameras = list(filter(None, [ops.camera.camera_node(compiled.model.graph)]))
    covered = {index for node in (*floats, *edges, *cameras) for index in node.origin}
    costs = costliest_layers(report)
    found = [
        *(advice for node in cameras for advice in _smaller_frame(node, costs, short_of == "ram")),
        *_quantise(compiled, floats, report, short_of in ("ram", "flash")),
        *_integer_edges(edges, compiled, short_of == "ram"),
        *_onto_the_npu(compiled, costs, covered, bool(floats)),
        *(_less_ram(compiled, report) if short_of == "ram" else ()),
        *(_less_flash(compiled, report) if short_of == "flash" else ()),
    ]
    found.sort(key=lambda advice: -advice[0])
    return [words for worth, words in found[:_MOST] if worth >= _LEAST_WORTH]


def _float_layers(compiled: Compiled) -> list[Node]:
    nodes = compiled.model.graph.nodes
    return [n for n in nodes if any(v.type.is_float for v in n.outputs) and multiply_accumulates(n)]


def _float_edges(compiled: Compiled) -> list[Node]:
    graph = compiled.model.graph
    ends = {*graph.inputs, *graph.outputs}
    return [
        node
        for node in graph.nodes
        if isinstance(node.op, ops.Quantize | ops.Dequantize)
        and any(value in ends and value.type.is_float for value in (*node.inputs, *node.outputs))
    ]


def _quantise(
    compiled: Compiled, floats: Sequence[Node], report: Report, too_large: bool
) -> Iterator[Advice]:
    if not floats:
        return
    part = sum(map(multiply_accumulates, floats)) / sum(each.macs for each in report.operators)
    wide = (value for value in compiled.model.graph.constants if value.type.is_float and value.type.rank > 1)
    saved = sum(value.type.nbytes - value.type.size for value in wide)
    words = "Quantise the model to int8 with `sdk quantize`: "
    words += f"{part:.0%} of its multiply-accumulates are in floats. "
    words += "Their tensors would take a quarter of the RAM"
    words += f", and its weights {saved:,} bytes less on the device" if saved else ""
    words += ". The NPU takes only integers." if compiled.board.npu and not report.quantize_commands else "."
    yield part * (1 + _TO_FIT * too_large), words


def _integer_edges(edges: Sequence[Node], compiled: Compiled, too_large: bool) -> Iterator[Advice]:
    saved = sum(abs(node.inputs[0].type.nbytes - node.output.type.nbytes) for node in edges)
    if saved:
        part = min(saved / max(compiled.plan.total_bytes, 1), 1)
        narrow = " or ".join(
            sorted({v.type.dtype for n in edges for v in (*n.inputs, n.output) if v.type.quant})
        )
        remedy = f"Convert with inference_input_type and inference_output_type set to {narrow}"
        if compiled.model.is_rewritten:  # TensorFlow's converter had no part in it.
            remedy = "Quantise the float model with `sdk quantize` or --calibrate, and without --float-io"
        yield (
            part * (_TO_FIT if too_large else 0.5),
            f"{remedy}. The inputs and outputs would take {saved:,} bytes less, and the CPU would not have "
            "to convert them.",
        )


def _smaller_frame(camera: Node, costs: LayerCosts, too_large: bool) -> Iterator[Advice]:
    (_, height, width, _), (_, rows, columns, _) = camera.inputs[0].shape, camera.output.shape
    if height * width >= _WASTEFUL_FRAME * rows * columns:
        part = sum(cost / costs.total for each, cost in costs.layers if each.index in camera.origin)
        yield (
            _TO_FIT if too_large else part,
            f"Have the camera scale or crop its frames, from {width}x{height} towards the model's "
            f"{columns}x{rows}. Each has {camera.inputs[0].type.nbytes:,} bytes, which the CPU must resize.",
        )


def _onto_the_npu(
    compiled: Compiled, costs: LayerCosts, covered: set[int], has_floats: bool
) -> Iterator[Advice]:
    """Name what the NPU refuses, as far as it takes time or splits the NPU's work."""
    steps, operators = compiled.program.steps, compiled.model.operators
    on_cpu = {index for step in steps if step.device == "cpu" for index in step.operators}
    regions = [number for number, step in enumerate(steps) if step.device == "npu"]
    if has_floats and not regions:
        return
    between = {i for step in (steps[regions[0] : regions[-1]] if regions else ()) for i in step.operators}
    work = {each.index: cost for each, cost in costs.layers if each.index in on_cpu}
    kinds: dict[str, list[int]] = {}  # By reason, less its numbers.
    for index in work:
        is_refused = not compiled.reasons.get(index, QUICKER_ON_CPU).startswith(
            (QUICKER_ON_CPU, SMALLER_ON_CPU)
        )
        if is_refused and index not in covered:
            kinds.setdefault(re.sub(r"[\d,.]+", "", compiled.reasons[index]), []).append(index)
    for costliest, *others in kinds.values():
        cost = sum(work[index] for index in (costliest, *others))
        like = Counter(operators[index].op for index in others)
        more = f", and likewise {', '.join(f'{n} {op}' for op, n in like.items())}" if others else ""
        splits = bool(between.intersection((costliest, *others)))
        yield (
            0.8 * cost / costs.total + 0.1 * splits,
            f"Change or replace {describe_operators(compiled.model, (costliest,))}{more}. That is "
            + f"{share(cost, costs.total)} of the {costs.what}"
            + (", and splits the NPU's work into regions" * splits)
            + f". Why not on the NPU: {compiled.reasons[costliest]}.",
        )


def _less_ram(compiled: Compiled, report: Report) -> Iterator[Advice]:
    """Every smaller plan has been tried by now, so --optimize ram would not help."""
    assert report.ram_peak
    for layer, _ in fullest_layers(report)[:1]:
        yield (
            _TO_FIT,
            f"Shrink the tensors around {describe_operators(compiled.model, (layer.index,))}, where the "
            f"arena peaks at {report.ram_peak.bytes:,} bytes. Its output has {layer.output_bytes:,}: build "
            "the model with a smaller input, an earlier stride or fewer channels.",
        )


def _less_flash(compiled: Compiled, report: Report) -> Iterator[Advice]:
    for heaviest, size in heaviest_layers(report)[:1]:
        yield (
            _TO_FIT,
            f"Narrow {describe_operators(compiled.model, (heaviest.index,))}, or pool before it: it has "
            f"{size:,} bytes of constants, {share(size, report.constant_bytes)} of the model's.",
        )
