"""Tells Inductor's workers how each kernel will be launched, so that they compile the right code.

A kernel's best code depends on its grid, its sizes and which of its arrays overlap. Inductor knows
all three as it writes the kernel, but a worker gets only the text. So they go into the text.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from anytile import runtime
from anytile.compat.devices.callers import Function, replaces
from anytile.runtime.arguments import Overlaps, overlaps

if TYPE_CHECKING:
    from torch._inductor.codegen.simd import SIMDKernel
    from torch._inductor.codegen.triton_combo_kernel import ComboKernel
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner
    from torch._inductor.select_algorithm import TritonTemplateKernel

_KEY = "anytile_launch"  # in a kernel's `inductor_meta`


class _Facts(TypedDict):
    sizes: dict[str, int]  # of the launcher's arguments, by name
    overlaps: Overlaps


def _example_of(size: object) -> int:
    """Its value for the inputs that the graph is compiled for, or a guess if data decides it."""
    from torch._inductor.virtualized import V

    sizes = V.graph.sizevars
    hint = getattr(sizes, "optimization_hint", None) or sizes.size_hint  # as in PyTorch 2.10
    return int(hint(size, fallback=8192))


def _storage_of(buffer: str) -> str:
    from torch._inductor.virtualized import V

    node = V.graph.name_to_buffer.get(buffer)
    aliased = node.get_inputs_that_alias_output() if node is not None else ()
    return _storage_of(aliased[0]) if aliased else buffer


def _overlaps(buffers: Sequence[str]) -> Overlaps:
    storages = [*map(_storage_of, buffers)]
    starts = [*map(storages.index, storages)]
    spans = zip(starts, buffers, strict=True)
    return overlaps(*[(start, start + 1, buffers.index(x), True) for start, x in spans])


def _with_facts(text: str, kernel: "SIMDKernel", sizes: Mapping[str, object]) -> str:
    from torch._inductor.codegen.common import SizeArg

    names, given, arguments, _ = kernel.args.python_argdefs()
    buffers, sizes = [], dict(sizes)
    for name, value, argument in zip(names, given, arguments, strict=True):
        if not isinstance(argument, SizeArg):
            buffers.append(value)
        # Kernels that differ only in a seed's offset must keep one text, to be compiled once.
        elif not name.name.startswith("load_seed_offset"):
            sizes[name.name] = value
    examples = {name: _example_of(x) for name, x in sizes.items() if _is_integer(x)}
    facts = _Facts(sizes=examples, overlaps=_overlaps(buffers))
    return text.replace("inductor_meta={", f"inductor_meta={{{_KEY!r}: {facts!r}, ", 1)


def _is_integer(size: object) -> bool:
    return isinstance(size, int) or bool(getattr(size, "is_integer", None) is True)


def _numels(kernel: "SIMDKernel", suffix: str = "") -> dict[str, object]:
    return {f"{x.prefix}numel{suffix}": x.numel for x in kernel.active_range_trees()}


def describe_loops() -> None:
    @replaces(sys.modules["torch._inductor.codegen.triton"].TritonKernel, "codegen_kernel")
    def text(original: Function, kernel: "SIMDKernel", *args: object, **kwargs: object) -> str:
        return _with_facts(str(original(kernel, *args, **kwargs)), kernel, _numels(kernel))


def describe_combinations() -> None:
    module = sys.modules["torch._inductor.codegen.triton_combo_kernel"]

    @replaces(module.ComboKernel, "codegen_kernel")
    def text(original: Function, kernel: "ComboKernel", *args: object, **kwargs: object) -> str:
        parts = [_numels(x, f"_{i}") for i, x in enumerate(kernel.sub_kernels)]
        sizes = {name: x for part in parts for name, x in part.items()}
        return _with_facts(str(original(kernel, *args, **kwargs)), kernel, sizes)


def describe_templates() -> None:
    @replaces(sys.modules["torch._inductor.select_algorithm"].TritonTemplateKernel, "jit_lines")
    def text(original: Function, kernel: "TritonTemplateKernel") -> str:
        grid = kernel.grid_fn(*map(_example_of, kernel.call_sizes), kernel.meta)
        sizes = {f"_grid_{axis}": x for axis, x in enumerate(grid)}
        return _with_facts(str(original(kernel)), kernel, sizes)


def pass_to_the_compiler() -> None:
    heuristics = sys.modules["torch._inductor.runtime.triton_heuristics"]

    @replaces(heuristics.CachingAutotuner, "_create_compile_options")
    def options(
        original: Function, tuner: "CachingAutotuner", config: object, meta: object
    ) -> object:
        usual = original(tuner, config, meta)
        if not (facts := tuner.inductor_meta.get(_KEY)):
            return usual
        grid = heuristics.GridExpr.from_meta(tuner.inductor_meta, config).eval_slow(facts["sizes"])
        multiprocessors = tuner.device_props.multi_processor_count
        launch = runtime.ExpectedLaunch(grid, facts["sizes"], facts["overlaps"], multiprocessors)
        assert isinstance(usual, dict)
        return usual | {"expected_launch": launch}

    @replaces(heuristics.CachingAutotuner, "maybe_clone_args")
    def clones(
        original: Callable[..., tuple[list[object], object]],
        tuner: object,
        exclude: object,
        *args: object,
        **kwargs: object,
    ) -> tuple[list[object], object]:
        """A tensor that is passed twice stays one, so that tuning times the code that will run."""
        cloned, named = original(tuner, exclude, *args, **kwargs)
        clone_of = {id(x): clone for x, clone in zip(args, cloned, strict=True) if clone is not x}
        return [clone_of.get(id(x), x) for x in args], named
