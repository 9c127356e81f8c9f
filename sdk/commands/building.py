"""The stages from a compiled model to an image: rendering its project, and building that."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sdk.commands.built_folder import FIRMWARE
from sdk.commands.option_groups import BuildOptions
from sdk.commands.recipe import recipe
from sdk.commands.stand_ins import NoStandIn
from sdk.compiler.compiled import Compiled
from sdk.compiler.operation_count import count_operations
from sdk.errors import UserError
from sdk.hardware.architecture import Architecture
from sdk.hardware.board import Board
from sdk.hardware.stand_in import StandIn
from sdk.program.step_loops import count_calls, with_step_loops
from sdk.project.build import build
from sdk.project.image_interface import Interface
from sdk.project.library import render_model
from sdk.project.render import Library, Project, on_stand_in, render_project
from sdk.project.self_test import SelfTest
from sdk.project.toolchain import Toolchain, choose_toolchain
from sdk.registry.plugins import Plugins
from sdk.running.rig import Rig


@dataclass(frozen=True)
class Builder:
    """A builder makes images for one board with one toolchain. `title` and `prefix` name the library."""

    board: Board
    architecture: Architecture
    library_architecture: Architecture  # This differs from `architecture` only on the host.
    toolchain: Toolchain
    title: str
    prefix: str
    recipe: str  # The library's banner gives these options.
    stand_in: StandIn | None = None  # Images that are to run are built for this.

    def for_rig(self, rig: Rig) -> "Builder":
        """Return the builder of the images that `rig` runs, or refuse a board that could not be talked to."""
        if rig.board.lacks_transport:
            raise UserError(
                f"Board '{rig.board.name}' has its own UART driver, but no build.sources. A real part needs "
                "its vendor's start-up, clocks and UART. List those sources under [build] in a board file "
                "that extends this one; or use --no-run, build harness/ in your vendor's project and give "
                "its image to `sdk run --elf`. See docs/runners.md."
            )
        return replace(self, stand_in=rig.stand_in)

    def require_tools(self) -> None:
        for tool in self.toolchain.tools(self.board):
            tool.require()

    def render(
        self, compiled: Compiled, test: SelfTest | None = None, more_files: Mapping[str, str] | None = None
    ) -> Project:
        """Write the project. Without `test`, the check at boot accepts any output."""
        program = compiled.program
        if test is None:
            ports = program.inputs, program.outputs
            inputs, outputs = ([np.zeros(p.type.shape, p.type.dtype) for p in side] for side in ports)
            test = SelfTest(inputs, outputs, [np.inf] * len(outputs), is_stored=False)
        elif not compiled.has_room_for_test_vector:
            test = replace(test, is_stored=False)
        labels = [compiled.describe(step) for step in program.steps]
        files = render_model(compiled, self.title, self.prefix, self.recipe) | dict(more_files or {})
        operations = count_operations(compiled.model.graph)
        library = Library(
            self.prefix,
            files,
            labels,
            operations,
            self.library_architecture,
            program.sources,
            compiled.fast_memory.pools,
            count_calls(with_step_loops(program)),
        )
        return render_project(self.board, self.architecture, self.toolchain, library, test)

    @contextmanager
    def temporary_image(self, compiled: Compiled) -> Iterator[tuple[Path, Interface]]:
        """Give an image to run. A stand-in gets one only of a model that links for the real board too."""
        project = self.render(compiled)
        image, interface = build(project).elf, project.interface
        if self.stand_in:
            image, interface = build_stand_in(project, self.stand_in)
        with tempfile.TemporaryDirectory(prefix="sdk-image-") as temporary:
            elf = Path(temporary, FIRMWARE)
            elf.touch(0o700)
            elf.write_bytes(image)
            yield elf, interface

    def ram_beside_pools(self, compiled: Compiled) -> int:
        """Build the plan to measure its stack and statics, which --ram-limit includes."""
        sizes = build(self.render(compiled)).sizes
        return sizes.ram_beside_pools if sizes else 0


def choose_builder(
    board: Board, options: BuildOptions, plugins: Plugins, title: str = "model", prefix: str = "model"
) -> Builder:
    architecture = plugins.architecture(board)
    toolchain = choose_toolchain(board, plugins.toolchains_for(architecture), options.toolchain)
    library_architecture = plugins.library_architecture(board)
    return Builder(
        board, architecture, library_architecture, toolchain, title, prefix, recipe(options, board)
    )


def build_stand_in(project: Project, stand_in: StandIn) -> tuple[bytes, Interface]:
    """Return the image that runs the project's library on a stand-in, and that image's interface."""
    moved = on_stand_in(project, stand_in)
    try:
        return build(moved).elf, moved.interface
    except UserError:  # All that the board's file could get wrong has been left behind, so it is too large.
        raise NoStandIn(project.board, f"the model fits it, but not the RAM of {stand_in.machine}") from None
