"""Keeps cuTile's and TileLang's launches in Dynamo's graph, as calls of one custom operator.

The operator launches as eager code does. The graph knows only which tensors it reads and writes.
"""

import importlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import SymInt, Tensor
from torch._dynamo import variables
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import GlobalSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import ConstantVariable, TupleVariable, VariableTracker
from torch.utils import _pytree as pytree

from anytile import runtime
from anytile.compat.devices.callers import Function, replaces
from anytile.compat.inductor.symbolic import break_graph, guard_with, is_full_graph
from anytile.errors import AnytileError

# For each function that launches, the module whose `plan` takes the same arguments.
_PLANNERS = {
    "anytile.cutile._host.execution.launch": "cutile_nodes",
    "anytile.tilelang._host.kernel.JITKernel.__call__": "tilelang_nodes",
    "anytile.tilelang._host.jit.JITImpl.__call__": "tilelang_nodes",
    "anytile.tilelang._host.autotuner.AutoTuneImpl.__call__": "tilelang_nodes",
}


class Output(NamedTuple):
    shape: Sequence[int | SymInt]  # each symbolic size is an argument, or a size of one
    dtype: torch.dtype


class Launch(NamedTuple):
    """It is planned from fake tensors and symbolic integers. `int` of one guards on its value."""

    run: Callable[..., object]  # takes the `arguments`, and then the outputs
    arguments: tuple[object, ...]
    written: Sequence[object]  # among the tensors in `arguments`
    outputs: Sequence[Output] = ()
    holds: Callable[[], bool] | None = None  # whether the kernel's globals are as they were


class Made(NamedTuple):
    """The call launches nothing, but makes a kernel."""

    kernel: object
    holds: Callable[[], bool]


class Refusal(Exception):
    """Says why a graph cannot hold a launch."""


def check_stream(stream: object, arguments: object) -> None:
    """A graph runs on the current stream."""
    tensors = (x for x in pytree.tree_leaves(arguments) if isinstance(x, Tensor))
    gpus = {x.device for x in tensors if x.is_cuda}
    if stream is None or not gpus:
        return
    current = torch.cuda.current_stream(gpus.pop())
    if isinstance(stream, torch.Stream):  # Dynamo's are not those of `torch.cuda`, with a handle
        is_current = stream.stream_id == current.stream_id
    else:
        is_current = runtime.stream_handle(stream) == current.cuda_stream
    if not is_current:
        raise Refusal("its stream is not the current one")


class _Entry(NamedTuple):
    run: Callable[..., object]
    structure: pytree.TreeSpec
    constants: list[object]
    positions: list[int]  # of each leaf, among the operator's arguments and then the constants


# Dynamo fills this in every process, so a graph from Inductor's cache finds its own launches.
_entries: list[_Entry] = []


def _launch(number: int, written: list[Tensor], read: list[Tensor], integers: list[int]) -> None:
    run, structure, constants, positions = _entries[number]
    values = [*written, *read, *integers, *constants]
    run(*structure.unflatten([values[i] for i in positions]))


class _Values:
    """Turns Dynamo's variables into values, and finds the variables of the symbolic ones again."""

    def __init__(self, tx: InstructionTranslator) -> None:
        self._tx = tx
        self._symbolic: list[tuple[Tensor | SymInt, VariableTracker]] = []

    def of(self, variable: VariableTracker) -> object:
        variable = variable.realize()
        if type(variable) is variables.TensorVariable:
            fake = variable.as_proxy().node.meta["example_value"]
            self._symbolic.append((fake, variable))
            return fake
        if isinstance(variable, variables.SymNodeVariable):
            return self._number(variable)
        if isinstance(variable, variables.streams.StreamVariable):
            return variable.value
        if variable.is_python_constant():
            return variable.as_python_constant()
        kind = variable.python_type()
        if issubclass(kind, tuple | list):
            items = [*map(self.of, variable.unpack_var_sequence(self._tx))]
            return getattr(kind, "_make", list if kind is list else tuple)(items)
        if kind.__module__.startswith("anytile.") and variable.source:  # a kernel, or a dtype
            install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
            return variable.value
        raise Refusal(f"it is given a {kind.__name__}")

    def _number(self, variable: variables.SymNodeVariable) -> object:
        if isinstance(number := variable.sym_num, SymInt):
            self._symbolic.append((number, variable))
            return number
        if isinstance(number, torch.SymFloat) and not is_full_graph():
            raise Refusal("it would be compiled again for each value of a float")
        return variable.evaluate_expr()

    def variable_of(self, value: object) -> VariableTracker:
        if not isinstance(value, Tensor | SymInt):
            return ConstantVariable.create(value)
        for known, variable in self._symbolic:
            if known is value:
                return variable
        for tensor, variable in self._symbolic:
            for axis, size in enumerate(tensor.shape if isinstance(tensor, Tensor) else ()):
                if isinstance(size, SymInt) and size.node.expr == value.node.expr:
                    return variable.call_method(self._tx, "size", [self.variable_of(axis)], {})
        return ConstantVariable.create(int(value))

    def allocate(self, output: Output, beside: Tensor) -> Tensor:
        shape = TupleVariable([*map(self.variable_of, output.shape)])
        dtype = {"dtype": self.variable_of(output.dtype)}
        return self.of(self.variable_of(beside).call_method(self._tx, "new_empty", [shape], dtype))


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _add_node(tx: InstructionTranslator, values: _Values, launch: Launch) -> VariableTracker:
    given = [x for x in pytree.tree_leaves(launch.arguments) if isinstance(x, Tensor)]
    if not (given and (launch.written or launch.outputs)):
        raise Refusal("it writes to no tensor" if given else "it is given no tensor")
    outputs = [values.allocate(x, given[0]) for x in launch.outputs]
    leaves, structure = pytree.tree_flatten((*launch.arguments, *outputs))
    # A tensor that shares memory with a written one must go on sharing it.
    changed = set(map(_storage, (*launch.written, *outputs)))
    tensors = {id(x): x for x in (*given, *outputs)}.values()
    written = [x for x in tensors if _storage(x) in changed]
    read = [x for x in tensors if _storage(x) not in changed]
    integers = [x for x in leaves if isinstance(x, SymInt)]
    constants = [x for x in leaves if not isinstance(x, Tensor | SymInt)]
    position = {id(x): i for i, x in enumerate((*written, *read, *integers, *constants))}
    _entries.append(_Entry(launch.run, structure, constants, [position[id(x)] for x in leaves]))
    lists = ([values.variable_of(x).as_proxy() for x in xs] for xs in (written, read, integers))
    arguments = len(_entries) - 1, *lists
    node = tx.output.create_proxy("call_function", torch.ops.anytile.launch.default, arguments, {})
    node.node.meta["example_value"] = None
    results = [*map(values.variable_of, outputs)]
    if len(results) > 1:
        return variables.ListVariable(results, mutation_type=variables.base.ValueMutationNew())
    return results[0] if results else ConstantVariable.create(None)


def _call(
    tx: InstructionTranslator,
    planner: str,
    args: Sequence[VariableTracker],
    kwargs: dict[str, VariableTracker],
) -> VariableTracker:
    if tx.export:
        raise Refusal("an exported graph would outlive this process, which holds the kernel")
    values, module = _Values(tx), importlib.import_module(f"{__package__}.{planner}")
    plan = module.plan(*map(values.of, args), **{k: values.of(x) for k, x in kwargs.items()})
    if plan.holds:
        guard_with(plan.holds, "a kernel")
    if isinstance(plan, Launch):
        return _add_node(tx, values, plan)
    name = tx.output.install_global_by_id("__anytile_kernel", plan.kernel)
    return VariableTracker.build(tx, plan.kernel, GlobalSource(name))


_library = torch.library.Library("anytile", "DEF")


def install() -> None:
    _library.define("launch(int number, Tensor(a!)[] written, Tensor[] read, SymInt[] sizes) -> ()")
    _library.impl("launch", torch.compiler.disable(_launch), "CompositeExplicitAutograd")
    _library.impl("launch", torch.library.fallthrough_kernel, "Autograd")  # as in eager code
    torch.library.register_fake("anytile::launch", lambda *args: None, lib=_library)

    @replaces(variables.UserFunctionVariable, "call_function")
    def call_function(
        original: Function,
        callee: variables.UserFunctionVariable,
        tx: InstructionTranslator,
        args: Sequence[VariableTracker],
        kwargs: dict[str, VariableTracker],
    ) -> object:
        name = f"{callee.fn.__module__}.{getattr(callee.fn, '__qualname__', '')}"
        if name not in _PLANNERS:
            return original(callee, tx, args, kwargs)
        try:
            return _call(tx, _PLANNERS[name], [*callee.self_args(), *args], kwargs)
        except Refusal as refusal:
            break_graph(name, str(refusal))
        except (AnytileError, TypeError) as error:  # The launch raises it again, as it runs.
            break_graph(name, f"it fails: {error}")
