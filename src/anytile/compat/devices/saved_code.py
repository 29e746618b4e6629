"""Runs the code that Inductor wrote for a GPU, such as an `output_code.py`, where there is none."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch._inductor.runtime import triton_helpers
from torch._inductor.runtime.hints import DeviceProperties

from anytile import cards
from anytile.compat.devices import host_api
from anytile.compat.devices.callers import Function, replaces


def _empty_strided(size: Sequence[int], stride: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _properties(original: Function, device: torch.device) -> object:
    """PyTorch's own code sees no GPU, so it asks about one only for a library, such as Helion."""
    if device.type != "cuda":
        return original(device)
    card = host_api.DeviceProperties(cards.shown)
    known = {x: getattr(card, x) for x in DeviceProperties._fields if hasattr(card, x)}
    return DeviceProperties(type="cuda", index=device.index, cc=cards.shown.arch, **known)


def install() -> None:
    DeviceProperties.create = staticmethod(partial(_properties, DeviceProperties.create))
    vars(torch._C._dynamo.guards)["_empty_strided_cuda"] = _empty_strided
    triton_helpers.set_driver_to_gpu = triton_helpers.set_driver_to_cpu

    @replaces(sys.modules["torch._inductor.runtime.triton_heuristics"].CachingAutotuner, "__init__")
    def tune_on_the_cpu(
        original: Function,
        tuner: object,
        fn: object,
        triton_meta: Mapping[str, object],
        *args: object,
        **kwargs: object,
    ) -> None:
        """The configurations are already chosen, and stay those of the GPU."""
        device = triton_meta["device"]
        if isinstance(device, DeviceProperties) and device.type == "cuda":
            triton_meta = {**triton_meta, "device": DeviceProperties.create(torch.device("cpu"))}
        original(tuner, fn, triton_meta, *args, **kwargs)
