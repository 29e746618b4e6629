"""Turns Python's control flow into structured IR.

`break`, `continue` and `return` set flags, which are kept among the variables and so merge like
them. The statements after one that may have set a flag run under an `if`.
"""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import compress
from types import MappingProxyType
from typing import Any, Self

from anytile import ir
from anytile.errors import CompileError
from anytile.frontend.expressions import Expressions
from anytile.frontend.joins import UNREACHED, Unbound, leaves, placeholder, rebuild, widen
from anytile.frontend.policy import DeviceRange, Mismatch, Traced, UnsupportedSyntax
from anytile.frontend.sharing import counterparts
from anytile.frontend.source import assigned_names
from anytile.ir.builder import hoist

SKIPPING = "<skipping>"  # the rest of this iteration or function
BROKE = "<broke>"  # out of the innermost loop, perhaps by returning
RETURNED = "<returned>"
RESULT = "<result>"
_RUNNING = {SKIPPING: ir.FALSE, BROKE: ir.FALSE, RETURNED: ir.FALSE, RESULT: UNREACHED}
_CHOICE = "<choice>"
_ONE_TYPE = "a variable needs one type and shape wherever control flow joins"

Variables = dict[str, Any]


class Flow(Expressions):
    loop_depth = 0
    # By the depth of each open endless loop, the variables that it is the first to assign. Only a
    # `break` leaves such a loop, so they keep what they hold there.
    _kept_at_break: Mapping[int, Sequence[str]] = MappingProxyType({})
    # Variables that have a value only where the open iteration has not been left. The rest of it
    # may read them, and at its end they become what is here.
    _lapsing: Mapping[str, Unbound] = MappingProxyType({})

    _tested: frozenset[ast.expr] = frozenset()  # the `and`s and `or`s of which only truth counts

    def inner_scope(self) -> Self:
        scope = type(self)(self.trace, self.source, self)
        scope.caller, scope.device_depth = self.caller, self.device_depth
        scope.variables.update(_RUNNING)
        return scope

    def run_function(self, body: Sequence[ast.stmt]) -> Any:
        self.variables.update(_RUNNING)
        self.run(body)
        self.unless(self.variables[RETURNED], lambda: self.leave(None))
        if isinstance(result := self.variables[RESULT], Unbound):
            location = self.locate(body[-1])
            raise CompileError(f"the function's result {result.reason}", location, result.hint)
        return result

    def run(self, statements: Sequence[ast.stmt]) -> None:
        pending = list(reversed(statements))

        def until_flagged() -> None:
            while pending and self.variables[SKIPPING] is ir.FALSE:
                self.visit(pending.pop())

        # Each stretch gets an `if` of its own, so that many early exits do not nest.
        while pending and self.variables[SKIPPING] is not ir.TRUE:
            self.unless(self.variables[SKIPPING], until_flagged)

    def unless(self, flag: ir.Value, action: Callable[[], None]) -> None:
        """Runs `action` where `flag`, which implies skipping, is not set."""

        def running() -> None:
            self.variables.update(_RUNNING)
            action()

        def skipped() -> None:
            self.variables[SKIPPING] = ir.TRUE
            if not self.loop_depth:
                self.variables[BROKE] = self.variables[RETURNED] = ir.TRUE

        self.branch(~flag, running, skipped)

    def leave(self, result: Any) -> None:
        self.variables.update(
            {SKIPPING: ir.TRUE, BROKE: ir.TRUE, RETURNED: ir.TRUE, RESULT: result}
        )

    def visit_Return(self, node: ast.Return) -> None:
        self.leave(node.value and self.visit(node.value))

    def visit_Break(self, node: ast.Break) -> None:
        self.variables[SKIPPING] = self.variables[BROKE] = ir.TRUE
        for name in self._kept_at_break.get(self.loop_depth, ()):
            self.variables[_at_break(name, self.loop_depth)] = self.variables[name]

    def visit_Continue(self, node: ast.Continue) -> None:
        self.variables[SKIPPING] = ir.TRUE

    def visit_If(self, node: ast.If) -> None:
        condition = self.condition(node.test)
        self.branch(condition, lambda: self.run(node.body), lambda: self.run(node.orelse))

    def choose(self, node: ast.IfExp, condition: ir.Value) -> Any:
        self.branch(
            condition,
            lambda: self.variables.update({_CHOICE: self.visit(node.body)}),
            lambda: self.variables.update({_CHOICE: self.visit(node.orelse)}),
        )
        if isinstance(value := self.variables.pop(_CHOICE), Unbound):
            raise CompileError(f"this expression {value.reason}", hint=value.hint)
        return value

    def tested(self, node: ast.expr) -> object:
        connectives = [node]
        for x in connectives:
            connectives += x.values if isinstance(x, ast.BoolOp) else ()
        self._tested |= {x for x in connectives if isinstance(x, ast.BoolOp)}
        return self.visit(node)

    def _connect(self, node: ast.expr, name: str, operands: Iterator[object]) -> object:
        assert isinstance(node, ast.BoolOp | ast.Compare)
        count = len(node.values if isinstance(node, ast.BoolOp) else node.ops)
        return self._fold(node, name, operands, count)

    def _fold(self, node: ast.expr, name: str, operands: Iterator[object], count: int) -> object:
        """Gives UNREACHED if there are no more operands."""
        left = next(operands, UNREACHED)
        later = partial(self._fold, node, name, operands, count - 1)
        if left is UNREACHED or count == 1:
            return left
        self.locate(node)
        if not isinstance(left, Traced):
            is_result = bool(left) == (name == "or") or (right := later()) is UNREACHED
            return left if is_result else right
        is_tile = any(x.shape for x in leaves(left))
        if (right := later() if is_tile else self._later_operand(name, left, later)) is UNREACHED:
            return left
        self.locate(node)
        if node in self._tested:
            return self.policy.connect(name, left, right)
        return self.policy.deciding_operand(name, left, right)

    def _later_operand(self, name: str, left: Traced, later: Callable[[], object]) -> object:
        """The value of `later`, which runs only where Python would reach it."""
        holds, blocks = self.policy.condition(left), (ir.Block(), ir.Block())
        side = self._on_device(
            blocks[0], self.variables, lambda: self.variables.update({_CHOICE: later()})
        )
        may_fail = any(op.name == "assert" for op in blocks[0].walk())
        if self.policy.evaluates_both(left, side[_CHOICE]) and not may_fail:
            hoist(blocks[0])
            self.variables.update(side)
        else:
            skipped = self.variables | {_CHOICE: UNREACHED}
            self._merge(holds if name == "and" else ~holds, blocks, [side, skipped])
        return self.variables.pop(_CHOICE)

    @contextmanager
    def _device_region(self, variables: Variables) -> Iterator[None]:
        """Within this, what `variables` and the open calls hold now was made outside the region."""
        trace, enclosing = self.trace, self.trace.outer_variables
        scopes = variables, *(call.variables for call in trace.open_calls)
        trace.outer_variables = [dict(scope) for scope in scopes]
        yield
        trace.outer_variables = enclosing

    def _on_device(
        self, block: ir.Block, variables: Variables, action: Callable[[], None]
    ) -> Variables:
        """Runs `action` in `block`, from a copy of `variables`, and gives what they become."""
        with self._device_region(variables), ir.inside(block):
            outer, self.variables = self.variables, dict(variables)
            self.device_depth += 1
            action()
            self.device_depth -= 1
        after, self.variables = self.variables, outer
        return after

    def branch(
        self, condition: ir.Value, then: Callable[[], None], otherwise: Callable[[], None]
    ) -> None:
        if isinstance(condition, ir.Constant):
            return then() if condition.value else otherwise()
        blocks = ir.Block(), ir.Block()
        sides = [
            self._on_device(block, self.variables, action)
            for block, action in zip(blocks, (then, otherwise), strict=True)
        ]
        return self._merge(condition, blocks, sides)

    def _merge(
        self, condition: ir.Value, blocks: Sequence[ir.Block], sides: Sequence[Variables]
    ) -> None:
        """Ends an `if` of two traced blocks, and joins the variables that each leaves."""
        joined, skips = {}, [side[SKIPPING] is ir.TRUE for side in sides]
        for name in sides[0] | sides[1]:
            a, b = (_value_at_join(side, name) for side in sides)
            if a is b:
                self.variables[name] = a
                continue
            pair = self._join(a, b, blocks)
            if isinstance(pair, Unbound) and self.loop_depth and skips[0] != skips[1]:
                self._lapsing = {**self._lapsing, name: pair}
                a, b = (UNREACHED, b) if skips[0] else (a, UNREACHED)
                pair = self._join(a, b, blocks)
            if isinstance(pair, Unbound):
                self.variables[name] = pair
            else:
                joined[name] = pair[0]
                for block, value in zip(blocks, pair, strict=True):
                    block.results += leaves(value)
        results = iter(ir.join_branches(condition, *blocks))
        self.variables.update({name: rebuild(value, results) for name, value in joined.items()})
        for side in sides:
            live = {name: x for name, x in side.items() if _value_at_join(side, name) is x}
            self._entangle(live, {name: self.variables[name] for name in joined if name in live})
        if self.trace.watcher and all(side[SKIPPING] is ir.FALSE for side in sides):
            for name in (x for x in sides[0] if x in sides[1]):
                self.trace.watcher.join(name, sides[0][name], sides[1][name], self.variables[name])

    def _entangle(self, originals: Variables, copies: Variables) -> list[Any]:
        """Marks each copy of a shared object, and the object, as a change would reach only one.

        Gives the copies that were not marked yet.
        """
        entangled, new = self.trace.entangled, []
        for name in copies:
            for original, copy in counterparts(originals[name], copies[name]):
                if self.is_shared(original, originals):
                    new += [copy] * (id(copy) not in entangled)
                    entangled.update({id(original): original, id(copy): copy})
        return new

    def _join(self, a: Any, b: Any, blocks: Sequence[ir.Block]) -> tuple[Any, Any] | Unbound:
        """Gives the two branches' values one form."""
        for value in (a, b):
            if isinstance(value, Unbound) and value is not UNREACHED:
                return value
        if a is b is UNREACHED:
            return UNREACHED
        if a is UNREACHED:
            return placeholder(b, lambda x: x.op not in blocks[1].ops), b
        if b is UNREACHED:
            return a, placeholder(a, lambda x: x.op not in blocks[0].ops)
        try:
            with ir.inside(blocks[0]):
                wide_a = widen(self.policy, a, b)
            with ir.inside(blocks[1]):
                return wide_a, widen(self.policy, b, a)
        except Mismatch:
            return Unbound(f"is {a} on one path and {b} on another", _ONE_TYPE)

    def visit_For(self, node: ast.For) -> None:
        iterable = self.visit(node.iter)
        self.locate(node.iter)
        self.loop_depth += 1
        if indices := self.policy.device_range(iterable):
            self._device_loop(node, indices)
        else:
            for item in self.unrolled(iterable):
                with self._iteration():
                    self.unless(self.variables[BROKE], partial(self._iterate, node, item))
                if self.variables[BROKE] is ir.TRUE:
                    break
        self._end_loop(node)

    @contextmanager
    def _iteration(self) -> Iterator[None]:
        outer, self._lapsing = self._lapsing, {}
        yield
        self.variables.update(self._lapsing)
        self._lapsing = outer

    def _iterate(self, node: ast.For, item: Any) -> None:
        self.bind(node.target, item, raw=True)
        self.run(node.body)

    def visit_While(self, node: ast.While) -> None:
        if assigned_names(node.test):
            raise UnsupportedSyntax(
                "`:=` is not supported in the test of a loop", self.locate(node.test)
            )
        self.loop_depth += 1
        with ir.inside(ir.Block()):
            is_entered = self.condition(node.test) is not ir.FALSE
        if is_entered:
            self._device_loop(node, None)
        self._end_loop(node)

    def _end_loop(self, node: ast.For | ast.While) -> None:
        self.loop_depth -= 1
        broke = self.variables[BROKE]
        self.variables[SKIPPING] = self.variables[BROKE] = self.variables[RETURNED]
        if node.orelse:
            self.branch(~broke, lambda: self.run(node.orelse), lambda: None)

    def _device_loop(self, node: ast.For | ast.While, indices: DeviceRange | None) -> None:
        names = assigned_names(*node.body) if _is_endless(node) else []
        new = [x for x in names if isinstance(self.variables.get(x, UNREACHED), Unbound)]
        kept = {_at_break(name, self.loop_depth): name for name in new}
        outer = self._kept_at_break
        self._kept_at_break = {**outer, self.loop_depth: new}
        self.variables.update(dict.fromkeys(kept, UNREACHED))
        body, carried, after = self._trace_body(node, indices)
        self._kept_at_break = outer
        # No iteration reads the flags, so they can join the carried values once the body is built.
        exits: Variables = {}
        if after[BROKE] is not ir.FALSE:
            exits = {name: after[name] for name in (BROKE, RETURNED, RESULT)}
            if exits[RETURNED] is ir.FALSE:
                exits = {BROKE: exits[BROKE]}
            exits |= {name: after[key] for key, name in kept.items() if after[key] is not UNREACHED}
        cleared = leaves(placeholder(exits, lambda x: False))
        body.params += [ir.Value(*x.type) for x in cleared]
        body.results += leaves(exits)
        initial = [*leaves(carried), *cleared]
        changes = _drop_unchanging(body, initial)
        starts = list(compress(initial, changes))

        def state(changing: Sequence[ir.Value]) -> Variables:
            given = iter(changing)
            values = (next(given) if c else x for x, c in zip(initial, changes, strict=True))
            return rebuild(carried, values) | rebuild(exits, values)

        self.locate(node)
        if indices is None:
            assert isinstance(node, ast.While)
            results = self._emit_while(node.test, body, starts, state)
        elif exits:
            broke = body.results[sum(changes[: len(leaves(carried))])]
            results = _emit_breakable_for(indices, body, starts, broke)
        else:
            bounds = [indices.start, indices.stop, indices.step]
            results = ir.emit("for", [*bounds, *starts], [x.type for x in starts], [body]).results
        final = state(results)
        self._entangle(self.variables | carried, {name: final[name] for name in carried})
        self.variables.update(final)
        if _is_endless(node) and RETURNED in exits and exits[BROKE] is exits[RETURNED]:
            self.variables[RETURNED] = ir.TRUE

    def _trace_body(
        self, node: ast.For | ast.While, indices: DeviceRange | None
    ) -> tuple[ir.Block, Variables, Variables]:
        """Traces a loop's body until each variable leaves it in the form that it entered in.

        Gives the body, the carried variables before the loop, and the variables after the body.
        """
        targets = assigned_names(node.target) if isinstance(node, ast.For) else []
        carried = {}
        for name in dict.fromkeys([*targets, *assigned_names(*node.body)]):
            if name not in self.variables:
                reason = f"is assigned only inside the loop at line {node.lineno}"
                self.variables[name] = Unbound(reason, "give it a value before the loop")
            elif not isinstance(self.variables[name], Unbound):
                carried[name] = self.variables[name]
        index_types, before = [indices.start.type] if indices else [], dict(carried)
        while True:
            body = ir.Block([*index_types, *(x.type for x in leaves(carried))])
            inner = rebuild(carried, iter(body.params[len(index_types) :]))
            self._entangle(self.variables, carried)
            self._entangle(self.variables | carried, inner)

            def iteration(body: ir.Block = body) -> None:
                with self._iteration():
                    if isinstance(node, ast.For) and indices:
                        self._iterate(node, indices.wrap(body.params[0]))
                    else:
                        self.run(node.body)

            after = self._on_device(body, self.variables | inner, iteration)
            after |= {name: inner[name] for name in carried if after[name] is UNREACHED}
            self.locate(node)
            if self._widen_carried(before, carried, after, body, node):
                continue
            # What a variable holds at the end of the body, it holds at the start of the next run.
            if not any(isinstance(x, list | dict) for x in self._entangle(after, carried)):
                break
        if self.trace.watcher:
            for name in (x for x in before if x not in targets):
                self.trace.watcher.join(name, before[name], after[name])
        with ir.inside(body):
            ends = {name: widen(self.policy, after[name], before[name]) for name in carried}
            body.results = leaves([widen(self.policy, ends[n], inner[n]) for n in carried])
        return body, carried, after

    def _widen_carried(
        self, first: Variables, carried: Variables, after: Variables, body: ir.Block, node: ast.stmt
    ) -> bool:
        """Makes each of `carried` able to hold its next value, and says whether any changed."""
        changed = False
        for name, before in list(carried.items()):
            try:
                if isinstance(after[name], Unbound):
                    raise Mismatch
                with ir.inside(body):  # a number allows more than the type that it has become
                    end = widen(self.policy, after[name], first[name])
                if (wide := widen(self.policy, before, end)) is not before:
                    carried[name] = widen(self.policy, first[name], wide)
            except Mismatch:
                del carried[name]
                reason = (
                    f"is {before} before the loop at line {node.lineno}, and {after[name]} in it"
                )
                is_unbound = isinstance(after[name], Unbound)
                self.variables[name] = after[name] if is_unbound else Unbound(reason, _ONE_TYPE)
            changed |= name not in carried or carried[name] is not before
        return changed

    def _emit_while(
        self,
        test: ast.expr,
        body: ir.Block,
        initial: Sequence[ir.Value],
        state: Callable[[Sequence[ir.Value]], Variables],
    ) -> Sequence[ir.Value]:
        block = ir.Block([x.type for x in initial])
        variables = self.variables | state(block.params)
        broke = variables[BROKE]

        def evaluate() -> None:
            block.results += ir.if_(broke, lambda: [ir.FALSE], lambda: [self.condition(test)])

        self._on_device(block, variables, evaluate)
        return ir.emit("while", initial, [x.type for x in initial], [block, body]).results


def _value_at_join(side: Mapping[str, Any], name: str) -> Any:
    if side[RETURNED] is ir.TRUE and name not in _RUNNING:
        return UNREACHED
    if name in side:
        return side[name]
    if side[SKIPPING] is ir.TRUE:
        return UNREACHED
    return Unbound("is not assigned on every path to here", "give it a value before the `if`")


def _is_endless(node: ast.For | ast.While) -> bool:
    test = getattr(node, "test", None)
    return isinstance(test, ast.Constant) and bool(test.value)


def _at_break(name: str, loop_depth: int) -> str:
    return f"<{name} at the break of loop {loop_depth}>"


def _drop_unchanging(body: ir.Block, initial: Sequence[ir.Value]) -> list[bool]:
    """Stops carrying what `body` passes on as it came, such as the base of a moving pointer.

    Says which of `initial` are still carried.
    """
    first = len(body.params) - len(initial)
    params = body.params[first:]
    changes = [param is not result for param, result in zip(params, body.results, strict=True)]
    fixed = {param: x for param, x, c in zip(params, initial, changes, strict=True) if not c}
    if fixed:
        body.params[first:] = compress(params, changes)
        body.results = [fixed.get(x, x) for x in compress(body.results, changes)]
        for op in body.walk():
            op.operands = tuple([fixed.get(x, x) for x in op.operands])
            for region in op.regions:
                region.results = [fixed.get(x, x) for x in region.results]
    return changes


def _emit_breakable_for(
    indices: DeviceRange, body: ir.Block, initial: Sequence[ir.Value], broke: ir.Value
) -> Sequence[ir.Value]:
    """Emits a `while` that carries the index first, and last whether to go on."""
    index = body.params[0]
    with ir.inside(body):
        goes_on = ~broke & ir.range_continues(index, indices.stop, indices.step)
        body.results = [index + indices.step, *body.results, goes_on]
    body.params.append(ir.Value(ir.BOOL))
    is_entered = ir.range_is_entered(indices.start, indices.stop, indices.step)
    operands = [indices.start, *initial, is_entered]
    test = ir.Block([x.type for x in operands])
    test.results = [test.params[-1]]
    return ir.emit("while", operands, [x.type for x in operands], [test, body]).results[1:-1]
