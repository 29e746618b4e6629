"""Gives each role its warps in the block, its registers, and the numbers of its named barriers.

A role's threads are only an axis of its tiles, so it need not have the warps that the kernel names.
It gets a power of two, and just one if it has no tiles. Its arrivals still count in full.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from anytile import ir
from anytile.cuda.arch import REGISTERS_PER_SM, Arch
from anytile.cuda.operations import WARPGROUP
from anytile.errors import CompileError
from anytile.gpu.thread_ir import WARP

_NAMED_BARRIERS = 16
_REGISTER_STEP, _MOST_REGISTERS = 8, 240
_FOR_SCALARS, _FOR_COPIES = 24, 40  # the registers of a role with no dots
_MOVING_WARPGROUPS = (3, 4)  # with fewer, every thread can have all that it can use


def threads_for(role: ir.WarpRole) -> int:
    return max(1 << role.threads.bit_length() - 1, WARP)


@dataclass(frozen=True)
class Warps:
    threads: Sequence[int]  # of each role
    order: Sequence[int]  # of the roles in the block. From the largest down, each is aligned.
    registers: Sequence[int]  # of each warpgroup's threads, if they change hands
    barriers: Mapping[ir.Barriers, tuple[int, int | None]]  # the number, and the count of threads
    own_barriers: Mapping[int, int]  # of each role of several warps

    @property
    def block_threads(self) -> int:
        return WARPGROUP * len(self.registers) or sum(self.threads)

    @property
    def registers_at_launch(self) -> int:
        return _even_share(self.block_threads)

    def first_threads(self) -> dict[int, int]:
        sizes = (self.threads[role] for role in self.order)
        return dict(zip(self.order, accumulate(sizes, initial=0), strict=False))


def _even_share(threads: int) -> int:
    return REGISTERS_PER_SM // threads // _REGISTER_STEP * _REGISTER_STEP


def _has_tiles(function: ir.Function) -> bool:
    return any(x.shape for op in function.body.walk() for x in op.results)


def _copies_only_tails(block: ir.Block) -> bool:
    """Whether its only tiles are the partial ones that TMA leaves to it."""
    return all(
        (op.name == "if" and [x.name for x in op.regions[0].walk() if ir.acts(x)] == ["tma_boxes"])
        or (not any(x.shape for x in op.results) and all(map(_copies_only_tails, op.regions)))
        for op in block.ops
    )


def place_roles(
    roles: Sequence[ir.WarpRole], functions: Sequence[ir.Function], arch: Arch
) -> Warps:
    users: dict[ir.Barriers, list[int]] = {}
    for number, function in enumerate(functions):
        for group in ir.barriers_in(function.body.walk()):
            if group.kind is ir.BarrierKind.NAMED:
                users.setdefault(group, []).append(number)
    # A barrier that only some of its users come to each time counts threads as the kernel does.
    partial = [x for x, own in users.items() if sum(roles[i].threads for i in own) != x.arrivals[0]]
    fixed = {role for group in partial if not group.counts_exits for role in users[group]}
    threads = [
        threads_for(role) if number in fixed or _has_tiles(function) else WARP
        for number, (role, function) in enumerate(zip(roles, functions, strict=True))
    ]
    if sum(threads) == 2 * WARPGROUP:  # a second block on the SM is worth more than fast tails
        for number in {*range(len(roles))} - fixed:
            threads[number] = (
                WARP if _copies_only_tails(functions[number].body) else threads[number]
            )
    arrivals = (op for x in functions for op in x.body.walk() if op.name == "barrier_arrive")
    one_sided = {op.attrs["barriers"] for op in arrivals if not op.attrs["waits"]}
    barriers: dict[ir.Barriers, tuple[int, int | None]] = {}
    for number, (group, own) in enumerate(users.items(), 1):
        count: int | None = sum(threads[role] for role in own)
        if group.counts_exits and group not in one_sided:
            count = None
        elif group in partial:
            count = _partial_count(
                group, [roles[i].threads for i in own], [threads[i] for i in own]
            )
        barriers[group] = number % _NAMED_BARRIERS, count
    large = [role for role, count in enumerate(threads) if count > WARP]
    if len(barriers) + len(large) > _NAMED_BARRIERS:
        message = f"this kernel needs {len(barriers) + len(large)} named barriers, and a GPU has 16"
        raise CompileError(message, next(reversed(barriers)).location)
    own_barriers = {role: n % _NAMED_BARRIERS for n, role in enumerate(large, len(barriers) + 1)}
    order = sorted(range(len(roles)), key=lambda role: -threads[role])
    warps = Warps(threads, order, (), barriers, own_barriers)
    registers = _share_registers(warps, roles, functions) if arch.has_setmaxnreg else ()
    return Warps(threads, order, registers, barriers, own_barriers)


def _partial_count(group: ir.Barriers, asked: Sequence[int], given: Sequence[int]) -> int:
    (count,) = group.arrivals
    if count > sum(asked):
        message = f"{group.name} is for {count} threads, but only {sum(asked)} ever come to it"
    elif asked != given or count % WARP:
        message = (
            f"on a GPU, each role that takes turns at {group.name} needs 32, 64, 128 or 256 threads"
        )
    else:
        return count
    raise CompileError(message, group.location)


def _share_registers(
    warps: Warps, roles: Sequence[ir.WarpRole], functions: Sequence[ir.Function]
) -> list[int]:
    """Warpgroups with no dots keep what they ask for, and those with dots share the rest."""
    count = -(-warps.block_threads // WARPGROUP)
    if count not in _MOVING_WARPGROUPS:
        return []
    even, members = _even_share(count * WARPGROUP), [list[int]() for _ in range(count)]
    for role, first in warps.first_threads().items():
        for group in range(first // WARPGROUP, -(-(first + warps.threads[role]) // WARPGROUP)):
            members[group].append(role)

    def wanted(role: int) -> int:
        if not _has_tiles(functions[role]):
            return _FOR_SCALARS
        return max(roles[role].registers or even, _FOR_COPIES)

    shares = [max(map(wanted, own)) for own in members]
    with_dots = [
        group
        for group, own in enumerate(members)
        if any(op.name == "dot" for role in own for op in functions[role].body.walk())
    ]
    spare = even * count - sum(shares)  # negative if a role needs more than it asks for
    asked = [max(roles[role].registers or 0 for role in own) for own in members]
    are_valid = all(x in range(_FOR_SCALARS, _MOST_REGISTERS + 1, _REGISTER_STEP) for x in asked)
    if len(with_dots) > 2 and spare < 0 and are_valid and sum(asked) <= even * count:
        return asked  # so many have none to give up, and the copies may as well spill
    for group in with_dots:
        shares[group] += spare // len(with_dots) // _REGISTER_STEP * _REGISTER_STEP
    shares = [min(share, _MOST_REGISTERS) for share in shares]
    return shares if with_dots and max(shares) > even and min(shares) >= _FOR_SCALARS else []
