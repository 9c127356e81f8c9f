"""The error of `sdk quantize` in int8, beside that of ONNX Runtime and of ai-edge-quantizer.

Each calibrates on 32 random crops of the photographs that scikit-image ships, and is measured on 48 others by
its own runtime. `pip install -e '.[benchmark]'` installs the peers. Their figures are kept in out/.
"""

import hashlib
import logging
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from importlib import resources
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean

import click
import numpy as np
from common import FOLDER_HELP, figures_table, present_files, run, use_folder
from diskcache import Cache
from PIL import Image
from rich.console import Console

import sdk
from sdk import ops
from sdk.commands import stages
from sdk.frontends.tflite import export_model
from sdk.ir import Array, Graph, Node, Value, constant, rewrite
from sdk.ir.graph import Signature
from sdk.ops.rules import real_array
from sdk.passes.quantize.distance import RealStepper
from sdk.registry.plugins import Plugins

# Each model has the range of its pixels. The method was adjusted on the first set only.
TUNED = {
    "ultraface_slim.onnx": (-1, 1),
    "fastestdet.onnx": (0, 1),
    "cct_transformer.onnx": (-1, 1),
    "mlperf_ic_float.tflite": (0, 255),
    "selfie_segmentation_fp16.tflite": (0, 1),
    "face_detection_sparse.tflite": (-1, 1),
}
UNTUNED = {
    "espcn_subpixel.onnx": (0, 1),
    "mnist_cntk.onnx": (0, 255),
    "torch_cnn.onnx": (-1, 1),
}
PHOTOGRAPHS = (
    *("astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "hubble_deep_field.jpg"),
    *("ihc.png", "motorcycle_left.png", "retina.jpg", "rocket.jpg"),
)
CALIBRATING, UNSEEN = 32, 48


def crops(shape: tuple[int, ...], pixels: tuple[float, float], count: int, seed: int = 0) -> Array:
    """Cut squares of 30% to 100% of a photograph's shorter side, and scale them to the model's input."""
    is_planar = shape[1] in (1, 3)
    channels, height, width = shape[1:] if is_planar else (shape[3], *shape[1:3])
    folder, random, found = resources.files("skimage") / "data", np.random.default_rng(seed), []
    photographs = [
        Image.open(str(folder / name)).convert("RGB" if channels == 3 else "L") for name in PHOTOGRAPHS
    ]
    for _ in range(count):
        photograph = photographs[random.integers(len(photographs))]
        side = int(min(photograph.size) * random.uniform(0.3, 1))
        left, top = (int(random.integers(length - side + 1)) for length in photograph.size)
        crop = photograph.resize(
            (width, height), Image.Resampling.BILINEAR, (left, top, left + side, top + side)
        )
        levels = np.atleast_3d(np.asarray(crop, np.float32)) / 255
        found.append(
            pixels[0] + (levels.transpose(2, 0, 1) if is_planar else levels) * (pixels[1] - pixels[0])
        )
    return np.array(found, np.float32).reshape(count, *shape)


def error(expected: list[list[Array]], actual: list[list[Array]]) -> float:
    """Average over the outputs the root mean square difference, as a share of the standard deviation."""
    pairs = zip(*(map(np.array, zip(*side, strict=True)) for side in (expected, actual)), strict=True)
    return float(np.mean([np.sqrt(np.mean((a - b.reshape(a.shape)) ** 2)) / a.std() for a, b in pairs]))


def imported(path: Path) -> Graph:
    return stages.import_model(path, Plugins.load()).graph


def outputs(graph: Graph, samples: Array) -> list[list[Array]]:
    step = RealStepper(graph, carries_state=False)
    return [step([sample]) for sample in samples]


def onnx_runtime(path: Path, seen: Array, unseen: Array, folder: Path) -> Iterator[list[list[Array]]]:
    """Yield the outputs after min-max and after percentile calibration, in int8 with scales per channel."""
    import onnx
    import onnxruntime
    from onnxruntime import quantization

    onnxruntime.set_default_logger_severity(3)
    model, name = onnx.load(path), imported(path).inputs[0].name
    if model.opset_import[0].version < 13:  # No earlier one has scales per channel.
        constants = {each.name for each in model.graph.initializer}
        inputs = [each for each in model.graph.input if each.name not in constants]
        model = onnx.version_converter.convert_version(model, 13)
        del model.graph.input[:]
        model.graph.input.extend(inputs)
        model.ir_version = max(model.ir_version, 7)
    onnx.save(model, folder / "given.onnx")
    # ONNX Runtime fails on the biases that its own optimiser leaves in this one model.
    skipped = {"skip_symbolic_shape": True, "skip_optimization": path.stem == "mnist_cntk"}
    quantization.quant_pre_process(folder / "given.onnx", folder / "float.onnx", **skipped)

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self._samples = iter(seen)

        def get_next(self) -> dict[str, Array] | None:
            return next(({name: sample} for sample in self._samples), None)

    for method in (quantization.CalibrationMethod.MinMax, quantization.CalibrationMethod.Percentile):
        out = folder / "int8.onnx"
        quantization.quantize_static(
            folder / "float.onnx", out, Reader(), per_channel=True, calibrate_method=method
        )
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        # The operators then run in floats between the roundings, so no kernel of this CPU can saturate.
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(out, settings)
        yield [session.run(None, {name: sample}) for sample in unseen]


def ai_edge_quantizer(path: Path, seen: Array, unseen: Array, folder: Path) -> Iterator[list[list[Array]]]:
    """Yield the outputs after its static int8 recipe. It gets plain float32 weights, and a signature."""
    from ai_edge_quantizer import quantizer, recipe

    def widened(node: Node) -> Value | None:
        x = node.inputs[0] if isinstance(node.op, ops.Dequantize) else None
        return constant(real_array(x.array, x.type), "float32") if x and x.is_constant else None

    graph = rewrite(imported(path), widened)
    names = Signature(("x",), tuple(f"y{index}" for index in range(len(graph.outputs))))
    (folder / "float.tflite").write_bytes(export_model(replace(graph, signature=names)))
    peer = quantizer.Quantizer(str(folder / "float.tflite"), recipe.static_wi8_ai8())
    result = peer.quantize(peer.calibrate({names.key: [{"x": sample} for sample in seen]}, num_threads=1))
    (folder / "int8.tflite").write_bytes(result.quantized_model)
    yield outputs(imported(folder / "int8.tflite"), unseen)


PEERS = {".onnx": onnx_runtime, ".tflite": ai_edge_quantizer}


def measure(path: Path, pixels: tuple[float, float], cache: Cache) -> tuple[float, float, float]:
    """Return our error, the better one of the peer for this format, and our CPU seconds."""
    graph = imported(path)
    seen, unseen = np.split(crops(graph.inputs[0].shape, pixels, CALIBRATING + UNSEEN), [CALIBRATING])
    expected, key = outputs(graph, unseen), hashlib.sha256(path.read_bytes() + seen.tobytes()).hexdigest()
    with tempfile.TemporaryDirectory() as name:
        folder, start = Path(name), time.process_time()
        sdk.quantize(path, seen, out=folder / "ours.tflite")
        seconds = time.process_time() - start
        ours = error(expected, outputs(imported(folder / "ours.tflite"), unseen))
        if key not in cache:
            cache[key] = min(error(expected, each) for each in PEERS[path.suffix](path, seen, unseen, folder))
    return ours, cache[key], seconds


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--also", type=(Path, float, float), multiple=True, help="A model, and its black and white.")
@click.option("--models", "folder", metavar="DIR", help=FOLDER_HELP)
def main(names: tuple[str, ...], also: tuple[tuple[Path, float, float], ...], folder: str | None) -> None:
    if folder:
        use_folder(folder)
    logging.disable(logging.WARNING)
    if not all(map(find_spec, ("skimage", "onnxruntime", "ai_edge_quantizer"))):
        raise sdk.ToolError("The photographs or the peers are missing. Run `pip install -e '.[benchmark]'`.")
    known = TUNED | UNTUNED
    chosen = [file for file in known if not names or Path(file).stem in names]
    models = {path: known[path.name] for path in present_files(chosen)} if chosen or not also else {}
    table = figures_table("Error in int8", "Model", "Tuned on", "Peer", "Its error", "Ours", "Ratio", "CPU s")
    ratios: dict[str, list[float]] = {}
    for path, pixels in (models | {path: (black, white) for path, black, white in also}).items():
        ours, theirs, seconds = measure(path, pixels, Cache("out/quantization-peers"))
        peer, is_tuned = PEERS[path.suffix].__name__, path.name in TUNED
        ratios.setdefault(peer, []).append(ours / theirs)
        figures = f"{theirs:.4f}", f"{ours:.4f}", f"{ours / theirs:.2f}", f"{seconds:.1f}"
        table.add_row(path.stem, "yes" * is_tuned, peer, *figures)
        click.echo(f"{path.stem}: {' '.join(figures)}", err=True)
    for peer, each in ratios.items():
        table.add_row("geometric mean", "", peer, "", "", f"{geometric_mean(each):.2f}")
    Console(width=110).print(table)


if __name__ == "__main__":
    run(main)
