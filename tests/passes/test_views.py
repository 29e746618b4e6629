import pytest

from anytile import ir, passes
from tests.support.building import function, load, named, store

PARAMETERS = {"x": ir.MEMORY, "out": ir.MEMORY, "n": ir.I32}


def finished(build, sizes=(100, 1, 1, 5000), tests_guards=True):
    prepared, _ = passes.prepare(function(build, **PARAMETERS))
    return passes.finish(
        prepared,
        passes.Prover(prepared, tests_guards).proven([(x, x) for x in sizes]),
        tests_guards,
    )


def gathered_axes(function):
    """Of each load of a tile, in order."""
    accesses = (ir.Access.split(op.operands)[0] for op in named(function, "load"))
    return [sorted(access.gathered_axes) for access in accesses if access.shape]


def copying(index_and_mask):
    def copy(x, out, n):
        rows, columns = (ir.coordinates((8, 16), axis) for axis in range(2))
        y = load(x, *index_and_mask(x, rows + ir.program_id(0) * 8, columns, n))
        store(out, ir.as_i64(0), ir.reduce_all("add", y))

    return copy


@pytest.mark.parametrize(
    "index_and_mask",
    [
        lambda x, i, j, n: (i * n + j, (i < n) & (j < n)),
        lambda x, i, j, n: (ir.as_i64(i) * ir.as_i64(n) - ir.as_i64(j), (n - j > 3) & (i >= 2)),
        lambda x, i, j, n: ((i << 4) + j * 2, ir.equal(j, n) & (n > 0)),
        lambda x, i, j, n: (ir.reshape(ir.iota(128) + n, (8, 16)),),
        lambda x, i, j, n: (ir.select(n > 3, i + j, j * n),),
        lambda x, i, j, n: (i + ir.remainder(j, 64),),
    ],
)
def test_affine_accesses_become_views_with_no_test_left(index_and_mask):
    result = finished(copying(index_and_mask))
    assert gathered_axes(result) == [[]]
    assert not named(result, "if", "guard")


def test_offsets_that_may_wrap_in_this_launch_are_tested_or_stay_gathers():
    copy, huge = copying(lambda x, i, j, n: (i * n + j,)), (1 << 20, 1, 1, 1 << 20)
    assert gathered_axes(finished(copy, huge)) == [[], [0, 1]]
    assert gathered_axes(finished(copy, huge, tests_guards=False)) == [[0, 1]]


def test_a_launch_just_inside_the_limit_is_proven_and_the_next_is_not():
    copy = copying(lambda x, i, j, n: (i * 16 + j,))
    assert gathered_axes(finished(copy, (1 << 24, 1, 1, 0))) == [[]]
    by_alignment = finished(copy, ((1 << 24) + 1, 1, 1, 0), False)
    assert gathered_axes(by_alignment) != [[0, 1]]
    odd = copying(lambda x, i, j, n: (i * 16 + j + 1,))
    assert gathered_axes(finished(odd, ((1 << 24) - 1, 1, 1, 0))) == [[]]
    assert gathered_axes(finished(odd, (1 << 24, 1, 1, 0), False)) == [[0, 1]]


def test_looked_up_rows_are_a_view_along_their_columns():
    def rows(x, i, j, n):
        table = ir.cast(load(x, ir.iota(8)), ir.I32)
        return (ir.as_i64(ir.broadcast_in_dim(table, (8, 16), (0,))) * 16 + ir.as_i64(j),)

    assert gathered_axes(finished(copying(rows))) == [[], [0]]


@pytest.mark.parametrize("column", [ir.remainder, ir.minimum, lambda j, n: ir.select(j < n, j, 0)])
def test_wrapped_and_clamped_columns_are_views_in_the_interior(column):
    copy = copying(lambda x, i, j, n: (i * 64 + column(j + ir.program_id(1) * 16, n),))
    assert gathered_axes(finished(copy))[0] == []
    assert 1 in gathered_axes(finished(copy))[-1]


def test_a_launch_can_prove_that_no_tile_crosses_its_modulus():
    copy = copying(lambda x, i, j, n: (i * 64 + ir.remainder(j + ir.program_id(1) * 16, n),))
    assert gathered_axes(finished(copy, (1, 4, 1, 64), tests_guards=False)) == [[]]
    assert gathered_axes(finished(copy, (1, 4, 1, 63), tests_guards=False)) != [[]]


@pytest.mark.parametrize(("n", "contiguity"), [(5000, 64), (-5000, 1)])
def test_a_division_is_contiguous_if_the_launch_proves_its_sign(n, contiguity):
    def copy(x, out, n):
        i = ir.iota(256) + (ir.program_id(0) + n) * 256
        store(out, ir.iota(256), load(x, ir.quotient(i, 64) * 128 + ir.remainder(i, 64)))

    result = finished(copy, (100, 1, 1, n), tests_guards=False)
    (gather,) = named(result, "load")
    (info,) = passes.IndexAnalysis(result).axes[ir.Access.split(gather.operands)[0].offsets]
    assert (info.contiguity, info.stride) == (contiguity, 4)


def test_pointers_that_nested_loops_and_branches_bump_become_views():
    def walk(x, out, n):
        def inner(i, carried):
            store(out, ir.iota(16), load(x, carried[0]))
            return ir.if_(i > 2, lambda: [carried[0] + 16], lambda: [carried[0] - ir.as_i64(n)])

        ir.for_(0, n, 1, [ir.iota(16, ir.I64)], lambda _, xs: ir.for_(0, n, 1, xs, inner))

    result = finished(walk)
    assert gathered_axes(result) == [[]]
    assert not any(x.shape for op in named(result, "for") for x in op.results)


def test_a_carried_32_bit_index_is_bounded_by_the_trip_count():
    def walk(x, out, n):
        def body(_, carried):
            store(out, ir.iota(16), load(x, carried[0], carried[0] < n))
            return [carried[0] + 16]

        ir.for_(0, n, 16, [ir.iota(16) + 3], body)

    assert gathered_axes(finished(walk, tests_guards=False)) == [[]]
    assert gathered_axes(finished(walk, (1, 1, 1, ir.I32.highest), False)) == [[0]]


def test_an_aligned_tile_shares_one_quotient_and_is_loaded_once():
    def scale(x, out, n):
        groups = ir.quotient(ir.iota(16) + ir.program_id(0) * 16, n)
        store(out, ir.as_i64(0), ir.reduce_all("add", load(x, groups)))

    def shapes(n):
        return [op.result.shape for op in named(finished(scale, (100, 1, 1, n), False), "load")]

    assert (shapes(48), shapes(40)) == ([()], [(16,)])


def test_an_index_from_between_two_early_returns_is_still_a_view():
    def copy(x, out, n):
        def first():
            index = ir.iota(16) + n
            return [load(x, ir.as_i64(0)) > 0, index]

        has_returned, index = ir.if_(n > 0, first, lambda: [ir.TRUE, ir.constant(0, ir.I32, (16,))])
        ir.if_(
            ~has_returned, lambda: store(out, ir.as_i64(0), ir.reduce_all("add", load(x, index)))
        )

    assert gathered_axes(finished(copy)) == [[]]
