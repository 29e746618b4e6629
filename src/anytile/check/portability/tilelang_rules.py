"""Tests for what TileLang's loops, fragments and products do not allow.

Each takes a step and the settings of its rule, and names what is refused, if anything is.
"""

import ast
import math
from collections.abc import Collection, Iterator
from typing import Any

from anytile.check.portability.steps import Step, is_a

_WARP = 32


def _is_run_time(value: Any) -> bool:
    return is_a(value, "Expr") and not value.is_constant


def _scope_of(value: Any) -> str | None:
    """Of a buffer or a region."""
    buffer = value.buffer if is_a(value, "Region") else value
    return buffer.scope() if is_a(buffer, "Buffer") else None


def _iterable(step: Step) -> Any:
    return step[step.node.iter] if isinstance(step.node, ast.For) else None


def _is_parallel(step: Step) -> bool:
    return is_a(_iterable(step), "Parallel")


def _is_on_device(step: Step) -> bool:
    """Whether it is a loop or a branch that tracing does not settle."""
    if isinstance(step.node, ast.If | ast.While):
        return _is_run_time(step[step.node.test])
    return hasattr(_iterable(step), "_open")


def _parallel_loops(step: Step) -> list[Step]:
    """Those around a step, from the innermost."""
    return [x for x in step.ancestors() if _is_parallel(x)]


def _effective(step: Step) -> Iterator[Step]:
    """The statements within it that leave code, with macros and settled branches opened."""
    for inner in step.statements.values():
        node = inner.node
        if isinstance(node, ast.If | ast.For | ast.With) and not _is_on_device(inner):
            yield from _effective(inner)
        elif isinstance(node, ast.Expr):
            value = inner.parts[node.value]
            yield from [inner] if value.call and not value.statements else _effective(value)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            if _is_run_time(inner[node.value]):
                yield inner
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.If | ast.For | ast.While):
            yield inner


def _holds_parallel(step: Step) -> bool:
    return _is_parallel(step) or any(map(_holds_parallel, _effective(step)))


def nested_parallel(step: Step) -> str | None:
    if _is_parallel(step) and any(map(_holds_parallel, body := list(_effective(step)))):
        is_direct = len(body) == 1 and _is_parallel(body[0])
        return None if is_direct else "anything between this T.Parallel and the one inside it"
    return None


def inside_parallel(step: Step, functions: Collection[str]) -> str | None:
    """A call on single elements is no tile operation."""
    if (call := step.calls(*functions)) and _parallel_loops(step):
        if call.name == "Pipelined":
            is_staged = call.arguments.get("num_stages")
            return "a T.Pipelined with stages inside a T.Parallel" if is_staged else None
        if any(_scope_of(x) not in (None, "local.var") for x in call.arguments.values()):
            return f"the tile operation `{call.name}` inside a T.Parallel"
    return None


def _fragment_accesses(step: Step) -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """The fragments that a step indexes, with the indices."""
    node = step.node
    for target in getattr(
        node, "targets", [node.target if isinstance(node, ast.AugAssign) else node]
    ):
        if isinstance(target, ast.Subscript) and is_a(buffer := step[target.value], "Buffer"):
            index = step[target.slice]
            if buffer.scope() == "local.fragment":
                yield buffer, index if isinstance(index, tuple) else (index,)


def fragment_index(step: Step) -> str | None:
    for buffer, indices in _fragment_accesses(step):
        for x in indices:
            if (isinstance(x, int) or (is_a(x, "Expr") and x.is_constant)) and x:
                return f"the constant index {x} into the fragment `{buffer.name}`"
        loops = _parallel_loops(step)
        for loop in (x for x in loops if isinstance(x.node.target, ast.Name | ast.Tuple)):
            names = getattr(loop.node.target, "elts", [loop.node.target])
            used = {leaf for x in filter(_is_run_time, indices) for leaf in x.leaves}
            for name, extent in zip(names, _iterable(loop).extents, strict=False):
                variable = loop.scope.variables.get(getattr(name, "id", None))
                if _is_run_time(extent) and _is_run_time(variable) and variable.leaves & used:
                    return (
                        f"indexing the fragment `{buffer.name}` in a T.Parallel of run-time extent"
                    )
        if loops and not any(isinstance(x, slice) for x in indices):
            key = tuple(x if isinstance(x, int) else id(x) for x in indices)
            if step.notes.setdefault((loops[-1], buffer), (key, indices))[0] != key:
                return f"two different indices into the fragment `{buffer.name}` in one T.Parallel"
    return None


def early_return(step: Step) -> str | None:
    if isinstance(step.node, ast.Return):
        around = (x for x in step.ancestors() if x.scope is step.scope)
        if any(map(_is_on_device, around)):
            return "`return` from a loop or branch that runs on the device"
    return None


def python_on_expressions(step: Step, functions: Collection[str]) -> str | None:
    if isinstance(step.node, ast.Call) and (name := getattr(step.node.func, "id", "")) in functions:
        is_builtin = name not in step.scope.variables and not step.scope.outer_values(name)
        if is_builtin and _is_run_time(step.value):
            return f"Python's `{name}` of a run-time value"
    return None


def reduction_operands(step: Step, nan_dtypes: Collection[str]) -> str | None:
    if (call := step.call) and call.name.startswith("reduce_") and "out" in call.arguments:
        buffer, out = call.arguments["buffer"], call.arguments["out"]
        if "global" in (_scope_of(buffer), _scope_of(out)):
            return f"`{call.name}` of a tensor in global memory"
        if call.arguments.get("nan_propagate") and str(out.dtype) not in nan_dtypes:
            return f"`nan_propagate` for {out.dtype}"
    return None


def gemm_shape(step: Step, rows: int, columns: int, depth_bits: int) -> str | None:
    """Each warp must own a whole number of blocks of `rows` by `columns`."""
    if not (call := step.calls("gemm")):
        return None
    a, (m, n) = call.arguments["A"], call.arguments["C"].shape[-2:]
    k = a.shape[-2 if call.arguments.get("transpose_A") else -1]
    depth = max(depth_bits // max(a.dtype.bits, 8), 1)
    for name, size, unit in (("M", m, rows), ("N", n, columns), ("K", k, depth)):
        if size % unit:
            return f"a `gemm` whose {name} is {size}, which is not a multiple of {unit}"
    withs = (x for x in step.ancestors() if isinstance(x.node, ast.With))
    branches = (x for x in step.ancestors() if isinstance(x.node, ast.If))
    if any(map(_is_on_device, branches)):  # which may leave it to some of the threads
        return None
    for launch in (part for x in withs for part in x.parts.values() if part.calls("Kernel")):
        threads = launch.value._threads
        warps = math.prod(threads if isinstance(threads, tuple | list) else [threads]) // _WARP
        splits = ((x, warps // x) for x in range(1, warps + 1) if not warps % x)
        if warps and all(m % (x * rows) or n % (y * columns) for x, y in splits):
            return f"a `gemm` of {m} by {n}, which {warps} warps cannot share evenly"
    return None
