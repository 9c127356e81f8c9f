"""The family of kernels that plans a matrix layer around an instruction set's inner loop, and emits it."""

import math
from collections.abc import Hashable
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from sdk import ops
from sdk.c.loops import nest
from sdk.c.syntax import c_block, c_comment_block
from sdk.hardware.board import Board
from sdk.ir import Call, Node
from sdk.kernels.elementwise.epilogue import Epilogue
from sdk.kernels.family import OTHER_OPERATOR, KernelFamily
from sdk.kernels.matrix import outer_loops
from sdk.kernels.matrix.instruction_set import InstructionSet, KernelPlan
from sdk.kernels.matrix.layer import MatrixLayer
from sdk.kernels.matrix.subconvolution import (
    SubConvolution,
    is_depthwise,
    subconvolution_count,
    subconvolutions,
)
from sdk.kernels.matrix.tap_loops import tap_by_tap
from sdk.program import Argument, Buffer, Constant, Kernel
from sdk.program.lowering import Lowering
from sdk.program.step_time import cpu_cycles
from sdk.timing.work import AssemblyFunction

_MOST_SUBCONVOLUTIONS = 64  # Each has code of its own.
_LEAST_SCRATCH_BUDGET = 1024


class MatrixKernels(KernelFamily):
    """The convolutions, fully connected layers and matrix products that the instruction set `isa` can run."""

    def __init__(self, isa: InstructionSet) -> None:
        self.isa = isa
        self.extension = isa.extension
        self._planned: WeakKeyDictionary[Lowering, dict[Hashable, list[KernelPlan]]] = WeakKeyDictionary()

    def refuse(self, node: Node) -> str | None:
        is_fused = isinstance(node.op, Call) and node.op.kind == "fused"
        members = node.op.functions["function"].nodes if is_fused else [node]
        if not any(isinstance(member.op, ops.Matrix) for member in members):
            return OTHER_OPERATOR
        layer = MatrixLayer.of(Epilogue.split(node)[0] if is_fused else node)
        if not self.isa.splits_layers:
            return self.isa.refuse(layer)
        reason = self._refuse_split(layer) or self.isa.refuse(layer)
        return reason or ("other operators are fused with it" if is_fused else None)

    def lower(self, node: Node, lowering: Lowering) -> None:
        matrix, epilogue = Epilogue.split(node)
        layer = MatrixLayer.of(matrix)
        if self.isa.splits_layers:
            plans = self._plans(layer, lowering)
            statements = _in_turn(layer, plans)
        else:
            plans = [tap_by_tap(self.isa.accumulate(layer), epilogue)]
            statements = _commented(plans[0])
        scratch_bytes = max(plan.scratch_bytes for plan in plans)
        # Each of several sub-convolutions reads the input from its start, after others have written.
        itemsize = node.output.type.itemsize
        offset = layer.overlap_offset(itemsize, plans[0].together) if len(plans) == 1 else None
        lowering.emit(
            layer.op.name,
            "\n".join(statements),
            {"input": layer.input, **{k: v for plan in plans for k, v in plan.constants.items()}},
            {"output": node.output, **({"scratch": Buffer(scratch_bytes)} if scratch_bytes else {})},
            support=[each for plan in plans for each in plan.needs],
            overlaps=[] if offset is None else [(node.output, layer.input, offset)],
        )

    def _refuse_split(self, layer: MatrixLayer) -> str | None:
        if not layer.input.type.size or not layer.weights.type.size:
            return f"it multiplies an empty tensor: {layer.input.type} by {layer.weights.type}"
        if not layer.weights.is_constant:
            return "its weights are computed at run time"
        if layer.bias is not None and not layer.bias.is_constant:
            return "its bias is computed at run time"
        if not layer.has_fixed_filters:
            return f"its weights of shape {list(layer.weights.shape)} differ from batch to batch"
        if layer.input.is_constant:
            return "its input is a constant"
        if layer.input_strides[1] != 1:
            return f"its first operand, of shape {list(layer.input.shape)}, is transposed"
        if (count := subconvolution_count(layer, self.isa.most_multiplier)) <= _MOST_SUBCONVOLUTIONS:
            return None
        if layer.is_transposed:
            strides = f"{layer.rows.stride}x{layer.columns.stride}"
            return f"its strides of {strides} make {count} phases, and the limit is {_MOST_SUBCONVOLUTIONS}"
        if is_depthwise(layer):
            return (
                f"its depth multiplier is {layer.channels // layer.groups}, and with over "
                f"{_MOST_SUBCONVOLUTIONS} input channels the limit is {self.isa.most_multiplier}"
            )
        return f"it has {count} groups, and the limit is {_MOST_SUBCONVOLUTIONS}"

    def _plans(self, layer: MatrixLayer, lowering: Lowering) -> list[KernelPlan]:
        """Plan a layer once for all of its row tiles or time steps that have one shape."""
        planned = self._planned.setdefault(lowering, {})
        key = (layer.op, *(value if value.is_constant else value.type for value in layer.node.inputs))
        if key not in planned:
            planned[key] = self._split(layer, lowering.board, saves_ram=lowering.options.optimize == "ram")
        return planned[key]

    def _split(self, layer: MatrixLayer, board: Board, saves_ram: bool) -> list[KernelPlan]:
        parts = subconvolutions(layer, self.isa.most_multiplier)
        memory, is_cached = board.constants_memory, layer.weights.type.nbytes <= board.cpu.data_cache
        wait = memory.cycles_per_byte if memory and not is_cached else 0
        parts = [replace(each, saves_ram=saves_ram, wait_per_weight_byte=wait) for each in parts]
        return [
            self._quickest(each, board, f"_{n}" if len(parts) > 1 else "") for n, each in enumerate(parts)
        ]

    def _quickest(self, subconv: SubConvolution, board: Board, tag: str) -> KernelPlan:
        simple, layer = subconv.simplified(), subconv.layer
        budget = max(_LEAST_SCRATCH_BUDGET, max(layer.input.type.nbytes, layer.node.output.type.nbytes) // 8)
        plans = [
            outer_loops.direct(self.isa, simple, tag),
            outer_loops.im2col(self.isa, simple, tag, budget),
            *self.isa.plans(subconv.trimmed(), tag),
        ]
        possible = list(filter(None, plans))
        return possible[0] if len(possible) == 1 else min(possible, key=lambda plan: _cycles(plan, board))


def _cycles(plan: KernelPlan, board: Board) -> float:
    """Estimate the plan's time, with the waits for its code and its packed weights."""
    arrays = {name: each for name, each in plan.constants.items() if isinstance(each, np.ndarray)}
    arguments = (Argument(name, str(each.dtype), Constant(each, name)) for name, each in arrays.items())
    kernel = Kernel(
        "plan",
        "\n".join(plan.statements),
        tuple(arguments),
        tuple(map(str, plan.needs)),
        assembly=tuple(each for each in plan.needs if isinstance(each, AssemblyFunction)),
    )
    return cpu_cycles(kernel, board)


def _commented(plan: KernelPlan) -> list[str]:
    layout = plan.layout or "packed as the comments on the routines that are called below say"
    return [c_comment_block([f"The weights are {layout}."]), *plan.statements]


def _in_turn(layer: MatrixLayer, plans: list[KernelPlan]) -> list[str]:
    """Return statements that run the plans of all sub-convolutions on each image of the batch."""
    statements = _commented(plans[0]) if len(plans) == 1 else [c_block("", _commented(p)) for p in plans]
    if not layer.batches:
        return statements
    # With fixed filters, the images lie one after another in the input as in the output.
    images = math.prod(batch.size for batch in layer.batches)
    moves = (
        f"input += {layer.input.type.size // images};",
        f"output += {layer.node.output.type.size // images};",
    )
    return nest(layer.batch_loops, [*statements, *moves])
