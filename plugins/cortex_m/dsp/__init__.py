"""Kernels for the DSP extension, which multiplies pairs of halfwords in the core's registers."""

from sdk.api.kernels import KernelFamily, MatrixKernels, PoolKernels

from ..target import DSP
from .arithmetic import ArithmeticKernels
from .integers import DspDense, DspDepthwise
from .pool import WordPooling
from .recurrent import DspLstmCells, DspTimeFilters
from .runtime_weights import DspRuntimeWeights
from .spectra import DspFixedSpectra

KERNELS: tuple[KernelFamily, ...] = (
    DspLstmCells(),
    DspTimeFilters(),
    DspRuntimeWeights(),
    MatrixKernels(DspDense()),
    MatrixKernels(DspDepthwise()),
    PoolKernels(DSP, WordPooling),
    ArithmeticKernels(),
    DspFixedSpectra(),
)
