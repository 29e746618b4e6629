"""Suits Inductor's Triton to a CPU, for which it would make a GPU's choices."""

import sys
from collections.abc import Callable, Mapping

import torch

from anytile.compat.devices.callers import replaces
from anytile.triton._host.tuning import Config

# A reduction down columns keeps one sum for each, so its rounding errors grow with its length.
_LONGEST_COLUMN = 4096
_LONGEST_ROW = 1 << 19
_COLUMNS = 64  # the fewest that a program should take
_SQUARE = 32
_WORK_PER_PROGRAM = 1 << 15  # elements; fewer do not pay for a second kernel


def split_of(length: int, outputs: int, is_inner: bool, threads: int) -> int:
    """Into how many parts a reduction is cut: enough for each thread, and to keep sums short."""
    programs = outputs if is_inner else -(-outputs // _COLUMNS)
    for_threads = min(-(-threads // programs), length * outputs // programs // _WORK_PER_PROGRAM)
    least = max(for_threads, -(-length // (_LONGEST_ROW if is_inner else _LONGEST_COLUMN)), 1)
    # Parts of one length need no mask.
    return next((x for x in range(least, 4 * least) if not length % x), least)


def choose_splits() -> None:
    choices = sys.modules["torch._inductor.choices"].InductorChoices
    for_a_gpu = choices.reduction_split_factor

    def split(device: torch.device, length: int, outputs: int, inner_reduction: bool) -> int:
        if device.type != "cpu" or sys.modules["torch._inductor.config"].cpu_backend != "triton":
            return for_a_gpu(device, length, outputs, inner_reduction)
        return split_of(length, max(outputs, 1), inner_reduction, torch.get_num_threads())

    choices.reduction_split_factor = staticmethod(split)


def blocks_of(outputs: int, length: int, is_inner: bool) -> list[tuple[int, int]]:
    """The tiles to try for a reduction in a loop.

    A row's or a column's vectors run along memory with no transpose, and a short one's sums stay
    in registers. A square suits a kernel that reads some arrays along and others down.
    """
    along = [(1, min(length, size)) for size in ((128, 1024) if is_inner else (256,))]
    down = [(min(outputs, size), 1) for size in (_COLUMNS, 1024)]
    square = [(_SQUARE, _SQUARE)] if min(outputs, length) >= _SQUARE else []
    return [*dict.fromkeys(along if is_inner or outputs == 1 else along + down + square)]


def choose_blocks() -> None:
    @replaces(sys.modules["torch._inductor.runtime.triton_heuristics"], "_reduction_configs")
    def configs(
        original: Callable[..., list[Config]],
        *,
        size_hints: Mapping[str, int],
        inductor_meta: Mapping[str, object],
        triton_meta: Mapping[str, torch.device],
        **options: object,
    ) -> list[Config]:
        usual = original(
            size_hints=size_hints, inductor_meta=inductor_meta, triton_meta=triton_meta, **options
        )
        if triton_meta["device"].type != "cpu" or size_hints.keys() != {"x", "r0_"}:
            return usual
        outputs, length = size_hints["x"], size_hints["r0_"]
        is_inner = str(inductor_meta.get("reduction_hint")) == "ReductionHint.INNER"
        is_plain = inductor_meta.get("grid_type") == "Grid1D"  # as a scan in parts is not
        if not is_plain or (length > 4 * _LONGEST_COLUMN and not is_inner):
            return usual
        blocks = blocks_of(outputs, length, is_inner)
        return [Config({"XBLOCK": x, "R0_BLOCK": r}, num_stages=1) for x, r in blocks]
