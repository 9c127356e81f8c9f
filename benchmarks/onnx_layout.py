"""fastestdet.onnx, which is NCHW, against the same network as an NHWC .tflite file.

    python benchmarks/onnx_layout.py [--board NAME ...]

The figures are those of `sdk inspect`: the cycles are estimates. It fails if the ONNX file costs more cycles
or RAM than its twin, in any layout.
"""

import sys
import tempfile
from pathlib import Path

from common import argument_parser, figures_table, model_path, run
from rich.console import Console

import sdk

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.nhwc_twin import nhwc_twin

BOARDS = ("corstone300", "mps2-an386")
LAYOUTS = {
    "ONNX, NHWC in and out": {"channels_last": True, "channels_last_outputs": True},
    "ONNX, NHWC in": {"channels_last": True},
    "ONNX, NCHW": {},
}


def figures(model: Path, board: str, **options: object) -> tuple[int, int]:
    report = sdk.inspect(model, board, **options)
    return report.cpu_cycles_estimated, report.arena_bytes


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--board", action="append")
    boards = parser.parse_args().board or BOARDS
    model = model_path("fastestdet", ".onnx")
    table, is_met = figures_table(model.name, "Board and file", "Cycles", "Ratio", "Arena", "Ratio"), True
    with tempfile.TemporaryDirectory() as folder:
        twin = Path(folder, "twin.tflite")
        twin.write_bytes(nhwc_twin(model))
        for board in boards:
            their_cycles, their_arena = figures(twin, board)
            table.add_row(f"{board}: TFLite twin", f"{their_cycles:,}", "", f"{their_arena:,}", "")
            for name, options in LAYOUTS.items():
                cycles, arena = figures(model, board, **options)
                ratios = cycles / their_cycles, arena / their_arena
                table.add_row(
                    f"{board}: {name}", f"{cycles:,}", f"{ratios[0]:.3f}", f"{arena:,}", f"{ratios[1]:.3f}"
                )
                is_met &= max(ratios) <= 1
    Console().print(table)
    return 0 if is_met else 1


if __name__ == "__main__":
    run(main)
