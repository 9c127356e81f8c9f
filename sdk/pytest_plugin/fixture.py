"""One test's deploys: where they run, what they are held to, and what they leave behind."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pytest

import sdk
from sdk.commands.built_folder import OUTPUTS, REPORT, Description
from sdk.commands.declaring import declarations
from sdk.commands.evaluate.command import Evaluation
from sdk.commands.option_groups import RigOptions
from sdk.errors import SdkError, ToolError, UserError
from sdk.ir import Graph
from sdk.pytest_plugin import SET_ASIDE, USED
from sdk.pytest_plugin.baseline import Measurement, regressions
from sdk.pytest_plugin.gates import SCORES, forbidden_on_cpu, split_options
from sdk.pytest_plugin.keeping import keep_copy, slug
from sdk.pytest_plugin.remote import path_option, worker_properties
from sdk.registry.plugins import load_plugins
from sdk.report.budget import figures_of
from sdk.report.schema import Report
from sdk.running.bench import load_bench
from sdk.running.bench_pool import Health
from sdk.running.rig import SharedBench
from sdk.running.runner import FirmwareError
from sdk.verify.stored import against_users

Result = TypeVar("Result")


class Deploy:
    """This is the `deploy` fixture. A wrong model fails the test, and any other SdkError is its error."""

    def __init__(self, item: pytest.Item, temporary: pytest.TempPathFactory) -> None:
        self._item, self._config, self._temporary = item, item.config, temporary
        self._results: list[tuple[Path, Path]] = []  # where each went, and the folder with its build
        item.stash.setdefault(USED, []).append(self)
        item.user_properties += worker_properties(item.config)

    def __call__(self, model: str | Path | Graph, board: str | Path | None = None, **options: Any) -> Report:
        """Deploy with the options of `sdk.deploy`, and the other keys of a case, such as `expected`."""
        __tracebackhide__ = True
        board = board or "host"
        with load_plugins(options.get("plugin", ())) as plugins:
            is_host = plugins.find_board(board).is_host
        options, scoring = split_options(options)
        report = self._judge(partial(sdk.deploy, model, board), is_host, None, **options)
        if scoring:
            self._score(partial(sdk.evaluate, model, board=board), is_host, scoring)
        return report

    def folder(self, folder: str | Path, board: str | Path | None = None, **options: Any) -> Report:
        """Run a folder that is already built, with the options of `sdk.run`."""
        __tracebackhide__ = True
        is_host = Description.load(Path(folder)).board.is_host
        return self._judge(partial(sdk.run, folder, board), is_host, Path(folder), **options)

    def _judge(
        self,
        work: Callable[..., Report],
        is_host: bool,
        built: Path | None,
        *,
        expected: str | Path | None = None,
        expected_within: float = 0,
        allowed_on_cpu: str | Sequence[str] | None = None,
        out: str | Path | None = None,
        **options: Any,
    ) -> Report:
        __tracebackhide__ = True
        number = len(self._results)
        results = Path(out, slug(self._item, number)) if out else self._temporary.mktemp("sdk")
        self._results.append((results, built or results))
        report = _outcome(partial(work, out=results, **self._on_the_rig(options, is_host)))

        measurement = Measurement.of(self._item, number, report)
        self._record(report, measurement, number)
        problems = [f"differs from the reference: {each}" for each in report.mismatches] + report.over_budget
        if allowed_on_cpu is not None:
            problems += forbidden_on_cpu(report, allowed_on_cpu)
        if expected and not report.mismatches:
            if report.verified is None:
                raise UserError("`expected` needs a run. Leave out `no_run`.")
            found = against_users(Path(expected), results / OUTPUTS, expected_within)
            problems += [f"differs from {Path(expected).name}: {each}" for each in found]
        if problems := problems or regressions(self._config, measurement):
            pytest.fail("\n".join(problems), pytrace=False)
        return report

    def _score(self, work: Callable[..., Evaluation], is_host: bool, options: dict[str, Any]) -> None:
        __tracebackhide__ = True
        result = _outcome(partial(work, **self._on_the_rig(options, is_host)))
        suffix = f".{len(self._results)}" if len(self._results) > 1 else ""
        scores = {name: getattr(result, name) for name in SCORES}
        self._item.user_properties += [(k + suffix, float(v)) for k, v in scores.items() if v is not None]
        differs = f"differs from the reference on `data`, first on sample {result.first_disagreement}"
        if result.failed:
            pytest.fail("\n".join([*[differs] * (not result.verified), *result.shortfalls]), pytrace=False)

    def _on_the_rig(self, options: dict[str, Any], is_host: bool) -> dict[str, Any]:
        """The case's own choices come before those of the command line."""
        if options.get("no_run"):
            return options | {each.name: None for each in declarations(RigOptions)}
        if is_host or options.get("port"):
            return options
        bench = options.get("bench") or path_option(self._config, "sdk_bench")
        return options | {
            "runner": options.get("runner") or self._config.getoption("sdk_runner"),
            "bench": bench and SharedBench(load_bench(Path(bench)), self._health()),
        }

    def _health(self) -> Health:
        """The record is shared by this machine's xdist workers, and forgotten when the run ends."""
        base = self._temporary.getbasetemp()
        worker = getattr(self._config, "workerinput", None)
        return Health(base.parent / f"sdk-units-{worker['testrunuid']}" if worker else base / "sdk-units")

    def _record(self, report: Report, measurement: Measurement, number: int) -> None:
        facts = {"board": report.board, "runner": report.runner, "verified": report.verified}
        facts |= {"stand_in": report.stand_in} if report.stand_in else {}
        suffix = f".{number + 1}" if number else ""
        self._item.user_properties += [
            (key + suffix, value) for key, value in (facts | figures_of(report)).items()
        ]
        self._item.user_properties += [(SET_ASIDE, reason) for reason in self._health().reasons()]
        if self._config.getoption("sdk_save_baseline"):
            self._item.user_properties.append(measurement.as_property())

    def keep(self) -> list[Path]:
        """Keep the UART log, image and report of a test that did not pass, and return their folders."""
        kept, target = [], path_option(self._config, "sdk_keep")
        for number, (results, built) in enumerate(self._results):
            results = keep_copy(self._item, results, slug(self._item, number))
            if results.is_dir() and any(results.iterdir()):
                kept.append(results)
                if not (results / REPORT).exists() and _may_add_to(results, self._temporary, target):
                    with suppress(UserError):  # it was never built
                        (results / REPORT).write_text(Description.load(built).report.to_json(), "utf-8")
        return kept


def _outcome(work: Callable[[], Result]) -> Result:
    """Firmware that goes wrong fails the test. Whatever else goes wrong is its error."""
    __tracebackhide__ = True
    try:
        return work()
    except FirmwareError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    except SdkError:
        raise
    except Exception as error:
        raise ToolError(f"{error!r}. This is a fault in the SDK or a plugin.") from error


def _may_add_to(folder: Path, temporary: pytest.TempPathFactory, keep: Path | None) -> bool:
    """A user's output folder is left alone, or a later deploy would find a file that none wrote."""
    return folder.parent in (temporary.getbasetemp(), keep)
