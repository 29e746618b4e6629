"""Ends a pytest run with its count of launches, since a test may pass and run no kernel at all.

The counts ride on the tests' reports, which xdist sends along from its workers.
"""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack

import pluggy
import pytest

from anytile import runtime
from anytile.errors import NeedsGpuError
from anytile.runtime.context import Binder, Sizes, Start, Traced

_COUNTS = "anytile_kernels"


def launches_in(report: pytest.TestReport) -> Counter[str]:
    """By the name of the kernel."""
    return Counter(getattr(report, _COUNTS, {}))


def _counted(count: int, noun: str, plural: str) -> str:
    return f"{count:,} {noun if count == 1 else plural}"


class Launches:
    NAME = "anytile-launches"

    def __init__(self, config: pytest.Config) -> None:
        self._recent: Counter[str] = Counter()
        self._total: Counter[str] = Counter()
        self._launching: set[str] = set()
        self._passed: set[str] = set()
        session = ExitStack()
        config.add_cleanup(session.close)
        session.enter_context(runtime.watching(self._watch))

    def _watch(self, variant: Traced, sizes: Sizes, make: Callable[[], Binder]) -> Binder:
        bind, name, recent = make(), variant.function.name, self._recent

        def bind_counted(*words: object) -> Start:
            start = bind(*words)

            def start_counted(stream: int) -> None:
                recent[name] += 1
                start(stream)

            return start_counted

        return bind_counted

    def pytest_collection_finish(self) -> None:
        """What a module launches as it is imported is no test's."""
        self._recent.clear()

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, "pluggy.Result[pytest.TestReport]", None]:
        report = (yield).get_result()
        vars(report)[_COUNTS] = dict(self._recent)
        self._recent.clear()
        if report.failed and call.excinfo and isinstance(call.excinfo.value, NeedsGpuError):
            line = (item.location[1] or 0) + 1
            report.outcome = "skipped"
            report.longrepr = str(item.path), line, f"Skipped: {call.excinfo.value.message}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if launches := launches_in(report):
            self._total += launches
            self._launching.add(report.nodeid)
        if report.when == "call" and report.passed:
            self._passed.add(report.nodeid)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if terminalreporter.config.option.collectonly:
            return
        if not self._total:
            text = "no kernel was launched, so these tests say nothing of any kernel"
            terminalreporter.write_line(f"anytile: {text}", yellow=True, bold=True)
            return
        launches = _counted(self._total.total(), "launch", "launches")
        text = f"{launches} of {_counted(len(self._total), 'kernel', 'kernels')}"
        if idle := len(self._passed - self._launching):
            text += f"; {_counted(idle, 'test', 'tests')} passed without a launch"
        terminalreporter.write_line(f"anytile: {text}")
