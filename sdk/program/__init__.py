"""A model as the device runs it: steps, the buffers that they touch, constants, and their C."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeAlias

from sdk.ir import Array, Graph, Node, TensorType
from sdk.timing.work import AssemblyFunction, Support

Device: TypeAlias = Literal["cpu", "npu"]
PoolName: TypeAlias = Literal["scratch", "state"]

WORD = 4  # Every buffer and constant is aligned to at least this.


@dataclass(eq=False)
class Buffer:
    """A buffer is a run of bytes in a memory pool.

    One with a `parent` sits at `offset` inside that, but has a lifetime of its own. One that is a
    `copy_of` a constant lies in the state pool, and is written only by init.
    """

    size: int
    dtype: str = "uint8"
    align: int = WORD
    pool: PoolName = "scratch"
    parent: Buffer | None = None
    offset: int = 0
    copy_of: Constant | None = None

    @classmethod
    def holding(cls, type_: TensorType, pool: PoolName = "scratch") -> Buffer:
        """Return a buffer for one tensor of this type."""
        return cls(type_.nbytes, type_.dtype, max(WORD, type_.itemsize), pool)

    def locate(self) -> tuple[Buffer, int]:
        """Return the outermost buffer around this one, and the offset in it."""
        buffer, offset = self, 0
        while buffer.parent:
            buffer, offset = buffer.parent, offset + buffer.offset
        return buffer, offset

    def meets(self, other: Buffer) -> bool:
        """Return whether the two share bytes wherever they are placed."""
        (root, start), (other_root, other_start) = self.locate(), other.locate()
        return root is other_root and start < other_start + other.size and other_start < start + self.size


@dataclass(eq=False)
class Constant:
    """A constant is a flat array that the firmware keeps in read-only memory."""

    data: Array
    name: str
    align: int = WORD


@dataclass(frozen=True)
class Argument:
    """An argument names a kernel's parameter and what is passed: a pointer to `dtype`, or a number."""

    name: str
    dtype: str
    operand: Buffer | Constant | int | float
    written: bool = False
    type: TensorType | None = None  # A buffer holds a tensor of this type, unless it is only scratch.
    passed: bool = True  # Otherwise the step depends on the buffer, but the C function has no such parameter.


@dataclass(frozen=True)
class Guard:
    """A guard is a preprocessor `test` that some kernels need. `name` is a word for those, such as "DSP".

    `remedy` names the flags that are likely at fault, in sentences for the #error where the test fails.
    """

    name: str
    test: str
    remedy: str = ""


@dataclass(frozen=True)
class Kernel:
    """A kernel is a call of a C function. Kernels with the same parameters and body share one function."""

    name: str
    body: str
    arguments: tuple[Argument, ...]
    support: tuple[str, ...] = ()
    fallible: bool = False
    # Each (output, input) here may share bytes, if the output starts this far before the input.
    overlaps: Mapping[tuple[Buffer, Buffer], int] = field(default_factory=dict)
    guard: Guard | None = None  # Where its test fails, the step's next kernel runs.
    pools: tuple[PoolName, ...] = ()  # A kernel of init is also passed each of these, and its size.
    is_polled: bool = False  # It is also passed a polled run's `action`.
    # These are the functions of `support` that time themselves.
    assembly: tuple[AssemblyFunction, ...] = field(default=(), compare=False)
    # This C defines functions that the body calls, but is compiled apart. Only the estimate of time reads it.
    called_sources: tuple[str, ...] = field(default=(), compare=False)

    @property
    def needs(self) -> list[Support]:
        """Return `support` as it was given to `Lowering.emit`."""
        functions = {str(function): function for function in self.assembly}
        return [functions.get(text, text) for text in self.support]

    def may_alias(self, argument: Argument) -> bool:
        """Return whether the kernel can reach bytes that it writes through this argument and another."""
        buffer = argument.operand
        if not isinstance(buffer, Buffer):
            return False
        others = (
            other for other in self.arguments if other is not argument and (argument.written or other.written)
        )
        buffers = (other.operand for other in others if isinstance(other.operand, Buffer))
        # An empty buffer can have any other's address, which compilers warn about.
        shares = any(buffer.meets(other) or not (buffer.size and other.size) for other in buffers)
        return shares or any(buffer in pair for pair in self.overlaps)


@dataclass(frozen=True)
class RamTrade:
    """With `ram_bytes` more of RAM, a region saves an estimated `cycles` of the accelerator's time."""

    ram_bytes: int
    cycles: float


class RegionTensor(NamedTuple):
    """These bytes of a region's block are in use from its operation `first` to its operation `last`."""

    offset: int
    size: int
    first: int
    last: int
    kind: Literal["input", "result", "weights"]
    operator: int | None = None  # The model's operator with this index computes it.


class RegionOperation(NamedTuple):
    """This works on the model's `operators`, and needs so many of the region's constants and commands."""

    operators: tuple[int, ...]
    constant_bytes: int = 0


class RegionLayout(NamedTuple):
    """This tells the report what a region does, in order, and what it keeps in its `block`."""

    block: Buffer
    operations: Sequence[RegionOperation]
    tensors: Sequence[RegionTensor]


@dataclass(frozen=True)
class Region:
    """A region describes an accelerator's step for the report. `name` is the stem of its files in npu/."""

    name: str
    cycles_estimated: int | None = None
    listing: str = ""
    # For Options.polling, this is the kernel's body again, doing `action` (an sdk_action) without waiting.
    # It returns SDK_WAITING while the job runs, and SDK_RUNNING if it cannot start yet. With None, a poll
    # waits.
    polled: str | None = None
    vendor_driver: bool = False  # This says that the step does as Options.vendor_driver asks.
    # These are the parts of `cycles_estimated` that the model's operators take, by their indices.
    shares: Mapping[int, int] = field(default_factory=dict, hash=False)
    cpu_cycles_estimated: int = 0  # The driver takes this many of the CPU's cycles to run the job.
    cache_cycles_estimated: int = (
        0  # It takes this many more to maintain the data cache, which count as waits.
    )
    # The target has checked these runs of bytes while compiling, so the image must hold each unchanged.
    checked_bytes: tuple[bytes, ...] = field(default=(), repr=False)
    ram_trade: RamTrade | None = None  # This rough figure is for the advice on --ram-limit.
    # This is called only for the plan that is reported.
    layout: Callable[[], RegionLayout] | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class KernelChoice:
    """This tells the report whose kernel a node got, and why it did not get a faster one."""

    implementation: str  # This is the target's name, with the instruction set if it has several.
    why_not_faster: str | None = None


@dataclass(frozen=True, eq=False)
class Step:
    """A step computes these operators of the model, with whichever of its kernels is compiled."""

    device: Device
    operators: tuple[int, ...]
    kernels: tuple[Kernel, ...]
    region: Region | None = None
    choice: KernelChoice | None = None  # A copy that the core has added has none.
    state_of: tuple[int, ...] = ()  # It computes no operator, but copies the next state of these.

    @property
    def polled_kernel(self) -> Kernel | None:
        """Return the kernel that a polled run calls instead, if the step has one."""
        if not (self.region and self.region.polled):
            return None
        kernel = self.kernels[0]
        return replace(kernel, name=f"{kernel.name}_polled", body=self.region.polled, is_polled=True)

    @property
    def buffers(self) -> list[Buffer]:
        operands = (argument.operand for kernel in self.kernels for argument in kernel.arguments)
        return list(dict.fromkeys(operand for operand in operands if isinstance(operand, Buffer)))

    @property
    def constants(self) -> list[Constant]:
        """Return the constants of the kernel that the SDK's own toolchains compile."""
        operands = (argument.operand for argument in self.kernels[0].arguments)
        stored = (operand.copy_of if isinstance(operand, Buffer) else operand for operand in operands)
        return list(dict.fromkeys(each for each in stored if isinstance(each, Constant)))

    @property
    def overlaps(self) -> dict[tuple[Buffer, Buffer], int]:
        """Return the overlap offsets that hold whichever kernel is compiled."""
        return {
            pair: max(kernel.overlaps[pair] for kernel in self.kernels)
            for pair in self.kernels[0].overlaps
            if all(pair in kernel.overlaps for kernel in self.kernels)
        }


@dataclass(frozen=True)
class Branch:
    """Run `then` if `flag` is true, and `otherwise` if it is not."""

    flag: Buffer
    then: Block
    otherwise: Block


@dataclass(frozen=True)
class WhileLoop:
    """Run `test`; while it leaves `flag` true, run `body` and repeat.

    If the number of `turns` is known, the test is empty and there is no flag.
    """

    test: Block
    flag: Buffer | None
    body: Block
    turns: int | None = None


Block: TypeAlias = Sequence[Step | Branch | WhileLoop]


@dataclass(frozen=True)
class Port:
    """A port is an input or an output of the model.

    `alias` is its name in the signature as a part of a C identifier, or is empty if it cannot have one.
    """

    name: str
    type: TensorType
    buffer: Buffer
    signature_name: str = ""
    alias: str = ""


@dataclass(frozen=True)
class Computed:
    """The steps with these numbers compute a node of the graph, and leave its results in these buffers."""

    node: Node
    steps: range
    buffers: Sequence[Buffer]


@dataclass(frozen=True)
class Program:
    """A program is a lowered model, before its buffers have places."""

    body: Block
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    state: Mapping[Buffer, Constant | int]  # Each starts filled with copies of this content, or this byte.
    init: Sequence[Kernel]  # These run once, on the whole scratch pool.
    sources: Mapping[str, str]  # These C files exist once per image.
    files: Mapping[str, bytes]  # The output folder gets these further files.
    notes: Sequence[str]
    versions: Mapping[str, str]  # The targets used these tools.
    graph: Graph  # This is the graph that was lowered.
    computed: Sequence[Computed]  # These are in run order.
    allows_step_loops: bool = False  # A loop may call steps that repeat, which is smaller and a bit slower.

    @property
    def steps(self) -> list[Step]:
        return list(steps_in(self.body))

    @property
    def copied_constants(self) -> dict[Buffer, Constant]:
        """Return the buffers that init fills, with their content."""
        return {each: each.copy_of for step in self.steps for each in step.buffers if each.copy_of}


def steps_in(block: Block) -> Iterator[Step]:
    """Yield a block's steps in the order of their code, with those inside branches and loops."""
    for item in block:
        if isinstance(item, Step):
            yield item
        else:
            for inner in (item.then, item.otherwise) if isinstance(item, Branch) else (item.test, item.body):
                yield from steps_in(inner)
