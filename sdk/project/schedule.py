"""The statements of init, reset and run: one commented call for each step, or for steps that repeat."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, pairwise

from sdk.c.loops import linear
from sdk.c.names import unused_name
from sdk.c.syntax import c_block, c_comment, c_comment_block, c_list, c_literal
from sdk.compiler.compiled import Compiled
from sdk.program import Argument, Block, Branch, Buffer, Constant, Kernel, Step, WhileLoop
from sdk.program.step_loops import LoopedBlock, RepeatedCall, StepLoop, with_step_loops
from sdk.project.blob import Blob
from sdk.project.constant_table import ConstantTable
from sdk.project.guards import ALWAYS, Guards
from sdk.project.kernel_table import KernelTable, signature, step_list


@dataclass(frozen=True)
class FunctionBody:
    """These statements make a C function's body, once it has a local variable for each of the `bases`."""

    statements: list[str] = field(default_factory=list)
    bases: set[str] = field(default_factory=set)  # These are among "scratch", "state" and "blob".


@dataclass
class _Offsets:
    """The offsets of a call that a loop repeats. `index` is C that counts its steps from 0."""

    index: str
    tables: dict[tuple[int, ...], str] = field(default_factory=dict)

    def expression(self, name: str, offsets: Sequence[int]) -> str:
        """Return C for the offset that is due, which reads a table unless they are evenly spaced."""
        first, *others = [after - before for before, after in pairwise(offsets)] or [0]
        if first >= 0 and all(other == first for other in others):
            return linear((self.index, first), constant=offsets[0])
        period = next(n for n in count(1) if offsets[n:] == offsets[:-n])
        if 2 * period > len(offsets):
            period = len(offsets)
        table = self.tables.setdefault(
            tuple(offsets[:period]), unused_name(f"{name}_at", self.tables.values())
        )
        return f"{table}[{self.index}{f' % {period}' * (period < len(offsets))}]"

    @property
    def declarations(self) -> Iterator[str]:
        for offsets, name in self.tables.items():
            bits = 16 if max(offsets) < 1 << 16 else 32
            yield c_list(f"static const uint{bits}_t {name}[] = {{", map(str, offsets), "};")


class ScheduleWriter:
    """The writer of the functions that call a model's kernels. It names the constants that they pass."""

    def __init__(
        self,
        compiled: Compiled,
        prefix: str,
        guards: Guards,
        kernels: KernelTable,
        constants: ConstantTable,
        blob: Blob | None,
    ) -> None:
        self._compiled, self._plan, self._prefix, self._blob = compiled, compiled.plan, prefix, blob
        self._guards, self._kernels, self._constants = guards, kernels, constants
        self._numbers = {step: number for number, step in enumerate(compiled.program.steps)}
        self._looped = with_step_loops(compiled.program)
        self.has_step_loops = any(isinstance(item, StepLoop) for item in self._looped)
        # These describe the function that is being written.
        self._body = FunctionBody()
        self._is_polled = self._is_fallback = False

    def init(self) -> FunctionBody:
        self._body = FunctionBody()
        self._body.statements.extend(self._call([kernel], ALWAYS) for kernel in self._compiled.program.init)
        for buffer, constant in self._compiled.program.copied_constants.items():
            start = f"(uint8_t *)state + {self._plan.offset(buffer)}"
            self._body.statements.append(
                "/* The steps read these constants from RAM, which is quicker. */\n"
                f"memcpy({start}, {self._constant(constant, ALWAYS)}, {buffer.size});\n"
                f"sdk_platform_cache_clean({start}, {buffer.size});"
            )
        return self._body

    def reset(self) -> FunctionBody:
        self._body = FunctionBody()
        for buffer, content in self._compiled.program.state.items():
            if buffer.size:
                self._body.statements.append(self._filled(buffer, content))
        return self._body

    def _filled(self, buffer: Buffer, content: Constant | int) -> str:
        start = f"model->state + {self._plan.offset(buffer)}"
        if isinstance(content, int):
            return f"memset({start}, {content}, {buffer.size});"
        source, size = self._constant(content, ALWAYS), content.data.nbytes
        if size == buffer.size:
            return f"memcpy({start}, {source}, {size});"
        loop = f"for (int32_t at = 0; at < {buffer.size}; at += {size})"
        return c_block(loop, [f"memcpy({start} + at, {source}, {size});"])

    def run(self, *, is_polled: bool, is_fallback: bool) -> FunctionBody:
        """Return a run with the fastest kernels, or the fallback for a build that loses some of them."""
        self._body, self._is_polled, self._is_fallback = FunctionBody(), is_polled, is_fallback
        self._body.statements.extend(self._block(self._looped, 0, resumes_at_start=True))
        return self._body

    def _block(self, block: LoopedBlock, depth: int, resumes_at_start: bool = False) -> list[str]:
        """Return a block's statements. It lies inside `depth` loops."""
        statements: list[str] = []
        for item in block:
            if isinstance(item, Step):
                pauses = self._is_polled and (statements or not resumes_at_start)
                lines = [self._comment([item]), f"SDK_STEP({self._numbers[item]});", self._calls([item])]
                statements.append("\n".join([*self._pause(item), *lines] if pauses else lines))
            elif isinstance(item, StepLoop):
                statements.append(self._step_loop(item))
            elif isinstance(item, Branch):
                then = _spaced(f"if ({self._flag(item.flag)})", self._block(item.then, depth))
                statements.append(f"{then} {_spaced('else', self._block(item.otherwise, depth))}")
            else:
                statements.append(self._loop(item, depth))
        return statements

    def _loop(self, loop: WhileLoop, depth: int) -> str:
        # A polled run returns between steps, so its counts cannot be local.
        turns = f"model->turns[{depth}]" if self._is_polled else f"turns_{depth}"
        start = f"{'' if self._is_polled else 'uint32_t '}{turns} = 0"
        if loop.flag is None:
            return _spaced(
                f"for ({start}; {turns} < {loop.turns}; {turns}++)", self._block(loop.body, depth + 1)
            )
        test = self._block(loop.test, depth + 1)
        leave = c_block(f"if (!{self._flag(loop.flag)})", ["break;"])
        give_up = c_block(f"if ({turns} == SDK_LOOP_LIMIT)", ["return SDK_ERROR_LOOP_LIMIT;"])
        head = f"for ({start};; {turns}++)"
        return _spaced(head, [*test, f"{leave}\n{give_up}", *self._block(loop.body, depth + 1)])

    def _pause(self, step: Step) -> list[str]:
        return [f"PAUSE({self._numbers[step] + 1});"] * self._is_polled

    def _step_loop(self, loop: StepLoop) -> str:
        first, last = (self._numbers[loop.steps[at]] for at in (0, -1))
        # A polled run returns between steps, so its counts cannot be local.
        turn, step = ("model->turn", "model->step") if self._is_polled else ("turn", "step")
        start = f"{'' if self._is_polled else 'uint32_t '}{turn} = 0, {step} = {first}"
        comment = (
            f"Steps {first} to {last} repeat: in each turn, the layers that are due compute their next part."
        )
        calls = [self._repeated(call, loop.turns, turn, step) for call in loop.calls]
        end = [] if self._is_polled else ["(void)step; /* Only SDK_STEP reads it. */"]
        head = f"for ({start}; {turn} < {loop.turns}; {turn}++)"
        return f"{c_comment_block([comment])}\n{_spaced(head, [*calls, *end])}"

    def _repeated(self, call: RepeatedCall, turns: int, turn: str, step: str) -> str:
        due = call.turns
        tests = [f"{turn} == {due.start}"]
        if len(due) > 1:
            tests = [f"{turn} >= {due.start}"] * (due.start >= due.step)
            tests += [f"{turn} <= {due[-1]}"] * (due[-1] + due.step < turns)
            tests += [f"{turn} % {due.step} == {due.start % due.step}"] * (due.step > 1)
        index = f"{turn} / {due.step}" if due.step > 1 else turn
        if skipped := due.start // due.step:
            index += f" - {skipped}"
        offsets = _Offsets(turn if index == turn else "part")
        calls = self._calls(call.steps, offsets)
        counts = [f"const uint32_t part = {index};"] * bool(re.search(r"[(\[]part\b", calls))
        lines = [*self._pause(call.steps[0]), *offsets.declarations, *counts]
        head = f"if ({' && '.join(tests)})" if tests else ""
        body = c_block(head, [*lines, f"SDK_STEP({step});", calls, f"{step}++;"])
        return f"{self._comment(call.steps)}\n{body}"

    def _choices(self, step: Step) -> list[tuple[Kernel, str]]:
        """Return the step's kernels that this function may call, each with its preprocessor test."""
        choices = list(self._guards.choices(step))
        if self._is_polled and step.polled_kernel:
            return [(step.polled_kernel, ALWAYS)]
        if not self._is_fallback:
            return choices[:1]
        # The fallback is compiled only where the one guard has failed.
        return choices[1:] if len(choices) > 1 and len(self._guards.required) == 1 else choices

    def _comment(self, steps: Sequence[Step]) -> str:
        step, numbers = steps[0], step_list([self._numbers[each] for each in steps])
        kernel = self._choices(step)[0][0]
        comment = [f"{numbers}: {self._compiled.describe(step)}", signature(kernel)]
        if step.choice and step.choice.why_not_faster and step.device == "cpu":
            comment.append(f"No faster kernel takes it ({step.choice.why_not_faster}).")
        if len(steps) == 1:
            comment += (f"{a.name}: {self._role(a)}" for a in kernel.arguments if not a.passed)
        return c_comment_block(comment)

    def _calls(self, steps: Sequence[Step], offsets: _Offsets | None = None) -> str:
        """Return the call that runs these steps, or an #if with a call for each of their kernels."""
        choices, lines = list(zip(*map(self._choices, steps), strict=True)), list[str]()
        for index, choice in enumerate(choices):
            test = choice[0][1]
            directive = "#else" if index == len(choices) - 1 else f"#{'elif' if index else 'if'} {test}"
            lines += directive, self._call([kernel for kernel, _ in choice], test, offsets)
        return lines[1] if len(choices) == 1 else "\n".join([*lines, "#endif"])

    def _call(self, kernels: Sequence[Kernel], test: str, offsets: _Offsets | None = None) -> str:
        """Return a call of kernels that differ only in their buffers' offsets."""
        kernel = kernels[0]
        constants = (each.operand for each in kernel.arguments if isinstance(each.operand, Constant))
        if self._blob and any(each not in self._blob.offsets for each in constants):
            return '#error "The blob has no weights for the portable kernels. Export without --blob."'
        built_in, notes, values = self._kernels.built_in(kernel), [], []
        for position, each in enumerate(kernel.arguments):
            if not each.passed:
                continue
            value = self._value([other.arguments[position] for other in kernels], test, offsets)
            role = f"{each.name}{self._size(position, kernels)}"
            if each.name not in built_in:
                values.append((value, role))
            elif isinstance(each.operand, Constant):
                notes.append(
                    f"    /* {role}: the kernel itself names {self._constants.name(each.operand, test)} */"
                )
        for pool in kernel.pools:
            values += (pool, "the whole pool"), (f"{self._prefix}_{pool}_BYTES".upper(), "")
        if kernel.is_polled:
            values.append(("action", ""))
        name = self._kernels.name(kernel)
        start, end = (f"TRY({name}(", "));") if kernel.fallible else (f"{name}(", ");")
        if not values:
            return "\n".join([*map(str.lstrip, notes), start + end])
        texts = [*(f"{value}," for value, _ in values[:-1]), values[-1][0] + end]
        width = max(map(len, texts))
        lines = (
            f"    {text:{width}} /* {c_comment(role, len(role))} */" if role else f"    {text}"
            for text, (_, role) in zip(texts, values, strict=True)
        )
        return "\n".join([start, *notes, *lines])

    def _role(self, argument: Argument) -> str:
        """Describe an operand that the step depends on, but that its function is not passed."""
        operand = argument.operand
        assert isinstance(operand, Buffer)
        return f"{_bytes(operand.size)} at {self._address(operand)}"

    def _size(self, position: int, kernels: Sequence[Kernel]) -> str:
        argument = kernels[0].arguments[position]
        operand = argument.operand
        if isinstance(operand, Constant):
            return f", {_bytes(operand.data.nbytes)}"
        if not isinstance(operand, Buffer):
            return ""
        names = (name for each in kernels for name in self._overlapped(each.arguments[position], each))
        overlapped = " and ".join(dict.fromkeys(names)) if argument.written else ""
        return f", {_bytes(operand.size)}{f'; overlaps {overlapped} on purpose' if overlapped else ''}"

    def _overlapped(self, result: Argument, kernel: Kernel) -> Iterator[str]:
        """Yield the names of the inputs with which the plan has `result` share bytes."""
        output = result.operand
        assert isinstance(output, Buffer)
        start = self._plan.offset(output)
        for each in kernel.arguments:
            input_ = each.operand
            if each.passed and not each.written and isinstance(input_, Buffer) and input_.pool == output.pool:
                other = self._plan.offset(input_)
                if max(start, other) < min(start + output.size, other + input_.size):
                    yield each.name

    def _value(self, arguments: Sequence[Argument], test: str, offsets: _Offsets | None) -> str:
        argument = arguments[0]
        operand = argument.operand
        if isinstance(operand, Buffer):
            if offsets is None:
                return self._address(operand)
            places = [self._plan.offset(a.operand) for a in arguments if isinstance(a.operand, Buffer)]
            return f"{operand.pool.upper()}({offsets.expression(argument.name, places)})"
        if not isinstance(operand, Constant):
            return c_literal(operand, argument.dtype)
        name = self._constant(operand, test)
        return name if self._blob else self._constants.pointer(operand, argument.dtype)

    def _address(self, buffer: Buffer) -> str:
        return f"{buffer.pool.upper()}({self._plan.offset(buffer)})"

    def _constant(self, constant: Constant, test: str) -> str:
        if not self._blob:
            return self._constants.name(constant, test)
        self._body.bases.add("blob")
        return f"BLOB({self._blob.offsets[constant]})"

    def _flag(self, flag: Buffer) -> str:
        self._body.bases.add(flag.pool)
        return f"{flag.pool}[{self._plan.offset(flag)}]"


def loop_depth(block: Block) -> int:
    """Return how many loops the innermost statement of a block lies in."""
    depths = [0]
    for item in block:
        if isinstance(item, Branch):
            depths.append(loop_depth([*item.then, *item.otherwise]))
        elif isinstance(item, WhileLoop):
            depths.append(1 + loop_depth([*item.test, *item.body]))
    return max(depths)


def _spaced(head: str, statements: list[str]) -> str:
    return c_block(head, ["\n\n".join(statements)])


def _bytes(size: int) -> str:
    return f"{size:,} byte{'s' * (size != 1)}"
