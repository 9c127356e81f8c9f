"""A folder's report is that of the last command, so that an earlier PASS cannot be taken for this one's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sdk.commands.built_folder import PAGE, REPORT
from sdk.errors import UserError
from sdk.project.folder import MANIFEST, OutputFolder

PREVIOUS = "previous"


@contextmanager
def withdrawing_reports(
    path: Path, page_for: Callable[[BaseException | None], bytes] | None = None
) -> Iterator[None]:
    """Move a folder's reports to previous/ before the block, which may be killed, and again if it fails.

    `page_for` gives the page that takes their place, from the error or from None while there is none.
    """

    def withdraw(error: BaseException | None) -> None:
        if not (path / MANIFEST).is_file():
            return
        # Whatever is wrong with the folder, the command meets it too, or has an error that matters more.
        with suppress(UserError), OutputFolder(path) as folder:
            if folder.holds(REPORT):  # Without it, the page is itself one that took a report's place.
                for name in filter(folder.holds, (REPORT, PAGE)):
                    folder.move(name, f"{PREVIOUS}/{name}")
            if page_for:
                folder.add(PAGE, page_for(error))

    withdraw(None)
    try:
        yield
    except BaseException as error:
        withdraw(error)
        raise
