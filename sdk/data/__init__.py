"""The user's data, in whatever form it comes, as samples for a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from sdk.data.arrays import read_arrays
from sdk.data.dataset import DataSet, Example, Reading
from sdk.data.files import IMAGES, SOUNDS, SampleFiles, read_files
from sdk.data.tables import read_table
from sdk.errors import UserError
from sdk.ir import Array, Graph

__all__ = ["DataSet", "Example", "Input", "Reading", "are_files", "open_data", "sound_files"]

Input: TypeAlias = str | Path | Array | Mapping[str, Array]


def are_files(given: Input | None) -> bool:
    """Return whether each sample is a file of its own: an image or a sound."""
    return isinstance(given, str | Path) and (
        Path(given).is_dir() or Path(given).suffix.lower() in IMAGES + SOUNDS
    )


def sound_files(given: Input | None) -> SampleFiles | None:
    """Return the files, if the data is a sound or a folder of them."""
    files = SampleFiles.at(Path(given)) if isinstance(given, str | Path) and are_files(given) else None
    return None if files is None or files.are_images else files


def open_data(
    given: Input, graph: Graph, reading: Reading | None = None, *, labelled: bool = False
) -> DataSet:
    """Open the data. With `labelled`, every example has a label, and data without them is refused."""
    reading = reading or Reading()
    if not isinstance(given, str | Path):
        return read_arrays(given, graph, reading, labelled)
    path = Path(given)
    suffix = path.suffix.lower()
    if are_files(path):
        return read_files(path, graph, reading, labelled)
    if reading.value_range or reading.resize or reading.colour or reading.sample_rate:
        raise UserError(
            "--value-range, --resize, --colour and --sample-rate are for images and sounds, and would not "
            f"change {path}. Leave them out."
        )
    if suffix in (".csv", ".tsv"):
        return read_table(path, graph, reading, labelled)
    if suffix in (".npy", ".npz", ".bin"):
        return read_arrays(path, graph, reading, labelled)
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Check the path.")
    raise UserError(
        f"Cannot tell the format of {path}. Give .npy, .npz, .bin, .csv, an image, a WAV file or a folder."
    )
