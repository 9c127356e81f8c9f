"""Group CPU operators so that each group is one loop, with nothing stored between its members."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sdk import ops
from sdk.ir import Call, Graph, Node, Value
from sdk.ir.rewrite import Group, boundary, extract, outline
from sdk.kernels.elementwise.primitives import is_loopable
from sdk.passes.context import PassContext
from sdk.passes.state_in_place import extended_state
from sdk.passes.stripes import Adjoin, Rows
from sdk.program.target import Target, claimant

MOST_OPERATORS = 256


@dataclass(frozen=True)
class _Path:
    """How a value is reached from its group's result. Equal paths read equal positions."""

    # Each move is a member that changes the position, with the input that was taken.
    moves: tuple[tuple[Node, int], ...] = ()
    repeats: bool = False  # Some element is read for more than one result.


@dataclass(eq=False)
class _Group:
    nodes: list[Node]  # The last node comes first.
    priority: int  # This is the priority of the target that would run the group.
    insisted: int  # This is the priority that its costly members had on their own.
    paths: dict[Value, set[_Path]] = field(default_factory=dict)
    weight: int = 1  # This counts the members, each once per path.
    anchor: Node | None = None  # The anchor is the member with a kernel of its own.
    is_elementwise: bool = True
    calls_library: bool = False  # It has a float function that only plain C computes, and so runs in that.


def fuse(graph: Graph, context: PassContext, most: int = MOST_OPERATORS) -> Graph:
    """Replace each group of up to `most` CPU operators that can share a loop with one fused Call."""
    targets = [target for target in context.targets if target.device == "cpu"]
    groups: dict[Node | None, _Group] = {}
    in_place = set(extended_state(graph).values())
    for node in reversed(graph.nodes):
        if isinstance(node.op, Rows | Adjoin) or not in_place.isdisjoint(node.outputs):
            continue
        readers = {groups.get(user) for value in node.outputs for user in graph.users[value]}
        group = readers.pop() if len(readers) == 1 and len(node.outputs) == 1 else None
        paths = group.paths.get(node.output) if group else None
        if not (group and paths and group.weight + len(paths) <= most and _join(graph, group, node, targets)):
            # A reshape is free where its input is stored, so it never ends a group.
            if not is_loopable(node) or isinstance(node.op, ops.Reshape):
                continue
            priority = _priority(node, targets)
            group, paths = _Group([node], priority, 0 if _is_cheap(node) else priority), {_Path()}
            group.calls_library = _calls_library(node, priority)
        groups[node] = group
        _follow(group, node, paths)

    schedule: list[Node | Group] = []
    for node in graph.nodes:
        members = groups[node].nodes if node in groups else [node]
        if members[0] is node:
            schedule.append(Group(members[::-1], "fused") if len(members) > 1 else node)
    return outline(graph, schedule) if len(schedule) < len(graph.nodes) else graph


def _priority(node: Node, targets: Sequence[Target]) -> int:
    target = claimant(node, targets)
    return target.priority if target else -(2**31)


def _is_cheap(node: Node) -> bool:
    """Return whether the node costs less in the loop of a plain C function than in a step of its own."""
    arithmetic = ops.Add | ops.Sub | ops.Mul | ops.Minimum | ops.Maximum | ops.Clip | ops.Relu
    return isinstance(node.op, arithmetic) and node.outputs[0].type.is_float


def _calls_library(node: Node, priority: int) -> bool:
    return priority <= 0 and isinstance(node.op, ops.Unary | ops.Pow) and node.output.type.is_float


def _keeps_positions(node: Node) -> bool:
    return isinstance(node.op, ops.Elementwise | ops.Reshape)


def _join(graph: Graph, group: _Group, node: Node, targets: Sequence[Target]) -> bool:
    """Add the node, unless it would be computed twice or by a slower target."""
    paths = group.paths[node.output]
    is_anchor = not is_loopable(node)
    if group.anchor and (is_anchor or not _keeps_positions(node) or node.output in group.anchor.inputs):
        return False
    if is_anchor and (isinstance(node.op, Call) or not group.is_elementwise or paths != {_Path()}):
        return False
    if not isinstance(node.op, ops.Movement) and (len(paths) > 1 or any(path.repeats for path in paths)):
        return False
    own = _priority(node, targets)
    needed = max(group.priority, own)
    if group.is_elementwise and not is_anchor and isinstance(node.op, ops.Elementwise):
        is_plain = node.output.type.is_float and (group.calls_library or _calls_library(node, own))
        needed = 0 if is_plain else max(group.insisted, 0 if _is_cheap(node) else own)
    if is_anchor or max(group.priority, own) > 0:
        members = [node, *reversed(group.nodes)]
        inputs, outputs = boundary(graph, members)
        offered = _priority(Node(Call(extract(members, inputs, outputs), "fused"), inputs), targets)
        if offered < needed:
            return False
        group.priority = offered
    group.insisted = max(group.insisted, 0 if _is_cheap(node) else own)
    group.calls_library |= _calls_library(node, own)
    group.nodes.append(node)
    group.weight += len(paths)
    group.anchor = node if is_anchor else group.anchor
    return True


def _follow(group: _Group, node: Node, paths: set[_Path]) -> None:
    """Record how the new member's inputs are reached."""
    group.is_elementwise &= _keeps_positions(node) or node is group.anchor
    for position, value in enumerate(node.inputs):
        keeps = _keeps_positions(node) and value.type.size == node.output.type.size
        once = isinstance(node.op, ops.Reduction | ops.Concat | ops.Pad) or (
            not isinstance(node.op, ops.Gather) and value.type.size >= node.output.type.size
        )
        group.paths.setdefault(value, set()).update(
            path if keeps else _Path((*path.moves, (node, position)), path.repeats or not once)
            for path in paths
        )
