"""Cycles, instructions, flash and RAM without an NPU, against TensorFlow Lite Micro with CMSIS-NN.

    python benchmarks/cpu.py [MODEL ...] [--core m55|m4] [--all] [--toolchain clang] [--layers 20]

With no model it runs the MLPerf Tiny six. Instructions are counted on QEMU. Cycles are modelled: a trace of
the firmware is run through the rules of docs/contributing/methods.md, with memory that never waits.
"""

import json
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from common import KINDS, PEER, SIX, argument_parser, deployed, figures_table, model_path, peer_ram, verdict
from rich.console import Console
from rich.table import Table

import sdk
from sdk import ops
from sdk.commands.inspect import nearest_plan
from sdk.commands.options import InspectOptions
from sdk.compiler.latency import step_times
from sdk.registry.plugins import Plugins

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.tracing import Traced, trace

# These are kept out of tuning, as a check. Their layers are never listed.
HELD_OUT = {
    *("ambiq_nnse_int16", "arm_ssd_mobilenet_v3", "cfu_presence", "dtln_stage1_float", "mcunet_vww"),
    *("movenet_lightning", "tflm_dtln", "tflm_hello_world", "tflm_person_detect", "yolo_fastest_person"),
}
# These are the traced cycles, RAM and flash of each int8 model when its kernels were tuned for instructions.
UNTUNED = json.loads(Path(__file__).with_name("cpu_untuned.json").read_text())
# Half of this model's multiplies are in dead channels, which we remove and the peer does not.
FLATTERING = "mlperf_vww"


@dataclass(frozen=True)
class Core:
    board: str
    cpu: str
    products_per_cycle: dict[int, float]  # The keys are the sizes of an input element.
    # These are modelled for the MLPerf six. A QEMU trace of the peer's fastest build was run through another
    # implementation of the same rules, which gives our own firmware within 0.4% of what this one does.
    peer_cycles: tuple[int, ...]
    cycles_target: float
    untuned_target: float
    other_formats_target: float


CORES = {
    "m55": Core(
        "corstone300",
        "cortex-m55",
        products_per_cycle={1: 8, 2: 4, 4: 2},
        peer_cycles=(68_000, 4_780_000, 17_750_000, 1_940_000, 423_000, 6_960_000),
        cycles_target=0.41,
        untuned_target=0.90,
        other_formats_target=0.20,
    ),
    "m4": Core(
        "mps2-an386",
        "cortex-m4",
        products_per_cycle={1: 2, 2: 2, 4: 0.5},
        peer_cycles=(713_000, 34_400_000, 170_080_000, 8_530_000, 2_520_000, 27_070_000),
        cycles_target=0.40,
        untuned_target=1.00,
        other_formats_target=0.50,
    ),
}


@dataclass(frozen=True)
class Layer:
    description: str
    traced: Traced
    estimated: float
    floor: float  # Its multiply instructions alone take this many cycles.


@dataclass(frozen=True)
class Measurement:
    model: str
    ours: dict[str, float]
    peer: dict[str, float]
    untuned: dict[str, float]
    layers: list[Layer]

    @property
    def missed_share(self) -> float:
        return sum((layer.traced for layer in self.layers), Traced()).missed_share


def measure(model: str, key: str, options: dict[str, str]) -> Measurement:
    core = CORES[key]
    compiled, _ = nearest_plan(
        InspectOptions(model_path(model), core.board, no_npu=True, optimize=options["optimize"]),
        Plugins.load(),
    )
    with tempfile.TemporaryDirectory() as folder:
        report = deployed(model, core.board, Path(folder), no_npu=True, **options)
        traces = trace(folder)

    graph, layers = compiled.model.graph, []
    nodes = {index: node for node in graph.nodes for index in node.origin if isinstance(node.op, ops.Matrix)}
    for step, traced, time in zip(compiled.program.steps, traces, step_times(compiled), strict=True):
        name = step.kernels[0].name
        multiplies = re.search("conv2d|connected|matmul|matrices", name)
        matrices = {nodes[index] for index in step.operators if index in nodes and multiplies}
        floor = sum(
            node.op.multiply_accumulates(node) / core.products_per_cycle[node.inputs[0].type.itemsize]
            for node in matrices
        )
        shapes = ["x".join(map(str, value.shape)) for node in matrices for value in node.inputs[:2]][:2]
        sizes = shapes or [str(buffer.size) for buffer in step.buffers]
        layers.append(Layer(" ".join([name, *sizes]), traced, time.cycles, floor))
    ours = {
        "cycles": sum(each.cycles for each in traces),
        "instructions": report.cpu_instructions,
        "flash": report.flash_bytes,
        "RAM": report.ram_bytes,
    }
    return Measurement(model, ours, _peer_figures(model, key), UNTUNED.get(model, {}).get(key, {}), layers)


def _peer_figures(model: str, key: str) -> dict[str, float]:
    if "instructions" not in (peer := PEER.get(model, {}).get(key, {})):
        return {}
    flash = peer["code_bytes"] + peer["model_bytes"]
    cycles = {"cycles": CORES[key].peer_cycles[SIX.index(model)]} if model in SIX else {}
    return {**cycles, "instructions": peer["instructions"], "flash": flash, "RAM": peer_ram(peer)}


def models_table(key: str, results: list[Measurement]) -> Table:
    def ratio(ours: float, theirs: float | None) -> str:
        return f"{ours / theirs:.3f}" if theirs else ""

    headings = [each for figure in results[0].ours for each in (figure, "/ peer", "/ untuned")]
    headings.pop(headings.index("instructions") + 2)
    table = figures_table(CORES[key].cpu, "model", *headings, "estimate / cycles", "code missed")
    for result in results:
        cells = []
        for figure, value in result.ours.items():
            cells += f"{value:,.0f}", ratio(value, result.peer.get(figure))
            cells += [ratio(value, result.untuned.get(figure))] * (figure != "instructions")
        estimate = ratio(sum(layer.estimated for layer in result.layers), result.ours["cycles"])
        name = result.model + "*" * (result.model in HELD_OUT)
        table.add_row(name, *cells, estimate, f"{result.missed_share:.1%}")
    table.caption = "* Kept out of tuning. Code misses a cache of 1 KiB."
    return table


def targets_table(key: str, results: list[Measurement]) -> Table:
    core, mean, six = CORES[key], statistics.geometric_mean, set(SIX)
    int8 = {name for name, kind in KINDS.items() if kind == "int8"}
    table = figures_table("Geometric means, and the worst cases", "figure", "models", "ratio", "target", "")

    def add(
        title: str, values: list[float], combine: Callable[[list[float]], float], target: float | None
    ) -> None:
        if values:
            ratio = round(combine(values), 3)
            table.add_row(title, str(len(values)), f"{ratio:.3f}", *verdict(ratio, target) if target else ())

    def ratios(figure: str, base: str, names: Iterable[str] = KINDS) -> list[float]:
        pairs = ((each.ours, getattr(each, base)) for each in results if each.model in names)
        return [ours[figure] / theirs[figure] for ours, theirs in pairs if figure in theirs]

    has_six = six <= {each.model for each in results}  # A target for their mean says nothing about fewer.
    add(
        "cycles / peer, the MLPerf six",
        ratios("cycles", "peer"),
        mean,
        core.cycles_target if has_six else None,
    )
    add(f"cycles / peer, without {FLATTERING}", ratios("cycles", "peer", six - {FLATTERING}), mean, None)
    for title, names in (("other int8 models", int8 - six), ("those kept out of tuning", HELD_OUT)):
        add(f"cycles / untuned, {title}", ratios("cycles", "untuned", names), mean, core.untuned_target)
    add("cycles / untuned, the worst model", ratios("cycles", "untuned"), max, 1)
    if key == "m4":
        add(
            "code missed, the worst of the six",
            [r.missed_share for r in results if r.model in six],
            max,
            0.05,
        )
    add("instructions / peer, the MLPerf six", ratios("instructions", "peer", six), mean, None)
    add("instructions / peer, int8 models", ratios("instructions", "peer", int8), mean, None)
    others = ratios("instructions", "peer", set(KINDS) - int8)
    add("instructions / peer, int16 and float32 models", others, mean, core.other_formats_target)
    for figure, target in (("flash", 0.70), ("RAM", 0.50)):
        add(
            f"{figure} / peer, the MLPerf six", ratios(figure, "peer", six), mean, target if has_six else None
        )
        add(f"{figure} / untuned, int8 models", ratios(figure, "untuned"), mean, 1)
    add("RAM / peer, the worst model", ratios("RAM", "peer"), max, 1)
    return table


def layers_table(results: list[Measurement], count: int) -> Table:
    rows = []
    for result in (each for each in results if each.model not in HELD_OUT):
        alike: dict[str, list[Layer]] = {}
        for layer in result.layers:
            alike.setdefault(layer.description, []).append(layer)
        for description, layers in alike.items():
            traced, floor = (
                sum((each.traced for each in layers), Traced()),
                sum(each.floor for each in layers),
            )
            if traced.instructions:
                gap = (traced.cycles - floor) / result.ours["cycles"]
                figures = traced.cycles, sum(each.estimated for each in layers), floor
                pace, missed = f"{traced.cycles / traced.instructions:.2f}", f"{traced.missed_share:.0%}"
                cells = (f"{each:,.0f}" for each in figures)
                rows.append(
                    (gap, description, result.model, str(len(layers)), *cells, f"{gap:.1%}", pace, missed)
                )
    headings = (
        "model",
        "times",
        "cycles",
        "estimate",
        "floor",
        "gap / model",
        "per instruction",
        "code missed",
    )
    table = figures_table("Layers furthest from the cycles of their multiplies alone", "layer", *headings)
    for _, *cells in sorted(rows, reverse=True)[:count]:
        table.add_row(*cells)
    return table


def _measured(
    models: list[str], key: str, options: dict[str, str], console: Console
) -> Iterator[Measurement]:
    for model in models:
        try:
            yield measure(model, key, options)
        except sdk.SdkError as error:
            console.print(f"{model} is left out. {error}", markup=False)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--all", action="store_true", help="every model that has figures to compare with")
    parser.add_argument("--core", choices=CORES, help="default: both")
    parser.add_argument("--toolchain", default="gcc")
    parser.add_argument("--optimize", default="speed")
    parser.add_argument("--layers", type=int, default=10, help="how many of the worst layers to list")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(KINDS):
        parser.error(f"no public model is called {', '.join(sorted(unknown))}")
    options = {"toolchain": arguments.toolchain, "optimize": arguments.optimize}
    console = Console(width=180)
    for key in [arguments.core] if arguments.core else CORES:
        every = [name for name in KINDS if _peer_figures(name, key) or key in UNTUNED.get(name, ())]
        if results := list(
            _measured(every if arguments.all else arguments.models or SIX, key, options, console)
        ):
            console.print(models_table(key, results), "", targets_table(key, results), "")
            console.print(layers_table(results, arguments.layers), "")


if __name__ == "__main__":
    main()
