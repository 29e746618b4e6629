"""Tests for the calls, shapes and types that anytile's languages take and an original does not.

Each takes a step and the settings of its rule, and names what is refused, if anything is. Where
the settings have `functions`, they are names of the language's functions or methods.
"""

import ast
import builtins
import inspect
import math
import re
from collections.abc import Collection, Mapping
from types import ModuleType
from typing import Any

from anytile import ir
from anytile.check.portability.steps import Step, dtype_name, is_tile, values_in

Names = Collection[str]

_SHAPES = ("block_shape", "tile_shape")


def _new_shapes(step: Step) -> list[ir.Shape]:
    """Those that a call introduces, rather than takes over from a tile that it is given."""
    if not step.call:
        return []
    given = [x.shape for x in values_in(list(step.call.arguments.values()))]
    made = [x.shape for x in values_in(step.value)]
    named = (*_SHAPES, "shape") if step.calls("num_tiles") else _SHAPES
    for shape in (step.call.arguments[x] for x in named if x in step.call.arguments):
        made.append(tuple(map(int, shape if isinstance(shape, tuple | list) else [shape])))
    return [shape for shape in made if shape not in given]


def _is_uneven(shape: ir.Shape) -> bool:
    return any(size & (size - 1) for size in shape)


def power_of_two(step: Step) -> str | None:
    if step.call and not any(
        _is_uneven(x.shape) for x in values_in(list(step.call.arguments.values()))
    ):
        for shape in filter(_is_uneven, _new_shapes(step)):
            return f"the shape {list(shape)}, as a size is not a power of two"
    return None


def tile_size(step: Step, most: int) -> str | None:
    parts = [x for part in step.parts.values() for x in values_in(part.value)]
    if not isinstance(step.node, ast.Name) and all(x.count <= most for x in parts):
        for x in (x for x in values_in(step.value) if x.count > most):
            return f"a tile of {x.count:,} elements; its limit is {most:,}"
    return None


def tile_index(step: Step) -> str | None:
    if isinstance(step.node, ast.Subscript) and is_tile(step[step.node.value]):
        index = step[step.node.slice]
        for item in index if isinstance(index, tuple | list) else [index]:
            bounds = (item.start, item.stop, item.step) if isinstance(item, slice) else [item]
            if any(x is not None for x in bounds):
                return f"indexing a tensor by `{ast.unparse(step.node.slice).strip('()')}`"
    return None


def unknown_name(step: Step, module: str, refused: Names = (), allowed: Names = ()) -> str | None:
    """An attribute of one of our modules. Give `refused`, or `allowed` to refuse all others."""
    if isinstance(step.node, ast.Attribute) and isinstance(step[step.node.value], ModuleType):
        owner, name = step[step.node.value].__name__, step.node.attr
        if f"{owner}.".startswith(f"anytile.{module.removesuffix('.*')}."):
            is_chosen = module.endswith(".*") or owner == f"anytile.{module}"
            if is_chosen and (name in refused if refused else name not in allowed):
                return f"`{owner.removeprefix('anytile.')}.{name}`, which it does not have"
    return None


def unknown_function(step: Step, functions: Names) -> str | None:
    """However it is spelled: as a method, or imported by name."""
    return f"`{call.name}`, which it does not have" if (call := step.calls(*functions)) else None


def _arguments(step: Step, functions: Names, parameters: Names) -> list[tuple[str, str, Any]]:
    """Each as the function's name, the parameter's, and the value. Empty names mean all."""
    call = step.call
    if not call or (functions and call.name not in functions):
        return []
    given = call.arguments.items()
    return [(call.name, name, x) for name, x in given if name in parameters or not parameters]


def argument(step: Step, functions: Names, parameters: Names, values: Any = None) -> str | None:
    """It is refused at any value, or at one of `values`."""
    for function, name, value in _arguments(step, functions, parameters):
        if values is None:
            return f"the parameter `{name}` of `{function}`"
        items = _flat(value)
        for x in (x for x in items if isinstance(x, int | str) and x in values):
            return f"{x!r} as the `{name}` of `{function}`"
    return None


def _flat(value: Any) -> list[Any]:
    is_sequence = isinstance(value, tuple | list)
    return [x for item in value for x in _flat(item)] if is_sequence else [value]


def argument_dtype(
    step: Step,
    functions: Names = (),
    parameters: Names = (),
    refused: Names = (),
    allowed: Names = (),
    module: str | None = None,
    methods: bool = True,
) -> str | None:
    """Of tiles, pointers and dtypes. Give `refused`, or `allowed` to refuse all others."""
    if not step.call or module not in (None, step.call.module):
        return None
    if step.call.is_method and not methods:
        return None
    for function, _, value in _arguments(step, functions, parameters):
        for name in filter(None, map(dtype_name, _flat(value))):
            if name in refused if refused else name not in allowed:
                return f"{name} in `{function}`"
    return None


def conversion(step: Step, refused: Names) -> str | None:
    """A cast of numbers, written out or made by a store."""
    if (call := step.calls("cast")) and not step.value.dtype.is_ptr():
        types = [dtype_name(call.arguments[x]) for x in ("input", "dtype")]
        if is_tile(source := call.arguments["input"]) and source.dtype.is_ptr():
            del types[0]
    elif (call := step.calls("store")) and is_tile(value := call.arguments.get("value")):
        types = [dtype_name(value), dtype_name(next(iter(call.arguments.values())))]
        if len({str(x).removeprefix("u") for x in types}) == 1:  # the bits stay as they are
            return None
    else:
        return None
    return next((f"a cast to or from {x}" for x in types if x in refused), None)


def argument_class(step: Step, functions: Names, parameters: Names, wanted: str) -> str | None:
    """`wanted` is the name of one of Python's classes. A list is a tuple, as in Triton."""
    for function, name, value in _arguments(step, functions, parameters):
        if not isinstance(() if isinstance(value, list) else value, getattr(builtins, wanted)):
            return f"a `{name}` of `{function}` that is not a {wanted}"
    return None


def argument_rank(step: Step, functions: Names, least: int = 0, most: int = 99) -> str | None:
    """Of the first argument."""
    for function, _, x in _arguments(step, functions, ())[:1]:
        if is_tile(x) and not least <= len(x.shape) <= most:
            return f"`{function}` of a tensor of rank {len(x.shape)}"
    return None


def growing_rank(step: Step, functions: Names) -> str | None:
    for function, _, x in _arguments(step, functions, ())[:1]:
        if is_tile(x) and 0 < len(x.shape) < len(step.value.shape):
            return f"a `{function}` that adds an axis"
    return None


def _argument_of_kernel(step: Step) -> str | None:
    """The parameter that a step reads, if nothing assigns to it."""
    name, source = getattr(step.node, "id", None), step.scope.source
    is_parameter = name in source.signature.parameters and name not in source.local_names
    return name if is_parameter and not step.location.caller else None


def method_of_constant(step: Step) -> str | None:
    """An integer argument of 1 is a constant too."""
    if isinstance(step.node, ast.Attribute) and step.node.attr not in ("value", "type"):
        owner, name = step.parts[step.node.value], step.node.attr
        if isinstance(owner.value, int | float) and not hasattr(owner.value, name):
            return f"`.{name}` of a constant"
        if _argument_of_kernel(owner) and is_tile(x := owner.value) and not x.dtype.is_ptr():
            is_one = ir.equals(values_in(x)[0], 1)
            return f"`.{name}` of an argument that is 1, and so a constant" if is_one else None
    return None


def wide_argument(step: Step) -> str | None:
    if name := _argument_of_kernel(step):
        declared = repr(inspect.get_annotations(step.scope.source.function).get(name)).lower()
        held = (x for x in values_in(step.value) if not x.op and not isinstance(x, ir.Constant))
        if any(x.dtype is ir.I64 for x in held) and not re.search("int64|wide", declared):
            return f"`{name}` needing 64-bit integers, with no annotation that says so"
    return None


def run_time_constant(step: Step, parameters: Names, exempt: Names) -> str | None:
    """A variable that was assigned a constant is a tensor, where a constant is needed."""
    for function, name, value in _arguments(step, (), [x.rpartition(".")[2] for x in parameters]):
        is_named = name in parameters or f"{function}.{name}" in parameters
        if is_named and f"{function}.{name}" not in exempt and any(map(is_tile, _flat(value))):
            return f"a variable that is not a tl.constexpr, in an argument of `{function}`"
    if isinstance(step.node, ast.Subscript) and isinstance(step[step.node.value], tuple | list):
        is_variable = is_tile(step[step.node.slice])
        return "indexing a tuple by a variable that is not a tl.constexpr" if is_variable else None
    return None


def negative_argument(
    step: Step, functions: Names, position: int, what: str, keyword: str = ""
) -> str | None:
    node = step.node
    if isinstance(node, ast.Call) and getattr(step[node.func], "__name__", None) in functions:
        named = [x.value for x in node.keywords if x.arg == keyword]
        values = [step[x] for x in node.args[position : position + 1] + named]
        return what if any(isinstance(x, int) and x < 0 for x in values) else None
    return None


def logic_on_numbers(step: Step) -> str | None:
    is_not = isinstance(getattr(step.node, "op", None), ast.Not)
    operands = [x.value for x in step.parts.values() if is_tile(x.value)]
    if is_not or (isinstance(step.node, ast.BoolOp) and len(operands) > 1):
        for x in (x for x in operands if values_in(x)[0].dtype.bits > 1):
            return f"`{type(step.node.op).__name__.lower()}` of {x.dtype}, which is not boolean"
    return None


def integer_power(step: Step) -> str | None:
    is_power = isinstance(getattr(step.node, "op", None), ast.Pow) or step.calls("pow")
    made = values_in(step.value) if is_power else []
    is_refused = made and made[0].dtype.is_integer and not isinstance(made[0], ir.Constant)
    return "a power of an integer tile" if is_refused else None


def major_axis(step: Step, functions: Names) -> str | None:
    for function, _, axis in _arguments(step, functions, ["dim"]):
        if isinstance(axis, int) and axis not in (-1, len(step.value.shape) - 1):
            return f"`{function}` along an axis that is not the last"
    return None


def most_items(step: Step, functions: Names, most: int) -> str | None:
    for function, _, items in _arguments(step, functions, ())[:1]:
        return f"`{function}` of more than {most} tiles" if len(items) > most else None
    return None


def shallow_dot(step: Step, least_depth: Mapping[str, int]) -> str | None:
    """`least_depth` is by the bits of an element."""
    for _, _, a in _arguments(step, ["dot"], ["input"]):
        if a.shape[-1] < (least := least_depth.get(str(a.dtype.primitive_bitwidth), 1)):
            return f"a `dot` of {a.dtype} whose K is {a.shape[-1]}; it needs {least} or more"
    return None


def mixed_dtypes(step: Step, functions: Names) -> str | None:
    found = {str(x.dtype) for _, _, x in _arguments(step, functions, ()) if is_tile(x)}
    return f"mixing {' with '.join(sorted(found))} here" if len(found) > 1 else None


def loose_access(step: Step) -> str | None:
    """What Triton's loads, stores and atomics do not convert or broadcast."""
    if not (call := step.call) or not is_tile(call.arguments.get("pointer")):
        return None
    pointer, mask, other = map(call.arguments.get, ("pointer", "mask", "other"))
    if other is not None and mask is None:
        return "`other` without `mask`"
    if is_tile(mask) and values_in(mask)[0].dtype is not ir.BOOL:
        return f"a mask of {mask.dtype}"  # type: ignore[union-attr]
    if not values_in(pointer)[0].shape and any(
        x.shape for x in values_in([*call.arguments.values()])
    ):
        return f"a `{call.name}` of a tile through a scalar pointer"
    return None


def descriptor_rows(step: Step, least_bytes: int) -> str | None:
    if call := step.calls("make_tensor_descriptor"):
        base, strides, block = (call.arguments[x] for x in ("base", "strides", "block_shape"))
        size = math.prod(map(int, block[-1:])) * base.dtype.element_ty.primitive_bitwidth // 8
        if size < least_bytes:
            return f"a descriptor whose block has rows of {size} bytes; it needs {least_bytes}"
        last = strides[-1]
        if not (ir.equals(values_in(last)[0], 1) if is_tile(last) else last == 1):
            return "a descriptor whose last stride is not 1"
    return None


def integer_to_fp8(step: Step) -> str | None:
    if (call := step.calls("cast")) and is_tile(x := call.arguments["input"]):
        is_numeric = not call.arguments.get("bitcast") and not x.dtype.is_bool()
        if is_numeric and x.dtype.is_int() and step.value.dtype.is_fp8():
            return f"a cast from {x.dtype} to {step.value.dtype}"
    return None
