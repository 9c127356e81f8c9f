"""RAM against TensorFlow Lite Micro with CMSIS-NN, and time and RAM with the NPU against stock Vela.

    python benchmarks/memory.py [MODEL ...] [--all] [--networks] [--only cpu|npu] [--npu ethos-u85-256]

With no model it runs the MLPerf Tiny six. Time is the report's estimate in cycles, and not a measurement.
"""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from common import KINDS, PEER, SIX, argument_parser, deployed, figures_table, model_path, peer_ram, verdict
from networks import HELD_OUT, STUDIED
from rich.console import Console
from rich.table import Table
from sdk_plugins.ethos_u.accelerators import ACCELERATORS
from stock_vela import Stock, vela

import sdk
from sdk.api import export_model
from sdk.compiler.smaller_on_cpu import SMALLER_ON_CPU
from sdk.report.budget import parse_size
from sdk.report.schema import Report

BOARD = "corstone300"
USUAL_NPU = "ethos-u55-128"
NETWORKS = STUDIED | HELD_OUT
GROUPS = {
    "the six": SIX,
    "all": KINDS,
    "studied": STUDIED,
    "held out": HELD_OUT,
    "the worst": KINDS | NETWORKS,
}
MOST_CODE, MOST_REGIONS = 3072, 3
FEW_REGIONS = ("nxp_fastestdet", "mww_okay_nabu")
VELA_MODES = {"speed": "Performance", "ram": "Size"}
AMPLE_LIMIT = "1MiB"
TIGHT_LIMITS = {"mlperf_ad": ("128KiB", 130_000)}  # Each has the most cycles that the model may take in it.


class Figure(NamedTuple):
    model: str
    name: str
    ours: float
    theirs: float

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs


def without_npu(model: str) -> Iterator[Figure]:
    peer = PEER.get(model, {}).get("m55", {})
    for mode in VELA_MODES if "instructions" in peer and KINDS[model] == "int8" else ():
        report = deployed(model, BOARD, no_npu=True, optimize=mode)
        yield Figure(model, f"no NPU, {mode}: ram_bytes", report.ram_bytes, peer_ram(peer))
        yield Figure(model, f"no NPU, {mode}: instructions", report.cpu_instructions, peer["instructions"])


def with_npu(model: str, npu: str, reproduce: bool, modes: list[str], folder: Path) -> Iterator[Figure]:
    path = folder / f"{model}.tflite" if model in NETWORKS else model_path(model)
    if model in NETWORKS:
        path.write_bytes(export_model(NETWORKS[model]()))
    elif KINDS[model] in ("vela", "float32"):
        return
    if model in FEW_REGIONS:
        steps = sdk.inspect(path, BOARD, npu=npu).steps
        yield Figure(model, "NPU regions", sum(step.device == "npu" for step in steps), MOST_REGIONS)
    for mode in modes:
        stock = vela(path, npu, f"--optimise {VELA_MODES[mode]}")
        if not (stock and stock.is_whole):
            return
        if model in SIX:
            report = deployed(model, BOARD, folder / model, npu=npu, optimize=mode)
            yield Figure(model, f"NPU, {mode}: code_bytes", report.code_bytes, MOST_CODE)
            if reproduce:
                cycles = report.npu_cycles_estimated
                yield Figure(model, f"NPU, {mode}: reproduced", cycles, _reproduced(report, npu))
        else:  # Compiling checks the streams, and `make sweep` runs the firmware.
            report = sdk.inspect(path, BOARD, npu=npu, optimize=mode)
        # A plan that gives up the NPU to save RAM makes no promise about its time.
        is_moved = any((each.reason or "").startswith(SMALLER_ON_CPU) for each in report.operators)
        yield Figure(
            model, f"NPU, {mode}: time{' with work moved to the CPU' * is_moved}", _time(report), stock.time
        )
        # Vela's figure includes a model's variables.
        yield Figure(model, f"NPU, {mode}: arena", report.arena_bytes + report.state_bytes, stock.arena_bytes)
        if mode == "speed" and model in SIX:
            yield from with_weights_in_ram(model, npu, stock)


def with_weights_in_ram(model: str, npu: str, stock: Stock) -> Iterator[Figure]:
    report, name = deployed(model, BOARD, npu=npu, ram_limit=AMPLE_LIMIT), f"NPU, {AMPLE_LIMIT}"
    yield Figure(model, f"{name}: time", _time(report), stock.time)
    if in_sram := vela(model_path(model), npu, "--optimise Performance --memory-mode Sram_Only"):
        yield Figure(model, f"{name}: time to Sram_Only", _time(report), in_sram.time)
    yield Figure(model, f"{name}: ram_bytes", report.ram_bytes, parse_size(AMPLE_LIMIT))
    if model in TIGHT_LIMITS:
        limit, most_cycles = TIGHT_LIMITS[model]
        report = deployed(model, BOARD, npu=npu, ram_limit=limit)
        yield Figure(model, "NPU, tight limit: time", _time(report), most_cycles)
        yield Figure(model, "NPU, tight limit: ram_bytes", report.ram_bytes, parse_size(limit))


def _time(report: Report) -> float:
    """The report's latency in cycles, less the launches' cache maintenance, which the peer's lacks too."""
    upkeep = sum(step.wait_cycles_estimated for step in report.steps if step.region)
    return report.latency_us_estimated * report.cpu_clock_hz / 1e6 - upkeep


def _reproduced(report: Report, npu: str) -> int:
    """The cycles by the `vela` command, on the files in npu/."""
    stems = [(report.folder / "npu" / step.region, step.runs) for step in report.steps if step.region]
    return sum(
        runs * vela(stem.with_suffix(".tflite"), npu, stem.with_suffix(".args").read_text()).cycles
        for stem, runs in stems
    )


def _furthest_from_one(ratios: list[float]) -> float:
    return max(max(ratio, 1 / ratio) for ratio in ratios)


MEAN = statistics.geometric_mean
TARGETS: list[tuple[str, str, Callable[[list[float]], float], float]] = [
    ("no NPU, speed: ram_bytes", "the six", MEAN, 0.50),
    ("no NPU, speed: instructions", "the six", MEAN, 0.45),
    ("no NPU, ram: ram_bytes", "the six", MEAN, 0.30),
    ("no NPU, ram: ram_bytes", "all", MEAN, 0.40),
    ("no NPU, ram: instructions", "the worst", max, 1.00),
    ("NPU, speed: time", "the six", MEAN, 0.87),
    ("NPU, speed: time", "all", MEAN, 0.90),
    *(("NPU, speed: time", group, MEAN, 0.87) for group in ("studied", "held out")),
    ("NPU, ram: arena", "the six", MEAN, 0.75),
    *((f"NPU, {mode}: time", "the worst", max, 1.00) for mode in VELA_MODES),
    *((f"NPU, {mode}: arena", "the worst", max, 1.00) for mode in VELA_MODES),
    *((f"NPU, {mode}: code_bytes", "the worst", max, 1.00) for mode in VELA_MODES),
    *((f"NPU, {mode}: reproduced", "the worst", _furthest_from_one, 1.00) for mode in VELA_MODES),
    (f"NPU, {AMPLE_LIMIT}: time", "the six", MEAN, 0.57),
    (f"NPU, {AMPLE_LIMIT}: time to Sram_Only", "the six", MEAN, 1.00),
    (f"NPU, {AMPLE_LIMIT}: ram_bytes", "the worst", max, 1.00),
    *((f"NPU, tight limit: {figure}", "the worst", max, 1.00) for figure in ("time", "ram_bytes")),
    ("NPU regions", "the worst", max, 1.00),
]


def models_table(figures: list[Figure]) -> Table:
    table = figures_table("Each model", "figure", "model", "ours", "peer, Vela or limit", "ratio")
    for name in dict.fromkeys(figure.name for figure in figures):
        for figure in (figure for figure in figures if figure.name == name):
            table.add_row(
                name, figure.model, f"{figure.ours:,.0f}", f"{figure.theirs:,.0f}", f"{figure.ratio:.3f}"
            )
        table.add_row()
    return table


def targets_table(figures: list[Figure], npu: str) -> Table:
    table = figures_table("Targets (geometric means)", "figure", "of", "models run", "ratio", "target", "")
    for name, group, combine, target in TARGETS:
        chosen = (figure for figure in figures if figure.model in GROUPS[group])
        if ratios := [figure.ratio for figure in chosen if figure.name == name]:
            ratio = combine(ratios)
            # The gains were set for the usual NPU. On any other, the aim is only never to lose.
            applies = npu == USUAL_NPU or target >= 1 or not name.startswith("NPU")
            applies &= group != "the six" or len(ratios) == len(SIX)
            judged = verdict(ratio, target) if applies else ()
            table.add_row(name, group, str(len(ratios)), f"{ratio:.3f}", *judged)
    return table


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument(
        "--all", action="store_true", help="every public model that has a figure to compare with"
    )
    parser.add_argument("--networks", action="store_true", help="the generated models of networks.py")
    parser.add_argument("--optimize", choices=VELA_MODES, help="with the NPU, only this mode")
    parser.add_argument("--only", choices=("cpu", "npu"))
    parser.add_argument(
        "--npu", choices=ACCELERATORS, default=USUAL_NPU, metavar="NPU", help=f"by default {USUAL_NPU}"
    )
    parser.add_argument("--reproduce", action="store_true", help="run vela on the files in npu/ too")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - {*KINDS, *NETWORKS}:
        parser.error(f"there is no public model named {', '.join(sorted(unknown))}")
    console, figures = Console(width=140), []
    models = [*arguments.models, *(KINDS if arguments.all else ()), *(NETWORKS if arguments.networks else ())]
    modes = [arguments.optimize] if arguments.optimize else list(VELA_MODES)
    for model in dict.fromkeys(models or SIX):
        try:
            with console.status(model), tempfile.TemporaryDirectory() as folder:
                if arguments.only != "npu":
                    figures += without_npu(model)
                if arguments.only != "cpu":
                    figures += with_npu(model, arguments.npu, arguments.reproduce, modes, Path(folder))
        except sdk.SdkError as error:
            console.print(f"{model} is left out. {error}", markup=False)
    console.print(models_table(figures), targets_table(figures, arguments.npu))


if __name__ == "__main__":
    main()
