"""The reference refuses whatever has no single right result."""

import numpy as np
import pytest

from fuzz import model, reference
from fuzz.arithmetic import Undefined
from fuzz.model import Array, Buffer, Node, Program, apply, cast, constant, coordinates, statement

OUT = Array("out", Buffer("data", "float32", 8, (0.0,), 0), (4,), (1,), 2, True)
PROGRAM = Node("program", "int32", attr=0)
LANES = coordinates((4,), 0)
TRUE = constant(True, "bool")


def store(index, value=1.0, kind="store"):
    value = value if isinstance(value, Node) else constant(value, "float32", index.shape)
    return statement("scatter", TRUE, value, index, attr=(OUT, False, kind))


def let(value):
    return statement("let", value, attr="x")


def load(index):
    return let(Node("gather", "float32", (), (TRUE, constant(0, "float32"), index), (OUT, False)))


def total(x):
    return Node("reduce", x.dtype, (), (x,), ("add", 0))


def evaluate(*statements):
    return reference.evaluate(Program("triton", True, (2,), 1, statement("block", *statements)))


def test_programs_share_what_they_only_add_to():
    found = evaluate(
        store(PROGRAM, total(cast(LANES, "float32"))),
        load(PROGRAM),
        store(constant(3, shape=(4,)), 0.5, "add"),
    )
    np.testing.assert_array_equal(found["data"], [0, 0, 6, 6, 0, 4, 0, 0])


@pytest.mark.parametrize(
    "statements",
    [
        pytest.param([store(apply("add", PROGRAM, 3))], id="past the end"),
        pytest.param([store(constant(0))], id="two writers"),
        pytest.param([store(PROGRAM), load(constant(1))], id="a reader and a writer"),
        pytest.param([store(model.broadcast(PROGRAM, (4,)))], id="two lanes on one element"),
        pytest.param([store(LANES, 1, "add"), store(LANES, 1, "max")], id="two kinds of atomic"),
        pytest.param([statement("while", TRUE, model.NOTHING)], id="endless"),
        pytest.param([let(total(constant(0.1, "float32", (4,))))], id="a sum that rounds"),
        pytest.param([let(apply("idiv", LANES, PROGRAM))], id="division by zero"),
        pytest.param([let(apply("shl", LANES, 32))], id="a long shift"),
        pytest.param([let(cast(constant(300, "float32"), "int8"))], id="a float out of range"),
        pytest.param(
            [let(cast(constant(np.nan, "float16"), "bfloat16", "bitcast"))], id="the bits of a NaN"
        ),
    ],
)
def test_what_is_undefined_is_refused(statements):
    with pytest.raises(Undefined):
        evaluate(*statements)
