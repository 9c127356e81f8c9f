"""The span of time for which each buffer's bytes must be left alone."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from sdk.program import Block, Branch, Buffer, Program, Step


@dataclass
class Lifetime:
    first: int
    last: int

    def include(self, time: int) -> None:
        self.first, self.last = min(self.first, time), max(self.last, time)


@dataclass
class Lifetimes:
    """Time ticks once per step and once per test of a flag; 0 is before the run."""

    spans: dict[Buffer, Lifetime] = field(default_factory=dict)
    steps: dict[int, Step] = field(default_factory=dict)
    loops: list[Lifetime] = field(default_factory=list)
    now: int = 0

    @property
    def leads(self) -> dict[tuple[Buffer, Buffer], int]:
        """Return the overlap offsets that steps permit, where the input dies as the output is born."""
        return {
            (output, input_): offset
            for time, step in self.steps.items()
            for (output, input_), offset in step.overlaps.items()
            if self.spans[output].first == time == self.spans[input_].last
        }

    def least_bytes(self) -> list[int]:
        """Return what the scratch pool holds at each time, however well its buffers are placed."""
        live = [defaultdict[Buffer, list[tuple[int, int]]](list) for _ in range(self.now + 2)]
        for buffer, span in self.spans.items():
            root, offset = buffer.locate()
            for runs in live[span.first : span.last + 1] if root.pool == "scratch" else ():
                runs[root].append((offset, buffer.size))
        least = [sum(map(bytes_covered, runs.values())) for runs in live]
        for (output, input_), offset in self.leads.items():
            least[self.spans[output].first] -= max(min(output.size - offset, input_.size, output.size), 0)
        return least

    def touch(self, buffer: Buffer, time: int) -> None:
        self.spans.setdefault(buffer, Lifetime(time, time)).include(time)

    def walk(self, block: Block) -> None:
        for item in block:
            self.now += 1
            if isinstance(item, Step):
                self.steps[self.now] = item
                for buffer in item.buffers:
                    self.touch(buffer, self.now)
            elif isinstance(item, Branch):
                self.touch(item.flag, self.now)
                self.walk([*item.then, *item.otherwise])
            else:
                start = self.now
                self.walk(item.test)
                self.now += 1
                if item.flag:
                    self.touch(item.flag, self.now)
                self.walk(item.body)
                self.now += 1
                self.loops.append(Lifetime(start, self.now))


def lifetimes(program: Program) -> Lifetimes:
    times = Lifetimes()
    for port in program.inputs:
        times.touch(port.buffer, 0)
    times.walk(program.body)
    for port in program.outputs:
        times.touch(port.buffer, times.now + 1)
    _bridge_to_parents(times)
    for loop in times.loops:
        for span in times.spans.values():
            if span.first < loop.first <= span.last:  # The next turn of the loop reads it again.
                span.include(loop.last)
    return times


def _bridge_to_parents(times: Lifetimes) -> None:
    """Bytes pass between a buffer and those inside it, so no gap may open between their spans."""
    touched = set(times.spans)
    for buffer in list(times.spans):
        span, parent = times.spans[buffer], buffer.parent
        while parent and parent not in touched:
            times.touch(parent, span.first)
            times.touch(parent, span.last)
            parent = parent.parent
    for buffer, span in times.spans.items():
        if buffer.parent:
            outer = times.spans[buffer.parent]
            span.first, span.last = min(span.first, outer.last + 1), max(span.last, outer.first - 1)


def bytes_covered(runs: Iterable[tuple[int, int]]) -> int:
    """Count the bytes in any of these runs, each of which is an offset and a size."""
    total = reached = 0
    for start, size in sorted(runs):
        total += max(start + size - max(start, reached), 0)
        reached = max(reached, start + size)
    return total
