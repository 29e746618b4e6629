"""The runner's side of each pytest process: it picks the cases, and keeps a journal of them.

Each line of the journal is `[case, outcome, reason]`, and a case's last line stands. A case or a
file is noted as crashed before it starts, since a process that dies can write nothing.
"""

import contextlib
import faulthandler
import json
import sys
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from anytile.compat.pytest_launches import launches_in
from conformance import suite as suites
from conformance.outcomes import Outcome


class _Script(pytest.Item):
    def runtest(self) -> None:
        suite = self.config.pluginmanager.getplugin(_Worker.NAME).suite
        with (
            mock.patch.object(sys, "argv", [str(self.path)]),
            mock.patch.object(sys, "path", [str(self.path.parent), *sys.path]),
        ):
            try:
                suite.run_script(self.path)
            except SystemExit as leaving:
                if leaving.code:
                    raise


class _ScriptFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield _Script.from_parent(self, name="main")


def _verdict(report: Any) -> tuple[Outcome, str]:
    if report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        gist = crash.message if crash else report.longreprtext.rstrip().rpartition("\n")[2]
        return Outcome.FAILED, f"{gist.removeprefix('E   ')}\n\n{report.longreprtext}"
    if hasattr(report, "wasxfail"):
        return Outcome.SKIPPED, report.wasxfail.removeprefix("reason: ")
    return Outcome.SKIPPED, report.longrepr[2].removeprefix("Skipped: ")


class _Worker:
    NAME = "conformance-worker"

    def __init__(self, suite: suites.Suite, order: dict[str, Any]) -> None:
        self.suite = suite
        self._cases = order["cases"] and set(order["cases"])
        self._timeout = order["timeout"]
        self._scripts = suites.matching(Path.cwd(), suite.scripts)
        self._journal = Path(order["journal"])
        self._stacks = Path(order["stacks"]).open("w")  # noqa: SIM115 (needed to the very end)
        self._reports: list[pytest.TestReport] = []
        faulthandler.enable(self._stacks)

    def _note(self, case: str, outcome: Outcome | None, reason: str = "") -> None:
        with self._journal.open("a") as file:
            print(json.dumps([case, outcome, reason]), file=file)

    @contextlib.contextmanager
    def _watching(self, case: str) -> Iterator[None]:
        self._note(case, Outcome.CRASHED)
        # This timer needs no interpreter lock, so it ends a hang in native code too.
        faulthandler.dump_traceback_later(self._timeout, exit=True, file=self._stacks)
        yield
        faulthandler.cancel_dump_traceback_later()

    def pytest_pycollect_makemodule(self, module_path: Path, parent: Any) -> pytest.File | None:
        if module_path.relative_to(parent.config.rootpath).as_posix() in self._scripts:
            return _ScriptFile.from_parent(parent, path=module_path)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        with self._watching(collector.nodeid):
            report = yield
        self._note(collector.nodeid, *((None,) if report.passed else _verdict(report)))
        return report

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self._cases is not None:
            items[:] = [item for item in items if item.nodeid in self._cases]
            return
        for item in items:
            reason = self.suite.exclude_if(item)
            self._note(item.nodeid, Outcome.EXCLUDED if reason else Outcome.PENDING, reason or "")
        items.clear()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        self._reports.clear()
        with self._watching(item.nodeid):
            result = yield
        worst = max(self._reports, key=lambda report: (report.failed, report.skipped))
        is_idle = self.suite.needs_launch and not any(map(launches_in, self._reports))
        passed = Outcome.IDLE if is_idle else Outcome.PASSED
        self._note(item.nodeid, *((passed,) if worst.passed else _verdict(worst)))
        torch = sys.modules.get("torch")
        if worst.failed and torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()  # A fault spoils the context: this raises, and we start again.
        return result


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--conformance-order", type=Path)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    order = json.loads(early_config.known_args_namespace.conformance_order.read_text())
    plugins = early_config.pluginmanager
    module = suites.load(Path(order["suite"]))
    plugins.register(module)
    plugins.register(_Worker(module.SUITE, order), _Worker.NAME)
    for name, file in module.SUITE.stand_ins.items():
        stand_in = suites.import_file(file.resolve(), name)
        if name == "conftest":
            early_config.known_args_namespace.noconftest = True
            plugins.register(stand_in, "stand-in conftest")
