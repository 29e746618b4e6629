import pytest

from anytile import ir
from tests.support import kernels


@pytest.mark.parametrize("seed", range(20))
def test_a_function_comes_back_whole(seed):
    function = kernels.trace(seed)
    copy = ir.verify(ir.deserialise(ir.serialise(function)))
    assert str(copy) == str(function) and copy.parameters == function.parameters
    assert [x.location for x in copy.body.walk()] == [x.location for x in function.body.walk()]


def test_one_that_calls_the_host_is_refused():
    with ir.building(function := ir.Function("k", [])):
        ir.emit("print", render=lambda *_: "")
    assert ir.serialise(function) is None
