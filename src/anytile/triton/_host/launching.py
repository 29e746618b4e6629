"""Generates the function that binds a launch's arguments, so that Python itself does the work."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import SupportsInt, TypeVar, cast

from anytile import passes, runtime
from anytile.errors import LaunchError, SharedMemoryError
from anytile.frontend import UserValue
from anytile.runtime.arguments import Missing, check_given
from anytile.triton import knobs
from anytile.triton._errors import out_of_resources

Description = TypeVar("Description")
_Parameter = inspect.Parameter
_HINTS = ("num_warps", "num_stages")
_RARE_OPTIONS = {"debug", "enable_fp_fusion", "launch_cooperative_grid"}

# Options that only steer another compiler: NVIDIA's, AMD's, the CPU's and Ascend's in turn.
_UNUSED_OPTIONS = frozenset(
    """
    num_ctas maxnreg cluster_dims ptx_version ptx_options ir_override launch_pdl
    enable_reflect_ftz extern_libs sanitize_overflow instrumentation_mode warp_size arch
    max_num_imprecise_acc_default num_buffers_warp_spec num_consumer_groups reg_dec_producer
    reg_inc_consumer enable_warp_specialization sched4reg min_shared_mem supported_fp8_dtypes
    waves_per_eu matrix_instr_nonkdim kpack allow_flush_denorm schedule_hint
    num_threads num_cpu_threads enable_fast_math vec_lib ukernels
    multibuffer unit_flag limit_auto_multi_buffer_only_for_local_buffer auto_blockify_size
    limit_auto_multi_buffer_of_local_buffer set_workspace_multibuffer enable_hivm_auto_cv_balance
    tile_mix_vector_loop tile_mix_cube_loop enable_auto_bind_sub_block sync_solver compile_mode
    inject_barrier_all inject_block_all disable_auto_inject_block_sync enable_mixed_cv
    enable_nd2nz_on_vector enable_linearize enable_ubuf_saving force_simt_only force_simt_template
    enable_select_analysis optimize_dynamic_offset enable_mask_fallback_conversion use_bytecode
    compile_on_910_95 enable_persistent optimize_epilogue auto_tile_and_bind_subblock disable_fma
    vf_merge_level bisheng_options disable_tightly_coupled_buffer_reuse enable_cce_vf_auto_sync
    enable_cce_vf_remove_membar enable_drop_unit_dims enable_flatten enable_auto_vectorize_v2
    auto_vectorize_v2_max_fused_ops_num prevec_max_fused_ops_num disable_size_align_for_cast
    enable_vf_fusion add_auto_scheduling hfusion_enable_multiple_consumer_fusion parallel_mode
    enable_sync_block_lock shared_mem_dynamic_size enable_bishengir_simt_optimization mix_mode
    simt_stack_limit enable_simt_reorder_instruction
    """.split()  # noqa: SIM905
)

# Its own names end in two underscores, to keep clear of the kernel's parameters.
_TEMPLATE = """
def launch(grid__, /, {parameters}):
    arguments__ = ({arguments})
    if {extra}:
        refuse_extra__({extra})
    fuses__ = language__["default_fp_fusion"]
    if num_warps is None and num_stages is None and fuses__ and not knobs__["debug"]:
        options__ = plain_options__
    else:
        options__ = usual_options__(num_warps, num_stages, debug__ or knobs__["debug"], fuses__)
    if rest__ and not are_unused__(rest__):
        options__ = with_rest__(options__, rest__)
    if callable__(grid__):
        try:
            grid__ = grid__({{{named}}})
        except Exception:
            refuse_missing__(arguments__)
            raise
    launch__ = kernel__.launch  # CPython is slow to call an attribute that is not a method
    try:
        variant__ = launch__(grid__, arguments__, options__, None)
    except SharedMemoryError__ as error__:
        raise out_of_resources__(error__) from None
    if variant__.description is None:
        variant__.description = describe__(variant__, arguments__, options__)
    return variant__.description
"""


@cache
def _usual_options(
    num_warps: SupportsInt | None, num_stages: SupportsInt | None, debug: bool, fuses: bool
) -> runtime.Options:
    try:
        hints = [None if x is None else int(x) for x in (num_warps, num_stages)]
    except (TypeError, ValueError):
        raise LaunchError("num_warps and num_stages must be integers") from None
    if hints[0] is not None and (hints[0] < 1 or hints[0] & (hints[0] - 1)):
        raise LaunchError(f"num_warps must be a power of 2, not {num_warps}")
    return runtime.Options(passes.Hints(hints[0], hints[1]), bool(debug), bool(fuses))


def _with_rest(
    name: str, debug: bool, options: runtime.Options, rest: Mapping[str, object]
) -> runtime.Options:
    if unknown := rest.keys() - _UNUSED_OPTIONS - _RARE_OPTIONS:
        raise LaunchError(f"{name}: it has no parameter or option `{min(unknown)}`")
    hints = options.hints._replace(cooperative=bool(rest.get("launch_cooperative_grid")))
    debugs = bool(rest.get("debug", debug) or knobs.runtime.debug)
    return runtime.Options(hints, debugs, bool(rest.get("enable_fp_fusion", options.fuses)))


def parse_options(name: str, debug: bool, given: Mapping[str, object]) -> runtime.Options:
    """As a launch of the kernel `name` reads them from its keywords."""
    rest = dict(given)
    num_warps, num_stages = (cast(int | None, rest.pop(x, None)) for x in _HINTS)
    usual = _usual_options(num_warps, num_stages, debug, bool(knobs.language.default_fp_fusion))
    return _with_rest(name, debug, usual, rest)


def generate(
    kernel: runtime.Kernel,
    parameters: Sequence[_Parameter],
    debug: bool,
    describe: Callable[[runtime.Variant, Sequence[object], runtime.Options], Description],
) -> Callable[..., Description]:
    """Gives `launch(grid, ...)`, which returns what `describe` first made of its variant."""
    names = [x.name for x in parameters]

    def refuse_extra(extra: Sequence[object]) -> None:
        message = f"it takes {len(names)} arguments, not {len(names) + len(extra)}"
        raise LaunchError(f"{kernel.name}: {message}")

    def refuse_missing(arguments: Sequence[object]) -> None:
        """A grid that fails may have read a missing argument."""
        try:
            check_given(zip(names, arguments, strict=True))
        except LaunchError as error:
            raise LaunchError(f"{kernel.name}: {error.message}") from None

    def declared(*kinds: object) -> list[str]:
        return [f"{x.name}=defaults__[{i}]" for i, x in enumerate(parameters) if x.kind in kinds]

    variadic = [x.name for x in parameters if x.kind is _Parameter.VAR_POSITIONAL]
    extra = "()" if variadic else "extra__"
    declarations = [
        *declared(_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD),
        f"*{variadic[0] if variadic else extra}",
        *declared(_Parameter.KEYWORD_ONLY),
        *[f"{hint}=None" for hint in _HINTS if hint not in names],
        "**rest__",
    ]
    text = _TEMPLATE.format(
        parameters=", ".join(declarations),
        arguments="".join(f"{name}, " for name in names),
        extra=extra,
        named=", ".join(f"{name!r}: {name}" for name in names),
    )
    namespace: dict[str, UserValue] = {
        "SharedMemoryError__": SharedMemoryError,
        "are_unused__": _UNUSED_OPTIONS.issuperset,
        "callable__": callable,
        "debug__": debug,
        "defaults__": [Missing() if x.default is x.empty else x.default for x in parameters],
        "describe__": describe,
        "knobs__": vars(knobs.runtime),
        "kernel__": kernel,
        "language__": vars(knobs.language),
        "out_of_resources__": out_of_resources,
        "plain_options__": _usual_options(None, None, debug, True),
        "refuse_extra__": refuse_extra,
        "refuse_missing__": refuse_missing,
        "usual_options__": _usual_options,
        "with_rest__": partial(_with_rest, kernel.name, debug),
    }
    exec(compile(text, f"<launch of {kernel.name}>", "exec"), namespace)
    namespace["launch"].__qualname__ = kernel.name
    return namespace["launch"]
