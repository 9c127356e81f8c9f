"""Divide a graph between the accelerators and the CPU."""

import heapq
import itertools
from collections.abc import Sequence

from sdk import ops
from sdk.ir import Graph, Node
from sdk.ir.rewrite import Group, boundary, extract, outline
from sdk.passes.context import PassContext, Transformed
from sdk.passes.quickest_split import quicker_on_cpu
from sdk.passes.streaming.window import History
from sdk.program.target import Target

Owners = dict[Node, Target | None]  # None is the CPU.
Phases = list[tuple[Target | None, list[Node]]]


def partition(graph: Graph, context: PassContext) -> Transformed:
    """Make each accelerator's regions one Call each, and say why other operators are not in one."""
    accelerators = [target for target in context.targets if target.device != "cpu"]
    if not accelerators:
        return Transformed(graph, {})
    owners: Owners = dict.fromkeys(graph.nodes)
    reasons: dict[Node, str] = {}
    for node in itertools.filterfalse(_slides_window, graph.nodes):
        for target in reversed(accelerators):
            if (reason := context.kept_on_cpu.get(node) or target.refuse(node)) is None:
                owners[node] = target
            else:
                reasons[node] = reason

    accepted: set[tuple[Node, ...]] = set()
    while True:
        phases = min((_phases(graph, owners, first) for first in (None, accelerators[0])), key=_region_count)
        phases = _postponed(graph, phases)
        refused: dict[Node, str] = {}
        for owner, nodes in phases:
            if owner and tuple(nodes) not in accepted:
                given_back = _given_back(graph, owner, nodes, context)
                refused |= given_back
                if not given_back:
                    accepted.add(tuple(nodes))
        if not refused:
            break
        reasons |= refused
        owners.update(dict.fromkeys(refused))

    schedule: list[Node | Group] = []
    for owner, nodes in phases:
        schedule += [Group(nodes, "region", owner.name)] if owner else nodes
    by_operator = {i: why for node, why in reversed(reasons.items()) if not owners[node] for i in node.origin}
    return Transformed(outline(graph, schedule), by_operator)


def _slides_window(node: Node) -> bool:
    """The CPU appends to a sliding window and shifts it in place, where an accelerator copies all of it."""
    if isinstance(node.op, ops.StridedSlice) and not node.origin and (maker := node.inputs[0].node):
        return _slides_window(maker)
    return any(isinstance(value, History) for value in node.inputs)


def _region_count(phases: Phases) -> int:
    return sum(owner is not None for owner, _ in phases)


def _given_back(graph: Graph, target: Target, nodes: Sequence[Node], context: PassContext) -> dict[Node, str]:
    if all(isinstance(node.op, ops.Reshape | ops.Squeeze) for node in nodes):
        return dict.fromkeys(nodes, "it only reshapes, and its neighbours run on the CPU")
    inputs, outputs = boundary(graph, nodes)
    region, inside = extract(nodes, inputs, outputs), set(nodes)
    ends = dict(zip((*region.params, *region.results), (*inputs, *outputs), strict=True))
    state = {value for pair in graph.state for value in pair}
    # The estimates come first, since a review may take far longer and would have to be repeated.
    moved = quicker_on_cpu(
        region,
        target,
        context,
        state={own for own, value in ends.items() if value in state},
        lasting={own for own, value in ends.items() if not inside.issuperset(graph.users[value])},
    )
    originals = dict(zip(region.nodes, nodes, strict=True))
    return {originals[node]: reason for node, reason in (moved or target.review(region)).items()}


def _phases(graph: Graph, owners: Owners, first: Target | None) -> Phases:
    """Let each device run all that it can before the next one starts, which makes the regions maximal."""
    waiting = {node: sum(value.node is not None for value in node.inputs) for node in graph.nodes}
    ready: dict[Target | None, list[tuple[int, Node]]] = {owner: [] for owner in (first, *owners.values())}

    def release(node: Node) -> None:
        heapq.heappush(ready[owners[node]], (node.serial, node))

    for node, count in waiting.items():
        if not count:
            release(node)
    phases = []
    while any(ready.values()):
        for owner, queue in ready.items():
            nodes = []
            while queue:
                nodes.append(heapq.heappop(queue)[1])
                for user in (user for value in nodes[-1].outputs for user in graph.users[value] if user):
                    waiting[user] -= 1
                    if not waiting[user]:
                        release(user)
            if nodes:
                phases.append((owner, nodes))
    return phases


def _postponed(graph: Graph, phases: Phases) -> Phases:
    """Move a node to the last region before its readers, if its inputs take less RAM meanwhile.

    Otherwise the first region would, for example, multiply the old state of every recurrent layer.
    """
    places = {node: number for number, (_, nodes) in enumerate(phases) for node in nodes}
    state = {param for param, _ in graph.state}
    for number, (owner, nodes) in reversed(list(enumerate(phases))):
        for node in reversed(nodes) if owner else ():
            users = [user for value in node.outputs for user in graph.users[value]]
            needed = min((places[user] if user else number for user in users), default=number)
            later = next((at for at in range(needed, number, -1) if phases[at][0] is owner), number)
            held = (value for value in set(node.inputs) if not value.is_constant and value not in state)
            if sum(value.type.nbytes for value in held) < sum(value.type.nbytes for value in node.outputs):
                places[node] = later
    moved: Phases = [(owner, []) for owner, _ in phases]
    for node, number in places.items():
        moved[number][1].append(node)
    return [phase for phase in moved if phase[1]]
