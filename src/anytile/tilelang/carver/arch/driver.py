"""Facts about the device."""

import os

from anytile.tilelang._host.profiler import is_on_gpu

__all__ = ["get_num_sms"]


def get_num_sms(device_id: int = 0) -> int:
    """The GPU's multiprocessors; without one, the CPU's cores."""
    import torch

    if is_on_gpu():
        return torch.cuda.get_device_properties(device_id).multi_processor_count
    return os.cpu_count() or 1
