"""A faulty kernel gets an error that shows its file, line, a caret and a hint."""

import traceback

import numpy as np
import pytest

import anytile.triton as triton
from anytile.errors import CompileError

PRELUDE = "i = tl.arange(0, 4)\nx = tl.load(p + i)\n"

# The body, what the carets are under, and words of the message.
FAULTS = [
    ("y = x + tl.arange(0, 8)", "x + tl.arange(0, 8)", "[4] and [8] do not broadcast"),
    ("y = x & 1", "x & 1", "invalid operands of type fp32"),
    ("y = i.to(tl.int8) + 300", "i.to(tl.int8) + 300", "300 is out of range for int8"),
    ("y = i // i.to(tl.uint32)", "i // i.to(tl.uint32)", "different signedness"),
    ("y = tl.arange(0, n)", "tl.arange(0, n)", "must be known when the kernel is compiled"),
    ("y = n in {2, 3}", "n in {2, 3}", "must be known when the kernel is compiled"),
    ("y = tl.arange(4, 4)", "tl.arange(4, 4)", "is empty"),
    ("y = tl.zeros((4, 2.5), x.dtype)", "tl.zeros((4, 2.5), x.dtype)", "must be an integer"),
    (
        "y = tl.zeros((2**20, 2**20), x.dtype)",
        "tl.zeros((2**20, 2**20), x.dtype)",
        "past the limit",
    ),
    ("y = x.to('fp16')", "x.to('fp16')", "expected a type"),
    ("y = x.to(tl.int8, bitcast=True)", "x.to(tl.int8, bitcast=True)", "cannot bitcast fp32"),
    ("y = x.to(tl.float64, 'rtz')", "x.to(tl.float64, 'rtz')", "does not apply"),
    ("y = x.to(tl.float16, 'up')", "x.to(tl.float16, 'up')", "cannot be 'up'"),
    ("y = tl.exp(i)", "tl.exp(i)", "exp() is for floats, not int32"),
    ("y = tl.sum(x, 1)", "tl.sum(x, 1)", "invalid axis 1"),
    ("y = x.reshape(3)", "x.reshape(3)", "cannot reshape [4] to [3]"),
    ("y = x.broadcast_to(2, 1)", "x.broadcast_to(2, 1)", "does not broadcast"),
    ("y = x[4]", "x[4]", "index 4 is outside"),
    ("y = x[2:2]", "x[2:2]", "must be positive"),
    ("y = tl.dot(x[None], x[None])", "tl.dot(x[None], x[None])", "[1, 4] and [1, 4]"),
    ("y = tl.load(i)", "tl.load(i)", "expected a pointer, not int32[4]"),
    ("y = tl.load(None)", "tl.load(None)", "expected a pointer, not None"),
    ("y = p + x", "p + x", "must be of integers"),
    ("y = p * 2", "p * 2", "pointer<fp32>"),
    ("tl.store(p, x)", "tl.store(p, x)", "cannot write a tile of shape [4]"),
    ("tl.atomic_or(p, 1)", "tl.atomic_or(p, 1)", "does not support fp32"),
    (
        "d = tl.make_tensor_descriptor(p, [4], [1], [4])\nd.atomic_max([0], x)",
        "d.atomic_max([0], x)",
        "does not support fp32",
    ),
    ("y = tl.program_id(3)", "tl.program_id(3)", "no axis 3"),
    ("if x > 0:\n    pass", "x > 0", "more than one element"),
    ("for j in range(x):\n    pass", "range(x)", "must be of integers"),
    ("for j in tl.static_range(n):\n    pass", "tl.static_range(n)", "must be known"),
    ("for j in tl.static_range(10**9):\n    pass", "tl.static_range(10**9)", "past the limit"),
    ("if n > 0:\n    y = 1\nz = y", "y", "not assigned on every path"),
    ("y = -1\nif n > 0:\n    y = 2**31\nz = y", "y", "uint32 on one path and int32"),
    ("for j in range(n):\n    y = 1\nz = y", "y", "only inside the loop"),
    ("for j in range(n):\n    x = x.to(tl.float16)", "x", "fp32[4] before the loop"),
    ("while True:\n    if n:\n        break\n    y = 1\nz = y", "y", "only inside the loop"),
    ("y = tl.sum(x, axes=0)", "tl.sum(x, axes=0)", "axes"),
    ("y = tl.lod(p)", "tl.lod", "did you mean `load`"),
    ("y = x.summ()", "x.summ", "did you mean `sum`"),
    ("y = z", "z", "`z` is not defined"),
    ("x[0] = 1", "x[0]", "cannot assign"),
    ("import os", "import os", "`import` is not supported"),
]


def failure(kernel):
    with pytest.raises(triton.CompilationError) as caught:
        kernel[(1,)](np.zeros(4, np.float32), 2)
    return caught.value


@pytest.mark.parametrize(("body", "culprit", "words"), FAULTS)
def test_fault(kernel_of, body, culprit, words):
    kernel = kernel_of("p, n", PRELUDE + body)
    error = failure(kernel)
    message, source, carets, hint = str(error).splitlines()
    line = 10 + [text.strip() for text in body.splitlines()].index(source.strip())
    assert message.startswith(f"{kernel.fn.__code__.co_filename}:{line}: ")
    assert source[carets.index("^") : len(carets)] == culprit
    assert hint.startswith("  hint: ")
    assert words in message + hint
    assert isinstance(error, CompileError)


def test_the_traceback_shows_callers_in_the_kernel_and_not_the_compiler(kernel_of):
    error = failure(kernel_of("p, n", "def helper(x):\n    return x.T\nhelper(n)"))
    printed = "".join(traceback.format_exception(error))
    assert "kernel0.py:9: cannot transpose" in printed
    assert "called from" in printed and "kernel0.py:10" in printed
    assert "frontend" not in printed and "_language" not in printed
    frames = traceback.extract_tb(error.__traceback__)
    assert {frame.name for frame in frames} <= {"failure", "launch", "_dispatch"}


def test_endless_recursion_is_refused(kernel_of):
    assert "nested past the limit" in str(failure(kernel_of("p, n", "f = lambda: f()\nf()")))


def test_calls_that_multiply_are_refused(kernel_of, monkeypatch):
    monkeypatch.setattr("anytile.frontend.statements.MAX_CALLS", 100)
    kernel = kernel_of("p, n", "f = lambda k: f(k - 1) + f(k - 1) if k else 1\nf(40)")
    assert "100 inlined calls" in str(failure(kernel))


def test_a_static_assertion_gives_its_message(kernel_of):
    error = failure(kernel_of("p, n", "tl.static_assert(p.dtype.is_int(), f'{p.dtype}!')"))
    assert isinstance(error, triton.compiler.errors.CompileTimeAssertionFailure)
    assert error.error_message == "pointer<fp32>!"
