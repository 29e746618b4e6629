"""Mends Inductor's templates under `cpu_backend = "triton"`, which few have run."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

import torch

from anytile.compat.devices.callers import Function, replaces

if TYPE_CHECKING:
    from torch._inductor.codegen.triton import TritonScheduling
    from torch._inductor.ir import Layout
    from torch._inductor.scheduler import BaseSchedulerNode


def mend_benchmarks() -> None:
    """`max-autotune` times each fusion, with code that was written for a GPU."""
    from torch._dynamo.device_interface import CpuInterface

    overrides = sys.modules["torch._inductor.codegen.cpu_device_op_overrides"].CpuDeviceOpOverrides
    # This goes into an indented template, which PyTorch's text of several lines breaks.
    overrides.import_get_raw_stream_as = lambda self, name: f"{name} = lambda device: 0"
    # Older releases write `with pass:`.
    overrides.device_guard = lambda self, index: "torch._ops.contextlib.nullcontext()"
    CpuInterface.device = nullcontext


def make_examples_on_one_device() -> None:
    """PyTorch's caches hand out equal devices, of which the mapping takes some for the GPU."""
    cache = sys.modules["torch._inductor.select_algorithm"].AlgorithmSelectorCache
    original = cache.generate_example_value

    def example(
        size: object, stride: object, device: torch.device, *args: object, **kwargs: object
    ) -> object:
        return original(size, stride, torch.device(str(device)), *args, **kwargs)

    cache.generate_example_value = staticmethod(example)


def leave_products_to_triton() -> None:
    """The tuner would compare a C++ template by fusing Triton's code into it."""

    @replaces(sys.modules["torch._inductor.utils"], "_use_template_for_cpu")
    def is_used(original: Callable[..., bool], layout: "Layout") -> bool:
        return sys.modules["torch._inductor.config"].cpu_backend != "triton" and original(layout)


def leave_convolutions() -> None:
    """Their template takes no bias, and only for a GPU is the bias added apart."""

    @replaces(sys.modules["torch._inductor.kernel.conv"], "use_triton_template")
    def is_used(original: Callable[..., bool], layout: "Layout", **options: object) -> bool:
        return layout.device.type != "cpu" and original(layout, **options)


def _is_in_cpp(node: "BaseSchedulerNode") -> bool:
    return isinstance(node.get_template_node(), sys.modules["torch._inductor.ir"].CppTemplateBuffer)


def keep_cpp_templates() -> None:
    """FlexAttention has only a C++ template on a CPU, and Triton's scheduling cannot write one."""
    scheduling = sys.modules["torch._inductor.codegen.triton"].TritonScheduling

    def can_fuse(
        original: Function, backend: object, *nodes: "BaseSchedulerNode", **options: object
    ) -> object:
        return not any(map(_is_in_cpp, nodes)) and original(backend, *nodes, **options)

    for name in ("can_fuse_vertical", "can_fuse_horizontal"):
        replaces(scheduling, name)(can_fuse)

    @replaces(scheduling, "codegen_template")
    def write(
        original: Function,
        backend: "TritonScheduling",
        node: "BaseSchedulerNode",
        *args: object,
        **kwargs: object,
    ) -> object:
        if not _is_in_cpp(node):
            return original(backend, node, *args, **kwargs)
        from torch._inductor.codegen.cpp import CppScheduling

        in_cpp = CppScheduling(backend.scheduler)
        node.group = node.get_device(), in_cpp.group_fn(node._sizes)
        return in_cpp.codegen_template(node, *args)
