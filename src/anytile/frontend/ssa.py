"""Builds a kernel's control flow as structured SSA: variables that change are carried or joined."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import compress

from anytile import ir, passes
from anytile.errors import CompileError
from anytile.frontend.control import Action, Thunk
from anytile.frontend.debugging import Stop, shown
from anytile.frontend.flow import BROKE, RESULT, RETURNED, RUNNING, SKIPPING
from anytile.frontend.joins import UNREACHED, Unbound, leaves, placeholder, rebuild, widen
from anytile.frontend.policy import (
    Condition,
    Connective,
    DeviceRange,
    Mismatch,
    Policy,
    Traced,
    UnsupportedSyntax,
)
from anytile.frontend.scopes import Variables
from anytile.frontend.source import assigned_names
from anytile.frontend.statements import Evaluator, evaluating
from anytile.frontend.trace import Trace
from anytile.ir.builder import hoist

_CHOICE = "<choice>"
_ONE_TYPE = "a variable needs one type and shape wherever control flow joins"


@contextmanager
def tracing(policy: Policy, function: ir.Function, fuses: bool = True) -> Iterator[Trace]:
    """Within this, `call` appends to `function`, which is verified at the end."""
    with evaluating(policy, SsaEvaluator, function.name) as trace:
        with ir.building(function):
            yield trace
        ir.verify(passes.contract(function, fuses))


class SsaEvaluator(Evaluator):
    policy: Policy

    def stop(self, line: int, debugger: Thunk) -> None:
        variables = self.visible()
        stop = Stop(self.source, line, debugger, partial(shown, variables))
        ir.emit("breakpoint", leaves(variables), stop=stop)

    def enter(
        self, manager: AbstractContextManager[object], body: Callable[[object], None]
    ) -> None:
        self.policy.enter(manager, body)

    def _on_device(self, block: ir.Block, variables: Variables, action: Action) -> Variables:
        """Runs `action` in `block`, from a copy of `variables`, and gives what they become."""
        self.device_depth += 1
        with self.device_region(variables) as after, ir.inside(block):
            action()
        self.device_depth -= 1
        return after

    def _choose(self, value: Thunk) -> None:
        self.variables[_CHOICE] = value()

    def _chosen(self) -> object:
        if isinstance(value := self.variables.pop(_CHOICE), Unbound):
            raise CompileError(f"this expression {value.reason}", hint=value.hint)
        return value

    def device_choice(self, condition: Condition, then: Thunk, otherwise: Thunk) -> object:
        self.branch(condition, partial(self._choose, then), partial(self._choose, otherwise))
        return self._chosen()

    def short_circuit(self, name: Connective, left: Traced, right: Thunk, as_truth: bool) -> object:
        combine = self.policy.connect if as_truth else self.policy.deciding_operand
        if any(x.shape for x in leaves(left)):
            return combine(name, left, right())
        holds, blocks = self.policy.condition(left), (ir.Block(), ir.Block())
        if self.policy.short_circuits:

            def truth() -> object:
                return x if isinstance(x := right(), Traced) else bool(x)

            return self.device_choice(
                holds if name == "and" else ~holds, truth, lambda: name == "or"
            )
        # Whether it may be skipped depends on its type, so it is traced before that is decided.
        side = self._on_device(blocks[0], self.variables, partial(self._choose, right))
        may_fail = any(op.name == "assert" for op in blocks[0].walk())
        rebinds = any(side[name] is not value for name, value in self.variables.items())
        if self.policy.evaluates_both(left, side[_CHOICE]) and not (may_fail or rebinds):
            hoist(blocks[0])
            self.variables.update(side)
        else:
            skipped = self.variables | {_CHOICE: UNREACHED}
            self._merge(holds if name == "and" else ~holds, blocks, [side, skipped])
        return combine(name, left, self._chosen())

    def device_branch(self, condition: Condition, then: Action, otherwise: Action) -> None:
        assert isinstance(condition, ir.Value)
        blocks = ir.Block(), ir.Block()
        sides = [
            self._on_device(block, self.variables, action)
            for block, action in zip(blocks, (then, otherwise), strict=True)
        ]
        self._merge(condition, blocks, sides)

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
                self.lapsing = {**self.lapsing, name: pair}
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
            self.entangle(live, {name: self.variables[name] for name in joined if name in live})
        if self.trace.watcher and all(side[SKIPPING] is ir.FALSE for side in sides):
            for name in (x for x in sides[0] if x in sides[1]):
                self.trace.watcher.join(name, sides[0][name], sides[1][name], self.variables[name])

    def _join(
        self, a: object, b: object, blocks: Sequence[ir.Block]
    ) -> tuple[object, object] | Unbound:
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

    def device_for(self, node: ast.For, iterable: object) -> bool:
        if indices := self.policy.device_range(iterable):
            self._device_loop(node, indices)
        return indices is not None

    def device_while(self, node: ast.While) -> None:
        if assigned_names(node.test):
            raise UnsupportedSyntax(
                "`:=` is not supported in the test of a loop", self.locate(node.test)
            )
        with ir.inside(ir.Block()):
            is_entered = self.condition(node.test) is not ir.FALSE
        if is_entered:
            self._device_loop(node, None)

    def _device_loop(self, node: ast.For | ast.While, indices: DeviceRange | None) -> None:
        # Only a `break` leaves an endless loop, so what it first assigns keeps its value there.
        names = assigned_names(*node.body) if _is_endless(node) else []
        new = [x for x in names if isinstance(self.variables.get(x, UNREACHED), Unbound)]
        # A number that is the same at every `break` is a constant after the loop.
        numbers = [x for x in names if isinstance(self.variables.get(x), int | float)]
        kept = {f"<{name} at the break of loop {self.loop_depth}>": name for name in new + numbers}
        outer = self.kept_at_break
        self.kept_at_break = {**outer, self.loop_depth: kept}
        self.variables.update(dict.fromkeys(kept, UNREACHED))
        body, carried, after = self._trace_body(node, indices)
        self.kept_at_break = outer
        at_break = {name: after[key] for key, name in kept.items() if after[key] is not UNREACHED}
        constants = {x: at_break[x] for x in numbers if isinstance(at_break.get(x), int | float)}
        # No iteration reads the flags, so they can join the carried values once the body is built.
        exits: Variables = {}
        if after[BROKE] is not ir.FALSE:
            exits = {name: after[name] for name in (BROKE, RETURNED, RESULT)}
            if exits[RETURNED] is ir.FALSE:
                exits = {BROKE: exits[BROKE]}
            exits |= {name: at_break[name] for name in new if name in at_break}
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
        self.entangle(self.variables | carried, {name: final[name] for name in carried})
        self.variables.update(final | constants)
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
            self.entangle(self.variables, carried)
            self.entangle(self.variables | carried, inner)

            def iteration(body: ir.Block = body) -> None:
                with self.iteration():
                    self.iterate(node, indices and indices.wrap(body.params[0]))

            after = self._on_device(body, self.variables | inner, iteration)
            after |= {name: inner[name] for name in carried if after[name] is UNREACHED}
            self.locate(node)
            if self._widen_carried(before, carried, after, body, node):
                continue
            # What a variable holds at the end of the body, it holds at the start of the next run.
            if not any(isinstance(x, list | dict) for x in self.entangle(after, carried)):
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
        (broke,) = leaves(variables[BROKE])

        def evaluate() -> None:
            block.results += ir.if_(broke, lambda: [ir.FALSE], lambda: leaves(self.condition(test)))

        self._on_device(block, variables, evaluate)
        return ir.emit("while", initial, [x.type for x in initial], [block, body]).results


def _value_at_join(side: Mapping[str, object], name: str) -> object:
    if side[RETURNED] is ir.TRUE and name not in RUNNING:
        return UNREACHED
    if name in side:
        return side[name]
    if side[SKIPPING] is ir.TRUE:
        return UNREACHED
    return Unbound("is not assigned on every path to here", "give it a value before the `if`")


def _is_endless(node: ast.For | ast.While) -> bool:
    test = getattr(node, "test", None)
    return isinstance(test, ast.Constant) and bool(test.value)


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
