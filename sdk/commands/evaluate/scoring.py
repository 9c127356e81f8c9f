"""Tallies of a model's answers against the labels, in memory that does not grow with the samples."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdk import ops
from sdk.data import DataSet
from sdk.errors import UserError
from sdk.ir import Array, Value
from sdk.ops.rules import real_array

MOST_CLASSES_IN_A_MATRIX = 1024
_USUAL_K = 5
_MOST_REORDERED, _GOOD_ACCURACY, _CLEAR_GAIN = 40, 0.6, 0.25


def _real(array: Array, value: Value) -> Array:
    return real_array(array, value.type).astype(np.float64)


@dataclass
class Classification:
    """This tallies classes, which an output names by "scores", class 1's "probability" or "number"."""

    output: Value
    form: str
    classes: int
    k: int
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter, init=False)
    within_k: int = 0

    def add(self, output: Array, label: Array) -> None:
        if self.form == "scores":
            scores = np.nan_to_num(_real(output, self.output), nan=-np.inf).reshape(-1, self.classes)
            is_one_hot = label.size == scores.size
            truth = label.reshape(scores.shape).argmax(axis=1) if is_one_hot else label.ravel().astype(int)
            ranking = np.argsort(-scores, axis=1, kind="stable")  # A tie goes to the lowest class.
            self.within_k += int((ranking[:, : self.k] == truth[:, None]).sum())
            answers = ranking[:, 0]
        else:
            numbers, truth = _real(output, self.output).ravel(), label.ravel().astype(int)
            answers = (numbers > 0.5 if self.form == "probability" else numbers).astype(int)
        self.confusion.update(zip(truth.tolist(), answers.tolist(), strict=True))

    @property
    def accuracy(self) -> float:
        return (
            sum(n for (truth, answer), n in self.confusion.items() if truth == answer)
            / self.confusion.total()
        )

    def figures(self) -> dict[str, Any]:
        size = max(self.classes, 1 + max(map(max, self.confusion)))
        has_matrix = size <= MOST_CLASSES_IN_A_MATRIX and min(map(min, self.confusion)) >= 0
        rows = ([self.confusion[truth, answer] for answer in range(size)] for truth in range(size))
        ranks = self.form == "scores"
        return {
            "accuracy": self.accuracy,
            "k": self.k if ranks else None,
            "top_k": self.within_k / self.confusion.total() if ranks else None,
            "confusion": list(rows) if has_matrix else None,
        }


@dataclass
class Regression:
    """This tallies how far an output lies from its target."""

    output: Value
    count: int = 0
    absolute: float = 0
    squares: float = 0
    largest: float = 0

    def add(self, output: Array, label: Array) -> None:
        is_stored = label.dtype.name == self.output.dtype
        wanted = _real(label.reshape(output.shape), self.output) if is_stored else label
        errors = np.abs(_real(output, self.output).ravel() - wanted.ravel())
        self.count += errors.size
        self.absolute += float(errors.sum())
        self.squares += float(np.square(errors).sum())
        self.largest = float(np.maximum(self.largest, errors.max()))

    def figures(self) -> dict[str, Any]:
        """A figure is None where the model has answered with NaN or an infinity."""
        found = {
            "mean_absolute_error": self.absolute / self.count,
            "rms_error": math.sqrt(self.squares / self.count),
            "largest_error": self.largest,
        }
        return {key: figure if math.isfinite(figure) else None for key, figure in found.items()}


def choose_scoring(output: Value, data: DataSet, k: int | None) -> Classification | Regression:
    """Choose how to score from the output's shape and all of the labels, and check those on the way."""
    size = int(output.type.size)
    classes = int(next((length for length in reversed(output.shape) if length != 1), 1))
    labels = _survey(data, classes)
    names_classes = not (output.type.quant or output.type.is_float)
    if labels.size == size and labels.are_whole and labels.least >= 0:
        if names_classes:
            return Classification(output, "number", max(len(data.class_names), int(labels.most) + 1), 1)
        if size == 1 and labels.most <= 1 and _is_probability(output):
            return Classification(output, "probability", 2, 1)
    if labels.size == size and not (classes > 1 and labels.are_one_hot):
        if data.class_names:
            raise UserError(
                f"The data has classes, but the output {output.type} is neither scores nor a sigmoid's "
                "probability. Choose another --output, or end the model with a softmax or a sigmoid."
            )
        return Regression(output)
    if labels.size != size and not (labels.size * classes == size and labels.are_whole):
        raise UserError(
            f"Each label has {labels.size:,} numbers, from {labels.least:g} to {labels.most:g}, and the "
            f"output is {output.type}. Give a class's whole number, or one number for each of the output's."
        )
    if data.class_names and len(data.class_names) != classes:
        raise UserError(
            f"{len(data.class_names):,} classes are named, and the model has {classes:,}. "
            "List all of the model's, in its order, with --class-names."
        )
    if labels.least < 0 or labels.most >= classes:
        raise UserError(
            f"The labels go from {labels.least:g} to {labels.most:g}, and the model's classes from 0 to "
            f"{classes - 1}. Number them from 0, or list them in the model's order with --class-names."
        )
    if k is not None and not 1 <= k <= classes:
        raise UserError(f"--top-k is {k}, and the model has {classes:,} classes. Give 1 to {classes}.")
    return Classification(output, "scores", classes, k or min(_USUAL_K, classes - 1))


def likelier_order(scoring: Classification | Regression, names: Sequence[str]) -> Iterator[str]:
    """Yield a note if the score is poor, and would be good with the classes in another order."""
    if isinstance(scoring, Regression) or len(names) != scoring.classes or len(names) > _MOST_REORDERED:
        return
    order: dict[int, int] = {}  # This has the label that each answer seems to mean.
    for (truth, answer), _ in scoring.confusion.most_common():
        if truth not in order.values() and 0 <= answer < len(names):
            order.setdefault(answer, truth)
    share = (
        sum(scoring.confusion[truth, answer] for answer, truth in order.items()) / scoring.confusion.total()
    )
    if share >= _GOOD_ACCURACY and share - scoring.accuracy >= _CLEAR_GAIN:
        others = (truth for truth in range(len(names)) if truth not in order.values())
        listed = ",".join(names[order[at] if at in order else next(others)] for at in range(len(names)))
        yield (
            f"The model's classes seem to be in another order: --class-names {shlex.quote(listed)} would "
            f"score {share:.0%}. Check that against its training."
        )


@dataclass
class _Labels:
    size: int = 0
    least: float = math.inf
    most: float = -math.inf
    are_whole: bool = True
    are_one_hot: bool = True


def _survey(data: DataSet, classes: int) -> _Labels:
    found = _Labels()
    assert data.labels
    for number, stored in enumerate(each for each in data.labels() if each is not None):
        label = stored.astype(np.float64)
        if not (label.size and np.isfinite(label).all()):
            raise UserError(f"The label of sample {number} is {label}. Correct it, or remove the sample.")
        found.size = label.size
        found.least, found.most = min(found.least, label.min()), max(found.most, label.max())
        found.are_whole &= bool((label == np.round(label)).all())
        found.are_one_hot = found.are_one_hot and _is_one_hot(label, classes)
    return found


def _is_one_hot(label: Array, classes: int) -> bool:
    if label.size % classes or not np.isin(label, (0, 1)).all():
        return False
    return bool((label.reshape(-1, classes).sum(axis=1) == 1).all())


def _is_probability(value: Value) -> bool:
    while value.node and isinstance(value.node.op, ops.Quantize | ops.Dequantize | ops.Reshape | ops.Squeeze):
        value = value.node.inputs[0]
    return bool(value.node and isinstance(value.node.op, ops.Logistic))
