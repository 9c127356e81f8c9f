"""The portable target, and its table of kernels by operator."""

from collections.abc import Callable
from functools import partial

from sdk.api import CustomOperator, Lowering, Node, Op, Target, ops
from sdk.api.kernels import (
    MatrixKernels,
    function_of,
    is_loopable,
    lower_custom,
    lower_loops,
    lower_parallel,
    parallel_members,
)

from .camera import lower_camera_frame
from .detection import lower_detection
from .matrix import PlainC
from .pool import lower_pool
from .recurrent import lower_lstm_cell, lower_time_filter
from .scan import lower_cumsum, lower_top_k
from .signal import lower_auto_scale, lower_band_sums, lower_filter_bank, lower_fourier, lower_stft
from .softmax import lower_softmax
from .suppression import lower_suppression
from .swap_runs import lower_swap_runs
from .update import lower_scatter, lower_set_item, lower_update_slice
from .views import lower_as_view

Kernel = Callable[[Node, Lowering], None]

MATRICES = MatrixKernels(PlainC())

# These also take a fused Call in which elementwise operators follow.
KERNELS_WITH_EPILOGUE: dict[type[Op], Kernel] = {
    ops.Matrix: MATRICES.lower,
    ops.Softmax: lower_softmax,
}

KERNELS: dict[type[Op], Kernel] = {
    **KERNELS_WITH_EPILOGUE,
    ops.Pool: lower_pool,
    CustomOperator: lower_custom,
    ops.DetectionPostProcess: lower_detection,
    ops.NonMaxSuppression: lower_suppression,
    ops.signal.Fourier: lower_fourier,
    ops.signal.FftAutoScale: lower_auto_scale,
    ops.signal.FilterBank: lower_filter_bank,
    ops.CameraFrame: lower_camera_frame,
    ops.CumSum: lower_cumsum,
    ops.TopK: lower_top_k,
    ops.DynamicUpdateSlice: lower_update_slice,
    ops.ScatterNd: lower_scatter,
    ops.SwapRuns: lower_swap_runs,
}

# These have expansions too, which are slower.
SHORTCUTS: dict[type[Op], Kernel] = {
    ops.LstmCell: lower_lstm_cell,
    ops.SetItem: lower_set_item,
    ops.TimeFilter: lower_time_filter,
    ops.signal.Stft: lower_stft,
    ops.signal.BandSums: lower_band_sums,
}


def _kernel(node: Node) -> Kernel | None:
    if parallel_members(node):
        return partial(lower_parallel, lower=MATRICES.lower)
    if type(node.op) in SHORTCUTS:
        return SHORTCUTS[type(node.op)]
    is_fused = getattr(node.op, "kind", None) == "fused"
    anchors = [inner for inner in (function_of(node).nodes if is_fused else [node]) if not is_loopable(inner)]
    if not anchors:
        return lower_loops
    if anchors[0].expansion is not None:
        return None
    kernels = KERNELS_WITH_EPILOGUE if is_fused else KERNELS
    return next((kernels[kind] for kind in type(anchors[0].op).__mro__ if kind in kernels), None)


class Portable(Target):
    name = "portable"

    def refuse(self, node: Node) -> str | None:
        return None if _kernel(node) else f"there is no kernel for {node.op.name}"

    def lower(self, node: Node, lowering: Lowering) -> None:
        if not lower_as_view(node, lowering):
            kernel = _kernel(node)
            assert kernel
            kernel(node, lowering)
