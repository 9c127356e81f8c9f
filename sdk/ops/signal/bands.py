"""The bands of a float spectrum, such as a mel filter bank's."""

from dataclasses import dataclass

import numpy as np

from sdk.ir import Array, Op, TensorType, Value
from sdk.ops.matrix import FullyConnected
from sdk.ops.rules import require_dtype


@dataclass(frozen=True)
class BandSums(Op):
    """Multiply the last axis of `x` by the transpose of the constant `weights`, as FullyConnected does.

    Each row of the weights is zero outside one short run of columns, which is all that a kernel reads.
    """

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        for type_ in (x, weights):
            require_dtype(type_, ("float32",))
        return FullyConnected(keep_dims=True).infer(x, weights)

    def expand(self, x: Value, weights: Value) -> Value:
        return FullyConnected(keep_dims=True)(x, weights)

    @staticmethod
    def run_of(weights: Array) -> range:
        """Return the columns from the first to the last that these rows use, and at least one."""
        (used,) = np.nonzero(np.atleast_2d(weights).any(axis=0))
        return range(used[0], used[-1] + 1) if used.size else range(1)
