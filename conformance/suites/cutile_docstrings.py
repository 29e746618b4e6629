"""The examples in cuda-tile's docstrings that state an output. Each must print just that.

The checkout is a folder made by `pip install --no-deps --target FOLDER cuda-tile==1.9.0`.
"""

import contextlib
import doctest
import io
import json
import re
import runpy
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from conformance.suite import Suite

SUITE = Suite("the cuda-tile 1.9.0 wheel", tests=["cuda/tile/_stub.py"])

_DIRECTIVE = re.compile(r"^( *)\.\. (testcode|testoutput)::\n((?:(?:\1 +.*| *)\n)*)", re.M)
_OPTION = re.compile(r"^ *:(\w+):(.*)\n", re.M)
_SET_UP = "import torch\nimport cuda.tile as ct\nstream = torch.cuda.current_stream()\n"
_AS_KERNEL = "@ct.kernel\ndef kernel():\n{}\nct.launch(stream, (1,), kernel, ())\n"


def _blocks(docstring: str) -> Iterator[tuple[str, dict[str, str], str]]:
    for _, kind, text in _DIRECTIVE.findall(docstring + "\n"):
        yield kind, dict(_OPTION.findall(text)), textwrap.dedent(_OPTION.sub("", text)).strip("\n")


class _Example(pytest.Item):
    def __init__(self, *, code: str, output: str, flags: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._code, self._output, self._flags = code, output, flags

    def _run(self) -> str:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(io.StringIO()) as out,
        ):
            script = Path(folder, "example.py")
            script.write_text(_SET_UP + self._code)
            runpy.run_path(str(script))
        return out.getvalue()

    def runtest(self) -> None:
        if self._output.startswith("Traceback"):  # By its option, only the class has to match.
            with pytest.raises(Exception) as raised:
                self._run()
            assert raised.typename.endswith(self._output.splitlines()[-1].partition(":")[0])
            return
        flags = doctest.ELLIPSIS | doctest.DONT_ACCEPT_TRUE_FOR_1  # Sphinx's defaults
        flags |= doctest.NORMALIZE_WHITESPACE * ("NORMALIZE_WHITESPACE" in self._flags)
        printed = self._run()
        assert doctest.OutputChecker().check_output(self._output + "\n", printed, flags), printed


class _Docstrings(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        # Many docstrings are put together at import, so the real package must list them. -I keeps
        # anytile out of that process.
        lister = Path(__file__).with_name("cutile_stand_ins") / "list_docstrings.py"
        listed = subprocess.check_output([sys.executable, "-I", lister, self.config.rootpath])
        for name, docstring in json.loads(listed).items():
            code = ""
            for number, (kind, options, text) in enumerate(_blocks(docstring)):
                if kind == "testoutput":
                    flags = options.get("options", "")
                    yield _Example.from_parent(
                        self, name=f"{name}[{number // 2}]", code=code, output=text, flags=flags
                    )
                elif "kernel_wrapper" in options.get("template", ""):
                    code = _AS_KERNEL.format(textwrap.indent(text, "    "))
                else:
                    code = text


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path: Path, parent: Any) -> pytest.Dir:
    """Not as a package, which pytest would import."""
    return pytest.Dir.from_parent(parent, path=path)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: Any) -> pytest.File:
    return _Docstrings.from_parent(parent, path=module_path)
