"""What each of the model's operators weighs, and the memory that a step works on."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from sdk import ops
from sdk.ir import Node, Value
from sdk.ir.model import Model
from sdk.program import Constant, RegionLayout, Step
from sdk.program.memory.lifetimes import bytes_covered
from sdk.program.memory.planner import MemoryPlan


@dataclass
class OperatorCost:
    """These figures are those of the file's operator, before any pass. A loop's body counts once."""

    macs: int = 0
    constant_bytes: int = 0
    output_bytes: int = 0
    fourier_steps: int = 0  # A fast transform has no `macs`, and takes about as long as this many.

    @property
    def work(self) -> int:
        """Return a rough measure of its time, for dividing a step among operators."""
        return self.macs + self.fourier_steps + self.output_bytes


def operator_costs(model: Model) -> dict[int, OperatorCost]:
    """Work out each operator's cost, by its index. A constant counts for its first reader."""
    costs: dict[int, OperatorCost] = defaultdict(OperatorCost)
    counted: set[Value] = set()
    for node in model.graph.nodes:
        cost, constants = costs[model.main_operator(node)], set(_constants(node)) - counted
        cost.macs += multiply_accumulates(node)
        if isinstance(node.op, ops.signal.Stft):
            cost.fourier_steps += 2 * node.output.type.size * node.op.length.bit_length()
        cost.constant_bytes += sum(value.type.nbytes for value in constants)
        counted |= constants
    for layer in model.layers:
        costs[layer.operator].output_bytes += layer.value.type.nbytes
    return costs


def fused_operators(model: Model) -> dict[int, int]:
    """Map the operators that quantising has fused into a layer to that layer's."""
    return {
        index: model.main_operator(node)
        for node in model.graph.nodes
        if isinstance(node.op, ops.Matrix)
        for index in node.origin - model.multiplying
    }


def multiply_accumulates(node: Node) -> int:
    if isinstance(node.op, ops.Matrix):
        return node.op.multiply_accumulates(node)
    inner = list(node.op.functions.values())
    has_matrices = len(node.inputs) > 2 and any(v.is_constant and v.type.rank > 1 for v in node.inputs)
    if not inner and has_matrices and node.expansion:  # A recurrent layer. Others are not worth expanding.
        inner = [node.expansion]
    turns = (node.op.turns or 1) if isinstance(node.op, ops.While) else 1
    return turns * sum(multiply_accumulates(each) for graph in inner for each in graph.nodes)


def _constants(node: Node) -> list[Value]:
    inner = (each for graph in node.op.functions.values() for each in graph.nodes)
    return [*(v for v in node.inputs if v.is_constant), *(v for each in inner for v in _constants(each))]


def flash_by_operator(
    steps: Sequence[Step], layouts: Mapping[Step, RegionLayout], costs: Mapping[int, OperatorCost]
) -> Counter[int]:
    """Charge each constant to its first step, and divide a region's as its operations read them."""

    def in_file(operators: Iterable[int]) -> dict[int, int]:
        return {index: costs[index].constant_bytes for index in operators}

    found, counted = Counter[int](), set[Constant]()
    for step in (step for step in steps if step.operators):
        size = sum(constant.data.nbytes for constant in set(step.constants) - counted)
        counted.update(step.constants)
        read = Counter[int]()
        for each in layouts[step].operations if step in layouts else ():
            # The shapes and pads of what is fused into an operation are not among its constants.
            owners = [index for index in each.operators if costs[index].macs] or each.operators[-1:]
            read.update(_divided(each.constant_bytes, in_file(owners)))
        found.update(_divided(size, +read or in_file(step.operators)))
    return found


def _divided(size: int, weights: Mapping[int, int]) -> dict[int, int]:
    """Divide in whole numbers that add up, and evenly if all the weights are 0."""
    ends = list(accumulate(weights.values() if any(weights.values()) else [1] * len(weights)))
    bounds = [0, *(size * end // ends[-1] for end in ends)]
    return {index: high - low for index, (low, high) in zip(weights, pairwise(bounds), strict=True)}


def bytes_touched(step: Step, plan: MemoryPlan) -> int:
    """Count the bytes of both pools that a step touches. Those that buffers share count once."""
    runs = defaultdict[str, list[tuple[int, int]]](list)
    for buffer in step.buffers:
        runs[plan.pool(buffer)].append((plan.offset(buffer), buffer.size))
    return sum(map(bytes_covered, runs.values()))
