"""Data for a model that takes the newest entries of a sliding window."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, dropwhile, islice

import numpy as np

from sdk import ops
from sdk.data.dataset import DataSet
from sdk.ir import Array, Graph, Value
from sdk.ir.dims import ceil_div
from sdk.ir.model import InputWindow


def hops_of(sample: Sequence[Array], window: InputWindow) -> Iterator[list[Array]]:
    """Yield the runs after which the window holds the sample. Zeros ahead of it fill up the first."""
    entries, *others = sample
    lead = [(-window.length % window.hop * (axis == window.axis), 0) for axis in range(entries.ndim)]
    padded = np.pad(entries, lead, constant_values=window.whole.graph.inputs[0].type.zero_point)
    return ([np.ascontiguousarray(part), *others] for part in np.split(padded, window.runs, window.axis))


def in_hops(data: DataSet, window: InputWindow) -> DataSet:
    """Turn examples of whole windows into one stream. Only the run that completes one has its label."""

    def inputs() -> Iterator[list[Array]]:
        return (run for sample in data.inputs() for run in hops_of(sample, window))

    note = f"Each sample is a whole window, and is given in {window.runs:,} hops."
    return replace(
        data,
        size=len(data) * window.runs,
        inputs=inputs,
        labels=spread_labels(data, [window.runs] * len(data)) if data.labels else None,
        notes=[*data.notes, note],
        is_sequence=True,
        starts=range(0, len(data) * window.runs, window.runs),
    )


def entry_graph(window: InputWindow) -> Graph:
    """Return a graph by which a signal is read: its first input is one entry, with no axis of time."""
    graph, axis = window.whole.graph, window.axis
    whole, *others = graph.params
    before, after = whole.shape[:axis], whole.shape[axis + 1 :]
    entry = Value(whole.type.with_shape((*dropwhile(lambda size: size == 1, before), *after)), whole.name)
    repeated = ops.BroadcastTo(whole.shape)(ops.Reshape((*before, 1, *after))(entry))
    return replace(graph, params=[entry, *others], results=graph.inline(repeated, *others))


def signal_in_hops(entries: DataSet, window: InputWindow) -> DataSet:
    """Cut a signal into hops, of which the last ends it. A full window has its newest entry's label."""
    whole, hop, axis = window.whole.graph.inputs[0], window.hop, window.axis
    size, lead = ceil_div(len(entries), hop), -len(entries) % hop
    filling = ceil_div(min(window.length, len(entries)) + lead, hop)
    zero = np.full(np.delete(whole.shape, axis), whole.type.zero_point, whole.dtype)

    def inputs() -> Iterator[list[Array]]:
        samples = chain([[zero]] * lead, entries.inputs())
        while run := list(islice(samples, hop)):
            yield [np.stack([each[0].reshape(zero.shape) for each in run], axis), *run[-1][1:]]

    def labels() -> Iterator[Array | None]:
        assert entries.labels
        return chain([None] * (filling - 1), islice(entries.labels(), filling * hop - lead - 1, None, hop))

    note = f"The data is one signal of {len(entries):,} entries, and is given {hop:,} at a time."
    return replace(
        entries,
        size=size,
        inputs=inputs,
        labels=labels if entries.labels else None,
        notes=[*entries.notes, note],
        starts=[0, *range(filling, size)],
    )


def spread_labels(data: DataSet, runs: Sequence[int]) -> Callable[[], Iterator[Array | None]]:
    """Each example takes so many runs. Give its label to the last of them."""

    def labels() -> Iterator[Array | None]:
        assert data.labels
        for count, label in zip(runs, data.labels(), strict=True):
            yield from (*[None] * (count - 1), label)

    return labels
