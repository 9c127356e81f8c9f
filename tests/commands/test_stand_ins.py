"""Boards with no simulator, which run their own library on the nearest machine."""

import json
import os
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

import sdk
from sdk.commands import stages
from sdk.commands.built_folder import Description
from sdk.commands.option_groups import RigOptions
from sdk.commands.stand_ins import nearest_stand_in
from sdk.hardware.board import Board, Memory
from sdk.hardware.stand_in import moved_onto
from sdk.hardware.virtual_device import VirtualDevice
from sdk.host.elf import symbol_addresses
from sdk.ir import Graph, TensorType, Value
from sdk.registry.plugins import Plugins
from tests.support.deploying import command, deploy_verified
from tests.support.shared import REPOSITORY

DIGITS = REPOSITORY / "examples/digits/digits.tflite"
# Nothing of this part is where a simulated machine has it. It starts from flash, and has a UART of its own.
PART = """name = "part"
memories = [
    { name = "flash", base = 0x0800_0000, size = 0x10_0000, writable = false, npu_reachable = true },
    { name = "tcm", base = 0x2000_0000, size = 0x2_0000, tcm = true },
    { name = "sram", base = 0x2400_0000, size = 0x8_0000, npu_reachable = true, cycles_per_byte = 1 },
]
placement = { code = "flash", constants = "flash", data = "tcm", arena = "sram", hot_constants = "tcm" }
peripherals.uart.driver = "own"
cpu.name = "acme-1"
cpu.flags = ["-mcpu=cortex-m33+nofp", "-mthumb"]
cpu.features = ["dsp"]
"""
NPU = 'npu = { config = "ethos-u55-64", base = 0x400e_1000, irq = 366, options.axi0 = ["sram"] }\n'
UNSIMULATED = 'name = "bare"\nextends = "{}"\nwithout = ["runners"]\n'


@pytest.fixture(autouse=True)
def without_fvps(monkeypatch):
    folders = os.environ["PATH"].split(os.pathsep)
    kept = [each for each in folders if not shutil.which("FVP_Corstone_SSE-310", path=each)]
    monkeypatch.setenv("PATH", os.pathsep.join(kept))


def board_file(folder, text):
    (path := folder / "board.toml").write_text(text)
    return path


def rig_of(board, **options):
    plugins = Plugins.load()
    return stages.open_rig(plugins.find_board(board), RigOptions(**options), plugins)


def library(folder):
    return {path.name: path.read_bytes() for path in (folder / "model").iterdir()}


def doubling(count):
    x = Value(TensorType((count,), "float32"))
    return Graph([x], [x + x])


def test_the_folder_and_its_figures_stay_the_boards(tmp_path):
    ran, built = tmp_path / "ran", tmp_path / "built"
    done = command("deploy", DIGITS, "--board", "corstone320", "--out", ran, "--runner", "qemu")
    assert done.returncode == 0, done.stderr
    words = "machine mps3-an547, in place of corstone320"
    assert words in " ".join(done.stdout.split())
    assert words in (ran / "report.html").read_text()
    report = json.loads((ran / "report.json").read_text())
    assert [report[key] for key in ("verified", "board", "npu", "runner", "stand_in")] == [
        *(True, "corstone320", "ethos-u85-256", "qemu", "mps3-an547")
    ]
    assert any(each["device"] == "npu" for each in report["operators"])

    unrun = sdk.deploy(DIGITS, "corstone320", out=built, no_run=True)
    assert (unrun.stand_in, unrun.verified) == (None, None)
    assert library(ran) == library(built)
    assert b"0x50004000u" in library(ran)["sdk_ethos_u_board.h"]
    assert symbol_addresses(ran / "firmware.elf")["vectors"] == 0x1100_0000
    assert symbol_addresses(ran / "stand_in.elf")["vectors"] == 0x1000_0000
    for key in ("ram_bytes", "flash_bytes", "pool_memories", "board_ram_bytes", "npu_cycles_estimated"):
        assert report[key] == getattr(unrun, key)

    again = sdk.run(built, out=tmp_path / "again", runner="qemu")
    assert (again.verified, again.stand_in) == (True, "mps3-an547")
    assert again.cpu_instructions == report["cpu_instructions"]
    description = Description.load(built)
    assert description.stand_in_image.interface.build_id != description.interface.build_id

    with pytest.raises(sdk.UserError, match="--elf is for the board itself"):
        sdk.run(built, out=tmp_path / "again", runner="qemu", elf=built / "firmware.elf")
    (built / "run.json").write_bytes(replace(description, stand_in_image=None).encode())
    with pytest.raises(sdk.UserError, match="the folder has no image for one"):
        sdk.run(built, out=tmp_path / "again", runner="qemu")


@pytest.mark.parametrize(("npu", "machine"), [(NPU, "mps3-an547"), ("", "mps2-an505")], ids=["npu", "cpu"])
def test_a_users_part_runs(npu, machine, tmp_path):
    report = deploy_verified(DIGITS, tmp_path / "out", board_file(tmp_path, PART + npu))
    assert (report.stand_in, report.checked, report.board_ram_bytes) == (machine, "steps", 0x8_0000)
    assert any(each.device == "npu" for each in report.operators) == bool(npu)
    assert npu or report.hot_constant_bytes


@pytest.mark.sweep
def test_an_arena_may_be_larger_than_the_machines_sram(tmp_path):
    report = deploy_verified(doubling(900_000), tmp_path, "corstone310", [[np.arange(900_000, dtype="f4")]])
    assert (report.stand_in, report.arena_bytes > 3 << 20) == ("mps3-an547", True)


@pytest.mark.sweep
def test_a_model_too_large_for_the_machine_alone_still_builds(tmp_path):
    text = UNSIMULATED.format("mps2-an386") + 'placement.arena = "sdram"\n'
    board = board_file(
        tmp_path, text + 'memories = [{ name = "sdram", base = 0xC000_0000, size = 0x400_0000 }]'
    )
    model, samples = doubling(4_200_000), np.ones(4_200_000, "f4")
    with pytest.raises(sdk.UserError, match="fits it, but not the RAM of mps2-an386"):
        sdk.deploy(model, board, out=tmp_path / "out", input=samples)
    sdk.deploy(model, board, out=tmp_path / "out", input=samples, no_run=True)
    assert [path.name for path in (tmp_path / "out").glob("*.elf")] == ["firmware.elf"]


@pytest.mark.sweep
def test_the_other_commands_run_on_one_too(tmp_path):
    board = shutil.copytree(REPOSITORY / "examples/own_board", tmp_path / "part") / "board.toml"
    board.write_text(board.read_text().replace('without = ["', 'without = ["runners", "'))
    traced = deploy_verified(DIGITS, tmp_path / "traced", board, trace=True, toolchain="clang")
    assert "probe" in {layer.source for layer in traced.trace}
    [inputs] = np.load(DIGITS.with_name("samples.npz")).values()
    data = tmp_path / "data.npz"
    np.savez(data, input_0=np.concatenate([inputs] * 10), labels=np.arange(10 * len(inputs)) % 10)
    results = (
        traced,
        sdk.evaluate(DIGITS, data, board),
        sdk.train(DIGITS, data, board, epochs=1, out=tmp_path / "t"),
    )
    assert {(each.verified, each.stand_in) for each in results} == {(True, "mps3-an547")}
    assert "Reset_Handler" in symbol_addresses(tmp_path / "t/firmware.elf")


@pytest.mark.parametrize("name", ["mps2-an385", "mps2-an386", "mps2-an500", "mps2-an505"])
def test_the_nearest_machine_has_the_same_core(name, tmp_path):
    assert rig_of(name).stand_in is None
    assert rig_of(board_file(tmp_path, UNSIMULATED.format(name))).stand_in_machine == name


def test_a_real_board_that_was_asked_for_is_never_replaced(tmp_path):
    bench = tmp_path / "bench.toml"
    bench.write_text(f'[[unit]]\nboard = "other"\nport = "{tmp_path}/absent"')
    assert rig_of("corstone310").stand_in
    assert rig_of("corstone310", bench=bench, runner="qemu").stand_in
    assert rig_of(board_file(tmp_path, PART + "runners.serial.cpu_hz = 1000")).stand_in
    for rig in (
        rig_of("corstone310", port=tmp_path / "absent"),
        rig_of(board_file(tmp_path, PART + f'runners.serial.port = "{tmp_path}/absent"')),
    ):
        assert (rig.stand_in, rig.runner.name) == (None, "serial")
    for board, options, message in (
        ("corstone310", {"bench": bench}, "no unit of board 'corstone310'"),
        ("corstone310", {"runner": "serial"}, "needs a port"),
        (board_file(tmp_path, PART + "runners.probe = {}"), {}, "No installed runner"),
    ):
        with pytest.raises(sdk.UserError, match=message):
            rig_of(board, **options)
    with pytest.raises(sdk.ToolError, match="is not on PATH"):
        rig_of("corstone310", runner="fvp").check()


def test_an_installed_fvp_comes_first(tmp_path, monkeypatch):
    (tmp_path / "FVP_Corstone_SSE-310").touch(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (rig_of("corstone310").runner.name, rig_of("corstone310").stand_in) == ("fvp", None)
    assert rig_of("corstone310", runner="qemu").stand_in


@pytest.mark.filterwarnings("ignore:.*cde")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PART.replace('["dsp"]', '["cde"]'), "corstone300 lacks the CPU's cde"),
        (PART + 'npu = { config = "acme", base = 0x4000_0000, irq = 3 }', "no plugin models its NPU 'acme'"),
    ],
    ids=["feature", "npu"],
)
def test_a_board_that_nothing_can_stand_in_for_is_told_why(text, message, tmp_path):
    with pytest.raises(sdk.UserError, match=f"no stand-in: .*{message}.*--no-run"):
        rig_of(board_file(tmp_path, text))


def test_a_driver_with_fixed_addresses_must_find_its_npu_there(tmp_path, monkeypatch):
    plugins = Plugins.load()
    usual = plugins.find_board(board_file(tmp_path, UNSIMULATED.format("corstone300")))
    monkeypatch.setattr(type(plugins.virtual_device(usual)), "driver_macros", VirtualDevice.driver_macros)
    assert nearest_stand_in(usual, plugins).macros == {}
    with pytest.raises(sdk.UserError, match="cannot be given another address"):
        nearest_stand_in(plugins.find_board("corstone310"), plugins)


@pytest.mark.parametrize("name", ["corstone300", "mps2-an386", "mps2-an505"])
def test_any_memories_lie_apart_in_the_machines_ram(name):
    machine, draw = Plugins.load().find_board(name), random.Random(1)
    ram = [each for each in machine.memories if each.writable]
    for _ in range(100):
        sizes = [draw.randrange(1, 1 << draw.randrange(10, 29)) for _ in range(draw.randrange(1, 9))]
        memories = [Memory(name=f"m{n}", base=n << 28, size=size) for n, size in enumerate(sizes)]
        roles = {role: draw.choice(memories).name for role, _ in machine.placement}
        board = machine.without_npu().model_copy(
            update={"memories": memories, "placement": machine.placement.model_copy(update=roles)}
        )
        moved = Board.model_validate(moved_onto(machine, board, "qemu").model_dump())  # Overlaps fail here.
        assert all(any(bank.holds(each.base, each.size) for bank in ram) for each in moved.memories)
        for role in roles.keys() - {"vectors"}:
            assert moved.memory_for(role).size >= min(board.memory_for(role).size, 2 << 20)
