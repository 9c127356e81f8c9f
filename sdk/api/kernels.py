"""The toolkit for writing kernels. It is provisional: the changelog says how each release changes it."""

from sdk.c import helpers
from sdk.c.loops import ForLoop, linear, nest
from sdk.c.names import unique_name
from sdk.c.syntax import c_block, c_comment, c_literal, c_type
from sdk.hardware.core_timing import COperation, CoreTiming
from sdk.ir.dims import ceil_div, dense_strides
from sdk.kernels.camera import CameraLayer
from sdk.kernels.custom import lower_custom
from sdk.kernels.elementwise.epilogue import Epilogue
from sdk.kernels.elementwise.linear_sum import linear_sum
from sdk.kernels.elementwise.loops import function_of, kernel_name, lower_loops
from sdk.kernels.elementwise.primitives import is_loopable
from sdk.kernels.family import OTHER_OPERATOR, Extension, KernelFamily, Routine
from sdk.kernels.matrix.generator import MatrixKernels
from sdk.kernels.matrix.instruction_set import (
    Accumulation,
    ChannelBlock,
    Copier,
    Im2colCopy,
    InstructionSet,
    KernelPlan,
    Multiplication,
    Product,
)
from sdk.kernels.matrix.layer import Batch, MatrixLayer
from sdk.kernels.matrix.outer_loops import affordable_pixels, either, im2col_step, is_direct, scratch_limit
from sdk.kernels.matrix.subconvolution import (
    SubConvolution,
    is_depthwise,
    subconvolution_count,
    subconvolutions,
)
from sdk.kernels.matrix.tap_loops import WindowLoops, window_loops
from sdk.kernels.matrix.windows import is_padded, least_overlap_offset, pool_overlap_offset
from sdk.kernels.parallel import lower_parallel, parallel_members
from sdk.kernels.pooling import OutputRun, PoolKernels, PoolLayer, reduced_run
from sdk.kernels.strided_copy import CopyAxis, StridedCopy, copy_overlap_offsets, strided_copies
from sdk.ops.rules import Activation, resolve_axes
from sdk.ops.window import WindowAxis
from sdk.passes.stripes import banded_inputs, is_row_local, source_rows, window_of
from sdk.program import (
    WORD,
    Guard,
    KernelChoice,
    PoolName,
    RamTrade,
    RegionLayout,
    RegionOperation,
    RegionTensor,
)
from sdk.program.byte_routines import ByteRoutine, ByteRoutines
from sdk.timing.work import AssemblyFunction, KnownArgument, Pointer, Support, Work

__all__ = [
    "OTHER_OPERATOR",
    "WORD",
    "Accumulation",
    "Activation",
    "AssemblyFunction",
    "Batch",
    "ByteRoutine",
    "ByteRoutines",
    "COperation",
    "CameraLayer",
    "ChannelBlock",
    "Copier",
    "CopyAxis",
    "CoreTiming",
    "Epilogue",
    "Extension",
    "ForLoop",
    "Guard",
    "Im2colCopy",
    "InstructionSet",
    "KernelChoice",
    "KernelFamily",
    "KernelPlan",
    "KnownArgument",
    "MatrixKernels",
    "MatrixLayer",
    "Multiplication",
    "OutputRun",
    "Pointer",
    "PoolKernels",
    "PoolLayer",
    "PoolName",
    "Product",
    "RamTrade",
    "RegionLayout",
    "RegionOperation",
    "RegionTensor",
    "Routine",
    "StridedCopy",
    "SubConvolution",
    "Support",
    "WindowAxis",
    "WindowLoops",
    "Work",
    "affordable_pixels",
    "banded_inputs",
    "c_block",
    "c_comment",
    "c_literal",
    "c_type",
    "ceil_div",
    "copy_overlap_offsets",
    "dense_strides",
    "either",
    "function_of",
    "helpers",
    "im2col_step",
    "is_depthwise",
    "is_direct",
    "is_loopable",
    "is_padded",
    "is_row_local",
    "kernel_name",
    "least_overlap_offset",
    "linear",
    "linear_sum",
    "lower_custom",
    "lower_loops",
    "lower_parallel",
    "nest",
    "parallel_members",
    "pool_overlap_offset",
    "reduced_run",
    "resolve_axes",
    "scratch_limit",
    "source_rows",
    "strided_copies",
    "subconvolution_count",
    "subconvolutions",
    "unique_name",
    "window_loops",
    "window_of",
]
