"""The options of a Flex operator, which are the attributes of TensorFlow's NodeDef."""

import struct
from collections.abc import Iterator
from typing import Any

from flatbuffers import flexbuffers
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from sdk.ir import TypeRuleError

_ATTRIBUTE = 5  # This field of a NodeDef repeats. Each holds a name and an AttrValue.
_NAME, _VALUE = 1, 2
_INTEGER, _FLOAT, _BOOL = 3, 4, 5  # These are fields of an AttrValue.


def flex_options(data: bytes) -> dict[str, float]:
    """Return the attributes that are single numbers. `data` is a FlexBuffer of a name and the NodeDef."""
    try:
        node_def = bytes(flexbuffers.GetRoot(data).AsVector[1].AsStringBytes)
        entries = [dict(_fields(entry)) for number, entry in _fields(node_def) if number == _ATTRIBUTE]
        return {entry[_NAME].decode(): value for entry in entries for value in _numbers(entry[_VALUE])}
    except Exception:  # The FlexBuffer decoder checks nothing, and fails in many ways.
        raise TypeRuleError("its options are not a NodeDef") from None


def _fields(message: bytes) -> list[tuple[int, Any]]:
    return [(field.field_number, field.data) for field in UnknownFieldSet(Empty.FromString(message))]


def _numbers(attr_value: bytes) -> Iterator[float]:
    for number, bits in _fields(attr_value):
        if number in (_INTEGER, _BOOL):
            yield struct.unpack("<q", struct.pack("<Q", bits))[0]
        elif number == _FLOAT:
            yield struct.unpack("<f", struct.pack("<I", bits))[0]
