"""Runs each test file here under `anytile run`, in a process of its own, as one test.

The files are written for the original languages and a GPU, so they cannot be imported directly.
"""

import subprocess
import sys

import pytest


class UnderAnytile(pytest.Item):
    def runtest(self):
        command = [sys.executable, "-m", "anytile", "run", "-m", "pytest", "--noconftest", "-q"]
        done = subprocess.run([*command, self.path], capture_output=True, text=True, timeout=600)
        if done.returncode != 0:
            pytest.fail(done.stdout + done.stderr, pytrace=False)

    def repr_failure(self, excinfo):
        return str(excinfo.value)


class UnchangedFile(pytest.File):
    def collect(self):
        yield UnderAnytile.from_parent(self, name="under_anytile_run")


def pytest_pycollect_makemodule(module_path, parent):
    return UnchangedFile.from_parent(parent, path=module_path)
