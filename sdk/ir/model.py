"""An imported model."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from sdk.errors import UserError
from sdk.ir import Graph, Node, Shape, Value
from sdk.ir.layer_names import short_names

MOST_IMAGE_CHANNELS = 4


@dataclass(frozen=True)
class SourceOperator:
    """An operator of the file's main graph. `name` is its own, or else its first output's."""

    index: int
    op: str
    name: str


@dataclass(frozen=True)
class LayerOutput:
    """Output number `port` of an operator, with the tensor's name and its value in the graph."""

    operator: int
    port: int
    name: str
    value: Value


@dataclass(frozen=True)
class InputWindow:
    """The first input of the `whole` model slides along `axis`, and each run brings `hop` new entries."""

    whole: "Model"
    axis: int
    hop: int

    @property
    def length(self) -> int:
        return int(self.whole.graph.inputs[0].shape[self.axis])

    @property
    def runs(self) -> int:
        """Return how many runs replace all the entries."""
        return -(-self.length // self.hop)


@dataclass(frozen=True)
class Model:
    """An imported model: its graph, the file's operators with their results, and the file's SHA-256.

    The `origin` of the graph's nodes holds indices into `operators`. The report shows the `notes`. Given one
    shape for each of the graph's inputs, `reshaped` imports the graph again or raises a UserError. If the
    graph has fewer inputs than the file, `input_positions` says which of the file's they are.
    """

    graph: Graph
    operators: Sequence[SourceOperator]
    sha256: str
    results: Sequence[LayerOutput]
    notes: Sequence[str] = ()
    reshaped: Callable[[Sequence[Shape]], Graph] | None = field(default=None, repr=False, compare=False)
    window: InputWindow | None = None
    # With a front end, the input is the newest entries of this, its frame. If one frame gives all that the
    # model takes, no other window slides, and `window` is this too or None.
    frame: InputWindow | None = None
    # If each run takes a whole frame, recordings are cut into frames that start so far apart.
    frame_step: int | None = None
    # Its float operators stand for integer ones wherever they lie between a Dequantize and a Quantize.
    simulates_integers: bool = False
    # Passes have made the graph, so a result may be transposed, or have taken in the operators after it.
    is_rewritten: bool = False
    # If --calibrate has made the graph, these are its outputs' distances from those of the file.
    quantization_errors: list[float | None] | None = None
    quantize_commands: Sequence[str] = ()  # These would put a float model on the NPU that it cannot use.
    input_positions: Sequence[int] = ()
    # Quantising fuses operators. Of those in one node, these are the ones that did the multiplying.
    multiplying: frozenset[int] = frozenset()

    def main_operator(self, node: Node) -> int:
        """Return the index of the operator that does most of a node's work, or -1 if it has none."""
        return max(node.origin & self.multiplying or node.origin, default=-1)

    def name_of(self, node: Node) -> str:
        """Return the name of the node's main operator, which may be empty."""
        return self.operators[self.main_operator(node)].name if node.origin else ""

    @cached_property
    def short_names(self) -> list[str]:
        """Return the operators' names as messages show them."""
        return short_names((each.op, each.name) for each in self.operators)

    @property
    def feature_window(self) -> InputWindow | None:
        """Return the window that holds a front end's features of several frames, if there is one."""
        return self.window if self.frame and self.frame is not self.window else None

    @property
    def filling_runs(self) -> int:
        """Return how many runs it takes until nothing is left of the zeros that windows start with."""
        return 1 + sum(each.runs - 1 for each in (self.frame or self.window, self.feature_window) if each)

    @property
    def layers(self) -> list[LayerOutput]:
        """Return the results that depend on the inputs or the state, and that the outputs or state need."""
        varying = _varying(self.graph)
        return [layer for layer in self.results if layer.value in varying]

    def smaller_input_shapes(self) -> list[Shape] | None:
        """Return a shape for each input that --input-shape would take and that shrinks the largest tensor.

        Return None if none is found. This imports the model at most twice, and compiles nothing.
        """
        for shapes in _smaller_shapes([value.shape for value in self.graph.inputs]):
            with suppress(UserError):
                if self.reshaped and _largest_tensor(self.reshaped(shapes)) < _largest_tensor(self.graph):
                    return shapes
        return None


def _smaller_shapes(shapes: list[Shape]) -> list[list[Shape]]:
    """Return the shapes with a smaller batch, and those with less of space or time, where there is any."""
    batches = [_shrunk(shape, range(1 if len(shape) > 1 else 0)) for shape in shapes]
    extents = [_shrunk(shape, _extent_axes(shape)) for shape in shapes]
    return [smaller for smaller in (batches, extents) if smaller != shapes]


def _extent_axes(shape: Shape) -> range:
    """Return the axes that are neither the batch nor the channels, which come first if they are the few."""
    if len(shape) <= 2:
        return range(len(shape))[-1:]
    are_channels_first = shape[1] <= MOST_IMAGE_CHANNELS < shape[-1]
    return range(2, len(shape)) if are_channels_first else range(1, len(shape) - 1)


def _shrunk(shape: Shape, axes: range) -> Shape:
    """Take the next power of two down, which strides divide evenly, so that skip connections still fit."""
    return tuple(
        1 << (int(size) - 1).bit_length() - 1 if axis in axes and size > 1 else size
        for axis, size in enumerate(shape)
    )


def _largest_tensor(graph: Graph) -> int:
    return max((value.type.nbytes for value in _varying(graph)), default=0)


def _varying(graph: Graph) -> set[Value]:
    varying = set(graph.params)
    for node in graph.nodes:
        varying.update(node.outputs if varying.intersection(node.inputs) else ())
    return varying
