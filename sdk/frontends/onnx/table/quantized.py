"""Quantised operators, as float operators between a Dequantize and a Quantize.

ONNX gives scales to operators and not to tensors, so integers are plain between rows. A later pass makes an
integer operator of each float one that has quantised values on both sides.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import AttributeProto, TensorProto

from sdk import ops
from sdk.frontends.onnx.file import StoredAttribute
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.rows import OnnxRows
from sdk.frontends.onnx.schemas import schema_of
from sdk.ir import Graph, Quant, Value, constant, require
from sdk.ir.graph import as_tuple
from sdk.ops.elementwise import relabelled
from sdk.ops.movement import reshaped
from sdk.ops.rules import resolve_axis

ROWS = OnnxRows()

_LIMITS = {
    "int4": (-8, 7),
    "uint4": (0, 15),
    "int2": (-2, 1),
    "uint2": (0, 3),
}
_NARROW = ("int8", "uint8", "int16")
_INTEGERS = (*_NARROW, "uint16", "int32")
_FLOAT_OPSET = 13  # ONNX Runtime's own operators have the attributes of the standard's in this opset.


def has_quantized_values(graph: Graph) -> bool:
    """Return whether the graph dequantises anything but constants."""
    read = (node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Dequantize))
    return any(value.type.quant and not value.is_constant for value in read)


def _operand(node: OnnxNode, position: int) -> Value | None:
    """Return an input, as a constant if it is known. One of 2 or 4 bits becomes int8."""
    if not node.has_input(position):
        return None
    stored = node.initializer(position)
    if stored and stored.element in _LIMITS and stored.array is not None:
        return constant(stored.array, "int8")
    array = node.known(position)
    return node.input(position) if array is None else constant(array)


def _quant(scale: Value, zero_point: Value | None, axis: int) -> Quant | None:
    """Return the quantisation, or None if it is not constant and positive, or is by blocks."""
    if not scale.is_constant or (zero_point and not zero_point.is_constant) or scale.type.rank > 1:
        return None
    scales = scale.array.astype(np.float32).ravel()
    if not (scales.size and np.isfinite(scales).all() and (scales > 0).all()):
        return None
    zero_points = np.broadcast_to(zero_point.array.ravel() if zero_point else 0, scales.shape)
    return Quant(tuple(scales), tuple(zero_points), axis if scales.size > 1 else None)


def _spread(parameter: Value, x: Value, axis: int, block: int) -> Value:
    """Return scales or zero points as float32, in a shape that broadcasts to `x`."""
    parameter = ops.Cast("float32")(parameter)
    if parameter.type.size == 1:
        return reshaped(parameter, ())
    axis = resolve_axis(axis, x.type.rank)
    if block:
        require(block > 0, "the block size is negative")
        return ops.Gather(axis)(parameter, constant(np.arange(x.shape[axis]) // block, "int32"))
    return (
        parameter
        if parameter.type.rank > 1
        else reshaped(parameter, (x.shape[axis], *[1] * (x.type.rank - 1 - axis)))
    )


def _dequantized(x: Value, scale: Value, zero_point: Value | None, axis: int = 1, block: int = 0) -> Value:
    require(x.dtype in _INTEGERS, f"{x.dtype} is not supported")
    quant = None if block else _quant(scale, zero_point, axis % max(x.type.rank, 1))
    if quant and x.dtype == "uint16" and not quant.per_channel:
        x, quant = _in_other_half(x), Quant.of(quant.scales[0], quant.zero_points[0] - 2**15)
    if quant and x.dtype in _NARROW and (x.is_constant or not quant.per_channel):
        require(
            not quant.per_channel or len(quant.scales) == x.shape[axis], f"the scales do not fit axis {axis}"
        )
        return ops.Dequantize()(relabelled(x, quant))
    real = ops.Cast("float32")(x)
    centred = real - _spread(zero_point, x, axis, block) if zero_point else real
    return centred * _spread(scale, x, axis, block)


def _in_other_half(x: Value) -> Value:
    """Convert between uint16 and the int16 that is 32,768 less."""
    flip = ops.BitwiseXor()
    if x.dtype == "int16":
        return ops.Cast("uint16")(flip(x, constant(-(2**15), "int16")))
    inner = x.node.inputs[0].node if x.node and isinstance(x.node.op, ops.Cast) else None
    if (
        inner
        and inner.op == flip
        and inner.inputs[1].is_constant
        and np.all(inner.inputs[1].array == np.int16(-(2**15)))
    ):
        return inner.inputs[0]
    return flip(ops.Cast("int16")(x), constant(-(2**15), "int16"))


def _quantized(
    x: Value, scale: Value, zero_point: Value | None, element: str, axis: int = 1, block: int = 0
) -> Value:
    is_tiny = element in _LIMITS
    require(element in _INTEGERS or is_tiny, f"{element} is not supported")
    x, quant = (
        x if x.dtype == "float32" else ops.Cast("float32")(x),
        None if block else _quant(scale, zero_point, 0),
    )
    # Constants round ties to even, as in ONNX. The device rounds them away from zero, as in TFLite.
    if quant and not (quant.per_channel or x.is_constant or is_tiny or element == "int32"):
        if element != "uint16":
            return relabelled(ops.Quantize(element, quant)(x), None)
        signed = ops.Quantize("int16", Quant.of(quant.scales[0], quant.zero_points[0] - 2**15))(x)
        return _in_other_half(relabelled(signed, None))
    steps = ops.Round()(x / _spread(scale, x, axis, block))
    shifted = steps + _spread(zero_point, x, axis, block) if zero_point else steps
    return ops.Cast("int8")(ops.Clip(*_LIMITS[element])(shifted)) if is_tiny else ops.Cast(element)(shifted)


def _required(node: OnnxNode, position: int) -> Value:
    return _operand(node, position) or node.input(position)


@ROWS.reads("QuantizeLinear", limits="A result of 2 or 4 bits can only be dequantised.")
def _quantize(node: OnnxNode) -> Value:
    zero_point, stored = _operand(node, 2), node.initializer(2)
    named = node.attribute("output_dtype", 0)
    element = TensorProto.DataType.Name(named).lower() if named else "uint8"
    element = stored.element if stored else zero_point.dtype if zero_point else element
    is_output = any(each.name in node.stored.outputs for each in node.scope.graph.outputs)
    require(not (is_output and element in _LIMITS), f"an output of {element} is not supported")
    placing = node.attribute("axis", 1), node.attribute("block_size", 0)
    return _quantized(_required(node, 0), _required(node, 1), zero_point, element, *placing)


@ROWS.reads("DequantizeLinear", folds=False)
def _dequantize(node: OnnxNode) -> Value:
    placing = node.attribute("axis", 1), node.attribute("block_size", 0)
    return _dequantized(_required(node, 0), _required(node, 1), _operand(node, 2), *placing)


ROWS["com.microsoft.QuantizeLinear"] = ROWS["QuantizeLinear"]
ROWS["com.microsoft.DequantizeLinear"] = ROWS["DequantizeLinear"]


@ROWS.reads("DynamicQuantizeLinear")
def _quantize_dynamically(node: OnnxNode) -> list[Value]:
    x, zero = node.input(0), constant(0.0)
    low, high = ops.Minimum()(ops.ReduceMin()(x), zero), ops.Maximum()(ops.ReduceMax()(x), zero)
    scale = ops.Select()(ops.Equal()(low, high), constant(1.0), (high - low) / 255)
    zero_point = ops.Cast("uint8")(ops.Round()(0 - low / scale))
    return [_quantized(x, scale, zero_point, "uint8"), scale, zero_point]


def _real(node: OnnxNode, position: int, axis: int = 0) -> Value:
    """Return an input that is followed by its scale and its zero point, dequantised."""
    return _dequantized(
        _required(node, position), _required(node, position + 1), _operand(node, position + 2), axis
    )


def _stored(node: OnnxNode, result: Value, position: int, like: int = 0) -> Value:
    """Quantise the result by the scale at `position` and the zero point after it, or else as input `like`."""
    zero_point = _operand(node, position + 1)
    return _quantized(result, _required(node, position), zero_point, (zero_point or node.input(like)).dtype)


def _as_float_operator(node: OnnxNode, op_type: str, inputs: Sequence[Value], **integers: int) -> Value:
    """Apply another row to `inputs`, with the node's attributes."""
    names = [str(position) for position in range(len(inputs))]
    opset = node.attribute("opset", _FLOAT_OPSET)
    schema = schema_of(op_type, "", opset)
    given = {name: StoredAttribute(AttributeProto.INT, number) for name, number in integers.items()}
    attributes = {**(schema.defaults if schema else {}), **node.attributes, **given}
    stored = replace(node.stored, op_type=op_type, domain="", inputs=tuple(names))
    scope = replace(node.scope, values=dict(zip(names, inputs, strict=True)), left_out=frozenset())
    result: Value = as_tuple(scope.context.rows[op_type].read(OnnxNode(stored, attributes, opset, scope)))[0]
    return result


def _bias(node: OnnxNode, position: int) -> list[Value]:
    """Return a layer's int32 bias, if it has one, as real numbers."""
    if not node.has_input(position):
        return []
    units = reshaped(node.input(1), (-1,)) * reshaped(node.input(4), (-1,))
    return [ops.Cast("float32")(node.input(position)) * units]


@ROWS.reads("QLinearConv")
def _convolution(node: OnnxNode) -> Value:
    return _stored(
        node, _as_float_operator(node, "Conv", [_real(node, 0), _real(node, 3), *_bias(node, 8)]), 6
    )


@ROWS.reads("QLinearMatMul")
def _matmul(node: OnnxNode) -> Value:
    return _stored(node, _as_float_operator(node, "MatMul", [_real(node, 0, -2), _real(node, 3, -1)]), 6)


@ROWS.reads("com.microsoft.QGemm")
def _gemm(node: OnnxNode) -> Value:
    weights = _real(node, 3, 0 if node.attribute("transB", 0) else 1)
    bias = [each * node.attribute("alpha", 1.0) for each in _bias(node, 6)]
    result = _as_float_operator(node, "Gemm", [_real(node, 0), weights, *bias])
    return _stored(node, result, 7) if node.has_input(7) else result


def _float_name(node: OnnxNode) -> str:
    return node.op_type.removeprefix("QLinear")


@ROWS.reads("com.microsoft.QLinearAdd", "com.microsoft.QLinearMul")
def _binary(node: OnnxNode) -> Value:
    return _stored(node, _as_float_operator(node, _float_name(node), [_real(node, 0), _real(node, 3)]), 6)


@ROWS.reads("com.microsoft.QLinearSigmoid", "com.microsoft.QLinearLeakyRelu", "com.microsoft.QLinearSoftmax")
def _unary(node: OnnxNode) -> Value:
    return _stored(node, _as_float_operator(node, _float_name(node), [_real(node, 0)]), 3)


@ROWS.reads("com.microsoft.QLinearAveragePool", "com.microsoft.QLinearGlobalAveragePool")
def _pool(node: OnnxNode) -> Value:
    x = _real(node, 0)
    rank = x.type.rank
    if not node.attribute("channels_last", 0):
        return _stored(node, _as_float_operator(node, _float_name(node), [x]), 3)
    pooled = _as_float_operator(
        node, _float_name(node), [ops.Transpose((0, rank - 1, *range(1, rank - 1)))(x)]
    )
    return _stored(node, ops.Transpose((0, *range(2, rank), 1))(pooled), 3)


@ROWS.reads("com.microsoft.QLinearConcat")
def _concat(node: OnnxNode) -> Value:
    parts = [_real(node, position) for position in range(2, len(node.stored.inputs), 3)]
    return _stored(node, _as_float_operator(node, "Concat", parts), 0, like=2)


@ROWS.reads("com.microsoft.QLinearWhere")
def _where(node: OnnxNode) -> Value:
    return _stored(node, ops.Select()(node.input(0), _real(node, 1), _real(node, 4)), 7, like=1)


def _centred(node: OnnxNode, position: int, axis: int) -> Value:
    """Return an operand of ConvInteger or MatMulInteger, less its zero point, as int32."""
    x, zero_point = ops.Cast("int32")(node.input(position)), node.optional(position + 2)
    if zero_point is None:
        return x
    offsets = ops.Cast("int32")(zero_point)
    if offsets.type.rank == 1:
        offsets = reshaped(offsets, (-1, *[1] * (x.type.rank - 1 - axis % x.type.rank)))
    return x - offsets


@ROWS.reads("ConvInteger", "MatMulInteger")
def _integer_product(node: OnnxNode) -> Value:
    is_convolution = node.op_type == "ConvInteger"
    operands = [
        _centred(node, 0, 1 if is_convolution else -2),
        _centred(node, 1, 0 if is_convolution else -1),
    ]
    return _as_float_operator(node, node.op_type.removesuffix("Integer"), operands)
