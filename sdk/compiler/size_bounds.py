"""The least memory that a model can take, from its graph alone, so that a hopeless one is refused at once."""

import zlib
from collections import Counter, defaultdict
from functools import reduce
from operator import or_

import numpy as np

from sdk import ops
from sdk.ir import Graph, Node, Value
from sdk.ops.rules import resolve_axes
from sdk.passes.channel_ranges import is_layer


def leeway(graph: Graph, halves_floats: bool) -> int:
    """Say by how many times half precision, or removing dead channels, may shrink the figures below."""
    return 2 if halves_floats or sum(map(is_layer, graph.nodes)) > 1 else 1


def weight_bytes(graph: Graph) -> int:
    """Count the bytes of the layers' distinct weights, without the zeros."""
    layers = (node for node in graph.nodes if isinstance(node.op, ops.Matrix))
    weights = {node.inputs[1] for node in layers if not node.inputs[0].is_constant}
    arrays = (np.ascontiguousarray(value.array) for value in weights if value.is_constant)
    return sum({zlib.crc32(a.data): int(np.count_nonzero(a)) * a.itemsize for a in arrays}.values())


def whole_tensors(graph: Graph) -> dict[Node, int]:
    """Find the layers that need all of another's result at once, even in row tiles, with its bytes."""
    stored = _stored(graph)
    readers = (node for node in graph.nodes if node.inputs and node.inputs[0] in stored)
    return {node: stored[node.inputs[0]] for node in readers if _reads_all_rows(node)}


def skipping_bytes(graph: Graph, has_npu: bool) -> Counter[Node]:
    """Count the bytes that skip connections carry past each node at which row tiles must end.

    The result of an upsampling counts with them where it must be stored, which an NPU may avoid.
    """
    barriers = [node for node in graph.nodes if _ends_tiles(node)]
    bits = {node: 1 << at for at, node in enumerate(barriers)}
    # These are sets of barriers, as bits: those that a node is or waits for, and those that wait for a value.
    before: dict[Node | None, int] = defaultdict(int)
    after: dict[Value, int] = defaultdict(int)
    for node in graph.nodes:
        before[node] = reduce(or_, (before[value.node] for value in node.inputs), bits.get(node, 0))
    for node in reversed(graph.nodes):
        later = reduce(or_, (after[value] for value in node.outputs), bits.get(node, 0))
        after.update({value: after[value] | later for value in node.inputs})
    carried: Counter[Node] = Counter()
    for value, size in _stored(graph).items():
        source = value.node.inputs[0] if value.node and isinstance(value.node.op, ops.Reshape) else None
        if len(graph.users[value]) < 2 or (source and len(graph.users[source]) > 1):
            continue  # Its bytes count with another value's, or not at all.
        readers = (_past_conversions(user, graph) for user in graph.users[value] if user)
        passed = after[value] & reduce(or_, (before[x.node] for each in readers for x in each.inputs), 0)
        while passed:
            carried[barriers[passed.bit_length() - 1]] += size
            passed ^= 1 << passed.bit_length() - 1
    for node in carried:
        on_cpu = node.output.type.is_float or not has_npu
        if isinstance(node.op, ops.Resize) and on_cpu and _is_joined_for_layers(node.output, graph):
            carried[node] += node.output.type.nbytes
    return carried


def _is_joined_for_layers(value: Value, graph: Graph) -> bool:
    """Any other reader of a concatenation might be fused with it, so that neither is stored."""
    return all(
        join
        and isinstance(join.op, ops.Concat)
        and all(user and isinstance(user.op, ops.Matrix) for user in graph.users[join.output])
        for join in graph.users[value]
    )


def _past_conversions(reader: Node, graph: Graph) -> Node:
    """Converters put a QUANTIZE before a join, and either its input or its result must then be kept."""
    if isinstance(reader.op, ops.Quantize) and reader.output.dtype == reader.inputs[0].dtype:
        first, *others = graph.users[reader.output] or [None]
        return first if first and not others else reader
    return reader


def _stored(graph: Graph) -> dict[Value, int]:
    """Return the least bytes of each layer's result, in whichever form of it fusion leaves in RAM."""
    stored: dict[Value, int] = {}
    for node in graph.nodes:
        sizes = [stored[value] for value in node.inputs if value in stored]
        if isinstance(node.op, ops.Matrix) and not node.inputs[0].is_constant:
            stored[node.output] = node.output.type.nbytes
        elif sizes and isinstance(node.op, ops.Elementwise | ops.Reshape):
            stored[node.output] = min(max(sizes), node.output.type.nbytes)
    return stored


def _ends_tiles(node: Node) -> bool:
    """Return whether the node has no rows, or changes them in a way that no pass removes."""
    if isinstance(node.op, ops.Resize | ops.TransposeConv2D):
        return bool(node.output.shape[1] > node.inputs[0].shape[1])
    if isinstance(node.op, ops.Convolution):
        return bool(node.inputs[0].shape[1] == 1)
    return bool(node.inputs) and _reads_all_rows(node)


def _reads_all_rows(node: Node) -> bool:
    x = node.inputs[0].type
    if isinstance(node.op, ops.Reduction):
        return x.rank == 4 and x.shape[1] > 1 and 1 in resolve_axes(node.op.axes, x.rank)
    return isinstance(node.op, ops.FullyConnected) and bool(node.inputs[1].shape[-1] == x.size)
