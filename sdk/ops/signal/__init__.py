"""The operators of an audio front end, with the arithmetic of TensorFlow Lite Micro's Signal library."""

from sdk.ops.signal.bands import BandSums
from sdk.ops.signal.filter_bank import (
    FilterBank,
    FilterBankLog,
    FilterBankSquareRoot,
    Pcan,
    RoundedSquareRoot,
    SpectralSubtraction,
)
from sdk.ops.signal.fourier import Fourier, Irfft, Rfft
from sdk.ops.signal.short_time import Stft
from sdk.ops.signal.spectrum import Energy, FftAutoScale, Window
from sdk.ops.signal.streams import CircularBuffer, Delay, Framer, OverlapAdd, Stacker, Streaming
