"""Helium kernels for float32 and float16."""

from sdk.api.kernels import KernelFamily, MatrixKernels, PoolKernels

from ...target import HELIUM_FLOAT
from .bands import FloatBandSums
from .last_axis import FloatRowReductionKernels, FloatSoftmaxKernels
from .matrix import HeliumFloat
from .pool import FloatPooling
from .recurrent import FloatLstmCells
from .runtime_weights import FloatRuntimeWeights
from .spectra import FloatSpectra

KERNELS: tuple[KernelFamily, ...] = (
    MatrixKernels(HeliumFloat()),
    FloatRuntimeWeights(),
    PoolKernels(HELIUM_FLOAT, FloatPooling),
    FloatRowReductionKernels(),
    FloatSoftmaxKernels(),
    FloatLstmCells(),
    FloatSpectra(),
    FloatBandSums(),
)
