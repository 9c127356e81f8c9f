"""The cost of one hop against that of a whole window: `python benchmarks/hops.py`.

Each audio and motion model with a window is deployed and verified with `--hop`. The CPUs' cycles are a trace
of the firmware through the timing rules, and the times with an NPU are estimates. Exits with status 1 if a
target is missed.
"""

import sys
import tempfile
from pathlib import Path

from common import argument_parser, figures_table, model_path
from rich.console import Console

import sdk
from tests.support.tracing import trace

# These are the shortest hops that the strides divide, or one frame of features where there are none.
# A second hop is one that they do not divide.
HOPS = {
    "mlperf_sww": [1],
    "mlperf_kws": [2, 1],
    "mlperf_kws_hybrid": [2],
    "mlperf_ad": [128],
    "tflm_micro_speech": [80],
    "arm_kws_cnn": [20],
    "arm_kws_ds_cnn_int16": [20],
    "cfu_magic_wand_float": [9],
    "silabs_anomaly": [1],
    "precise_gru_while": [1],
}
TARGETS = {"mlperf_sww": 0.10}  # These are shares of a window's cycles on the Cortex-M55.
MOST_OVERHEAD = 1.01  # Where nothing can be kept, the window must still be shifted.


def traced(model: str, board: str, **options: object) -> tuple[float, int]:
    """Return the cycles of one run, and the bytes of RAM."""
    with tempfile.TemporaryDirectory() as folder:
        report = sdk.deploy(model_path(model), board, out=folder, **options)
        if not report.verified:
            raise sdk.ToolError(f"Wrong outputs: {report.mismatches[0]}")
        return sum(each.cycles for each in trace(Path(folder))), report.ram_bytes


def main() -> int:
    argument_parser(__doc__).parse_args()
    headings = "Hop", "M55 cycles", "of a window", "RAM", "RAM whole", "M4 of a window", "With NPU"
    table, missed = figures_table("One hop", "Model", *headings), []
    for model, hop in ((model, hop) for model, hops in HOPS.items() for hop in hops):
        (m55, ram), (m55_whole, ram_whole) = (
            traced(model, "corstone300", no_npu=True, hop=each) for each in (hop, None)
        )
        m4, m4_whole = (traced(model, "mps2-an386", hop=each)[0] for each in (hop, None))
        npu, npu_whole = (
            sdk.inspect(model_path(model), "corstone300", hop=each).latency_us_estimated
            for each in (hop, None)
        )
        shares = m55 / m55_whole, m4 / m4_whole, npu / npu_whole
        first, *others = (f"{share:.3f}" for share in shares)
        table.add_row(model, str(hop), f"{m55:,.0f}", first, f"{ram:,}", f"{ram_whole:,}", *others)
        if shares[0] > TARGETS.get(model, MOST_OVERHEAD) or max(shares) > MOST_OVERHEAD:
            missed.append(model)
    Console().print(table, f"Targets missed: {', '.join(missed)}" if missed else "All targets are met.")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
