"""Operators that are imported as the standard defines them, by a function of other operators."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from sdk.frontends.onnx.node import OnnxNode
from sdk.frontends.onnx.reader import ProtoReader
from sdk.frontends.onnx.rows import Content, OnnxRows
from sdk.frontends.onnx.schemas import schema_of
from sdk.ir import TypeRuleError, Value, constant

ROWS = OnnxRows()

OPERATORS = """
    AffineGrid Attention CausalConvWithState Celu CenterCropPad GeGLU GroupedMatMul
    LinearAttention LogCumSumExp RotaryEmbedding Shrink SwiGLU ThresholdedRelu
""".split()  # noqa: SIM905 (a list would take a line for each)


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), value.shape)


def _definition(node: OnnxNode) -> tuple[bytes, int]:
    """Return the operator's function, which may depend on the node, and the opset that it is written in."""
    schema = schema_of(node.op_type, "", node.opset)
    if schema is None:
        raise TypeRuleError(f"opset {node.opset} does not have this operator")
    definition = schema.definition
    if fixed := definition.function_opset_versions:  # type: ignore[attr-defined]
        return definition.get_function_with_opset_version(fixed[0]), fixed[0]  # type: ignore[attr-defined]
    opsets = definition.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not opsets:
        raise TypeRuleError(f"the operator is not supported in opset {node.opset}")
    inputs = [node.optional(at) for at in range(len(node.stored.inputs))]
    proto = helper.make_node(
        node.op_type,
        [f"in{at}" if value else "" for at, value in enumerate(inputs)],
        [f"out{at}" if name else "" for at, name in enumerate(node.stored.outputs)],
    )
    proto.attribute.extend(
        helper.make_attribute(name, each.value, attr_type=each.kind) for name, each in node.attributes.items()
    )
    types = [_type_of(value).SerializeToString() for value in inputs]
    build = definition.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
    try:
        return build(opsets[0], proto.SerializeToString(), types), opsets[0]
    except (RuntimeError, onnx.defs.SchemaError, onnx.checker.ValidationError):
        return b"", opsets[0]


@ROWS.reads(*OPERATORS)
def _by_definition(node: OnnxNode) -> Sequence[Content | None]:
    serialised, opset = _definition(node)
    function = ProtoReader().function(onnx.FunctionProto.FromString(serialised))
    if not function.body.nodes:
        raise TypeRuleError("the standard does not define it for these inputs and attributes")
    return node.scope.call_function(node, function, {"": opset, **function.opsets})


@ROWS.reads("BlackmanWindow", "HammingWindow", "HannWindow")
def _window(node: OnnxNode) -> Value:
    """Store the window, whose cosines would take far longer in each run than a transform does."""
    (window,) = _by_definition(node)
    assert isinstance(window, Value)
    weights = node.scope.constants.of(window)
    return window if weights is None else constant(weights)
