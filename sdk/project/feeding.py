"""What the header says to put into a first input that is a stream or a camera's frame."""

from collections.abc import Iterator

from sdk.ir.model import Model
from sdk.ops.camera import PIXEL_LAYOUTS, CameraFrame, camera_node


def feeding_sentences(model: Model) -> Iterator[str]:
    camera, taken = camera_node(model.graph), model.frame or model.window
    if camera and isinstance(camera.op, CameraFrame):
        _, height, width, _ = camera.inputs[0].shape
        yield f"A camera's frame of {width}x{height} pixels, from the top left and with no gaps between rows."
        yield f"The format is {camera.op.format}: {PIXEL_LAYOUTS[camera.op.format]}."
        yield "The run resizes and converts it, and overwrites it."
    elif taken and taken.hop < taken.length:
        yield f"The {taken.hop} entries on axis {taken.axis} that have come since the last run, oldest first."
        yield f"The model keeps the rest of its {'frame' if model.frame else 'window'} of {taken.length}."
    elif taken:
        yield f"The newest {taken.length} entries on axis {taken.axis}, oldest first."
        yield "If frames overlapped in training, give the shared entries again, or generate with --hop."
    if model.filling_runs > 1:
        yield f"The window starts as zeros, and takes {model.filling_runs} runs to fill after each reset."
        yield "Reset after a gap in the stream, and after a run that failed or was cancelled."
