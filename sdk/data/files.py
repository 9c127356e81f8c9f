"""Images or sounds: one file, a folder of them, or a folder per class."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sdk.data.classes import given_names, listed, named
from sdk.data.dataset import DataSet, Reading, unreadable
from sdk.errors import UserError
from sdk.ir import Graph
from sdk.ops.camera import camera_node

if TYPE_CHECKING:
    from sdk.data.frames import FrameReader
    from sdk.data.images import ImageReader
    from sdk.data.sounds import SoundReader

IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
SOUNDS = (".wav", ".flac")
_BACKGROUND = "_background_noise_"  # Speech Commands keeps there the long noises that training mixes in.


@dataclass(frozen=True)
class SampleFiles:
    """These files below `root` are all images, or all sounds."""

    root: Path
    names: Sequence[str]
    are_images: bool
    notes: Sequence[str]

    @classmethod
    def at(cls, path: Path) -> Self:
        root, found = (path, list(_walk(path))) if path.is_dir() else (path.parent, [path.name])
        images, sounds = (
            [name for name in found if name.lower().endswith(kind)] for kind in (IMAGES, SOUNDS)
        )
        if bool(images) == bool(sounds):
            what = "both images and sounds" if images else "neither images nor sounds"
            raise UserError(f"{path} holds {what}. Give a folder of one kind, such as .png, .jpg or .wav.")
        others = sorted(set(found) - set(images or sounds))
        notes = [f"Files of other types are left out ({len(others):,}): {listed(others)}."] * bool(others)
        return cls(root, images or sounds, bool(images), notes)

    @property
    def paths(self) -> list[Path]:
        return [self.root / name for name in self.names]

    def of_classes(self, reading: Reading) -> Self:
        """Leave the background noises out if the user has listed the classes, and they are none."""
        classes, names = given_names(reading), [n for n in self.names if not n.startswith(f"{_BACKGROUND}/")]
        if not classes or _BACKGROUND in classes or len(names) in (0, len(self.names)):
            return self
        note = f"{_BACKGROUND} is left out, as --class-names does not list it."
        return replace(self, names=names, notes=[*self.notes, note])

    def labelled(self, data: DataSet, reading: Reading) -> DataSet:
        """Return the data with one label for each file, whose top folder names its class."""
        if loose := [name for name in self.names if "/" not in name]:
            raise UserError(
                f"{self.root / loose[0]} is in no class's folder. Give a folder with one folder per class."
            )
        return named(data, lambda: (name.partition("/")[0] for name in self.names), reading)


def require_one_input(graph: Graph) -> None:
    if len(graph.inputs) != 1:
        raise UserError(f"The model has {len(graph.inputs)} inputs, and a file fills one. Give a .npz file.")


def read_files(path: Path, graph: Graph, reading: Reading, labelled: bool) -> DataSet:
    """Read a data set of images or of sounds, in which each file is one sample."""
    require_one_input(graph)
    files = SampleFiles.at(path).of_classes(reading)
    paths = files.paths
    reader = _reader(files.are_images, paths[0], graph, reading)
    data = DataSet(
        len(paths),
        lambda: ([reader(each)] for each in paths),
        notes=[reader.note, *files.notes],
        is_sequence=False,
        pixel_range=getattr(reader, "pixel_range", None),
    )
    return files.labelled(data, reading) if labelled else data


def _reader(
    of_images: bool, first: Path, graph: Graph, reading: Reading
) -> "FrameReader | ImageReader | SoundReader":
    # Each loads a native library, which most commands have no use for.
    if of_images and (camera := camera_node(graph)):
        from sdk.data.frames import FrameReader

        return FrameReader(camera)
    if of_images:
        from sdk.data.images import ImageReader

        return ImageReader(first, graph, reading)
    from sdk.data.sounds import SoundReader

    return SoundReader(first, graph, reading)


def _walk(root: Path) -> Iterator[str]:
    """Yield the files below `root` in order of name, without what file managers and archivers leave."""

    def refuse(error: OSError) -> None:
        raise unreadable(Path(error.filename), error)

    def visible(names: list[str]) -> list[str]:
        return sorted(name for name in names if not name.startswith(".") and name != "__MACOSX")

    for folder, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        folders[:] = [
            name for name in visible(folders) if not here.resolve().is_relative_to((here / name).resolve())
        ]
        yield from ((here.relative_to(root) / name).as_posix() for name in visible(files))
