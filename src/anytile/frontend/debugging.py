"""Stops in a kernel: the debugger is given a Python frame that holds the kernel's variables."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType, MethodType

import numpy as np

from anytile.frontend.joins import children_of, with_children
from anytile.frontend.policy import Traced, UserValue
from anytile.frontend.source import Source

DEBUGGERS = ("pdb", "ipdb")  # a kernel may import these
_HOOK = "<debugger>"


def is_debugger(function: object) -> bool:
    """Whether it is `breakpoint`, or some debugger's `set_trace`."""
    if isinstance(function, FunctionType | MethodType):
        return function.__name__ == "set_trace"
    return function is breakpoint


def shown(value: object, arrays: Iterator[np.ndarray]) -> UserValue:
    """`value` for the debugger, given an array for each of its `leaves`."""
    if isinstance(value, Traced):
        return value._shown([next(arrays) for _ in value._values()])
    parts = children_of(value)
    return with_children(value, [shown(x, arrays) for x in parts]) if parts else value


@dataclass(frozen=True, eq=False)
class Stop:
    """What a `breakpoint` operation calls, with the program's id and its operands' arrays."""

    source: Source
    line: int
    debugger: Callable[[], object]
    variables: Callable[[Iterator[np.ndarray]], Mapping[str, object]]

    def __call__(self, program: Sequence[int], arrays: Sequence[np.ndarray]) -> None:
        variables = self.variables(x.copy() if x.ndim else x[()] for x in arrays)
        tree = ast.parse(f"def frame({', '.join(variables)}): [hook()]")
        for node in ast.walk(tree):
            # Debuggers stop at what follows their call: here, the list on the breakpoint's line.
            is_first = isinstance(node, ast.FunctionDef | ast.Call | ast.Name)
            line = self.source.function.__code__.co_firstlineno if is_first else self.line
            vars(node).update(lineno=line, end_lineno=self.line, col_offset=0, end_col_offset=0)
            if isinstance(node, ast.Name):
                node.id = _HOOK
        name = f"{self.source.function.__name__}{list(program)}"
        code = compile(tree, self.source.file, "exec").co_consts[0].replace(co_name=name)
        # As globals too, for the comprehensions that are typed at the prompt.
        scope = {**self.source.function.__globals__, **variables, _HOOK: self.debugger}
        FunctionType(code, scope)(*variables.values())
