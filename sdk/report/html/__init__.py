"""report.html: a report drawn as one page, which needs no network."""

from datetime import datetime

from sdk.compiler.compiled import Compiled
from sdk.compiler.refusals import NoRoom
from sdk.compiler.remedies import quantize_advice
from sdk.errors import SdkError
from sdk.host.templating import templates
from sdk.report import wording
from sdk.report.html.arena import draw_arena
from sdk.report.html.layers import layer_table
from sdk.report.layer_costs import peak_layer
from sdk.report.memory_map import MemoryMap
from sdk.report.schema import Report, stand_in_words
from sdk.report.times import milliseconds
from sdk.report.totals import flash_total, ram_total, time_total


def render_page(compiled: Compiled, memory: MemoryMap, report: Report, title: str) -> bytes:
    return _rendered(
        "report.html.j2",
        title=title,
        board=wording.board_words(report),
        options=report.options,
        verdict=wording.verdict(report),
        report=report,
        wording=wording,
        stand_in=report.stand_in and stand_in_words(report.board, report.stand_in),
        quantize=report.quantize_commands and quantize_advice(report.quantize_commands),
        milliseconds=milliseconds,
        time=time_total(report),
        ram=ram_total(report),
        flash=flash_total(report),
        peak_layer=peak_layer(report),
        layers=layer_table(compiled.model.graph, report),
        arena=draw_arena(memory, report.arena_bytes),
    )


def render_unfinished(title: str, board: str, options: str, error: BaseException | None) -> bytes:
    """Return the page of a deploy that has no report, because `error` has ended it or nothing has yet."""
    if isinstance(error, Exception):
        words = str(error) if isinstance(error, SdkError) else repr(error)
        verdict = "DOES NOT FIT" if isinstance(error, NoRoom) else "ERROR", words
    else:
        verdict = "UNFINISHED", f"this deploy {'was' if error else 'is still running, or was'} interrupted"
    return _rendered("unfinished.html.j2", title=title, board=board, options=options, verdict=verdict)


def _rendered(template: str, **values: object) -> bytes:
    page = templates("sdk.templates", "report").get_template(template)
    return page.render(values, now=datetime.now().astimezone()).encode(errors="replace")
