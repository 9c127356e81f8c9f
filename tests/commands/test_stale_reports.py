"""A deploy that fails leaves no earlier PASS as its report, and a mistake in the command costs nothing."""

import re
import shutil

import pytest

import sdk
from sdk import ops
from sdk.host.progress import Progress
from sdk.ir import Graph, parameter
from tests.commands.test_trace import break_kernel
from tests.support.graphs import weights

X = parameter("x", (1, 8), "float32")
MODEL = Graph([X], ops.FullyConnected()(X, weights(8, 8)))
REPORTS = ("report.html", "report.json")


class At(Progress):
    """This calls `act` as a stage begins."""

    def __init__(self, name, act):
        self.name, self.act = name, act

    def stage(self, name, *total):
        if name.startswith(self.name):
            self.act()
        return super().stage(name, *total)


def interrupt():
    raise KeyboardInterrupt


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("[!.]*.*")}


def verdict(folder):
    assert not (folder / "report.json").exists()
    page = (folder / "report.html").read_text()
    assert "PASS" not in page
    return re.search("<title>(.*?):", page)[1]


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    return sdk.deploy(MODEL, out=tmp_path_factory.mktemp("passed")).folder


@pytest.fixture
def out(passed, tmp_path):
    folder = shutil.copytree(passed, tmp_path / "out")
    (folder / "notes.txt").write_text("mine")
    return folder


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"ram_limit": 8}, "DOES NOT FIT"),
        ({"progress": At("Reference", interrupt)}, "UNFINISHED"),
    ],
)
def test_a_refusal_sets_the_reports_aside_and_changes_nothing_else(options, word, out):
    before = contents(out)
    for _ in range(2):  # The second must not take the first one's page for a report.
        with pytest.raises((sdk.UserError, KeyboardInterrupt)):
            sdk.deploy(**{"model": MODEL, "out": out, **options})
        assert verdict(out) == word
    after = contents(out)
    del after["report.html"]
    assert after == {f"previous/{name}" if name in REPORTS else name: data for name, data in before.items()}


@pytest.mark.parametrize(
    "mistake", [{"model": "missing.tflite"}, {"board": "missing"}, {"budget": "speed=1"}]
)
def test_a_mistake_in_the_command_leaves_the_earlier_deploy_whole(mistake, out):
    before = contents(out)
    with pytest.raises(sdk.UserError):
        sdk.deploy(**{"model": MODEL, "out": out, **mistake})
    assert contents(out) == before


def test_new_firmware_never_lies_beside_an_old_report(out):
    seen = []
    progress = At("Run", lambda: seen.append([(out / name).exists() for name in REPORTS]))
    assert sdk.deploy(MODEL, out=out, progress=progress).verified
    assert seen == [[False, False]]


def test_the_next_deploy_tidies_up(out):
    with pytest.raises(sdk.UserError, match="too few"):
        sdk.deploy(MODEL, out=out, ram_limit=8)
    assert sdk.deploy(MODEL, out=out).verified
    assert not (out / "previous").exists()
    assert (out / "notes.txt").read_text() == "mine"


def test_a_failed_build_leaves_its_error(out, monkeypatch):
    monkeypatch.setenv("CFLAGS", "--no-such-flag")
    with pytest.raises(sdk.ToolError):
        sdk.deploy(MODEL, out=out)
    assert verdict(out) == "ERROR"


def test_a_device_that_stops_leaves_its_error(out, monkeypatch):
    break_kernel(monkeypatch, 0, "__builtin_trap();")
    with pytest.raises(sdk.ToolError):
        sdk.deploy(MODEL, out=out)
    assert verdict(out) == "ERROR"


def test_a_budget_that_was_not_measured_does_not_pass(out):
    with pytest.raises(sdk.UserError, match="does not measure"):
        sdk.deploy(MODEL, out=out, budget="latency_us=1")
    assert verdict(out) == "ERROR"
    assert not (out / "previous").exists()


def test_the_users_own_files_of_those_names_stay(out):
    (out / "previous").mkdir()
    for name in ("report.html", "previous/report.json"):
        (out / name).write_text("mine")
    with pytest.raises(sdk.UserError, match="too few"):
        sdk.deploy(MODEL, out=out, ram_limit=8)
    assert [(out / name).read_text() for name in ("report.html", "previous/report.json")] == ["mine"] * 2
    assert not (out / "report.json").exists()


def test_a_run_that_stops_leaves_no_report_of_the_last(passed, tmp_path):
    assert sdk.run(passed, out=tmp_path).verified
    with pytest.raises(KeyboardInterrupt):
        sdk.run(passed, out=tmp_path, progress=At("Run", interrupt))
    assert not (tmp_path / "report.json").exists()
