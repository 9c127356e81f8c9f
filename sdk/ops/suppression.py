"""Non-maximum suppression of boxes that have already been decoded."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sdk.ir import Array, Node, Op, TensorType, require
from sdk.ops.detection import overlaps
from sdk.ops.rules import require_dtype, require_rank, require_shape


@dataclass(frozen=True)
class NonMaxSuppression(Op):
    """Pick at most `count` of the `boxes`, best first, and drop those that overlap one that is picked.

    `boxes` is [boxes, 4], as two opposite corners, and `scores` is [boxes]. A box needs a score above
    `least`, and overlaps below `overlap`. With a `sigma`, each overlap also lowers its score by a Gaussian.
    The results are the indices and the scores, with zeros after them, and their number.
    """

    is_discrete: ClassVar[bool] = True

    count: int
    sigma: float = 0

    def infer(
        self, boxes: TensorType, scores: TensorType, overlap: TensorType, least: TensorType
    ) -> tuple[TensorType, ...]:
        for type_ in (boxes, scores, overlap, least):
            require_dtype(type_, ("float32",))
        require_rank(scores, 1, "the scores")
        require_shape(boxes, (scores.size, 4), "the boxes")
        require(self.count > 0 and scores.size, "it needs a box, and room for one")
        require(self.sigma >= 0, "sigma must not be negative")
        require(overlap.size == least.size == 1, "each threshold must be one number")
        return (
            TensorType((self.count,), "int32"),
            TensorType((self.count,), "float32"),
            TensorType((), "int32"),
        )

    @property
    def decay(self) -> np.float32:
        """Return the factor of the squared overlap in the Gaussian's exponent."""
        return np.float32(-0.5 / self.sigma if self.sigma else 0)

    def compute(
        self, node: Node, boxes: Array, scores: Array, overlap: Array, least: Array
    ) -> tuple[Array, ...]:
        corners = np.sort(boxes.reshape(-1, 2, 2), 1).reshape(-1, 4)
        overlap, least, scores = overlap.flat[0], least.flat[0], scores.copy()
        waiting, compared = _Heap(scores), np.zeros(len(scores), int)
        for box in np.flatnonzero(scores > least).tolist():
            waiting.push(box)
        picked, picked_scores, most = list[int](), list[float](), min(self.count, len(waiting.boxes))
        while waiting.boxes and len(picked) < most:
            box = waiting.pop()
            before, shared = scores[box], overlaps(corners[box], corners[picked[compared[box] :]])
            compared[box] = len(picked)
            if (shared >= overlap).any():
                continue
            for exponent in (self.decay * shared * shared)[::-1].tolist() if self.sigma else ():
                scores[box] *= np.float32(math.exp(exponent)) if scores[box] > least else 1
            if scores[box] == before:
                picked.append(box)
                picked_scores.append(before)
            if scores[box] > least:  # As in LiteRT, a picked box waits again, until it suppresses itself.
                waiting.push(box)
        padding = [0] * (self.count - len(picked))
        return np.array(picked + padding), np.array(picked_scores + padding), np.array(len(picked))


class _Heap:
    """Boxes by score. Equal scores, of which a quantised model has many, leave as from LiteRT's on Linux."""

    def __init__(self, scores: Array) -> None:
        self.scores, self.boxes = scores, list[int]()

    def push(self, box: int) -> None:
        self.boxes.append(box)
        self._lift(len(self.boxes) - 1, box)

    def pop(self) -> int:
        boxes, hole = self.boxes, 0
        best, last = boxes[0], boxes.pop()
        while (child := 2 * hole + 1) < len(boxes):
            child += child + 1 < len(boxes) and bool(
                self.scores[boxes[child + 1]] >= self.scores[boxes[child]]
            )
            boxes[hole], hole = boxes[child], child
        if boxes:
            self._lift(hole, last)
        return best

    def _lift(self, hole: int, box: int) -> None:
        while hole and self.scores[self.boxes[parent := (hole - 1) // 2]] < self.scores[box]:
            self.boxes[hole], hole = self.boxes[parent], parent
        self.boxes[hole] = box
