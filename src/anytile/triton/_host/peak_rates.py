"""The nominal rates that libraries' performance models divide by. Clocks are in kilohertz."""

import subprocess
from collections.abc import Sequence

from anytile import cards
from anytile.triton._host import driver
from anytile.triton._host.wrappers import as_tl_dtype

# For each multiprocessor and cycle, over the bytes of an element. They are an A100's, as Triton's.
_MATRIX_OPERATIONS, _VECTOR_OPERATIONS = 4096, 512


def get_dram_gbps(device: int | None = None) -> float:
    """The nominal bandwidth of the device's memory, in GB/s."""
    properties = driver.active.utils.get_device_properties(device)
    return 2e-6 * properties["mem_clock_rate"] * properties["mem_bus_width"] / 8


def _tflops(operations: int, dtype: object, clock_rate: float, device: int | None) -> float:
    units = driver.active.utils.get_device_properties(device)["multiprocessor_count"]
    return 1e-9 * units * clock_rate * operations / as_tl_dtype(dtype).itemsize


def get_max_tensorcore_tflops(dtype: object, clock_rate: float, device: int | None = None) -> float:
    """The nominal TFLOP/s of the tensor cores for `dtype`, at `clock_rate` kilohertz."""
    return _tflops(_MATRIX_OPERATIONS, dtype, clock_rate, device)


def get_max_simd_tflops(dtype: object, clock_rate: float, device: int | None = None) -> float:
    """The nominal TFLOP/s outside the tensor cores for `dtype`, at `clock_rate` kilohertz."""
    return _tflops(_VECTOR_OPERATIONS, dtype, clock_rate, device)


def nvsmi(attrs: Sequence[str]) -> list[int]:
    """Asks `nvidia-smi` for figures of the first GPU, such as "clocks.max.sm".

    The clocks of a card that is stood in for come from its record. They are in megahertz.
    """
    card = cards.shown
    parts = {"sm": card.clock, "graphics": card.clock, "memory": card.memory_clock}
    clocks = {f"clocks.{x}.{part}": n for part, n in parts.items() for x in ("max", "current")}
    if card.backend == "cuda" and clocks.keys() >= set(attrs):
        return [clocks[name] // 1000 for name in attrs]
    query = f"--query-gpu={','.join(attrs)}"
    answer = subprocess.check_output(["nvidia-smi", "--id=0", query, "--format=csv,nounits"])
    return [int(figure) for figure in answer.splitlines()[-1].split(b",")]
