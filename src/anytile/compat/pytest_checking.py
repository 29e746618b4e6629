"""`pytest --anytile-check`: fails each test with what the checker found while it ran.

Findings come through a journal, so those of a test's threads and child processes count too. Each
xdist worker has its own.
"""

import os
import tempfile
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path

import pluggy
import pytest

from anytile import check, runtime

_Report = pytest.TestReport | pytest.CollectReport
_Wrapper = Generator[None, "pluggy.Result[_Report]", None]


class Checking:
    def __init__(self, config: pytest.Config) -> None:
        session = ExitStack()
        config.add_cleanup(session.close)
        folder = tempfile.TemporaryDirectory(prefix="anytile-check-", ignore_cleanup_errors=True)
        self._journal = Path(session.enter_context(folder), "journal")
        self._journal.touch()
        self._launches = 0
        environment = session.enter_context(pytest.MonkeyPatch.context())
        environment.setenv(check.JOURNAL, str(self._journal))
        environment.setenv("CUDA_VISIBLE_DEVICES", "")
        session.enter_context(runtime.interpreting(runtime.Mode.CHECKER))

    def _settle(self, report: _Report) -> None:
        """Charges `report` with all that has happened since the last one."""
        record = check.read_journal(self._journal)
        os.truncate(self._journal, 0)
        vars(report)["anytile_launches"] = record.launches  # xdist sends attributes along
        if record.findings and report.passed:
            report.outcome, report.longrepr = "failed", str(record.findings)
            vars(report).pop("wasxfail", None)
        elif record.findings:
            report.sections.append(("anytile check", str(record.findings)))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_make_collect_report(self) -> _Wrapper:
        self._settle((yield).get_result())

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> _Wrapper:
        self._settle((yield).get_result())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._launches += getattr(report, "anytile_launches", 0)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        terminalreporter.write_line(f"anytile: launches checked in tests: {self._launches:,}")
