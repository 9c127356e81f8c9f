import pytest

from sdk.report.memory_map import MemoryMap
from sdk.report.stages import report_plan
from tests.support.compiling import compile_for
from tests.support.shared import model_path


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
