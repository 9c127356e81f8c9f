"""The plans of a model with a sliding window, which differ in how many rows they keep between runs."""

import itertools
import math
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import TypeAlias

from sdk.compiler.compiled import Compiled, describe_operators
from sdk.compiler.latency import total_cycles
from sdk.compiler.smaller_on_cpu import uses_accelerator
from sdk.compiler.stream_sketches import Sketch, promising, sketches_of, with_cheap_hop
from sdk.ir import Graph
from sdk.ir.model import Model
from sdk.passes.context import Reuse
from sdk.passes.streaming.stream import with_single_results
from sdk.passes.streaming.tracks import Tracks

Plans: TypeAlias = Generator[Compiled, None, None]

_MUCH_LESS = 0.8  # To save RAM, a sketch is compiled only if it has this fraction of the last one's state.


def streamed_plans(model: Model, simplified: Graph, plans_for: Callable[[Reuse], Plans]) -> Plans:
    """Yield ever smaller plans, none slower than computing each window whole while that would fit as well.

    `simplified` is the model's graph as the pass `stream` gets it.
    """
    graph = with_single_results(simplified)
    if (tracks := Tracks.find(graph)) is None:  # No output depends on the window.
        yield from plans_for(Reuse())
        return
    plain, *streaming = sketches = sketches_of(graph, tracks)
    saving = sorted((each for each in streaming if each.work < plain.work), key=lambda each: each.work)
    cheap = with_cheap_hop(graph, tracks)
    with closing(plans_for(plain.reuse)) as plain_plans:
        whole = next(plain_plans)

        @cache
        def fastest(sketch: Sketch) -> Compiled:
            if sketch is plain:
                return whole
            with closing(plans_for(sketch.reuse)) as plans:
                return next(plans)

        best = min(promising(sketches, uses_accelerator(whole)), key=lambda each: total_cycles(fastest(each)))

        def candidates() -> Iterator[tuple[Compiled, Sketch]]:
            yield fastest(last := best), best
            for sketch in saving:
                if sketch.state_bytes < last.state_bytes * _MUCH_LESS:
                    last = sketch
                    if total_cycles(fastest(sketch)) < total_cycles(whole):
                        yield fastest(sketch), sketch
            yield from ((each, plain) for each in itertools.chain([whole], plain_plans))

        if best is not plain:
            why_whole = "keeping rows would take more RAM"
        else:
            why_whole = "keeping rows would save no time" if saving else "no layer has rows worth keeping"
        smallest = math.inf
        for compiled, sketch in candidates():
            if compiled.plan.total_bytes < smallest:
                smallest = compiled.plan.total_bytes
                notes = [_gain_note(compiled, whole, sketch, why_whole)]
                notes += [_cheap_hop_note(model, tracks, sketch, cheap)] if cheap else []
                program = replace(compiled.program, notes=[*notes, *compiled.program.notes])
                yield replace(compiled, program=program, streamed=sketch.operators)


def _gain_note(compiled: Compiled, whole: Compiled, sketch: Sketch, why_whole: str) -> str:
    model, window, count = compiled.model, compiled.model.window, len(sketch.operators)
    assert window
    taken = f"Each run takes the newest {window.hop:,} of {window.length:,} entries on axis {window.axis}"
    first, *others = window.whole.graph.inputs
    if others:  # Converters reorder inputs, so the first may not be the one that the user expects.
        taken += f" of {first.name!r} and all of each other input"
    if not count:
        return f"{taken}, and computes the whole window, since {why_whole}."
    why = "Rows are kept between runs" if sketch.state_bytes else "The outputs depend on no older entries"
    share = total_cycles(compiled) / total_cycles(whole)
    where = " on the CPU" if compiled.board.npu and not uses_accelerator(whole) else ""
    return (
        f"{taken}. {why}, so {count} of the {len(model.operators)} operators compute only some rows, "
        f"and a run takes an estimated {share:.2g} of a whole window's time{where}."
    )


def _cheap_hop_note(model: Model, tracks: Tracks, chosen: Sketch, cheap: Sketch) -> str:
    node = next(node for node in tracks.rules if tracks.of[node.output].phases > 1)
    layer = describe_operators(model, tuple(sorted(node.origin)))
    # With a front end, --hop counts the entries of its frame.
    option = (
        f"a front end that gives {cheap.hop:,} in a run" if model.feature_window else f"--hop {cheap.hop}"
    )
    effect, gain = "no rows are kept", f"has about {cheap.work / chosen.work:.2g} times the work in a run"
    if chosen.phases > 1:
        effect = f"up to {chosen.phases:,} sets of rows are kept"
        gain += f", and keeps {cheap.state_bytes:,} bytes in place of {chosen.state_bytes:,}"
    return (
        f"A hop of {chosen.hop:,} is no whole number of rows at {layer}, so {effect} from there on. "
        f"Multiples of {cheap.stride:,} are cheap: {option} {gain}."
    )
