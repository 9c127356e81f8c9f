"""The bands of a float32 spectrum, four at a time. Each of their bins is multiplied into all four lanes."""

import numpy as np

from sdk.api import Array, Lowering, Node, ops
from sdk.api.kernels import OTHER_OPERATOR, KernelFamily, Routine, c_block

from ...assembly import Assembly
from ...descriptions import describe
from ...target import HELIUM_FLOAT

_LANES = 4


class FloatBandSums(KernelFamily):
    extension = HELIUM_FLOAT

    def refuse(self, node: Node) -> str | None:
        if not isinstance(node.op, ops.signal.BandSums):
            return OTHER_OPERATOR
        weights = node.inputs[1].array
        if len(weights) < _LANES:
            return f"it has fewer than {_LANES} bands"
        return (
            "four of its bands span all bins" if any(run.start < 0 for _, run in _groups(weights)) else None
        )

    def lower(self, node: Node, lowering: Lowering) -> None:
        x, weights = node.inputs
        bands, bins = weights.shape
        routine, table = _row_routine(weights.array)
        call = routine.call(f"&input[row * {bins}]", f"&output[row * {bands}]", "table")
        lowering.emit(
            node.op.name,
            c_block(f"for (int32_t row = 0; row < {x.type.size // bins}; row++)", [call]),
            {"input": x, "table": table},
            {"output": node.output},
            support=routine.support,
        )


def _groups(weights: Array) -> list[tuple[int, range]]:
    """Return each group's first band, and an even number of bins. The last group may repeat some bands."""
    (bands, bins), groups = weights.shape, []
    for band in np.minimum(range(0, bands, _LANES), bands - _LANES).tolist():
        run = ops.signal.BandSums.run_of(weights[band : band + _LANES])
        count = len(run) + len(run) % 2
        first = min(run.start, bins - count)
        groups.append((band, range(first, first + count)))
    return groups


def _row_routine(weights: Array) -> tuple[Routine, Array]:
    asm, groups, table = Assembly(), _groups(weights), list[Array]()
    for band, run in groups:
        table.append(np.array([4 * band, 4 * run.start, len(run) // 2], np.uint32))
        table.append(weights[band : band + _LANES, run].T.flatten().view(np.uint32))
    with asm.repeat(len(groups), "r12"):
        asm("ldrd r3, r4, [r2], #8", "ldr lr, [r2], #4", "add r3, r1", "add r4, r0")
        asm("vmov.i32 q0, #0", "vmov.i32 q1, #0")
        with asm.count_down("lr", sum(len(run) for _, run in groups) / (2 * len(groups))):
            asm("ldrd r5, r6, [r4], #8", "vldrw.32 q2, [r2], #16", "vfma.f32 q0, q2, r5")
            asm("vldrw.32 q3, [r2], #16", "vfma.f32 q1, q3, r6")
        asm("vadd.f32 q0, q0, q1", "vstrw.32 q0, [r3]")
    bands, bins = weights.shape
    layout = (
        "For each four bands, the table holds:",
        "uint32: the offsets in bytes of their sums and their first bin, and the number of pairs of bins",
        "float: the four weights of each bin",
    )
    registers = {"r3": "the four sums' place", "r4": "the next two bins", "q0, q1": "the sums of each"}
    routine = asm.routine(
        f"band_sums_f32_{HELIUM_FLOAT.feature}_n{bands}",
        ["const float *bins", "float *sums", "const uint32_t *table"],
        describe(f"Sums {bins} bins into {bands} bands.", registers, layout),
    )
    return routine, np.concatenate(table)
