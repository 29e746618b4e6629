"""In: the thread IR of a consumer of two warpgroups. Out: they take turns to start their dots.

One warpgroup's arithmetic then runs beside the other's dots, and not beside its arithmetic. A
warpgroup holds the turn only while it starts dots, and never waits for the other meanwhile.
"""

from collections.abc import Iterator

from anytile import ir

# A warpgroup may wait for the other at these, or inside them.
_ENDS_A_TURN = ("wgmma_wait", "thread_barrier", "roles_barrier", "mbarrier_wait", "halt")


def take_turns(function: ir.Function) -> None:
    """Works in place, once the barriers have been inserted."""
    program = next(op for op in function.body.ops if op.name == "roles").regions[0]
    loops = (op.regions[0] for op in program.walk() if op.name == "for")
    turns = [(body, turn) for body in loops for turn in _turns_in(body)]
    for body, (first, last) in turns:
        body.ops.insert(body.ops.index(first), _beside(first, "await_turn"))
        body.ops.insert(body.ops.index(last) + 1, _beside(last, "pass_turn"))
    if turns:
        program.ops.insert(0, _beside(program.ops[0], "first_turn"))


def _turns_in(body: ir.Block) -> Iterator[tuple[ir.Op, ir.Op]]:
    """The first and the last of each run of dots, in a loop that holds no other loop of dots."""
    if any(x.name == "wgmma" for op in body.ops for x in op.nested()):
        return
    run: list[ir.Op] = []
    for op in body.ops:
        if op.name == "wgmma" or (run and op.name == "wgmma_commit"):
            run.append(op)
        elif run and (op.regions or op.name in _ENDS_A_TURN):
            yield run[0], run[-1]
            run = []


def _beside(op: ir.Op, name: str) -> ir.Op:
    return ir.Op(name, (), (), {}, (), op.location)
