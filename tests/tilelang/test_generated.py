"""Seeded random kernels with no races, against the same text run as ordinary Python."""

import contextlib
import itertools
import random
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import anytile.tilelang.language as T

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(3, 40))]
ROWS, COLUMNS, THREADS = 6, 8, 24
SHAPES = {
    "x": (ROWS, COLUMNS),
    "out": (THREADS, COLUMNS),
    "a": (ROWS, COLUMNS),
    "b": (COLUMNS, ROWS),
}
SHAPES |= {"c": (ROWS * COLUMNS,), "own": (4,)}


class Guarded:
    """Outside its shape, a read gives zero and a write is dropped."""

    def __init__(self, array):
        self.array = array

    def _inside(self, key):
        return all(0 <= i < n for i, n in zip(np.atleast_1d(key), self.array.shape, strict=True))

    def __getitem__(self, key):
        return int(self.array[key]) if self._inside(key) else 0

    def __setitem__(self, key, value):
        if self._inside(key):
            self.array[key] = value


def as_python(thread):
    def allocate(shape, dtype):
        return Guarded(np.zeros(shape, dtype))

    return SimpleNamespace(
        prim_func=lambda function: function,
        Tensor=lambda *declaration: None,
        Kernel=lambda *blocks, threads: contextlib.nullcontext(),
        Parallel=lambda *extents: (
            itertools.product(*map(range, extents)) if extents[1:] else range(*extents)
        ),
        get_thread_binding=lambda: thread,
        alloc_var=lambda dtype, init: init,
        **dict.fromkeys(["alloc_shared", "alloc_fragment", "alloc_local"], allocate),
        if_then_else=lambda condition, a, b: a if condition else b,
        max=max,
    )


class Writer:
    def __init__(self, seed):
        self.random, self.lines, self.names = random.Random(seed), [], itertools.count()
        self.pick = self.random.choice

    def add(self, depth, line):
        self.lines.append("    " * depth + line)

    def value(self, names, buffers, depth=2):
        """An integer from 0 to 96."""
        if depth == 0:
            return self.pick([*names, *names, str(self.random.randrange(9))])
        a, b = (self.value(names, buffers, depth - 1) for _ in range(2))
        buffer = self.pick(buffers)
        indices = ", ".join(self.index(names, n) for n in SHAPES[buffer])
        forms = [f"({a} + {b}) % 97", f"({a} - {b} * 3) % 89", f"T.max({a}, {b})", f"{a} // 2"]
        forms += [f"{buffer}[{indices}]"] * 3 + [f"({a} if {self.test(names)} else {b})"]
        return self.pick(forms)

    def index(self, names, size):
        a, b = self.pick(names), self.pick(names)
        return self.pick([a, a, f"{a} + 1", f"{a} // 2", f"({a} + {b}) % {size}", f"{a} * 2", "1"])

    def test(self, names):
        a, b = self.pick(names), self.pick(names)
        return self.pick(
            [f"{a} < {b}", f"{a} % 3 == 1", f"{a} > 2 and {b} < 9", f"not {a} & 1 or n > {b}"]
        )

    def thread_block(self, depth, names, in_loop):
        names = list(names)
        for _ in range(self.random.randint(2, 4)):
            value, fresh = self.value(names, ["x", "own"]), f"t{next(self.names)}"
            kind = self.pick(
                ["bind", "set", "set", "own", "out"] + ["if", "for", "while"] * (depth < 5)
            )
            if kind == "bind":
                self.add(depth, f"{fresh} = {value}")
                names.append(fresh)
            elif kind == "set":
                self.add(depth, f"{self.pick('uv')} = {value}")
            elif kind in ("own", "out"):
                row = "tx, " * (kind == "out")
                self.add(depth, f"{kind}[{row}{self.index(names, 4)}] += {value}")
                self.add(
                    depth,
                    "own[0], own[1], own[2], own[3] = [own[k] % 97 for k in (1, 0, 2, 3)]"
                    if kind == "own"
                    else "pass",
                )
            elif kind == "if":
                self.add(depth, f"if {self.test(names)}:")
                self.thread_block(depth + 1, names, in_loop)
                if self.random.random() < 0.5:
                    self.add(depth, "else:")
                    self.thread_block(depth + 1, names, in_loop)
            elif kind == "for":
                bounds = self.pick(
                    ["3", "n", f"{self.pick(names)} % 4", "tx % 3, 6, 2", "4, tx % 5, -1"]
                )
                self.add(depth, f"for {fresh} in range({bounds}):")
                self.thread_block(depth + 1, [*names, fresh], True)
            else:
                self.add(depth, f"{fresh} = T.alloc_var('int32', {self.pick(names)} % 4)")
                self.add(depth, f"while {fresh} > 0:")
                self.add(depth + 1, f"{fresh} -= 1")
                self.thread_block(depth + 1, [*names, fresh], True)
            if self.random.random() < 0.2:
                self.add(depth, f"if {self.test(names)} and u % 2 == 0:")
                self.add(depth + 1, self.pick(["break", "continue"] * 2 * in_loop + ["return"]))

    def threads(self):
        self.add(2, "tx, own = T.get_thread_binding(), T.alloc_local((4,), 'int32')")
        self.add(2, "u, v = T.alloc_var('int32', n), T.alloc_var('int32', tx)")
        for _ in range(2):
            self.thread_block(2, ["tx", "u", "v", "n"], False)
        self.add(2, "out[tx, 6], out[tx, 7] = u + own[0] + own[1], v + own[2] + own[3]")

    def parallel_loop(self, depth, names):
        target = self.pick(["a", "b", "c", "out"])
        one, other = self.pick([("i", "j"), ("j", "i")])
        forms = [one, one, f"{one} + 1", f"{one} * 2", f"8 - {one}", f"({one} + n) % 16"]
        indices = f"{self.pick(forms)}, {self.pick([other, f'{other} + 2'])}"
        if target == "c":
            indices = self.pick(["i * 8 + j", "j * 8 + i", "i * 9 + j + 1"])
        extents = self.pick(["6, 8", "6, 8", "8, 6", "3, 8", "6, 1", "n, 4", "2, n"])
        self.add(depth, f"for i, j in T.Parallel({extents}):")
        names, sources = [*names, "i", "j", "i", "j"], [x for x in "xabc" if x != target]
        if self.random.random() < 0.4:
            self.add(depth + 1, f"if {self.test(names)}:")
            depth += 1
        if self.random.random() < 0.3:
            self.add(depth + 1, "for k in range(j % 3 + 1):")
            depth, names = depth + 1, [*names, "k"]
        element = f"{target}[{indices}]"
        self.add(depth + 1, f"{element} = ({element} + {self.value(names, sources)}) % 97")

    def headed_loop(self):
        head = self.pick(["", "", "for s in range(n):", "if n > 3:", "if n > 5:"])
        self.add(2, head)
        self.parallel_loop(2 + bool(head), ["n", "s"] if "for" in head else ["n"])

    def walk(self, depth, names):
        """A serial loop whose index picks parts of buffers, and branches."""
        step = f"s{next(self.names)}"
        counts = ["2", "3", "4", "7", "n", "n - 7", "1, n + 1", *(f"{x} + 1" for x in names[1:])]
        self.add(depth, f"for {step} in range({self.pick(counts)}):")
        names = [*names, step]
        for _ in range(self.random.randint(1, 3)):
            inner, kind = (
                depth + 1,
                self.pick(["walk"] * (depth < 3) + ["row", "row", "part", "clear"]),
            )
            if self.random.random() < 0.4:
                tests = [f"({step} + 1) % 2 == 0", f"{step} % 3 != 1", f"{step} & 1", f"{step} > 0"]
                self.add(inner, f"if {self.pick(tests)}:")
                inner += 1
            if kind == "walk":
                self.walk(inner, names)
                continue
            target, source = self.random.sample(["a", "b"], 2)
            if kind == "clear":
                self.add(inner, f"for i, j in T.Parallel{SHAPES[target]}:")
                self.add(inner + 1, f"{target}[i, j] = 0")
                continue
            rows = [step, f"{step} % 2", f"{step} // 2", f"{step} + {self.pick(names[1:])}"]
            held = f"t{next(self.names)}"
            self.add(inner, f"{held} = {target}[{self.pick([*rows, '0'])}, 1]")
            self.add(inner, "for i, j in T.Parallel(6, 8):")
            self.add(inner + 1, f"if i < {1 if kind == 'row' else 2} and j < {self.pick('58n')}:")
            element = f"{target}[{self.pick(rows)} + i, j]"
            read = f"{source}[{self.pick(rows)}, j] + x[i, {step}] + {held}"
            self.add(inner + 2, f"{element} = ({element} * 3 + {read}) % 97")

    def walks(self):
        self.tiles(lambda: self.walk(2, ["n"]), 3)

    def over_rows(self):
        """A serial loop around parallel ones, whose iterations may or may not be independent."""
        self.add(2, f"for r in range({self.pick('6643')}):")
        self.add(3, f"held = {self.pick(['r + n', 'x[r, 1]', 'c[r]', 'a[r, 0]'])}")
        for _ in range(self.random.randint(1, 2)):
            target = self.pick(["a[r, j]", "a[r, j]", "b[j, r]", "a[5 - r, j]", "a[r // 2, j]"])
            others = ["b[j, r]", "x[r, j]", "c[r * 8 + j]", "a[r, j]", "b[j, (r + 5) % 6]", "held"]
            test = self.pick([None, None, "r < n - 1", "held % 2 == 0"])
            for head in [f"if {test}:", "else:"][: self.pick([1, 2])] if test else [""]:
                self.add(3, head)
                self.add(3 + bool(head), "for j in T.Parallel(8):")
                read = " + ".join(self.random.sample(others, 2))
                self.add(4 + bool(head), f"{target} = ({target} * 3 + {read} + j) % 97")

    def divided(self):
        row = self.pick(["i // 2", "i % 2", "i % 3", "i // 4", "(i + 1) // 2", "i"])
        column = self.pick(["j // 4", "j % 2", "j % 4 // 2", "(i * 8 + j) % 16 // 4", "j // 3"])
        target = self.pick([f"a[{row}, {column}]", f"c[{row} * 8 + {column}]"])
        self.add(2, "for i, j in T.Parallel(6, 8):")
        self.add(3, f"{target} = T.max({target}, x[i, j] * {self.pick('123')} + b[j, i])")

    def rows(self):
        self.tiles(lambda: self.pick([self.over_rows, self.over_rows, self.divided])(), 4)

    def arrays(self):
        """Loops over a thread's arrays, one of which may be only a temporary."""
        self.add(2, "tx, own = T.get_thread_binding(), T.alloc_local((4,), 'int32')")
        self.add(2, "long, u = T.alloc_local((24,), 'int32'), T.alloc_var('int32', n)")
        for _ in range(3):
            self.add(2, f"for s in range({self.pick('46')}):")
            guard = self.pick(["", "", "", "if tx % 3 > 0:", "if s > 0:"])
            self.add(3, guard)
            self.add(3 + bool(guard), f"for k in range({self.pick('4443')}):")
            self.add(4 + bool(guard), f"own[k] = {self.value(['tx', 's', 'k'], ['x'], 1)}")
            self.add(3, "for k in range(4):")
            target = self.pick(["long[s * 4 + k]", "long[s * 4 + k]", "long[k * 6 + s]"])
            index = self.pick(["k", "3 - k", "(tx + k) % 4", "tx % 5", "k // 2"])
            self.add(4, f"{target} = ({target} * 3 + own[{index}]) % 97")
            self.add(2, self.pick(["", "", "u += own[1]"]))
        self.add(2, "for k in range(24):")
        self.add(3, "u = (u * 7 + long[k]) % 1009")
        self.add(2, "out[tx, 0] = u")

    def tiles(self, add_loop=None, count=6):
        for name, scope in zip("abc", ["fragment", "shared", "fragment"], strict=True):
            self.add(2, f"{name} = T.alloc_{scope}({SHAPES[name]}, 'int32')")
        for _ in range(count):
            (add_loop or self.headed_loop)()
        self.add(2, "for i, j in T.Parallel(6, 8):")
        self.add(3, "out[i + 18, j] = a[i, j] + 100 * b[j, i] + 10000 * c[i * 8 + j]")


def check(style, seed, run, tmp_path):
    writer = Writer(seed)
    x_type, out_type = (f"T.Tensor({SHAPES[name]}, 'int32')" for name in ("x", "out"))
    writer.add(0, "@T.prim_func")
    writer.add(
        0,
        f"def kernel(x: {x_type}, n: int32, out: {out_type}):",
    )
    writer.add(1, f"with T.Kernel(1, threads={THREADS}):")
    style(writer)
    (path := tmp_path / "generated.py").write_text("\n".join(writer.lines) + "\n")

    def load(language):
        return runpy.run_path(str(path), {"T": language, "int32": T.int32})["kernel"]

    x = np.random.default_rng(seed).integers(0, 12, SHAPES["x"], np.int32)
    expected = np.zeros(SHAPES["out"], np.int32)
    for thread in range(THREADS if style in (Writer.threads, Writer.arrays) else 1):
        load(as_python(thread))(Guarded(x), 5, Guarded(expected))
    np.testing.assert_array_equal(run(load(T), x, 5, np.zeros_like(expected)), expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_threads_that_branch_and_loop_apart(seed, run, tmp_path):
    check(Writer.threads, seed, run, tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_parallel_loops_over_buffers(seed, run, tmp_path):
    check(Writer.tiles, seed, run, tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_serial_loops_that_walk_through_buffers(seed, run, tmp_path):
    check(Writer.walks, seed, run, tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_over_rows_and_divided_indices(seed, run, tmp_path):
    check(Writer.rows, seed, run, tmp_path)


@pytest.mark.parametrize("seed", SEEDS)
def test_loops_over_the_arrays_of_a_thread(seed, run, tmp_path):
    check(Writer.arrays, seed, run, tmp_path)
