"""Give a fixed-point filter bank only the bins that it reads.

Converters clear the others by slicing, casting and joining, which takes longer than the bank itself.
"""

from itertools import accumulate

from sdk import ops
from sdk.ir import Value, originating_from
from sdk.ir.patterns import Match, is_op
from sdk.ir.rules import rule
from sdk.ops.signal import Energy, FilterBank

_bank = is_op(FilterBank, ...)


@rule(_bank)
def _from_source(match: Match) -> Value | None:
    op, (x,) = match.op(_bank, FilterBank), match.node(_bank).inputs
    low = min(start for start, weights in op.bands if weights)
    high = max(start + len(weights) for start, weights in op.bands if weights)
    source, first = x, 0  # The source's first element would have this index in `x`.
    while source is x or source.dtype != "uint32":
        parts = ((part, first + at) for part, at in _parts(source))
        holders = [(part, at) for part, at in parts if at <= low and high <= at + part.type.size]
        if not holders:
            return None
        ((source, first),) = holders
    return FilterBank(tuple((start - first if weights else 0, weights) for start, weights in op.bands))(
        source
    )


def _parts(vector: Value) -> list[tuple[Value, int]]:
    """Return the vectors whose bits this one holds, each with the index that its first element has here."""
    node = vector.node
    if node is None:
        return []
    op, x = node.op, node.inputs[0]
    if isinstance(op, Energy):
        with originating_from(node.origin):
            return [(op.of_band(x), op.start)]
    if x.type.rank != 1 or x.dtype not in ("int32", "uint32") or any(each.type.quant for each in node.inputs):
        return []
    if isinstance(op, ops.Concat):
        sizes = [int(each.type.size) for each in node.inputs]
        return list(zip(node.inputs, accumulate(sizes, initial=0), strict=False))
    if isinstance(op, ops.Pad):
        return [(x, op.padding[0][0])]
    if isinstance(op, ops.StridedSlice):
        ((first, _, stride),) = op.ranges(x.shape)
        return [(x, -int(first))] if stride == 1 else []
    return [(x, 0)] if isinstance(op, ops.Cast) else []


RULES = (_from_source,)
