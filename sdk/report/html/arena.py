"""The memory map as a drawing. Places are percentages, so that it fits a phone and a sheet of paper."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

from sdk.report.memory_map import MemoryMap, Tenant

_MOST_BOXES, _TICK_SPACING = 5000, 7
_LEAST_LABELLED_WIDTH, _LEAST_LABELLED_HEIGHT = 1, 4.5  # The page hides a label that still lacks room.
_IDLE_WIDTH = 0.1  # A moment with nothing live gets this, and the peak gets 1 more.
_PORT_LABELS = {"input": "in", "output": "out"}


@dataclass(frozen=True)
class Box:
    tenant: Tenant
    left: float
    bottom: float
    width: float
    height: float
    label: str
    is_at_peak: bool


@dataclass(frozen=True)
class ArenaDrawing:
    """`ticks` pairs places across the drawing with the operators that run there, and `peak` is one too."""

    boxes: Sequence[Box]
    left_out: int
    ticks: Sequence[tuple[float, int]]
    peak: float


def draw_arena(memory: MemoryMap, arena_bytes: int, peak_layer: int | None) -> ArenaDrawing:
    ends = list(accumulate(_widths(memory)))
    edges = [0, *(100 * end / ends[-1] for end in ends)]
    up, peak, boxes = 100 / max(arena_bytes, 1), memory.peak_moment, []
    # The largest come first, so that those inside them are drawn on top.
    for each in sorted(memory.tenants, key=lambda tenant: -tenant.size)[:_MOST_BOXES]:
        left, height = edges[each.first], each.size * up
        width = edges[each.last + 1] - left
        label = _label(each) if width >= _LEAST_LABELLED_WIDTH and height >= _LEAST_LABELLED_HEIGHT else ""
        boxes.append(Box(each, left, each.offset * up, width, height, label, each.first <= peak <= each.last))
    middle = (edges[peak] + edges[peak + 1]) / 2
    ticks = _ticks(memory, edges)
    if peak_layer is not None:  # Any other number under the peak's line would be taken for its layer.
        ticks = [(middle, peak_layer), *(each for each in ticks if abs(each[0] - middle) >= _TICK_SPACING)]
    return ArenaDrawing(boxes, len(memory.tenants) - len(boxes), ticks, middle)


def _runs(memory: MemoryMap) -> Iterator[tuple[Sequence[int], list[int]]]:
    """Yield the operators of each run of moments that has the same ones, and those moments."""
    for operators, run in groupby(range(len(memory.moments)), lambda at: memory.moments[at].operators):
        yield operators, list(run)


def _widths(memory: MemoryMap) -> Iterator[float]:
    """Give most room to where the arena is full, and not too much to a layer that takes many steps."""
    most = max(memory.live_bytes) or 1
    for _, run in _runs(memory):
        yield from ((_IDLE_WIDTH + memory.live_bytes[at] / most) / math.sqrt(len(run)) for at in run)


def _ticks(memory: MemoryMap, edges: Sequence[float]) -> list[tuple[float, int]]:
    ticks: list[tuple[float, int]] = []
    for operators, run in _runs(memory):
        middle = (edges[run[0]] + edges[run[-1] + 1]) / 2
        if operators and (not ticks or middle - ticks[-1][0] >= _TICK_SPACING):
            ticks.append((middle, operators[-1]))
    return ticks


def _label(tenant: Tenant) -> str:
    _, kind, operator = tenant.content
    return _PORT_LABELS.get(kind, "" if kind == "working" or operator is None else str(operator))
