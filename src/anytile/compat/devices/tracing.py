"""The mapping under `torch.compile`.

Dynamo neither traces nor compiles the mapping, so a graph holds the program's own calls. With no
GPU, the mode then sees those calls as they run on fake tensors, which have places as real ones do.
So one set of rules serves eager code, Dynamo's shapes and types, and the back end's own tracing.
"""

import functools
import os
import threading
from collections.abc import Callable, Sequence
from types import CodeType

import torch
from torch import Tensor, fx
from torch._C._dynamo import eval_frame
from torch._dynamo import guards, trace_rules, utils
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import GlobalSource
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.variables import (
    ConstantVariable,
    CUDADeviceVariable,
    TensorVariable,
    TorchInGraphFunctionVariable,
)
from torch._dynamo.variables.builder import VariableBuilder
from torch._dynamo.variables.torch import (
    constant_fold_functions,
    constant_fold_functions_need_guards,
)
from torch._dynamo.variables.torch_function import SymbolicTorchFunctionState
from torch._library.utils import Kernel
from torch.autograd.function import BackwardCFunction
from torch.utils._pytree import tree_leaves

import anytile
from anytile.compat.devices import generators, gradients, npu, places
from anytile.compat.devices.callers import Function, is_user, original_of, replaces, stand_in_of
from anytile.compat.devices.modes import Args, Mapping
from anytile.compat.devices.places import HOST

__tracebackhide__ = True

_Graph = Callable[..., Sequence[object]]

_OUR_FILES = os.path.dirname(anytile.__file__) + os.sep


class _Compiled(threading.local):
    place = HOST  # of the graph that the back end is at work on


_compiled = _Compiled()


def _hide(mode: Mapping) -> None:
    @replaces(trace_rules, "check")
    def is_skipped(original: Function, traced: object, *args: object, **kwargs: object) -> object:
        is_ours = isinstance(traced, CodeType) and traced.co_filename.startswith(_OUR_FILES)
        return is_ours or original(traced, *args, **kwargs)

    # Nor may Dynamo compile what the mode calls: PyTorch's own functions, written in Python.
    skip = eval_frame._FrameAction.SKIP
    code = type(mode).__torch_function__.__code__
    eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(skip, skip))

    @replaces(SymbolicTorchFunctionState, "in_torch_function_mode")
    def has_modes(original: Function, state: SymbolicTorchFunctionState) -> bool:
        return any(entered.value is not mode for entered in state.mode_stack)


def _know_replacements() -> None:
    """Dynamo's tables hold a function or our replacement, whichever had its name at the time."""
    trace_rules.clear_lru_cache()
    handlers = TorchInGraphFunctionVariable._get_handlers()
    for table in (handlers, constant_fold_functions, constant_fold_functions_need_guards):
        for pair in original_of.items():
            for known, other in (pair, reversed(pair)):
                if known in table:
                    table[other] = table[known]


def _trace_in(mode: Mapping) -> None:
    """Dynamo turns all modes off while it traces a frame and calls the back end."""
    replaces(InstructionTranslator, "run")(mode.call)

    @replaces(utils, "run_node")
    def run_node(
        original: Function, tracer: object, node: fx.Node, args: Args, *rest: object
    ) -> object:
        # A graph is turned into text, where a device has only its name.
        func = Tensor.to if node.target == "to" else node.target
        node.args, node.kwargs = npu.replace_device(
            lambda device: npu.respell(places.undisguised(device)), func, node.args, node.kwargs
        )
        result = original(tracer, node, args, *rest)
        places.inherit(result, args)
        return result


def _traces_user() -> bool:
    """Caller detection, for the function that Dynamo is tracing."""
    frame = InstructionTranslator.current_tx().output.current_tx
    return is_user(frame.f_globals.get("__name__") or "")


def _place_of(node: fx.Node) -> torch.device:
    return places.common([node.meta.get("example_value")])


def _show_the_gpu() -> None:
    """Traced code gets the answers that it would get if it ran."""
    from anytile.compat.devices.tensors import REPORTS

    @replaces(VariableBuilder, "_wrap")
    def wrap(original: Function, builder: VariableBuilder, value: object) -> object:
        if isinstance(value, generators.GpuGenerator):  # Dynamo knows a generator by its exact type
            return builder.wrap_user_defined(value)
        return original(builder, value)

    def answer(name: str, original: Function, tensor: TensorVariable, *args: object) -> object:
        place = _place_of(tensor.as_proxy().node)
        if place is not HOST and _traces_user():
            return ConstantVariable.create(REPORTS[name](place))
        return original(tensor, *args)

    replaces(TensorVariable, "method_attr_device")(functools.partial(answer, "device"))
    replaces(TensorVariable, "method_attr_is_cuda")(functools.partial(answer, "is_cuda"))
    TensorVariable.method_attr_is_cpu = lambda *args: answer("is_cpu", lambda *_: None, *args)

    @replaces(TensorVariable, "call_method")
    def call_method(
        original: Function,
        tensor: TensorVariable,
        tx: object,
        name: str,
        args: object,
        kwargs: object,
    ) -> object:
        if name == "get_device":
            return answer(name, original, tensor, tx, name, args, kwargs)
        return original(tensor, tx, name, args, kwargs)

    cuda, accelerator = torch.cuda, torch.accelerator
    # Dynamo may have been imported first, and have kept PyTorch's own.
    CUDADeviceVariable._exchange_fn = staticmethod(cuda._exchange_device)
    CUDADeviceVariable._maybe_exchange_fn = staticmethod(cuda._maybe_exchange_device)

    queries = [cuda.is_available, cuda.device_count, cuda.current_device]
    queries += [cuda.get_device_capability, cuda.is_bf16_supported]
    queries += [accelerator.is_available, accelerator.current_accelerator]

    @replaces(TorchInGraphFunctionVariable, "call_function")
    def call(
        original: Function, callee: TorchInGraphFunctionVariable, /, *args: object, **kwargs: object
    ) -> object:
        if callee.value in queries and _traces_user():
            return ConstantVariable.create(stand_in_of[callee.value]())
        if callee.value is cuda.current_stream and _traces_user():  # cuTile's launches take one
            tx, stream = InstructionTranslator.current_tx(), stand_in_of[callee.value]()
            name = tx.output.install_global_by_id("__anytile_stream", stream)
            return VariableBuilder(tx, GlobalSource(name))(stream)
        return original(callee, *args, **kwargs)


def _guard_places() -> None:
    """Wherever Dynamo checks a tensor's device, it checks its place too."""

    @replaces(guards.GuardBuilder, "TENSOR_MATCH")
    def match(
        original: Function, builder: guards.GuardBuilder, guard: guards.Guard, **kwargs: object
    ) -> None:
        original(builder, guard, **kwargs)
        names = {**guards._get_closure_vars(), "gpu": places.gpu, "place_of": places.of}
        test = "not gpu.used"
        if places.gpu.used:
            names["place"] = places.of(builder.get(guard))
            test = f"place_of({builder.arg_ref(guard)}) == place"
        builder.add_python_lambda_leaf_guard_to_root([test], [test], names)


def _run_graph(
    compiled: _Graph,
    place: torch.device,
    output_places: list[torch.device],
    *args: object,
) -> Sequence[object]:
    with places.defaulting_to(place):
        outputs = compiled(*args)
    for output, output_place in zip(outputs, output_places, strict=True):
        if isinstance(output, Tensor):
            places.put(output, output_place)
            if isinstance(output.grad_fn, BackwardCFunction):
                gradients.runs_at(output.grad_fn, place)
    return outputs


def _place_outputs() -> None:
    @replaces(Kernel, "__call__")
    def run_fake(original: Function, /, *args: object, **kwargs: object) -> object:
        """The back end makes a custom operator's fake arguments out of sight."""
        for x in tree_leaves((args, kwargs)):
            if _compiled.place is not HOST:
                places.settle(x, _compiled.place)
            elif places.default.place is not HOST and isinstance(x, Tensor):
                places.put(x, places.default.place)  # A backward graph compiles as it runs.
        return original(*args, **kwargs)

    @replaces(OutputGraph, "call_user_compiler")
    def compile_graph(
        original: Callable[..., _Graph],
        output: OutputGraph,
        module: fx.GraphModule,
        *args: object,
    ) -> Function:
        graph = module.graph
        place = places.common([node.meta.get("example_value") for node in graph.nodes])
        if place is HOST:
            return original(output, module, *args)
        output_places = [*map(_place_of, graph.output_node().args[0])]
        # PyTorch's caches know a graph by its text and its inputs' real devices.
        inputs = [*map(_place_of, graph.find_nodes(op="placeholder"))]
        tag = f"{torch.compiler.config.cache_key_tag} anytile {anytile.__version__} {inputs}"
        outer, _compiled.place = _compiled.place, place
        try:
            with torch.compiler.config.patch(cache_key_tag=tag):
                compiled = original(output, module, *args)
        finally:
            _compiled.place = outer
        return functools.partial(_run_graph, compiled, place, output_places)


def install(mode: Mapping) -> None:
    _know_replacements()
    _hide(mode)
    _trace_in(mode)
    if not isinstance(mode, npu.NpuIsCuda):
        _show_the_gpu()
        _guard_places()
        _place_outputs()
    TensorVariable.method_attr_is_npu = TensorVariable.method_attr_is_cuda
