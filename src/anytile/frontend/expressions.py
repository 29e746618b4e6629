"""Evaluates expressions: syntax in, and host objects or a language's `Traced` values out."""

from __future__ import annotations

import ast
import operator
from abc import abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import cast

from anytile import forks, ir
from anytile.errors import CompileError, Location
from anytile.frontend.control import Thunk
from anytile.frontend.debugging import is_debugger
from anytile.frontend.joins import children_of
from anytile.frontend.libraries import is_ours, is_program_code
from anytile.frontend.policy import (
    Condition,
    Connective,
    Traced,
    UnsupportedSyntax,
    UserValue,
)
from anytile.frontend.recorder import is_reader
from anytile.frontend.scopes import Scope
from anytile.frontend.sharing import has_changed, snapshot
from anytile.frontend.source import assigned_names


def is_in(item: object, container: Container[object]) -> bool:
    return item in container


def is_not_in(item: object, container: Container[object]) -> bool:
    return item not in container


OPERATORS: dict[type[ast.AST], Callable[..., object]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.MatMult: operator.matmul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: is_in,
    ast.NotIn: is_not_in,
}
_CONVERSIONS: dict[int, Callable[[object], object]] = {
    ord("s"): str,
    ord("r"): repr,
    ord("a"): ascii,
}


class Expressions(Scope):
    """A node is evaluated by the method `visit_` and its class's name."""

    @abstractmethod
    def bind(self, target: ast.expr, value: object, raw: bool = False) -> None:
        """Assigns. `raw` leaves out the language's conversion."""

    @abstractmethod
    def inner_scope(self) -> Expressions:
        """An evaluator with variables of its own, for a comprehension."""

    def locate(self, node: ast.expr | ast.stmt) -> Location:
        """Makes `node` the place that new operations and errors point at."""
        ir.set_location(location := self._place_of(node))
        return location

    def _place_of(self, node: ast.expr | ast.stmt) -> Location:
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        return Location(self.source.file, node.lineno, node.col_offset, end, self.caller)

    def visit(
        self, node: ast.expr | ast.stmt, is_used: bool = True, as_truth: bool = False
    ) -> UserValue:
        """A value that is only read from, or passed on, is not used: just those reads matter."""
        if is_statement := isinstance(node, ast.stmt):
            self.locate(node)  # until it moves on to one of its parts
        try:
            if not (visitor := getattr(self, f"visit_{type(node).__name__}", None)):
                with forks.delayed():  # from Python 3.14, `unparse` imports a module
                    word = ast.unparse(node).split()[0].strip("(:")
                raise UnsupportedSyntax(
                    f"`{word}` is not supported in a kernel", hint="do this in host code"
                )
            if as_truth and isinstance(node, ast.BoolOp):
                visitor = partial(visitor, as_truth=True)
            if watcher := self.trace.watcher:
                value = watcher.evaluate(self, node, self._place_of(node), visitor)
            else:
                value = visitor(node)
            if is_used:
                self.trace.recorder.use(value)
            return value
        except RecursionError:
            raise
        except Exception as cause:
            error = self.policy.error(cause)
            error.location = error.location or getattr(cause, "location", None)
            if not error.location:
                error.location = ir.current_location() if is_statement else self.locate(node)
            try:
                if error is cause:
                    raise
                raise error from cause
            finally:
                del error  # it refers to this frame, and the cycle would keep a launch's arrays

    def tested(self, node: ast.expr) -> object:
        """The value whose truth a condition or a `not` asks for."""
        return self.policy.read(self.visit(node, as_truth=True))

    def condition(self, node: ast.expr) -> Condition:
        value = self.tested(node)
        location = self.locate(node)
        try:
            if isinstance(value, Traced):
                return self.policy.condition(value)
        except CompileError as error:
            error.location = location
            raise
        return ir.TRUE if value else ir.FALSE

    def items(
        self, nodes: Sequence[ast.expr], evaluate: Callable[[ast.expr], object] | None = None
    ) -> list[object]:
        items: list[object] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items += self.unrolled(self.visit(node.value))
            else:
                items.append((evaluate or self.visit)(node))
        return items

    def visit_Constant(self, node: ast.Constant) -> object:
        return node.value

    def visit_Name(self, node: ast.Name) -> object:
        return self.policy.read(self.lookup(node.id))

    def visit_Attribute(self, node: ast.Attribute) -> object:
        owner = self.visit(node.value, is_used=False)
        self.locate(node)
        value = self.policy.attribute(owner, node.attr)
        self.trace.recorder.read(value, getattr, owner, node.attr)
        return self._adopt(value)

    def visit_Subscript(self, node: ast.Subscript) -> object:
        owner = self.trace.recorder.original(self.visit(node.value, is_used=False))
        index = self.visit(node.slice)
        self.locate(node)
        value = cast("Mapping[object, object]", owner)[index]
        self.trace.recorder.read(value, operator.getitem, owner, index)
        return self._adopt(value)

    def visit_Slice(self, node: ast.Slice) -> slice:
        return slice(*(x and self.visit(x) for x in (node.lower, node.upper, node.step)))

    def visit_Tuple(self, node: ast.Tuple) -> tuple[object, ...]:
        return tuple(self.items(node.elts))

    def visit_List(self, node: ast.List) -> object:
        return self.items(node.elts)

    def visit_Set(self, node: ast.Set) -> object:
        return self.policy.adopt(set(self.items(node.elts)))

    def visit_Dict(self, node: ast.Dict) -> dict[object, object]:
        result: dict[object, object] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result.update({self.visit(key): self.visit(value)} if key else self.visit(value))
        return result

    def visit_JoinedStr(self, node: ast.JoinedStr) -> object:
        parts = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                value = _CONVERSIONS.get(part.conversion, lambda x: x)(self.visit(part.value))
                parts.append((value, self.visit(part.format_spec) if part.format_spec else ""))
            else:
                parts.append((self.visit(part), ""))
        return self.policy.interpolate(parts)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> object:
        self.bind(node.target, self.visit(node.value))
        return self.lookup(node.target.id)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> object:
        is_not = isinstance(node.op, ast.Not)
        value = self.tested(node.operand) if is_not else self.visit(node.operand)
        self.locate(node)
        if is_not:
            return self.policy.logical("not", value) if isinstance(value, Traced) else not value
        return OPERATORS[type(node.op)](value)

    def visit_BinOp(self, node: ast.BinOp) -> object:
        left, right = self.visit(node.left), self.visit(node.right)
        self.locate(node)
        return self.policy.adopt(self.policy.operate(OPERATORS[type(node.op)], left, right))

    def visit_Compare(self, node: ast.Compare) -> object:
        is_used = not all(isinstance(op, ast.Is | ast.IsNot) for op in node.ops)
        operands = [self.visit(node.left, is_used)]

        def link(op: ast.cmpop, comparator: ast.expr) -> object:
            operands.append(self.visit(comparator, is_used))
            self.locate(node)
            left, right = operands[-2:]
            if isinstance(op, ast.Is | ast.IsNot):
                left, right = map(self.trace.recorder.original, (left, right))
                self._compare_identities(left, right)
            return self.policy.adopt(self.policy.operate(OPERATORS[type(op)], left, right))

        links = [partial(link, *pair) for pair in zip(node.ops, node.comparators, strict=True)]
        return self._connect("and", links, as_truth=True)

    def _compare_identities(self, left: object, right: object) -> None:
        if left is not right and {id(left), id(right)} <= self.trace.entangled.keys():
            raise CompileError("only the device knows whether these are one object")
        self.trace.recorder.compared(left, right)

    def visit_BoolOp(self, node: ast.BoolOp, as_truth: bool = False) -> object:
        def operand(x: ast.expr) -> object:
            value = self.tested(x) if as_truth else self.visit(x)
            self.locate(node)
            return self.policy.logical_operand(value)

        name: Connective = "and" if isinstance(node.op, ast.And) else "or"
        return self._connect(name, [partial(operand, x) for x in node.values], as_truth)

    def _connect(self, name: Connective, operands: Sequence[Thunk], as_truth: bool) -> object:
        """A host operand that decides the result leaves the later ones unevaluated."""
        for done, operand in enumerate(operands[:-1], 1):
            if isinstance(value := operand(), Traced):
                rest = partial(self._connect, name, operands[done:], as_truth)
                return self.short_circuit(name, value, rest, as_truth)
            if bool(value) == (name == "or"):
                return value
        return operands[-1]()

    def visit_IfExp(self, node: ast.IfExp) -> object:
        def side(x: ast.expr) -> object:
            value = self.visit(x)
            self.locate(node)
            return value

        if isinstance(condition := self.condition(node.test), ir.Constant):
            return self.visit(node.body if condition.value else node.orelse)
        return self.device_choice(condition, partial(side, node.body), partial(side, node.orelse))

    def visit_Call(self, node: ast.Call) -> object:
        function, recorder = self.visit(node.func, is_used=False), self.trace.recorder
        recorder.callee(function)
        if is_debugger(function):
            return self.stop(self.locate(node).line, function)
        if evaluate := self.policy.keyword(function):
            self.locate(node)
            return self.policy.adopt(evaluate(node, self.lookup))
        is_read = is_reader(function)
        evaluate_argument = self._passed if is_read or is_program_code(function) else self.visit
        args = self.items(node.args, evaluate_argument)
        kwargs: dict[str, object] = {}
        for keyword in node.keywords:
            if keyword.arg:
                kwargs[keyword.arg] = evaluate_argument(keyword.value)
            else:
                kwargs.update(self.visit(keyword.value))
        self.locate(node)
        if (changed := self._changed_by(function, args)) is not None:
            self.refuse_mutation(changed)
        is_watched = self.trace.outer_variables and not is_ours(function)
        reached = [function, *args, *kwargs.values()] if is_watched else []
        before = snapshot(reached, self.trace.recorder.is_from_outside)
        try:
            result = self.policy.call(function, args, kwargs)
        except Exception as cause:
            self._suggest(function, [*args, *kwargs.values()], cause)
            raise
        for value, held in before:  # host code runs once, however often a device region does
            if has_changed(value, held) and not self.is_fresh(value):
                self.refuse_mutation(value)
        if is_read:
            recorder.read(result, function, *args)
        return self._adopt(result)

    def _suggest(self, function: object, arguments: Sequence[object], cause: Exception) -> None:
        """Raises a plainer error if `function` is the host's, and the language has its like."""
        vocabulary = self.policy.vocabulary
        if (
            any(map(is_ours, arguments))
            and vocabulary
            and (names := vocabulary.suggestion(function))
        ):
            message = f"`{names[0]}` runs on the host, so it cannot take a value of the kernel"
            raise CompileError(message, hint=f"use {names[1]}") from cause

    def _passed(self, node: ast.expr) -> object:
        """An argument of a function whose own reads are noted. Joins take containers apart."""
        if children_of(value := self.visit(node, is_used=False)) is not None:
            self.trace.recorder.use(value)
        return value

    def _comprehend(
        self, clauses: Sequence[ast.comprehension], iterable: Iterable[object], item: ast.expr
    ) -> Iterator[object]:
        first, *inner = clauses
        for value in self.unrolled(iterable):
            self.bind(first.target, value, raw=True)
            if not all(map(self.tested, first.ifs)):
                continue
            if inner:
                yield from self._comprehend(inner, self.visit(inner[0].iter), item)
            else:
                yield self.visit(item)

    def _comprehension(
        self, clauses: Sequence[ast.comprehension], item: ast.expr
    ) -> Iterator[object]:
        """As in Python, only the first iterable is evaluated at once."""
        scope = self.inner_scope()
        items = scope._comprehend(clauses, self.visit(clauses[0].iter), item)
        # What `:=` assigns in one is a variable of the function around it.
        names = assigned_names(item, *(test for clause in clauses for test in clause.ifs))

        def share(giver: Expressions, taker: Expressions) -> None:
            taker.variables.update({x: giver.variables[x] for x in names if x in giver.variables})

        def generate() -> Iterator[object]:
            share(self, scope)
            for value in items:
                share(scope, self)
                yield value
                share(self, scope)
            share(scope, self)

        return generate()

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> Iterator[object]:
        return self._comprehension(node.generators, node.elt)

    def visit_ListComp(self, node: ast.ListComp) -> list[object]:
        return list(self._comprehension(node.generators, node.elt))

    def visit_DictComp(self, node: ast.DictComp) -> dict[object, object]:
        pair = ast.copy_location(ast.Tuple([node.key, node.value]), node)
        pairs = self._comprehension(node.generators, pair)
        return dict(cast(Iterator[tuple[object, object]], pairs))
