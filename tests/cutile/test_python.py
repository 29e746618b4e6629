"""The Python that a kernel may use."""

import contextlib
import dataclasses
import enum
import functools
import math
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

import anytile.cutile as ct
from anytile.errors import KernelAssertionError


def log(x, value):
    ct.scatter(x, ct.atomic_add(x, 0, 1) + 1, value)
    return value


@pytest.fixture
def logged(run):
    def logged(kernel, *arguments):
        x = np.zeros(32, np.int32)
        run(kernel, x, *arguments)
        return x[1 : 1 + x[0]].tolist()

    return logged


def test_and_and_or_skip_what_they_need_not_run(logged):
    def kernel(x, n):
        if n > 5 and log(x, 1):
            log(x, 2)
        if n > 5 or log(x, 0) or log(x, 3) or log(x, 4):
            log(x, not n)

    assert logged(kernel, 2) == [0, 3, 0]
    assert logged(kernel, 9) == [1, 2, 0]


@pytest.mark.parametrize("n", [1, 2])
def test_and_gives_a_boolean_once_a_tile_is_involved(logged, n):
    def kernel(x, n, FLAG: ct.Constant[bool]):
        log(x, n and 5)
        log(x, FLAG and n + 5)

    assert logged(kernel, n, True) == [1, 1]


def test_loops_with_break_continue_and_return(logged):
    def first_square_above(n):
        i = 0
        while True:
            if i * i > n:
                return i * i
            i += 1

    def kernel(x, n):
        for i in range(n, 0, -3):
            if i in (14, 8):
                continue
            if (i, n) == (5, 20):
                break
            log(x, first_square_above(i))

    assert logged(kernel, 20) == [25, 25, 16]


def test_a_number_that_a_loop_changes_is_an_int32(logged):
    def kernel(x, n):
        total, best = 0, -math.inf
        for i in range(n):
            total += ct.int8(100)
            best = ct.maximum(best, ct.arange(2, dtype=ct.float32) + i)
        log(x, total)
        log(x, ct.sum(best).astype(ct.int32))

    assert logged(kernel, 3) == [300, 5]


@contextlib.contextmanager
def bracket(x, n):
    log(x, n)
    yield n + 1
    if n > 10:
        log(x, -n)


def test_a_context_manager_cleans_up_after_a_break(logged):
    def kernel(x, n):
        for i in range(n):
            with bracket(x, 10 + i) as outer, bracket(x, outer):
                if i == 1:
                    break

    assert logged(kernel, 5) == [10, 11, -11, 11, 12, -12, -11]


@dataclasses.dataclass(frozen=True)
class Interval:
    low: int
    high: int

    @property
    def size(self):
        return self.high - self.low if self.high > self.low else 0

    def __or__(self, other):
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def __call__(self, x):
        return self.low <= x < self.high


def test_dataclasses(logged):
    def kernel(x, interval):
        for i in range(3):
            interval |= dataclasses.replace(interval, high=i * 4)
            log(x, interval.size)
            log(x, interval(6))

    assert logged(kernel, Interval(5, 2)) == [0, 0, 0, 0, 3, 1]


class Mode(enum.Enum):
    DOUBLE = 2


def test_closures_partials_and_enums(logged):
    @ct.function
    def scale(factor, value):
        return value * factor.value if value else -1

    def kernel(x, n, mode: ct.Constant):
        def shifted(value):
            return functools.partial(scale, mode)(value + n)

        log(x, shifted(1))
        n = -1
        log(x, shifted(1))

    assert logged(kernel, 3, Mode.DOUBLE) == [8, -1]


@pytest.mark.parametrize(("n", "expected"), [(0, [31, 30, 0]), (3, [7, 15, 6])])
def test_closures_of_one_function_are_merged(logged, n, expected):
    def adder(amount, factor):
        def add(value, factor=factor):
            return (value + amount) * factor

        factor = -1
        return add

    def kernel(x, n):
        add = adder(30, 1) if n == 0 else adder(n + 3, 1)
        log(x, add(1))
        if n:
            add = adder(5, n)
        log(x, add(0))
        total = adder(0, 1)
        for i in range(n):
            total = adder(total(i + 1), 1)
        log(x, total(0))

    assert logged(kernel, n) == expected


def test_a_constant_leaves_an_endless_loop(logged):
    def kernel(x, n):
        size, count = 0, 0
        while True:
            count += 1
            if count > n:
                size = 4
                break
            size += 1
        log(x, ct.sum(ct.full((size,), count, ct.int32)))
        while True:
            size = 1
            if n > 5:
                break
            size = 2
            break
        log(x, size)

    assert logged(kernel, 2) == [12, 2] and logged(kernel, 6) == [28, 1]


def test_static_evaluation(logged):
    table, traced = np.array([3, 1, 4]), []

    def kernel(x, n, k: ct.Constant[int]):
        ct.static_assert(k > 0, 1 // 0)
        ct.static_eval(traced.append(f"{k} {n} {x}"))
        log(x, ct.static_eval(sum(int(item) * n for item in table[:k])))
        for i, item in ct.static_iter(enumerate(table.tolist())):
            log(x, ct.ensure_constant((10, 20, 30)[i] + item))

    assert logged(kernel, 5, 2) == [20, 13, 21, 34]
    assert traced == ["2 <tile[int32, ()]> <array[int32, (?,)]>"]


@pytest.mark.parametrize("n", [1, 16, 7])
def test_a_value_that_is_specialised_on_acts_like_any_other(logged, n):
    def kernel(x, n):
        ct.static_assert(n.dtype == ct.int32)
        log(x, (ct.int8(127) + n) * n)

    assert logged(kernel, n) == [(127 + n) * n]


@dataclasses.dataclass
class Counter:
    counts: list
    total: int = 0

    def bump(self):
        self.counts[0] += 1
        self.total += 1


def test_a_helper_changes_an_object_outside_of_device_loops_or_one_made_in_them(logged):
    def kernel(x, n):
        counter, sums = Counter([0]), [0]
        counter.bump()
        for _ in range(n):
            fresh = Counter([5])
            fresh.bump()
            sums[0] += fresh.counts[0]
        log(x, counter.counts[0] + counter.total + sums[0])

    assert logged(kernel, 3) == [20]


def test_a_list_with_one_holder_is_updated_through_loops_and_branches(logged):
    def made(n):
        items = [n, 1]
        if n > 5:
            return [0, 0]
        return items

    def kernel(x, n):
        first, second = made(n), [[0], [10]]
        for _ in range(n):
            first[0] += 1
            if first[0] > 4:
                second[1][0] += 1
        first[1] += 1
        first += second[1]
        second.append(0)
        for item in first:
            log(x, item)

    assert logged(kernel, 3) == [6, 2, 12]


def test_a_loop_over_a_list_sees_assignments_to_later_items(logged):
    def kernel(x, n):
        sums = [n, 1, 1, 1]
        for i, item in enumerate(sums):
            sums[(i + 1) % 4] += log(x, item)

    def repeated(x, n):
        sums = [n, 1]
        for _ in range(2):
            for i, item in enumerate(sums):
                sums[1 - i] += log(x, item)

    assert logged(kernel, 3) == [3, 4, 5, 6]
    assert logged(repeated, 3) == [3, 4, 7, 11]


def test_a_walrus_in_a_comprehension_assigns_to_the_functions_variable(logged):
    def kernel(x, n):
        total = last = 0
        for _ in range(n):
            [total := total + k for k in (1, 2, n) if (last := k) is not None]
        log(x, total)
        log(x, last)

    assert logged(kernel, 3) == [18, 3]


def test_a_chain_of_comparisons_skips_what_it_need_not_run(logged):
    def kernel(x, n):
        log(x, 2 < n < log(x, 7) < log(x, 8))

    assert logged(kernel, 2) == [0]
    assert logged(kernel, 3) == [7, 8, 1]
    assert logged(kernel, 9) == [7, 0]


def test_a_run_time_index_into_a_list_of_arrays_is_pythons(run):
    def fill(xs, first):
        ct.store(xs[first + ct.bid(0)], 0, ct.full((4,), 7, ct.int32), check_bounds=False)

    xs = [np.zeros(4, np.int32) for _ in range(3)]
    for outside in (3, -4, 1 << 32):
        with pytest.raises(KernelAssertionError, match="outside a list of 3 arrays"):
            run(fill, xs, outside)
    assert not np.any(xs)
    run(fill, xs, -2, grid=(2,))
    assert [x[0] for x in xs] == [0, 7, 7]


def set_first(items):
    items[0] = 5


def through_a_parameter(n):
    items = [0]
    if n > 2:
        set_first(items)


def through_a_closure(n):
    items = [0]

    def add():
        items[0] += n

    for _ in range(n):
        add()


def through_an_alias(n):
    first = second = {}
    if n > 2:
        first["a"] = len(second)


def through_an_alias_in_a_loop(n):
    first = second = [n]
    for _ in range(n):
        first[0] += second[0]


def through_a_method_in_a_loop(n):
    counter = Counter([0])
    for _ in range(n):
        counter.bump()


def through_a_choice(n):
    first, second = [1], [2]
    chosen = first if n > 2 else second
    chosen[0] = 5


def through_what_was_chosen(n):
    first, second = Counter([1]), Counter([1])
    _chosen = first if n > 2 else second
    second.total = 5


def through_a_choice_in_a_loop(n):
    current, other = [0], [n]
    for _ in range(n):
        current[0] += 1
        current = other


def through_a_choice_by_a_loop(n):
    current, other = [0], [n]
    for _ in range(n):
        current = other
    current.append(1)


def through_a_row_in_a_loop(n):
    row = [n]
    rows = [row]
    for _ in range(n):
        rows[0][0] += row[0]


def through_an_operator(n):
    first = second = [n]
    first += second


def through_an_attribute(n):
    items = [n]
    holder = SimpleNamespace(items=items)
    for _ in range(n):
        items[0] += holder.items[0]


def through_an_attribute_in_a_helper(n):
    holder = SimpleNamespace(items=[])
    for _ in range(n):
        (lambda: holder.items.append(1))()


def through_an_iterator(n):
    items = iter((1, 2, 3))
    for _ in range(n):
        next(items)


def through_a_loop_over_an_iterator(n):
    pairs, total = zip((1, 2), (3, 4), strict=True), 0
    for _ in range(n):
        for a, b in pairs:
            total += a * b


def through_an_array(n):
    counts = np.zeros(1, int)
    for _ in range(n):
        counts[0] += 1


SEEN = []


def note(own=[]):  # noqa: B006
    (SEEN if own is None else own).append(1)


def through_a_global_in_a_helper(n):
    for _ in range(n):
        note(None)


def through_a_default_in_a_helper(n):
    for _ in range(n):
        note()


def through_a_deque(n):
    items = deque((1, 2))
    for _ in range(n):
        items.rotate()


@pytest.mark.parametrize(
    "kernel",
    [
        through_a_choice,
        through_what_was_chosen,
        through_a_choice_in_a_loop,
        through_a_choice_by_a_loop,
        through_a_row_in_a_loop,
        through_an_operator,
        through_an_attribute,
        through_an_attribute_in_a_helper,
        through_an_iterator,
        through_a_loop_over_an_iterator,
        through_an_array,
        through_a_deque,
        through_a_global_in_a_helper,
        through_a_default_in_a_helper,
        through_a_parameter,
        through_a_closure,
        through_an_alias,
        through_an_alias_in_a_loop,
        through_a_method_in_a_loop,
    ],
)
def test_a_change_that_would_be_lost_is_refused(kernel):
    with pytest.raises(ct.TileTypeError, match="cannot change a Python"):
        ct.launch(None, (1,), ct.kernel(kernel), (3,))
