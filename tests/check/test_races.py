import random

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import runtime
from anytile.check.clocks import Clocks


def test_a_race_names_both_programs_and_both_lines(verify):
    (finding,) = verify("""
        @triton.jit
        def k(x, out):
            i = tl.program_id(0) * 32 + tl.arange(0, 32)
            ahead = tl.load(x + i + 1, mask=i < 95, other=0)  # race
            tl.store(out + i, ahead + 1)  # race
        x = np.zeros(96, f32)
        k[(3,)](x, x)
    """)
    assert (finding.program, finding.lane, finding.index, finding.count) == ((1,), (0,), (32,), 2)
    assert finding.related_message == "program 0 reads it here through `x`"


def test_the_same_value_twice_is_harmless_and_may_be_read_back(verify):
    verify("""
        @triton.jit
        def k(shared, out):
            i = tl.arange(0, 32)
            tl.store(shared + i // 2, i // 2 + 1)
            tl.store(out + tl.program_id(0), tl.sum(tl.load(shared + i // 2)))
            tl.store(shared + 16, 7)  # race
            if tl.program_id(0) == 3:
                tl.store(shared + 16, 8)  # race
        k[(4,)](np.zeros(17, i32), np.zeros(4, i32))
    """)


def test_two_lanes_of_one_store(verify):
    verify("""
        @triton.jit
        def k(out, stride):
            i = tl.arange(0, 32)
            tl.store(out + i % 31, i)  # race
            tl.store(out + i[:2, None] * stride + i[None, :], i[None, :] + i[:2, None])  # race
            for step in range(3):
                tl.store(out + i, i + step)
        k[(1,)](np.zeros(64, i32), 16)
    """)


@pytest.mark.parametrize("chosen", ["a, b", "b, a"])
def test_two_lanes_of_a_store_that_chooses_between_arrays(verify, chosen):
    (finding,) = verify(f"""
        @triton.jit
        def k(a, b):
            i = tl.arange(0, 8)
            p = tl.where(i < 4, {chosen})
            tl.store(p + tl.where(i < 2, 0, i), i)  # race
            tl.store(p + i, i + 1, mask=i != 6)
        a, b = np.zeros(8, i32), np.zeros(8, i32)
        k[(1,)](a, b)
        first, second = {chosen}
        assert [*first, *second] == [1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 0, 0, 5, 6, 6, 8]
    """)
    assert (finding.rule, finding.argument, finding.count) == ("lanes", chosen[0], 1)


@pytest.mark.parametrize("dtype", ["i32", "np.float16", "np.int8"])
def test_lanes_that_update_one_element_lose_all_but_one_update(verify, dtype):
    (finding,) = verify(f"""
        @triton.jit
        def k(ids, y):
            i = tl.arange(0, 8)
            t = tl.load(ids + i)
            tl.store(y + t, tl.load(y + tl.load(ids + i)) + 1)  # race
            tl.store(y + t, tl.maximum(tl.load(y + t), 1))
            tl.store(y + t, tl.load(y + t) + (t != 2))
            tl.store(y + t, tl.load(y + t + 8) + tl.load(y + t) * 0 * t, mask=t != 2)
            tl.store(y + 8 + t, tl.load(y + t) + 1)
        y = np.zeros(16, {dtype})
        k[(1,)](np.array([0, 2, 2, 3, 2, 5, 6, 7], i32), y)
        assert y[[1, 2, 3, 10]].tolist() == [0, 1, 0, 2]
    """)
    assert (finding.rule, finding.index, finding.count) == ("lanes", (2,), 2)


def test_an_update_is_followed_through_branches_loops_and_products(verify):
    verify("""
        @triton.jit
        def k(ids, a, b, c, d, e, n):
            i = tl.arange(0, 16)
            t = tl.load(ids + i)
            x, y, z = tl.load(a + t), tl.load(b + t), tl.load(c + t)
            if n > 2:
                x += 1
            for j in range(n):
                y += j
                z = tl.maximum(z, j)
            tl.store(a + t, x)  # race
            tl.store(b + t, y)  # race
            tl.store(c + t, z)
            ones, rows = tl.full((16, 16), 1, tl.float32), d + t[:, None] * 16 + i[None, :]
            total, left = tl.load(rows), n
            while left > 0:
                total, left = tl.dot(ones, ones, total), left - 1
            tl.store(rows, total)  # race
            inner = tl.zeros((16,), tl.float32)
            for j in range(n):
                inner += tl.load(e + j * 4 + t + 4)
            tl.store(e + t, inner)
        k[(1,)](np.arange(16, dtype=i32) % 4, *(np.zeros(64, f32) for _ in range(5)), 3)
    """)


def test_interleaved_slices_and_other_element_sizes(verify):
    verify("""
        @triton.jit
        def k(even, odd):
            p = tl.program_id(0)
            tl.store(even + 2 * p, tl.load(odd + 2 * (3 - p)))
        x = np.arange(8, dtype=i32)
        k[(4,)](x[::2], x[1::2])

        @triton.jit
        def k(words):
            if tl.program_id(0) == 0:
                tl.store(words, -1)  # race
            else:
                tl.store(words.to(tl.pointer_type(tl.int8)) + 2 + tl.program_id(0), 1)  # race
        k[(3,)](x)
    """)


def test_atomics_race_only_with_plain_accesses_and_an_accumulation_orders_nothing(verify):
    verify("""
        @triton.jit
        def k(total, zeroed, last):
            p = tl.program_id(0)
            if p == 0:
                tl.store(zeroed, 0)  # race
                tl.store(last, 5)  # race
            tl.atomic_add(total + tl.arange(0, 4) // 2, 1)
            tl.atomic_add(zeroed, 1)  # race
            if p == 3:
                tl.atomic_max(total, tl.load(last))  # race
        k[(4,)](np.zeros(2, i32), np.zeros(1, i32), np.zeros(1, i32))
    """)


@pytest.mark.parametrize(
    ("take", "give", "mark"),
    [("acquire", "release", ""), ("relaxed", "release", "race"), ("acq_rel", "relaxed", "race")],
)
def test_a_lock_needs_its_acquire_and_its_release(verify, take, give, mark):
    verify(f"""
        @triton.jit
        def k(lock, out):
            while tl.atomic_cas(lock, 0, 1, sem="{take}") == 1:
                pass
            tl.store(out, tl.load(out) + 1)  # {mark}
            tl.atomic_xchg(lock, 0, sem="{give}")
        out = np.zeros(1, i32)
        k[(300,)](np.zeros(1, i32), out)
        assert out[0] == 300
    """)


def test_a_release_covers_only_what_came_before_it(verify):
    verify("""
        @triton.jit
        def k(count, early, late, out):
            p, i = tl.program_id(0), tl.arange(0, 64)
            tl.store(early + p, p)
            is_last = tl.atomic_add(count, 1) == 63
            tl.store(late + p, p)  # race
            if is_last:
                tl.store(out, tl.sum(tl.load(early + i)))
                tl.store(out + 1, tl.sum(tl.load(late + i)))  # race
                tl.store(count, 0)
        k[(64,)](*(np.zeros(n, i32) for n in (1, 64, 64, 2)))
    """)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_chain_of_flags_orders_programs_whichever_way_it_runs(verify, direction):
    verify(f"""
        @triton.jit
        def k(flags, sums):
            p = tl.program_id(0)
            before, total = p - {direction}, 1
            if before >= 0 and before < 40:
                while tl.load(flags + before, volatile=True) == 0:
                    pass
                total += tl.load(sums + before)
            tl.store(sums + p, total)
            tl.atomic_xchg(flags + p, 1, sem="release")
            if total == 40:
                tl.store(sums + 40, tl.sum(tl.load(sums + tl.arange(0, 40))))
        sums = np.zeros(41, i32)
        k[(40,)](np.zeros(40, i32), sums)
        assert sums[40] == 820
    """)


@pytest.mark.parametrize(("order", "mark"), [("RELEASE", ""), ("RELAXED", "race")])
def test_cutile_loads_and_stores_may_be_ordered(verify, order, mark):
    verify(f"""
        scope = ct.MemoryScope.DEVICE
        @ct.kernel
        def k(flag, data, out):
            if ct.bid(0) == 1:
                ct.store(data, 0, ct.ones(8, ct.int32))  # {mark}
                ct.store(flag, 0, 1, memory_order=ct.MemoryOrder.{order}, memory_scope=scope)
            else:
                acquire = ct.MemoryOrder.ACQUIRE
                while ct.load(flag, 0, (), memory_order=acquire, memory_scope=scope) == 0:
                    pass
                ct.store(out, 0, ct.load(data, 0, 8))  # {mark}
        ct.launch(None, (2,), k, tuple(np.zeros(n, i32) for n in (1, 8, 8)))
    """)


def test_a_failed_assertion_frees_the_programs_that_wait(verify):
    verify("""
        import pytest
        @triton.jit(debug=True)
        def k(flag):
            tl.device_assert(tl.program_id(0) == 0, "stop")
            while tl.atomic_add(flag, 0) == 0:
                pass
        with pytest.raises(AssertionError, match="stop"):
            k[(2,)](np.zeros(1, i32))
    """)


@triton.jit
def _replay(memory, steps, starts, COUNT: tl.constexpr):
    """Each step is of 20 elements: 0 reads, 1 writes a new value, 2 adds atomically."""
    for step in range(tl.program_id(0) * COUNT, tl.program_id(0) * COUNT + COUNT):
        kind, at = tl.load(steps + step), memory + tl.load(starts + step) + tl.arange(0, 20)
        if kind == 0:
            tl.load(at)
        elif kind == 1:
            tl.store(at, (step + 1) << 8)
        else:
            tl.atomic_add(at, 1)


@pytest.mark.parametrize("seed", range(4))
def test_random_accesses_race_exactly_when_a_pair_of_them_conflicts(seed):
    rng, outcomes = np.random.default_rng(seed), set()
    for _ in range(150):
        kinds = rng.choice(3, 6, p=rng.dirichlet([1, 1, 1])).astype(np.int32)
        starts = rng.integers(0, 140, 6, np.int32)
        is_racy = any(
            i // 2 != j // 2
            and abs(starts[i] - starts[j]) < 20
            and (kinds[i] != kinds[j] or kinds[i] == 1)
            for i in range(6)
            for j in range(6)
        )
        with runtime.checking() as record:
            _replay[(3,)](np.zeros(160, np.int32), kinds, starts, 2)
        assert bool(record.findings) == is_racy, (kinds, starts)
        outcomes.add(is_racy)
    assert outcomes == {False, True}


@pytest.mark.parametrize("programs", [1, 5, 40, 400])
def test_clocks_agree_with_plain_dictionaries(programs):
    rng, clocks = random.Random(programs), Clocks()
    active = set(range(programs))
    known, held = {p: {} for p in active}, {address: {} for address in range(4)}

    def merge(into, other):
        into.update({p: max(n, into.get(p, 0)) for p, n in other.items()})

    for segment in range(200 + 3 * programs):
        program, addresses = rng.choice(sorted(active)), rng.sample(range(4), 2)
        if rng.random() < 0.5:
            clocks.release(program, segment, addresses)
            known[program][program] = segment + 1
            for address in addresses:
                merge(held[address], known[program])
        else:
            clocks.acquire(program, addresses)
            for address in addresses:
                merge(known[program], held[address])
        for other in active:
            count = known[program].get(other, 0)
            assert not clocks.knows(program, other, count)
            assert not count or clocks.knows(program, other, count - 1)


def test_clocks_stay_small_however_many_programs_take_the_locks():
    clocks = Clocks()
    for program in range(3000):
        for segment, lock in enumerate([program % 3, program // 2 % 3]):
            clocks.acquire(program, [lock])
            clocks.release(program, segment, [lock])
    assert len(clocks._lengths) == 3 and clocks.knows(2999, 0, 1)


def test_nor_do_they_grow_when_programs_meet_at_random_counters():
    rng, clocks, widths = random.Random(0), Clocks(), []
    for program in range(4000):
        clocks.acquire(program, addresses := rng.sample(range(100), 4))
        clocks.release(program, 0, addresses)
        widths.append(len(clocks._lengths))
    assert widths[-1] < 2 * widths[400]


def test_the_first_program_cannot_read_a_total_that_the_others_add_to(verify):
    verify("""
        @triton.jit
        def k(total, out):
            tl.atomic_add(total, 1)  # race
            if tl.program_id(0) == 0:
                tl.store(out, tl.load(total))  # race
        k[(4,)](np.zeros(1, i32), np.zeros(1, i32))
    """)


def test_every_element_of_a_sliced_array_has_cells_of_its_own(verify):
    (finding,) = verify("""
        @triton.jit
        def k(x):
            p = tl.program_id(0)
            row = x + p // 3 * 160 - p % 3 * 40 + tl.arange(0, 17)
            tl.store(row, p)  # race
            if p == 11:
                tl.store(x + 160 - 80 + 16, -1)  # race
        k[(12,)](np.zeros((4, 8, 20), i32)[:, 4::-2, :17])
    """)
    assert (finding.index, finding.count) == ((1, 2, 16), 1)


@pytest.mark.parametrize("programs", [2, 3, 40])
def test_a_lock_does_not_cover_what_the_first_program_does_before_it_or_the_last_after(
    verify, programs
):
    verify(f"""
        @triton.jit
        def k(lock, a, b):
            if tl.program_id(0) == 0:
                tl.store(a, 0)  # race
            while tl.atomic_cas(lock, 0, 1) == 1:
                pass
            tl.atomic_add(a, 1)  # race
            tl.atomic_add(b, 1)  # race
            tl.atomic_xchg(lock, 0)
            if tl.program_id(0) == {programs - 1}:
                tl.load(b)  # race
        k[({programs},)](*(np.zeros(1, i32) for _ in range(3)))
    """)


def test_more_programs_than_workers_may_each_wait_for_the_one_before(verify):
    verify("""
        @triton.jit
        def k(turn, out):
            p = tl.program_id(0)
            while tl.atomic_add(turn, 0) != p:
                pass
            tl.store(out, tl.load(out) + p)
            tl.atomic_add(turn, 1)
        out = np.zeros(1, i32)
        k[(1500,)](np.zeros(1, i32), out)
        assert out[0] == sum(range(1500))
    """)


@pytest.mark.parametrize(("distance", "mark"), [(64, ""), (63, "race")])
def test_pointers_made_from_integers(verify, distance, mark):
    """The rows lie across a multiple of 16 MB, at which one window of cells ends."""
    findings = verify(f"""
        @triton.jit
        def k(table):
            p = tl.program_id(0)
            row = tl.load(table + p).to(tl.pointer_type(tl.int32)) + tl.arange(0, 64)
            tl.store(row, tl.load(row) + 1)  # {mark}
        x = np.zeros(3 << 22, i32)
        edge = (x.ctypes.data + 4096 | (1 << 24) - 1) + 1
        k[(3,)](edge + 4 * (np.arange(3) * {distance} - 100))
    """)
    assert sum(x.count for x in findings) == 4 * bool(mark)
