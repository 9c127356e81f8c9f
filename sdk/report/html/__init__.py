"""report.html: a report drawn as one page, which needs no network."""

from datetime import datetime

from sdk.compiler.compiled import Compiled
from sdk.compiler.refusals import NoRoom
from sdk.compiler.remedies import quantize_advice
from sdk.errors import SdkError, full_message
from sdk.host.templating import templates
from sdk.ir.layer_names import layer_title
from sdk.report import wording
from sdk.report.html.arena import draw_arena
from sdk.report.html.layers import layer_table
from sdk.report.layer_costs import peak_layer, share
from sdk.report.memory_map import MemoryMap
from sdk.report.schema import Report, stand_in_words
from sdk.report.times import milliseconds
from sdk.report.totals import flash_total, ram_total, time_total


def render_page(compiled: Compiled, memory: MemoryMap, report: Report, title: str) -> bytes:
    at_peak = peak_layer(report)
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
        share=share,
        title_of=lambda each: layer_title(each.op, report.short_names[each.index]),
        time=time_total(report),
        ram=ram_total(report),
        flash=flash_total(report),
        peak_layer=at_peak,
        layers=layer_table(compiled.model.graph, report),
        arena=draw_arena(memory, report.arena_bytes, at_peak.index if at_peak else None),
    )


def render_unfinished(title: str, board: str, options: str, error: BaseException) -> bytes:
    """Return the page of a deploy that has no report, because `error` has ended it."""
    if isinstance(error, Exception):
        words = full_message(error) if isinstance(error, SdkError) else repr(error)
        verdict = "DOES NOT FIT" if isinstance(error, NoRoom) else "ERROR", words
    else:
        verdict = "UNFINISHED", "this deploy was interrupted"
    return _rendered("unfinished.html.j2", title=title, board=board, options=options, verdict=verdict)


def _rendered(template: str, **values: object) -> bytes:
    page = templates("sdk.templates", "report").get_template(template)
    return page.render(values, now=datetime.now().astimezone()).encode(errors="replace")
