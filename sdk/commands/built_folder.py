"""What lets a built folder run and be judged without the model or a toolchain."""

import io
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import TypeAdapter, ValidationError

from sdk.errors import SdkError, UserError
from sdk.hardware.board import Board
from sdk.hardware.stand_in import StandIn
from sdk.project.folder import OutputFolder
from sdk.project.image_interface import Interface
from sdk.report.schema import Report
from sdk.running.rig import Rig
from sdk.verify.answers import Answers
from sdk.verify.compare import stacked
from sdk.verify.stored import load_arrays

FIRMWARE, OUTPUTS, REPORT = "firmware.elf", "outputs.npz", "report.json"
DESCRIPTION, ARRAYS, UART_LOG, TRACE = "run.json", "run.npz", "uart.log", "trace.npz"
STAND_IN_FIRMWARE, PAGE = "stand_in.elf", "report.html"


@dataclass(frozen=True)
class StandInImage:
    """This describes stand_in.elf. Its build id is its own, so no real board can pass with it."""

    stand_in: StandIn
    interface: Interface


@dataclass(frozen=True, kw_only=True)
class Description:
    """This is run.json: all that a runner must know of a built image."""

    format: Literal[1, 2] = 2  # In format 1, run.npz has one tolerance for all of an output's elements.
    board: Board
    interface: Interface
    report: Report  # This is the build's, without a run.
    # False while a legal rounding may change what is expected of any sample, which only the model can tell.
    settled: bool
    runs_alone: bool = True  # False if the image lacks a UART driver.
    stand_in_image: StandInImage | None = None

    @classmethod
    def load(cls, folder: Path) -> "Description":
        path = folder / DESCRIPTION
        try:
            loaded = _DESCRIPTION.validate_json(path.read_bytes())
        except OSError as error:
            raise UserError(
                f"Cannot read {path}: {error.strerror}. Give a folder that `sdk deploy` has built."
            ) from None
        except ValidationError:
            raise UserError(
                f"{path} is damaged, or from another version of the SDK. Deploy again with this one."
            ) from None
        return replace(loaded, board=loaded.board.model_copy(update={"folder": folder.absolute()}))

    def encode(self) -> bytes:
        values = _DESCRIPTION.dump_python(self, mode="json")
        moved = [values["stand_in_image"]["stand_in"]] if self.stand_in_image else []
        for each in (values, *moved):
            each["board"]["cpu"]["features"].sort()  # The order of a set changes from run to run.
        return json.dumps(values, indent=1).encode() + b"\n"


_DESCRIPTION = TypeAdapter(Description)


@dataclass(frozen=True)
class Bundle:
    """A bundle is a built folder's description, with its samples and the outputs that they must give."""

    description: Description
    answers: Answers

    def files(self) -> dict[str, bytes]:
        answers = self.answers
        arrays = {
            **numbered("input", stacked(answers.samples)),
            **numbered("output", answers.outputs),
            **numbered("tolerance", answers.tolerances),
            **numbered("float32", answers.float32),
            "settled": answers.settled,
            "constant": np.array(sorted(answers.constant), int),
        }
        return {ARRAYS: npz(arrays), DESCRIPTION: self.description.encode()}

    @classmethod
    def load(cls, folder: Path) -> Self:
        description, arrays = Description.load(folder), load_arrays(folder / ARRAYS)
        inputs, outputs = description.interface.inputs, description.interface.outputs
        if description.format == 1:
            columns = np.atleast_2d(arrays.pop("tolerances", np.empty((0, 0))))
            arrays |= {**numbered("tolerance", list(columns.T)), "settled": np.ones(len(columns), bool)}
        settled = np.ravel(arrays.pop("settled", ())).astype(bool) & description.settled
        tolerances = [arrays.pop(name, np.empty(0)) for name in numbered("tolerance", outputs)]
        constant = np.ravel(arrays.pop("constant", ())).tolist()
        float32 = numbered("float32", outputs if "float32_0" in arrays else ())
        count, ports = len(settled), {**numbered("input", inputs), **numbered("output", outputs), **float32}
        wanted = {name: (port.dtype, (count, *port.shape)) for name, port in ports.items()}
        if (
            not count
            or wanted != {name: (array.dtype.name, array.shape) for name, array in arrays.items()}
            or any(
                t.shape not in ((count,), (count, *p.shape)) for t, p in zip(tolerances, outputs, strict=True)
            )
        ):
            raise UserError(f"{folder / ARRAYS} does not belong with {DESCRIPTION}. Deploy again.")
        samples = [[arrays[name][n, ...] for name in numbered("input", inputs)] for n in range(count)]
        expected = [arrays[name] for name in numbered("output", outputs)]
        return cls(
            description,
            Answers(samples, expected, tolerances, settled, constant, [arrays[name] for name in float32]),
        )


def numbered(stem: str, items: Sequence[Any]) -> dict[str, Any]:
    return {f"{stem}_{index}": item for index, item in enumerate(items)}


def npz(arrays: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


@contextmanager
def keeping_log(folder: OutputFolder, rig: Rig) -> Iterator[None]:
    """Save the UART's log in the folder however the block ends."""
    try:
        yield
    except SdkError as error:
        rig.log.note(str(error))
        raise
    finally:
        folder.add(UART_LOG, str(rig.log).encode(errors="replace"))
