"""Replace each function of one 8-bit value, however many operators it takes, with one table."""

from collections.abc import Callable
from dataclasses import dataclass

from sdk import ops
from sdk.ir import Array, Graph, Node, Value, constant, originating_from
from sdk.ir.evaluate import evaluate_node
from sdk.ops.elementwise import every_value
from sdk.passes.context import PassContext
from sdk.program.target import claimant

_FEWEST_ELEMENTS = 64  # Below this, one operator's arithmetic is cheaper than a table's flash.


@dataclass(frozen=True)
class _Chain:
    source: Value
    results: Array  # It has one for every value of the source.
    length: int = 0


def tabulate(graph: Graph, context: PassContext) -> Graph:
    def suits(node: Node, chain: _Chain, is_end: bool) -> bool:
        return is_end and _pays(node, chain)

    return _with_tables(graph, suits)


def tabulate_for_accelerators(graph: Graph, context: PassContext) -> Graph:
    """Make a table of each function that an accelerator takes only as one, such as a detour through float."""
    accelerators = [target for target in context.targets if target.device != "cpu"]

    def suits(node: Node, chain: _Chain, is_end: bool) -> bool:
        if node.output.dtype != chain.source.dtype or claimant(node, accelerators):
            return False
        lookup = Node(ops.Lookup.of(chain.results, node.output.type), [chain.source])
        return claimant(lookup, accelerators) is not None

    return _with_tables(graph, suits) if accelerators else graph


def _with_tables(graph: Graph, suits: Callable[[Node, _Chain, bool], bool]) -> Graph:
    """`suits` is told whether the node's result is read by anything but longer chains."""
    chains: dict[Value, _Chain] = {}
    for node in graph.nodes:
        if chain := _extend(node, chains):
            chains[node.output] = chain

    def is_end(value: Value) -> bool:
        return any(user is None or user.outputs[0] not in chains for user in graph.users[value])

    chosen = {v: chain for v, chain in chains.items() if v.node and suits(v.node, chain, is_end(v))}
    if not chosen:
        return graph
    copies: dict[Value, Value] = {}
    for node in graph.nodes:
        if chain := chosen.get(node.outputs[0]):
            with originating_from(_origins(node, chain.source)):
                lookup = ops.Lookup.of(chain.results, node.output.type)
                copies[node.output] = lookup(copies.get(chain.source, chain.source))
        else:
            node.copy_into(copies)
    return graph.with_body(graph.params, [copies.get(value, value) for value in graph.results])


def _extend(node: Node, chains: dict[Value, _Chain]) -> _Chain | None:
    """Return the node as a function of one 8-bit value, if it is one."""
    if not isinstance(node.op, ops.Elementwise):
        return None
    variables = [value for value in node.inputs if not value.is_constant]
    if any(value.shape != node.output.shape for value in variables):
        return None
    if any(value.is_constant and value.type.size != 1 for value in node.inputs):
        return None
    known = {value: chains.get(value) or _start(value) for value in variables}
    links = {value: chain for value, chain in known.items() if chain}
    if len(links) != len(known) or len({chain.source for chain in links.values()}) != 1:
        return None
    inputs = [
        constant(
            links[value].results if value in links else value.array.reshape(()), value.dtype, value.type.quant
        )
        for value in node.inputs
    ]
    (results,) = evaluate_node(Node(node.op, inputs), [value.array for value in inputs])
    longest = max(links.values(), key=lambda chain: chain.length)
    return _Chain(longest.source, results, longest.length + 1)


def _start(value: Value) -> _Chain | None:
    quant = value.type.quant
    has_table = value.dtype in ("int8", "uint8") and not (quant and quant.per_channel)
    return _Chain(value, every_value(value.type)) if has_table else None


def _pays(node: Node, chain: _Chain) -> bool:
    if chain.length > 1:
        return bool(node.output.type.itemsize == 1 or node.output.type.size >= _FEWEST_ELEMENTS)
    rescales = node.expansion and any(isinstance(inner.op, ops.Rescale) for inner in node.expansion.nodes)
    return bool(rescales and node.output.type.itemsize == 1 and node.output.type.size >= _FEWEST_ELEMENTS)


def _origins(last: Node, source: Value) -> set[int]:
    members, pending = {last}, [last]
    while pending:
        for value in pending.pop().inputs:
            if value is not source and value.node and value.node not in members:
                members.add(value.node)
                pending.append(value.node)
    return {index for node in members for index in node.origin}
