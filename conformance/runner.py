"""Starts pytest under `anytile run`, and starts it again on what is left whenever it dies."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from pathlib import Path

from conformance.outcomes import Outcome, Verdict, Verdicts, file_of
from conformance.suite import Suite

_ROOT = Path(__file__).resolve().parents[1]
_LOG_TAIL = 4000
_INTERRUPTED = Verdict(Outcome.PENDING, "was running at the interruption")


class CollectionError(Exception):
    """Pytest failed before it reached any one file."""


@dataclass
class Runner:
    suite: Suite
    suite_file: Path
    checkout: Path
    timeout: float
    workers: int
    _stopping: threading.Event = field(default_factory=threading.Event)

    def collect(self, files: Sequence[str], keyword: str) -> Verdicts:
        """Lists the cases. A file that cannot be listed stands as one case."""
        crashed: Verdicts = {}
        while files := [file for file in files if file not in map(file_of, crashed)]:
            found, trouble = self._pytest(files, None, ["-k", keyword])
            if not trouble:
                return crashed | found
            culprits = {
                case: verdict
                for case, verdict in found.items()
                if verdict.outcome is Outcome.CRASHED and file_of(case) in files
            }
            if not culprits:
                raise CollectionError(trouble)
            crashed |= culprits
        return crashed

    def run(self, cases: Sequence[str], advance: Callable[[], None]) -> Verdicts:
        """Runs the cases, and calls `advance` as each one starts. Ctrl-C leaves the rest out."""
        shares = [cases[start :: self.workers] for start in range(self.workers)]
        # Each starts at another file, lest all compile one kernel or fill the memory at once.
        turns = [i * len(share) // self.workers for i, share in enumerate(shares)]
        shares = [[*share[turn:], *share[:turn]] for share, turn in zip(shares, turns, strict=True)]
        with ThreadPoolExecutor(self.workers) as pool:
            futures = [pool.submit(self._run_share, share, advance) for share in shares]
            with contextlib.suppress(KeyboardInterrupt):
                wait(futures, return_when=FIRST_EXCEPTION)
            self._stopping.set()
        return {case: verdict for future in futures for case, verdict in future.result().items()}

    def _run_share(self, cases: Sequence[str], advance: Callable[[], None]) -> Verdicts:
        done: Verdicts = {}
        while (
            left := [case for case in cases if case not in done]
        ) and not self._stopping.is_set():
            found, trouble = self._pytest(dict.fromkeys(map(file_of, left)), left, advance=advance)
            reached = {case: found[case] for case in left if case in found}
            if self._stopping.is_set():
                return done | reached
            never_ran = Verdict(Outcome.FAILED, f"could not be collected again\n\n{trouble}")
            done |= reached or dict.fromkeys(left, never_ran)
        return done

    def _environment(self) -> dict[str, str]:
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        paths = [self.checkout / path for path in self.suite.python_path]
        paths += [*(Path(path).resolve() for path in inherited), _ROOT]
        return {
            "OMP_NUM_THREADS": str(max((os.cpu_count() or 1) // self.workers, 1)),
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "PYTHONHASHSEED": "0",  # Cases made from a set get the same names in every process.
            **self.suite.environment,
        }

    def _pytest(
        self,
        files: Iterable[str],
        cases: Sequence[str] | None,
        options: Sequence[str] = (),
        advance: Callable[[], None] = lambda: None,
    ) -> tuple[Verdicts, str]:
        """Runs `cases`, or lists them all. Returns the verdicts, and any trouble."""
        with tempfile.TemporaryDirectory() as folder:
            order, journal, stacks, log = (
                Path(folder, name) for name in ("order", "journal", "stacks", "log")
            )
            for file in (journal, stacks):
                file.touch()
            paths = {"suite": self.suite_file, "journal": journal, "stacks": stacks}
            settings = {"cases": cases, "timeout": self.timeout, **paths}
            order.write_text(json.dumps(settings, default=str))
            card = ["--as", self.suite.card] if self.suite.card else []
            command = [
                *(
                    sys.executable,
                    "-m",
                    "anytile",
                    "run",
                    *card,
                    "-m",
                    "pytest",
                    "-q",
                    "--tb=short",
                ),
                *("-p", "conformance.plugin", f"--conformance-order={order}"),
                *("-p", "no:cacheprovider", "-p", "no:faulthandler", "-o", "addopts="),
                *("--rootdir=.", f"--basetemp={folder}/tmp", "--continue-on-collection-errors"),
                *self.suite.pytest_args,
                *options,
                *files,
            ]
            with log.open("wb") as output:
                process = subprocess.Popen(
                    command,
                    cwd=self.checkout,
                    env=self._environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,  # Ctrl-C is for the runner alone.
                )
            try:
                entries = self._follow(process, journal, set(cases or ()), advance)
            finally:
                process.kill()
            trouble = ""
            verdicts = {
                case: Verdict(Outcome(outcome), reason)
                for case, (outcome, reason) in entries.items()
                if outcome
            }
            crashed = [case for case in verdicts if verdicts[case].outcome is Outcome.CRASHED]
            if self._stopping.is_set():
                return verdicts | dict.fromkeys(crashed, _INTERRUPTED), ""
            if crashed or process.returncode not in (0, 1, 5) or not entries:
                stack = stacks.read_text(errors="replace")
                gist = f"the process ended with status {process.returncode}"
                if stack.startswith("Timeout"):
                    gist = f"still running after {self.timeout:g} s"
                trouble = f"{gist}\n\n{stack or log.read_text(errors='replace')[-_LOG_TAIL:]}"
        return verdicts | dict.fromkeys(crashed, Verdict(Outcome.CRASHED, trouble)), trouble

    def _follow(
        self, process: subprocess.Popen, journal: Path, cases: set[str], advance: Callable[[], None]
    ) -> dict[str, tuple[str | None, str]]:
        """Reads the journal as it grows, until the process ends."""
        entries = {}
        unfinished = ""
        with journal.open() as file:
            while True:
                ended = process.poll() is not None
                *lines, unfinished = (unfinished + file.read()).split("\n")
                for case, outcome, reason in map(json.loads, lines):
                    if case in cases and case not in entries:
                        advance()
                    entries[case] = outcome, reason
                if ended:
                    return entries
                if self._stopping.wait(0.05):
                    process.kill()
                    process.wait()
