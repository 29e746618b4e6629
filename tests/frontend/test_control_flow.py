"""Control flow on the device gives what plain Python gives for the same function."""

import itertools
import random
import runpy

import numpy as np
import pytest

import anytile.triton as triton
import anytile.triton.language as tl
from anytile import runtime

INPUTS = list(itertools.product([0, 2, 3, 7], [-3, 0, 4, 9]))


@triton.jit
def apply(pairs, out, function: tl.constexpr):
    at = tl.program_id(0)
    tl.store(out + at, function(tl.load(pairs + 2 * at), tl.load(pairs + 2 * at + 1)))


def assert_as_in_python(function):
    out = np.zeros(len(INPUTS), np.int32)
    apply[(len(INPUTS),)](np.array(INPUTS, np.int32), out, triton.jit(function))
    assert out.tolist() == [function(a, b) for a, b in INPUTS]


def early_returns(a, b):
    if a == 0:
        return 1
    total = a + b
    if total > 6:
        return total
    return -total


def break_and_continue(a, b):
    total = 0
    for i in range(a):
        if i == b:
            break
        if i & 1:
            continue
        total += i + 1
    return total


def return_from_nested_loops(a, b):
    for i in range(a):
        for j in range(b, -2, -1):
            if i * j == 4:
                return 10 * i + j
    return -1


def else_of_loops(a, b):
    found = 0
    for i in range(a):
        if i == b:
            break
    else:
        found = 5
    while b > 0:
        b -= 2
        if b == a:
            break
    else:
        found += 100
    return found


def unrolled_exits(a, b):
    total = 0
    for step in (1, 2, 3):
        if a == step:
            continue
        if b < step:
            break
        total += step
    return total


def endless_loop_that_returns(a, b):
    while True:
        if a >= b:
            return a
        a += 3


def variable_of_an_endless_loop(a, b):
    while True:
        doubled = 2 * a
        if doubled > b:
            pair = (a, doubled)
            break
        a += 1
        if a == 3:
            pair = (b, 7)
            break
    return doubled + 10 * pair[0] + 100 * pair[1]


def variable_between_two_exits(a, b):
    total = 0
    for i in range(a):
        if i == b:
            continue
        found = (i, b)
        if i == 5:
            break
        found = 3 * found[0]
        for j in range(b):
            found += j
            if j == 7:
                return found
        total += found
    return total


def swaps_and_unchanged_values(a, b):
    pair, kept = (a, b), b
    for _ in range(a):
        pair, kept = (pair[1], pair[0] + kept), kept
    return pair[0] * 100 + pair[1]


def expressions(a, b):
    return (a if 0 < a <= b else -b) + (1 if not a or (b > 0 and a > 2) else 0)


def closures_and_comprehensions(a, b):
    def scaled(x, by=2):
        return x * by + b

    late = [lambda: i for i in (a, b)]  # noqa: B023
    first, *rest = [scaled(a, by) for by in (1, 2, 3) if by != 2]
    return first + rest[0] + late[0]() + {k: k + a for k in (1, 2)}[2]


@pytest.mark.parametrize(
    "function",
    [
        early_returns,
        break_and_continue,
        return_from_nested_loops,
        else_of_loops,
        unrolled_exits,
        endless_loop_that_returns,
        variable_of_an_endless_loop,
        variable_between_two_exits,
        swaps_and_unchanged_values,
        expressions,
        closures_and_comprehensions,
    ],
)
def test_written_function(function):
    with runtime.interpreting():
        assert_as_in_python(function)


def variable_that_an_iteration_may_skip(a, b):
    for i in range(a):
        found = i
    for step in (1, 2):
        if step == b:
            continue
        found = step
    return found


def variable_of_two_forms_at_a_continue(a, b):
    found = 0
    for i in range(a):
        if i == b:
            found = (i, b)
            continue
        found = i
    return found


@pytest.mark.parametrize(
    "function", [variable_that_an_iteration_may_skip, variable_of_two_forms_at_a_continue]
)
def test_what_only_the_rest_of_an_iteration_may_read_is_refused_after_it(function):
    with pytest.raises(triton.CompilationError, match="`found` "):
        assert_as_in_python(function)


def generated_block(rng, depth, in_loop):
    own = []  # a variable that this block is the first to assign

    def operand():
        return rng.choice(["a", "b", "x", "y", "1", "2", "5", *own * 3])

    def value():
        return f"({operand()} {rng.choice('+-*^')} {operand()}) & 31"

    def nested(head, loops=False):
        return [
            head,
            *(f"    {line}" for line in generated_block(rng, depth - 1, in_loop or loops)),
        ]

    lines = []
    for _ in range(rng.randint(1, 3)):
        if rng.random() < 0.5:
            lines.append(f"t{depth} = {value()}")
            own[:] = [f"t{depth}"]
        kind = rng.choice(
            ["set", "set", "leave"] + ["if", "if", "for", "each", "while"] * (depth > 0)
        )
        test = f"{operand()} {rng.choice(['<', '==', '>'])} {operand()}"
        if kind == "set":
            lines.append(f"{rng.choice('xy')} = {value()}")
        elif kind == "leave":
            leave = rng.choice([f"return {value()}", *["break", "continue"] * 2 * in_loop])
            lines += rng.choice([[leave], *[[f"if {test}:", f"    {leave}"]] * 4])
        elif kind == "if":
            lines += nested(f"if {test}:")
        elif kind == "while":
            head, *body = nested(f"while n{depth} < {operand()} & 3:", loops=True)
            lines += [f"n{depth} = 0", head, f"    n{depth} += 1", *body]
        else:
            items = f"range({operand()} & 3)" if kind == "for" else "(1, 4)"
            lines += nested(f"for {rng.choice('ixy')} in {items}:", loops=True)
        if kind not in ("set", "leave") and rng.random() < 0.3:
            lines += nested("else:")
    return lines


@pytest.mark.parametrize("seed", range(150))
def test_generated_function(seed, tmp_path):
    body = ["x, y = 1, a", *generated_block(random.Random(seed), 3, False), "return x * 32 + y"]
    file = tmp_path / "generated.py"
    file.write_text("def generated(a, b):\n" + "".join(f"    {line}\n" for line in body))
    with runtime.interpreting():
        assert_as_in_python(runpy.run_path(str(file))["generated"])
