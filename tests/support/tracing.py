"""Time real firmware: trace one inference on QEMU, and run its instructions through a core's timing rules.

The result is modelled, not measured. It knows every branch and address, which the estimate does not.
"""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
from sdk_plugins.cortex_m.instructions import AssemblyError, parse
from sdk_plugins.cortex_m.mnemonics import CONDITIONS
from sdk_plugins.cortex_m.timing.cores import core_timing
from sdk_plugins.cortex_m.timing.pipeline import ANY_BANK, BANKS, is_branch, is_gather

from sdk.commands import stages
from sdk.commands.built_folder import FIRMWARE, Bundle
from sdk.commands.option_groups import RigOptions
from sdk.host.elf import symbol_addresses
from sdk.host.progress import Progress
from sdk.registry.plugins import Plugins

_QEMU = "qemu-system-arm"
_EDGE, _ACCESS, _CLASH, _MISS = range(4)
_LINE = re.compile(r"^ *([0-9a-f]+): ([0-9a-f]{4}(?: [0-9a-f]{4})?) +\t(\S+)\t?([^<@\n]*)", re.MULTILINE)
_CONDITION = f"({'|'.join(CONDITIONS)})?"
# Kernels hold none of these, so the parser does not know them. Each takes as long as its stand-in.
_STAND_INS = {
    rf"bl{_CONDITION} (.*)": r"b\1 \2",
    rf"blx{_CONDITION} (.*)": r"bx\1 \2",
    r"tb[bh] (.*)": r"ldr pc, \1",
    rf"adr{_CONDITION} (\w+),.*": r"mov\1 \2, pc",
    r"le (0x.*)": r"le lr, \1",
    r"(ldrex|lda)[bh]? (.*)": r"ldr \2",
    r"(dsb|dmb|isb|cpsi.|mrs|msr|wf[ie]|sev|bkpt|udf|clrex) .*": "nop",
}


@dataclass(frozen=True)
class Traced:
    """This is what a step, or a whole inference, did. The cycles are with memory that never waits."""

    instructions: int = 0
    cycles: float = 0
    fetched_bytes: int = 0
    missed_bytes: int = 0  # These are whole lines of 32 bytes, past a code cache of 1 KiB.

    def __add__(self, other):
        return Traced(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def missed_share(self):
        return self.missed_bytes / self.fetched_bytes


def trace(folder, core=None):
    """Return a `Traced` for each step of a built folder, on its first sample."""
    bundle, elf = Bundle.load(Path(folder)), Path(folder) / FIRMWARE
    board, interface = bundle.description.board, bundle.description.interface
    rig, symbols = stages.open_rig(board, RigOptions(runner="qemu"), Plugins.load()), symbol_addresses(elf)
    mark, steps = symbols["sdk_step"] & ~1, len(interface.steps)
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "events")
        marks = f"{mark} {symbols['sdk_step_costs']} {steps}"
        with qemu_plugin("tracing.c", Path(scratch), TRACE_FILE=str(log), TRACE_MARKS=marks):
            sample = bundle.answers.samples[0]
            rig.talk(elf, interface, lambda session: session.run(sample, count=True), Progress())
        rows = np.fromfile(log, np.uint64).reshape(-1, 5).tolist()
    events = [Counter() for _ in range(steps + 1)]
    for step, kind, where, detail, count in rows:
        events[step][kind, where, detail] += count
    code = MachineCode(elf, board.cpu.name, mark)
    return [time_events(each, code, core or core_timing(board)) for each in events[:steps]]


@contextmanager
def qemu_plugin(source, folder, **variables):
    """Make every QEMU that starts in the block load the plugin, which is built in the folder."""
    plugin = folder / "plugin.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-O2", Path(__file__).with_name(source), "-o", plugin], check=True
    )
    command = shlex.join([shutil.which(_QEMU), "-plugin", str(plugin)])
    (folder / _QEMU).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    (folder / _QEMU).chmod(0o700)
    with mock.patch.dict(os.environ, PATH=f"{folder}{os.pathsep}{os.environ['PATH']}", **variables):
        yield


class MachineCode:
    """These are an image's instructions by their addresses."""

    def __init__(self, elf, cpu, mark=None):
        command = ["llvm-objdump-19", "-d", f"--mcpu={cpu}", elf]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        self._lines = {
            int(address, 16): (name, operands.strip(), 2 if len(code) == 4 else 4)
            for address, code, name, operands in _LINE.findall(listing)
        }
        self._mark = f"{mark:#x}" if mark else None

    def size(self, address):
        return self._lines[address][2]

    def block(self, name):
        """Return the addresses and instructions of a block, without the call that marks a step."""
        address, found = name & 0xFFFFFFFF, []
        for _ in range(name >> 32):
            found.append((address, _parsed(*self._lines[address])))
            address += self.size(address)
        return found[:-2] if found and found[-1][1].target == self._mark else found


@cache
def _parsed(name, operands, size):
    line = f"{name.removesuffix('.w')} {operands}"
    for pattern, stand_in in _STAND_INS.items():
        if match := re.fullmatch(pattern, line):
            line = match.expand(stand_in)
    name, _, operands = line.partition(" ")
    width = "" if "." in name or name.startswith("v") else ".n" if size == 2 else ".w"
    try:
        return parse(f"{name}{width} {operands}")
    except AssemblyError as error:
        raise AssemblyError(f"{error}. Give it a stand-in in {__file__}.") from None


def time_events(events, code, core):
    """Time each edge between two blocks once, with the block before it filling the pipeline."""
    idle, accesses, clashes = core.pipeline(), defaultdict(Counter), Counter()
    for (kind, where, detail), count in events.items():
        if kind == _ACCESS:
            accesses[where][detail] += count
        elif kind == _CLASH:
            clashes[where] += count

    @cache
    def addressing(address, instruction):
        if not (seen := accesses.get(address)):
            return 0, ANY_BANK
        runs, banks = seen.total(), [0] * BANKS
        delay = clashes[address] * is_gather(instruction)
        for detail, count in seen.items():
            delay += count * idle.misalignment_delay(instruction, detail % 4)
            banks[detail // 4] += count / runs
        return delay / runs, banks

    def run(pipeline, instructions):
        for address, instruction in instructions:
            pipeline.issue(instruction, False, *addressing(address, instruction))

    def time_edge(before, block):
        """Charge the last instruction before the block, and all of the block's but its own last."""
        pipeline, start = core.pipeline(), block[0][0]
        # An access to the virtual NPU stops a block half-way, whose rest has then been charged in vain.
        addresses = [address for address, _ in before]
        is_cut = start in addresses and before[-1][1].target != f"{start:#x}"
        undone = before[addresses.index(start) :] if is_cut else []
        run(pipeline, before[: -len(undone) or -1])
        charged = pipeline.copy()
        run(charged, undone[:-1])
        for address, last in [] if is_cut else before[-1:]:
            delay, banks = addressing(address, last)
            is_taken = is_branch(last) and start != address + code.size(address)
            is_split = is_taken and start % 4 and code.size(start) == 4
            pipeline.issue(last, is_taken, delay + idle.split_target * bool(is_split), banks)
        run(pipeline, block[:-1])
        size = sum(code.size(address) for address, _ in block) - sum(
            code.size(address) for address, _ in undone
        )
        return len(block) - len(undone), pipeline.cycle - charged.cycle, size

    total = Traced()
    for (kind, where, detail), count in events.items():
        if kind == _MISS:
            total += Traced(missed_bytes=count * detail)
        elif kind == _EDGE and (block := code.block(where)):
            total += Traced(*(count * each for each in time_edge(code.block(detail), block)))
    return total
