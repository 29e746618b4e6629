"""Those of TileLang's own tests that use only its public names, and name no hardware."""

from conformance.suite import Suite

# The ends of the files' names, by their folder and start.
_TESTS = {
    "analysis/test_": "tilelang_nested_loop_checker",
    "autotune/test_tilelang_": "autotune autotune_do_not_specialize autotune_eager_mode "
    "autotune_scalar_inputs autotune_with_inputs",
    "components/test_": "tilelang_pass_config_disable_warp_specialized",
    "cuda/test_": "cuda_bfloat16_math_intrinsics",
    "debug/test_": "device_assert tilelang_debug_print",
    "issue/test_": "tilelang_bf16x2_pack_special_values tilelang_u32_signed_decode",
    "issue/test_tilelang_issue_": "1001 1008 1115 1697 1744 1846 1993 2292 2433 2524 2537 2554 "
    "2624 2628 814 830 96 serial_fragment_access",
    "jit/test_tilelang_jit_": "argument_binding cython gemm gemm_cython nullptr nvrtc "
    "parcompile tvm_ffi",
    "kernel/test_tilelang_kernel_gemm_": "batched with_stride",
    "language/test_tilelang_language_": "alias all_of alloc_var_cmp annot annotate_safe_value "
    "any_of chain_equal clamp composable_index func_attrs if_range "
    "infinity int64 let_layout mask_op ptr rand scan subtype "
    "ternary transpose",
    "language/test_": "tilelang_memory_leak",
    "layout/test_": "tilelang_layout_fused_replicate",
    "math/test_math_": "bitwise_reduce ieee_math",
    "profiler/test_tilelang_": "profiler profiler_dynamic_symbolic",
    "runtime/test_": "tilelang_runtime_dynamic_shared_memory",
    "transform/test_": "nullable_buffer_params",
}

SUITE = Suite(
    "tile-ai/tilelang at a35008a4",
    tests=[
        f"testing/python/{start}{end}.py" for start, ends in _TESTS.items() for end in ends.split()
    ],
    pytest_args=["--noconftest"],
    python_path=["."],
    upstream_skips=["Requires ROCm"],
)
