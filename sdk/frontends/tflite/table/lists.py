"""Tensor lists, in which a Keras recurrent layer keeps its time steps. Their lengths are always known."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from sdk import ops
from sdk.frontends.tflite.contents import TensorList, data_of
from sdk.frontends.tflite.file import Operator, Subgraph, Tensor
from sdk.frontends.tflite.rows import Row
from sdk.frontends.tflite.source import Source
from sdk.ir import TypeRuleError, Value, constant, require
from sdk.ir.limits import check_type
from sdk.ops.control import MOST_ITERATIONS
from sdk.ops.elementwise import scalar_like
from sdk.ops.movement import reshaped, stacked, unshaped

_SPLICE = "the splice of a list"


def as_one_value(held: Value | TensorList, like: Value | None = None) -> Value:
    """Stack a list's items. Those that were never set are zeros, in the type of the others or of `like`."""
    if isinstance(held, Value):
        return held
    like = next(filter(None, held.items), like)
    if like is None:
        raise TypeRuleError("the list is read before any of its items is set")
    check_type(like.type.with_shape((len(held.items), *like.shape)), "the list")
    zero = scalar_like(like.type.zero_point, like)
    if not any(held.items):
        return ops.BroadcastTo((len(held.items), *like.shape))(zero)
    return stacked([item or ops.BroadcastTo(like.shape)(zero) for item in held.items], 0)


def listed_tensor(subgraph: Subgraph, index: int) -> Tensor:
    """Return the tensor with this index or, if that is a list, the one that it was made from."""
    makers = (each for each in subgraph.operators if each.name == "FlexTensorListFromTensor")
    return subgraph.tensors[next((each.inputs[0] for each in makers if index in each.outputs), index)]


def _list(source: Source) -> Value | TensorList:
    held = source.frame.content(source.input_index(0))
    return held if isinstance(held, TensorList) else data_of(held)


def _known_index(source: Source, held: TensorList) -> int | None:
    if source.known(1) is None:
        return None
    index = source.integer(1)
    require(0 <= index < len(held.items), f"item {index} is outside a list of {len(held.items)}")
    return index


def _read_reserve(source: Source) -> list[TensorList]:
    count = source.integer(1)
    require(0 < count <= MOST_ITERATIONS, f"a list of {count:,} items is outside 1 to {MOST_ITERATIONS:,}")
    return [TensorList((None,) * count)]


def _read_set_item(source: Source) -> list[Value | TensorList]:
    held, item = _list(source), source.input(2)
    if isinstance(held, TensorList) and (index := _known_index(source, held)) is not None:
        return [TensorList((*held.items[:index], item, *held.items[index + 1 :]))]
    return [ops.SetItem()(as_one_value(held, item), source.input(1), item)]


def _read_get_item(source: Source) -> Value:
    held = _list(source)
    index = _known_index(source, held) if isinstance(held, TensorList) else None
    item = held.items[index] if isinstance(held, TensorList) and index is not None else None
    return item or ops.Gather()(as_one_value(held), reshaped(source.input(1), ()))


def _read_length(source: Source) -> Value:
    held = _list(source)
    return constant(len(held.items) if isinstance(held, TensorList) else held.shape[0], "int32")


def without_splices(body: Subgraph) -> Subgraph:
    """Make one operator of each `concat(x[:i], item, x[i + 1:])`, whose slices change size on every turn.

    That is how the converter sets a list's item when the batch size is fixed.
    """
    slices = {each.outputs[0]: each for each in body.operators if each.name == "SLICE" and each.outputs}
    reads = Counter([*body.outputs, *(index for each in body.operators for index in each.inputs)])
    operators, spent = [], set[int]()
    for operator in body.operators:
        is_join = operator.name == "CONCATENATION" and len(operator.inputs) == 3
        ends = [slices[index] for index in operator.inputs[::2] if index in slices and reads[index] == 1]
        if is_join and not any(operator.options.values()) and len(ends) == 2:
            head, tail = ends
            if head.inputs[:1] == tail.inputs[:1]:
                spent.update(operator.inputs[::2])
                inputs = (*head.inputs, *tail.inputs[1:], operator.inputs[1])
                operator = Operator(_SPLICE, inputs, operator.outputs)
        operators.append(operator)
    return replace(body, operators=[each for each in operators if spent.isdisjoint(each.outputs)])


def _leading(source: Source, position: int, rest: int) -> Value:
    """Return the first of an operand's numbers, where all the others are `rest`."""
    join = source.input(position).node
    parts = join.inputs if join and isinstance(join.op, ops.Concat) else ()
    others = [source.frame.constants.of(part) for part in parts[1:]]
    is_plain = all(each is not None and (each == rest).all() for each in others)
    require(parts and parts[0].type.size == 1 and is_plain, "its slices are not whole items")
    return unshaped(parts[0])


def _read_splice(source: Source) -> Value:
    whole, item = source.input(0), source.input(5)
    index, after = _leading(source, 2, -1), _leading(source, 3, 0).node
    terms = after.inputs if after and after.op == ops.Add() else ()
    is_next = terms and unshaped(terms[0]) is index and terms[1].is_constant and (terms[1].array == 1).all()
    reaches_ends = not any(source.integers(1)) and set(source.integers(4)) == {-1}
    require(is_next and reaches_ends and item.shape[0] == 1, "it does not replace exactly one item")
    require(whole.type.quant == item.type.quant == source.quant(), "its parts are not quantised alike")
    return ops.SetItem()(whole, index, reshaped(item, item.shape[1:]))


_READERS: dict[str, Callable[[Source], Value | list[Value | TensorList] | list[TensorList]]] = {
    "Reserve": _read_reserve,
    "FromTensor": lambda source: source.input(0),
    "SetItem": _read_set_item,
    "GetItem": _read_get_item,
    "Stack": lambda source: as_one_value(_list(source)),
    "Length": _read_length,
}

ROWS = tuple(Row(f"FlexTensorList{name}", read=read) for name, read in _READERS.items())
SPLICE = Row(_SPLICE, read=_read_splice)
