"""Copies statements with other indices or buffers, and folds what that makes constant."""

from __future__ import annotations

import copy
from collections.abc import Mapping

from anytile import ir
from anytile.tilelang._language import tree
from anytile.tilelang._language.buffers import Buffer
from anytile.tilelang._language.expr import Axis, Expr, Leaf, Var, apply, cast, node, select
from anytile.tilelang._language.linear import Linear, linear


def can_substitute(body: tree.Body) -> bool:
    """Some expressions are held where a copy would not reach them."""
    return not (
        any(isinstance(statement, tree.Breakpoint) for statement in tree.walk(body))
        or tree.operations(body, "allreduce")
        or any(map(_is_made_on_the_device, tree.buffers(body)))
    )


def _is_made_on_the_device(buffer: Buffer) -> bool:
    parts = (*buffer.shape, *buffer.strides, buffer.data.address)
    return any(isinstance(part, Expr) and not part.is_host for part in parts)


def substituted(body: tree.Body, axis: Axis, index: Expr) -> tree.Body:
    """Each copy binds variables of its own."""
    return Substitution({axis: index}, {}).body(body)


def with_values(x: Expr, values: Mapping[Var, Expr]) -> Expr:
    return Substitution(dict[Leaf, Expr](values.items()), {})(x)


def with_buffers(body: tree.Body, buffers: Mapping[Buffer, Buffer]) -> tree.Body:
    """Each new buffer is allocated beside the storage of the old."""
    return Substitution({}, buffers).body(body)


def periodic(x: Expr) -> tuple[Linear, int] | None:
    """The dividend and the divisor, if `x` is a remainder by a constant and never negative."""
    if x.op not in ("rem", "and") or not x.dtype._is_integer or not x.args[1].is_constant:
        return None
    dividend, number = x.args[0], int(x.args[1])
    if x.op == "and":
        return (linear(dividend), number + 1) if number > 0 and not number & number + 1 else None
    is_natural = x.attrs["rounding"] == "down" or dividend.bounds[0] >= 0
    return (linear(dividend), number) if number > 0 and is_natural else None


class Substitution:
    def __init__(self, names: dict[Leaf, Expr], buffers: Mapping[Buffer, Buffer]) -> None:
        self.names, self.buffers = names, buffers
        self.storages = {buffer.data for buffer in buffers}
        self.done: dict[Expr, Expr] = {}

    def body(self, body: tree.Body) -> tree.Body:
        return [new for statement in body for new in self.statement(statement)]

    def statement(self, statement: tree.Statement) -> tree.Body:
        if isinstance(statement, tree.Let) and isinstance(statement.name, Var):
            return self._let(statement, statement.name)
        if isinstance(statement, tree.If) and (test := self(statement.condition)).is_constant:
            return self.body(statement.then if test.value else statement.otherwise)
        twin = copy.copy(statement)
        if isinstance(twin, tree.Allocate):
            beside = (new for old, new in self.buffers.items() if old.data is twin.storage)
            return [twin, *(tree.Allocate(x.data, location=twin.location) for x in beside)]
        for name, part in vars(statement).items():
            if isinstance(part, Expr | list):
                setattr(twin, name, self(part) if isinstance(part, Expr) else self.body(part))
        return [twin]

    def _let(self, let: tree.Let, name: Var) -> tree.Body:
        value = self(let.value)
        if value.is_constant and not value.dtype._is_float:
            self.names[name] = value
            return []
        self.names[name] = fresh = Var(name.name, name.dtype, value.bounds)
        fresh.definition = value
        linear(fresh)  # remembered now, so that no later look recurses down a chain of bindings
        return [tree.Let(fresh, value, location=let.location)]

    def __call__(self, x: Expr) -> Expr:
        if x.leaves.isdisjoint(self.names) and x.leaves.isdisjoint(self.storages):
            return x
        if x not in self.done:
            self.done[x] = self.rebuilt(x)
        return self.done[x]

    def rebuilt(self, x: Expr) -> Expr:
        if isinstance(x, Var):
            return self.names[x]
        if x.op == "index":
            return cast(self.names[x.attrs["axis"]], x.dtype)
        args = list(map(self, x.args))
        if x.op == "load":
            buffer: Buffer = x.attrs["buffer"]
            return self.buffers.get(buffer, buffer)._load(args)
        # Floats are left to the IR, as a constant here would keep digits that the value loses.
        if x.op in ir.ELEMENTWISE and x.op != "bitcast" and all(map(_is_exact, (x, *args))):
            return _folded(x, args)
        inner = frozenset().union(*(arg.leaves for arg in x.args))
        (bound,) = inner - x.leaves or [None]
        return node(x.op, x.dtype, args, [*x.leaves - inner], binds=bound, **x.attrs)


def _is_exact(x: Expr) -> bool:
    return not (x.dtype._is_float or x.dtype._is_coded or x.dtype.bits == 4)


def _folded(x: Expr, args: list[Expr]) -> Expr:
    if x.op == "cast":
        return cast(args[0], x.dtype)
    if x.op == "select":
        return select(*args)
    result = apply(x.op, *args, **x.attrs)
    if result.is_pure and (found := periodic(result)):
        dividend, period = found
        if all(factor % period == 0 for factor in dividend.terms.values()):
            return cast(dividend.offset % period, x.dtype)
    return result
