from anytile import ir, passes
from tests.support.building import function, load, named, store


def test_unused_loads_loops_and_carried_values_go():
    def build(x, n):
        load(x, ir.iota(8))
        ir.for_(0, n, 1, [n], lambda i, xs: [xs[0] * i])
        kept, _ = ir.for_(0, n, 1, [n, n], lambda i, xs: [xs[0] + i, xs[1] ^ xs[0]])
        store(x, kept, kept)

    result = ir.verify(passes.remove_dead_code(function(build, x=ir.MEMORY, n=ir.I32)))
    assert [len(op.results) for op in named(result, "for")] == [1]
    assert not named(result, "load", "xor")


def test_a_loop_that_waits_on_memory_stays():
    def build(x):
        flag = ir.Access.gather(x.base, ir.as_i64(0))
        ir.while_((), lambda _: ir.equal(ir.load(flag, ir.I32, volatile=True), 0), lambda _: ())

    assert named(passes.remove_dead_code(function(build, x=ir.MEMORY)), "while")
