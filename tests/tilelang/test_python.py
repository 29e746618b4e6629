"""The Python that a kernel may hold. Annotations are strings here, as in many scripts."""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np
import pytest

import anytile.tilelang.language as T
from anytile import tilelang
from anytile.errors import CompileError


def result_of(body, size=8, threads=1, dtype="int32"):
    body = T.macro(body)

    @T.prim_func
    def kernel(out: T.Tensor((size,), dtype), n: T.int32):
        with T.Kernel(1, threads=threads):
            body(out, n)

    tilelang.compile(kernel)(out := np.zeros(size, dtype), 3)
    return out.tolist()


def test_python_iterables_unroll_and_range_does_not():
    def body(out, n):
        weights = {name: 2**k for k, name in enumerate("abc")}
        for place, name in zip(reversed(range(3)), weights, strict=True):
            out[place] = weights[name]
            if place == n - 2:
                break
        for i in range(7, n, -2):
            out[i] = max(i, 6) + sum(out[k] for k in range(3))

    assert result_of(body) == [0, 2, 1, 0, 0, 9, 0, 10]


def test_a_binding_holds_the_value_that_it_was_given():
    def body(out, n):
        out[0], out[1] = 1, 2
        first = out[0]
        out[0], out[1] = out[1], out[0]
        out[2] = out[3] = out[2] + first
        step = 1
        if n > 2:
            step = 5
        out[4] = step

    assert result_of(body, 5) == [2, 1, 1, 1, 5]


def test_closures_and_macros_inside_a_kernel():
    def body(out, n):
        @T.macro
        def put(i, value):
            if i < n:
                out[i] = value

        for i, j in T.grid(2, 2):
            put(i * 2 + j, (lambda k: k + 10 * j)(i))

    assert result_of(body, 4) == [0, 10, 1, 0]


def test_empty_loops():
    def body(out, n):
        for i in T.Parallel(0):
            out[i] = 1
        for i in T.Parallel(n - 5):
            out[i] = 2
        for i in T.serial(4, 2):
            out[i] = 3
        T.fill(out[2:2], 4)

    assert result_of(body) == [0] * 8


def test_frames_in_plain_python():
    def count_down(out, n):
        left = T.alloc_var("int32", n)
        with T.While(left[0] > 0):
            left[0] -= 1
            with T.If(left[0] % 2 == 0):
                with T.Then():
                    out[left[0]] = 7
                with T.Else():
                    out[left[0]] = 8

    assert result_of(lambda out, n: count_down(out, n), 4) == [7, 8, 7, 0]


def test_a_class_of_macros():
    @T.meta_class
    class Counter:
        def __init__(self):
            self.total = T.alloc_var("int32")

        def add(self, n):
            for i in range(n):
                self.total[0] += i + 1

    def body(out, n):
        counter = Counter()
        counter.add(n)
        out[0] = counter.total[0]

    assert result_of(body, 1) == [6]


def test_threads_leave_by_a_call():
    def body(out, n):
        t = T.get_thread_binding()
        if t >= n:
            T.thread_return()
        while True:
            out[t] += 1
            if out[t] > t:
                T.loop_break()

    assert result_of(body, 5, threads=5) == [1, 2, 3, 0, 0]


def test_a_long_chain_of_bindings():
    def body(out, n):
        value = n
        for _ in [None] * 1000:
            value = (value * 3 + 1) % 1009
        out[value % 2] = value

    value = 3
    for _ in range(1000):
        value = (value * 3 + 1) % 1009
    assert result_of(body, 2)[value % 2] == value


@pytest.mark.parametrize("size", [3, 40])
def test_a_buffer_of_dynamic_size(size):
    n = T.dynamic("n")

    @T.prim_func
    def kernel(x: T.Tensor((n,), "int32")):
        with T.Kernel(1):
            tile = T.alloc_shared((n,), "int32")
            T.copy(x, tile)
            for i in T.Parallel(n):
                x[i] = tile[n - 1 - i]

    tilelang.compile(kernel)(x := np.arange(size, dtype=np.int32))
    assert x.tolist() == list(reversed(range(size)))


def test_the_example_in_the_manual(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "tilelang.md").read_text()
    (path := tmp_path / "example.py").write_text(re.search("```python\n(.*?)```", manual, re.S)[1])
    exec(compile(path.read_text(), path, "exec"), {})


@T.macro
def counted(calls, holds):
    calls[0] += 1
    return holds


def test_a_macro_in_the_test_of_a_loop_runs_each_time():
    def body(out, n):
        i = T.alloc_var("int32")
        while counted(out, i < n):
            i += 1
            if i > 20:
                break
        out[1] = i

    assert result_of(body, 2) == [4, 3]


def test_an_operand_that_python_would_not_reach_has_no_effect():
    def body(out, n):
        out[1] = n > 5 and counted(out, True)
        out[2] = n > 2 or counted(out, False)
        out[3] = n > 2 and counted(out, n > 1) and n < 4
        if n > 2 and (seen := out[0]) > 0:
            out[4] = seen

    assert result_of(body, 5) == [1, 0, 1, 1, 1]


def test_membership_of_a_run_time_value():
    def body(out, n):
        out[0], out[1], out[2] = n in (1, 3), n not in [1, 3], n in range(3)
        out[3] = out[0] in {1, 2}

    assert result_of(body, 4) == [1, 0, 0, 1]


@T.macro
def leave_if(condition, leave):
    if condition:
        leave()


def test_a_macro_leaves_its_callers_loop_and_kernel():
    def body(out, n):
        t = T.get_thread_binding()
        leave_if(t > n, T.thread_return)
        for _ in T.serial(2):
            for i in T.serial(9):
                leave_if(i > t, T.loop_break)
                out[t] += 1
        if t == 0:
            T.evaluate(T.thread_return())
        out[t] += 10

    assert result_of(body, 5, threads=5) == [2, 14, 16, 18, 0]


def test_slices_that_overlap_from_one_iteration_to_the_next():
    def body(out, n):
        own = T.alloc_local(5, "int32")
        for k in T.serial(4):
            own[k : k + 2] += 1
        T.copy(own, out)
        out[1:1] = 9

    assert result_of(body, 5) == [1, 2, 2, 2, 1]


def test_equal_atomics_in_one_statement_each_happen():
    def body(out, n):
        out[1] = sum(T.atomic_add(out[0], 1, return_prev=True) for _ in "abc")

    assert result_of(body, 2) == [3, 3]


def test_a_range_of_64_bits_has_an_index_of_64_bits():
    def body(out, n):
        for i in T.Parallel(T.int64(4)):
            out[i] = i * 2**30 >> 30
        for i in T.serial(T.int64(4)):
            out[4] = i * 2**30 >> 30
        for i in T.serial(0, 2**33, 2**30):
            out[5] = i >> 30
        out[6] = T.ceildiv(T.int64(2**30), 1) * n >> 30

    assert result_of(body, 7) == [0, 1, 2, 3, 3, 7, 3]


def test_membership_where_the_container_or_a_tuple_is_of_run_time():
    def body(out, n):
        out[0], out[1], out[2] = 3 in {n: 1}, (n, 1) in {(3, 1)}, (n, 1) in [(3, 2), (3,)]
        out[3], out[4] = 3 not in (0, n), {n: 7}.get(n)

    assert result_of(body, 5) == [1, 1, 0, 0, 7]


def test_and_and_or_give_the_operand_that_decides():
    def body(out, n):
        out[1], out[2], out[3], out[4] = n or 5, n and 5, (n > 2 and 5) or 7, (n - 3) or n + 1
        out[5] = n or counted(out, 9)
        out[6] = n and counted(out, 9)

    assert result_of(body, 7) == [1, 3, 5, 5, 4, 3, 9]


def test_a_variable_that_no_name_holds_is_its_value():
    def body(out, n):
        held, named = [T.alloc_var("int32")], T.alloc_var("int32")
        if held[0]:
            out[0] = 1
        out[1], out[2], out[3] = held[0] == 0, not held[0], held[0] and n > 0
        out[4], out[5] = held[0] in (0, 1), (named := named + 1) == 1

    assert result_of(body, 6) == [0, 1, 1, 0, 1, 1]


def test_a_slice_compares_by_its_elements():
    def body(out, n):
        out[1] = 5
        out[0:2] = T.if_then_else(out[0:2] == 0, 1, 2)

    assert result_of(body, 2) == [1, 2]


def test_nested_targets_are_read_before_any_is_stored():
    def body(out, n):
        out[0], out[1], out[2] = 1, 2, 3
        out[2], (out[0], out[1]) = out[0], (out[2], out[1])
        out[0], out[2] = out[3], out[4] = out[2], out[0]

    assert result_of(body, 5) == [1, 2, 3, 1, 3]


def test_a_numpy_number_is_stored_to_a_variable():
    def body(out, n):
        kept = T.alloc_var("int32", 5)
        for _ in range(n - 3):
            kept = np.int32(1)
        out[0] = kept

    assert result_of(body, 1) == [5]


def test_a_binding_of_a_scalar_argument_does_not_outlast_its_loop():
    def body(out, n):
        for _ in range(3):
            n = n * 2
        out[0] = n

    with pytest.raises(CompileError, match="`n` is used outside the loop"):
        result_of(body)


def test_an_atomic_in_a_test_happens_once():
    def body(out, n):
        out[1] = 0 <= T.atomic_add(out[0], 1, return_prev=True) < 1
        out[2] = T.atomic_add(out[0], 1, return_prev=True) > 0 and False
        out[3] = T.atomic_add(out[0], 1, return_prev=True) or 9

    assert result_of(body, 4) == [3, 1, 0, 2]


def test_iterations_do_not_share_a_buffer_that_each_allocates():
    def body(out, n):
        for k in range(4):
            passed = T.alloc_shared(1, "int32")
            passed[0] = k
            out[k] = passed[0]

    assert result_of(body, 4) == [0, 1, 2, 3]


def test_a_vector_of_indices_may_overlap_the_next_iterations():
    def body(out, n):
        steps, own = T.alloc_local(2, "int32"), T.alloc_local(5, "int32")
        steps[1] = 1
        at = steps[0:2] + 0
        for k in range(4):
            own[k + at] += 1
        T.copy(own, out)

    assert result_of(body, 5) == [1, 2, 2, 2, 1]


def test_large_literals_and_powers_keep_their_digits():
    def body(out, n):
        out[0], out[1], out[2] = T.float64(1e300), 1e20, 3 ** (n + 17)
        for i in T.serial(T.uint32(3 * 10**9), T.uint32(3 * 10**9 + 2)):
            out[3] = i

    assert result_of(body, 4, dtype="float64") == [1e300, 1e20, 3**20, 3 * 10**9 + 1]


def test_four_bit_integers_wrap_wherever_they_are_made():
    def body(out, n):
        out[0] = T.reinterpret(T.cast(n - 4, "int4"), "uint4")
        out[1] = T.reinterpret(T.cast(n + 12, "uint4"), "int4")
        out[2] = T.IntImm("int4", 9)
        parts, total = T.alloc_fragment(4, "int4"), T.alloc_fragment(1, "int4")
        T.fill(parts, n)
        T.reduce_sum(parts, total)
        T.cumsum(parts)
        out[3], out[4] = total[0], parts[2]

    assert result_of(body, 5) == [15, -1, -7, -4, -7]
