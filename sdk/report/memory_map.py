"""What the arena holds at each moment of a run, inside an accelerator's regions too."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from sdk.compiler.compiled import Compiled
from sdk.ir import Call
from sdk.ir.layer_names import short_name
from sdk.program import Buffer, RegionLayout, Step
from sdk.program.memory.lifetimes import Lifetimes, bytes_covered, lifetimes
from sdk.report.schema import LiveTensor, RamPeak

_FETCHED = "weights fetched ahead", "working"


@dataclass(frozen=True)
class Moment:
    """This is a step, or one operation inside a region. Before and after the run there is no `step`."""

    step: int | None
    operators: Sequence[int]


@dataclass(frozen=True)
class Tenant:
    """This holds `size` bytes of the arena from the moment `first` to the moment `last`.

    Its `kind` is "port", "cpu" or "npu" for a tensor, and "working" for anything else.
    """

    name: str
    kind: str
    offset: int
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class MemoryMap:
    moments: Sequence[Moment]
    tenants: Sequence[Tenant]
    live_bytes: Sequence[int]  # There is a figure for each moment. Bytes that tenants share count once.

    @classmethod
    def of(cls, compiled: Compiled) -> Self:
        times, moments, spans = lifetimes(compiled.program), list[Moment](), dict[int, range]()
        numbers, layouts = {time: number for number, time in enumerate(times.steps)}, {}
        for time in range(times.now + 2):
            step, start = times.steps.get(time), len(moments)
            if step and step.region and step.region.layout:
                layouts[time] = layout = step.region.layout()
                moments += (
                    Moment(numbers[time], step.operators if o is None else [o]) for o in layout.operators
                )
            else:
                moments.append(Moment(numbers.get(time), step.operators if step else ()))
            spans[time] = range(start, len(moments))
        tenants = list(_tenants(compiled, times, spans, layouts))
        return cls(moments, tenants, list(_live_bytes(tenants, len(moments))))

    @property
    def peak_moment(self) -> int:
        return max(
            range(len(self.moments)), key=lambda at: (self.live_bytes[at], bool(self.moments[at].operators))
        )

    @property
    def peak(self) -> RamPeak:
        at, sizes = self.peak_moment, Counter[str]()
        live = defaultdict[str, list[Tenant]](list)
        for tenant in self.tenants:
            live[tenant.name] += [tenant] * (tenant.first <= at <= tenant.last)
        sizes.update({name: _covered(parts) for name, parts in live.items() if parts})
        tensors = [LiveTensor(name, size) for name, size in sizes.most_common()]
        return RamPeak(self.live_bytes[at], self.moments[at].step, list(self.moments[at].operators), tensors)

    @property
    def bytes_by_operator(self) -> dict[int, int]:
        """Return the most that is live while each operator runs."""
        found = defaultdict[int, int](int)
        for moment, size in zip(self.moments, self.live_bytes, strict=True):
            found.update({index: max(found[index], size) for index in moment.operators})
        return found


def _tenants(
    compiled: Compiled, times: Lifetimes, spans: dict[int, range], layouts: dict[int, RegionLayout]
) -> Iterator[Tenant]:
    """Inside a region, its layout takes over from the block and from the buffers that lie in that."""
    plan, names = compiled.plan, _names(compiled)
    blocks = {layout.block for layout in layouts.values()}
    last_reads, results = {}, {}  # The key is a region's time and an offset.
    for time, layout in layouts.items():
        for each in layout.tensors:
            offset, first, last = (
                plan.offset(layout.block) + each.offset,
                spans[time][each.first],
                spans[time][each.last],
            )
            if each.kind == "input":
                last_reads[time, offset] = last
                continue
            named = (_result_name(compiled, each.operator), "npu") if each.kind == "result" else _FETCHED
            tenant = Tenant(*named, offset, each.size, first, last)
            if last == spans[time][-1] and (time, offset) not in results:
                results[time, offset] = tenant
            else:
                yield tenant
    for buffer, span in times.spans.items():
        if buffer in names and buffer not in blocks and buffer.size and plan.pool(buffer) == "scratch":
            named, offset, first = names[buffer], plan.offset(buffer), spans[span.first].start
            if span.first in layouts and buffer.meets(layouts[span.first].block):
                written = results.pop((span.first, offset), None)
                first = written.first if written else spans[span.first].start
                if named[1] == "working":  # One launch passes it on to the next.
                    named = _result_name(compiled, layouts[span.first].operators[-1]), "npu"
            last = last_reads.get((span.last, offset), spans[span.last][-1])
            yield Tenant(*named, offset, buffer.size, first, max(first, last))
    yield from results.values()


def _names(compiled: Compiled) -> dict[Buffer, tuple[str, str]]:
    """Give each buffer that a step touches its name and its kind."""
    program, names = compiled.program, {}
    for step in reversed(program.steps):
        names.update({buffer: _written_by(compiled, step) for buffer in step.buffers})
    for computed in reversed(program.computed):
        node = computed.node
        results = node.op.function.results if isinstance(node.op, Call) else node.outputs
        for value, buffer in zip(results, computed.buffers, strict=True):
            origin = value.node.origin if value.node else ()
            if origin and computed.steps:
                device = program.steps[computed.steps[-1]].device
                names[buffer] = _result_name(compiled, max(origin)), device
    for kind, ports in (("input", program.inputs), ("output", program.outputs)):
        names.update({port.buffer: (f"{kind} {short_name(port.name)}", "port") for port in ports})
    return names


def _written_by(compiled: Compiled, step: Step) -> tuple[str, str]:
    if not step.operators:
        return "a copy", "working"
    return f"working memory of {_result_name(compiled, step.operators[-1])}", "working"


def _result_name(compiled: Compiled, index: int | None) -> str:
    if index is None:
        return "a tensor inside the NPU's region"
    operator = compiled.model.operators[index]
    return f"{index} {operator.op} {short_name(operator.name)}".rstrip()


def _live_bytes(tenants: Iterable[Tenant], moments: int) -> Iterator[int]:
    arriving = defaultdict[int, list[Tenant]](list)
    for tenant in tenants:
        arriving[tenant.first].append(tenant)
    live: list[Tenant] = []
    for moment in range(moments):
        live = [tenant for tenant in (*live, *arriving[moment]) if tenant.last >= moment]
        yield _covered(live)


def _covered(tenants: Iterable[Tenant]) -> int:
    return bytes_covered((each.offset, each.size) for each in tenants)
