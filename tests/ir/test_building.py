import pytest

from anytile import ir
from anytile.errors import CompileError
from tests.support.building import function, load, named, store


def test_equal_operations_are_one():
    def twice(n):
        assert n * 3 + 1 is 3 * n + 1

    assert len(function(twice, n=ir.I32).body.ops) == 2


def test_arithmetic_on_repeated_operands_is_done_before_the_repetition():
    def rows(n):
        assert (ir.coordinates((8, 64), 0) < n).defined_by("broadcast_in_dim")

    assert [op.result.shape for op in named(function(rows, n=ir.I32), "lt")] == [(8,)]


def test_the_printer_shows_accesses_and_regions():
    def copy(x, n):
        ir.for_(0, n, 4, (), lambda i, _: store(x, i, load(x, i + 1)))

    text = str(function(copy, x=ir.MEMORY, n=ir.I32))
    assert text.startswith("kernel copy(%x: memory group=0, %n: i32):\n  for 0:i32, %n, 4:i32\n")
    assert "f32 = load %x[" in text


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda n: ir.iota(4) + ir.iota(5), "do not broadcast"),
        (lambda n: ir.reshape(ir.iota(6), (4, 2)), "cannot reshape"),
        (lambda n: ir.broadcast(n, (1 << 13, 1 << 13)), "past the limit"),
        (lambda n: ir.broadcast(n, (0,)), "must be positive"),
        (lambda n: ir.emit("add", [n, ir.constant(1, ir.I64)], [n.type]), "ill-formed add"),
        (lambda n: ir.emit("sqrt", [n], [n.type]), "ill-formed sqrt"),
    ],
)
def test_what_is_ill_formed_is_refused(build, message):
    with pytest.raises(CompileError, match=message):
        function(build, n=ir.I32)


def test_a_value_cannot_leave_its_loop():
    def leak(x, n):
        inner = []
        ir.for_(0, n, 1, (), lambda i, _: inner.append(i * 2))
        store(x, inner[0], n)

    with pytest.raises(CompileError, match="outside the loop"):
        function(leak, x=ir.MEMORY, n=ir.I32)


def test_invariant_tiles_leave_their_loop_but_loads_do_not():
    def build(x, n):
        lanes = ir.iota(8)
        ir.for_(0, n, 1, (), lambda i, _: store(x, lanes + i, load(x, lanes * n)))

    built = function(build, x=ir.MEMORY, n=ir.I32)
    ir.hoist_invariants(built)
    (body,) = named(ir.verify(built), "for")[0].regions
    assert [op.name for op in body.ops if op.name in ("load", "mul")] == ["load", "mul"]
