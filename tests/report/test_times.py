"""Estimated times follow a board's clocks and memories, add up, and can be budgeted."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pytest

import sdk
from sdk import ops
from sdk.ir import Graph, constant, parameter
from sdk.report.times import milliseconds, time_conditions, why_no_time, with_counts
from tests.plugins.ethos_u.support import DIGITS
from tests.support.layers import Layers
from tests.support.shared import REPOSITORY


def board(folder, *lines, extends="corstone300"):
    path = folder / f"board{len(list(folder.iterdir()))}.toml"
    path.write_text("\n".join(['name = "mine"', f'extends = "{extends}"', *lines]))
    return path


def graph_of(build):
    build(layers := Layers())
    return layers.graph


DENSE = graph_of(lambda layers: layers.dense(1, 256, 64))
CONV = graph_of(lambda layers: layers.conv((1, 8, 8, 32), 32))


@pytest.mark.parametrize("name", ["corstone300", "corstone300-u65", "mps2-an385"])
def test_the_shares_add_up_and_the_time_is_the_cycles_at_the_clocks(name):
    report = sdk.inspect(DIGITS, name)
    cycles = report.cpu_cycles_estimated + report.npu_cycles_estimated
    assert sum(o.cycles_estimated for o in report.operators) == pytest.approx(
        cycles, abs=len(report.operators)
    )
    assert sum(step.cpu_cycles_estimated for step in report.steps) == report.cpu_cycles_estimated
    on_cpu = (report.cpu_cycles_estimated + report.wait_cycles_estimated) / report.cpu_clock_hz
    seconds = on_cpu + report.npu_cycles_estimated / (report.npu_clock_hz or 1)
    assert report.latency_us_estimated == pytest.approx(1e6 * seconds, abs=0.01)
    assert sum(o.latency_us_estimated for o in report.operators) == pytest.approx(1e6 * seconds, abs=0.01)


def test_half_the_clock_is_twice_the_time(tmp_path):
    usual = sdk.inspect(CONV, "mps2-an386")
    slow = sdk.inspect(CONV, board(tmp_path, "cpu.clock_hz = 12_500_000", extends="mps2-an386"))
    assert slow.cpu_cycles_estimated == usual.cpu_cycles_estimated
    assert slow.latency_us_estimated == pytest.approx(2 * usual.latency_us_estimated, abs=0.01)


def test_weights_that_are_read_once_wait_for_each_byte(tmp_path):
    speed = 'memories = [{ name = "ddr", cycles_per_byte = 2 }]'
    hot = sdk.inspect(DENSE, "corstone300", no_npu=True)
    cold = sdk.inspect(DENSE, board(tmp_path, 'placement.hot_constants = "ddr"', speed), no_npu=True)
    assert (hot.hot_constants_memory, hot.hot_constant_bytes) == ("dtcm", hot.constant_bytes)
    assert (hot.wait_cycles_estimated, cold.hot_constant_bytes) == (0, 0)
    assert cold.wait_cycles_estimated == pytest.approx(2 * cold.constant_bytes, rel=0.02)


def test_weights_beside_the_code_in_itcm_cost_time(tmp_path):
    shared = sdk.inspect(CONV, board(tmp_path, 'placement.hot_constants = "itcm"'), no_npu=True)
    assert shared.latency_us_estimated > sdk.inspect(CONV, "corstone300", no_npu=True).latency_us_estimated


def test_a_board_without_its_inherited_fast_memory_uses_the_usual_ones(tmp_path):
    path = board(tmp_path, 'without = ["memories.dtcm"]', 'placement.data = "sram"')
    report = sdk.inspect(DENSE, path, no_npu=True)
    assert (report.pool_memories, report.hot_constant_bytes) == ({"scratch": "sram"}, 0)


def test_a_smaller_plan_is_taken_if_it_reaches_the_fast_memory(tmp_path):
    x = parameter("x", (1, 32, 32, 4), "float32")
    rng, y = np.random.default_rng(0), x
    for shape, stride in (((8, 3, 3, 4), 1), ((4, 3, 3, 8), 2)):
        weights = constant(rng.normal(size=shape).astype("float32"))
        y = ops.Conv2D(stride=(stride, stride), padding="same")(y, weights)
    graph = Graph([x], [y])
    fastest, smallest = (
        sdk.inspect(graph, "corstone300", no_npu=True, optimize=goal) for goal in ("speed", "ram")
    )
    room = (32 << 10) + (fastest.arena_bytes + smallest.arena_bytes) // 2
    memories = f'memories = [{{ name = "dtcm", size = {room} }}, {{ name = "sram", cycles_per_byte = 9 }}]'
    report = sdk.inspect(graph, board(tmp_path, memories), no_npu=True)
    assert report.pool_memories == {"scratch": "dtcm"}
    assert not report.notes


def test_no_clock_gives_cycles_and_says_why_a_budget_cannot_be_checked(tmp_path):
    path = board(tmp_path, 'without = ["cpu.clock_hz"]', extends="mps2-an386")
    report = sdk.inspect(DENSE, path)
    assert report.latency_us_estimated is None
    assert report.cpu_cycles_estimated > 256 * 64 / 2
    with pytest.raises(sdk.UserError, match=r"has no cpu\.clock_hz"):
        sdk.deploy(DENSE, path, out=tmp_path / "out", no_run=True, budget={"latency_us_estimated": 1})


def test_the_host_has_no_estimate():
    report = sdk.inspect(DENSE, "host")
    assert {
        report.cpu_cycles_estimated,
        report.latency_us_estimated,
        report.operators[0].cycles_estimated,
    } == {None}


def test_a_deploy_and_a_later_run_are_held_to_budgets_on_time(tmp_path):
    built = sdk.deploy(CONV, "mps2-an386", out=tmp_path, budget={"latency_us_estimated": 10})
    assert built.verified
    assert [words.split()[0] for words in built.over_budget] == ["latency_us_estimated"]
    assert built.cpu_instructions < built.cpu_cycles_estimated < 2 * built.cpu_instructions
    assert (
        json.loads((tmp_path / "report.json").read_text())["cpu_cycles_estimated"]
        == built.cpu_cycles_estimated
    )
    again = sdk.run(tmp_path, budget={"cpu_cycles_estimated": built.cpu_cycles_estimated})
    assert (again.latency_us_estimated, again.over_budget) == (built.latency_us_estimated, [])


@pytest.mark.parametrize(
    ("microseconds", "text"),
    [(0, "0"), (0.64, "0.000640"), (127.4, "0.127"), (999.9, "1.00"), (43_210, "43.2"), (3_836_111, "3,840")],
)
def test_milliseconds_have_three_figures(microseconds, text):
    assert milliseconds(microseconds) == text


def test_a_note_names_the_table_that_an_unknown_cpu_gets(tmp_path):
    assert not sdk.inspect(DENSE, "mps2-an500").notes
    (note,) = sdk.inspect(DENSE, board(tmp_path, 'cpu.name = "CM7"', extends="mps2-an500")).notes
    assert "'CM7'" in note
    assert "cortex-m4" in note


@pytest.mark.parametrize(
    "line",
    ["cpu.clock_hz = 80", "npu.clock_hz = 400", 'memories = [{ name = "ddr", cycles_per_byte = 1e308 }]'],
)
def test_a_speed_that_no_part_has_is_refused(line, tmp_path):
    with pytest.raises(sdk.UserError, match=r"clock_hz|cycles_per_byte"):
        sdk.inspect(DENSE, board(tmp_path, line))


def test_a_counted_branch_is_said_to_be_the_first_samples():
    report = sdk.inspect(DENSE, "mps2-an386")
    branching = replace(report, steps=[replace(step, is_conditional=True) for step in report.steps])
    assert "first sample" not in time_conditions(with_counts(report, [100]))
    assert "first sample" in time_conditions(with_counts(branching, [100]))


def test_a_folder_from_before_the_estimates_does_not_blame_the_cpu():
    old = replace(sdk.inspect(DENSE, "mps2-an386"), latency_us_estimated=None, timed_as=None, outputs=[])
    assert "Deploy the model again" in why_no_time(old)


def test_a_custom_operator_is_estimated_from_its_c(tmp_path):
    plugin = REPOSITORY / "examples" / "custom_operator" / "shrink.py"
    x = parameter("x", (1, 2000), "float32")
    graph = Graph([x], runpy.run_path(str(plugin))["SoftShrink"]()(x))
    planned = sdk.inspect(graph, "mps2-an386")
    counted = sdk.deploy(graph, "mps2-an386", out=tmp_path)
    assert counted.cpu_instructions > 10 * 2000
    assert planned.cpu_cycles_estimated == pytest.approx(counted.cpu_cycles_estimated, rel=0.45)


def test_a_cpu_is_found_whatever_the_case_of_its_name(tmp_path):
    report = sdk.inspect(DENSE, board(tmp_path, 'cpu.name = "Cortex-M7"', extends="mps2-an386"))
    assert (report.timed_as, report.notes) == ("cortex-m7", [])
