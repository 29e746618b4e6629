import itertools
import runpy
import textwrap

import numpy as np
import pytest

_HEADER = """\
import anytile.triton as triton
import anytile.triton.language as tl
from anytile.triton.language.extra import libdevice
from anytile.triton.language.extra.cann import extension

@triton.jit
"""


@pytest.fixture
def kernel_of(tmp_path):
    """Makes a kernel of its parameters and the text of its body, which starts at line 8."""
    numbers = itertools.count()

    def make(parameters, body):
        file = tmp_path / f"kernel{next(numbers)}.py"
        lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
        file.write_text(f"{_HEADER}def kernel({parameters}):\n{lines}\n")
        return runpy.run_path(str(file))["kernel"]

    return make


@pytest.fixture
def evaluate(kernel_of):
    """Gives the value of an expression of the tiles `x`, `y` and `z` as an array of its type."""

    def run(expression, *arrays):
        seen = []
        lines = [
            f"{name} = tl.load({name} + tl.arange(0, {x.size})).reshape({x.shape})"
            for name, x in zip("xyz", arrays, strict=False)
        ]
        lines += [
            f"result = tl.to_tensor({expression})",
            "note((result.dtype._ir.numpy, result.shape))",
            "at = out.to(tl.pointer_type(result.dtype)) + tl.arange(0, result.numel)",
            "tl.store(at, result.ravel())",
        ]
        kernel = kernel_of(", ".join(["out", "note", *"xyz"[: len(arrays)]]), "\n".join(lines))
        out = np.zeros(1 << 17, np.uint8)
        kernel[(1,)](out, lambda x: seen.append(x), *map(np.ascontiguousarray, arrays))
        dtype, shape = seen[0]
        return out.view(dtype)[: int(np.prod(shape))].reshape(shape)

    return run
