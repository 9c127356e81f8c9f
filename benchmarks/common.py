"""What the benchmarks share: the models, the peer's figures, and the look of a table."""

import argparse
import csv
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from rich.table import Table

import sdk
from sdk.commands import stages
from sdk.commands.option_groups import SampleOptions
from sdk.registry.plugins import Plugins
from sdk.report.schema import Report

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support import shared

KINDS = {name: entry["kind"] for name, entry in shared.CATALOGUE["tflite"].items()}
SIX = list(shared.MLPERF_SIX)
FOLDER_HELP = "the folder of public models (docs/contributing/public-models.md); default: ../shared/models"
# TensorFlow Lite Micro with CMSIS-NN, by model and core. docs/contributing/methods.md has the method.
PEER: dict[str, dict[str, dict[str, int]]] = {}
for row in csv.DictReader(Path(__file__).with_name("tflite_micro.csv").read_text().splitlines()):
    figures = PEER.setdefault(row.pop("model"), {}).setdefault(row.pop("core"), {})
    figures.update({figure: int(value) for figure, value in row.items()})


def argument_parser(description: str) -> argparse.ArgumentParser:
    """A parser whose `--models` says where `model_path` looks."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", dest="folder", metavar="DIR", type=use_folder, help=FOLDER_HELP)
    return parser


def use_folder(folder: str) -> None:
    if not Path(folder).is_dir():
        sys.exit(f"Error: --models names {folder}, which is not a folder.")
    os.environ[shared.FOLDER_VARIABLE] = str(Path(folder).absolute())


def run(main: Callable[[], int | None]) -> NoReturn:
    """Exit with the benchmark's status. A missing model gets one message, as it does from `sdk`."""
    try:
        sys.exit(main())
    except sdk.SdkError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.status)


def model_path(model: str, suffix: str = ".tflite") -> Path:
    path = shared.public_file(model + suffix)
    if not path.exists():
        raise sdk.UserError(f"{path} is absent. Give --models the folder that holds it.")
    return path


def present_files(names: Iterable[str]) -> list[Path]:
    """The named files that the folder holds. The others are listed as left out."""
    paths = list(map(shared.public_file, names))
    if absent := [path.name for path in paths if not path.exists()]:
        print(f"These are absent, and left out: {', '.join(absent)}.", file=sys.stderr)
    if present := [path for path in paths if path.exists()]:
        return present
    raise sdk.UserError("No model was found. Give --models the folder that holds them.")


def present_models(names: Iterable[str] = KINDS) -> list[str]:
    return [path.stem for path in present_files(f"{name}.tflite" for name in sorted(names))]


def verdict(ratio: float, target: float) -> tuple[str, str]:
    return f"{target:.2f}", "met" if ratio <= target else "MISSED"


def peer_ram(peer: dict[str, int]) -> int:
    return peer["arena_bytes"] + peer["stack_bytes"] + peer["static_ram_bytes"]


def deployed(model: str, board: str, out: Path | None = None, **options: object) -> Report:
    """The report of a verified run on one sample."""
    path = model_path(model)
    samples = stages.read_samples(stages.import_model(path, Plugins.load()), SampleOptions()).samples
    first = {f"input_{index}": array for index, array in enumerate(samples[0])}
    with tempfile.TemporaryDirectory() as folder:
        report = sdk.deploy(path, board, out=out or folder, input=first, **options)
    if not report.verified:
        raise sdk.ToolError(f"Wrong outputs: {report.mismatches[0]}")
    return report


def figures_table(title: str, first: str, *others: str) -> Table:
    table = Table(first, title=title, box=None)
    for heading in others:
        table.add_column(heading, justify="right")
    return table
