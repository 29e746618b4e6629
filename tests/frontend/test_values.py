"""What a language accepts beyond its original gives Python's value, or is refused at its line.

A case is a few lines, with ` ; ` between them, that leave a number in `r`.
"""

import math
import runpy
import textwrap

import numpy as np
import pytest

from anytile import runtime
from anytile.errors import CompileError, KernelAssertionError

TYPES = {"a": "i4", "b": "i4", "half": "f2", "word": "u4", "byte": "u1", "f": "f4", "d": "f8"}
INPUTS = [
    (3, -1, 1025, 5, 200, math.nan, 0.5),
    (0, 4097, 0, 0, 0, 0, 0),
    (-4, 0, 3, 4 * 10**9, 9, 2.5, 1),
]
NAMES = ", ".join(TYPES)
PUT = """def put(items, value):
    items[0] = value
OUTER = [1, 2]
from collections import Counter
from types import SimpleNamespace as Bag
"""
PROGRAMS = {
    "triton": f"""
import anytile.triton as triton
import anytile.triton.language as tl
@triton.jit
{PUT}
@triton.jit
def kernel(out, *arrays):
    {NAMES} = [tl.load(x) for x in arrays]
    x = tl.arange(0, 4) + 10
%s
    tl.store(out, r)
run = kernel[(1,)]
""",
    "cutile": f"""
import anytile.cutile as ct
{PUT}
@ct.kernel
def kernel(out, arrays):
    {NAMES} = [ct.gather(x, 0) for x in arrays]
%s
    ct.scatter(out, 0, ct.astype(r, ct.float64))
run = lambda out, *arrays: ct.launch(None, (1,), kernel, (out, arrays))
""",
    "tilelang": f"""
import anytile.tilelang as tilelang
import anytile.tilelang.language as T
@T.macro
{PUT}
@T.macro
def body(out, {NAMES}):
%s
    out[0] = r
@T.prim_func
def kernel(
    out: T.Tensor(1, "float64"),
    {", ".join(f"{name}: T.Tensor(1, '{np.dtype(kind)}')" for name, kind in TYPES.items())},
):
    with T.Kernel(1, threads=1):
        body(out, {", ".join(f"{name}[0]" for name in TYPES)})
run = tilelang.compile(kernel)
""",
    "python": f"""
{PUT}
def run(out, *arrays):
    {NAMES} = [x.item() for x in arrays]
    x = [10, 11, 12, 13]
%s
    out[0] = r
""",
}
ALL = "triton cutile tilelang"

# cuTile itself gives a boolean for `and` and `or`, and TileLang's bindings cannot carry a total.
AS_IN_PYTHON = {
    "triton tilelang": [
        "r = a or 5",
        "r = a and 5",
        "r = a and b",
        "r = a or b or 9",
        "r = (a > 2 and 5) or 7",
        "r = a > 0 or b",
        "r = half or 2**-30",
        "r = b or half",
        "r = word or -1",
        "r = word or b",
        "r = byte or 300",
        "r = d or 0.1",
        "r = f or 2",
        "r = 0 ; y = a and (r := b)",
    ],
    "triton": [
        "r = x[a]",
        "r = -4 <= b < 4 and x[b] > 11",
        "r = b < 4 and x[b]",
        "r = 0 ; for i in range(-4, 0): r = 2 * r + x[i]",
        "r = byte if a > 0 else -1",
        "r = 1 ; y = a > 0 and (r := 5) > 0",
    ],
    "triton cutile": [
        "r = 0 ; for i in range(a): r += half",
        "r = 1 ; for i in range(a - 1): r *= half",
        "r = 0 ; for i in range(a): r += byte",
        "r = 0 ; for i in range(a): r = half",
        "r = 0.1 ; for i in range(a): r += d",
        "r = 0 ; for i in (1, 2, 3): ;     if i <= a: r += half",
        "r = half if a > 0 else 4097",
        "r = max(v + 1 for v in (a, b))",
        "p = [a] ; for i in range(a): p[0] += 1 ; r = p[0]",
    ],
    "tilelang": [
        "r = max(f, 1)",
        "r = max(1, f)",
        "r = min(b, word)",
        "r = max(half, 4097)",
        "r = -1 ; if a > 0: r = word",
        "r = b ; if a > 0: r = half",
    ],
    ALL: [
        "r = not a",
        "r = not f",
        "r = 4097 ; if a > 0: r = half",
        "p = [1, 2] ; q = p ; q[0] = 9 ; r = p[0]",
        "p = q = [1, 2] ; q[0] = 9 ; r = p[0]",
        "p = [a, b] ; put(p, 9) ; r = p[0]",
        "p = [a] ; q = (p, 1) ; p[0] = 9 ; r = q[0][0]",
        "p = [a] ; q = p ; q.append(4) ; r = len(p)",
        "p = [a] ; q = p[:] ; q[0] = 9 ; r = p[0]",
        "p = list(OUTER) ; q = p ; q[0] = 9 ; r = p[0] + OUTER[0]",
        "p = {1: a} ; q = p ; q[1] = 9 ; r = p[1]",
        "p = [b] ; if a > 0: p[0] = 9 ; r = p[0]",
        "p = {1: b} ; if a > 0: p[1] = 9 ; r = p[1]",
        "p = Counter() ; p[1] = b ; if a > 0: p[1] = 9 ; r = p[1] + p[2]",
        "g = (v for v in (a, b)) ; r = sum(g) + sum(g)",
        "g = (v + a for v in (1, 2)) ; a = b ; r = sum(g)",
        "r = next(v + a for v in (1, 2, 3) if v > 1)",
        "y = any((r := v) is not None for v in (a, b))",
        "y, *p = a, 1, 2 ; q = p ; q[0] = 9 ; r = p[0]",
    ],
}
# The last line but one is at fault, unless it is the only one.
REFUSED = {
    "triton": [
        ("r = max(x)", "cannot iterate"),
        ("r = x[[1]]", "a list cannot index"),
        ("r = x[a > 0]", "a boolean cannot be an index"),
        ("r = word.to(tl.uint64) or b", "no type holds"),
        ("p = [[0]] * 2 ; p[0][0] = 9 ; r = p[1][0]", "another variable may hold"),
    ],
    "triton cutile": [
        ("p = [a] ; for i in range(a): list.append(p, i) ; r = len(p)", "cannot change"),
        ("p = Bag(x=1) ; if a > 0: Bag.__init__(p, x=2) ; r = p.x", "cannot change"),
        ("p = Bag(x=1) ; q = p if a > 0 else Bag(x=1) ; q.x = 9 ; r = p.x", "another variable"),
    ],
    "tilelang": [
        ("y = 0 ; for i in range(a): y += 1 ; r = y ; pass", "outside the loop"),
        ("y = 0 ; for i in range(a): y = half ; r = y ; pass", "outside the loop"),
        ("p = [0] ; for i in range(a): p[0] += 1 ; r = p[0] ; pass", "outside the loop"),
    ],
    ALL: [
        ("p = [a] ; q = p if a > 0 else [b] ; r = q is p ; pass", "only the device knows"),
        ("p = [1] ; q = p if a > 0 else [1] ; q[0] = 9 ; r = p[0]", "another variable may hold"),
        ("p = OUTER ; p[0] = 9 ; r = OUTER[0]", "another variable may hold"),
        ("p = [a] ; q = p ; if a > 0: q[0] = 9 ; r = p[0]", "another variable may hold"),
        ("p = [a] ; for i in range(a): put(p, i) ; r = p[0]", "another variable may hold"),
        ("p = [a] ; g = (v for v in p) ; if a: p[0] = 9 ; r = sum(g)", "another variable may hold"),
        ("p = [a] ; g = lambda q=p: q[0] ; if a: p[0] = 9 ; r = g()", "another variable may hold"),
        ("p = [1] ; q = p if a > 0 else [2] ; q[0] = 9 ; r = p[0]", "another variable may hold"),
    ],
}


def by_language(table):
    return [(x, case) for key, cases in table.items() for x in key.split() for case in cases]


@pytest.fixture
def results(tmp_path):
    def of(language, case, simulator="1"):
        file = tmp_path / f"in_{language}.py"
        file.write_text(PROGRAMS[language] % textwrap.indent(case.replace(" ; ", "\n"), "    "))
        out = np.zeros((len(INPUTS), 1))
        with runtime.interpreting(simulator):
            run = runpy.run_path(str(file))["run"]
            for row, numbers in zip(out, INPUTS, strict=True):
                run(row, *(np.array([x], t) for x, t in zip(numbers, TYPES.values(), strict=True)))
        return out.ravel()

    return of


@pytest.mark.parametrize(("language", "case"), by_language(AS_IN_PYTHON))
def test_a_case_gives_pythons_value(results, language, case):
    np.testing.assert_array_equal(results(language, case), results("python", case))


@pytest.mark.parametrize(("language", "refusal"), by_language(REFUSED))
def test_a_case_is_refused_at_its_line(results, language, refusal):
    case, words = refusal
    with pytest.raises(CompileError, match=words) as caught:
        results(language, case)
    place = caught.value.location
    place = place.caller if "put(" in case else place
    assert place.excerpt()[0].strip() == case.split(" ; ")[-2:][0]


@pytest.mark.parametrize("simulator", ["1", "", "cuda"])
@pytest.mark.parametrize("index", ["b", "a - 1", "word", "a.to(tl.int64) << 32"])
def test_a_run_time_index_past_either_end_fails_at_its_line(results, index, simulator):
    with pytest.raises(KernelAssertionError, match="outside an axis of size 4") as caught:
        results("triton", f"r = x[{index}]", simulator)
    assert caught.value.location.excerpt()[0].strip() == f"r = x[{index}]"


def test_a_negative_power_of_two_fails_as_in_numpy(results):
    assert results("triton", "r = 2 ** (a + 4)").tolist() == [128, 16, 1]
    with pytest.raises(KernelAssertionError, match="negative exponent"):
        results("triton", "r = 2**a")


@pytest.mark.parametrize(
    ("language", "case", "expected"),
    [
        ("cutile", "r = a or 5", [1, 1, 1]),
        ("triton", "p = [a] ; q = p ; q += [4] ; r = len(p)", [1, 1, 1]),
        ("triton", "y = a > 0 and tl.atomic_add(out, 1) > 0 ; r = tl.load(out)", [1, 1, 1]),
        ("triton", "r = ~(a > 0 and 1)", [0, 1, 1]),
        ("triton", "r = 2 ; if not (a or True): tl.static_assert(False)", [2, 2, 2]),
        ("triton", "r = [1, 2] + (3,) == (1, 2, 3) and isinstance([a], tuple)", [1, 1, 1]),
    ],
)
def test_what_an_original_accepts_keeps_its_result(results, language, case, expected):
    assert results(language, case).tolist() == expected


def test_an_operand_that_python_would_not_reach_has_no_effect(results):
    case = "y = a and tl.atomic_add(out, 1) ; r = tl.load(out)"
    assert results("triton", case).tolist() == [1, 0, 1]
