"""One operator of a file, as an operator mapping sees it while importing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

from flatbuffers import flexbuffers

from sdk.frontends.advice import AdvisedError
from sdk.frontends.operands import OperandReader
from sdk.frontends.tflite.contents import Complex, data_of
from sdk.frontends.tflite.file import ABSENT, Operator, Tensor
from sdk.frontends.tflite.reader import default_options
from sdk.frontends.tflite.tensors import constant_of, dtype_of, quant_of
from sdk.ir import Array, Quant, TypeRuleError, Value, constant, require

if TYPE_CHECKING:
    from sdk.frontends.tflite.frame import SubgraphRun
    from sdk.frontends.tflite.rows import Row

_LARGEST_FLEXBUFFER = 1 << 16


class Source(OperandReader):
    """The file's operator that is being imported, which a Row's `read` function is given.

    Inputs and outputs are named by their position in the operator's lists. Asking for one that is missing, or
    of the wrong kind, raises a TypeRuleError that the importer reports with the operator.
    """

    def __init__(self, row: Row, operator: Operator, frame: SubgraphRun) -> None:
        self.row = row
        self.operator = operator
        self.frame = frame

    def has_input(self, position: int) -> bool:
        """Return whether the operator has this input, since a file may leave optional ones out."""
        return position < len(self.operator.inputs) and self.operator.inputs[position] != ABSENT

    def input(self, position: int) -> Value:
        """Return the graph's value for an input."""
        return self.frame.value(self.input_index(position))

    def complex_input(self, position: int) -> Complex:
        """Return the real and imaginary parts of an input of type complex64."""
        tensor = self.input_tensor(position)
        if tensor.dtype == "complex64" and tensor.data:
            pairs = constant_of(replace(tensor, shape=(*tensor.shape, 2), dtype="float32")).array
            return Complex(constant(pairs[..., 0].copy()), constant(pairs[..., 1].copy()))
        content = self.frame.content(self.input_index(position))
        if not isinstance(content, Complex):
            raise TypeRuleError(f"input {position} must be complex")
        return content

    @property
    def inputs(self) -> list[Value]:
        """Return the values of all the inputs that are present."""
        return [
            self.input(position) for position, index in enumerate(self.operator.inputs) if index != ABSENT
        ]

    def known(self, position: int) -> Array | None:
        """Return an input's data, or None if it cannot be worked out without running the model."""
        return self.frame.constants.of(self.input(position))

    def _input_name(self, position: int) -> str:
        return self.input_tensor(position).name

    def integer(self, position: int) -> int:
        """Return a constant input that must be a single integer."""
        numbers = self.integers(position)
        require(len(numbers) == 1, f"input {position} must be one number, not {len(numbers)}")
        return numbers[0]

    def update(self, position: int, value: Value) -> None:
        """Give a new value to an input that is a variable tensor, for later operators and runs."""
        self.frame.update(self.input_index(position), value)

    def refuse(self, problem: str, advice: str) -> NoReturn:
        """Refuse the operator with `advice`, a whole sentence, in place of the advice to change the layer."""
        raise AdvisedError(problem, advice)

    def dtype(self, output: int = 0) -> str:
        """Return the element type that the file declares for an output."""
        return dtype_of(self.output_tensor(output))

    def quant(self, output: int = 0) -> Quant | None:
        """Return the quantisation that the file declares for an output, or None if it has none."""
        return quant_of(self.output_tensor(output))

    def input_index(self, position: int) -> int:
        """Return the index of an input among its subgraph's tensors."""
        require(self.has_input(position), f"input {position} is missing")
        return self.operator.inputs[position]

    def input_tensor(self, position: int) -> Tensor:
        """Return an input's tensor as the file declares it."""
        return self.frame.subgraph.tensors[self.input_index(position)]

    def output_tensor(self, position: int = 0) -> Tensor:
        """Return an output's tensor as the file declares it."""
        require(position < len(self.operator.outputs), f"output {position} is missing")
        return self.frame.subgraph.tensors[self.operator.outputs[position]]

    @cached_property
    def options(self) -> Mapping[str, Any]:
        """Return a builtin's options by their names in the schema, or a custom operator's FlexBuffer map.

        A Flex operator's are those of its attributes that are numbers. Custom options in any other form are
        in `operator.custom_options`.
        """
        if not self.row.is_builtin:
            return _custom_options(self.operator)
        if self.row.options and self.row.options != self.operator.options_table:
            return default_options(self.row.options)
        return self.operator.options


class PartSource(Source):
    """An operator that moves complex numbers, as if they were only their real or their imaginary part."""

    def __init__(self, row: Row, operator: Operator, frame: SubgraphRun, part: str) -> None:
        super().__init__(row, operator, frame)
        self._part = part

    def input(self, position: int) -> Value:
        if self.input_tensor(position).dtype != "complex64":
            return super().input(position)
        return data_of(getattr(self.complex_input(position), self._part))


def _custom_options(operator: Operator) -> dict[str, Any]:
    data = bytes(operator.custom_options)
    require(len(data) <= _LARGEST_FLEXBUFFER, f"its options have {len(data):,} bytes, far too many")
    if not data:
        return {}
    if not operator.name.startswith("Flex"):
        return _flexbuffer_map(data)
    from sdk.frontends.tflite.flex import flex_options  # Few files need protobuf, which is slow to load.

    return flex_options(data)


def _flexbuffer_map(data: bytes) -> dict[str, Any]:
    """Decode a FlexBuffer map without its nested containers, which can refer to one another without end."""
    try:
        entries = flexbuffers.GetRoot(data).AsMap
        if len(entries) > len(data):
            raise ValueError
        pairs = [(entries.Keys[index].AsKey, entries.Values[index]) for index in range(len(entries))]
        return {key: _flexbuffer_value(value, len(data)) for key, value in pairs}
    except Exception:  # The decoder checks nothing, and fails in many ways.
        raise TypeRuleError("its options are not a FlexBuffer map") from None


def _flexbuffer_value(value: Any, most_elements: int) -> Any:
    if value.IsMap:
        return None
    if not (value.IsVector or value.IsTypedVector):
        return value.Value
    elements = value.AsVector if value.IsVector else value.AsTypedVector
    if len(elements) > most_elements:
        raise ValueError
    items = (elements[index] for index in range(len(elements)))
    return tuple(None if item.IsVector or item.IsTypedVector else item.Value for item in items)
