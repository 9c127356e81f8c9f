import pytest

from sdk.report.memory_map import MemoryMap
from sdk.report.stages import report_plan
from tests.support.compiling import compile_for
from tests.support.shared import model_path, onnx_path


def test_the_peak_of_a_residual_block_on_the_npu_has_its_three_tensors():
    report = report_plan(compile_for(model_path("mlperf_ic"), "corstone300"), False)
    assert report.ram_peak.operators == [2]
    assert [(each.operator, each.bytes) for each in report.ram_peak.tensors[:3]] == [
        (index, 32 * 32 * 16) for index in range(3)
    ]


@pytest.mark.parametrize(
    ("model", "board", "options"),
    [
        ("mlperf_kws", "mps2-an386", {}),
        ("mlperf_kws", "corstone300", {"optimize": "ram"}),
        ("mlperf_ic", "corstone320", {}),
        ("mlperf_ic", "corstone300-u65", {}),
        ("mww_okay_nabu", "corstone300", {}),
        ("tflm_person_detect_vela", "corstone300", {"npu": "ethos-u55-256"}),
    ],
)
def test_the_map_fills_the_arena_and_the_layers_add_up_to_the_constants(model, board, options):
    compiled = compile_for(model_path(model), board, **options)
    memory, report = MemoryMap.of(compiled), report_plan(compiled, False)
    top = max(each.offset + each.size for each in memory.tenants)
    assert 0.9 * report.arena_bytes - 64 <= top <= report.arena_bytes
    assert report.arena_bytes / 2 <= report.ram_peak.bytes == max(each.ram_bytes for each in report.operators)
    assert sum(each.flash_bytes for each in report.operators) == report.constant_bytes


def test_what_a_region_hands_to_the_cpu_is_named_after_the_layer_that_computes_it():
    memory = MemoryMap.of(compile_for(model_path("mlperf_kws"), "corstone300"))
    large = [each.content.operator for each in memory.tenants if each.size == 25 * 5 * 64]
    assert sorted(large) == list(range(9))


def test_converting_the_input_counts_for_the_first_layer_in_ram_as_in_time():
    report = report_plan(compile_for(onnx_path("ultraface_slim_qdq"), "mps2-an386"), False)
    assert not report.steps[0].operators
    first = report.operators[next(step.operators[0] for step in report.steps if step.operators)]
    assert first.ram_bytes == report.ram_peak.bytes >= 4 * 3 * 240 * 320
