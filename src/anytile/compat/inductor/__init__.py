"""Adapts the few parts of `torch.compile` that reach past Triton's API.

Each part is loaded with the module of PyTorch's that it changes, as few programs import those.
"""

import pkgutil
import sys

from anytile.compat.aliases import after_import


def is_too_late() -> bool:
    """Dynamo looks for Triton once, as it is imported."""
    return "torch._dynamo" in sys.modules and "triton" not in sys.modules


def _adapt(module: str, adapter: str) -> None:
    """`adapter` names a function in this package, which is called once `torch.module` is loaded."""
    after_import(f"torch.{module}", lambda: pkgutil.resolve_name(f"{__name__}.{adapter}")())


def install() -> None:
    if is_too_late():
        _adapt("_inductor.exc", "refusals:explain_missing_triton")
        return
    _adapt("_dynamo", "user_kernels:install")
    _adapt("_dynamo", "nodes:install")
    _adapt("_inductor.utils", "workers:install")
    _adapt("_dynamo", "workers:start_early")
    _adapt("_inductor.compile_fx", "workers:import_plainly")
    _adapt("_inductor.compile_worker.subproc_pool", "workers:load_before_forking")
    _adapt("_inductor.runtime.triton_heuristics", "workers:halve_blocks_once")
    _adapt("_inductor.codegen.wrapper", "copied_text:install")
    _adapt("_inductor.codegen.wrapper", "refusals:refuse_binaries")
    _adapt("_inductor.codegen.cpu_device_op_overrides", "cpu_templates:mend_benchmarks")
    _adapt("_inductor.utils", "cpu_templates:leave_products_to_triton")
    _adapt("_inductor.select_algorithm", "cpu_templates:make_examples_on_one_device")
    _adapt("_inductor.kernel.conv", "cpu_templates:leave_convolutions")
    _adapt("_inductor.codegen.triton", "cpu_templates:keep_cpp_templates")
    _adapt("_inductor.choices", "cpu_backend:choose_splits")
    _adapt("_inductor.runtime.triton_heuristics", "cpu_backend:choose_blocks")
    _adapt("_inductor.runtime.triton_heuristics", "launches:install")
    _adapt("_inductor.codegen.triton", "expected_launches:describe_loops")
    _adapt("_inductor.codegen.triton_combo_kernel", "expected_launches:describe_combinations")
    _adapt("_inductor.select_algorithm", "expected_launches:describe_templates")
    _adapt("_inductor.runtime.triton_heuristics", "expected_launches:pass_to_the_compiler")
