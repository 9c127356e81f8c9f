"""Helium kernels for int16 data."""

from sdk.api.kernels import KernelFamily, MatrixKernels

from .bands import FixedBandSums
from .matrix import HeliumInt16
from .spectra import AutoScale, FixedSpectra

KERNELS: tuple[KernelFamily, ...] = (
    MatrixKernels(HeliumInt16()),
    FixedSpectra(),
    AutoScale(),
    FixedBandSums(),
)
