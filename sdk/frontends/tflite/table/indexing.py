"""Operators whose positions come from a tensor."""

from collections.abc import Sequence
from dataclasses import replace

from sdk import ops
from sdk.frontends.advice import CHANGE_LAYER
from sdk.frontends.constants import NotConstantError
from sdk.frontends.tflite.rows import Operand, Option, Row, Written
from sdk.frontends.tflite.source import Source
from sdk.ir import Node, Value, constant, require
from sdk.ops.elementwise import relabelled
from sdk.ops.movement import reshaped
from sdk.ops.rules import resolve_axis

_KEEP_WHOLE = (
    "The size of a slice cannot depend on the data. Return the whole tensor and the number of its valid "
    "entries, and convert the model again. For boxes, tf.raw_ops.NonMaxSuppressionV4 gives both with "
    "pad_to_max_output_size=True."
)


def _read_gather(source: Source) -> Value:
    x, indices = source.input(0), source.input(1)
    axis, shared = source.options["axis"], source.options["batch_dims"]
    shared += indices.type.rank if shared < 0 else 0
    if x.is_constant and x.shape == (256,) and (byte := _byte_behind(indices)):
        return ops.Lookup.of(x.array, x.type)(byte)
    return (ops.BatchGather(axis, shared) if shared else ops.Gather(axis))(x, indices)


def _byte_behind(indices: Value) -> Value | None:
    """Return the int8 value that the indices are 128 more than. That is how a file spells a table."""
    total = indices.node
    if not (total and total.op == ops.Add() and total.inputs[1].is_constant and total.inputs[1].shape == ()):
        return None
    cast = total.inputs[0].node
    is_widened = cast and cast.op == ops.Cast("int32") and cast.inputs[0].dtype == "int8"
    return cast.inputs[0] if cast and is_widened and total.inputs[1].array == 128 else None


def _read_embedding_lookup(source: Source) -> Value:
    indices, table = source.input(0), source.input(1)
    require(indices.type.rank == 1 and table.type.rank >= 2, "it takes a list of indices and a table of rows")
    quant = table.type.quant
    if quant is None or source.dtype() == table.dtype:
        return ops.Gather()(table, indices)
    require(table.type.itemsize == 1, f"a table of {table.dtype} cannot give {source.dtype()}")
    # The table stays quantised in flash. The interpreters ignore its zero point, and read uint8 as int8.
    rows = ops.Cast("float32")(ops.Cast("int8")(ops.Gather()(relabelled(table, None), indices)))
    if not quant.per_channel:
        return rows * table.type.scale
    require(quant.axis == 0, "the table must have one scale, or one for each row")
    scales = reshaped(constant(quant.scales, "float32"), (-1, *[1] * (table.type.rank - 1)))
    return rows * ops.Gather()(scales, indices)


def slice_bounds(source: Source, position: int) -> tuple[int, ...]:
    """Return the numbers of an input that decides the size of a slice."""
    try:
        return source.integers(position)
    except NotConstantError as problem:
        if problem.advice == CHANGE_LAYER:
            problem.advice = _KEEP_WHOLE
        raise


def _read_slice(source: Source) -> Value:
    x, sizes = source.input(0), slice_bounds(source, 2)
    if source.known(1) is None:
        require(-1 not in sizes, "a size of -1 needs a start that is known at compile time")
        return ops.DynamicSlice(sizes)(x, source.input(1))
    begins = source.integers(1)
    require(len(begins) == len(sizes) == x.type.rank, "each axis needs one start and one size")
    ends = tuple(
        dim if size == -1 else begin + size for dim, begin, size in zip(x.shape, begins, sizes, strict=True)
    )
    inside = all(0 <= begin <= end <= dim for dim, begin, end in zip(x.shape, begins, ends, strict=True))
    require(inside, f"a slice of {list(sizes)} from {list(begins)} is outside {x.type}")
    return ops.StridedSlice(begins, ends)(x)


def _write_slice(row: Row, node: Node) -> Written:
    x, start = node.inputs
    return Written([x, start, constant(node.output.shape, start.dtype)])


def _read_scatter(source: Source) -> Value:
    """The sums start from the result's zero point, and no update adds that again."""
    scatter, indices, updates = ops.ScatterNd(source.integers(2)), source.input(0), source.input(1)
    quant = source.quant()
    if not quant or not (zero_point := quant.zero_points[0]) or "int" not in updates.dtype:
        return scatter(indices, updates)
    centred = ops.Cast("int64" if updates.dtype == "int64" else "int32")(updates) - zero_point
    return ops.Cast(updates.dtype, quant)(scatter(indices, centred) + zero_point)


def _read_top_k(source: Source) -> tuple[Value, ...]:
    return ops.TopK(source.integer(1), source.dtype(1)).apply(source.input(0))


def _read_suppression(source: Source) -> Sequence[Value]:
    """Version 5 has a sigma after the thresholds, and gives the scores too."""
    is_soft = source.row.name.endswith("5")
    op = ops.NonMaxSuppression(source.integer(2), float(source.constant(5).item()) if is_soft else 0)
    results = op.apply(*map(source.input, (0, 1, 3, 4)))
    return results if is_soft else results[::2]


def _write_gather(row: Row, node: Node) -> Written:
    assert isinstance(node.op, ops.Gather)
    return row.written(node, axis=resolve_axis(node.op.axis, node.inputs[0].type.rank))


_BATCHED = {"axis": Option("axis"), "batch_dims": Option("batch_dims")}
_GATHER = Row(
    "GATHER",
    ops.Gather,
    "GatherOptions",
    {"axis": Option("axis")},
    version={"int8": 2, "int16": 4},
    read=_read_gather,
    write=_write_gather,
)

ROWS = (
    _GATHER,
    replace(_GATHER, op=ops.BatchGather, attributes=_BATCHED, version=5, write=None),
    Row("GATHER_ND", ops.GatherNd, version={"int16": 3}),
    Row("EMBEDDING_LOOKUP", read=_read_embedding_lookup),
    Row("SLICE", ops.DynamicSlice, read=_read_slice, write=_write_slice),
    Row("DYNAMIC_UPDATE_SLICE", ops.DynamicUpdateSlice),
    Row("SCATTER_ND", ops.ScatterNd, "", {"shape": Operand(2)}, read=_read_scatter),
    Row("ONE_HOT", ops.OneHot, "OneHotOptions", {"depth": Operand(1, "number"), "axis": Option("axis")}),
    Row("TOPK_V2", ops.TopK, "", {"count": Operand(1, "number")}, read=_read_top_k),
    Row("NON_MAX_SUPPRESSION_V4", read=_read_suppression),
    Row("NON_MAX_SUPPRESSION_V5", read=_read_suppression),
)
