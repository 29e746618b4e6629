"""Splits a kernel whose warps wait for each other into roles, each a kernel of its own threads.

Neighbouring warps are one role if they come to the same waits. Each role gets a copy of the whole
kernel, less the branches that it does not take. Where several roles come to one tile operation:

- each does its own copy of one that writes only fragments, and the unused ones are dead code;
- the largest does any other for all of them;
- they meet before and after one that uses shared memory, as the original's threads do.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from anytile import ir
from anytile.errors import CompileError
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Storage
from anytile.tilelang._language.expr import Axis, Expr, Leaf, Var, cast, expr, node
from anytile.tilelang._language.loops import index_to_coordinates
from anytile.tilelang._lower.reach import Reach, Threads
from anytile.tilelang._lower.substitution import Substitution, can_substitute

WARP = 32
_NAMED_BARRIERS = 16  # ours are numbered after the kernel's own
_SIGNALS = (tree.Arrive, tree.Expect, tree.Wait, tree.ClusterBarrier)

Group = tuple[int, ...]  # of roles, by their numbers


class Role(NamedTuple):
    warps: ir.WarpRole
    launch: tree.Launch


def split_into_roles(launch: tree.Launch) -> list[Role]:
    """Gives none for a kernel that needs neither barriers nor its queues."""
    statements = list(tree.walk(launch.body))
    signals = any(isinstance(s, _SIGNALS) or _is_remote_or_tma(s) for s in statements)
    keeps_queues = ir.is_checked() and any(isinstance(s, tree.Async) for s in statements)
    keeps_queues |= _has_own_pipeline(launch)
    barriers = [s for s in statements if isinstance(s, tree.Barrier)]
    if not (signals or keeps_queues or len(barriers) > 1 or any(not s.waits for s in barriers)):
        return []
    reach = Reach(launch)
    waits = [s for s in statements if _joins_warps(s, reach)]
    if not (signals or waits):
        waits = _facing(barriers, reach)
    if not (signals or waits or keeps_queues):
        return []
    return _Split(launch, reach, _ranges(waits, reach)).roles()


def _has_own_pipeline(launch: tree.Launch) -> bool:
    """A target pipelines only the loads of products, so any other is kept if one role can do it."""
    body = launch.body
    if not any(isinstance(s, tree.Drain) and s.pending for s in tree.walk(body)):
        return False
    spans_warps = any(x.attrs["width"] > WARP for x in tree.operations(body, "across"))
    is_plain = can_substitute(body) and not (spans_warps or launch.is_cooperative)
    return is_plain and not tree.operations(body, "dot")


def synchronous(body: tree.Body) -> tree.Body:
    """For a kernel without roles, whose copies and products the target pipelines for itself."""
    result: tree.Body = []
    for statement in body:
        if isinstance(statement, tree.Async):
            result += synchronous(statement.body)
        elif not isinstance(statement, tree.Commit | tree.Drain | tree.Registers):
            result.append(tree.with_bodies(statement, synchronous))
    return result


def _is_remote_or_tma(statement: tree.Statement) -> bool:
    return isinstance(statement, tree.Async) and statement.queue in (None, ir.Queue.TMA_LOAD)


def _is_tma_load(statement: tree.Statement) -> bool:
    return isinstance(statement, tree.Async) and statement.queue is ir.Queue.TMA_LOAD


def _in_warps(threads: Threads) -> Threads:
    """With every thread of each warp that has any."""
    starts = np.arange(0, len(threads), WARP)
    return np.repeat(np.logical_or.reduceat(threads, starts), WARP)[: len(threads)]


def _joins_warps(statement: tree.Statement, reach: Reach) -> bool:
    """Whether it needs other warps to get to another statement."""
    if not isinstance(statement, tree.Barrier):
        return isinstance(statement, tree.Wait | tree.ClusterBarrier)
    if statement.number is None:
        return False
    count = int(_in_warps(reach[statement]).sum())
    return bool(count) and not (statement.waits and count == (statement.threads or reach.count))


def _facing(barriers: Sequence[tree.Barrier], reach: Reach) -> list[tree.Statement]:
    """Plain barriers that different warps come to, as on the two sides of a branch."""
    sets = {s: _in_warps(reach[s]) for s in barriers if s.number is None and reach[s].any()}
    parts = {threads.tobytes(): threads for threads in sets.values() if not threads.all()}
    are_apart = any(not (a & b).any() for a, b in itertools.combinations(parts.values(), 2))
    return list(sets) if are_apart else []


def _ranges(waits: Sequence[tree.Statement], reach: Reach) -> list[range]:
    differs = np.zeros(-(-reach.count // WARP) - 1, bool)  # from each warp to the next
    for wait in waits:
        warps = _in_warps(reach[wait])[::WARP]
        differs |= warps[1:] != warps[:-1]
        for x in tree.unfolded(*wait.expressions()):
            if x.is_pure and (value := reach.value(x)) is not None:
                firsts = value[::WARP]
                if (np.repeat(firsts, WARP)[: reach.count] == value).all():
                    differs |= (firsts[1:] != firsts[:-1]) & warps[1:] & _decides(x, wait, reach)
    cuts = [0, *(WARP * (np.flatnonzero(differs) + 1)).tolist(), reach.count]
    return list(itertools.starmap(range, itertools.pairwise(cuts)))


def _decides(x: Expr, wait: tree.Statement, reach: Reach) -> bool:
    """Whether `x` is used as it is, rather than only in something else that the thread decides."""
    roots = wait.expressions()
    users = (y for y in tree.unfolded(*roots) if not y.is_pure or reach.value(y) is None)
    return any(x is root for root in roots) or any(x is arg for y in users for arg in y.args)


def _is_collective(statement: tree.Statement) -> bool:
    """Whether the threads that come to it do it once between them."""
    if isinstance(statement, tree.Async):
        return all(map(_is_collective, statement.body[-1:]))
    if isinstance(statement, tree.Arrive | tree.Expect):
        return statement.is_once
    if isinstance(statement, tree.Update):
        return statement.is_shared_out
    return isinstance(statement, tree.Lanes) and statement.kind != "each"


def _is_compound(statement: tree.Statement) -> bool:
    """Whether it holds something that roles must do apart, or meet at."""
    inner = itertools.islice(tree.walk([statement]), 1, None)
    return any(_is_collective(s) or isinstance(s, (*_SIGNALS, tree.Barrier)) for s in inner)


def _fragments(storages: Iterator[object] | set[object]) -> set[Storage]:
    return {x for x in storages if isinstance(x, Storage) and x.scope == "local.fragment"}


class _Split:
    def __init__(self, launch: tree.Launch, reach: Reach, ranges: Sequence[range]) -> None:
        self.launch, self.reach, self.ranges = launch, reach, ranges
        self.numbers: dict[Group, int] = {}  # of the barriers that we add
        self.writers: dict[Storage, list[Group]] = {}  # of each fragment
        self.runners: dict[tree.Statement, Group] = {}
        self.written = tree.written(launch.body)
        self._assign(launch.body)
        # Roles can meet here at no risk of a deadlock. Later, threads need barriers of their own.
        statements = tree.walk(launch.body)
        self.prologue = {*itertools.takewhile(lambda s: not _joins_warps(s, reach), statements)}
        for loop in [s for s in self.prologue if isinstance(s, tree.Loop) and _may_wait(s)]:
            self.prologue.difference_update(tree.walk(loop.body))
        self.openings = set() if ir.is_checked() else self._openings()

    def group(self, statement: tree.Statement) -> Group:
        threads = self.reach[statement]
        return tuple(i for i, x in enumerate(self.ranges) if threads[x.start : x.stop].any())

    def _assign(self, body: tree.Body) -> None:
        for statement in body:
            if _is_collective(statement):
                self.runners[statement] = runners = self._runners(statement)
                for fragment in _fragments(iter(tree.written([statement]))):
                    self.writers.setdefault(fragment, []).append(runners)
            else:
                for inner in statement.bodies():
                    self._assign(inner)

    def _runners(self, statement: tree.Statement) -> Group:
        group, leaves = self.group(statement), tree.leaves([statement])
        if len(group) < 2:
            return group
        names_threads = _names_threads(statement, self)
        if names_threads and _is_tma_load(statement):
            return group  # each warp loads a part of its own
        written, able = tree.written([statement]), set(group)
        inner = {s.storage for s in tree.walk([statement]) if isinstance(s, tree.Allocate)}
        if any(x.is_private and x not in inner for x in written) or names_threads:
            message = "this parallel loop uses what a thread owns, so it must be inside one role"
            raise CompileError(message, statement.location)
        for fragment in _fragments(leaves):
            for writers in self.writers.get(fragment, ()):
                able &= {*writers} if {*group} & {*writers} else able
                if not able:
                    message = f"no one role of those that come here holds all of `{fragment.name}`"
                    raise CompileError(message, statement.location, "move this into one role")
        if written and all(x.locality == 2 for x in written):
            return tuple(sorted(able))
        if isinstance(statement, tree.Lanes):
            return (max(sorted(able), key=lambda role: len(self.ranges[role])),)
        return (min(able),)  # as in the original, whose first thread starts a TMA copy

    def _openings(self) -> set[tree.Statement]:
        """Plain barriers, if each role has one before any wait. Joining them can do no harm.

        The original leaves each to its own role's threads, but kernels count on the join.
        """
        found = set[tree.Statement]()
        for role in range(len(self.ranges)):
            own = (s for s in self._straight(self.launch.body, role) if _may_wait(s))
            first = next(own, None)
            if not isinstance(first, tree.Barrier) or first.number is not None:
                return set()
            found.add(first)
        return found

    def _straight(self, body: tree.Body, role: int) -> Iterator[tree.Statement]:
        for statement in body:
            side = self.side_taken(statement, role)
            yield from [statement] if side is None else self._straight(side, role)

    def side_taken(self, statement: tree.Statement, role: int) -> tree.Body | None:
        """That of a branch which all the role's threads that come to it are sure to take."""
        if not isinstance(statement, tree.If):
            return None
        own = slice(self.ranges[role].start, self.ranges[role].stop)
        then, otherwise = (
            (x & self.reach[statement])[own].any() for x in self.reach.sides[statement]
        )
        return None if then and otherwise else statement.then if then else statement.otherwise

    def meeting(self, group: Group, at: tree.Statement) -> tree.Barrier:
        if len(group) == 1:
            return tree.Barrier(location=at.location)
        if len(group) == len(self.ranges):
            return tree.Barrier(expr(0), location=at.location)
        number = self.numbers.setdefault(group, _NAMED_BARRIERS + len(self.numbers))
        threads = sum(len(self.ranges[role]) for role in group)
        return tree.Barrier(expr(number), threads, location=at.location)

    def is_fenced(self, statement: tree.Statement) -> bool:
        """Whether the roles that come to it meet before it and after it."""
        if len(self.group(statement)) < 2 or not self.is_whole(statement):
            return False
        if _is_tma_load(statement):
            return False
        if statement not in self.runners:
            is_shared = any(x.locality == 1 for x in tree.written([statement]))
            return is_shared and statement in self.prologue
        used = (x.data for x in tree.buffers([statement]))
        return any(x.locality < 2 and x in self.written for x in used)

    def is_whole(self, statement: tree.Statement) -> bool:
        if statement in self.runners:
            return True
        sides = (self.side_taken(statement, role) for role in self.group(statement))
        return not _is_compound(statement) and any(side is None for side in sides)

    def roles(self) -> list[Role]:
        return [_InRole(self, number).role() for number in range(len(self.ranges))]


def _may_wait(statement: tree.Statement) -> bool:
    kinds = tree.Wait | tree.Barrier | tree.ClusterBarrier
    return any(isinstance(s, kinds) for s in tree.walk([statement]))


def _names_threads(statement: tree.Statement, split: _Split) -> bool:
    roots = [x for s in tree.walk([statement]) for x in s.expressions()]
    threads = set(split.launch.threads)
    return any(not threads.isdisjoint(x.leaves) for x in tree.unfolded(*roots))


class _InRole(Substitution):
    """Copies the kernel for one role, whose threads are numbered from zero."""

    def __init__(self, split: _Split, number: int) -> None:
        self.split, self.number, self.own = split, number, split.ranges[number]
        self.threads = old = split.launch.threads
        names: dict[Leaf, Expr] = {}
        if len(split.ranges) > 1:
            self.threads = Axis(1), Axis(1), Axis(len(self.own), old[-1].rank)
            flat = self.threads[-1].index() + self.own.start
            sizes = [axis.size for axis in old]
            indices = index_to_coordinates(flat, sizes) if sizes[0] * sizes[1] > 1 else [flat] * 3
            names.update((axis, x) for axis, x in zip(old, indices, strict=True) if axis.size > 1)
        super().__init__(names, {})
        self.registers: int | None = None
        self.is_inside_whole = False

    def role(self) -> Role:
        launch, own = self.split.launch, self.own
        body = self.body(launch.body)
        shared = {x.data for x in tree.buffers(body) if x.data.locality == 1}
        launch = replace(launch, threads=self.threads, body=body, in_memory=frozenset(shared))
        return Role(ir.WarpRole(own.start, len(own), self.registers), launch)

    def statement(self, statement: tree.Statement) -> tree.Body:
        split = self.split
        if isinstance(statement, tree.Allocate) and statement.storage.locality == 1:
            return []
        if isinstance(statement, tree.Registers):
            self.registers = statement.count
            return []
        if isinstance(statement, tree.Barrier):
            return self._barrier(statement)
        if self.is_inside_whole or not split.is_whole(statement):
            return self._copied(statement)
        self.is_inside_whole = True
        runs = self.number in split.runners.get(statement, [self.number])
        body, self.is_inside_whole = self._copied(statement) if runs else [], False
        if not split.is_fenced(statement):
            return body
        before, after = (split.meeting(split.group(statement), statement) for _ in range(2))
        return [before, *body, after]

    def _copied(self, statement: tree.Statement) -> tree.Body:
        if (side := self.split.side_taken(statement, self.number)) is not None:
            return self.body(side)
        ir.set_location(statement.location)
        if isinstance(statement, tree.Let) and self(statement.value) is statement.value:
            return [replace(statement)]
        if isinstance(statement, tree.Breakpoint):
            values = tuple((self(x), axes) for x, axes in statement.values)
            return [replace(statement, values=values)]
        return super().statement(statement)

    def _barrier(self, barrier: tree.Barrier) -> tree.Body:
        split = self.split
        if barrier in split.openings:
            return [split.meeting(tuple(range(len(split.ranges))), barrier)]
        if not _joins_warps(barrier, split.reach):
            return [split.meeting(split.group(barrier), barrier)]
        return super().statement(barrier)

    def __call__(self, x: Expr) -> Expr:
        if x.is_pure and not x.leaves.isdisjoint(self.names):
            value = self.split.reach.value(x)
            if value is not None and len(own := {*value[self.own.start : self.own.stop]}) == 1:
                return cast(expr(own.pop().item()), x.dtype)
        return super().__call__(x)

    def rebuilt(self, x: Expr) -> Expr:
        if x.op == "allreduce" or x.attrs.get("width", 0) > WARP:
            message = "this combines the threads of the whole block, which has several warp roles"
            raise CompileError(message, ir.current_location())
        if x.op == "load":
            buffer = x.attrs["buffer"]
            parts = (*buffer.shape, *buffer.strides, buffer.data.address)
            if any(isinstance(part, Expr) and self(part) is not part for part in parts):
                message = f"with warp roles, where `{buffer.name}` lies cannot depend on the thread"
                raise CompileError(message, ir.current_location())
        if x.op not in ("running", "across", "shuffle"):
            return super().rebuilt(x)
        args = list(map(self, x.args))
        if x.op == "shuffle":
            args[1] -= self.own.start
        kept = [leaf for leaf in x.leaves if not isinstance(leaf, Axis | Var | Storage)]
        return node(x.op, x.dtype, args, [*kept, *self.threads], **x.attrs)
