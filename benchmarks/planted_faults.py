"""Plant a fault in each weight tensor in turn, and count those that a default deploy catches.

    python benchmarks/planted_faults.py [MODEL ...] [--method checks|deploy] [--record FILE]

A fault negates one tensor. In the `graph`, it is one of the model's, which the compiler gets faulty and the
reference right, as if a pass had gone wrong. In the `image`, it is one of the compiled graph's, which is
faulty only in what the device gets, as if a kernel's packing or the NPU's compiler had gone wrong.

The method `deploy` builds and runs an image for each fault. `checks` compiles once, and makes a deploy's own
comparisons on the host. With both, every verdict must agree. Both use the default samples.

A fault is caught by the `run`, or failing that by the `region check` that an NPU's stream gets while it is
compiled. It is `harmless` if that is proved, and is otherwise `missed`, which makes the exit status 1.
"""

import itertools
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

from common import argument_parser, figures_table, model_path, present_models, run
from fault_methods import METHODS, Method
from fault_planting import compiled_weights, is_harmless, model_weights
from rich.console import Console

import sdk
from sdk.commands import stages
from sdk.commands.options import DeployOptions
from sdk.ir.model import Model
from sdk.registry.plugins import Plugins

OUTCOMES = ("run", "region check", "harmless", "missed")
BOARD = "corstone300"
ROOMIER = {"deeplab_v3_uint8": "corstone310", "toy_transformer_float": "corstone310"}  # They need its RAM.
PLACES = ("graph", "image")
Verdicts = dict[str, dict[str, str]]  # For each place, each tensor has its outcome.


def graph_outcomes(method: Method) -> Iterator[tuple[str, str]]:
    graph = method.model.graph
    for number, weights in enumerate(model_weights(graph)):
        if method.run_shows_graph_fault(weights):
            outcome = "run"
        else:
            outcome = "harmless" if is_harmless(graph, weights) else "missed"
        yield f"tensor {number}, {weights.type}", outcome


def image_outcomes(method: Method) -> Iterator[tuple[str, str]]:
    for number, weights in enumerate(compiled_weights(method.lowered, method.model.graph)):
        if method.run_shows_image_fault(weights):
            outcome = "run"
        elif is_harmless(method.lowered, weights):
            outcome = "harmless"
        else:
            outcome = "region check" if method.region_check_shows(weights) else "missed"
        yield f"tensor {number}, {weights.type}", outcome


@lru_cache(1)
def with_samples(name: str, plugins: Plugins) -> tuple[Model, stages.SampleSet]:
    model = stages.import_model(model_path(name), plugins)
    if not model_weights(model.graph):
        raise sdk.UserError("It has no weight tensors.")
    return model, stages.read_samples(model, DeployOptions(model_path(name), BOARD))


def measure(name: str, device: str, method_name: str, plugins: Plugins) -> Verdicts:
    options = DeployOptions(model_path(name), ROOMIER.get(name, BOARD), no_npu=device == "cpu")
    with ExitStack() as stack:
        method = METHODS[method_name](*with_samples(name, plugins), options, plugins, stack)
        return {"graph": dict(graph_outcomes(method)), "image": dict(image_outcomes(method))}


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="default: all that the folder holds")
    parser.add_argument("--device", choices=["cpu", "npu"], action="append")
    parser.add_argument("--method", choices=METHODS, action="append")
    parser.add_argument("--record", type=Path, help="keep the verdicts in this file, and do not repeat them")
    arguments, console, plugins = parser.parse_args(), Console(soft_wrap=True, markup=False), Plugins.load()
    devices, methods, path = (
        arguments.device or ["cpu", "npu"],
        arguments.method or ["checks"],
        arguments.record,
    )
    record: dict[str, Verdicts] = json.loads(path.read_text()) if path and path.exists() else {}
    table = figures_table("Planted faults", "Model", "Device", "Method", "Where", *OUTCOMES)
    totals = {key: Counter[str]() for key in itertools.product(devices, methods, PLACES)}
    has_failed = False
    for name, device, method in itertools.product(arguments.models or present_models(), devices, methods):
        key = f"{name}, {device}, {method}"
        try:
            verdicts = record[key] = record.get(key) or measure(name, device, method, plugins)
        except (sdk.UserError, sdk.ToolError) as error:
            console.print(f"{key}: not measured. {error}")
            has_failed |= isinstance(error, sdk.ToolError)
            continue
        if path:
            path.write_text(json.dumps(record, indent=1))
        if verdicts != record.get(f"{name}, {device}, {methods[0]}"):
            console.print(f"{key}: the methods disagree.")
            has_failed = True
        for place, outcomes in verdicts.items():
            counts = Counter(outcomes.values())
            totals[device, method, place] += counts
            table.add_row(name, device, method, place, *(str(counts[each]) for each in OUTCOMES))
            for tensor in (tensor for tensor, outcome in outcomes.items() if outcome != "run"):
                console.print(f"{key}, {place}: {tensor}: {outcomes[tensor]}")
    for labels, counts in totals.items():
        table.add_row("All", *labels, *(str(counts[each]) for each in OUTCOMES))
    console.print(table)
    return int(has_failed or any(counts["missed"] for counts in totals.values()))


if __name__ == "__main__":
    run(main)
