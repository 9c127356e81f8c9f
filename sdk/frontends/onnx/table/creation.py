"""Constants, shapes, and tensors that are made from those."""

import numpy as np

from sdk import ops
from sdk.frontends.advice import require_intact
from sdk.frontends.onnx.file import StoredTensor
from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.reader import element_name
from sdk.frontends.onnx.rows import OnnxRows, Results
from sdk.frontends.onnx.scope import widened
from sdk.ir import Value, constant, require
from sdk.ops.movement import reshaped

ROWS = OnnxRows()

_LITERALS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


@ROWS.reads("Constant")
def _constant(node: OnnxNode) -> Results:
    require_intact(len(node.attributes) == 1, "it must have exactly one attribute")
    ((name, attribute),) = node.attributes.items()
    if isinstance(attribute.value, StoredTensor):
        return attribute.value
    require(name in _LITERALS, f"{name} is not supported")
    return constant(attribute.value, _LITERALS[name])


@ROWS.reads("Shape")
def _shape(node: OnnxNode) -> Value:
    return constant(node.input(0).shape[node.attribute("start", 0) : node.attribute("end", None)], "int64")


@ROWS.reads("Size")
def _size(node: OnnxNode) -> Value:
    return constant(node.input(0).type.size, "int64")


@ROWS.reads("ConstantOfShape", limits="The shape is known at compile time.")
def _constant_of_shape(node: OnnxNode) -> Value:
    stored = node.attribute("value", None)
    fill = constant(0.0) if stored is None else node.scope.context.value_of(stored)
    require(fill.type.size == 1, "its value must be one number")
    return ops.BroadcastTo(node.integers(0))(reshaped(fill, ()))


@ROWS.reads("Range", limits="The bounds and step are known at compile time.")
def _range(node: OnnxNode) -> Value:
    return ops.Arange(node.number(0), node.number(1), node.number(2), node.input(0).dtype)()


@ROWS.reads("EyeLike")
def _eye_like(node: OnnxNode) -> Value:
    like = node.input(0)
    require(like.type.rank == 2, "the input must have rank 2")
    dtype = element_name(node.attribute("dtype", 0)) or like.dtype
    return widened(ops.Eye(like.shape[0], like.shape[1], node.attribute("k"), dtype)())


@ROWS.reads("NonZero", limits="The input is known at compile time.")
def _non_zero(node: OnnxNode) -> Value:
    return constant(np.nonzero(np.atleast_1d(node.constant(0))), "int64")
