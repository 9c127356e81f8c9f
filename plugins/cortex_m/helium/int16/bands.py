"""The filter bank of a fixed-point front end, four bins at a time."""

import numpy as np

from sdk.api import Lowering, Node, ops
from sdk.api.kernels import OTHER_OPERATOR, KernelFamily, ceil_div

from ...assembly import Assembly
from ...descriptions import describe
from ...target import HELIUM

_LANES = 4
_MOST_BINS = 1 << 14  # The offsets in the table have 16 bits.


class FixedBandSums(KernelFamily):
    extension = HELIUM

    def refuse(self, node: Node) -> str | None:
        if not isinstance(node.op, ops.signal.FilterBank):
            return OTHER_OPERATOR
        bins, bands = node.inputs[0].type.size, [weights for _, weights in node.op.bands]
        if any(not 0 <= weight < 1 << 16 for weights in bands for weight in weights):
            return "its weights do not fit uint16"
        if bins > _MOST_BINS:
            return f"it has more than {_MOST_BINS:,} bins"
        return "a band spans nearly all bins" if _LANES * max(map(_turns, bands)) > bins else None

    def lower(self, node: Node, lowering: Lowering) -> None:
        op, (x,), asm, table = node.op, node.inputs, Assembly(), list[int]()
        assert isinstance(op, ops.signal.FilterBank)
        turns = [_turns(weights) for _, weights in op.bands]
        for (start, weights), count in zip(op.bands, turns, strict=True):
            first = min(start, int(x.type.size) - _LANES * count)
            padded = (*[0] * (start - first), *weights, *[0] * _LANES)[: _LANES * count]
            table += 4 * first, count, *padded
        with asm.repeat(len(turns), "r12"):
            asm("ldrh r3, [r2], #2", "ldrh lr, [r2], #2", "add r3, r0", "mov r4, #0", "mov r5, #0")
            with asm.count_down("lr", sum(turns) / len(turns)):
                asm("vldrw.32 q0, [r3], #16", "vldrh.u32 q1, [r2], #8", "vmlalva.u32 r4, r5, q0, q1")
            asm("strd r4, r5, [r1], #8")
        layout = (
            "For each band, the table holds its first bin's offset, its vectors' number, and its weights.",
        )
        routine = asm.routine(
            f"filter_bank_u32_{HELIUM.feature}_n{len(turns)}",
            ["const uint32_t *bins", "uint64_t *sums", "const uint16_t *table"],
            describe(f"Sums {x.type.size} bins into bands.", {"r4, r5": "a band's sum"}, layout),
        )
        lowering.emit(
            op.name,
            routine.call("input", "output", "table"),
            {"input": x, "table": np.array(table, np.uint16)},
            {"output": node.output},
            support=routine.support,
        )


def _turns(weights: tuple[int, ...]) -> int:
    return max(int(ceil_div(len(weights), _LANES)), 1)
