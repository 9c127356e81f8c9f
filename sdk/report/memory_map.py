"""What the arena holds at each moment of a run, inside an accelerator's regions too."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from sdk.compiler.compiled import Compiled
from sdk.ir import Call
from sdk.ir.layer_names import layer_title, short_name
from sdk.program import Buffer, RegionLayout, Step
from sdk.program.memory.lifetimes import Lifetimes, bytes_covered, lifetimes
from sdk.report.schema import LiveTensor, RamPeak


@dataclass(frozen=True)
class Moment:
    """This is a step, or one operation inside a region. Before and after the run there is no `step`."""

    step: int | None
    operators: Sequence[int]


class Content(NamedTuple):
    """This says what some bytes of the arena hold. A result's `kind` is the device that computes it."""

    name: str
    kind: Literal["input", "output", "cpu", "npu", "working"]
    operator: int | None = None


@dataclass(frozen=True)
class Tenant:
    """This holds `size` bytes of the arena from the moment `first` to the moment `last`."""

    content: Content
    offset: int
    size: int
    first: int
    last: int


_FETCHED = Content("weights that the NPU fetches ahead", "working")


@dataclass(frozen=True)
class MemoryMap:
    moments: Sequence[Moment]
    tenants: Sequence[Tenant]
    live_bytes: Sequence[int]  # There is a figure for each moment. Bytes that tenants share count once.
    layouts: Mapping[Step, RegionLayout]

    @classmethod
    def of(cls, compiled: Compiled) -> Self:
        times, moments, spans = lifetimes(compiled.program), list[Moment](), dict[int, range]()
        numbers, layouts = {time: number for number, time in enumerate(times.steps)}, {}
        for time in range(times.now + 2):
            step, start = times.steps.get(time), len(moments)
            if step and step.region and step.region.layout:
                layouts[time] = layout = step.region.layout()
                known = any(each.operators for each in layout.operations)
                moments += (
                    Moment(numbers[time], each.operators if known else step.operators)
                    for each in layout.operations
                )
            else:
                moments.append(Moment(numbers.get(time), (step.operators or step.state_of) if step else ()))
            spans[time] = range(start, len(moments))
        tenants = list(_tenants(compiled, times, spans, layouts))
        by_step = {times.steps[time]: layout for time, layout in layouts.items()}
        return cls(_charged(moments), tenants, list(_live_bytes(tenants, len(moments))), by_step)

    @property
    def peak_moment(self) -> int:
        return max(
            range(len(self.moments)), key=lambda at: (self.live_bytes[at], bool(self.moments[at].operators))
        )

    @property
    def peak(self) -> RamPeak:
        at, live = self.peak_moment, defaultdict[Content, list[Tenant]](list)
        for tenant in self.tenants:
            if tenant.first <= at <= tenant.last:
                live[tenant.content].append(tenant)
        tensors = [LiveTensor(each.name, _covered(parts), each.operator) for each, parts in live.items()]
        tensors.sort(key=lambda tensor: -tensor.bytes)
        return RamPeak(self.live_bytes[at], self.moments[at].step, list(self.moments[at].operators), tensors)

    @property
    def bytes_by_operator(self) -> dict[int, int]:
        """Return the most that is live while each operator runs."""
        found = defaultdict[int, int](int)
        for moment, size in zip(self.moments, self.live_bytes, strict=True):
            found.update({index: max(found[index], size) for index in moment.operators})
        return found


def _charged(moments: Sequence[Moment]) -> list[Moment]:
    """Count a copy or a conversion for the next layer, or at the end for the last, as its time is."""
    following = next((each.operators[-1:] for each in reversed(moments) if each.operators), ())
    charged = []
    for each in reversed(moments):
        charged.append(each if each.operators or each.step is None else Moment(each.step, following))
        following = each.operators[:1] or following
    return charged[::-1]


def _tenants(
    compiled: Compiled, times: Lifetimes, spans: dict[int, range], layouts: dict[int, RegionLayout]
) -> Iterator[Tenant]:
    """Inside a region, its layout takes over from the block and from the buffers that lie in that."""
    plan, contents = compiled.plan, _contents(compiled)
    blocks = {layout.block for layout in layouts.values()}
    last_reads, results = {}, {}  # The key is a region's time and an offset.
    for time, layout in layouts.items():
        for each in layout.tensors:
            offset = plan.offset(layout.block) + each.offset
            first, last = spans[time][each.first], spans[time][each.last]
            if each.kind == "input":
                last_reads[time, offset] = last
                continue
            content = _result(compiled, each.operator, "npu") if each.kind == "result" else _FETCHED
            tenant = Tenant(content, offset, each.size, first, last)
            if last == spans[time][-1] and (time, offset) not in results:
                results[time, offset] = tenant
            else:
                yield tenant
    for buffer, span in times.spans.items():
        if buffer in contents and buffer not in blocks and buffer.size and plan.pool(buffer) == "scratch":
            content, offset, first = contents[buffer], plan.offset(buffer), spans[span.first].start
            if span.first in layouts and buffer.meets(layouts[span.first].block):
                written = results.pop((span.first, offset), None)
                first = written.first if written else spans[span.first].start
                if content.kind == "working":  # One launch passes it on to the next.
                    last_operator = max(layouts[span.first].operations[-1].operators, default=None)
                    content = written.content if written else _result(compiled, last_operator, "npu")
            last = last_reads.get((span.last, offset), spans[span.last][-1])
            yield Tenant(content, offset, buffer.size, first, max(first, last))
    yield from results.values()


def _contents(compiled: Compiled) -> dict[Buffer, Content]:
    """Say what each buffer that a step touches holds."""
    program, contents = compiled.program, {}
    for step in reversed(program.steps):
        contents.update(dict.fromkeys(step.buffers, _working_memory(compiled, step)))
    for computed in reversed(program.computed):
        node = computed.node
        worked_on = {index for number in computed.steps for index in program.steps[number].operators}
        results = node.op.function.results if isinstance(node.op, Call) else node.outputs
        for value, buffer in zip(results, computed.buffers, strict=True):
            if value.node and value.node.origin and computed.steps:
                # A region may transpose its result for the next layer, which it does not compute.
                origin, step = value.node.origin, program.steps[computed.steps[-1]]
                index = max(origin & worked_on or step.operators or origin)
                contents[buffer] = _result(compiled, index, step.device)
    for port in program.inputs:
        contents[port.buffer] = Content(f"input {short_name(port.name)}", "input")
    for port in program.outputs:
        contents[port.buffer] = Content(f"output {short_name(port.name)}", "output")
    return contents


def _working_memory(compiled: Compiled, step: Step) -> Content:
    if not step.operators:
        return Content("a copied or converted tensor", "working")
    result = _result(compiled, step.operators[-1], step.device)
    return result._replace(name=f"working memory of {result.name}", kind="working")


def _result(compiled: Compiled, index: int | None, device: Literal["cpu", "npu"]) -> Content:
    if index is None:
        return Content("the NPU's copies and inner tensors", device)
    model = compiled.model
    return Content(layer_title(model.operators[index].op, model.short_names[index]), device, index)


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
