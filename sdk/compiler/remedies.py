"""The changes that would make a model smaller, each given only if it would work on that model."""

from collections.abc import Sequence

from sdk import ops
from sdk.compiler.operation_count import count_operations, node_operations
from sdk.ir.model import Model
from sdk.passes.quantize.long_layers import is_too_long


def can_be_quantised(model: Model) -> bool:
    """Return whether most of the arithmetic is in floats. A converter leaves a little in a quantised file."""
    layers = [(node, node.op) for node in model.graph.nodes]
    work = [
        (n.output.type.is_float, op.multiply_accumulates(n)) for n, op in layers if isinstance(op, ops.Matrix)
    ]
    if work:
        return 2 * sum(count for is_float, count in work if is_float) > sum(count for _, count in work)
    types = [value.type for node in model.graph.nodes for value in node.outputs]
    return any(each.is_float for each in types) and not any(each.quant for each in types)


def gains_from_integers(model: Model) -> bool:
    """Return whether quantising would reach most of the work, which it does not in a long recurrent layer."""
    left = sum(map(node_operations, filter(is_too_long, model.graph.nodes)))
    return can_be_quantised(model) and not (left and 2 * left > count_operations(model.graph))


def quantize_advice(commands: Sequence[str]) -> str:
    """Put a model's `quantize_commands` into words."""
    at_once, to_a_file = commands
    return (
        "The NPU takes only integers, and this model is float. With about 100 real samples as DATA, run:\n"
        f"  {at_once}\nOr keep the integer model as a file:\n  {to_a_file}"
    )


def less_ram(model: Model) -> list[str]:
    changes = []
    if shapes := model.smaller_input_shapes():
        is_named = len(shapes) > 1 or bool(model.input_positions)
        names = [f"input_{index}=" * is_named for index in model.input_positions or range(len(shapes))]
        given = zip(names, shapes, strict=True)
        flags = " ".join(f"--input-shape {name}{','.join(map(str, shape))}" for name, shape in given if shape)
        changes.append(f"a smaller input ({flags})")
    if gains_from_integers(model):
        changes.append("int8 in place of floats")
    return [*changes, "a model with smaller tensors"]


def less_flash(model: Model) -> list[str]:
    return [*["int8 in place of floats"] * gains_from_integers(model), "fewer weights"]


def spare_flash_advice(memory: str) -> str:
    return (
        f"The board's {memory} has room for the constants. To keep them there, extend the board in a file "
        f'with placement.constants = "{memory}", as docs/boards.md shows.'
    )


def would_help(changes: Sequence[str]) -> str:
    *others, last = dict.fromkeys(changes)
    words = f"{', '.join(others)}{',' * (len(others) > 1)} or {last}" if others else last
    return f"{words[0].upper()}{words[1:]} would help."
