"""`sdk inspect` against one run of `vela`: `python benchmarks/inspect_time.py`.

Both are timed in CPU seconds, child processes included, and the least of three runs counts. `inspect` starts
with an empty cache. Exits with status 1 if it takes more than twice as long without the NPU.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from common import SIX, argument_parser, figures_table, model_path, present_models, run
from rich.console import Console

MOST_RATIO, RUNS = 2.0, 3
VELA_OPTIONS = [
    "--accelerator-config=ethos-u55-128",
    "--config=Arm/vela.ini",
    "--system-config=Ethos_U55_High_End_Embedded",
    "--memory-mode=Shared_Sram",
]


def cpu_seconds(program: str, *arguments: object) -> float:
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder, "OPENBLAS_NUM_THREADS": "1"}
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=SIX)
    models = present_models(parser.parse_args().models)
    headings = "vela", "inspect --no-npu", "Ratio", "inspect", "Ratio"
    table, worst = figures_table("CPU seconds", "Model", *headings), 0.0
    for model in models:
        path = model_path(model)
        inspect = "sdk", "inspect", path, "--board", "corstone300"
        commands = ("vela", path, *VELA_OPTIONS), (*inspect, "--no-npu"), inspect
        vela, cpu, npu = (min(cpu_seconds(*command) for _ in range(RUNS)) for command in commands)
        table.add_row(
            model, f"{vela:.2f}", f"{cpu:.2f}", f"{cpu / vela:.1f}", f"{npu:.2f}", f"{npu / vela:.1f}"
        )
        worst = max(worst, cpu / vela)
    Console().print(table)
    return int(worst > MOST_RATIO)


if __name__ == "__main__":
    run(main)
