"""What the fixed-point Fourier transforms of Helium and the DSP extension share.

A real frame is transformed as half as many complex points, with KissFFT's bits.
"""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from sdk.api import Array, Buffer, Lowering, Node, TensorType, ops
from sdk.api.kernels import OTHER_OPERATOR, KernelFamily, c_block, helpers

from .assembly import Assembly
from .descriptions import describe

POINT = 4  # A complex number has this many bytes.
HALF, QUARTER = 32767 // 2, 32767 // 4


class FixedSpectrumKernels(KernelFamily):
    """These take powers of two from `shortest` to `longest`. `registers` says what a routine keeps where."""

    shortest: ClassVar[int]
    longest: ClassVar[int]
    registers: ClassVar[dict[str, str]]

    @abstractmethod
    def transform(self, asm: Assembly, op: ops.signal.Rfft) -> list[Array]:
        """Replace the padded frame at r0 with its bins, by way of r1. Return the tables that r2 reads."""

    def refuse(self, node: Node) -> str | None:
        if not isinstance(node.op, ops.signal.Rfft) or node.output.dtype != "int16":
            return OTHER_OPERATOR
        length = node.op.length
        if self.shortest <= length <= self.longest and length.bit_count() == 1:
            return None
        return f"its length, {length}, is no power of two from {self.shortest} to {self.longest:,}"

    def lower(self, node: Node, lowering: Lowering) -> None:
        op, (x,), asm = node.op, node.inputs, Assembly()
        assert isinstance(op, ops.signal.Rfft)
        tables, width = self.transform(asm, op), x.shape[-1]
        layout = ("The table holds each stage's offsets and twiddles, in the order of their use.",)
        routine = asm.routine(
            f"rfft_s16_{self.extension.feature}_n{op.length}",
            ["int16_t *frame", "uint32_t *points", "const int16_t *table"],
            describe(f"Replaces a frame of {op.length} samples with its bins.", self.registers, layout),
        )
        row = [
            f"memcpy(output, &input[row * {width}], {2 * width});",
            f"memset(&output[{width}], 0, {2 * (op.length + 2 - width)});",
            routine.call("output", "points", "table"),
            f"output += {op.length + 2};",
        ]
        lowering.emit(
            op.name,
            c_block(f"for (int32_t row = 0; row < {x.type.size // width}; row++)", row),
            {"input": x, "table": np.concatenate([np.ravel(each).astype(np.int16) for each in tables])},
            {"output": node.output, "points": Buffer.holding(TensorType((op.length // 2,), "uint32"))},
            support=(*helpers.STRING_H, *routine.support),
        )
