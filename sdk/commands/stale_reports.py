"""A command that fails takes the folder's old report away, so that its PASS cannot be taken for a new one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sdk.commands.built_folder import PAGE, REPORT
from sdk.compiler.refusals import NoRoom
from sdk.errors import UserError
from sdk.project.folder import MANIFEST, OutputFolder

PREVIOUS = "previous"


@contextmanager
def withdrawing_reports(
    path: Path, page_for: Callable[[BaseException], bytes] | None = None
) -> Iterator[None]:
    """Move a folder's reports to previous/ if the block fails. `page_for` gives a page in their place."""
    try:
        yield
    except BaseException as error:
        if (path / MANIFEST).is_file():
            # Whatever is wrong with the folder, the command's own error matters more.
            with suppress(UserError), OutputFolder(path) as folder:
                _withdraw(folder, error, page_for)
        raise


def _withdraw(
    folder: OutputFolder, error: BaseException, page_for: Callable[[BaseException], bytes] | None
) -> None:
    if folder.holds(REPORT):  # Without it, the page is itself one that took a report's place.
        if isinstance(error, UserError) and not isinstance(error, NoRoom):
            return  # Bad input has not reached the folder, and must not spoil the earlier results.
        for name in filter(folder.holds, (REPORT, PAGE)):
            folder.move(name, f"{PREVIOUS}/{name}")
    if page_for:
        folder.add(PAGE, page_for(error))
