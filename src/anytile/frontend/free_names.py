"""Finds all that a function's syntax may read from outside it, on any branch."""

import ast
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from anytile.frontend.source import Definition

# After one of these, a name may stand for something that no assignment in the function shows.
_REBINDING = ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal, ast.Delete, ast.ClassDef, ast.Try
_COMPREHENSIONS = ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp


class FreeNames(NamedTuple):
    # A variable, and the attributes that one expression takes from it. A local variable is here
    # too unless it is sure to have a value, as Triton then reads the global of its name.
    paths: tuple[tuple[str, ...], ...]
    attributes: frozenset[str]  # those that are read from anything else
    is_complete: bool


@lru_cache(maxsize=1024)
def free_names(node: Definition) -> FreeNames:
    """Its decorators, defaults and annotations were evaluated when it was defined."""
    finder = _Finder()
    finder.function(node, set())
    return FreeNames(tuple(finder.paths), frozenset(finder.attributes), finder.is_complete)


class _Finder:
    """`bound` has the variables that are sure to have a value, and a statement adds its own."""

    def __init__(self) -> None:
        self.paths: dict[tuple[str, ...], None] = {}
        self.attributes: set[str] = set()
        self.is_complete = True

    def function(self, node: Definition, bound: set[str]) -> None:
        given = node.args
        parameters = *given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg
        body = node.body if isinstance(node.body, list) else [node.body]
        self.each(body, bound | {x.arg for x in parameters if x})

    def each(self, nodes: Iterable[ast.AST | None], bound: set[str]) -> set[str]:
        for node in filter(None, nodes):
            self.visit(node, bound)
        return bound

    def assign(self, target: ast.expr, bound: set[str]) -> None:
        if isinstance(target, ast.Name):
            bound.add(target.id)
        elif isinstance(target, ast.Tuple | ast.List):
            for item in target.elts:
                self.assign(item, bound)
        else:
            self.visit(target, bound)

    def visit(self, node: ast.AST, bound: set[str]) -> None:
        match node:
            case ast.Name(name):
                if name not in bound:
                    self.paths[(name,)] = None
            case ast.Constant():
                pass
            case ast.BinOp(left, _, right):
                self.each([left, right], bound)
            case ast.Attribute(ctx=ast.Load()):
                self.attribute(node, bound)
            case ast.Attribute(owner):  # a trace that is reused would not set it
                self.is_complete = False
                self.visit(owner, bound)
            case ast.Assign(targets, value):
                self.visit(value, bound)
                for target in targets:
                    self.assign(target, bound)
            case ast.AnnAssign(target, annotation, ast.expr() as value):
                self.each([annotation, value], bound)
                self.assign(target, bound)
            case ast.If(test, body, orelse):
                self.visit(test, bound)
                bound |= self.each(body, {*bound}) & self.each(orelse, {*bound})
            case ast.For(target, iterable, body, orelse):
                self.visit(iterable, bound)
                self.assign(target, inner := {*bound})
                self.each(body, inner)
                self.each(orelse, {*bound})
            case ast.With(items, body):
                inner = {*bound}  # the manager may cut its body short
                for item in items:
                    self.visit(item.context_expr, inner)
                    if item.optional_vars:
                        self.assign(item.optional_vars, inner)
                self.each(body, inner)
            case ast.While(test, body, orelse):
                self.each([test, *body], {*bound})
                self.each(orelse, {*bound})
            case ast.Lambda(parameters):
                self.visit(parameters, bound)
                self.function(node, bound)
            case ast.FunctionDef(name, parameters, _, decorators, returns):
                self.each([parameters, *decorators, returns], bound)
                self.function(node, bound)
                bound.add(name)
            case _ if isinstance(node, _COMPREHENSIONS):
                inner = {*bound}
                for clause in node.generators:
                    self.visit(clause.iter, inner)
                    self.assign(clause.target, inner)
                    self.each(clause.ifs, inner)
                is_dict = isinstance(node, ast.DictComp)
                self.each([node.key, node.value] if is_dict else [node.elt], inner)  # type: ignore[union-attr]
            case ast.expr() | ast.Expr() | ast.AugAssign() | ast.keyword():
                self.each(ast.iter_child_nodes(node), bound)
            case _:  # any part of it may be passed over
                self.is_complete &= not isinstance(node, _REBINDING)
                for child in ast.iter_child_nodes(node):
                    self.visit(child, {*bound})

    def attribute(self, node: ast.expr, bound: set[str]) -> None:
        names: list[str] = []
        while isinstance(node, ast.Attribute):
            names.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name) and node.id not in bound:
            self.paths[node.id, *names] = None
        else:
            self.attributes.update(names)
            self.visit(node, bound)
