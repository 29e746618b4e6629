import itertools
import re
import runpy
import textwrap

import pytest

from anytile import runtime

_HEADER = """\
import numpy as np
import anytile.cutile as ct
import anytile.tilelang as tilelang
import anytile.tilelang.language as T
import anytile.triton as triton
import anytile.triton.language as tl
f32, i32 = np.float32, np.int32
"""
_KINDS = "out-of-bounds|race|undefined-value|overflow|unwritten|nan|not-associative|autotune"
_MARK = re.compile(rf"# ((?:{_KINDS}|, )+)$")


@pytest.fixture
def following(torch):
    """Follows `torch.empty`, as `anytile check` does."""
    from anytile.compat.unwritten import Following

    with Following():
        yield


@pytest.fixture
def verify(tmp_path):
    """Checks a program. Its findings must name just the lines whose comments have their kinds."""
    numbers = itertools.count()

    def run(program):
        file = tmp_path / f"program{next(numbers)}.py"
        file.write_text(text := _HEADER + textwrap.dedent(program))
        with runtime.checking() as record:
            runpy.run_path(str(file))
        marks = enumerate(map(_MARK.search, text.splitlines()), 1)
        expected = {(line, kind) for line, x in marks if x for kind in x[1].split(", ")}
        named = {(at.line, x.kind) for x in record.findings for at in (x.location, x.related) if at}
        assert record.launches and named == expected, str(record.findings)
        return list(record.findings)

    return run
