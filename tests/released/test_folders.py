"""Folders that 0.1.0 built."""

import platform
import shutil

import numpy as np
import pytest

import sdk
from tests.released.formats import assert_holds, read_json
from tests.released.recipes import DIGITS, shell

X86_LINUX = (platform.system(), platform.machine()) == ("Linux", "x86_64")
HOST = pytest.param("host", marks=pytest.mark.skipif(not X86_LINUX, reason="the image is for x86-64 Linux"))
RUNNERS = {"host": "native", "inexact": "vendor-simulator"}


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shift_an_expected_output(folder, amount):
    """Move one element by `amount`: in LSBs, or for floats relative to the largest magnitude."""
    arrays = dict(np.load(folder / "run.npz"))
    last = arrays["output_0"].reshape(-1)[-1:]
    if last.dtype.kind == "f":
        amount *= abs(arrays["output_0"]).max()
    last += amount if last[0] < 0 else -amount
    np.savez(folder / "run.npz", **arrays)


@pytest.mark.parametrize("name", ["npu", "cortex_m", "stateful", "half", "inexact", HOST])
def test_a_folder_runs_and_reports_what_it_did_when_it_was_built(home, name):
    folder = home / "built" / name
    before = contents(folder)
    assert "PASS" in shell(home, f"sdk run {folder} --runner {RUNNERS.get(name, 'qemu')} --out again").stdout
    stored = read_json(folder / "report.json")
    # Only a deploy, which has the model, works these out. The `sdk run` of 0.1.0 leaves them empty too.
    del stored["trace"], stored["float32_error"]
    assert_holds(read_json(home / "again/report.json"), stored)
    np.testing.assert_equal(dict(np.load("again/outputs.npz")), dict(np.load(folder / "outputs.npz")))
    assert contents(folder) == before


@pytest.mark.parametrize(("name", "amount"), [("npu", 1), ("stateful", 1e-3), ("half", 0.1), ("inexact", 3)])
def test_a_folder_fails_if_an_expected_output_is_beyond_its_tolerance(home, name, amount):
    shift_an_expected_output(home / "built" / name, amount)
    done = shell(home, f"sdk run built/{name} --runner {RUNNERS.get(name, 'qemu')} --out again", status=1)
    assert "FAIL" in done.stdout
    report = read_json(home / "again/report.json")
    assert report["verified"] is False
    assert "output_0" in report["mismatches"][0]


@pytest.mark.parametrize(("name", "amount"), [("stateful", 1e-5), ("half", 1e-3)])
def test_a_float_folder_keeps_its_tolerance(home, name, amount):
    shift_an_expected_output(home / "built" / name, amount)
    assert sdk.run(f"built/{name}").verified


def test_three_files_of_a_folder_that_never_ran_are_enough(home):
    (home / "artifact").mkdir()
    for name in ("firmware.elf", "run.json", "run.npz"):
        shutil.copyfile(home / "built/unrun" / name, home / "artifact" / name)
    report = sdk.run("artifact", runner="qemu", budget={"ram_bytes": 1})
    assert (report.verified, report.board, len(report.over_budget)) == (True, "smaller", 1)
    assert (home / "out/artifact-run/uart.log").exists()


def test_a_deploy_replaces_the_old_files_and_keeps_the_users(home):
    folder = home / "built/npu"
    (folder / "model/notes.txt").write_text("mine")
    (folder / "npu/region_0.args").write_text("edited")
    assert sdk.deploy(DIGITS, name="digits", out=folder).verified
    sdk.deploy(DIGITS, name="digits", out="fresh", no_run=True)
    kept = {str(name) for name in contents(folder).keys() - contents(home / "fresh").keys()}
    assert kept - {"outputs.npz", "uart.log"} == {"model/notes.txt", "npu/region_0.args"}


def test_a_deploy_stops_at_an_old_file_that_the_user_has_edited(home):
    folder = home / "built/cortex_m"
    (folder / "model/model.c").write_text("edited")
    before = contents(folder)
    with pytest.raises(sdk.UserError, match=r"model/model\.c"):
        sdk.deploy(DIGITS, out=folder)
    assert contents(folder) == before


def test_a_trained_model_deploys_over_its_own_folder_and_stays(home):
    model = home / "trained/2/trained.tflite"
    before = model.read_bytes()
    assert sdk.deploy(model, out=model.parent).verified
    assert model.read_bytes() == before
    assert not (home / "trained/2/model/model_training.c").exists()
