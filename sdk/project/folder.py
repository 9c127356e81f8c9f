"""The output folder. A deploy replaces only what an earlier one wrote and nobody has edited since."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Self

from filelock import FileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from sdk.errors import UserError

MANIFEST = ".sdk-files.json"
TRAINED = "trained.tflite"  # It cannot be generated again, so only another training takes it away.
_PARTIAL = ".sdk-partial"
_LOCK = ".sdk-lock"
_MANIFEST_TYPE = TypeAdapter(dict[str, list[str]])


class OutputFolder:
    """This context manager writes to an output folder, and holds its lock while it is open.

    The manifest lists the hashes that each file may have if it is ours. A hash is listed before its file is
    written, so the deploy after an interrupted one still knows which files it may replace.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._ours: dict[str, list[str]] = {}

    def __enter__(self) -> Self:
        with self._explaining_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = FileLock(self.path / _LOCK, blocking=False, thread_local=False)
            try:
                self._lock.acquire()
            except Timeout:
                raise UserError(
                    f"Another deploy is writing to {self.path}. Wait for it, or choose another --out."
                ) from None
        return self

    def __exit__(self, *_: object) -> None:
        try:
            # The file goes while it is locked, so nobody can be holding it. Windows refuses that.
            with suppress(OSError):
                (self.path / _LOCK).unlink()
        finally:
            self._lock.release()

    def begin(self, files: Mapping[str, bytes], later: Iterable[str] = ()) -> None:
        """Replace the earlier deploy by `files`, having checked the way for these and for those `later`."""
        later = list(later)
        with self._explaining_errors():
            self._ours = self._read_manifest()
            self._check_way([*files, *later])
            # What was written last, and so marks a deploy as finished, goes first.
            for name in reversed([*(name for name in self._ours if name not in (*later, TRAINED)), *later]):
                if name not in files:
                    self._remove(name)
            self._write(files)

    def check(self, names: Iterable[str]) -> None:
        """Refuse now what `begin` would refuse after long work."""
        with self._explaining_errors():
            self._ours = self._read_manifest()
            self._check_way(names)

    def add(self, name: str, content: bytes) -> Path:
        with self._explaining_errors():
            self._check_way([name])
            self._write({name: content})
        return self.path / name

    def holds(self, name: str) -> bool:
        """Return whether an earlier deploy wrote this file, and nobody has edited it since."""
        with self._explaining_errors():
            self._ours = self._read_manifest()
            return (self.path / name).is_file() and not self._obstacle(name)

    def move(self, name: str, to: str) -> None:
        """Move a file that the folder `holds`. It goes even if the user has put something in its way."""
        with self._explaining_errors():
            if not self._obstacle(to):
                self._write({to: (self.path / name).read_bytes()})
            self._remove(name)

    def _read_manifest(self) -> dict[str, list[str]]:
        path = self.path / MANIFEST
        if not os.path.lexists(path):
            return {}
        with suppress(ValidationError):
            manifest = _MANIFEST_TYPE.validate_json(path.read_bytes())
            if all(_stays_inside(name) for name in manifest):
                return manifest
        raise UserError(f"{path} is damaged. Delete the folder, or choose another --out.")

    def _obstacle(self, name: str) -> str | None:
        """Say what stops `name` from being written, or return None if nothing does."""
        for parent in PurePosixPath(name).parents[-2::-1]:
            folder = self.path / parent
            if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
                return f"{parent} (not a plain folder)"
        path = self.path / name
        if not os.path.lexists(path):
            return None
        if name not in self._ours:
            return f"{name} (not written by a deploy)"
        if path.is_symlink() or not path.is_file() or _hash(path.read_bytes()) not in self._ours[name]:
            return f"{name} (edited)"
        return None

    def _check_way(self, names: Iterable[str]) -> None:
        obstacles = sorted(set(filter(None, map(self._obstacle, names))))
        if obstacles:
            raise UserError(
                f"Deploying to {self.path} would overwrite {', '.join(obstacles)}. "
                "Move or delete what is in the way, or choose another --out."
            )

    def _remove(self, name: str) -> None:
        if self._obstacle(name) is None:
            (self.path / name).unlink(missing_ok=True)
            for parent in PurePosixPath(name).parents[:-1]:
                with suppress(OSError):  # The folder is not empty.
                    (self.path / parent).rmdir()
        self._ours.pop(name, None)

    def _write(self, files: Mapping[str, bytes]) -> None:
        hashes = {name: [_hash(content)] for name, content in files.items()}
        self._save_manifest({name: self._ours.get(name, []) + new for name, new in hashes.items()})
        for name, content in files.items():
            self._replace(name, content)
        self._save_manifest(hashes)

    def _save_manifest(self, changes: Mapping[str, list[str]]) -> None:
        self._ours |= changes
        self._replace(MANIFEST, json.dumps(self._ours, indent=1, sort_keys=True).encode() + b"\n")

    def _replace(self, name: str, content: bytes) -> None:
        partial, path = self.path / _PARTIAL, self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        partial.touch(0o777 if name.endswith(".elf") else 0o666)
        partial.write_bytes(content)
        partial.replace(path)

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
            raise UserError(
                f"Cannot write to the folder {self.path}: {problem}. Choose another --out."
            ) from None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _stays_inside(name: str) -> bool:
    on_windows = PureWindowsPath(name)
    parts = [*name.split("/"), *on_windows.parts]
    return not ("\0" in name or on_windows.anchor or {"", ".", ".."}.intersection(parts))
