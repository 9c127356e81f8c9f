"""Kernels that write where a tensor of indices says."""

import math

from sdk.api import Lowering, Node
from sdk.api.kernels import WORD, ForLoop, c_block, c_type, dense_strides, helpers, linear, nest

from .scan import wrapping_type

_MOST_ASSIGNED = 8  # So few elements are copied sooner than a routine is called.


def lower_update_slice(node: Node, lowering: Lowering) -> None:
    (x, update, start), result = node.inputs, node.output
    strides = dense_strides(x.shape)
    rooms = {axis: room for axis, size in enumerate(update.shape) if (room := x.shape[axis] - size)}
    whole, part = (lowering.byte_routines.copy(each) for each in (True, x.type.itemsize % WORD == 0))
    statements = [
        c_block("if (output != input)", [f"{whole.name}(output, input, {x.type.nbytes});"]),
        "int32_t first = 0;",
    ]
    for axis, room in rooms.items():
        clamped = f"start[{axis}] < 0 ? 0 : start[{axis}] > {room} ? {room} : (int32_t)start[{axis}]"
        statements.append(f"first += ({clamped}) * {strides[axis]};")
    last = max(rooms, default=0)  # From this axis on, the update is one run of bytes.
    loops = [ForLoop(f"i{axis}", size) for axis, size in enumerate(update.shape[:last])]
    target, source = (
        linear(*zip((loop.index for loop in loops), steps, strict=False))
        for steps in (strides, dense_strides(update.shape))
    )
    run = math.prod(update.shape[last:]) * x.type.itemsize
    statements += nest(loops, [f"{part.name}(&output[first + {target}], &update[{source}], {run});"])
    lowering.update_in_place(result, x)
    lowering.emit(
        "update_slice",
        "\n".join(statements),
        {"input": x, "update": update, "start": start},
        {"output": result},
        support=[whole.support, part.support],
        overlaps=[(result, x, 0)],
    )


def lower_set_item(node: Node, lowering: Lowering) -> None:
    (x, index, item), result = node.inputs, node.output
    whole, part = (lowering.byte_routines.copy(each) for each in (True, item.type.nbytes % WORD == 0))
    last, size = x.shape[0] - 1, item.type.size
    statements = [f"const int32_t at = index[0] < 0 ? 0 : index[0] > {last} ? {last} : (int32_t)index[0];"]
    support = []
    lowering.update_in_place(result, x)
    is_in_place = not x.is_constant and lowering.buffer(result) is lowering.buffer(x)
    if not is_in_place:
        statements.append(c_block("if (output != input)", [f"{whole.name}(output, input, {x.type.nbytes});"]))
        support.append(whole.support)
    if size <= _MOST_ASSIGNED:
        statements += (f"output[{linear(('at', size), constant=n)}] = item[{n}];" for n in range(size))
    else:
        statements.append(f"{part.name}(&output[at * {size}], item, {item.type.nbytes});")
        support.append(part.support)
    lowering.emit(
        "set_item",
        "\n".join(statements),
        {"input": x, "index": index, "item": item},
        {"output": result},
        support=support,
        dependencies=["input"] * is_in_place,
        overlaps=[(result, x, 0)],
    )


def lower_scatter(node: Node, lowering: Lowering) -> None:
    (indices, updates), result = node.inputs, node.output
    depth = indices.shape[-1]
    run, wide = math.prod(result.shape[depth:]), wrapping_type(result.dtype)
    coordinates = [f"indices[n * {depth} + {axis}]" for axis in range(depth)]
    outside = " || ".join(
        f"{at} < 0 || (int64_t){at} >= {dim}" for at, dim in zip(coordinates, result.shape, strict=False)
    )
    first = " + ".join(
        f"(int32_t){at} * {step}" for at, step in zip(coordinates, dense_strides(result.shape), strict=False)
    )
    operator = "|" if result.dtype == "bool" else "+"
    total = f"({c_type(result.dtype)})(({wide})target[i] {operator} ({wide})updates[n * {run} + i])"
    one_update = [
        c_block(f"if ({outside})", ["return SDK_ERROR_INDEX_OUT_OF_RANGE;"]),
        f"{c_type(result.dtype)} *target = &output[{first}];",
        c_block(f"for (int32_t i = 0; i < {run}; i++)", [f"target[i] = {total};"]),
    ]
    statements = [
        f"memset(output, 0, {result.type.nbytes});",
        c_block(f"for (int32_t n = 0; n < {indices.type.size // depth}; n++)", one_update),
        "return SDK_OK;",
    ]
    lowering.emit(
        "scatter_nd",
        "\n".join(statements),
        {"indices": indices, "updates": updates},
        {"output": result},
        support=helpers.STRING_H,
        fallible=True,
    )
