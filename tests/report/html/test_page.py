"""report.html as Chromium shows and prints it."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import pypdf
import pytest

import sdk
from sdk import ops
from sdk.ir import Graph, parameter
from sdk.report.html import render_page
from sdk.report.html.layers import operators_read
from sdk.report.memory_map import MemoryMap
from sdk.report.schema import Difference
from sdk.report.stages import report_plan
from sdk.report.wording import details, figures
from tests.commands.test_trace import break_kernel
from tests.plugins.ethos_u.support import DIGITS
from tests.support.compiling import compile_for, imported
from tests.support.graphs import weights

MARKUP = """</title></svg>"><script>document.body.remove()</script> & 'ü'"""
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
SCHEMES = {"light": 1, "dark": 0}  # Blink's numbers for the colour schemes.


def residual(blocks, name="x"):
    x = y = parameter(name, (1, 8), "float32")
    for block in range(blocks):
        y = ops.FullyConnected()(y, weights(8, 8, seed=block % 2)) + y
    return Graph([x], [y])


def planned(graph, board="host"):
    """Return a model's report, and a function that draws it with some of its fields changed."""
    compiled = compile_for(graph, board)
    memory = MemoryMap.of(compiled)
    report = report_plan(compiled, False, memory=memory)

    def page(title="model", **changes):
        return render_page(compiled, memory, replace(report, **changes), title).decode()

    return report, page


def chromium(html, folder, *flags):
    assert CHROMIUM, "Chromium is not on PATH. `make test` installs it."
    (page := folder / "shown.html").write_text(html)
    flags = [
        *FLAGS.split(),
        *["--no-sandbox"] * (os.geteuid() == 0),
        f"--user-data-dir={folder}/user",
        *flags,
    ]
    return subprocess.run([CHROMIUM, *flags, page.as_uri()], capture_output=True, text=True, timeout=120)


def seen_in(html, folder, width=1200, scheme="light"):
    """The window cannot be as narrow as a phone, so the page is held to the width too."""
    probe = Path(__file__).with_name("probe.js").read_text()
    html += f"<style>html {{ max-width: {width}px; }}</style><script>{probe}</script>"
    theme = f"--blink-settings=preferredColorScheme={SCHEMES[scheme]}"
    done = chromium(html, folder, f"--window-size={width},800", theme, "--dump-dom")
    found = re.search(r"SEEN(%7B[^<]*)", done.stdout)
    assert found, done.stderr
    return json.loads(unquote(found[1]))


def is_red(colour):
    red, green, _ = map(int, re.findall(r"\d+", colour))
    return red > 2 * green


@pytest.fixture(scope="module")
def over_budget(tmp_path_factory):
    out = tmp_path_factory.mktemp("digits")
    report = sdk.deploy(DIGITS, "corstone300", out=out, budget="ram_bytes=2KiB")
    return report, (out / "report.html").read_text()


def test_a_failed_budget_is_a_red_fail_with_the_terminals_figures(over_budget, tmp_path):
    report, html = over_budget
    seen = seen_in(html, tmp_path)
    assert seen["verdict"].startswith("FAIL over budget")
    assert "PASS" not in seen["verdict"]
    assert "--board corstone300 --budget ram_bytes=2KiB" in seen["verdict"]
    assert is_red(seen["verdict_colour"])
    assert seen["figures"][1:] == [list(each) for each in details(report)]
    lines = dict(figures(report))
    assert seen["totals"] == {name: lines[name].partition(";")[0] for name in ("Time", "RAM", "Flash")}
    assert seen["advice"] == report.suggestions
    assert "--ram-limit 2048" in seen["advice"][0]
    by_flash = sorted(report.operators, key=lambda each: -each.flash_bytes)
    assert seen["by_flash"] == [f"op{each.index}" for each in by_flash]


def test_a_phone_shows_all_of_it(over_budget, tmp_path):
    seen = seen_in(over_budget[1], tmp_path, width=390)
    assert (seen["past_the_edge"], len(seen["rows"])) == (0, len(over_budget[0].operators))
    assert seen["narrowest_name"] > 250


def test_paper_has_every_layer_and_the_peak(tmp_path):
    report, page = planned(residual(60))
    operators = [replace(each, name=f"layer{each.index}end") for each in report.operators]
    chromium(
        page(operators=operators) + "<style>@page { size: A4; }</style>",
        tmp_path,
        f"--print-to-pdf={tmp_path}/page.pdf",
    )
    text = "".join(sheet.extract_text() for sheet in pypdf.PdfReader(tmp_path / "page.pdf").pages)
    assert {int(number) for number in re.findall(r"layer(\d+)end", text)} == set(range(120))
    assert f"Peak: {report.ram_peak.bytes:,} bytes" in " ".join(text.split())


def test_a_timed_run_shows_what_was_measured(tmp_path):
    _, page = planned(residual(2), "mps2-an386")
    times = {"timed_runs": 5, "latency_us": 1234.5, "latency_us_min": 1230, "latency_us_max": 1240}
    seen = seen_in(page(verified=True, samples=8, runner="serial", **times), tmp_path)
    assert seen["verdict"].startswith("PASS 8 samples on serial")
    assert not is_red(seen["verdict_colour"])
    assert dict(seen["figures"])["Latency"].startswith("1,234.5 us (measured on serial, median of 5")


def test_a_mismatch_is_a_red_fail_that_marks_the_wrong_layer(tmp_path, monkeypatch):
    break_kernel(monkeypatch, 2, "{0}[3] = {0}[4];")
    report = sdk.deploy(residual(2), out=tmp_path / "out")
    seen = seen_in((report.folder / "report.html").read_text(), tmp_path)
    assert seen["verdict"].startswith("FAIL")
    assert is_red(seen["verdict_colour"])
    assert all(words in seen["verdict"] for words in report.mismatches)
    assert seen["marked"] == ["op2", "op3"]  # The addition is fused into the layer.


def test_each_layer_names_those_that_it_reads():
    assert operators_read(imported(residual(2)).graph) == {0: set(), 1: {0}, 2: {1}, 3: {1, 2}}


@pytest.fixture(scope="module")
def large_page():
    """A mismatch in 1,000 operators, with markup wherever there is text from outside."""
    report, page = planned(residual(500, MARKUP))
    operators = [
        replace(o, name=MARKUP[:40], reason=MARKUP, device=("cpu", "npu", "none")[o.index % 3])
        for o in report.operators
    ]
    problems = {"verified": False, "npu": MARKUP, "options": MARKUP}
    problems |= {key: [MARKUP] for key in ("mismatches", "notes", "suggestions", "over_budget")}
    problems["first_difference"] = Difference(0, "cpu", None, [0], [], MARKUP, 0, [], 1, [], None)
    return page(MARKUP, operators=operators, **problems)


def test_text_stays_text_and_nothing_is_loaded(large_page):
    assert large_page.count("<script") == 1
    assert not re.search(r"<link|<img|url\(|@import|https?:", large_page)


def luminance(colour):
    channels = [int(number) / 255 for number in re.findall(r"\d+", colour)]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_browser_shows_a_mismatch_in_a_thousand_operators(scheme, large_page, tmp_path):
    seen = seen_in(large_page, tmp_path, scheme=scheme)
    assert (seen["title"], seen["first_name"]) == (MARKUP, MARKUP[:40])
    assert seen["verdict"].startswith("FAIL")
    assert (seen["scripts"], seen["fetched"], seen["broken_links"], seen["past_the_edge"]) == (2, 0, 0, 0)
    assert len(seen["rows"]) == 1000
    assert set(seen["filtered"]) == {f"op{index}" for index in range(1, 1000, 2)}
    assert set(seen["on_npu"]) == {f"op{index}" for index in range(1, 1000, 3)}  # All reasons name it too.
    assert seen["boxes"] > 500
    background = luminance(seen["background"])
    assert (background < 0.5) == (scheme == "dark")
    for colour in seen["colours"]:
        darker, lighter = sorted((luminance(colour), background))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5  # WCAG's contrast for text
